"""Public IP addresses."""

from typing import Annotated

from pydantic import Field

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Name, Removable, Values
from cloudsync.azure.documents import Body, dig
from cloudsync.azure.kinds.draft import Draft, unordered
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.spec import BY_ID, Zone
from cloudsync.azure.session import AzureSession

_DNS = "properties.dnsSettings"


class PublicIPResult(LocatedResult):
    """A public IP address."""

    address: str | None
    """The address itself. `None` until Azure has assigned one."""
    fqdn: str | None
    """Its full name in Azure's DNS, if it has a `dns_label`."""
    zones: tuple[str, ...]
    """The availability zones that it was created for."""


class PublicIP(GroupedSpec):
    """A public IPv4 address. It is Standard and static, the only sort that Azure still creates."""

    _noun = "public IP"
    _type = "Microsoft.Network/publicIPAddresses"
    _result = PublicIPResult

    zones: Values[Zone] | None = None
    """Immutable. Availability zones, such as `[1, 2, 3]`."""
    dns_label: (
        Removable[Annotated[Name, Field(pattern="^[a-z][a-z0-9-]{1,61}[a-z0-9]$")]] | None
    ) = None
    """The first part of a name in Azure's DNS, unique in its region. `REMOVE` drops it."""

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
