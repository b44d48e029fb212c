"""Tags and their categories. vCenter keeps both unique by name, so a lost create is found."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, TypeVar

from pydantic import Field, model_validator
from pyVmomi import vim

from cloudsync.core.errors import InvalidSpec, NotFound
from cloudsync.core.fields import Name, Text, Values, reference
from cloudsync.core.listing import Page
from cloudsync.core.marks import bears_exactly
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LATE_LANDING, Options, Resource, Step, not_empty
from cloudsync.core.results import Change
from cloudsync.locks.keys import Lock
from cloudsync.vsphere import marks
from cloudsync.vsphere.resources.spec import (
    Filters,
    Unmarked,
    VSphereResult,
    VSphereSpec,
    differing,
)
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.tagging import CATEGORY, TAG, Record

R = TypeVar("R", bound=VSphereResult)


class _Spec(VSphereSpec):
    _path: ClassVar[str]

    name: Annotated[Name, Field(max_length=256)] | None = None
    description: Annotated[Text, Unmarked] | None = None

    @abstractmethod
    async def _find(self, session: VSphereSession, op: Operation) -> Record | None: ...


class TagCategoryResult(VSphereResult):
    description: str
    cardinality: Literal["single", "multiple"]
    object_types: tuple[str, ...]


class TagCategory(_Spec):
    """A category of tags."""

    _kind = "tag category"
    _result = TagCategoryResult
    _filters = Filters
    _path = CATEGORY

    cardinality: Literal["single", "multiple"] | None = None
    """How many of its tags one object may have. `"single"` by default, and it can only widen."""
    object_types: Values[Name] | None = None
    """What its tags may be put on, such as `"VirtualMachine"`. Anything by default. It can only
    gain types."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Category":
        return _Category(self, session, op, options)

    async def _find(self, session: VSphereSession, op: Operation) -> Record | None:
        if self.id:
            return await session.tagging.get(op, CATEGORY, self.id)
        return await session.tagging.named(op, str(self.name))

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: Filters, cursor: None
    ) -> Page[TagCategoryResult]:
        records = await session.tagging.every(op, CATEGORY)
        return Page([_category(each) for each in records if filters._admits(each["name"])])


CategoryReference = Annotated[TagCategory | TagCategoryResult | str, reference(str)]


class TagResult(VSphereResult):
    category: str
    """The category's id."""
    description: str


class _TagFilters(Filters):
    category: CategoryReference | None = None


class Tag(_Spec):
    """A tag. VMs get it through their own `tags`."""

    _kind = "tag"
    _result = TagResult
    _filters = _TagFilters
    _identity = ("category", "name")
    _path = TAG

    category: CategoryReference | None = None

    @model_validator(mode="after")
    def _check_category(self) -> Self:
        if self.id is not None and self.category is not None:
            raise ValueError("give either id= or category= and name=, not both")
        return self

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Tag":
        return _Tag(self, session, op, options)

    async def _find(self, session: VSphereSession, op: Operation) -> Record | None:
        if self.id:
            return await session.tagging.get(op, TAG, self.id)
        try:
            category = await _category_id(session, op, self.category)
            return await session.tagging.named(op, str(self.name), category)
        except NotFound:
            return None

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: _TagFilters, cursor: None
    ) -> Page[TagResult]:
        category = await _category_id(session, op, filters.category) if filters.category else None
        records = await session.tagging.every(op, TAG, category)
        return Page([_tag(each) for each in records if filters._admits(each["name"])])


TagReference = Annotated[Tag | TagResult | str, reference(str)]


async def find_tag(session: VSphereSession, op: Operation, tag: object) -> Record:
    """From a spec, or a name that only one category has."""
    if isinstance(tag, Tag):
        found, label = [await tag._find(session, op)], tag._label()
    else:
        found = [each for each in await session.tagging.every(op, TAG) if each["name"] == tag]
        label = f"tag {tag!r}"
    if len(found) > 1:
        raise InvalidSpec(f"{len(found)} categories have a {label}: give Tag(category=, name=)")
    if not (found and found[0]):
        raise NotFound(f"there is no {label}")
    return found[0]


def is_marked(record: Record, stack: str) -> bool:
    ours = _mark(record.get("category_id"), record["name"], stack)
    return bears_exactly(marks.in_description(record.get("description")), ours)


def _mark(category: str | None, name: str, stack: str) -> str:
    return marks.mark((Tag if category else TagCategory)._kind, category or "", name, stack)


async def _category_id(session: VSphereSession, op: Operation, category: object) -> str:
    spec = category if isinstance(category, TagCategory) else TagCategory(name=str(category))
    if (record := await spec._find(session, op)) is None:
        raise NotFound(f"there is no {spec._label()}")
    return str(record["id"])


class _Labelled(Resource[Record, R], Generic[R]):
    def __init__(self, spec: _Spec, session: VSphereSession, op: Operation, options: Options):
        self._spec: Any = spec
        self._session = session
        self._op = op
        self._options = options

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        name = self._spec.name or (await self.read() or {}).get("name")
        if name is None:
            return []
        return [await self._lock(self._spec._kind, name, exclusive=True)]

    async def _lock(self, kind: str, name: str, *, exclusive: bool) -> Lock:
        path, label = f"{kind}/{name.lower()}", f"{kind} {name}"
        return await self._session.lock_on(self._op, path, label, exclusive=exclusive)

    async def read(self) -> Record | None:
        record: Record | None = await self._spec._find(self._session, self._op)
        self._op.resource_id = record["id"] if record else None
        return record

    async def next_removal(self, state: Record) -> Step:
        if not self._options.cascade and (contents := await self._contents(state)):
            raise not_empty(contents)
        return self._step("delete", "DELETE", state, None, ())

    def bears_our_mark(self, state: Record) -> bool:
        return self._options.stack is not None and is_marked(state, self._options.stack)

    @abstractmethod
    async def _contents(self, state: Record) -> list[str]: ...

    def _first_description(self, category: str | None = None) -> str:
        spec, stack = self._spec, self._options.stack
        return marks.with_mark(spec.description, stack and _mark(category, spec.name, stack))

    def _next_description(self, state: Record) -> str:
        mark = marks.in_description(state.get("description"))
        return marks.with_mark(self._spec.description, mark)

    def _to_create(self, **fields: Any) -> list[Change]:
        if self._spec.name is None:
            raise NotFound(f"there is no {self._spec._label()}")
        wanted = {"name": self._spec.name, "description": self._spec.description}
        return differing(wanted | fields, {})

    def _step(
        self, name: str, verb: str, state: Record | None, body: Any, changes: Sequence[Change]
    ) -> Step:
        path = self._spec._path + (f"/id:{state['id']}" if state else "")
        send = partial(self._session.rest.send, self._op, verb, path, body)
        return Step(
            name, send, changes, creates=state is None, shows_within=10, look_for=LATE_LANDING
        )


class _Category(_Labelled[TagCategoryResult]):
    async def next_write(self, state: Record | None) -> Step | None:
        spec = self._spec
        if state is None:
            changes = self._to_create(cardinality=spec.cardinality, object_types=spec.object_types)
            body = {
                "name": spec.name,
                "description": self._first_description(),
                "cardinality": (spec.cardinality or "single").upper(),
                "associable_types": spec.object_types or [],
            }
            return self._step("create", "POST", None, {"create_spec": body}, changes)
        now = _category(state)
        update: dict[str, Any] = {}
        changes = differing({"description": spec.description}, dict(now))
        if changes:
            update["description"] = self._next_description(state)
        if spec.cardinality not in (None, now.cardinality):
            update["cardinality"] = spec.cardinality.upper()
            changes.append(_widening("cardinality", now, spec, spec.cardinality == "multiple"))
        have = {_plain(each) for each in now.object_types}
        if spec.object_types is not None and have != set(map(_plain, spec.object_types)):
            more = [each for each in spec.object_types if _plain(each) not in have]
            update["associable_types"] = [*state.get("associable_types", ()), *more]
            widens = bool(have) and have < set(map(_plain, spec.object_types))
            changes.append(_widening("object_types", now, spec, widens))
        body = {"update_spec": update}
        return self._step("update", "PATCH", state, body, changes) if changes else None

    async def _contents(self, state: Record) -> list[str]:
        tags = await self._session.tagging.every(self._op, TAG, state["id"])
        return [f"tag {each['name']}" for each in tags]

    def result(self, state: Record) -> TagCategoryResult:
        return _category(state)


class _Tag(_Labelled[TagResult]):
    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        """Also its category's, whose delete would take along a tag that it has not seen."""
        own, category = await super().locks(deleting=deleting), self._spec.category
        if isinstance(category, TagCategory):
            record = None if category.name else await category._find(self._session, self._op)
            category = record["name"] if record else category.name
        if deleting or category is None:
            return own
        return [*own, await self._lock(TagCategory._kind, category, exclusive=False)]

    async def differences(self, state: Record | None) -> Sequence[Change]:
        return await super().differences(state) if state else self._to_create()

    async def next_write(self, state: Record | None) -> Step | None:
        spec = self._spec
        if state is None:
            changes = self._to_create()
            category = await _category_id(self._session, self._op, spec.category)
            new = {"name": spec.name, "description": self._first_description(category)}
            body = {"create_spec": new | {"category_id": category}}
            return self._step("create", "POST", None, body, changes)
        changes = differing({"description": spec.description}, dict(_tag(state)))
        body = {"update_spec": {"description": self._next_description(state)}}
        return self._step("update", "PATCH", state, body, changes) if changes else None

    async def _contents(self, state: Record) -> list[str]:
        bearers = await self._session.tagging.bearers(self._op, state["id"])
        # Tagging is a service of its own, which can go on listing a VM that has been deleted.
        # An id in any other form may be a linked vCenter's, which we cannot ask.
        vms = [vim.VirtualMachine(id) for id in bearers if re.fullmatch(r"vm-\d+", id)]
        gone = await self._session.reader.absent(self._op, vms)
        return [f"tagged object {id}" for id in bearers if id not in gone]

    def result(self, state: Record) -> TagResult:
        return _tag(state)


def _widening(field: str, now: TagCategoryResult, spec: TagCategory, widens: bool) -> Change:
    before, after = getattr(now, field), getattr(spec, field)
    return Change(field, before, after, needs=None if widens else "replacement")


def _plain(object_type: str) -> str:
    """vCenter reads `VirtualMachine` back with or without a prefix, by its version."""
    return object_type.removeprefix("urn:vim25:")


def _category(record: Record) -> TagCategoryResult:
    return TagCategoryResult(
        id=record["id"],
        name=record["name"],
        description=marks.without_mark(record.get("description")),
        cardinality=record["cardinality"].lower(),
        object_types=tuple(map(_plain, record.get("associable_types") or ())),
    )._with_raw(record.copy)


def _tag(record: Record) -> TagResult:
    return TagResult(
        id=record["id"],
        name=record["name"],
        category=record["category_id"],
        description=marks.without_mark(record.get("description")),
    )._with_raw(record.copy)
