"""Network interfaces."""

import ipaddress
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Flag, Name, Removable
from cloudsync.azure.documents import Body, dig, primary
from cloudsync.azure.kinds.draft import Draft, folded
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.public_ip import PublicIPReference
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.security_group import SecurityGroupReference
from cloudsync.azure.kinds.spec import BY_ID
from cloudsync.azure.kinds.subnet import SubnetReference
from cloudsync.azure.session import AzureSession

_CONFIGURATIONS = "properties.ipConfigurations"
_ADDRESS, _METHOD = "properties.privateIPAddress", "properties.privateIPAllocationMethod"
_PUBLIC_IP = "properties.publicIPAddress"
_SECURITY_GROUP = "properties.networkSecurityGroup"
_FORWARDING = "properties.enableIPForwarding"
_ACCELERATED = "properties.enableAcceleratedNetworking"
_MACHINE = "properties.virtualMachine.id"


def _address_or_dynamic(text: str) -> str:
    try:
        return "dynamic" if text.lower() == "dynamic" else str(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError(f"{text!r} is neither an IPv4 address nor 'dynamic'") from None


class NetworkInterfaceResult(LocatedResult):
    """A network interface, and its primary IP configuration."""

    subnet: str | None
    """The subnet's ARM id."""
    address: str | None
    """The primary private address."""
    addresses: tuple[str, ...]
    """The private addresses of all its IP configurations, the primary one first."""
    static: bool
    """Whether `address` is static."""
    public_ip: str | None
    """The public IP's ARM id, if it has one."""
    security_group: str | None
    """The NSG's ARM id, if it has one of its own."""
    ip_forwarding: bool
    """Whether it may pass on traffic for other addresses."""
    accelerated_networking: bool
    """Whether it uses SR-IOV."""
    attached_to: str | None
    """The ARM id of the VM that has it, if any."""


class NetworkInterface(GroupedSpec):
    """A network interface. Creating one needs `subnet`.

    Its fields are about its primary IP configuration. Any others are left alone.
    """

    _noun = "network interface"
    _type = "Microsoft.Network/networkInterfaces"
    _result = NetworkInterfaceResult

    subnet: SubnetReference | None = None
    """Immutable. It must be in the NIC's region."""
    address: Annotated[Name, AfterValidator(_address_or_dynamic)] | None = None
    """A static private address, or `"dynamic"`, the default. A new one restarts the NIC's VM."""
    public_ip: Removable[PublicIPReference] | None = None
    """`REMOVE` detaches it. No traffic comes in by it until an NSG allows that."""
    security_group: Removable[SecurityGroupReference] | None = None
    """An NSG that applies besides the subnet's. `REMOVE` detaches it."""
    ip_forwarding: Flag | None = None
    """Whether it may pass on traffic for other addresses. Off by default."""
    accelerated_networking: Flag | None = None
    """Whether it uses SR-IOV, which its VM's size must support. Off by default."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Interface":
        return _Interface(self, session, op, options)


InterfaceReference = Annotated[NetworkInterface | NetworkInterfaceResult | str, BY_ID]


class _Interface(ArmResource[NetworkInterface, NetworkInterfaceResult]):
    model = "NetworkInterface"
    answers_in_full = True

    def references(self) -> Iterable[Any]:
        return self.spec.subnet, self.spec.public_ip, self.spec.security_group

    def edit(self, draft: Draft) -> None:
        spec = self.spec
        draft.require(subnet=spec.subnet)
        configuration = draft.primary(_CONFIGURATIONS, "ipconfig1")
        configuration.link("subnet", "properties.subnet", spec.subnet, fixed=True)
        _edit_address(configuration, spec.address, attached=bool(draft.get(_MACHINE)))
        configuration.link("public_ip", _PUBLIC_IP, spec.public_ip)
        draft.link("security_group", _SECURITY_GROUP, spec.security_group)
        draft.set("ip_forwarding", _FORWARDING, spec.ip_forwarding)
        draft.set("accelerated_networking", _ACCELERATED, spec.accelerated_networking)

    def describe(self, body: Body) -> NetworkInterfaceResult:
        first = primary(dig(body, _CONFIGURATIONS))
        return NetworkInterfaceResult(
            **basics(body),
            subnet=dig(first, "properties.subnet.id"),
            address=dig(first, _ADDRESS),
            addresses=private_addresses(body),
            static=folded(dig(first, _METHOD)) == "static",
            public_ip=dig(first, f"{_PUBLIC_IP}.id"),
            security_group=dig(body, f"{_SECURITY_GROUP}.id"),
            ip_forwarding=bool(dig(body, _FORWARDING)),
            accelerated_networking=bool(dig(body, _ACCELERATED)),
            attached_to=dig(body, _MACHINE),
        )


def private_addresses(interface: Body) -> tuple[str, ...]:
    return _of_each_configuration(interface, _ADDRESS)


def public_ips(interface: Body) -> tuple[str, ...]:
    return _of_each_configuration(interface, f"{_PUBLIC_IP}.id")


def moves_under_its_vm(before: Body, after: Body) -> bool:
    """Whether the primary address or subnet of an attached NIC changes, which restarts the VM."""
    old, new = (primary(dig(each, _CONFIGURATIONS)) for each in (before, after))
    paths = _ADDRESS, "properties.subnet.id"
    moves = any(
        dig(new, path) and folded(dig(new, path)) != folded(dig(old, path)) for path in paths
    )
    return moves and bool(dig(before, _MACHINE))


def _of_each_configuration(interface: Body, path: str) -> tuple[str, ...]:
    """The primary one's comes first."""
    configurations = dig(interface, _CONFIGURATIONS) or []
    values = (dig(each, path) for each in [primary(configurations), *configurations])
    return tuple(dict.fromkeys(filter(None, values)))


def _edit_address(draft: Draft, wanted: str | None, *, attached: bool) -> None:
    draft.default(_METHOD, "Dynamic")
    held = draft.get(_ADDRESS)
    current = held if folded(draft.get(_METHOD)) == "static" else "dynamic"
    if wanted in (None, current):
        return
    moves = attached and wanted not in ("dynamic", held)
    draft.note("address", None if draft.creating else current, wanted, "restart" if moves else None)
    draft.put(_METHOD, "Dynamic" if wanted == "dynamic" else "Static")
    if wanted != "dynamic":
        draft.put(_ADDRESS, wanted)
