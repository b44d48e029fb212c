"""Content libraries."""

import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator
from pyVmomi import vim

from cloudsync.adapter.engine import LATE_LANDING, Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec, NotFound, missing, protected
from cloudsync.adapter.specs import At, Change, Flag, Name, NameFilter, Page, as_data, reference
from cloudsync.adapter.wire import MASK, listing
from cloudsync.vsphere.kinds import extra
from cloudsync.vsphere.kinds.base import EntityName, Setting, VSphereResult
from cloudsync.vsphere.kinds.infrastructure.datastore import DatastoreName
from cloudsync.vsphere.kinds.marks import INTERIM
from cloudsync.vsphere.kinds.tagging.label import Label, LabelSpec, is_protected
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.libraries import LIBRARY, path_for
from cloudsync.vsphere.wire.tagging import Record

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_Url = Annotated[Name, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")]


def _setting(section: str, name: str, **facts: Any) -> Setting:
    """vCenter leaves a key of a section as it is if an update leaves that out."""
    return Setting(
        section, decode=lambda given: (given or {}).get(name), encode=lambda v: {name: v}, **facts
    )


_PUBLISHED = _setting("publish_info", "published")
_SUBSCRIPTION = _setting("subscription_info", "subscription_url", immutable=lambda old, _: not old)
_REFUSED = {
    **dict.fromkeys(("id", "type", "version", "server_guid"), "vCenter sets it"),
    **{name: f"give {name}=" for name in ("name", "description")},
    "storage_backings": "give datastore=",
    "subscription_info.subscription_url": "give subscription_url=",
}
_Extra = Annotated[Mapping[str, object], extra.as_json_of("LibraryModel", _REFUSED), extra.AS_JSON]


class ContentLibraryResult(VSphereResult):
    """A content library. Its `id` is a UUID."""

    description: str
    """Without a stack's mark."""
    datastore: str | None
    """The id of the datastore that holds its items."""
    published: bool | None
    """Whether other libraries can subscribe to it. `None` if it is itself subscribed."""
    publish_url: str | None
    """What they subscribe to."""
    subscription_url: str | None
    """The library that it is a copy of, if any."""

    if TYPE_CHECKING:

        def to_spec(self) -> "ContentLibrary": ...


class ContentLibrary(LabelSpec):
    """A content library. Creating one needs `datastore`.

    Deleting it with `cascade=True` deletes its items.
    """

    _noun = "content library"
    _result = ContentLibraryResult
    _filters = NameFilter
    _path = LIBRARY

    name: EntityName | None = None
    """At most 80 characters. If several libraries have this name, give `id`."""
    datastore: Annotated[DatastoreName | None, At(immutable=True, required=True)] = None
    """Where its items are kept."""
    published: Annotated[Flag | None, _PUBLISHED] = None
    """Let other libraries subscribe to it. By default it asks them for no login. To publish a
    library that subscribes to another needs a replacement.
    """
    subscription_url: Annotated[_Url | None, _SUBSCRIPTION] = None
    """Make it a copy of the library that is published there, whose items it keeps fetching."""
    extra: Annotated[_Extra | None, At()] = None
    """The rest of the REST API's `LibraryModel`, such as `{"subscription_info": {"on_demand":
    True}}`. vCenter shows no password again, so those are compared with the record."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        extra.check_clashes(self, {"published": "publish_info.published"})
        if self.published and self.subscription_url:
            raise ValueError("a subscribed library cannot be published")
        return self

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Library":
        return _Library(self, session, op, options)

    async def _find(self, session: VSphereSession, op: Operation) -> Record | None:
        if self.id:
            return await session.libraries.get(op, LIBRARY, self.id)
        return only(await session.libraries.named(op, LIBRARY, str(self.name)))

    @classmethod
    async def _every(cls, session: VSphereSession, op: Operation) -> list[Record]:
        return await session.libraries.every(op)

    @classmethod
    def _describe(cls, record: Record) -> dict[str, Any]:
        publishing = record.get("publish_info") or {}
        return {
            "datastore": _datastore_of(record),
            "published": bool(publishing.get("published")) if record["type"] == "LOCAL" else None,
            "publish_url": publishing.get("publish_url"),
        }

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: NameFilter, cursor: None
    ) -> Page[ContentLibraryResult]:
        return cls._page_of(await cls._every(session, op), filters)


LibraryReference = Annotated[ContentLibrary | ContentLibraryResult | str, reference(str)]


def is_id(text: str) -> bool:
    return bool(_UUID.fullmatch(text))


def library_spec(library: object) -> ContentLibrary:
    """From a spec, a name or an id."""
    if isinstance(library, ContentLibrary):
        return library
    return ContentLibrary(id=text) if is_id(text := str(library)) else ContentLibrary(name=text)


async def find_library(session: VSphereSession, op: Operation, library: object) -> Record:
    spec = library_spec(library)
    if (record := await spec._find(session, op)) is None:
        raise missing(f"there is no {spec._label()}", name=spec.name)
    return record


def only(records: Sequence[Record]) -> Record | None:
    if records[1:]:
        raise InvalidSpec(f"it could be any of {listing(r['id'] for r in records)}: give id=")
    return next(iter(records), None)


def _datastore_of(record: Record) -> str | None:
    """With linked vCenters, an id ends in a colon and its vCenter's."""
    backings: Sequence[Mapping[str, str]] = record.get("storage_backings") or [{}]
    return re.sub(f":{_UUID.pattern}$", "", backings[0].get("datastore_id", "")) or None


class _Library(Label[ContentLibraryResult]):
    @cached_property
    def _token(self) -> str:
        """Names need not be unique, so only this keeps a resent create from making a twin."""
        return str(uuid.uuid4())

    async def complete(self, request: Record, state: Record | None) -> None:
        for name, value in as_data(self.spec.extra or {}).items():
            request[name] = request.get(name, {}) | value if isinstance(value, dict) else value
        if state is not None or not self.spec.datastore:
            return
        store = await self._datastore()
        request["storage_backings"] = [{"type": "DATASTORE", "datastore_id": store}]
        request["type"] = "SUBSCRIBED" if self.spec.subscription_url else "LOCAL"
        if self.spec.subscription_url:
            defaults = {"automatic_sync_enabled": True, "on_demand": False}
            request["subscription_info"] = defaults | request.get("subscription_info", {})
            request.pop("publish_info", None)
        for section in request.keys() & {"publish_info", "subscription_info"}:
            request[section] = {"authentication_method": "NONE"} | request[section]

    def settings_in(self, state: Record) -> dict[str, Any]:
        published = bool((state.get("publish_info") or {}).get("published"))
        return super().settings_in(state) | {"published": published}

    def write_only_values(self) -> Mapping[str, object]:
        given = extra.values_in(self.spec.extra).items()
        return {f"extra.{path}": value for path, value in given if path.endswith("password")}

    async def other_changes(self, state: Record) -> list[Change]:
        shown = extra.differences("extra", state, self.spec.extra, running=False)
        changes = [each for each in shown if each.field not in self.write_only_values()]
        changes += [Change(path, MASK, MASK) for path in sorted(self.recall.changed)]
        have = _datastore_of(state)
        if self.spec.published and state["type"] != "LOCAL":
            changes.append(Change("published", False, True, needs="replacement"))
        if self.spec.datastore and have != await self._datastore():
            with suppress(NotFound):
                own = await self.session.reader.values(self.op, vim.Datastore(have or "?"), "name")
                have = own["name"]
            changes.append(Change("datastore", have, self.spec.datastore, needs="replacement"))
        return changes

    async def contents(self, state: Record) -> dict[str, str]:
        """A subscribed one has only copies, which cannot be deleted one by one."""
        if state["type"] != "LOCAL":
            return {}
        items = await self.session.libraries.items(self.op, state["id"])
        return {x["id"]: f"item {x['name']}" for x in items if not x["name"].startswith(INTERIM)}

    async def is_protected(self, state: Record) -> bool:
        items = self.options.cascade and await self.session.libraries.items(self.op, state["id"])
        for item in items or ():
            if is_protected("library item", item):
                raise protected(f"item {item['name']}, which it holds,")
        return await super().is_protected(state)

    async def _datastore(self) -> str:
        find = self.session.inventory.find
        return str((await find(self.op, vim.Datastore, "datastore", self.spec.datastore))._moId)

    def _step(
        self, name: str, verb: str, state: Record | None, body: Any, changes: Sequence[Change]
    ) -> Step:
        if state is None:
            path, body = path_for(body["create_spec"]), body | {"client_token": self._token}
        else:
            path = f"{path_for(state)}/id:{state['id']}"
        send = partial(self.session.rest.send, self.op, verb, path, body)
        return Step(
            name, send, changes, creates=state is None, shows_within=10, look_for=LATE_LANDING
        )
