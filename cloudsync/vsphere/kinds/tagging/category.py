"""Categories of tags."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator
from pyVmomi import VmomiSupport

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.errors import missing, protected
from cloudsync.adapter.specs import Name, NameFilter, Page, Values, reference
from cloudsync.vsphere.kinds.base import Setting, VSphereResult
from cloudsync.vsphere.kinds.tagging.label import Label, LabelSpec, is_protected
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


def _plain(types: Iterable[str]) -> tuple[str, ...]:
    """vCenter reads `VirtualMachine` back with or without a prefix, by its version."""
    return tuple(each.removeprefix(_TYPE_PREFIX) for each in types)


_Types = Annotated[Values[Name], AfterValidator(_some)]
_CARDINALITY = Setting(
    "cardinality",
    default="single",
    immutable=lambda old, new: new == "single",
    decode=str.lower,
    encode=str.upper,
)
_OBJECT_TYPES = Setting(
    "associable_types",
    default=(),
    immutable=lambda old, new: not (old and set(old) < set(_plain(new))),
    compare=lambda types: set(_plain(types)),
    decode=lambda types: _plain(types or ()) or None,
)


class TagCategoryResult(VSphereResult):
    """A category of tags. Its `id` is a URN."""

    description: str
    """Without a stack's mark."""
    cardinality: Literal["single", "multiple"]
    """How many of its tags one object may have."""
    object_types: tuple[str, ...] | None
    """What its tags may be put on. `None` if there is no restriction."""

    if TYPE_CHECKING:

        def to_spec(self) -> "TagCategory": ...


class TagCategory(LabelSpec):
    """A category of tags.

    Deleting it with `cascade=True` takes its tags off every object.
    """

    _noun = "tag category"
    _result = TagCategoryResult
    _filters = NameFilter
    _path = CATEGORY

    cardinality: Annotated[Literal["single", "multiple"] | None, _CARDINALITY] = None
    """How many of its tags one object may have. `"single"` by default, and it can only widen."""
    object_types: Annotated[_Types | None, _OBJECT_TYPES] = None
    """What its tags may be put on, such as `"VirtualMachine"`. Anything by default. It can only
    gain types. An empty list is refused. From vCenter 7.0 U1, cloudsync adds the prefix
    `urn:vim25:`, which storage policies need. Results leave it out.
    """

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
        return cls._page_of(await session.tagging.every(op, CATEGORY), filters)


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
    async def complete(self, request: Record, state: Record | None) -> None:
        """An update must begin with the types that are there, as they were read."""
        if "associable_types" not in request:
            return
        old = (state or {}).get("associable_types") or ()
        new = [each for each in request["associable_types"] if _plain([each])[0] not in _plain(old)]
        # From 7.0 U1, storage policies overlook types that have no prefix (community.vmware#579).
        version = (await self.session.wire.logged_in(self.op)).codec.version
        if VmomiSupport.IsChildVersion(version, _PREFIXED_SINCE):
            new = [_prefixed(each) for each in new]
        request["associable_types"] = [*old, *dict.fromkeys(new)]

    async def contents(self, state: Record) -> dict[str, str]:
        tags = await self.session.tagging.every(self.op, TAG, state["id"])
        return {each["id"]: f"tag {each['name']}" for each in tags}

    async def is_protected(self, state: Record) -> bool:
        tags = self.options.cascade and await self.session.tagging.every(self.op, TAG, state["id"])
        for tag in tags or ():
            if is_protected("tag", tag):
                raise protected(f"tag {tag['name']}, which it holds,")
        return await super().is_protected(state)


def _prefixed(object_type: str) -> str:
    """A content library's type is the one that is known to break with it (community.vmware#579)."""
    as_it_is = object_type.startswith("urn:") or object_type == _NEVER_PREFIXED
    return object_type if as_it_is else _TYPE_PREFIX + object_type
