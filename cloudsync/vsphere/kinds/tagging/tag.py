"""Tags."""

import re
from collections.abc import Sequence
from typing import Annotated

from pyVmomi import vim

from cloudsync.adapter.engine import Lock, Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec, NotFound, missing
from cloudsync.adapter.specs import Change, NameFilter, Page, reference, with_raw
from cloudsync.vsphere import marks
from cloudsync.vsphere.kinds.base import VSphereResult, differing
from cloudsync.vsphere.kinds.tagging.category import (
    CategoryReference,
    TagCategory,
    category_id,
    category_spec,
)
from cloudsync.vsphere.kinds.tagging.label import Label, LabelSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.tagging import TAG, Record


class TagResult(VSphereResult):
    """A tag. Its `id` is a URN."""

    category: str
    """The category's id."""
    description: str
    """Without a stack's mark."""


class _TagFilters(NameFilter):
    category: CategoryReference | None = None


class Tag(LabelSpec):
    """A tag. VMs get it through their own `tags`."""

    _noun = "tag"
    _result = TagResult
    _filters = _TagFilters
    _identity = ("category", "name")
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
        records = await session.tagging.every(op, TAG, category)
        return Page([_tag(each) for each in records if filters.admits(each["name"])])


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

    async def differences(self, state: Record | None) -> Sequence[Change]:
        return await super().differences(state) if state else self._to_create()

    async def next_write(self, state: Record | None) -> Step | None:
        spec = self.spec
        if state is None:
            changes = self._to_create()
            category = await category_id(self.session, self.op, spec.category)
            new = {"name": spec.name, "description": self._first_description(category)}
            body = {"create_spec": new | {"category_id": category}}
            return self._step("create", "POST", None, body, changes)
        changes = differing({"description": spec.description}, dict(_tag(state)))
        body = {"update_spec": {"description": self._next_description(state)}}
        return self._step("update", "PATCH", state, body, changes) if changes else None

    async def _contents(self, state: Record) -> list[str]:
        bearers = await self.session.tagging.bearers(self.op, state["id"])
        # Tagging is a service of its own, which can go on listing a VM that has been deleted.
        # An id in any other form may be a linked vCenter's, which we cannot ask.
        vms = [vim.VirtualMachine(id) for id in bearers if re.fullmatch(r"vm-\d+", id)]
        gone = await self.session.reader.absent(self.op, vms)
        return [f"tagged object {id}" for id in bearers if id not in gone]

    def result(self, state: Record) -> TagResult:
        return _tag(state)


def _tag(record: Record) -> TagResult:
    return with_raw(
        TagResult(
            id=record["id"],
            name=record["name"],
            category=record["category_id"],
            description=marks.without_mark(record.get("description")),
        ),
        record.copy,
    )
