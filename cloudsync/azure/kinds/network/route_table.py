"""Route tables and their routes."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from cloudsync.adapter.engine import Unique
from cloudsync.adapter.specs import REMOVE, AnyCase, Flag, IpAddress, Name, as_part, folded
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.child import ChildResource, ParentResource
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.listing import Filters
from cloudsync.azure.kinds.network.security_group import address_or_tag
from cloudsync.azure.kinds.properties import (
    Inline,
    Negated,
    Property,
    Word,
    children_at,
    edit_properties,
)
from cloudsync.azure.kinds.resource import binding
from cloudsync.azure.kinds.spec import (
    BY_ID,
    AzureResult,
    ById,
    NestableSpec,
    Nested,
    of_listed,
    uniques,
)

_NEXT_HOPS = {
    "appliance": "VirtualAppliance",
    "gateway": "VirtualNetworkGateway",
    "vnet": "VnetLocal",
    "internet": "Internet",
    "none": "None",
}


def _prefixes(table: ArmId, route: Any, old: Any) -> tuple[list[Unique], list[Unique]]:
    """As text, since routes may overlap."""
    has = old and old.prefix and folded(old.prefix)
    wanted = folded(route.prefix) if route and route.prefix else has
    return uniques(table.key, has), uniques(table.key, wanted)


class RouteResult(AzureResult):
    """A route."""

    prefix: str | None
    """The destination: a CIDR range or a service tag."""
    next_hop: str
    """As in `Route`, or else Azure's own word."""
    next_hop_address: str | None
    """The appliance's address, if the next hop is one."""

    if TYPE_CHECKING:

        def to_spec(self) -> "Route": ...


class _RouteFilters(Filters):
    route_table: "RouteTableReference"


class Route(NestableSpec):
    """One route, on its own or in a table's `routes`.

    A new one needs `prefix`, and `next_hop` or `next_hop_address`.
    """

    _noun = "route"
    _type = "Microsoft.Network/routeTables/routes"
    _result = RouteResult
    _model = "Route"
    _layer = 3
    _parent = "route_table"
    _listed_in = "routes"
    _identity = ("route_table", "name")
    _filters = _RouteFilters
    _bind = binding(RouteResult, ChildResource)

    route_table: Annotated["RouteTable | RouteTableResult | ById", BY_ID] | None = None
    """Its table's ARM id, spec or result. Leave it out in a table's `routes`."""
    prefix: Annotated[
        Annotated[Name, AfterValidator(address_or_tag)] | None,
        Property("properties.addressPrefix", required=True, compare=folded),
    ] = None
    """The destination: a CIDR range or a service tag."""
    next_hop: Annotated[
        AnyCase[Literal["appliance", "gateway", "vnet", "internet", "none"]] | None,
        Word("properties.nextHopType", spelt=_NEXT_HOPS),
    ] = None
    """Where the traffic goes. `"none"` drops it."""
    next_hop_address: Annotated[IpAddress | None, Property("properties.nextHopIpAddress")] = None
    """The appliance's address. Giving one implies `next_hop="appliance"`."""

    @model_validator(mode="after")
    def _check_next_hop(self) -> Self:
        if self.next_hop_address and self.next_hop not in (None, "appliance"):
            raise ValueError("next_hop_address goes only with next_hop='appliance'")
        return self

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        return _prefixes(id.top, self, result)

    def _edit(self, draft: Draft) -> None:
        hop = "appliance" if self.next_hop_address else self.next_hop
        address = self.next_hop_address if hop in (None, "appliance") else REMOVE
        draft.require(self, next_hop=hop)
        draft.require(self, next_hop_address=address)
        edit_properties(draft, self, next_hop=hop, next_hop_address=address)


class RouteTableResult(LocatedResult):
    """A route table."""

    routes: tuple[str, ...]
    """The names of its routes."""
    gateway_routes: bool
    """Whether its subnets also learn the routes of their vnet's gateway."""
    route_details: Annotated[tuple[RouteResult, ...], children_at("properties.routes", Route)] = (
        Field(default=(), repr=False)
    )
    """Those routes themselves."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"routes": list(map(as_part, self.route_details))}

    if TYPE_CHECKING:

        def to_spec(self) -> "RouteTable": ...


class RouteTable(GroupedSpec):
    """A route table.

    Deleting it also deletes the routes that its spec lists. If it has any others, the delete needs
    `cascade=True`.
    """

    _noun = "route table"
    _type = "Microsoft.Network/routeTables"
    _result = RouteTableResult
    _model = "RouteTable"
    _cascades = True
    _bind = binding(RouteTableResult, ParentResource)

    routes: Annotated[Nested[Route] | None, Inline("properties.routes")] = None
    """Matched by name. `Exactly` removes the others."""
    gateway_routes: Annotated[Flag | None, Negated("properties.disableBgpRoutePropagation")] = None
    """Whether its subnets also learn the routes of their vnet's gateway. They do by default."""

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        return of_listed(self.routes, result and result.route_details, partial(_prefixes, id))


RouteTableReference = Annotated[RouteTable | RouteTableResult | ById, BY_ID]

# Or a subclass in another module could not resolve the name of its parent's kind.
Route.model_rebuild()
