"""Tags, and attaching them to a VM."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated

from pyVmomi import vim

from cloudsync.adapter.engine import LATE_LANDING, Lock, Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec, NotFound, missing
from cloudsync.adapter.specs import Change, NameFilter, Page, reference, unwrap
from cloudsync.vsphere.kinds.base import VSphereResult
from cloudsync.vsphere.kinds.tagging.category import (
    CategoryReference,
    TagCategory,
    category_id,
    category_spec,
)
from cloudsync.vsphere.kinds.tagging.label import Label, LabelSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.tagging import ASSOCIATION, CATEGORY, TAG, Record, object_id


class TagResult(VSphereResult):
    """A tag. Its `id` is a URN."""

    category: str
    """The category's id."""
    description: str
    """Without a stack's mark."""

    if TYPE_CHECKING:

        def to_spec(self) -> "Tag": ...


class _TagFilters(NameFilter):
    category: CategoryReference | None = None


class Tag(LabelSpec):
    """A tag. VMs get it through their own `tags`.

    Deleting it with `cascade=True` takes it off every object.
    """

    _noun = "tag"
    _result = TagResult
    _filters = _TagFilters
    _identity = ("category", "name")
    _layer = 1
    _path = TAG

    category: CategoryReference | None = None
    """With `name`, its identity."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Tag":
        return _Tag(self, session, op, options)

    async def _find(self, session: VSphereSession, op: Operation) -> Record | None:
        if self.id:
            return await session.tagging.get(op, TAG, self.id)
        try:
            category = await category_id(session, op, self.category)
            return await session.tagging.named(op, str(self.name), category)
        except NotFound:
            return None

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: _TagFilters, cursor: None
    ) -> Page[TagResult]:
        category = await category_id(session, op, filters.category) if filters.category else None
        return cls._page_of(await session.tagging.every(op, TAG, category), filters)


TagReference = Annotated[Tag | TagResult | str, reference(str)]


async def find_tag(
    session: VSphereSession, op: Operation, tag: object, attached: Sequence[str] = ()
) -> Record:
    """From a spec, or a name that only one category has, or only one of the `attached` tags."""
    if isinstance(tag, Tag):
        found, label = [await tag._find(session, op)], tag._label()
    else:
        found = [*await session.tagging.tags_called(op, str(tag), attached)]
        label = f"tag {tag!r}"
    if len(found) > 1:
        raise InvalidSpec(f"{len(found)} categories have a {label}: give Tag(category=, name=)")
    if not (found and found[0]):
        hint = ". If that is category/name, give Tag(category=, name=)"
        message = f"there is no {label}{hint if isinstance(tag, str) and '/' in tag else ''}"
        raise missing(message, name=tag.name if isinstance(tag, Tag) else tag)
    return found[0]


class _Tag(Label[TagResult]):
    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        """Also its category's, whose delete would take along a tag that it has not seen."""
        own = await super().locks(deleting=deleting)
        if deleting or self.spec.category is None:
            return own
        category = category_spec(self.spec.category)
        name = category.name or (await category._find(self.session, self.op) or {}).get("name")
        return [*own, await self._lock(TagCategory._noun, name, exclusive=False)] if name else own

    async def complete(self, request: Record, state: Record | None) -> None:
        if state is None:
            request["category_id"] = await category_id(self.session, self.op, self.spec.category)

    async def contents(self, state: Record) -> dict[str, str]:
        bearers = await self.session.tagging.bearers(self.op, state["id"])
        # Tagging is a service of its own, which can go on listing a VM that has been deleted.
        # An id in any other form may be a linked vCenter's, which we cannot ask.
        vms = [vim.VirtualMachine(id) for id in bearers if re.fullmatch(r"vm-\d+", id)]
        gone = await self.session.reader.absent(self.op, vms)
        return {id: f"tagged object {id}" for id in bearers if id not in gone}


class VmTags:
    def __init__(self, session: VSphereSession, op: Operation, wanted: object) -> None:
        self._session = session
        self._op = op
        self._references, self._exactly = unwrap(wanted)
        self._wanted: dict[str, Record] | None = None
        self._exclusive: set[str] = set()
        """The wanted tags' categories that allow a VM only one."""

    async def resolve(
        self, vm: Ref | None = None, attached: Sequence[str] = ()
    ) -> dict[str, Record]:
        """Names are first looked for among the tags of `vm`, or those `attached` to it."""
        if self._wanted is None:
            references = self._references if isinstance(self._references, tuple) else ()
            if not all(getattr(each, "id", None) for each in references):
                tagging = self._session.tagging
                attached = await tagging.attached(self._op, vm) if vm else attached
                await tagging.learn(self._op, attached)
            tags = [await find_tag(self._session, self._op, each, attached) for each in references]
            wanted = {tag["id"]: tag for tag in tags}
            ids = [tag["category_id"] for tag in wanted.values()]
            for category in await self._session.tagging.each(self._op, CATEGORY, sorted(set(ids))):
                if category["cardinality"] == "SINGLE":
                    self._exclusive.add(category["id"])
                    if ids.count(category["id"]) > 1:
                        raise InvalidSpec(f"a VM can have only one tag of {category['name']!r}")
            self._wanted = wanted
        return self._wanted

    async def steps(self, vm: Ref, dropped: Collection[str]) -> list[Step]:
        """A tag takes the place of any other of its category, if that allows only one."""
        attached = await self._session.tagging.attached(self._op, vm)
        wanted = await self.resolve(attached=attached)
        missing = [tag for id, tag in wanted.items() if id not in attached]
        any_may_go = missing or self._exactly
        others = [id for id in attached if id not in wanted and (any_may_go or id in dropped)]
        unwanted = [
            tag
            for tag in await self._session.tagging.each(self._op, TAG, others)
            if self._exactly or tag["id"] in dropped or tag["category_id"] in self._exclusive
        ]
        return [
            *(self._step("detach", vm, tag) for tag in unwanted),
            *(self._step("attach", vm, tag) for tag in missing),
        ]

    def _step(self, action: str, vm: Ref, tag: Record) -> Step:
        path = f"{ASSOCIATION}/id:{tag['id']}?~action={action}"
        body = {"object_id": object_id(vm)}
        send = partial(self._session.rest.send, self._op, "POST", path, body)
        if action == "attach":
            send = partial(self._session.join, self._op, f"tag/{tag['name']}", send)
        before, after = (None, tag["id"]) if action == "attach" else (tag["id"], None)
        change = Change(f"tags.{tag['name']}", before, after)
        return Step(f"{action} tag {tag['id']}", send, [change], look_for=LATE_LANDING)
