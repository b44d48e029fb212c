"""What tags and their categories share. Both are unique by name, so a lost create is found."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import Field

from cloudsync.adapter.engine import LATE_LANDING, Bound, Lock, Operation, Resource, Step
from cloudsync.adapter.errors import NotFound, not_empty
from cloudsync.adapter.specs import Change, Name, Text, bears_exactly
from cloudsync.vsphere import marks
from cloudsync.vsphere.kinds.base import Unmarked, VSphereResult, VSphereSpec, differing
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.tagging import TAG, Record

R = TypeVar("R", bound=VSphereResult)


class LabelSpec(VSphereSpec):
    _path: ClassVar[str]

    name: Annotated[Name, Field(max_length=256)] | None = None
    """At most 256 characters."""
    description: Annotated[Text, Unmarked] | None = None
    """Free text."""

    @abstractmethod
    async def _find(self, session: VSphereSession, op: Operation) -> Record | None: ...


def is_marked(record: Record, stack: str) -> bool:
    ours = _mark(record.get("category_id"), record["name"], stack)
    return bears_exactly(marks.in_description(record.get("description")), ours)


def _mark(category: str | None, name: str, stack: str) -> str:
    return marks.mark("tag" if category else "tag category", category or "", name, stack)


class Label(Bound[Any, VSphereSession], Resource[Record, R], Generic[R]):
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

    async def next_removal(self, state: Record) -> Step:
        if not self.options.cascade and (contents := await self._contents(state)):
            raise not_empty(contents)
        return self._step("delete", "DELETE", state, None, ())

    def bears_our_mark(self, state: Record) -> bool:
        return self.options.stack is not None and is_marked(state, self.options.stack)

    @abstractmethod
    async def _contents(self, state: Record) -> list[str]: ...

    def _first_description(self, category: str | None = None) -> str:
        spec, stack = self.spec, self.options.stack
        return marks.with_mark(spec.description, stack and _mark(category, spec.name, stack))

    def _next_description(self, state: Record) -> str:
        mark = marks.in_description(state.get("description"))
        return marks.with_mark(self.spec.description, mark)

    def _to_create(self, **fields: Any) -> list[Change]:
        if self.spec.name is None:
            raise NotFound(f"there is no {self.spec._label()}")
        wanted = {"name": self.spec.name, "description": self.spec.description}
        return differing(wanted | fields, {})

    def _step(
        self, name: str, verb: str, state: Record | None, body: Any, changes: Sequence[Change]
    ) -> Step:
        path = self.spec._path + (f"/id:{state['id']}" if state else "")
        send = partial(self.session.rest.send, self.op, verb, path, body)
        return Step(
            name, send, changes, creates=state is None, shows_within=10, look_for=LATE_LANDING
        )
