"""Finding, locking and waiting for any owned object. A kind adds its writes."""

from abc import abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any, Generic, TypeVar, cast

from cloudsync.core.errors import NotFound, OperationFailed
from cloudsync.core.explanation import WaitKind
from cloudsync.core.failures import Failure
from cloudsync.core.marks import mark_for
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LATE_LANDING, Options, Resource, Step
from cloudsync.core.results import Change
from cloudsync.core.watching import Judge
from cloudsync.locks.keys import Lock
from cloudsync.opennebula import templates
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import GROUP, MINE, USER, VISIBLE, Kind
from cloudsync.opennebula.resources.describing import RIGHTS, permissions_of
from cloudsync.opennebula.resources.draft import Draft
from cloudsync.opennebula.resources.spec import OwnedResult, OwnedSpec, key_of, refers_to
from cloudsync.opennebula.resources.writes import Write
from cloudsync.opennebula.session import OpenNebulaSession, ambiguous
from cloudsync.opennebula.states import Phase, describe, status

S = TypeVar("S", bound=OwnedSpec)
R = TypeVar("R", bound=OwnedResult)

READ_LAG = 60
"""For how long we believe an acknowledged write over a follower that does not show it."""
ONLY_ONCE: dict[str, Any] = {"repeatable": False, "look_for": 30, "attempts": 1}
"""For a write that makes a duplicate when it is sent twice."""

_UNCHANGED = -1


class OwnedResource(Resource[Document, R], Generic[S, R]):
    def __init__(
        self, spec: S, session: OpenNebulaSession, op: Operation, options: Options
    ) -> None:
        self.spec = spec
        self.kind = spec._api
        self.session = session
        self.op = op
        self.options = options
        self.id = spec.id
        self.has_written = False
        self._owner: int | None = None
        self._last_read: Document | None = None
        self._described: tuple[Document, R] | None = None

    @abstractmethod
    async def create(self, name: str) -> Step: ...

    @abstractmethod
    async def plan(self, state: Document) -> Iterable[Write | None]:
        """All of its own writes that are still needed, in order."""

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        if self.spec.name is not None:
            return [self.session.lock(self.kind, await self.owner(), self.spec.name)]
        if not (found := await self.read()):
            return []
        owners = {found.number("UID")}
        if self.spec.owner is not None:
            owners.add(await self.owner())
        return [self.session.lock(self.kind, owner, found.name) for owner in owners]

    async def owner(self) -> int:
        if self._owner is None:
            self._owner = await self.session.user_id(self.op, self.spec.owner)
        return self._owner

    async def is_for_another(self) -> bool:
        return await self.owner() != await self.session.user_id(self.op)

    async def read(self) -> Document | None:
        found = await self.read_id(self.id) if self.id is not None else None
        if found is None and self.spec.name is not None:
            found = await self.look_up(self.spec.name)
        if found:
            self.op.resource_id = str(found.id)
        self._last_read = found
        return found

    async def look_up(self, name: str) -> Document | None:
        places = [(MINE, name)]
        if await self.is_for_another():
            owner, interim = await self.owner(), await self.first_name(name)
            places = [(owner, name), (owner, interim), (MINE, interim)]
        for whose, called in places:
            pool = await self.session.wire.pool(self.op, *self.kind.listing(whose))
            if len(matches := pool.get(called, [])) > 1:
                raise ambiguous(self.kind, matches)
            if matches and (found := await self.read_id(matches[0].id)):
                self.id = found.id
                return found
        return None

    async def first_name(self, name: str) -> str:
        """What to create it as. A stored format.

        oned makes everything for its caller. Until it is handed over, another's object needs a
        name that cannot be taken for one of our own, by us or by a rerun.
        """
        if not await self.is_for_another():
            return name
        mark = mark_for("opennebula", self.kind.prefix, str(await self.owner()), name)
        return f"cloudsync-{mark.replace(':', '-')}"

    async def read_id(self, id: int) -> Document | None:
        found = await self.session.read(self.op, self.kind, id)
        return found if found and status(found).phase is not Phase.GONE else None

    async def settled(self, state: Document) -> Document | None:
        found: Document | None = state
        while found and status(found).phase is Phase.BUSY:
            wait: WaitKind = "working" if self.has_written else "blocked"
            await self.session.watcher.until_idle(self.op, self.kind, found, wait=wait)
            found = await self.read()
        return found

    def watch(
        self, state: Document, judge: Judge[Document | None], *, what: str, last_seen: str | None
    ) -> Awaitable[Document | None]:
        async def watching() -> Document | None:
            def judge_if_visible(seen: Document | None) -> str | None:
                if seen is None:
                    return None
                return judge(None if status(seen).phase is Phase.GONE else seen)

            while True:
                seen = await self.session.watcher.until(
                    self.op, self.kind, state, judge_if_visible, what=what, last_seen=last_seen
                )
                if seen is not None:
                    return seen
                # A listing also leaves out what we may no longer see, which is not gone.
                if judge(seen := await self.read_id(state.id)) is None:
                    return seen

        return watching()

    async def next_write(self, state: Document | None) -> Step | None:
        """Everything is checked before the first write, so that a bad spec changes nothing."""
        if state is None:
            return await self._creation()
        writes = await self._whole_plan(state)
        self.options.permit(change for write in writes for change in write.changes)
        if refusal := next((write.refusal for write in writes if write.refusal), None):
            raise refusal
        return self.pick(state, writes)

    def pick(self, state: Document, writes: Sequence[Write]) -> Write | None:
        return next(iter(writes), None)

    async def differences(self, state: Document | None) -> Sequence[Change]:
        steps = [await self._creation()] if state is None else await self._whole_plan(state)
        changes = [change for step in steps for change in step.changes]
        if state is not None and steps and not changes:
            return [Change("pending", None, steps[0].name)]
        return changes

    def result(self, state: Document) -> R:
        # The watcher hands out the same document for as long as it has not read a new one.
        if not (self._described and self._described[0] is state):
            self._described = state, cast(R, self.spec._describe(state))
        return self._described[1]

    def step(
        self, name: str, verb: str, *params: object, changes: Sequence[Change] = (), **options: Any
    ) -> Write:
        """One call, and the wait for whatever work it starts."""

        async def send() -> None:
            id = await self.send(verb if "." in verb else self.kind.method(verb), *params)
            if options.get("creates"):
                self.op.resource_id = str(id)
            await self.after(verb, id if options.get("creates") else self.id)

        options.setdefault("look_for", LATE_LANDING)
        return Write(name, send, changes, shows_within=READ_LAG, **options)

    async def send(self, method: str, *params: object) -> Any:
        self.has_written = True
        try:
            return await self.session.wire.send(self.op, method, *params)
        except Failure as failure:
            # Only administrators are told that a lock is the reason.
            state, error = self._last_read, failure.error
            if error.code == "AUTHORIZATION" and state and state.all("LOCK"):
                error.message += f" It has a lock, which {self.kind.method('unlock')} removes."
            raise

    async def after(self, verb: str, id: int | None) -> None:
        """Keep the lock while oned's drivers are at work."""
        found = await self.read_id(id) if id is not None else None
        if found and status(found).phase is Phase.BUSY:
            found = await self.session.watcher.until_idle(self.op, self.kind, found)
            if found and status(found).phase is Phase.FAILED:
                raise self.failed(found)

    def failed(self, state: Document) -> OperationFailed:
        message = f"{self.kind.label} {state.id} is in state {describe(state)}"
        return OperationFailed(message, code=status(state).name)

    async def resolve(self, kind: Kind, reference: Any) -> Document:
        """A spec's name is among its owner's objects; a plain name is among all that we see."""
        whose = VISIBLE
        if isinstance(reference, OwnedSpec):
            owner = reference.owner
            whose = MINE if owner is None else await self.session.user_id(self.op, owner)
        return await self.session.find(self.op, kind, key_of(reference), whose=whose)

    async def resolve_ids(self, kind: Kind, references: Iterable[Any]) -> set[int]:
        return {(await self.resolve(kind, each)).id for each in references}

    def draft(self, state: Document | None) -> Draft:
        """The template that is stored, or an empty one, with the spec's attributes and labels."""
        draft = Draft(state.template(self.kind.attributes_at) if state else {})
        draft.merge_attributes(self.spec)
        return draft

    def allocate(self, name: str, draft: Draft, *params: object) -> Write:
        text = templates.write({"NAME": [name], **draft.after})
        return self.step("create", "allocate", text, *params, changes=draft.changes, creates=True)

    def update(self, state: Document, draft: Draft) -> Write | None:
        if not (edit := templates.update(draft.before, draft.after)):
            return None
        return self.step("update", "update", state.id, *edit, changes=draft.changes)

    async def hand_over(self, state: Document) -> list[Write]:
        spec, changes, owner, group = self.spec, [], _UNCHANGED, _UNCHANGED
        if spec.owner is not None and await self.owner() != state.number("UID"):
            user = await self.resolve(USER, spec.owner)
            owner, changes = user.id, [Change("owner", state.text("UNAME"), user.name)]
        if spec.group is not None and not refers_to(spec.group, *map(state.text, ("GID", "GNAME"))):
            found = await self.resolve(GROUP, spec.group)
            group = found.id
            changes.append(Change("group", state.text("GNAME"), found.name))
        writes = [self.step("chown", "chown", state.id, owner, group, changes=changes)]
        if spec.name is not None and state.name == await self.first_name(spec.name) != spec.name:
            renaming = [Change("name", state.name, spec.name)]
            writes.append(self.step("rename", "rename", state.id, spec.name, changes=renaming))
        return [write for write in writes if write.changes]

    async def _creation(self) -> Step:
        if self.spec.name is None:
            raise NotFound(f"there is no {self.kind.label} {self.spec.id}")
        for kind, reference in ((USER, self.spec.owner), (GROUP, self.spec.group)):
            if reference is not None:
                await self.resolve(kind, reference)
        return await self.create(await self.first_name(self.spec.name))

    async def _whole_plan(self, state: Document) -> list[Write]:
        # Permissions go last, because they can take away our own right to do the rest.
        writes = [*await self.hand_over(state), *await self.plan(state), self._chmod(state)]
        return [write for write in writes if write]

    def _chmod(self, state: Document) -> Write | None:
        have, want = permissions_of(state), self.spec.permissions
        if want is None or want == have:
            return None
        # Naming an admin bit needs the admin right, even if it stays as it is.
        bits = [
            _UNCHANGED if int(old) & worth == int(new) & worth else int(bool(int(new) & worth))
            for old, new in zip(have, want, strict=True)
            for worth in RIGHTS.values()
        ]
        changes = [Change("permissions", have, want)]
        return self.step("chmod", "chmod", state.id, *bits, changes=changes)
