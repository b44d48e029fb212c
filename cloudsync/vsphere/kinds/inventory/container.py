"""Folders and resource pools, whose create call has no room for a mark but the name.

So a stack creates one under a name made from its mark, copies the mark to a custom attribute,
and only then gives it its real name. At no moment is it there without the mark.
"""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar, Generic, cast

from cloudsync.adapter.engine import Lock, Operation, R_co, Step
from cloudsync.adapter.errors import NotFound, protected
from cloudsync.adapter.specs import (
    Change,
    bears,
    bears_exactly,
    interim_name,
    mark_in_interim_name,
    parse_record,
)
from cloudsync.vsphere.kinds import marks
from cloudsync.vsphere.kinds.attributes import Attribute
from cloudsync.vsphere.kinds.base import spec_class_of
from cloudsync.vsphere.kinds.entity import Entity, EntityResource, EntitySpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import escape, unescape
from cloudsync.vsphere.wire.properties import Properties


class ContainerSpec(EntitySpec):
    _marked = True
    _mark_paths = ("customValue",)
    _root: ClassVar[str]
    """The name of vCenter's own, in which the others lie."""
    _contents: ClassVar[tuple[str, ...]]
    """The properties that list what lies in it."""
    _cascades_to: ClassVar[tuple[Any, ...]]
    """The types that are deleted with it."""
    _renaming: ClassVar[tuple[str, str]]
    """The method, and its argument for the name."""

    @classmethod
    def _is_marked(cls, own: Properties, stack: str) -> bool:
        """What someone has renamed or moved is not searched for, and so never pruned."""
        if mark_in_interim_name(unescape(own["name"]), stack):
            return True
        stamp = cls._stamp(own, own.ref)
        return stamp is not None and bears_exactly(stamp.mark, cls._mark_of(own, stack))

    @classmethod
    def _mark_of(cls, own: Mapping[str, Any], stack: str | None) -> str:
        """For where it is now."""
        parent = getattr(own.get("parent"), "_moId", "")
        return marks.mark(cls._noun, parent, unescape(own["name"]), stack)

    @classmethod
    def _stamp(cls, own: Mapping[str, Any], ref: Ref) -> marks.Stamp | None:
        return marks.stamp_in_attributes(own, ref._moId, cls._mark_of(own, None))

    @classmethod
    def _record_in(cls, own: Properties) -> str | None:
        return stamp.record if (stamp := cls._stamp(own, own.ref)) else None

    @classmethod
    async def _marked_by(cls, session: VSphereSession, op: Operation, stack: str) -> dict[str, int]:
        """Each is as high as it lies deep, so that it is deleted before what it lies in."""
        every = {own.ref._moId: own async for own in cls._every(session, op)}
        return {id: _depth(id, every) for id, own in every.items() if cls._is_marked(own, stack)}


def _depth(id: str, every: Mapping[str, Mapping[str, Any]]) -> int:
    above = set()
    while (id := getattr(every[id].get("parent"), "_moId", "")) in every and id not in above:
        above.add(id)
    return len(above)


class Container(EntityResource[Entity, R_co], Generic[R_co]):
    _twin: Ref | None = None
    """What still has the interim name although the real name is taken, as after a late create."""

    @abstractmethod
    def create(self, stored_name: str, changes: Sequence[Change]) -> Step: ...

    def contents(self, state: Entity) -> list[Ref]:
        return [ref for path in self.spec._contents for ref in state.own.get(path) or ()]

    async def occupants(self, state: Entity, gone: Collection[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for ref in (ref for ref in self.contents(state) if ref._moId.lower() not in gone):
            found |= {ref._moId.lower(): label for label in await self.labels_of([ref])}
            if type(ref) is type(state.ref):
                inner: Any = type(self.spec)(id=ref._moId)._bind(
                    self.session, self.op, self.options
                )
                if nested := await inner.read():
                    found |= await inner.occupants(nested, gone)
        return found

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        locks = await super().locks(deleting=deleting)
        if deleting and (ref := await self.find()):
            return [*locks, await self.contents_lock(ref, exclusive=True)]
        return locks

    async def find(self) -> Ref | None:
        if not (self.options.stack and self.spec.name):
            return await super().find()
        interim = self.ref = None
        # In this order, since a rename between the two looks must not hide it from both.
        if parent := await self._find_parent(required=False):
            with suppress(NotFound):
                name = interim_name(self._mark())
                interim = await self.session.inventory.child(self.op, parent, name)
        self.ref = await super().find() or interim
        self._twin = None if interim == self.ref else interim
        return self.ref

    def mark_on(self, state: Entity) -> str | None:
        if stamp := self.spec._stamp(state.own, state.ref):
            return str(stamp.mark)
        return mark_in_interim_name(state.name, self.options.stack) if self.options.stack else None

    def bears_our_mark(self, state: Entity) -> bool:
        stack = self.options.stack
        return stack is not None and marks.is_of_stack(self.mark_on(state), stack)

    def record_on(self, state: Entity) -> str | None:
        return stamp.record if (stamp := self.spec._stamp(state.own, state.ref)) else None

    def room_for_record(self, state: Entity | None) -> int:
        return marks.ROOM_IN_ATTRIBUTE

    def record_step(self, state: Entity, text: str, *, claiming: bool) -> Step:
        mark = (
            self.spec._mark_of(state.own, self.options.stack) if claiming else self.mark_on(state)
        )
        return self._attribute.setting("mark", state.ref, marks.Stamp(str(mark), text))

    async def is_protected(self, state: Entity) -> bool:
        """A cascade is refused as a whole, before it has deleted anything."""
        if self.options.cascade and self.contents(state):
            for kind in filter(None, (spec_class_of(each("")) for each in self.spec._cascades_to)):
                inside = cast(type[EntitySpec], kind)
                async for own in inside._every(self.session, self.op, state.ref):
                    if (record := parse_record(inside._record_in(own))) and record.protects:
                        raise protected(f"{kind._noun} {unescape(own['name'])}, which it holds,")
        return await super().is_protected(state)

    def rename(self, state: Entity, changes: Sequence[Change]) -> Step:
        method, argument = self.spec._renaming
        return self.step(
            "name it", method, state.ref, changes, **{argument: escape(self.spec.name)}
        )

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        await self._find_parent(required=True)
        if not self.options.stack:
            return [self.create(escape(self.spec.name), changes)]
        # Without the right to define the attribute, nothing is made.
        first = [self._attribute.defining()] if await self._attribute.key() is None else []
        return [*first, replace(self.create(interim_name(self._mark()), changes), covers_rest=True)]

    async def plan_update(self, state: Entity) -> list[Step]:
        if not (self.spec.name and self.options.stack):
            return []
        # The record's step, which comes first, copies the mark out of an interim name.
        if state.name == interim_name(self._mark()):
            return [self.rename(state, [Change("name", state.name, self.spec.name)])]
        steps = await self.moving_steps(state)
        mark, place = self.mark_on(state), self.spec._mark_of(state.own, None)
        if mark and self.bears_our_mark(state) and not bears(mark, place) and not steps:
            stamp = marks.Stamp(marks.moved(mark, place), self.record_on(state) or "")
            steps.append(self._attribute.setting("mark its new place", state.ref, stamp))
        return [*steps, *filter(None, [await self.remove_twin()])]

    async def remove_twin(self) -> Step | None:
        twin = self._twin and await self.session.reader.get(self.op, self.shape, self._twin)
        if not twin or self.contents(twin):
            return None
        return self.step("destroy its unfinished twin", "Destroy_Task", twin.ref)

    def _mark(self) -> str:
        spec, parent = self.spec, getattr(self.parent, "_moId", "")
        return marks.mark(spec._noun, parent, str(spec.name), str(self.options.stack))

    @property
    def _attribute(self) -> Attribute:
        return Attribute(self.session, self.op, self.spec)
