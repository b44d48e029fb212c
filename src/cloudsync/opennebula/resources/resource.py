"""Finding, locking and waiting for any OpenNebula object. A kind adds its writes and result."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from cloudsync.core.errors import NotFound, OperationFailed
from cloudsync.core.explanation import WaitKind
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LATE_LANDING, Options, Resource, Step
from cloudsync.core.results import Change
from cloudsync.locks.keys import Lock, cloud_lock
from cloudsync.opennebula.documents import Document, vendor_object
from cloudsync.opennebula.kinds import MINE, VISIBLE, Kind
from cloudsync.opennebula.resources.spec import OpenNebulaResult, OpenNebulaSpec, key_of
from cloudsync.opennebula.session import OpenNebulaSession, ambiguous
from cloudsync.opennebula.states import Phase, describe, status

S = TypeVar("S", bound=OpenNebulaSpec)
R = TypeVar("R", bound=OpenNebulaResult)

READ_LAG = 60
"""For how long we believe an acknowledged write over a follower that does not show it."""


class OpenNebulaResource(Resource[Document, R], Generic[S, R]):
    kind: ClassVar[Kind]

    def __init__(
        self, spec: S, session: OpenNebulaSession, op: Operation, options: Options
    ) -> None:
        self.spec = spec
        self.session = session
        self.op = op
        self.options = options
        self.id = spec.id
        self._has_written = False

    @abstractmethod
    async def create(self) -> Step: ...

    @abstractmethod
    async def update(self, state: Document) -> Step | None: ...

    @abstractmethod
    def describe(self, state: Document, /, **basics: Any) -> R: ...

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        if self.spec.name is not None:
            owner, name = await self.session.user_id(self.op), self.spec.name
        elif found := await self.read():
            owner, name = found.number("UID"), found.name
        else:
            return []
        # A zone has no id of its own, so those who are to exclude each other must use one address.
        zone = f"{self.session.url.host}:{self.session.url.port}"
        key = f"opennebula:{zone}/{self.kind.prefix}/{owner}/{name}"
        return [cloud_lock(key, f"{self.kind.label} {name}")]

    async def read(self) -> Document | None:
        found = await self.read_id(self.id) if self.id is not None else None
        if found is None and self.spec.name is not None:
            pool = await self.session.wire.pool(self.op, *self.kind.listing(MINE))
            matches = [await self.read_id(each.id) for each in pool.get(self.spec.name, ())]
            found = await self.choose([each for each in matches if each])
        if found:
            self.op.resource_id = str(found.id)
        return found

    async def choose(self, namesakes: list[Document]) -> Document | None:
        if len(namesakes) > 1:
            raise ambiguous(self.kind, namesakes)
        self.id = namesakes[0].id if namesakes else self.id
        return namesakes[0] if namesakes else None

    async def read_id(self, id: int) -> Document | None:
        found = await self.session.wire.read(self.op, self.kind.method("info"), id)
        return found if found and status(found).phase is not Phase.GONE else None

    async def settled(self, state: Document) -> Document | None:
        found: Document | None = state
        while found and status(found).phase is Phase.BUSY:
            wait: WaitKind = "working" if self._has_written else "blocked"
            await self.session.watcher.until_idle(self.op, self.kind, found, wait=wait)
            found = await self.read()
        return found

    async def next_write(self, state: Document | None) -> Step | None:
        if state is not None:
            return await self.update(state)
        if self.spec.name is None:
            raise NotFound(f"there is no {self.kind.label} {self.spec.id}")
        return await self.create()

    def result(self, state: Document) -> R:
        result = self.describe(state, id=state.id, name=state.name, state=status(state).name)
        return result._with_raw(partial(vendor_object, state.xml()))

    def step(
        self, name: str, verb: str, *params: object, changes: Sequence[Change] = (), **options: Any
    ) -> Step:
        """One call, and the wait for whatever work it starts."""

        async def send() -> None:
            self._has_written = True
            id = await self.session.wire.send(self.op, self.kind.method(verb), *params)
            if options.get("creates"):
                self.op.resource_id = str(id)
            await self.after(verb, id)

        options.setdefault("look_for", LATE_LANDING)
        return Step(name, send, changes, shows_within=READ_LAG, **options)

    async def after(self, verb: str, id: int) -> None:
        """Keep the lock while oned's drivers are at work."""
        if (found := await self.read_id(id)) and status(found).phase is Phase.BUSY:
            found = await self.session.watcher.until_idle(self.op, self.kind, found)
            if found and status(found).phase is Phase.FAILED:
                raise self.failed(found)

    def failed(self, state: Document) -> OperationFailed:
        message = f"{self.kind.label} {state.id} is in state {describe(state)}"
        return OperationFailed(message, code=status(state).name)

    async def resolve(self, kind: Kind, reference: Any) -> Document:
        """A spec's name is among the user's own objects; a plain name is among all that it sees."""
        whose = MINE if isinstance(reference, OpenNebulaSpec) else VISIBLE
        return await self.session.find(self.op, kind, key_of(reference), whose=whose)
