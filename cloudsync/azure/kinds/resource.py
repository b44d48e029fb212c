"""Reading, writing and deleting any ARM resource. A kind adds its fields and its result."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Bound,
    Judge,
    Lock,
    Operation,
    Options,
    Resource,
    Step,
    now,
    poll,
)
from cloudsync.adapter.errors import OperationFailed, not_empty
from cloudsync.adapter.specs import REMOVE, Change, bears_exactly, with_raw
from cloudsync.azure.documents import Body, dig, has_failed, is_busy, place, provisioning_state
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.locking import locks_for
from cloudsync.azure.kinds.results import vendor_model
from cloudsync.azure.kinds.spec import AzureResult, AzureSpec, id_of
from cloudsync.azure.kinds.tags import edit_tags
from cloudsync.azure.kinds.waiting import wait_out
from cloudsync.azure.kinds.writing import Writer, if_match
from cloudsync.azure.marks import mark_of, mark_on
from cloudsync.azure.operations import Sighting
from cloudsync.azure.recent import REPLICATION_LAG
from cloudsync.azure.session import AzureSession

S = TypeVar("S", bound=AzureSpec)
R = TypeVar("R", bound=AzureResult)

_STUCK_AFTER = 10 * 60


class ArmResource(Bound[S, AzureSession], Resource[Body, R], Generic[S, R]):
    model: ClassVar[str | None] = None
    """The class that `raw` is, in its provider's `azure.mgmt` package."""
    patches: ClassVar[tuple[str, ...]] = ()
    """If given, an update is a PATCH of those of these paths that differ, and not a PUT."""
    listed_in_full: ClassVar[bool] = True
    """Whether a list shows all that its result needs."""
    located_like_its_group: ClassVar[bool] = True
    answers_in_full: ClassVar[bool] = False
    """Whether the reply to a PUT that ends at once is as good as a read."""
    made_in_seconds: ClassVar[bool] = True

    def __init__(self, spec: S, session: AzureSession, op: Operation, options: Options) -> None:
        super().__init__(spec, session, op, options)
        self.id = spec._arm_id().within(session.subscription_id)
        self.writer = Writer(session, op, self.id)
        self.may_interrupt = False
        """Whether to go ahead if other work on it seems stuck, as a delete may be the cure."""
        self._stuck_at: float | None = None
        self._just_written: Body | None = None
        op.concerns(str(self.id))
        session.check_own(self.id.subscription)

    @abstractmethod
    def edit(self, draft: Draft) -> None:
        """Apply the spec's own fields. Location and tags are seen to already."""

    @abstractmethod
    def describe(self, body: Body) -> R: ...

    def references(self) -> Iterable[Any]:
        """What must not change or vanish during a write. `None` and `REMOVE` are skipped."""
        return ()

    async def contents(self, body: Body) -> Sequence[ArmId]:
        """What would be deleted with it."""
        return ()

    async def results(self, bodies: Sequence[Body]) -> Sequence[R]:
        """For a page of a list of its kind."""
        return [self.result(body) for body in bodies]

    @property
    def taggable(self) -> bool:
        return self.id == self.id.top

    @property
    def mark(self) -> str | None:
        """What a create leaves on it."""
        return self.options.stack and mark_of(self.id, self.options.stack)

    def bears_our_mark(self, state: Body) -> bool:
        return bears_exactly(mark_on(state), self.mark or mark_of(self.id, None))

    @property
    def used(self) -> list[ArmId]:
        return [self.id_of(r) for r in self.references() if r is not None and r is not REMOVE]

    async def locks(self, *, deleting: bool) -> list[Lock]:
        if deleting:
            self.session.recent.note_deleting(self.id, self.op)
            self.may_interrupt = True
        return locks_for(self.id, deleting=deleting, using=self.used)

    async def read(self) -> Body | None:
        written, self._just_written = self._just_written, None
        return written or await self.session.wire.read(self.op, self.session.wire.url_of(self.id))

    async def settled(self, state: Body) -> Body | None:
        # A PUT now would cancel the write in progress, whoever sent it.
        if not is_busy(state):
            return state
        found: Body | None = state
        if self.may_interrupt and provisioning_state(state) != "Deleting":
            self._stuck_at = self._stuck_at or now() + _STUCK_AFTER
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._stuck_at):
                while found and is_busy(found):
                    idle = await wait_out(self.session, self.op, self.id, found)
                    found = idle and await self.read()
        return found

    def draft(self, state: Body | None) -> Draft:
        draft = Draft(state, self.session.subscription_id)
        if self.taggable:
            location, tags = self.place_and_tags()
            draft.set("location", "location", location, place, fixed=True)
            edit_tags(draft, tags, self.session.settings.default_tags, self.mark)
        self.edit(draft)
        return draft

    def place_and_tags(self) -> tuple[Any, Any]:
        return getattr(self.spec, "location", None), getattr(self.spec, "tags", None)

    async def next_write(self, state: Body | None) -> Step | None:
        return self.step_to(self.draft(state), state)

    def step_to(self, draft: Draft, state: Body | None) -> Step | None:
        step = partial(Step, look_for=_time_to_land(state))
        put = partial(self._put, draft.body, state)
        if state is None:
            return step("create", put, draft.changes, creates=True, shows_within=REPLICATION_LAG)
        if has_failed(state):
            repair = Change("provisioning_state", provisioning_state(state), "Succeeded")
            return step("repair", put, [*draft.changes, repair], attempts=1)
        send = partial(self.patch, draft, state, self.patches) if self.patches else put
        return step("update", send, draft.changes) if draft.changes else None

    async def next_removal(self, state: Body) -> Step:
        send = partial(self._delete, state)
        step = partial(Step, look_for=_time_to_land(state), shows_within=REPLICATION_LAG)
        return step("delete", send, conclusive=True)

    async def wait_for_late_create(self) -> bool:
        def judge(body: Body | None) -> str | None:
            return "absent" if body is None and self.session.recent.just_created(self.id) else None

        return bool(judge(None) and await poll(self.op, self.read, judge, what="it to show"))

    def watch(
        self, state: Body, judge: Judge[Body | None], *, what: str, last_seen: str | None
    ) -> Awaitable[Body | None] | None:
        if not self.listed_in_full:
            return None
        return self.session.watcher.until(self.op, self.id, judge, what=what, last_seen=last_seen)

    def incarnation(self, state: Body) -> object:
        guids = (dig(state, f"properties.{key}") for key in ("resourceGuid", "vmId", "uniqueId"))
        return next(filter(None, guids), None)

    def result(self, state: Body) -> R:
        raw = partial(vendor_model, self.id.provider, self.model, state)
        return with_raw(self.describe(state), raw)

    async def is_gone(self, listed: ArmId) -> bool:
        """A list can still show what has gone. In doubt it is there."""
        with suppress(OperationFailed):
            wire = self.session.wire
            return (
                bool(listed.api_version) and await wire.read(self.op, wire.url_of(listed)) is None
            )
        return False

    def id_of(self, reference: Any) -> ArmId:
        return id_of(reference).within(self.session.subscription_id)

    async def patch(self, draft: Draft, current: Body, paths: Iterable[str]) -> None:
        patch = Draft(None, self.session.subscription_id)
        for path in paths:
            if draft.get(path) != dig(current, path):
                patch.put(path, draft.get(path))
        await self.writer.send("PATCH", patch.body, headers=if_match(current))

    async def _put(self, body: Body, current: Body | None) -> None:
        await self.writer.make_way()
        if self.located_like_its_group and self.taggable and "location" not in body:
            body["location"] = await self.writer.default_location()
        condition = {"If-None-Match": "*"} if current is None else if_match(current)
        answer = await self.writer.send(
            "PUT",
            body,
            headers=condition if self.id.path else {},
            creates=(self.id,) if current is None else (),
            brief=current is None and self.made_in_seconds and self.id is self.id.top,
        )
        # A child's next read may be one of its parent, which would leave this to go stale.
        in_full = self.answers_in_full or (isinstance(answer, Sighting) and self.id is self.id.top)
        if in_full and answer and "id" in answer.body:
            self._just_written = answer.body

    async def _delete(self, current: Body) -> None:
        await self.writer.make_way()
        if not self.options.cascade and (contents := await self.contents(current)):
            for id in contents:
                self.writer.let_go_first(id)
            raise not_empty([id.label for id in contents])
        await self.writer.delete(current)


def _time_to_land(state: Body | None) -> float:
    """Only `If-Match` makes a late write harmless. A late create could undo a delete."""
    return 0 if state and if_match(state) else LATE_LANDING
