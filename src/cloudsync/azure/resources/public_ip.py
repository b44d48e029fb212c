"""Public IP addresses."""

from typing import Annotated

from cloudsync.azure.documents import Body, dig
from cloudsync.azure.resources.draft import Draft, unordered
from cloudsync.azure.resources.group import GroupedSpec, LocatedResult
from cloudsync.azure.resources.resource import ArmResource, basics
from cloudsync.azure.resources.spec import BY_ID
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import Name, Values
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options


class PublicIPResult(LocatedResult):
    address: str | None


class PublicIP(GroupedSpec):
    """A public IPv4 address. It is Standard and static, the only sort that Azure still creates."""

    _kind = "public IP"
    _type = "Microsoft.Network/publicIPAddresses"
    _result = PublicIPResult

    zones: Values[Name] | None = None
    """Immutable. Such as `["1", "2", "3"]`."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_PublicIP":
        return _PublicIP(self, session, op, options)


PublicIPReference = Annotated[PublicIP | PublicIPResult | str, BY_ID]


class _PublicIP(ArmResource[PublicIP, PublicIPResult]):
    model = "PublicIPAddress"

    def edit(self, draft: Draft) -> None:
        draft.set("zones", "zones", self.spec.zones, unordered, fixed=True)
        draft.default("sku.name", "Standard")
        draft.default("properties.publicIPAllocationMethod", "Static")

    def describe(self, body: Body) -> PublicIPResult:
        return PublicIPResult(**basics(body), address=dig(body, "properties.ipAddress"))
