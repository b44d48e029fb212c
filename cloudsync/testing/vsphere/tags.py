"""The REST API for tags and categories. Paths and bodies are vcsim's and govmomi's."""

import json
from collections.abc import Mapping
from typing import Any

from cloudsync.testing.faults import Reply
from cloudsync.testing.vsphere.json_replies import error, value
from cloudsync.testing.vsphere.objects import World

PREFIX = "/rest/com/vmware/cis/tagging/"
LISTS = {
    "/api/vcenter/tagging/categories": ("category", "category_id"),
    "/api/vcenter/tagging/tags": ("tag", "tag"),
}

_Record = dict[str, Any]


class Tags:
    def __init__(self, world: World) -> None:
        self._world = world
        self._records: dict[str, dict[str, _Record]] = {"category": {}, "tag": {}}
        self._bearers: dict[str, dict[str, _Record]] = {}

    def on(self, object_id: str) -> list[str]:
        return [tag for tag, bearers in self._bearers.items() if object_id in bearers]

    def labels(self, object_id: str) -> frozenset[str]:
        tags = (self._records["tag"][id] for id in self.on(object_id))
        categories = self._records["category"]
        return frozenset(f"{categories[t['category_id']]['name']}/{t['name']}" for t in tags)

    def serve(self, verb: str, path: str, action: str | None, body: Any) -> Reply:
        kind, _, id = path.partition("/id:")
        records = self._records.get(kind, {})
        match verb, kind, action, body:
            case "POST", "tag-association", _, _:
                return self._associate(id, action, body)
            case "POST", "tag", "list-tags-for-category", _ if id in self._records["category"]:
                return value([key for key, tag in records.items() if tag["category_id"] == id])
            case "GET", "tag" | "category", None, _ if not id:
                return value(list(records))
            case "POST", "tag" | "category", None, {"create_spec": dict(spec)} if not id:
                return self._create(kind, spec)
            case "GET", _, None, _ if id in records:
                return value(records[id])
            case "PATCH", _, None, {"update_spec": dict(spec)} if id in records:
                if _has_namesake(records, records[id] | spec):
                    return error(400, "already_exists")
                return _update(records[id], spec)
            case "DELETE", _, None, _ if id in records:
                self._delete(kind, id)
                return Reply(200)
        return error(404, "not_found")

    def page(self, path: str, query: Mapping[str, str]) -> Reply:
        """vCenter 9's list of whole records, without its filter. From the API reference."""
        kind, id_field = LISTS[path]
        start, records = int(query.get("marker", 0)), list(self._records[kind].values())
        end, items = start + int(query.get("page_size", 20)), []
        for record in records[start:end]:
            info = {key.removesuffix("_id"): each for key, each in record.items() if key != "id"}
            items.append({id_field: record["id"], "info": info})
        body = {"items": items, **({"marker": str(end)} if end < len(records) else {})}
        return Reply(200, json.dumps(body).encode(), {"Content-Type": "application/json"})

    def _create(self, kind: str, spec: _Record) -> Reply:
        own = {"category_id"} if kind == "tag" else {"cardinality", "associable_types"}
        if not spec.keys() >= {"name", "description", *own}:
            return error(400, "invalid_argument")
        if kind == "tag" and spec["category_id"] not in self._records["category"]:
            return error(404, "not_found")
        if _has_namesake(self._records[kind], spec):
            return error(400, "already_exists")
        id = f"urn:vmomi:InventoryService{kind.title()}:{self._world.new_uuid()}:GLOBAL"
        self._records[kind][id] = {**spec, "id": id, "used_by": []}
        if kind == "tag":
            self._bearers[id] = {}
        return value(id)

    def _delete(self, kind: str, id: str) -> None:
        del self._records[kind][id]
        self._bearers.pop(id, None)
        for tag in [t for t in self._records["tag"].values() if t["category_id"] == id]:
            self._delete("tag", tag["id"])

    def _associate(self, tag: str, action: str | None, body: Any) -> Reply:
        match action, body:
            case "list-attached-tags-on-objects", {"object_ids": list(objects)}:
                return value([{"object_id": o, "tag_ids": self.on(o["id"])} for o in objects])
            case "list-attached-objects", _ if tag in self._bearers:
                bearers = self._bearers[tag].items()
                return value([each for id, each in bearers if id in self._world.objects])
            case "attach", {"object_id": {"id": id} as bearer} if tag in self._bearers:
                if self._breaks_cardinality(tag, id):
                    return error(400, "invalid_argument", "Tagging cardinality violation")
                self._bearers[tag][id] = dict(bearer)
                return Reply(200)
            case "detach", {"object_id": {"id": id}} if tag in self._bearers:
                self._bearers[tag].pop(id, None)
                return Reply(200)
        return error(404, "not_found")

    def _breaks_cardinality(self, tag: str, object_id: str) -> bool:
        """As users of real vCenters report. vcsim allows it."""
        tags = self._records["tag"]
        category = self._records["category"][tags[tag]["category_id"]]
        others = {tags[other]["category_id"] for other in self.on(object_id) if other != tag}
        return category["cardinality"] == "SINGLE" and category["id"] in others


def _has_namesake(records: dict[str, _Record], spec: _Record) -> bool:
    others = (each for id, each in records.items() if id != spec.get("id"))
    wanted = spec["name"], spec.get("category_id")
    return any((each["name"], each.get("category_id")) == wanted for each in others)


def _update(record: _Record, spec: _Record) -> Reply:
    """A category can only widen: vcsim for its types, and a guess for its cardinality."""
    types = record.get("associable_types", [])
    narrows = (record.get("cardinality"), spec.get("cardinality")) == ("MULTIPLE", "SINGLE")
    if narrows or (spec.get("associable_types") or types)[: len(types)] != types:
        return error(400, "invalid_argument")
    record.update(spec)
    return Reply(200)
