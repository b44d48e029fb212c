"""Subnets."""

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Cidr, Name, Removable, Values, distinct
from cloudsync.azure.documents import Body, dig, one_or_many
from cloudsync.azure.kinds.child import ChildResource
from cloudsync.azure.kinds.draft import Draft, folded, unordered
from cloudsync.azure.kinds.nat_gateway import NatGatewayReference
from cloudsync.azure.kinds.network import NetworkFilters, NetworkReference
from cloudsync.azure.kinds.results import named
from cloudsync.azure.kinds.route_table import RouteTableReference
from cloudsync.azure.kinds.security_group import SecurityGroupReference
from cloudsync.azure.kinds.spec import BY_ID, AzureResult, AzureSpec
from cloudsync.azure.session import AzureSession

_PREFIX, _PREFIXES = "properties.addressPrefix", "properties.addressPrefixes"
_LINKS = {
    "security_group": "properties.networkSecurityGroup",
    "route_table": "properties.routeTable",
    "nat_gateway": "properties.natGateway",
}
# Each is a list, and where its members have their service's name.
_ENDPOINTS = "properties.serviceEndpoints", "service"
_DELEGATIONS = "properties.delegations", "properties.serviceName"

Services = Annotated[Values[Name], distinct(folded)]


class SubnetResult(AzureResult):
    """A subnet."""

    prefix: str | None
    """The first of its `prefixes`."""
    prefixes: tuple[str, ...]
    """Its CIDR ranges."""
    security_group: str | None
    """The NSG's ARM id, if it has one."""
    route_table: str | None
    """The route table's ARM id, if it has one."""
    nat_gateway: str | None
    """The NAT gateway's ARM id, if it has one."""
    service_endpoints: tuple[str, ...]
    """The services that it reaches over Azure's backbone."""
    delegations: tuple[str, ...]
    """The services that may place their own resources in it."""


class Subnet(AzureSpec):
    """A subnet. Creating one needs `prefix` or `prefixes`."""

    _noun = "subnet"
    _type = "Microsoft.Network/virtualNetworks/subnets"
    _result = SubnetResult
    _identity = ("network", "name")
    _filters = NetworkFilters

    network: NetworkReference | None = None
    """Its vnet's ARM id, spec or result."""
    prefix: Cidr | None = None
    """A CIDR range in the vnet's address space. Azure keeps five of its addresses."""
    prefixes: Annotated[Values[Cidr], Field(min_length=1), distinct(str)] | None = None
    """Several CIDR ranges, in place of `prefix`. The list replaces the one that it has."""
    security_group: Removable[SecurityGroupReference] | None = None
    """The NSG for all its NICs. `REMOVE` detaches it."""
    route_table: Removable[RouteTableReference] | None = None
    """The routes for traffic that leaves it. `REMOVE` detaches the table."""
    nat_gateway: Removable[NatGatewayReference] | None = None
    """Its way out to the internet. `REMOVE` detaches it."""
    service_endpoints: Services | None = None
    """Services to reach over Azure's backbone, such as `["Microsoft.Storage"]`."""
    delegations: Services | None = None
    """Services that may place resources in it, such as `["Microsoft.Web/serverFarms"]`."""

    @model_validator(mode="after")
    def _check_prefixes(self) -> Self:
        if self.prefix and self.prefixes and self.prefix not in self.prefixes:
            raise ValueError("give either prefix= or prefixes=, not both")
        return self

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Subnet":
        return _Subnet(self, session, op, options)


SubnetReference = Annotated[Subnet | SubnetResult | str, BY_ID]


class _Subnet(ChildResource[Subnet, SubnetResult]):
    model = "Subnet"

    def references(self) -> Iterable[Any]:
        return [getattr(self.spec, field) for field in _LINKS]

    def edit(self, draft: Draft) -> None:
        spec, prefixes = self.spec, draft.get(_PREFIXES) or []
        draft.require(prefix=spec.prefix or spec.prefixes)
        if spec.prefixes:
            draft.one_or_many("prefixes", _PREFIX, _PREFIXES, spec.prefixes)
        elif not prefixes:
            draft.set("prefix", _PREFIX, spec.prefix)
        elif spec.prefix and spec.prefix not in prefixes:
            # One prefix in place of several would drop ranges that the spec never mentioned.
            draft.set("prefix", _PREFIXES, (spec.prefix,), fixed=len(prefixes) > 1)
        for field, path in _LINKS.items():
            draft.link(field, path, getattr(spec, field))
        _edit_services(draft, "service_endpoints", _ENDPOINTS, spec.service_endpoints, _endpoint)
        _edit_services(draft, "delegations", _DELEGATIONS, spec.delegations, _delegation)

    def describe(self, body: Body) -> SubnetResult:
        prefixes = one_or_many(body, _PREFIX, _PREFIXES)
        return SubnetResult(
            **named(body),
            **{field: dig(body, f"{path}.id") for field, path in _LINKS.items()},
            prefix=next(iter(prefixes), None),
            prefixes=prefixes,
            service_endpoints=tuple(_services(body, *_ENDPOINTS)),
            delegations=tuple(_services(body, *_DELEGATIONS)),
        )


def _services(body: Body, path: str, key: str) -> dict[str, Body]:
    return {dig(member, key): member for member in dig(body, path) or ()}


def _edit_services(
    draft: Draft,
    field: str,
    where: tuple[str, str],
    wanted: Sequence[str] | None,
    make: Callable[[str], Body],
) -> None:
    """Those that stay keep the settings that they have."""
    current = _services(draft.body, *where)
    if draft.differs(field, list(current), wanted, unordered):
        kept = {folded(service): member for service, member in current.items()}
        draft.put(where[0], [kept.get(folded(each)) or make(each) for each in wanted or ()])


def _endpoint(service: str) -> Body:
    return {"service": service}


def _delegation(service: str) -> Body:
    return {"name": service.replace("/", "."), "properties": {"serviceName": service}}
