"""Folders and resource pools, whose create call has no room for a mark but the name.

So a stack creates one under a name made from its mark, copies the mark to a custom attribute,
and only then gives it its real name. At no moment is it there without the mark.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Generic

from cloudsync.adapter.engine import Lock, R_co, Step
from cloudsync.adapter.errors import NotFound, OperationFailed
from cloudsync.adapter.specs import Change, interim_name, mark_in_interim_name
from cloudsync.vsphere import marks
from cloudsync.vsphere.kinds.entity import Entity, EntityResource
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import escape, unescape


def is_marked(kind: str, own: Mapping[str, Any], stack: str) -> bool:
    name, parent = unescape(own["name"]), getattr(own.get("parent"), "_moId", "")
    mark = marks.mark(kind, parent, name, stack)
    return bool(mark_in_interim_name(name, stack)) or marks.in_attributes(own, mark)


class Container(EntityResource[Entity, R_co], Generic[R_co]):
    _twin: Ref | None = None
    """What still has the interim name although the real name is taken, as after a late create."""

    @abstractmethod
    def contents(self, state: Entity) -> Sequence[Ref]: ...

    @abstractmethod
    def create(self, stored_name: str) -> Step: ...

    @abstractmethod
    def rename(self, ref: Ref, stored_name: str) -> Step: ...

    def update(self, state: Entity) -> Step | None:
        return None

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

    async def differences(self, state: Entity | None) -> Sequence[Change]:
        if state is None:  # Its parent may be yet to come as well.
            if self.options.stack:
                await self._attribute_manager()
            return self.create(self.name_to_create()).changes
        if self._is_unfinished(state):
            return [Change("name", state.name, self.spec.name)]
        return await super().differences(state)

    async def next_write(self, state: Entity | None) -> Step | None:
        if state is None:
            name = self.name_to_create()
            if not self.options.stack:
                return self.create(escape(name))
            # Without the right to define the attribute, nothing is made.
            if await self._attribute() is None:
                return await self._define_attribute()
            return self.create(interim_name(self._mark()))
        if not self._is_unfinished(state):
            return await self.remove_twin() or self.update(state)
        name = self.name_to_create()
        if marks.in_attributes(state.own, self._mark()):
            return replace(
                self.rename(state.ref, escape(name)), changes=[Change("name", None, name)]
            )
        if (key := await self._attribute()) is None:
            return await self._define_attribute()
        manager = await self._attribute_manager()
        return self.step("mark", "SetField", manager, entity=state.ref, key=key, value=self._mark())

    async def remove_twin(self) -> Step | None:
        twin = self._twin and await self.session.reader.get(self.op, self.shape, self._twin)
        if not twin or self.contents(twin):
            return None
        return self.step("destroy its unfinished twin", "Destroy_Task", twin.ref)

    def bears_our_mark(self, state: Entity) -> bool:
        stack = self.options.stack
        return stack is not None and is_marked(self.spec._noun, state.own, stack)

    def _is_unfinished(self, state: Entity) -> bool:
        stack = self.spec.name and self.options.stack
        return bool(stack) and state.name == interim_name(self._mark())

    def _mark(self) -> str:
        spec, parent = self.spec, getattr(self.parent, "_moId", "")
        return marks.mark(spec._noun, parent, str(spec.name), str(self.options.stack))

    async def _attribute_manager(self) -> Ref:
        if (manager := (await self.session.wire.content(self.op)).customFieldsManager) is None:
            raise OperationFailed(
                f"a stack marks a {self.spec._noun} with a custom attribute, and a standalone ESXi "
                "has none. Connect to its vCenter, or create it with ensure"
            )
        return manager

    async def _attribute(self) -> int | None:
        """Its key."""
        own = await self.session.reader.values(self.op, await self._attribute_manager(), "field")
        for field in own.get("field") or ():
            if field.name == marks.ATTRIBUTE and field.managedObjectType in (
                None,
                self.spec._type,
            ):
                return int(field.key)
        return None

    async def _define_attribute(self) -> Step:
        """For this type alone, or it would show on every VM and host."""
        return self.step(
            f"define the custom attribute {marks.ATTRIBUTE}",
            "AddCustomFieldDef",
            await self._attribute_manager(),
            name=marks.ATTRIBUTE,
            moType=self.spec._type,
        )
