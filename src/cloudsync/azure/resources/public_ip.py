"""Public IP addresses."""

from typing import Annotated

from pydantic import Field

from cloudsync.azure.documents import Body, dig
from cloudsync.azure.resources.draft import Draft, unordered
from cloudsync.azure.resources.group import GroupedSpec, LocatedResult
from cloudsync.azure.resources.resource import ArmResource, basics
from cloudsync.azure.resources.spec import BY_ID, Zone
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import Name, Removable, Values
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options

_DNS = "properties.dnsSettings"


class PublicIPResult(LocatedResult):
    address: str | None
    fqdn: str | None
    zones: tuple[str, ...]


class PublicIP(GroupedSpec):
    """A public IPv4 address. It is Standard and static, the only sort that Azure still creates."""

    _kind = "public IP"
    _type = "Microsoft.Network/publicIPAddresses"
    _result = PublicIPResult

    zones: Values[Zone] | None = None
    """Immutable. Such as `["1", "2", "3"]`."""
    dns_label: (
        Removable[Annotated[Name, Field(pattern="^[a-z][a-z0-9-]{1,61}[a-z0-9]$")]] | None
    ) = None
    """The first part of a name in Azure's DNS."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_PublicIP":
        return _PublicIP(self, session, op, options)


PublicIPReference = Annotated[PublicIP | PublicIPResult | str, BY_ID]


class _PublicIP(ArmResource[PublicIP, PublicIPResult]):
    model = "PublicIPAddress"

    def edit(self, draft: Draft) -> None:
        draft.set("zones", "zones", self.spec.zones, unordered, fixed=True)
        draft.set("dns_label", f"{_DNS}.domainNameLabel", self.spec.dns_label)
        if not draft.get(f"{_DNS}.domainNameLabel") and not draft.get(f"{_DNS}.reverseFqdn"):
            draft.put(_DNS, None)
        draft.default("sku.name", "Standard")
        draft.default("properties.publicIPAllocationMethod", "Static")

    def describe(self, body: Body) -> PublicIPResult:
        return PublicIPResult(
            **basics(body),
            address=dig(body, "properties.ipAddress"),
            fqdn=dig(body, f"{_DNS}.fqdn"),
            zones=body.get("zones") or (),
        )
