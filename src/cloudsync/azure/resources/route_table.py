"""Route tables and their routes."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from cloudsync.azure.documents import Body, names
from cloudsync.azure.resources.draft import Draft, folded
from cloudsync.azure.resources.group import GroupedSpec, LocatedResult
from cloudsync.azure.resources.resource import ArmResource, basics
from cloudsync.azure.resources.spec import BY_ID, ChildName, address_or_tag, distinct_names
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import AnyCase, Children, IpAddress, Name
from cloudsync.core.merging import REMOVE
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options
from cloudsync.core.specs import Part

_ROUTES = "properties.routes"
_NEXT_HOPS = {
    "appliance": "VirtualAppliance",
    "gateway": "VirtualNetworkGateway",
    "vnet": "VnetLocal",
    "internet": "Internet",
    "none": "None",
}


class Route(Part):
    """One route. A new one needs `prefix`, and `next_hop` or `next_hop_address`."""

    name: ChildName
    prefix: Annotated[Name, AfterValidator(address_or_tag)] | None = None
    """A CIDR range or a service tag."""
    next_hop: AnyCase[Literal["appliance", "gateway", "vnet", "internet", "none"]] | None = None
    next_hop_address: IpAddress | None = None
    """The appliance's address. Giving one implies `next_hop="appliance"`."""

    @model_validator(mode="after")
    def _check_next_hop(self) -> Self:
        if self.next_hop_address and self.next_hop not in (None, "appliance"):
            raise ValueError("next_hop_address goes only with next_hop='appliance'")
        return self


class RouteTableResult(LocatedResult):
    routes: tuple[str, ...]
    """Their names."""


class RouteTable(GroupedSpec):
    """A route table."""

    _kind = "route table"
    _type = "Microsoft.Network/routeTables"
    _result = RouteTableResult

    routes: Annotated[Children[Route], distinct_names] | None = None

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_RouteTable":
        return _RouteTable(self, session, op, options)


RouteTableReference = Annotated[RouteTable | RouteTableResult | str, BY_ID]


class _RouteTable(ArmResource[RouteTable, RouteTableResult]):
    model = "RouteTable"

    def edit(self, draft: Draft) -> None:
        draft.children("routes", _ROUTES, self.spec.routes, _edit_route)

    def describe(self, body: Body) -> RouteTableResult:
        return RouteTableResult(**basics(body), routes=names(body, _ROUTES))


def _edit_route(draft: Draft, route: Route) -> None:
    hop = "appliance" if route.next_hop_address else route.next_hop
    draft.require(prefix=route.prefix, next_hop=hop)
    draft.set("prefix", "properties.addressPrefix", route.prefix, folded)
    if hop:
        draft.set("next_hop", "properties.nextHopType", _NEXT_HOPS[hop], folded)
        address = route.next_hop_address if hop == "appliance" else REMOVE
        draft.require(next_hop_address=address)
        draft.set("next_hop_address", "properties.nextHopIpAddress", address)
