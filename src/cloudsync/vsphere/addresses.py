"""Choosing a guest's address from all that VMware Tools reports."""

import ipaddress
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pyVmomi import vim

_Ip = ipaddress.IPv4Address | ipaddress.IPv6Address


@dataclass(frozen=True)
class Address:
    text: str
    routable: bool


def usable_addresses(
    nics: Sequence[Any] | None, stacks: Sequence[Any] | None, devices: Sequence[Any] | None
) -> list[Address]:
    """From `guest.net`, `guest.ipStack` and the VM's devices. Routable first, then IPv4 first."""
    cards = [each for each in devices or () if isinstance(each, vim.vm.device.VirtualEthernetCard)]
    keys = {card.key for card in cards}
    macs = {card.macAddress.lower() for card in cards if card.macAddress}
    routes = [
        route
        for stack in stacks or ()
        for route in (stack.ipRouteConfig.ipRoute if stack.ipRouteConfig else ())
        if route.prefixLength == 0
    ]
    found = [
        Address(str(ip), any(_leads_out(route, ip, prefix, position) for route in routes))
        for position, nic in enumerate(nics or ())
        # A container's bridge has no virtual NIC behind it.
        if nic.connected and (nic.deviceConfigId in keys or (nic.macAddress or "").lower() in macs)
        for ip, prefix in _assigned(nic)
        if not (ip.is_loopback or ip.is_unspecified or ip.is_multicast or ip.is_link_local)
    ]
    return sorted(found, key=lambda address: (not address.routable, ":" in address.text))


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
