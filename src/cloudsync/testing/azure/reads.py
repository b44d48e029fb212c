"""GET and HEAD: single resources, lists and their pages."""

import re
from urllib.parse import urlencode

from cloudsync.testing.azure.address import Address
from cloudsync.testing.azure.cloud import Cloud
from cloudsync.testing.azure.kinds.compute import VIRTUAL_MACHINE, instance_view
from cloudsync.testing.azure.kinds.connections import CONNECTION
from cloudsync.testing.azure.wire import ArmError, Json, Request, reply, unsupported
from cloudsync.testing.faults import Reply


class Reads:
    def __init__(self, cloud: Cloud, page_size: int) -> None:
        if page_size < 1:
            raise ValueError(f"page_size must be at least 1, got {page_size!r}")
        self._cloud = cloud
        self._page_size = page_size
        self.hidden: set[str] = set()
        """The keys of new resources that have not reached the replica that serves reads."""

    def group(self, request: Request) -> Reply:
        if request.path.lower() in self.hidden:
            raise self._cloud.group_not_found(request.path)
        return reply(200, self._cloud.group_of(request.path))

    def groups(self, request: Request) -> Reply:
        return self._page(request, list(self._cloud.groups.values()))

    def contents(self, request: Request) -> Reply:
        """ARM's own index of top-level resources, which has no `properties`."""
        roots = [record.resource for record in self._cloud.under(request.path.rpartition("/")[0])]
        entries = [{"id": r.id, "name": r.name, "type": r.kind.type, **r.envelope} for r in roots]
        return self._page(request, entries)

    def resource(self, request: Request, address: Address) -> Reply:
        cloud, kind = self._cloud, address.kind
        if address.root_name is None:
            roots = [record.resource for record in cloud.under(address.scope)]
            return self._page(request, [cloud.render(r) for r in roots if r.kind is kind])
        root = cloud.find(address.root_id)
        if root is None or root.key in self.hidden:
            raise address.root_not_found()
        if address.is_collection:
            return self._page(request, [cloud.render(child) for child in root.children_of(kind)])
        resource = cloud.find(address.id)
        if resource is None or resource.key in self.hidden:
            raise address.not_found()

        record, body = cloud.record_of(root.id), cloud.render(resource)
        if kind is VIRTUAL_MACHINE:
            if address.action == "instanceview":
                return reply(200, instance_view(record))
            if request.query.get("$expand", "").lower() == "instanceview":
                body["properties"]["instanceView"] = instance_view(record)
        if kind is CONNECTION and address.action == "sharedkey":
            return reply(200, {"value": resource.secrets["sharedKey"]})
        if address.action:
            raise unsupported(request)
        return reply(200, body, {"ETag": record.etag} if kind.etag and kind.etag_header else {})

    def _page(self, request: Request, items: list[Json]) -> Reply:
        """A list that needs several pages has an empty one second, as ARM's lists may."""
        query = dict(request.query)
        top = query.get("$top", str(self._page_size))
        if not top.isdecimal() or int(top) < 1:
            raise ArmError(400, "InvalidTopInQueryString", f"Invalid $top '{top}'.")
        size = min(int(top), self._page_size)
        step, _, after = query.get("$skiptoken", "first:").partition(":")
        by_key = {item["id"].lower(): item for item in _filtered(items, query.get("$filter"))}
        keys = sorted(key for key in by_key.keys() - self.hidden if key > after)
        shown = [] if step == "empty" else keys[:size]
        page: Json = {"value": [by_key[key] for key in shown]}
        if len(shown) < len(keys):
            following = "empty" if step == "first" else "next"
            query["$skiptoken"] = f"{following}:{shown[-1] if shown else after}"
            page["nextLink"] = f"{request.origin}{request.path}?{urlencode(query)}"
        return reply(200, page)


def _filtered(items: list[Json], expression: str | None) -> list[Json]:
    """The two filters that are modelled: by type, and by tag."""
    if expression is None:
        return items
    if match := re.fullmatch(r"resourceType eq '(.*)'", expression):
        return [item for item in items if item["type"].lower() == match[1].lower()]
    if match := re.fullmatch(r"tagName eq '(.*?)'(?: and tagValue eq '(.*)')?", expression):
        name, value = match.groups()
        tagged = [item for item in items if name in item.get("tags", {})]
        return [item for item in tagged if value in (None, item["tags"][name])]
    message = f"The simulator does not support $filter '{expression}'."
    raise ArmError(400, "InvalidFilterInQueryString", message)
