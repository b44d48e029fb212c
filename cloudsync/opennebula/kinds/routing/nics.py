"""A router's NICs. oned gives each of its VMs a copy of every one."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from cloudsync.adapter.specs import Flag
from cloudsync.opennebula.kinds.compute.devices import REQUEST, Leasing, SomeGroups, mode_of
from cloudsync.opennebula.kinds.compute.pairing import groups_on
from cloudsync.opennebula.kinds.extra import PartExtra
from cloudsync.opennebula.kinds.fields import Key, Word
from cloudsync.opennebula.kinds.networking.addresses import Ipv4, leased_by
from cloudsync.opennebula.kinds.networking.network import NetworkReference
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.templates import Vector

FLOATING = "VROUTER_"
"""oned puts this before the keys of a floating lease, so that no VM asks for it."""
_FLAGS = ("FLOATING_IP", "FLOATING_ONLY", "VROUTER_MANAGEMENT")
# oned takes the restricted keys off a floating NIC (VirtualRouter.cc). These are oned.conf's.
_RESTRICTED = re.compile(r"(IN|OUT)BOUND_\w+|FILTER\w*|VLAN_(TAGGED_)?ID|BRIDGE|EXTERNAL")


def _flag(key: str) -> Key:
    return Key(
        key, read=lambda text: text == "YES", write=lambda on: "YES" if on else "NO", immutable=True
    )


class AttachedRouterNic(BaseModel):
    """One of a router's NICs."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: int
    """oned gives a detached NIC's id to the next."""
    network: int
    """Its network's id."""
    network_name: str
    """What its network was called when it was attached."""
    address: str | None
    """Its floating address: IPv4 if it has one, or else IPv6."""
    addresses: tuple[str, ...]
    """All of its floating addresses."""
    floating: bool
    """Whether it has a floating lease."""
    floating_only: bool
    """Whether the VMs do without addresses of their own."""
    management: bool
    """Whether it is for managing the VMs, and so is not routed."""
    model: str | None
    """Such as `"virtio"`, if it was given one."""
    security_groups: tuple[int, ...]
    """The ids of the groups that it names. The VMs also have its network's."""
    extra: Mapping[str, str] = Field(default_factory=dict, repr=False)
    """Its other keys that only its creator can have set. `raw` has the rest."""

    def __hash__(self) -> int:
        return hash((type(self), self.id))

    def _as_spec(self) -> dict[str, Any]:
        flags = {x: getattr(self, x) or None for x in ("floating", "floating_only", "management")}
        return flags | {
            "network": self.network,
            "address": None if ":" in (self.address or "") else self.address,
            "model": self.model,
            "security_groups": self.security_groups or None,
            "extra": self.extra or None,
        }


class RouterNic(Leasing):
    """A NIC of a router, and so of all its VMs. All of it is immutable.

    In `nics=`, a network's reference alone stands for one with no floating address.
    """

    _oneds = (*Leasing._oneds, "MAC", *(f"{FLOATING}{x}" for x in ("IP", "MAC")))

    network: NetworkReference
    """A NIC is matched by this, and then by the rest."""
    floating: Annotated[Flag | None, _flag("FLOATING_IP")] = None
    """Whether it has a floating address, which belongs to the router and passes between its VMs."""
    address: Annotated[Ipv4 | None, Key("IP", immutable=True)] = None
    """The floating address, by default the next free one. It implies `floating`."""
    floating_only: Annotated[Flag | None, _flag("FLOATING_ONLY")] = None
    """Whether the VMs do without addresses of their own here. It implies `floating`."""
    management: Annotated[Flag | None, _flag("VROUTER_MANAGEMENT")] = None
    """Whether it is for managing the VMs, and so is not routed."""
    model: Annotated[Word | None, Key("MODEL", immutable=True)] = None
    """Such as `"virtio"`."""
    security_groups: SomeGroups = None
    """The VMs also have its network's, except oned's built-in group 0. It is immutable."""
    extra: PartExtra = None
    """Its other keys, such as `GATEWAY`. They are immutable."""

    @model_validator(mode="after")
    def _check_floating(self) -> Self:
        if mode_of(self._extra_values()):
            raise ValueError("extra: a router's NIC cannot have that NETWORK_MODE")
        if self.floating is False and (self.address or self.floating_only):
            raise ValueError("address= and floating_only= are for a floating NIC")
        for key in filter(_RESTRICTED.fullmatch, self._extra_values()) if self._floats else ():
            raise ValueError(f"extra: OpenNebula takes {key} off a floating NIC")
        return self

    @classmethod
    def _fields_in(cls, value: Any) -> Any:
        return (
            value._as_spec() if isinstance(value, AttachedRouterNic) else super()._fields_in(value)
        )

    @property
    def _floats(self) -> bool:
        return bool(self.floating or self.address or self.floating_only)

    def _settings(self) -> Vector:
        return super()._settings() | ({"FLOATING_IP": "YES"} if self._floats else {})

    @classmethod
    def _as_asked_for(cls, stored: Vector) -> Vector:
        flags = {key: "YES" if stored.get(key, "").upper() == "YES" else "NO" for key in _FLAGS}
        return (
            stored
            | flags
            | {key: stored[FLOATING + key] for key in ("IP",) if FLOATING + key in stored}
        )


def nics_of(router: Document) -> list[Vector]:
    return [RouterNic._as_asked_for(each) for each in router.vectors("TEMPLATE/NIC")]


def attached(nic: Vector) -> AttachedRouterNic:
    floats = nic["FLOATING_IP"] == "YES"
    # oned gives no prefix to a static IPv6 address.
    addresses = [*leased_by(nic, FLOATING), *([nic["IP6"]] if floats and "IP6" in nic else [])]
    return AttachedRouterNic(
        id=int(nic["NIC_ID"]),
        network=int(nic.get("NETWORK_ID", -1)),
        network_name=nic.get("NETWORK", ""),
        address=next(iter(addresses), None),
        addresses=tuple(addresses),
        floating=floats,
        floating_only=floats and nic["FLOATING_ONLY"] == "YES",
        management=nic["VROUTER_MANAGEMENT"] == "YES",
        model=nic.get("MODEL") or None,
        security_groups=tuple(sorted(groups_on(nic))),
        extra=RouterNic._given_in(nic),
    )


def copies_in(vm: Document, router: Document) -> tuple[dict[str, Vector], list[Vector]]:
    """The VM's NICs by the ids of the router's, and those that the router no longer has.

    A new VM numbers its NICs from 0, whatever ids they have in the router.
    """

    def origin(nic: Vector) -> tuple[str | None, ...]:
        return nic.get("NETWORK_ID"), nic.get(f"{FLOATING}MAC"), nic.get(REQUEST)

    free, copies = vm.vectors("TEMPLATE/NIC"), dict[str, Vector]()
    for nic in router.vectors("TEMPLATE/NIC"):
        if copy := next((each for each in free if origin(each) == origin(nic)), None):
            copies[nic["NIC_ID"]] = free.pop(free.index(copy))
    # The others are its template's, which a router with no NICs leaves in place.
    return copies, [each for each in free if any(origin(each)[1:])]


def fault_of(vm: Document, router: Document) -> str | None:
    """oned does not undo a change to a router's NICs that one of its VMs fails to take."""
    copies, surplus = copies_in(vm, router)
    for nic in router.vectors("TEMPLATE/NIC"):
        if nic["NIC_ID"] not in copies:
            return f"it lacks the NIC on {nic.get('NETWORK')}"
    return f"it still has the NIC on {surplus[0].get('NETWORK')}" if surplus else None
