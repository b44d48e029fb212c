"""Route tables and their routes."""

from cloudsync.testing.azure.cloud import Cloud
from cloudsync.testing.azure.kinds.common import list_users, ranges, refuse_while_used
from cloudsync.testing.azure.model import Kind, Resource, Timing
from cloudsync.testing.azure.wire import invalid

_TIMING = Timing(2, retry_after=2)


def _prepare_route(route: Resource, old: Resource | None, cloud: Cloud) -> None:
    properties = route.properties
    prefix = properties["addressPrefix"]
    if "/" in prefix or not prefix[:1].isalpha():  # Otherwise a service tag, such as `Storage`.
        ranges(route, "addressPrefix")
    if properties["nextHopType"] == "VirtualAppliance" and "nextHopIpAddress" not in properties:
        message = f"NextHopIpAddress of route {route.id} cannot be null or empty."
        raise invalid("MissingNextHopIpAddress", message)


ROUTE = Kind(
    type="Microsoft.Network/routeTables/routes",
    noun="Route",
    create=_TIMING,
    update=_TIMING,
    delete=_TIMING,
    guid=None,
    defaults={"hasBgpOverride": False},
    prepare=_prepare_route,
)


def _prepare_table(table: Resource, old: Resource | None, cloud: Cloud) -> None:
    by_prefix: dict[str, Resource] = {}
    for route in table.children_of(ROUTE):
        other = by_prefix.setdefault(route.properties["addressPrefix"].lower(), route)
        if other is not route:
            raise invalid(
                "RouteConflict",
                f"Route: {route.name} conflicts with Route: {other.name}. Routes cannot have the "
                "same AddressPrefix.",
            )


ROUTE_TABLE = Kind(
    type="Microsoft.Network/routeTables",
    noun="RouteTable",
    create=_TIMING,
    update=_TIMING,
    delete=_TIMING,
    defaults={"disableBgpRoutePropagation": False},
    read_only=("subnets",),
    children=(ROUTE,),
    prepare=_prepare_table,
    decorate=lambda body, record, cloud: list_users(body, cloud, "subnets"),
    check_removal=refuse_while_used(
        "InUseRouteTableCannotBeDeleted", "Route table {name} is in use and cannot be deleted."
    ),
)
