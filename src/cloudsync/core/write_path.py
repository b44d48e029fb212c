"""The one path of every write: lock, read, compare, write, and read again until nothing differs.

No write is ever simply resent. After success, refusal or silence alike, the next one is worked
out from a fresh read. That single rule confirms effects, settles lost replies, reapplies a
change after a conflict, and lets a rerun finish what a crash began.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from cloudsync.core.batching import Member, Seat
from cloudsync.core.errors import (
    CloudsyncError,
    LockLost,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.leading import Leader
from cloudsync.core.operation import Operation
from cloudsync.core.pacing import poll_gap
from cloudsync.core.progress import now
from cloudsync.core.resource import LookAgain, Options, Resource, State, Step, StepAside, Target
from cloudsync.core.results import Change, Result
from cloudsync.core.retry import Retrier
from cloudsync.core.session import Session
from cloudsync.locks.holding import confirm_locks
from cloudsync.locks.keys import Lock

R = TypeVar("R", bound=Result)


async def ensure(
    session: Session,
    op: Operation,
    resource: Resource[Any, R],
    options: Options | None = None,
    vet: Callable[[Any], None] | None = None,
) -> R:
    """`vet` sees each state under the lock, and raises if the call must not go on."""
    run = Run(session, op, resource, partial(_permitted_write, options or Options(), vet))
    await run.finish(deleting=False, batched=True)
    if run.state is None:
        raise NotFound("it does not exist")
    result = resource.result(await resource.ready(run.state))
    return result.model_copy(update={"created": run.created, "changes": tuple(run.changes)})


async def _permitted_write(
    options: Options, vet: Callable[[Any], None] | None, run: "Run[Any]", state: Any
) -> Step | None:
    if vet:
        vet(state)
    if step := await run.target.next_write(state):
        options.permit(step.changes)
    return step


async def delete(
    session: Session,
    op: Operation,
    resource: Resource[Any, R],
    only_if: Callable[[Any], bool] = lambda state: True,
) -> bool:
    targeted, gone = None, False

    async def next_removal(run: Run[Any], state: Any) -> Step | None:
        nonlocal targeted, gone
        # Not every kind can be told from its successor. What follows an absence is another's.
        gone |= run.wrote and state is None
        if gone or state is None or (run.wrote and resource.incarnation(state) != targeted):
            return None
        if not (run.wrote or only_if(state)):
            return None
        targeted = resource.incarnation(state)
        try:
            return await resource.next_removal(state)
        except NotFound:  # It may have gone since the read, while we asked what it holds.
            if await resource.read() is not None:
                raise
        gone = run.wrote
        return None

    run = Run(session, op, resource, next_removal)
    await run.finish(deleting=True)
    if not run.wrote and await resource.wait_for_late_create():
        await run.finish(deleting=True)
    return run.wrote


async def converge(session: Session, op: Operation, target: Target[State]) -> "Run[State]":
    run = Run(session, op, target, lambda run, state: run.target.next_write(state))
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
        return None if run.succeeded else await choose(state)

    run = Run(session, op, target, once)
    await run.finish(deleting=False)
    return run.state


@dataclass
class _Sent:
    """The last time that a step reached the cloud, or may have."""

    at: float
    successes: int
    lost: CloudsyncError | None
    over: bool
    refused_at: float | None = None
    """When the cloud first refused it for good, after it was lost."""

    def too_recent_for(self, step: Step, read_at: float) -> bool:
        """Whether a read that began then is too early to show that it has had no effect."""
        if self.refused_at is not None:
            return read_at - self.refused_at < step.shows_within
        if not self.lost:
            return read_at - self.at < step.shows_within
        return not self.over and read_at - self.at < step.look_for


@dataclass
class Run(Generic[State]):
    session: Session
    op: Operation
    target: Target[State]
    choose: Callable[["Run[State]", State | None], Awaitable[Step | None]]
    """It is given the run. To close over it would make a cycle that outlives the call."""
    state: State | None = None
    created: bool = False
    changes: list[Change] = field(default_factory=list)
    _sent: dict[tuple[str, ...], _Sent] = field(default_factory=dict)
    _retrier: Retrier | None = None
    _may_land_until: float = -math.inf

    @property
    def wrote(self) -> bool:
        return bool(self._sent)

    @property
    def succeeded(self) -> bool:
        return any(sent.successes for sent in self._sent.values())

    async def finish(self, *, deleting: bool, batched: bool = False) -> None:
        locks = await self.target.locks(deleting=deleting)
        if batched and isinstance(self.target, Member) and self.target.batch_key is not None:
            async with self.session.seats.take(self, self.target, locks) as seat:
                await self._take_turns(locks, seat)
        else:
            await self._take_turns(locks, None)
        self.op.settle()

    def may_send(self, step: Step, read_at: float) -> bool:
        """For a leader to ask. In case of doubt the answer is no, and it decides in its turn."""
        if not (sent := self._sent.get(_key(step))):
            return True
        allowed = step.repeatable and sent.successes < step.attempts
        return allowed and not sent.too_recent_for(step, read_at)

    async def _take_turns(self, locks: Sequence[Lock], seat: Seat | None) -> None:
        while True:
            holding = self.session.runtime.locks._holding(locks, self.op)
            try:
                await holding.acquire()
                if seat is None:
                    await self._write_until_done(None)
                elif not seat.served:
                    with ExitStack() as riders_locks:
                        await self._write_until_done(Leader(seat, riders_locks))
                return
            except StepAside as aside:
                wait = aside.wait
            finally:
                holding.release()
            self.op.settle()
            await wait()

    async def _write_until_done(self, leader: Leader | None) -> None:
        while True:
            read_at = now()
            if not (leader and await leader.look()):
                found = await self.target.read()
                self.state = None if found is None else await self.target.settled(found)
            step = await self.choose(self, self.state)
            moves_on = step is None or _key(step) not in self._sent
            if moves_on and await self._outwait_doubt():
                continue
            if step is None:
                return
            if sent := self._sent.get(_key(step)):
                if sent.too_recent_for(step, read_at):
                    self._doubt(step)
                    with self.op.waiting("working", f"the effect of '{step.name}' to show"):
                        await asyncio.sleep(poll_gap(self.op.policy, now() - sent.at))
                    continue
                if step.conclusive and sent.successes:
                    return
                _check_resend(step, sent)
            if not (sent and sent.lost):
                self.op.settle()
            await confirm_locks()
            if leader and leader.has_new_company:
                continue
            try:
                if failure := await self._send(step, leader):
                    if self._retrier:
                        self._doubt(step)
                    await self._recover(failure, leader)
                    continue
            except CloudsyncError as error:
                if not (leader and leader.riders) or isinstance(error, LockLost):
                    raise
                leader.failed(error)
            self._retrier = None

    def _doubt(self, step: Step) -> None:
        """An effect that shows late, or after an earlier try, may not be this lost write's.

        That could then land after we have let go, and undo what the next holder does.
        """
        if (sent := self._sent.get(_key(step))) and sent.lost and not sent.over:
            self._may_land_until = sent.at + step.look_for

    async def _outwait_doubt(self) -> bool:
        """Whether it had to wait, so that the last read is out of date."""
        left, self._may_land_until = self._may_land_until - now(), -math.inf
        if left > 0:
            with self.op.waiting("working", "a lost write that may yet land"):
                await asyncio.sleep(left)
        return left > 0

    async def _recover(self, failure: Failure, leader: Leader | None) -> None:
        self._retrier = self._retrier or Retrier(self.op, self.session.watch_blocker)
        if failure.step_aside and not (leader and leader.riders):
            raise StepAside(partial(self._retrier.recover, failure))
        if not (failure.step_aside and leader and leader.single_out(failure.error)):
            await self._retrier.recover(failure)

    async def _send(self, step: Step, leader: Leader | None) -> Failure | None:
        try:
            with self.op.step(step.name, step.fields):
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
            if failure.verdict is Verdict.FATAL and (lost := self._may_be_in_the_way(step)):
                # Look until it would have shown. One more try then gets the final answer.
                lost.refused_at = now()
                return None
            return failure
        return None

    def _record_all(
        self, step: Step, leader: Leader | None, failure: Failure | CloudsyncError | None
    ) -> None:
        """Note how a write ended, for everyone in it, even if their callers have left."""
        if isinstance(failure, CloudsyncError):
            failure = Failure(Verdict.FATAL, failure)
        verdict = failure.verdict if failure else None
        # A write that was accepted and then failed can leave a broken resource behind.
        began = self.op.accepted and verdict is not Verdict.CONFLICT
        carried = [(seat.run, seat.step) for seat in leader.departed if seat.step] if leader else []
        for run, its_step in [(self, step), *carried]:
            if verdict in (None, Verdict.UNKNOWN):
                run._record(its_step, failure)
            elif began:
                run.created |= its_step.creates
            elif run is not self:
                run.op.not_carried()
            run.op.created |= run.created
            if its_step.creates:
                run.op.surely_created |= began or verdict is None
                run.op.lost_its_create = verdict is Verdict.UNKNOWN

    def _may_be_in_the_way(self, step: Step) -> _Sent | None:
        """A lost try of this step, if it may have landed where reads cannot see it yet."""
        sent = self._sent.get(_key(step))
        unseen = sent and sent.lost and sent.refused_at is None
        return sent if unseen and step.look_for and step.shows_within else None

    def _record(self, step: Step, lost: Failure | None) -> None:
        earlier = self._sent.get(_key(step))
        successes = (earlier.successes if earlier else 0) + (lost is None)
        error, over = (lost.error, lost.over) if lost else (None, False)
        self._sent[_key(step)] = _Sent(now(), successes, error, over)
        self.created |= step.creates
        known = {change.field for change in self.changes}
        self.changes += [each._fit_to_show() for each in step.changes if each.field not in known]


def _check_resend(step: Step, sent: _Sent) -> None:
    if sent.lost and not step.repeatable:
        raise OutcomeUnknown(
            f"'{step.name}' may or may not have happened, and it is not safe to send again: "
            f"{sent.lost.message}"
        )
    if sent.successes >= step.attempts:
        differences = "; ".join(map(str, step.changes)) or "nothing changed"
        raise OperationFailed(
            f"the cloud accepted '{step.name}', but it is still needed ({differences})"
        )


def _key(step: Step) -> tuple[str, ...]:
    return step.name, *step.fields
