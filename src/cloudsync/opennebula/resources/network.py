"""Virtual networks and their address ranges."""

import ipaddress
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from cloudsync.core.errors import InvalidSpec, OperationFailed
from cloudsync.core.fields import Children, Count, Name, distinct
from cloudsync.core.merging import unwrap
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, Step, needs_replacement, not_empty
from cloudsync.core.results import Change
from cloudsync.core.specs import Part
from cloudsync.core.text import listing
from cloudsync.opennebula import templates
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import NETWORK
from cloudsync.opennebula.resources.resource import OpenNebulaResource
from cloudsync.opennebula.resources.spec import (
    BY_ID_OR_NAME,
    OpenNebulaResult,
    OpenNebulaSpec,
    Stored,
)
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.states import Phase, status

_DEFAULT_CLUSTER, _MERGE, _HELD = -1, 1, "-1"
_COMPUTED = ("MAC_END", "IP_END", "USED_LEASES", "LEASES", "ALLOCATED")


class AddressRange(Part):
    """`size` IPv4 addresses from `first`, which is also what tells one range from another."""

    first: Annotated[Name, AfterValidator(lambda text: str(ipaddress.IPv4Address(text)))]
    size: Count

    @model_validator(mode="after")
    def _check_end(self) -> Self:
        if self._addresses().stop > 2**32:
            raise ValueError("the range runs past the last IPv4 address")
        return self

    def _addresses(self) -> range:
        start = int(ipaddress.IPv4Address(self.first))
        return range(start, start + self.size)


class VirtualNetworkResult(OpenNebulaResult):
    bridge: str
    ranges: tuple[AddressRange, ...]
    """Its IPv4 ranges."""


class VirtualNetwork(OpenNebulaSpec):
    """A virtual network."""

    _kind = "network"
    _result = VirtualNetworkResult

    bridge: Stored | None = None
    driver: Stored | None = None
    """Immutable. `VN_MAD`, which is `"bridge"` by default."""
    ranges: Annotated[Children[AddressRange], distinct(lambda each: each.first)] | None = None

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Network":
        return _Network(self, session, op, options)


NetworkReference = Annotated[VirtualNetwork | VirtualNetworkResult | int | str, BY_ID_OR_NAME]


class _Network(OpenNebulaResource[VirtualNetwork, VirtualNetworkResult]):
    kind = NETWORK

    async def create(self) -> Step:
        spec, ranges = self.spec, unwrap(self.spec.ranges or ())[0]
        _check_apart(ranges)
        text = templates.write(
            {
                "NAME": [str(spec.name)],
                "VN_MAD": [spec.driver or "bridge"],
                "BRIDGE": [spec.bridge] if spec.bridge else [],
                "AR": [_vector(each) for each in ranges],
            }
        )
        changes = [Change(f"ranges.{each.first}", None, each.size) for each in ranges]
        return self.step(
            "create", "allocate", text, _DEFAULT_CLUSTER, changes=changes, creates=True
        )

    async def update(self, state: Document) -> Step | None:
        spec = self.spec
        if status(state).phase is Phase.FAILED:
            raise self.failed(state)
        if spec.driver not in (None, state.text("VN_MAD")):
            raise needs_replacement(Change("driver", state.text("VN_MAD"), spec.driver))
        if step := self._next_range(state):
            return step
        if not spec.bridge or spec.bridge == state.text("BRIDGE"):
            return None
        text = templates.write({"BRIDGE": [spec.bridge]})
        changes = [Change("bridge", state.text("BRIDGE"), spec.bridge)]
        return self.step("update", "update", state.id, text, _MERGE, changes=changes)

    def _next_range(self, state: Document) -> Step | None:
        wanted, exactly = unwrap(self.spec.ranges or ())
        sizes = {each.first: each.size for each in wanted}
        kept = [] if exactly else [each for each in _ranges(state) if each.first not in sizes]
        _check_apart(wanted, kept)
        by_worth = sorted(
            state.all("AR_POOL/AR"), key=lambda r: (r.number("USED_LEASES"), -r.number("AR_ID"))
        )
        present = {each.text("IP"): each for each in by_worth}
        for each in state.all("AR_POOL/AR"):
            # A twin is a request that landed late. oned refuses to remove one that has leases.
            twin = each.text("IP") in sizes and each != present[each.text("IP")]
            if twin or (exactly and each.text("IP") not in sizes):
                name = each.text("IP") or each.text("MAC")
                changes = [Change(f"ranges.{name}", each.number("SIZE"), None)]
                ids = state.id, each.number("AR_ID")
                return self.step(f"remove range {ids[1]}", "rm_ar", *ids, changes=changes)
        for want in wanted:
            have = present.get(want.first)
            changes = [Change(f"ranges.{want.first}", have and have.number("SIZE"), want.size)]
            if have is None:
                # oned would add the very same range twice, so a lost request is only looked for.
                text = templates.write({"AR": [_vector(want)]})
                once = {"repeatable": False, "look_for": 30, "attempts": 1}
                return self.step("add range", "add_ar", state.id, text, changes=changes, **once)
            if have.number("SIZE") != want.size:
                # Keys that are left out of a range are dropped.
                vector = {key: v for key, v in have.vector().items() if key not in _COMPUTED}
                text = templates.write({"AR": [vector | {"SIZE": str(want.size)}]})
                return self.step("resize range", "update_ar", state.id, text, changes=changes)
        return None

    async def next_removal(self, state: Document) -> Step:
        leases = state.all("AR_POOL/AR/LEASES/LEASE")
        if users := [_user(lease) for lease in leases if lease.text("VM") != _HELD]:
            raise OperationFailed(f"it is still used by {listing(dict.fromkeys(users))}")
        if leases and not self.options.cascade:
            raise not_empty([f"the held address {x.text('IP') or x.text('MAC')}" for x in leases])
        if leases:
            mac = leases[0].text("MAC")
            text = templates.write({"LEASES": [{"MAC": mac}]})
            return self.step(f"release {mac}", "release", state.id, text)
        return self.step("delete", "delete", state.id)

    def describe(self, state: Document, /, **basics: Any) -> VirtualNetworkResult:
        return VirtualNetworkResult(**basics, bridge=state.text("BRIDGE"), ranges=_ranges(state))


def _ranges(state: Document) -> tuple[AddressRange, ...]:
    return tuple(
        AddressRange(first=each.text("IP"), size=each.number("SIZE"))
        for each in state.all("AR_POOL/AR")
        if each.text("IP")
    )


def _vector(addresses: AddressRange) -> dict[str, str]:
    return {"TYPE": "IP4", "IP": addresses.first, "SIZE": str(addresses.size)}


def _check_apart(wanted: Sequence[AddressRange], kept: Sequence[AddressRange] = ()) -> None:
    """oned accepts ranges that overlap, and then gives one address to two VMs."""
    for position, one in enumerate(wanted):
        for other in [*wanted[:position], *kept]:
            a, b = one._addresses(), other._addresses()
            if a.start < b.stop and b.start < a.stop:
                raise InvalidSpec(f"the ranges from {one.first} and {other.first} overlap")


def _user(lease: Document) -> str:
    kinds = {"VM": "VM", "VNET": "the reservation", "VROUTER": "the router"}
    named = (f"{label} {lease.text(key)}" for key, label in kinds.items() if lease.text(key))
    return next(named, "a lease")
