"""Virtual networks, and reservations from them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import model_validator

from cloudsync.adapter.engine import Operation, Options, Step, refused
from cloudsync.adapter.errors import InvalidSpec, NotFound, not_empty
from cloudsync.adapter.specs import (
    At,
    Change,
    Children,
    Count,
    Holdings,
    Values,
    distinct,
    unwrap,
)
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.entries import entries_of
from cloudsync.opennebula.kinds.fields import (
    BY_ID_OR_NAME,
    Id,
    Key,
    Stored,
    not_empty_since,
    shrinks,
)
from cloudsync.opennebula.kinds.infrastructure.cluster import ClusterReference
from cloudsync.opennebula.kinds.networking import clusters, ranges, reservations
from cloudsync.opennebula.kinds.networking.address_range import AddressRange
from cloudsync.opennebula.kinds.networking.addresses import Address, family
from cloudsync.opennebula.kinds.networking.drivers import (
    check_needs,
    groups_in_force,
    refusal_of_groups,
)
from cloudsync.opennebula.kinds.networking.reservations import parent_of
from cloudsync.opennebula.kinds.networking.rollout import RolledOut
from cloudsync.opennebula.kinds.networking.security_group import SecurityGroupReference
from cloudsync.opennebula.kinds.resource import cannot_change
from cloudsync.opennebula.kinds.spec import LockableSpec, OwnedResult
from cloudsync.opennebula.kinds.usage import User
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire import templates
from cloudsync.opennebula.wire.documents import Document, id_list, ids_in
from cloudsync.opennebula.wire.objects import NETWORK, OPEN_GROUP, ROUTER, SECURITY_GROUP, TEMPLATE
from cloudsync.opennebula.wire.states import Phase, status

_NAMED_BY_ONED = re.compile(r"onebr\.?[0-9]+")
# The attributes that oned takes to the NICs of running VMs (VirtualNetwork.cc).
_REACH_VMS = {
    *("PHYDEV", "MTU", "VLAN_ID", "QINQ_TYPE", "CVLANS", "VLAN_TAGGED_ID", "OUTER_VLAN_ID"),
    *("INBOUND_AVG_BW", "INBOUND_PEAK_BW", "INBOUND_PEAK_KB", "SPOOFCHK", "TRUST"),
    *("OUTBOUND_AVG_BW", "OUTBOUND_PEAK_BW", "OUTBOUND_PEAK_KB"),
}
# oned reads these only in a create, and then keeps them as flags outside the template.
_FLAGS = {
    "AUTOMATIC_VLAN_ID": "VLAN_ID_AUTOMATIC",
    "AUTOMATIC_OUTER_VLAN_ID": "OUTER_VLAN_ID_AUTOMATIC",
}
_Ranges = Annotated[Children[AddressRange], distinct(AddressRange._name)]
_Clusters = Annotated[Values[ClusterReference], not_empty_since("no VM could use the network")]


class VirtualNetworkResult(OwnedResult):
    """A virtual network or reservation as it was last seen."""

    bridge: str
    """The bridge on the hosts."""
    ranges: tuple[AddressRange, ...]
    """Its address ranges, of all types."""
    held: tuple[str, ...]
    """The addresses that no VM is to get."""
    security_groups: tuple[int, ...]
    """The ids of the groups that new NICs get."""
    reserved_from: int | None
    """For a reservation, its parent's id."""
    reserve_from: int | None = None
    """The same, under the spec's name for it."""
    size: int | None = None
    """For a reservation, how many addresses it has."""
    driver: str | None = None
    """Its `VN_MAD`."""
    first: str | None = None
    """For a reservation whose addresses are in one row, where that begins."""
    parent_range: int | None = None
    """For a reservation from one of its parent's ranges, that range's id."""
    clusters: tuple[int, ...] = ()
    """The ids of the clusters whose hosts can reach it."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        values = super()._for_spec(values)
        values["attributes"].pop("BRIDGE_TYPE", None)  # It follows from the driver.
        values["security_groups"] = groups_in_force(self.security_groups, self.driver)
        values["clusters"] = None if self.clusters == (clusters.DEFAULT_CLUSTER,) else self.clusters
        if self.reserved_from is not None:
            return values | {"ranges": None, "driver": None, "bridge": None}
        return values | ({"bridge": None} if _NAMED_BY_ONED.fullmatch(self.bridge) else {})

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualNetwork": ...


class VirtualNetwork(LockableSpec):
    """A virtual network. With `reserve_from` and `size`, a reservation of another's addresses.

    `ensure` waits while oned takes attributes such as `MTU` and `VLAN_ID` to running VMs. If a VM
    fails to take them, `ensure` raises until another such change succeeds. `AUTOMATIC_VLAN_ID` and
    `AUTOMATIC_OUTER_VLAN_ID` are immutable.

    An `Exactly` that names only IPv4 addresses spares the IPv6 and Ethernet ranges that others
    made, and their holds. Deleting a network with `cascade=True` releases its held addresses.
    """

    _noun = "network"
    _api = NETWORK
    _result = VirtualNetworkResult
    _layer = 1
    _cascades = True
    _structured = ("AR",)
    _in_results = ("VN_MAD", "SECURITY_GROUPS", "VNET_UPDATE")
    _filled_in = ("BRIDGE_TYPE", "PHYDEV", "VLAN_ID", "OUTER_VLAN_ID")

    bridge: Annotated[Stored | None, Key("BRIDGE")] = None
    """The bridge on the hosts. oned names one by default."""
    driver: Annotated[Stored | None, Key("./VN_MAD", immutable=True, default="fw")] = None
    """`VN_MAD`, by default `"fw"`: a bridge that enforces security groups."""
    ranges: Annotated[_Ranges | None, At()] = None
    """Its address ranges. They merge with those that it has, by first address."""
    held: Annotated[Annotated[Children[Address], distinct(str)] | None, At()] = None
    """Addresses that no VM is to get. They merge with those that are held already."""
    security_groups: Annotated[Values[SecurityGroupReference] | None, At()] = None
    """All that new NICs get. oned's default group, which admits everything, is 0. NICs that exist
    keep theirs.
    """
    clusters: Annotated[_Clusters | None, At()] = None
    """All that it is to be in. A new one is in the default cluster, or in its parent's."""
    reserve_from: Annotated[
        Annotated["VirtualNetwork | VirtualNetworkResult | int | str", BY_ID_OR_NAME] | None,
        At(immutable=True),
    ] = None
    """The network that a reservation takes its addresses from."""
    size: Annotated[Count | None, At(immutable=shrinks)] = None
    """How many addresses a reservation has. It can only grow."""
    first: Annotated[Address | None, At(immutable=True)] = None
    """Where a reservation begins. It then grows by the addresses that follow, or not at all."""
    parent_range: Annotated[Id | None, At(immutable=True)] = None
    """oned's id for the parent's range to reserve from. They count from 0, in order of creation."""

    @model_validator(mode="after")
    def _check_reservation(self) -> Self:
        if self._reserves and (self.ranges is not None or self.driver or self.bridge):
            raise ValueError("a reservation takes its ranges, driver and bridge from its parent")
        return self

    @property
    def _reserves(self) -> bool:
        return (self.reserve_from, self.size, self.first, self.parent_range) != (None,) * 4

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Network":
        return _Network(self, session, op, options)

    @classmethod
    def _details(cls, state: Document) -> dict[str, Any]:
        parent = parent_of(state)
        reserved = {
            "size": reservations.size_of(state),
            "first": reservations.first_of(state),
            "parent_range": reservations.parent_range_of(state),
        }
        return (reserved if parent is not None else {}) | {
            "bridge": state.text("BRIDGE"),
            "ranges": ranges.ranges_of(state),
            "held": ranges.held_in(state),
            "security_groups": sorted(ids_in(state.text("TEMPLATE/SECURITY_GROUPS"))),
            "clusters": sorted(clusters.clusters_of(state)),
            "reserved_from": parent,
            "reserve_from": parent,
        }


NetworkReference = Annotated[VirtualNetwork | VirtualNetworkResult | int | str, BY_ID_OR_NAME]


class _Network(RolledOut[VirtualNetwork, VirtualNetworkResult]):
    referrers = (TEMPLATE, SECURITY_GROUP, ROUTER)
    referred_to_as = "NETWORK"
    beside_attributes = ("ranges", "held", "clusters")
    _reaches_vms = False

    async def own_holdings(self, state: Document | None) -> Holdings:
        own, declared = ranges.holdings(self.spec.ranges, self.spec.held, state), set()
        for group in self.spec.security_groups or ():
            with suppress(NotFound):  # It is yet to be made, or has just been deleted.
                declared.add((await self.resolve(SECURITY_GROUP, group)).id)
        held = ids_in(state.text("TEMPLATE/SECURITY_GROUPS")) if state else set()
        links = await clusters.holdings(self, state)
        return own._replace(
            declared={
                *own.declared,
                *links.declared,
                *entries_of("security_groups", declared - {OPEN_GROUP}),
            },
            held={*own.held, *links.held, *entries_of("security_groups", held - {OPEN_GROUP})},
        )

    async def plan(self, state: Document | None) -> list[Step]:
        spec = self.spec
        if groups := spec.security_groups:
            model = state
            if state is None and spec.reserve_from is not None:
                model = await self.resolve(NETWORK, spec.reserve_from)
            network = state.name if state else spec.name
            driver = model.text("VN_MAD") if model else spec.driver
            if refusal := await refusal_of_groups(self, "security_groups", groups, network, driver):
                return [refusal]
        return await super().plan(state)

    async def add_to(self, draft: Draft, state: Document | None) -> None:
        have = ids_in(templates.text_of(draft.before, "SECURITY_GROUPS"))
        if self.spec.security_groups is not None:
            want = await self.resolve_ids(SECURITY_GROUP, self.spec.security_groups)
        elif state and (dropped := set(map(int, self.recall.dropped("security_groups")))):
            want = have - dropped or await self._default_groups(state)
        else:
            return
        if not want and (have or state is None):
            raise InvalidSpec(
                "security_groups: it is empty, and a NIC with no group admits everything. "
                "Name a group with no rules to admit nothing, or 0 to admit everything"
            )
        if change := self.change("security_groups", sorted(have), sorted(want)):
            draft.put("SECURITY_GROUPS", [id_list(want)], change)

    async def _default_groups(self, state: Document) -> set[int]:
        """Those that it would have been made with."""
        parent = parent_of(state)
        for found in await self.visible(NETWORK, parent) if parent is not None else ():
            return ids_in(found.text("TEMPLATE/SECURITY_GROUPS")) or {OPEN_GROUP}
        return {OPEN_GROUP}

    async def check_replacement(self, state: Document) -> Iterable[Step | None]:
        steps = await super().check_replacement(state)
        if self.spec.reserve_from is None:
            check_needs((await self.draft(None)).after)
        else:
            await reservations.check_replacement(self, state)
        return steps

    async def create(self, name: str) -> Step:
        spec, draft = self.spec, await self.draft(None)
        draft.changes += [
            Change(f"held.{each}", False, True) for each in unwrap(spec.held or ())[0]
        ]
        cluster, joining = await clusters.for_a_create(self)
        draft.changes += joining
        if spec._reserves:
            return await reservations.create(self, name, draft.changes)
        ranges.check(spec.ranges, spec.held, ())
        wanted = unwrap(spec.ranges or ())[0]
        draft.put("AR", [each._vector() for each in wanted], *map(ranges.addition_of, wanted))
        return await self.allocate(name, draft, cluster)

    async def steps_for(self, state: Document, draft: Draft) -> list[Step | None]:
        steps = [await reservations.step_for(self, state), *_take_flags(state, draft)]
        update = self.update(state, draft)
        self._reaches_vms |= any(draft.before.get(k) != draft.after.get(k) for k in _REACH_VMS)
        # A change that running VMs could not take is mended by another change to the network.
        mended = update and status(state).name == "UPDATE_FAILURE"
        if status(state).phase is Phase.FAILED and not mended:
            steps.append(refused(self.failed(state), Change("state", status(state).name, "READY")))
        steps += [update, *await clusters.steps_for(self, state)]
        return [*steps, *ranges.plan(self, state, self.spec.ranges, self.spec.held)]

    async def ready(self, state: Document) -> Document:
        given = self.spec._free_form()
        if self._reaches_vms or any(given.get(key) is not None for key in _REACH_VMS):
            return await self.until_applied(state, "attributes")
        return state

    def is_created_bare(self) -> bool:
        return self.spec.reserve_from is not None

    def users(self, state: Document) -> list[User]:
        return ranges.users_of(state.all("AR_POOL/AR/LEASES/LEASE"))

    def removal(self, state: Document) -> Step:
        leases = state.all("AR_POOL/AR/LEASES/LEASE")
        if leases and not (self.options.cascade or self.options.replacing):
            raise not_empty([f"the held address {ranges.address_of(x)}" for x in leases])
        if leases:
            address = ranges.address_of(leases[0])
            text = templates.write({"LEASES": [{family(address): address}]})
            return self.step(f"release {address}", "release", state.id, text)
        return super().removal(state)


def _take_flags(network: Document, draft: Draft) -> list[Step]:
    """Takes them out of the draft, where they would differ for ever, and compares them."""
    refusals = []
    for key, flag in _FLAGS.items():
        if (want := templates.text_of(draft.after, key)) and key not in draft.before:
            del draft.after[key]
            (change,) = (each for each in draft.changes if each.field.partition(".")[2] == key)
            draft.changes.remove(change)
            if (have := network.number(flag) == 1) != (want.upper() == "YES"):
                refusals.append(cannot_change(change.field, "YES" if have else "NO", want))
    return refusals
