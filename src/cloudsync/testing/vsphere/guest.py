"""What VMware Tools report about a guest's network, and when."""

import itertools
from dataclasses import dataclass
from ipaddress import IPv4Interface, IPv6Interface, ip_interface
from typing import Any, Literal

from pyVmomi import vim

Family = Literal["ipv4", "ipv6", "both"]
_Interface = IPv4Interface | IPv6Interface
Report = tuple[float, dict[str, Any]]
"""Seconds after power-on, and the fields of `guest` that change then."""

_IPV4_NETWORK = IPv4Interface("10.164.80.0/20").network
_FIRST_IPV4_HOST = 13 * 256 + 152
_SELF_ASSIGNED = IPv4Interface("169.254.12.7/16")
_DOCKER_BRIDGE = IPv4Interface("172.17.0.1/16")
_TOOLS_START_SECONDS = 10.0
_Route = vim.net.IpRouteConfigInfo


@dataclass(frozen=True)
class Script:
    address_after: float | None = 20
    route_after: float | None = 50
    family: Family = "ipv4"
    address: _Interface | None = None
    docker_bridge: bool = False
    link_local_first: bool = False


class Guests:
    """The scripts that guests follow, and the addresses that they lease."""

    def __init__(self) -> None:
        self.scripts: dict[str | None, Script] = {None: Script()}
        self._leases: dict[str, int] = {}
        self._next_lease = itertools.count()

    def boot(self, name: str, nics: list[Any]) -> list[Report]:
        """Everything that a guest will report. Only its first NIC gets an address."""
        script = self.scripts.get(name, self.scripts[None])
        times = [t for t in (script.address_after, script.route_after) if t is not None]
        tools_after = min([_TOOLS_START_SECONDS, *(seconds / 2 for seconds in times)])
        running = {"guestState": "running", "toolsRunningStatus": "guestToolsRunning"}
        reports: list[Report] = [(tools_after, running | {"hostName": name})]
        if not nics:
            return reports
        addresses = self._lease(nics[0].macAddress, script)
        if script.link_local_first:
            reports.append((tools_after, _net(script, nics, [_SELF_ASSIGNED])))
        if script.address_after is not None:
            reports.append((script.address_after, _net(script, nics, addresses)))
        if script.route_after is not None:
            reports.append((script.route_after, _ip_stack(script, addresses)))
        return reports

    def _lease(self, mac: str, script: Script) -> list[_Interface]:
        if mac not in self._leases:
            self._leases[mac] = next(self._next_lease)
        lease = self._leases[mac]
        host = 2 + (_FIRST_IPV4_HOST - 2 + lease) % (_IPV4_NETWORK.num_addresses - 3)
        by_version = {
            4: ip_interface(f"{_IPV4_NETWORK[host]}/{_IPV4_NETWORK.prefixlen}"),
            6: ip_interface(f"2001:db8:a4::{0x100 + lease:x}/64"),
        }
        versions = {"ipv4": {4}, "ipv6": {6}, "both": {4, 6}}[script.family]
        if script.address:
            by_version[script.address.version] = script.address
            versions = versions if script.family == "both" else {script.address.version}
        return [by_version[version] for version in sorted(versions)]


def stopped_guest() -> Any:
    return vim.vm.GuestInfo(guestState="notRunning", toolsRunningStatus="guestToolsNotRunning")


def _net(script: Script, nics: list[Any], addresses: list[_Interface]) -> dict[str, Any]:
    if any(address.version == 6 for address in addresses):
        addresses = [*addresses, IPv6Interface("fe80::250:56ff:fe00:1/64")]
    net = [
        _nic_info(nic.key, nic.macAddress, addresses if nic is nics[0] else [], nic.backing)
        for nic in nics
    ]
    if script.docker_bridge:
        net.insert(0, _nic_info(-1, "02:42:ac:11:00:01", [_DOCKER_BRIDGE], None))
    # Even a bridge's address can be the primary one, as users of open-vm-tools report.
    return {"net": net, "ipAddress": net[0].ipAddress[0]}


def _nic_info(device_key: int, mac: str, addresses: list[_Interface], backing: Any) -> Any:
    details = [
        vim.net.IpConfigInfo.IpAddress(
            ipAddress=str(address.ip), prefixLength=address.network.prefixlen, state="preferred"
        )
        for address in addresses
    ]
    return vim.vm.GuestInfo.NicInfo(
        network=getattr(backing, "deviceName", None),
        macAddress=mac,
        connected=True,
        deviceConfigId=device_key,
        ipAddress=[detail.ipAddress for detail in details],
        ipConfig=vim.net.IpConfigInfo(ipAddress=details),
    )


def _ip_stack(script: Script, addresses: list[_Interface]) -> dict[str, Any]:
    device = "1" if script.docker_bridge else "0"  # the position in the guest's list of NICs
    routes = []
    for address in addresses:
        subnet = address.network
        anywhere, router = ("0.0.0.0", str(subnet[1])) if subnet.version == 4 else ("::", "fe80::1")
        routes += [
            _Route.IpRoute(
                network=anywhere,
                prefixLength=0,
                gateway=_Route.Gateway(ipAddress=router, device=device),
            ),
            _Route.IpRoute(
                network=str(subnet.network_address),
                prefixLength=subnet.prefixlen,
                gateway=_Route.Gateway(device=device),
            ),
        ]
    return {"ipStack": [vim.vm.GuestInfo.StackInfo(ipRouteConfig=_Route(ipRoute=routes))]}
