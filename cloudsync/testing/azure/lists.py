"""Lists of groups and of resources, with their filters and pages."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from urllib.parse import quote, urlencode

from cloudsync.testing.azure.address import Address
from cloudsync.testing.azure.cloud import Cloud, Record
from cloudsync.testing.azure.kinds.machine_power import instance_view
from cloudsync.testing.azure.kinds.machines import VIRTUAL_MACHINE
from cloudsync.testing.azure.kinds.private_dns import RECORD_SETS
from cloudsync.testing.azure.model import COMPUTE, Resource
from cloudsync.testing.azure.wire import ArmError, Json, Request, reply, resource_not_found
from cloudsync.testing.faults import Reply

_API_VERSIONS = ["2025-06-01-preview", "2025-04-01", "2023-08-01"]


class Lists:
    def __init__(self, cloud: Cloud, page_size: int) -> None:
        if page_size < 1:
            raise ValueError(f"page_size must be at least 1, got {page_size!r}")
        self._cloud = cloud
        self._page_size = page_size

    def groups(self, request: Request) -> Reply:
        groups, wanted = self._cloud.groups, _filter(request)
        keys = sorted(key for key in groups if key > _cursor(request)[1])
        return self._page(request, filter(wanted, (groups[key] for key in keys)))

    def contents(self, request: Request) -> Reply:
        """ARM's own index of the resources that have a location. It has no `properties`."""
        records = self._cloud.under(request.path.rpartition("/")[0], _cursor(request)[1])
        roots = (r.resource for r in records if "location" in r.resource.envelope)
        entries = ({"id": r.id, "name": r.name, "type": r.kind.type, **r.envelope} for r in roots)
        return self._page(request, filter(_filter(request), entries))

    def provider(self, request: Request) -> Reply:
        """Microsoft's "Providers - Get", for the types in use. The versions are made up."""
        namespace = request.path.rpartition("/")[2]
        in_use = {r.resource.kind.type.partition("/") for r in self._cloud.records.values()}
        types = [
            {"resourceType": name, "apiVersions": _API_VERSIONS}
            for provider, _, name in sorted(in_use)
            if provider.lower() == namespace.lower()
        ]
        return reply(200, {"id": request.path, "namespace": namespace, "resourceTypes": types})

    def children(self, request: Request, children: list[Resource]) -> Reply:
        after = _cursor(request)[1]
        rest = sorted((child for child in children if child.key > after), key=lambda c: c.key)
        return self._page(request, map(self._cloud.render, rest))

    def records(self, request: Request, scope: str, resource_type: str) -> Reply:
        return self._page(request, self._bodies(request, scope, resource_type))

    def record_sets(self, request: Request) -> Reply:
        """Those of a private DNS zone, of all types."""
        if self._cloud.find(zone := request.path.rpartition("/")[0]) is None:
            raise resource_not_found(zone)
        found = (record.resource for record in self._cloud.under(zone, _cursor(request)[1]))
        kinds = list(RECORD_SETS.values())
        return self._page(request, (self._cloud.render(r) for r in found if r.kind in kinds))

    def of_kind(self, request: Request, address: Address) -> Reply:
        kind = address.kind
        if kind is VIRTUAL_MACHINE and "$expand" in request.query:
            raise ArmError(
                400,
                "BadRequest",
                "Expand Instance View is only supported when Virtual Machine Scale Set resource "
                "filter is applied",
            )
        if "/resourcegroups/" in address.scope.lower():
            bodies = self._bodies(request, request.path, kind.type)
            return self._page(request, map(_with_extensions_by_id, bodies))
        if not kind.listed_by_subscription:  # The API has no such call. The answer is a guess.
            message = f"The resource type '{kind.type}' is listed only by resource group."
            raise ArmError(404, "InvalidResourceType", message)
        bodies = map(_with_extensions_by_id, self._bodies(request, address.scope, kind.type))
        if kind is VIRTUAL_MACHINE and request.query.get("statusOnly", "").lower() == "true":
            bodies = (_status_only(body, self._cloud.record_of(body["id"])) for body in bodies)
        if kind.provider == COMPUTE:
            bodies = map(_with_group_in_capitals, bodies)
        return self._page(request, bodies)

    def _bodies(self, request: Request, scope: str, resource_type: str) -> Iterable[Json]:
        for record in self._cloud.under(scope, _cursor(request)[1]):
            if record.resource.kind.type.lower() == resource_type.lower():
                yield self._cloud.render(record.resource)

    def _page(self, request: Request, rest: Iterable[Json]) -> Reply:
        """A list that needs several pages has an empty one second, as ARM's lists may."""
        top = request.query.get("$top", str(self._page_size))
        if not top.isdecimal() or int(top) < 1:
            raise ArmError(400, "InvalidTopInQueryString", f"Invalid $top '{top}'.")
        step, after = _cursor(request)
        visible = (item for item in rest if item["id"].lower() not in self._cloud.hidden)
        shown = list(islice(visible, 0 if step == "empty" else min(int(top), self._page_size)))
        page: Json = {"value": shown}
        if next(visible, None):
            following = "empty" if step == "first" else "next"
            token = f"{following}:{shown[-1]['id'].lower() if shown else after}"
            query = urlencode({**request.query, "$skiptoken": token})
            page["nextLink"] = f"{request.origin}{quote(request.path)}?{query}"
        return reply(200, page)


def _cursor(request: Request) -> tuple[str, str]:
    """Which page this is, and the key of the last item that has been shown."""
    step, _, after = request.query.get("$skiptoken", "first:").partition(":")
    return step, after


def _filter(request: Request) -> Callable[[Json], bool]:
    """The two filters that are modelled: by type, and by tag. Providers' lists have neither."""
    expression = request.query.get("$filter")
    if expression is None:
        return lambda item: True
    if match := re.fullmatch(r"resourceType eq '(.*)'", expression):
        wanted = match[1].lower()
        return lambda item: item["type"].lower() == wanted
    text = r"'((?:[^']|'')*)'"
    if match := re.fullmatch(rf"tagName eq {text}(?: and tagValue eq {text})?", expression):
        name, value = (part and part.replace("''", "'") for part in match.groups())
        return lambda item: any(
            key.lower() == name.lower() and value in (None, tag)
            for key, tag in item.get("tags", {}).items()
        )
    message = f"The simulator does not support $filter '{expression}'."
    raise ArmError(400, "InvalidFilterInQueryString", message)


def _status_only(body: Json, record: Record) -> Json:
    """That so little of the VM itself is left is a guess on the strict side."""
    properties = {name: body["properties"][name] for name in ("vmId", "provisioningState")}
    identity = {name: body[name] for name in ("name", "id", "type", "location")}
    return identity | {"properties": properties | {"instanceView": instance_view(record)}}


def _with_extensions_by_id(body: Json) -> Json:
    """A listed VM's have nothing else (Azure/azure-sdk-for-net#13378)."""
    if not body.get("resources"):
        return body
    return body | {"resources": [{"id": each["id"]} for each in body["resources"]]}


def _with_group_in_capitals(body: Json) -> Json:
    parts = body["id"].split("/")
    parts[4] = parts[4].upper()
    return body | {"id": "/".join(parts)}
