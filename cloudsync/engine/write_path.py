"""The one path of every write: lock, read, compare, write, and read again until nothing differs.

No write is ever simply resent. After success, refusal or silence alike, the next one is worked
out from a fresh read. That single rule confirms effects, settles lost replies, reapplies a
change after a conflict, and lets a rerun finish what a crash began.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from cloudsync.engine.batching import Leader, Member, QueuedWrite
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import LookAgain, Options, ResourcePlan, Step, StepAside, changes_in
from cloudsync.engine.resource import Resource, State, Target, plan_for
from cloudsync.engine.retry import Retrier
from cloudsync.engine.session import Session
from cloudsync.engine.writes import Fate, Write, Writes
from cloudsync.foundation.errors import (
    CloudsyncError,
    LockLost,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.foundation.pacing import LATE_LANDING, poll_gap
from cloudsync.foundation.progress import TIMER_SLACK, now
from cloudsync.http.failures import Failure, Verdict
from cloudsync.locks.holding import WriteInFlight, confirm_locks
from cloudsync.locks.keys import Lock
from cloudsync.locks.registry import new_holding
from cloudsync.specs.record import Record, parse_record
from cloudsync.specs.refusals import protected
from cloudsync.specs.results import Result

R = TypeVar("R", bound=Result)
Vet = Callable[[Any, ResourcePlan], None]


async def ensure(
    session: Session,
    op: Operation,
    resource: Resource[Any, R],
    options: Options | None = None,
    vet: Vet | None = None,
    vet_state: Callable[[Any], None] | None = None,
) -> R:
    """`vet` sees each state and its plan under the lock, and raises if the call must not go on.

    `vet_state` sees the state before it is planned from.
    """
    await resource.wait_for_turn()
    run = Run(session, op, resource, _PermittedWrite(options or Options(), vet, vet_state))
    await run.finish(deleting=False, batched=True)
    if run.state is None:
        raise NotFound("it does not exist")
    earlier = len(op.writes.sent)
    result = resource.result(await resource.ready(run.state))
    changes = run.writes.changes
    if not run.wrote:  # The wait may have finished what an earlier call began.
        changes = changes_in(op.writes.sent[earlier:])
    return result.model_copy(update={"created": run.writes.may_have_created, "changes": changes})


@dataclass(slots=True)
class _PermittedWrite:
    """One object where a `partial` is three, for when thousands of calls are waiting."""

    options: Options
    vet: Vet | None = None
    vet_state: Callable[[Any], None] | None = None

    async def __call__(self, run: "Run[Any]", state: Any) -> Step | None:
        if self.vet_state:
            self.vet_state(state)
        plan = await plan_for(run.target, state, self.options)
        if self.vet:
            self.vet(state, plan)
        return plan.next_step()


async def delete(
    session: Session,
    op: Operation,
    resource: Resource[Any, R],
    only_if: Callable[[Any], Awaitable[bool]] | None = None,
) -> bool:
    targeted, gone = None, False

    async def next_removal(run: Run[Any], state: Any) -> Step | None:
        nonlocal targeted, gone
        # Not every kind can be told from its successor. What follows an absence is another's.
        gone |= run.wrote and state is None
        if state is None:
            return await resource.next_leftover()
        if gone or (run.wrote and resource.incarnation(state) != targeted):
            return None
        if not run.wrote:
            if only_if and not await only_if(state):
                return None
            if await resource.is_protected(state):
                raise protected()
        targeted = resource.incarnation(state)
        try:
            return await resource.next_removal(state)
        except NotFound:  # It may have gone since the read, while we asked what it holds.
            if await resource.read() is not None:
                raise
        gone = run.wrote
        return None

    run = Run(session, op, resource, next_removal)
    await run.finish(
        deleting=True, batched=isinstance(resource, Member) and resource.batches_deletes
    )
    if not run.wrote and await resource.wait_for_late_create():
        await run.finish(deleting=True)
    return run.wrote


async def amend_record(
    session: Session, op: Operation, resource: Resource[Any, R], edit: Callable[[Record], Record]
) -> None:
    """Change nothing but its record, if it has one."""

    async def choose(run: Run[Any], state: Any) -> Step | None:
        if state is None or not (old := parse_record(resource.record_on(state))):
            return None
        new = edit(old).within(max(resource.room_for_record(state), len(str(old))))
        return resource.record_step(state, str(new), claiming=False) if new and new != old else None

    await Run(session, op, resource, choose).finish(deleting=False)


async def converge(session: Session, op: Operation, target: Target[State]) -> "Run[State]":
    """For a write that a verb or another write calls for, and so needs no consent of its own."""
    allowed = Options(allow_restart=True, allow_data_loss=True)
    run = Run(session, op, target, _PermittedWrite(allowed))
    await run.finish(deleting=False, batched=True)
    return run


async def perform(
    session: Session,
    op: Operation,
    target: Target[State],
    choose: Callable[[State | None], Awaitable[Step | None]],
) -> State | None:
    """One action that leaves no trace to look for, such as a reboot. Returns the state after it.

    If its reply is lost, it is sent again only if its step is `repeatable`.
    """

    async def once(run: Run[State], state: State | None) -> Step | None:
        return None if run.writes.successes() else await choose(state)

    run = Run(session, op, target, once)
    await run.finish(deleting=False)
    return run.state


@dataclass
class Run(Generic[State]):
    session: Session
    op: Operation
    target: Target[State]
    choose: Callable[["Run[State]", State | None], Awaitable[Step | None]]
    """It is given the run. To close over it would make a cycle that outlives the call."""
    state: State | None = None
    writes: Writes = field(init=False)
    _retrier: Retrier | None = None

    def __post_init__(self) -> None:
        self.writes = Writes(self.op.writes)

    @property
    def wrote(self) -> bool:
        return bool(self.writes.sent)

    async def finish(self, *, deleting: bool, batched: bool = False) -> None:
        locks = await self.target.locks(deleting=deleting)
        if batched and isinstance(self.target, Member) and self.target.batch_key is not None:
            async with self.session.queues.take(self, self.target, locks) as queued:
                await self._lock_and_write(locks, queued)
        else:
            await self._lock_and_write(locks, None)
        self.op.settle()

    def may_send(self, step: Step, read_at: float) -> bool:
        """For a batch's leader. If unsure it is no, and the call decides once it has the lock."""
        if not (sent := self.writes.last_try(step)):
            return True
        allowed = step.repeatable and self.writes.successes(step) < step.attempts
        return allowed and not sent.too_recent_for(step, read_at)

    async def _lock_and_write(self, locks: Sequence[Lock], queued: QueuedWrite | None) -> None:
        while True:
            holding = new_holding(self.session.runtime.locks, locks, self.op)
            try:
                await holding.acquire()
                if queued is None:
                    await self._write_with_traces(None)
                elif not queued.finished:
                    with ExitStack() as batch_locks:
                        await self._write_with_traces(Leader(queued, batch_locks))
                return
            except StepAside as aside:
                wait = aside.wait
            finally:
                holding.release()
            self.op.settle()
            await wait()

    async def _write_with_traces(self, leader: Leader | None) -> None:
        in_flight = WriteInFlight()
        try:
            await self._write_until_done(leader, in_flight)
        except BaseException as error:
            # A caller cannot stop a write that was sent, but closing the client or the loop can.
            in_flight.end(abandoned=self.op.left_a_write and not isinstance(error, Exception))
            raise
        in_flight.end()

    async def _write_until_done(self, leader: Leader | None, in_flight: WriteInFlight) -> None:
        while True:
            read_at = now()
            if not (leader and await leader.look()):
                found = await self.target.read()
                self.state = None if found is None else await self.target.settled(found)
            step = await self.choose(self, self.state)
            sent = step and self.writes.last_try(step)
            if step and not sent:
                self.writes.doubt_those_repeated_by(step)
            if not sent and await self._outwait_lost_write():
                continue
            if step is None:
                return
            if sent:
                if sent.too_recent_for(step, read_at):
                    # An effect that shows this late may be another's, with ours still to land.
                    self.writes.doubt(step, step.look_for)
                    with self.op.waiting("working", f"the effect of '{step.name}' to show"):
                        await asyncio.sleep(poll_gap(self.op.policy, now() - sent.at))
                    continue
                successes = self.writes.successes(step)
                if step.conclusive and successes:
                    return
                _check_resend(step, sent, successes)
            if not (sent and sent.fate is Fate.LOST):
                self.op.settle()
                in_flight.end()
            if step.look_for or not step.repeatable:  # A version check stops any other.
                in_flight.trace()
                for other in leader.batched if leader else ():
                    other.context.run(in_flight.trace)
            await confirm_locks()
            if leader and leader.has_new_arrivals:
                continue
            try:
                if failure := await self._send(step, leader):
                    # An effect that shows next may be an earlier try's, or that of another machine
                    # with the same create. Ours could then land late, and undo a delete.
                    if self._retrier or step.creates:
                        self.writes.doubt(step, step.look_for)
                    await self._recover(failure, leader)
                    continue
            except CloudsyncError as error:
                if not (leader and leader.batched) or isinstance(error, LockLost):
                    raise
                leader.failed(error)
            self._retrier = None

    async def _outwait_lost_write(self) -> bool:
        """Whether it had to wait, so that the last read is out of date."""
        left = self.writes.in_doubt_until - now()
        if waits := left > TIMER_SLACK:
            with self.op.waiting("working", "a lost write that may yet land"):
                await asyncio.sleep(left)
        return waits

    async def _is_final(self, refused: Step) -> bool:
        """Whether a refusal is the last word on a step, of which an earlier try may be lost."""
        if lost := self.writes.unseen_try(refused):
            # It may be what is in the way. Look until it would have shown, and then ask once more.
            lost.refused_at = now()
            return False
        # A refusal leaves the version as it was, so a lost try can land once its cause is gone.
        self.writes.doubt(refused, LATE_LANDING)
        return not await self._outwait_lost_write()

    async def _recover(self, failure: Failure, leader: Leader | None) -> None:
        self._retrier = self._retrier or Retrier(self.op, self.session.watch_blocker)
        if failure.step_aside and not (leader and leader.batched):
            raise StepAside(partial(self._retrier.recover, failure))
        if not (failure.step_aside and leader and leader.single_out(failure.error)):
            await self._retrier.recover(failure)

    async def _send(self, step: Step, leader: Leader | None) -> Failure | None:
        try:
            with self.op.step(step, leader.commit if leader and leader.batched else None):
                try:
                    await (leader.send(step) if leader else step.send())
                except (Failure, CloudsyncError) as failure:
                    self._record_all(step, leader, failure)
                    raise
                self._record_all(step, leader, None)
        except LookAgain:
            return None
        except Failure as failure:
            if failure.verdict is Verdict.ABSENT and not step.creates:
                # Someone deleted it since our read. The next read decides what that means.
                return Failure(Verdict.CONFLICT, failure.error, patience=10)
            if failure.verdict is Verdict.FATAL and not await self._is_final(step):
                return None
            return failure
        return None

    def _record_all(
        self, step: Step, leader: Leader | None, failure: Failure | CloudsyncError | None
    ) -> None:
        """Note how a write ended, for everyone in it, even if their callers have left."""
        if isinstance(failure, CloudsyncError):
            failure = Failure(Verdict.FATAL, failure)
        self.writes.add(step, failure, accepted=self.op.accepted)
        for queued in leader.sent if leader else ():
            assert queued.step
            if (
                queued.run.writes.add(queued.step, failure, accepted=self.op.accepted)
                is Fate.REFUSED
            ):
                queued.run.op.batch_refused()


def _check_resend(step: Step, sent: Write, successes: int) -> None:
    if sent.error and not step.repeatable:
        raise OutcomeUnknown(
            f"'{step.name}' may or may not have happened, and it is not safe to send again: "
            f"{sent.error.message}"
        )
    if successes >= step.attempts:
        differences = "; ".join(map(str, step.changes)) or "nothing changed"
        raise OperationFailed(
            f"the cloud accepted '{step.name}', but it is still needed ({differences})"
        )
