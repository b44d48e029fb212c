"""Network interfaces."""

from collections.abc import Iterable
from typing import Any

from cloudsync.azure.documents import Body, dig, primary
from cloudsync.azure.resources.draft import Draft
from cloudsync.azure.resources.group import GroupedSpec, LocatedResult
from cloudsync.azure.resources.resource import ArmResource, basics
from cloudsync.azure.resources.subnet import SubnetReference
from cloudsync.azure.session import AzureSession
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options

_CONFIGURATIONS = "properties.ipConfigurations"


class NetworkInterfaceResult(LocatedResult):
    subnet: str | None
    """Its ARM id."""
    address: str | None
    """The primary private address."""


class NetworkInterface(GroupedSpec):
    """A network interface with a dynamic private address. Creating one needs `subnet`."""

    _kind = "network interface"
    _type = "Microsoft.Network/networkInterfaces"
    _result = NetworkInterfaceResult

    subnet: SubnetReference | None = None
    """Immutable, because a move changes the address and restarts an attached VM."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Interface":
        return _Interface(self, session, op, options)


class _Interface(ArmResource[NetworkInterface, NetworkInterfaceResult]):
    model = "NetworkInterface"

    def references(self) -> Iterable[Any]:
        return [self.spec.subnet]

    def edit(self, draft: Draft) -> None:
        draft.require(subnet=self.spec.subnet)
        address = draft.primary(_CONFIGURATIONS, "ipconfig1")
        address.link("subnet", "properties.subnet", self.spec.subnet, fixed=True)
        address.default("properties.privateIPAllocationMethod", "Dynamic")

    def describe(self, body: Body) -> NetworkInterfaceResult:
        address = primary(dig(body, _CONFIGURATIONS))
        return NetworkInterfaceResult(
            **basics(body),
            subnet=dig(address, "properties.subnet.id"),
            address=dig(address, "properties.privateIPAddress"),
        )
