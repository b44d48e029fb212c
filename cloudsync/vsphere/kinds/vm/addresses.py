"""Choosing a guest's address from all that VMware Tools reports."""

import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, Strict
from pyVmomi import vim

from cloudsync.adapter.specs import Cidr, Part, Values

_Ip = ipaddress.IPv4Address | ipaddress.IPv6Address

VIRTUAL_SLOTS = range(10)
FIRST_NIC_UNIT = 7
_PASSTHROUGH_SLOTS = range(29, 39)  # SR-IOV cards count down from unit 45.
_FIRST_NIC_KEY = 4000


def _check_slot(slot: int) -> int:
    if slot not in VIRTUAL_SLOTS and slot not in _PASSTHROUGH_SLOTS:
        raise ValueError("a slot is from 0 to 9, or for an SR-IOV card from 38 down to 29")
    return slot


Slot = Annotated[int, Strict(), AfterValidator(_check_slot)]
"""A NIC's number: 0 is `ethernet0`, which vCenter shows as "Network adapter 1"."""


class AddressFilter(Part):
    """Which of a guest's usable addresses count, both for a wait and in a result."""

    family: Literal["ipv4", "ipv6"] | None = None
    """Only addresses of this family count. Both by default."""
    nics: Annotated[Values[Slot], Field(min_length=1)] | None = None
    """Only these slots' addresses count, and a wait lasts until each of them has one. For
    `wait_for="routable"`, one of them must also have a route.
    """
    ignore: Values[Cidr] = ()
    """Networks whose addresses never count. An example is `"172.16.0.0/12"`. None is ignored by
    default.
    """

    def _admits(self, ip: _Ip, slot: int) -> bool:
        return (
            self.family in (None, f"ipv{ip.version}")
            and (self.nics is None or slot in self.nics)
            and not any(ip in ipaddress.ip_network(network) for network in self.ignore)
        )


@dataclass(frozen=True)
class Address:
    text: str
    routable: bool
    slot: int


def cards_by_slot(devices: Sequence[Any] | None) -> dict[int, Any]:
    cards = {}
    for device in devices or ():
        if isinstance(device, vim.vm.device.VirtualEthernetCard):
            slot = (device.unitNumber or 0) - FIRST_NIC_UNIT
            cards[slot if slot >= 0 else device.key - _FIRST_NIC_KEY] = device
    return dict(sorted(cards.items()))


def usable_addresses(
    nics: Sequence[Any] | None,
    stacks: Sequence[Any] | None,
    devices: Sequence[Any] | None,
    only: AddressFilter | None = None,
) -> list[Address]:
    """From `guest.net`, `guest.ipStack` and the VM's devices.

    Routable first, then IPv4 first, then by slot, then as the guest has them. Each comes once.
    """
    cards = cards_by_slot(devices)
    by_key = {card.key: slot for slot, card in cards.items()}
    by_mac = {card.macAddress.lower(): slot for slot, card in cards.items() if card.macAddress}
    routes = [
        route
        for stack in stacks or ()
        for route in (stack.ipRouteConfig.ipRoute if stack.ipRouteConfig else ())
        if route.prefixLength == 0
    ]
    found = [
        Address(str(ip), any(_leads_out(route, ip, prefix, position) for route in routes), slot)
        for position, nic in enumerate(nics or ())
        for slot in [by_key.get(nic.deviceConfigId, by_mac.get((nic.macAddress or "").lower()))]
        if nic.connected and slot is not None  # A container's bridge has no virtual NIC behind it.
        for ip, prefix in _assigned(nic)
        if not (ip.is_loopback or ip.is_unspecified or ip.is_multicast or ip.is_link_local)
        and (only is None or only._admits(ip, slot))
    ]
    best: dict[str, Address] = {}
    for address in sorted(found, key=lambda each: (not each.routable, ":" in each.text, each.slot)):
        best.setdefault(address.text, address)
    return list(best.values())


def _assigned(nic: Any) -> Iterator[tuple[_Ip, int | None]]:
    detailed = nic.ipConfig.ipAddress if nic.ipConfig else ()
    reported = [(each.ipAddress, each.prefixLength, each.state) for each in detailed]
    for text, prefix, state in reported or [(text, None, None) for text in nic.ipAddress]:
        if state in (None, "", "preferred", "unknown") and (ip := _parse(text)):
            yield ip, prefix


def _leads_out(route: Any, ip: _Ip, prefix: int | None, position: int) -> bool:
    destination = _parse(route.network)
    if destination is None or not destination.is_unspecified or destination.version != ip.version:
        return False
    gateway = _parse(route.gateway.ipAddress)
    on_this_nic: bool = route.gateway.device == str(position)
    if gateway is None or gateway.is_link_local or gateway.is_unspecified:
        return on_this_nic
    if not prefix or prefix > ip.max_prefixlen:  # Older Tools do not report it.
        return on_this_nic
    return gateway in ipaddress.ip_network((ip, prefix), strict=False)


def _parse(text: str | None) -> _Ip | None:
    try:
        return ipaddress.ip_address((text or "").partition("%")[0])
    except ValueError:
        return None
