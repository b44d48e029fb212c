"""Route tables and their routes."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import REMOVE, AnyCase, Children, Flag, IpAddress, Name, unwrap
from cloudsync.azure.documents import Body, dig, names
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.addresses import address_or_tag
from cloudsync.azure.kinds.child import ChildResource, unlisted
from cloudsync.azure.kinds.draft import Draft, folded
from cloudsync.azure.kinds.filters import Filters
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics, named
from cloudsync.azure.kinds.spec import (
    BY_ID,
    AzureResult,
    NestableSpec,
    by_name,
    distinct_names,
    only_named,
)
from cloudsync.azure.session import AzureSession

_ROUTES = "properties.routes"
_NO_BGP = "properties.disableBgpRoutePropagation"
_NEXT_HOPS = {
    "appliance": "VirtualAppliance",
    "gateway": "VirtualNetworkGateway",
    "vnet": "VnetLocal",
    "internet": "Internet",
    "none": "None",
}


class RouteResult(AzureResult):
    """A route."""

    prefix: str | None
    """The destination: a CIDR range or a service tag."""
    next_hop: str
    """As in `Route`, or else Azure's own word."""
    next_hop_address: str | None
    """The appliance's address, if the next hop is one."""


class _RouteFilters(Filters):
    route_table: "RouteTableReference"


class Route(NestableSpec):
    """One route, on its own or in a table's `routes`.

    A new one needs `prefix`, and `next_hop` or `next_hop_address`.
    """

    _noun = "route"
    _type = "Microsoft.Network/routeTables/routes"
    _result = RouteResult
    _identity = ("route_table", "name")
    _filters = _RouteFilters

    route_table: Annotated["RouteTable | RouteTableResult | str", BY_ID] | None = None
    """Its table's ARM id, spec or result. Leave it out in a table's `routes`."""
    prefix: Annotated[Name, AfterValidator(address_or_tag)] | None = None
    """The destination: a CIDR range or a service tag."""
    next_hop: AnyCase[Literal["appliance", "gateway", "vnet", "internet", "none"]] | None = None
    """Where the traffic goes. `"none"` drops it."""
    next_hop_address: IpAddress | None = None
    """The appliance's address. Giving one implies `next_hop="appliance"`."""

    @model_validator(mode="after")
    def _check_next_hop(self) -> Self:
        if self.next_hop_address and self.next_hop not in (None, "appliance"):
            raise ValueError("next_hop_address goes only with next_hop='appliance'")
        return self

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Route":
        return _Route(self, session, op, options)


class RouteTableResult(LocatedResult):
    """A route table."""

    routes: tuple[str, ...]
    """The names of its routes."""
    gateway_routes: bool
    """Whether its subnets also learn the routes of their vnet's gateway."""


class RouteTable(GroupedSpec):
    """A route table."""

    _noun = "route table"
    _type = "Microsoft.Network/routeTables"
    _result = RouteTableResult

    routes: Annotated[Children[Route], by_name, only_named, distinct_names] | None = None
    """Matched by name. `Exactly` removes the others."""
    gateway_routes: Flag | None = None
    """Whether its subnets also learn the routes of their vnet's gateway. They do by default."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_RouteTable":
        return _RouteTable(self, session, op, options)


RouteTableReference = Annotated[RouteTable | RouteTableResult | str, BY_ID]


class _RouteTable(ArmResource[RouteTable, RouteTableResult]):
    model = "RouteTable"

    def edit(self, draft: Draft) -> None:
        draft.children("routes", _ROUTES, self.spec.routes, _edit_route)
        if draft.differs("gateway_routes", not draft.get(_NO_BGP), self.spec.gateway_routes):
            draft.put(_NO_BGP, not self.spec.gateway_routes)

    async def contents(self, body: Body) -> Sequence[ArmId]:
        return unlisted(body, _ROUTES, (route.name for route in unwrap(self.spec.routes or ())[0]))

    def describe(self, body: Body) -> RouteTableResult:
        return RouteTableResult(
            **basics(body), routes=names(body, _ROUTES), gateway_routes=not dig(body, _NO_BGP)
        )


class _Route(ChildResource[Route, RouteResult]):
    model = "Route"

    def edit(self, draft: Draft) -> None:
        _edit_route(draft, self.spec)

    def describe(self, body: Body) -> RouteResult:
        hop = str(dig(body, "properties.nextHopType"))
        return RouteResult(
            **named(body),
            prefix=dig(body, "properties.addressPrefix"),
            next_hop=next((k for k, v in _NEXT_HOPS.items() if folded(v) == folded(hop)), hop),
            next_hop_address=dig(body, "properties.nextHopIpAddress") or None,
        )


def _edit_route(draft: Draft, route: Route) -> None:
    hop = "appliance" if route.next_hop_address else route.next_hop
    draft.require(prefix=route.prefix, next_hop=hop)
    draft.set("prefix", "properties.addressPrefix", route.prefix, folded)
    if hop:
        draft.set("next_hop", "properties.nextHopType", _NEXT_HOPS[hop], folded)
        address = route.next_hop_address if hop == "appliance" else REMOVE
        draft.require(next_hop_address=address)
        draft.set("next_hop_address", "properties.nextHopIpAddress", address)
