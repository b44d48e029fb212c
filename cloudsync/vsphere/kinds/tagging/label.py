"""What tags and their categories share. Both are unique by name, so a lost create is found."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, ClassVar

from pydantic import Field

from cloudsync.adapter.engine import LATE_LANDING, Bound, Lock, Operation, R_co, Step
from cloudsync.adapter.errors import NotFound, OperationFailed, not_empty
from cloudsync.adapter.specs import Change, Name, NameFilter, Page, Text, bears_exactly, with_raw
from cloudsync.vsphere.kinds import marks
from cloudsync.vsphere.kinds.base import Setting, Unmarked, VSphereResource, VSphereSpec, as_read
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.tagging import TAG, Record

_DESCRIPTION = Setting("description", decode=marks.without_mark, compare=as_read)


class LabelSpec(VSphereSpec):
    _marked = True
    _path: ClassVar[str]
    """In the REST API."""

    name: Annotated[Name, Field(max_length=256)] | None = None
    """At most 256 characters."""
    description: Annotated[Annotated[Text, Unmarked] | None, _DESCRIPTION] = None
    """Free text."""

    @abstractmethod
    async def _find(self, session: VSphereSession, op: Operation) -> Record | None: ...

    @classmethod
    def _result_of(cls, record: Record) -> Any:
        parent = {"category": record["category_id"]} if cls._path == TAG else {}
        fields = cls._read_settings(record) | parent
        return with_raw(cls._result(id=record["id"], name=record["name"], **fields), record.copy)

    @classmethod
    def _page_of(cls, records: Sequence[Record], filters: NameFilter) -> Page[Any]:
        return Page([cls._result_of(each) for each in records if filters.admits(each["name"])])

    @classmethod
    def _mark(cls, record: Record, stack: str) -> str:
        return marks.mark(cls._noun, record.get("category_id") or "", record["name"], stack)

    @classmethod
    def _is_marked(cls, record: Record, stack: str) -> bool:
        found = marks.in_description(record.get("description"))
        return bears_exactly(found, cls._mark(record, stack))

    @classmethod
    async def _marked_by(cls, session: VSphereSession, op: Operation, stack: str) -> dict[str, int]:
        with suppress(OperationFailed, NotFound):  # A role need not allow tagging at all.
            records = await session.tagging.every(op, cls._path)
            return {each["id"]: 0 for each in records if cls._is_marked(each, stack)}
        return {}


class Label(Bound[Any, VSphereSession], VSphereResource[Record, R_co]):
    @abstractmethod
    async def contents(self, state: Record) -> list[str]:
        """What its delete would take along."""

    @abstractmethod
    async def complete(self, request: Record, state: Record | None) -> None:
        """Add to a create or an update what needs a lookup."""

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        name = self.spec.name or (await self.read() or {}).get("name")
        if name is None:
            return []
        locks = [await self._lock(self.spec._noun, name, exclusive=True)]
        if deleting and self.spec._path == TAG:
            locks.append(await self.session.members_lock(self.op, f"tag/{name}", exclusive=True))
        return locks

    async def _lock(self, kind: str, name: str, *, exclusive: bool) -> Lock:
        path, label = f"{kind}/{name.lower()}", f"{kind} {name}"
        return await self.session.lock_on(self.op, path, label, exclusive=exclusive)

    async def read(self) -> Record | None:
        record: Record | None = await self.spec._find(self.session, self.op)
        self.op.concerns(record["id"] if record else None)
        return record

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        spec, stack = self.spec, self.options.stack
        new = spec._write_settings({"name": spec.name})
        await self.complete(new, None)
        new["description"] = marks.with_mark(spec.description, stack and spec._mark(new, stack))
        return [self._step("create", "POST", None, {"create_spec": new}, changes)]

    async def plan_update(self, state: Record) -> list[Step]:
        if not (changes := self.spec._changes(self.spec._read_settings(state))):
            return []
        update = self.spec._write_settings({}, changes)
        await self.complete(update, state)
        if "description" in update:
            mark = marks.in_description(state.get("description"))
            update["description"] = marks.with_mark(update["description"], mark)
        return [self._step("update", "PATCH", state, {"update_spec": update}, changes)]

    async def next_removal(self, state: Record) -> Step:
        if not self.options.cascade and (contents := await self.contents(state)):
            raise not_empty(contents)
        return self._step("delete", "DELETE", state, None, ())

    def bears_our_mark(self, state: Record) -> bool:
        return self.options.stack is not None and self.spec._is_marked(state, self.options.stack)

    def _step(
        self, name: str, verb: str, state: Record | None, body: Any, changes: Sequence[Change]
    ) -> Step:
        path = self.spec._path + (f"/id:{state['id']}" if state else "")
        send = partial(self.session.rest.send, self.op, verb, path, body)
        return Step(
            name, send, changes, creates=state is None, shows_within=10, look_for=LATE_LANDING
        )
