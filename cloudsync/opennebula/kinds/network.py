"""Virtual networks, and reservations from them."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import model_validator

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec, not_empty
from cloudsync.adapter.specs import Change, Children, Count, Values, distinct, require, unwrap
from cloudsync.opennebula import templates
from cloudsync.opennebula.documents import Document, id_list, ids_in
from cloudsync.opennebula.kinds import ranges
from cloudsync.opennebula.kinds.describing import described
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.ranges import AddressRange, Ipv4
from cloudsync.opennebula.kinds.resource import ONLY_ONCE, OwnedResource
from cloudsync.opennebula.kinds.rollout import until_applied, vms_of
from cloudsync.opennebula.kinds.security_group import SecurityGroupReference
from cloudsync.opennebula.kinds.spec import BY_ID_OR_NAME, OwnedResult, OwnedSpec, Stored
from cloudsync.opennebula.kinds.usage import User
from cloudsync.opennebula.kinds.writes import Write, immutable, refused
from cloudsync.opennebula.object_types import NETWORK, SECURITY_GROUP
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.states import Phase, status

_DEFAULT_CLUSTER = -1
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


class VirtualNetworkResult(OwnedResult):
    """A virtual network or reservation as it was last seen."""

    bridge: str
    """The bridge on the hosts."""
    ranges: tuple[AddressRange, ...]
    """Its IPv4 ranges."""
    held: tuple[str, ...]
    """The addresses that no VM is to get."""
    security_groups: tuple[int, ...]
    """The ids of the groups that new NICs get."""
    reserved_from: int | None
    """For a reservation, its parent's id."""


class VirtualNetwork(OwnedSpec):
    """A virtual network. With `reserve_from` and `size`, a reservation of another's addresses."""

    _noun = "network"
    _api = NETWORK
    _result = VirtualNetworkResult
    _structured = ("AR", "BRIDGE", "VN_MAD", "SECURITY_GROUPS", "VNET_UPDATE")
    _in_results = ("BRIDGE", "VN_MAD", "SECURITY_GROUPS", "VNET_UPDATE")
    _filled_in = ("BRIDGE_TYPE", "PHYDEV", "VLAN_ID", "OUTER_VLAN_ID")

    bridge: Stored | None = None
    """The bridge on the hosts. oned names one by default."""
    driver: Stored | None = None
    """Immutable. `VN_MAD`, by default `"fw"`: a bridge that enforces security groups."""
    ranges: Annotated[Children[AddressRange], distinct(lambda each: each.first)] | None = None
    """Its IPv4 ranges. They merge with those that it has, by first address."""
    held: Annotated[Children[Ipv4], distinct(str)] | None = None
    """Addresses that no VM is to get. They merge with those that are held already."""
    security_groups: Values[SecurityGroupReference] | None = None
    """All that new NICs get. oned's default group, which admits everything, is 0."""
    reserve_from: (
        Annotated["VirtualNetwork | VirtualNetworkResult | int | str", BY_ID_OR_NAME] | None
    ) = None
    """Immutable."""
    size: Count | None = None
    """How many addresses a reservation has. It can only grow."""

    @model_validator(mode="after")
    def _check_reservation(self) -> Self:
        reserves = self.reserve_from is not None or self.size is not None
        if reserves and (self.ranges is not None or self.driver or self.bridge):
            raise ValueError("a reservation takes its ranges, driver and bridge from its parent")
        return self

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Network":
        return _Network(self, session, op, options)

    @classmethod
    def _describe(cls, state: Document) -> VirtualNetworkResult:
        return described(
            VirtualNetworkResult,
            NETWORK,
            state,
            bridge=state.text("BRIDGE"),
            ranges=ranges.ranges_of(state),
            held=ranges.held_in(state),
            security_groups=sorted(ids_in(state.text("TEMPLATE/SECURITY_GROUPS"))),
            reserved_from=_parent_of(state),
        )


NetworkReference = Annotated[VirtualNetwork | VirtualNetworkResult | int | str, BY_ID_OR_NAME]


class _Network(OwnedResource[VirtualNetwork, VirtualNetworkResult]):
    _members: Sequence[int] = ()
    _reaches_vms = False

    async def create(self, name: str) -> Step:
        spec, draft = self.spec, await self._settings(None)
        if spec.reserve_from is not None or spec.size is not None:
            require(spec, "reserve_from", "size")
            parent = await self.resolve(NETWORK, spec.reserve_from)
            text = templates.write({"NAME": [name], "SIZE": [str(spec.size)]})
            changes = [Change("reserve_from", None, parent.id), Change("size", None, spec.size)]
            return self.step("reserve", "reserve", parent.id, text, changes=changes, creates=True)
        ranges.check(spec.ranges, spec.held, ())
        wanted = unwrap(spec.ranges or ())[0]
        changes = [Change(f"ranges.{each.first}", None, each.size) for each in wanted]
        draft.put("AR", [each._vector() for each in wanted], *changes)
        draft.put("VN_MAD", [spec.driver or "fw"])
        return await self.allocate(name, draft, _DEFAULT_CLUSTER)

    async def writes_for(self, state: Document) -> list[Write | None]:
        spec = self.spec
        writes: list[Write | None] = []
        if spec.driver not in (None, state.text("VN_MAD")):
            writes.append(immutable("driver", state.text("VN_MAD"), spec.driver))
        writes += await self._reservation(state)
        draft = await self._settings(state)
        writes += _take_flags(state, draft)
        update = self.update(state, draft)
        if not self.has_written:
            self._members = vms_of(state)
        self._reaches_vms |= any(draft.before.get(k) != draft.after.get(k) for k in _REACH_VMS)
        # A change that running VMs could not take is mended by another change to the network.
        mended = update and status(state).name == "UPDATE_FAILURE"
        if status(state).phase is Phase.FAILED and not mended:
            writes.append(refused(self.failed(state), Change("state", status(state).name, "READY")))
        return [*writes, update, *ranges.plan(self, state, spec.ranges, spec.held)]

    async def ready(self, state: Document) -> Document:
        given: Mapping[str, Any] = unwrap(self.spec.attributes or {})[0]
        if self._reaches_vms or any(given.get(key) is not None for key in _REACH_VMS):
            return await until_applied(self, state, self._members, "attributes")
        return state

    async def _settings(self, state: Document | None) -> Draft:
        draft = self.draft(state)
        draft.set_text("bridge", "BRIDGE", self.spec.bridge or None)
        if self.spec.security_groups is not None:
            have = ids_in(templates.text_of(draft.before, "SECURITY_GROUPS"))
            want = await self.resolve_ids(SECURITY_GROUP, self.spec.security_groups)
            if not want and (have or state is None):
                raise InvalidSpec(
                    "security_groups: it is empty, and a NIC with no group admits everything. "
                    "Name a group with no rules to admit nothing, or 0 to admit everything"
                )
            if have != want:
                change = Change("security_groups", sorted(have), sorted(want))
                draft.put("SECURITY_GROUPS", [id_list(want)], change)
        return draft

    async def _reservation(self, state: Document) -> list[Write]:
        spec, parent = self.spec, _parent_of(state)
        if spec.reserve_from is not None:
            wanted = (await self.resolve(NETWORK, spec.reserve_from)).id
            if wanted != parent:
                return [immutable("reserve_from", parent, wanted)]
        size = sum(state.numbers("AR_POOL/AR/SIZE"))
        if spec.size is None or spec.size == size:
            return []
        if parent is None:
            raise InvalidSpec("size= is for reservations. This network has ranges of its own")
        if spec.size < size:
            return [immutable("size", size, spec.size)]
        text = templates.write({"NETWORK_ID": [str(state.id)], "SIZE": [str(spec.size - size)]})
        changes = [Change("size", size, spec.size)]
        return [self.step("reserve more", "reserve", parent, text, changes=changes, **ONLY_ONCE)]

    def is_created_bare(self) -> bool:
        return self.spec.reserve_from is not None

    def users(self, state: Document) -> list[User]:
        return ranges.users_of(state.all("AR_POOL/AR/LEASES/LEASE"))

    def removal(self, state: Document) -> Step:
        leases = state.all("AR_POOL/AR/LEASES/LEASE")
        if leases and not self.options.cascade:
            raise not_empty([f"the held address {x.text('IP') or x.text('MAC')}" for x in leases])
        if leases:
            mac = leases[0].text("MAC")
            text = templates.write({"LEASES": [{"MAC": mac}]})
            return self.step(f"release {mac}", "release", state.id, text)
        return self.step("delete", "delete", state.id)


def _take_flags(network: Document, draft: Draft) -> list[Write]:
    """Takes them out of the draft, where they would differ for ever, and compares them."""
    refusals = []
    for key, flag in _FLAGS.items():
        if (want := templates.text_of(draft.after, key)) and key not in draft.before:
            del draft.after[key]
            draft.changes = [each for each in draft.changes if each.field != f"attributes.{key}"]
            if (have := network.number(flag) == 1) != (want.upper() == "YES"):
                refusals.append(immutable(f"attributes.{key}", "YES" if have else "NO", want))
    return refusals


def _parent_of(network: Document) -> int | None:
    return network.number("PARENT_NETWORK_ID") if network.text("PARENT_NETWORK_ID") else None
