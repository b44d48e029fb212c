"""Public IP addresses."""

from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from cloudsync.adapter.engine import Unique
from cloudsync.adapter.specs import REMOVE, FrozenMapping, Name, Removable, Values, unordered
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.network.addresses import PUBLIC_VERSION, IpVersion
from cloudsync.azure.kinds.network.public_ip_prefix import PrefixReference
from cloudsync.azure.kinds.properties import Link, Property
from cloudsync.azure.kinds.resource import binding
from cloudsync.azure.kinds.spec import BY_ID, ById, Zone, uniques
from cloudsync.azure.wire.documents import place

_DNS = "properties.dnsSettings"
_Label = Annotated[Name, Field(pattern="^[a-z][a-z0-9-]{1,61}[a-z0-9]$")]


class PublicIPResult(LocatedResult):
    """A public IP address."""

    address: Annotated[str | None, Property("properties.ipAddress")]
    """The address itself. `None` until Azure has assigned one."""
    fqdn: Annotated[str | None, Property(f"{_DNS}.fqdn")]
    """Its full name in Azure's DNS, if it has a `dns_label`."""
    zones: tuple[str, ...]
    """The availability zones that it was created for."""
    dns_label: str | None = None
    """The first part of its `fqdn`."""
    ip_version: int = 4
    """4 or 6."""
    prefix: str | None = None
    """The ARM id of the public IP prefix that it comes from, if any."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"ip_version": 6 if self.ip_version == 6 else None}

    if TYPE_CHECKING:

        def to_spec(self) -> "PublicIP": ...


class PublicIP(GroupedSpec):
    """A public IP address. It is Standard and static, the only sort that Azure still creates.

    It lets no traffic in until an NSG allows that.
    """

    _noun = "public IP"
    _type = "Microsoft.Network/publicIPAddresses"
    _result = PublicIPResult
    _model = "PublicIPAddress"
    # No Basic one can be made since March 2025 (terraform-provider-azurerm, public_ip_resource.go).
    _created_with = FrozenMapping(
        {"sku.name": "Standard", "properties.publicIPAllocationMethod": "Static"}
    )
    _bind = binding(PublicIPResult)

    zones: Annotated[Values[Zone] | None, Property("zones", immutable=True, compare=unordered)] = (
        None
    )
    """Availability zones, such as `[1, 2, 3]`."""
    dns_label: Annotated[Removable[_Label] | None, Property(f"{_DNS}.domainNameLabel")] = None
    """The first part of a name in Azure's DNS, unique in its region. `REMOVE` drops it."""
    ip_version: Annotated[IpVersion | None, PUBLIC_VERSION] = None
    """4, the default, or 6."""
    prefix: Annotated[PrefixReference | None, Link("properties.publicIPPrefix", immutable=True)] = (
        None
    )
    """A range to take the address from. It must have the same `zones` and `ip_version`."""

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        """A label is unique in a region. Where that is yet to be known, its group stands for it."""
        has = result.dns_label if result else None
        wanted = None if self.dns_label is REMOVE else self.dns_label or has
        region = self.location or (result and result.location)
        region = region or getattr(self.group, "location", None)
        scopes = [("label", id.resource_group.key), *([("label", place(region))] if region else [])]
        now, then = ([u for scope in scopes for u in uniques(scope, v)] for v in (has, wanted))
        return now, then

    def _edit(self, draft: Draft) -> None:
        super()._edit(draft)
        if not draft.get(f"{_DNS}.domainNameLabel") and not draft.get(f"{_DNS}.reverseFqdn"):
            draft.put(_DNS, None)


PublicIPReference = Annotated[PublicIP | PublicIPResult | ById, BY_ID]
