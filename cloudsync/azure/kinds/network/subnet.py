"""Subnets."""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_network
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cloudsync.adapter.engine import Unique
from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.specs import (
    AnyCase,
    At,
    Cidr,
    Flag,
    FrozenMapping,
    Name,
    Removable,
    Values,
    distinct,
    folded,
    unordered,
)
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.child import ChildResource
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.network.nat_gateway import NatGatewayReference
from cloudsync.azure.kinds.network.route_table import RouteTableReference
from cloudsync.azure.kinds.network.security_group import SecurityGroupReference
from cloudsync.azure.kinds.network.virtual_network import NetworkFilters, NetworkReference
from cloudsync.azure.kinds.properties import Derived, Link, OneOrMany, Property, Word
from cloudsync.azure.kinds.resource import binding
from cloudsync.azure.kinds.spec import BY_ID, AzureResult, AzureSpec, ById
from cloudsync.azure.wire.documents import Body, dig

PREFIXES = OneOrMany("properties.addressPrefix")
# One prefix in place of several would drop ranges that the spec never mentioned.
_PREFIX = At(immutable=lambda old, new: isinstance(old, list) and len(old) > 1)

_POLICIES = {
    "none": "Disabled",
    "all": "Enabled",
    "security-group": "NetworkSecurityGroupEnabled",
    "route-table": "RouteTableEnabled",
}

Services = Annotated[Values[Name], distinct(folded)]


class _Endpoints(Property):
    """A list with a member for each service. Those that stay keep the settings that they have."""

    key = "service"

    def new(self, service: str) -> Body:
        return {"service": service}

    def read(self, body: Body) -> list[str]:
        return list(dict.fromkeys(dig(each, self.key) for each in dig(body, self.path) or ()))

    def write(self, draft: Draft, value: Sequence[str]) -> None:
        kept = {folded(dig(each, self.key)): each for each in draft.get(self.path) or ()}
        draft.put(self.path, [kept.get(folded(each)) or self.new(each) for each in value])

    def entries(self, draft: Draft, value: Any) -> tuple[Sequence[str], Sequence[str]]:
        return list(map(folded, value or ())), list(map(folded, self.read(draft.body)))

    def edit(self, draft: Draft, name: str, value: Any) -> None:
        if value is None and (dropped := draft.dropped(name)):
            value = tuple(each for each in self.read(draft.body) if folded(each) not in dropped)
        super().edit(draft, name, value)


class _Delegations(_Endpoints):
    key = "properties.serviceName"

    def new(self, service: str) -> Body:
        return {"name": service.replace("/", "."), "properties": {"serviceName": service}}


class _Outbound(Property):
    def read(self, body: Body) -> bool:
        """Azure leaves it out for subnets from before there was a choice, which have it."""
        return dig(body, self.path) is not False

    def edit(self, draft: Draft, name: str, value: Any) -> None:
        have = None if draft.creating else self.read(draft.body)
        if draft.differs(name, have, value, self):
            self.write(draft, value)
        # From API version 2025-07-01 on, Azure's own default depends on the vnet's age.
        draft.default(self.path, True)


class SubnetResult(AzureResult):
    """A subnet."""

    prefix: Annotated[str | None, Derived(lambda body: next(iter(PREFIXES.read(body)), None))]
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
    private_endpoint_policies: str | None = None
    """As in `Subnet`."""
    default_outbound_access: bool = True
    """Whether a VM with no way out of its own reaches the internet by an address of Azure's."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"prefix" if self.prefixes[1:] else "prefixes": None}

    if TYPE_CHECKING:

        def to_spec(self) -> "Subnet": ...


class _Subnet(ChildResource[Any, SubnetResult]):
    async def users(self, state: Body) -> list[str]:
        """A private endpoint stands for its NIC, which it takes along."""
        own_nics, wire = set[str](), self.session.wire
        for link in dig(state, "properties.privateEndpoints") or ():
            with suppress(OperationFailed):
                endpoint = await wire.read(self.op, wire.url_of(ArmId.parse(link["id"])))
                nics = dig(endpoint, "properties.networkInterfaces") or ()
                own_nics |= {folded(nic["id"]) for nic in nics}
        return [id for id in await super().users(state) if ArmId.parse(id).top.key not in own_nics]


class Subnet(AzureSpec):
    """A subnet. Creating one needs `prefix` or `prefixes`."""

    _noun = "subnet"
    _type = "Microsoft.Network/virtualNetworks/subnets"
    _result = SubnetResult
    _model = "Subnet"
    _layer = 3
    _parent = "network"
    _listed_in = "subnets"
    _identity = ("network", "name")
    _filters = NetworkFilters
    _also_at = FrozenMapping(prefix=(PREFIXES.path, PREFIXES.plural))
    _bind = binding(SubnetResult, _Subnet)

    network: NetworkReference | None = None
    """Its vnet's ARM id, spec or result."""
    prefix: Annotated[Cidr | None, _PREFIX] = None
    """A CIDR range in the vnet's address space. Azure keeps five of its addresses."""
    prefixes: Annotated[
        Annotated[Values[Cidr], Field(min_length=1), distinct(str)] | None, PREFIXES
    ] = None
    """Several in place of `prefix`, such as an IPv4 range and an IPv6 /64. It replaces the list."""
    security_group: Annotated[
        Removable[SecurityGroupReference] | None, Link("properties.networkSecurityGroup")
    ] = None
    """The NSG for all its NICs. `REMOVE` detaches it."""
    route_table: Annotated[Removable[RouteTableReference] | None, Link("properties.routeTable")] = (
        None
    )
    """The routes for traffic that leaves it. `REMOVE` detaches the table."""
    nat_gateway: Annotated[Removable[NatGatewayReference] | None, Link("properties.natGateway")] = (
        None
    )
    """Its way out to the internet. `REMOVE` detaches it."""
    service_endpoints: Annotated[
        Services | None, _Endpoints("properties.serviceEndpoints", compare=unordered)
    ] = None
    """Services to reach over Azure's backbone, such as `["Microsoft.Storage"]`. The list replaces
    the one that it has.
    """
    delegations: Annotated[
        Services | None, _Delegations("properties.delegations", compare=unordered)
    ] = None
    """Services that may place resources in it, such as `["Microsoft.Web/serverFarms"]`. The list
    replaces the one that it has.
    """
    private_endpoint_policies: Annotated[
        AnyCase[Literal["none", "all", "security-group", "route-table"]] | None,
        Word("properties.privateEndpointNetworkPolicies", spelt=_POLICIES),
    ] = None
    """Whether its NSG and its route table also apply to private endpoints. `"none"` by default."""
    default_outbound_access: Annotated[
        Flag | None, _Outbound("properties.defaultOutboundAccess")
    ] = None
    """Whether a VM with no way out of its own reaches the internet by an address of Azure's. On by
    default. A change reaches a VM only once that has been deallocated. A create always sends it,
    because Azure's own default depends on the API version.
    """

    @model_validator(mode="after")
    def _check_prefixes(self) -> Self:
        if self.prefix and self.prefixes and self.prefix not in self.prefixes:
            raise ValueError("give either prefix= or prefixes=, not both")
        return self

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        has = result.prefixes if result else ()
        wanted = self.prefixes or ((self.prefix,) if self.prefix not in (None, *has) else has)
        ranges = ([Unique(id.top.key, ip_network(str(p))) for p in each] for each in (has, wanted))
        return next(ranges), next(ranges)

    def _edit(self, draft: Draft) -> None:
        draft.require(self, prefix=self.prefix or self.prefixes)
        several = draft.get(PREFIXES.plural) or []
        if self.prefix and not self.prefixes and self.prefix not in several:
            path = PREFIXES.plural if several else PREFIXES.path
            wanted = (self.prefix,) if several else self.prefix
            if draft.differs("prefix", draft.get(path), wanted, _PREFIX):
                draft.put(path, wanted)
        super()._edit(draft)


SubnetReference = Annotated[Subnet | SubnetResult | ById, BY_ID]
