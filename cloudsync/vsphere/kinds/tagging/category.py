"""Categories of tags."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator
from pyVmomi import VmomiSupport

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import missing
from cloudsync.adapter.specs import Change, Name, NameFilter, Page, Values, reference, with_raw
from cloudsync.vsphere import marks
from cloudsync.vsphere.kinds.base import VSphereResult, differing
from cloudsync.vsphere.kinds.tagging.label import Label, LabelSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.tagging import CATEGORY, TAG, Record

_ID_PREFIX = "urn:vmomi:InventoryServiceCategory:"
_TYPE_PREFIX = "urn:vim25:"
_PREFIXED_SINCE = "vim.version.v7_0_1_0"
_NEVER_PREFIXED = "com.vmware.content.Library"


def _some(types: Sequence[str]) -> Sequence[str]:
    if not types:
        raise ValueError("to vCenter, no types means all of them. If you mean that, leave it out")
    return types


class TagCategoryResult(VSphereResult):
    """A category of tags. Its `id` is a URN."""

    description: str
    """Without a stack's mark."""
    cardinality: Literal["single", "multiple"]
    """How many of its tags one object may have."""
    object_types: tuple[str, ...] | None
    """What its tags may be put on. `None` if there is no restriction."""


class TagCategory(LabelSpec):
    """A category of tags."""

    _noun = "tag category"
    _result = TagCategoryResult
    _filters = NameFilter
    _path = CATEGORY

    cardinality: Literal["single", "multiple"] | None = None
    """How many of its tags one object may have. `"single"` by default, and it can only widen."""
    object_types: Annotated[Values[Name], AfterValidator(_some)] | None = None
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
        cls, session: VSphereSession, op: Operation, filters: NameFilter, cursor: None
    ) -> Page[TagCategoryResult]:
        records = await session.tagging.every(op, CATEGORY)
        return Page([_category(each) for each in records if filters.admits(each["name"])])


CategoryReference = Annotated[TagCategory | TagCategoryResult | str, reference(str)]


def category_spec(category: object) -> TagCategory:
    """From a spec, a name or an id."""
    if isinstance(category, TagCategory):
        return category
    text = str(category)
    return TagCategory(id=text) if text.startswith(_ID_PREFIX) else TagCategory(name=text)


async def category_id(session: VSphereSession, op: Operation, category: object) -> str:
    spec = category_spec(category)
    if (record := await spec._find(session, op)) is None:
        raise missing(f"there is no {spec._label()}", name=spec.name)
    return str(record["id"])


class _Category(Label[TagCategoryResult]):
    async def next_write(self, state: Record | None) -> Step | None:
        spec = self.spec
        if state is None:
            changes = self._to_create(cardinality=spec.cardinality, object_types=spec.object_types)
            body = {
                "name": spec.name,
                "description": self._first_description(),
                "cardinality": (spec.cardinality or "single").upper(),
                "associable_types": await self._as_sent(spec.object_types or ()),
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
        have = set(now.object_types or ())
        if spec.object_types is not None and have != set(map(_plain, spec.object_types)):
            more = [each for each in spec.object_types if _plain(each) not in have]
            update["associable_types"] = [
                *state.get("associable_types", ()),
                *await self._as_sent(more),
            ]
            widens = bool(have) and have < set(map(_plain, spec.object_types))
            changes.append(_widening("object_types", now, spec, widens))
        body = {"update_spec": update}
        return self._step("update", "PATCH", state, body, changes) if changes else None

    async def _as_sent(self, types: Sequence[str]) -> list[str]:
        """From 7.0 U1, storage policies overlook a category whose types have no prefix."""
        version = (await self.session.wire.logged_in(self.op)).codec.version
        if VmomiSupport.IsChildVersion(version, _PREFIXED_SINCE):
            types = [_prefixed(each) for each in types]
        return list(dict.fromkeys(types))

    async def _contents(self, state: Record) -> list[str]:
        tags = await self.session.tagging.every(self.op, TAG, state["id"])
        return [f"tag {each['name']}" for each in tags]

    def result(self, state: Record) -> TagCategoryResult:
        return _category(state)


def _widening(field: str, now: TagCategoryResult, spec: TagCategory, widens: bool) -> Change:
    before, after = getattr(now, field), getattr(spec, field)
    return Change(field, before, after, needs=None if widens else "replacement")


def _prefixed(object_type: str) -> str:
    """A content library's type is the one that is known to break with it (community.vmware#579)."""
    as_it_is = object_type.startswith("urn:") or object_type == _NEVER_PREFIXED
    return object_type if as_it_is else _TYPE_PREFIX + object_type


def _plain(object_type: str) -> str:
    """vCenter reads `VirtualMachine` back with or without a prefix, by its version."""
    return object_type.removeprefix(_TYPE_PREFIX)


def _category(record: Record) -> TagCategoryResult:
    return with_raw(
        TagCategoryResult(
            id=record["id"],
            name=record["name"],
            description=marks.without_mark(record.get("description")),
            cardinality=record["cardinality"].lower(),
            object_types=tuple(map(_plain, record.get("associable_types") or ())) or None,
        ),
        record.copy,
    )
