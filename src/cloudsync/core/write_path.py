"""The one path of every write: lock, read, compare, write, and read again until nothing differs.

No write is ever simply resent. After success, refusal or silence alike, the next one is worked
out from a fresh read. That single rule confirms effects, settles lost replies, reapplies a
change after a conflict, and lets a rerun finish what a crash began.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cloudsync.core.errors import CloudsyncError, NotFound, OperationFailed, OutcomeUnknown
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.pacing import poll_gap
from cloudsync.core.progress import now
from cloudsync.core.resource import LookAgain, Resource, State, Step, StepAside, Target
from cloudsync.core.results import Change, Result
from cloudsync.core.retry import Retrier
from cloudsync.core.session import Session

R = TypeVar("R", bound=Result)


async def get(session: Session, op: Operation, resource: Resource[Any, R]) -> R | None:
    state = await resource.read()
    return None if state is None else resource.result(state)


async def ensure(session: Session, op: Operation, resource: Resource[Any, R]) -> R:
    run = await converge(session, op, resource)
    if run.state is None:
        raise NotFound("it does not exist")
    result = resource.result(await resource.ready(run.state))
    return result.model_copy(update={"created": run.created, "changes": tuple(run.changes)})


async def delete(session: Session, op: Operation, resource: Resource[Any, R]) -> bool:
    targeted = None

    async def next_removal(state: Any) -> Step | None:
        nonlocal targeted
        if state is None or (run.wrote and resource.incarnation(state) != targeted):
            return None
        targeted = resource.incarnation(state)
        return await resource.next_removal(state)

    run = Run(session, op, resource, next_removal)
    await run.finish(deleting=True)
    if not run.wrote and await resource.wait_for_late_create():
        await run.finish(deleting=True)
    return run.wrote


async def converge(session: Session, op: Operation, target: Target[State]) -> "Run[State]":
    run = Run(session, op, target, target.next_write)
    await run.finish(deleting=False)
    return run


@dataclass
class _Sent:
    """The last time that a step reached the cloud, or may have."""

    at: float
    successes: int
    lost: CloudsyncError | None


@dataclass
class Run(Generic[State]):
    session: Session
    op: Operation
    target: Target[State]
    choose: Callable[[State | None], Awaitable[Step | None]]
    state: State | None = None
    created: bool = False
    changes: list[Change] = field(default_factory=list)
    _sent: dict[tuple[str, ...], _Sent] = field(default_factory=dict)

    @property
    def wrote(self) -> bool:
        return bool(self._sent)

    async def finish(self, *, deleting: bool) -> None:
        locks = await self.target.locks(deleting=deleting)
        while True:
            holding = self.session.runtime.locks._holding(locks, self.op)
            try:
                await holding.acquire()
                await self._write_until_done()
                self.op.settle()
                return
            except StepAside as aside:
                wait = aside.wait
            finally:
                holding.release()
            self.op.settle()
            await wait()

    async def _write_until_done(self) -> None:
        retrier = Retrier(self.op, self.session.watch_blocker)
        while True:
            found = await self.target.read()
            self.state = None if found is None else await self.target.settled(found)
            step = await self.choose(self.state)
            if step is None:
                return
            if sent := self._sent.get(_key(step)):
                if await self._may_yet_show(step, sent):
                    continue
                if step.conclusive and sent.successes:
                    return
                _check_resend(step, sent)
            if not (sent and sent.lost):
                self.op.settle()
            if failure := await self._send(step):
                await retrier.recover(failure)
            else:
                retrier = Retrier(self.op, self.session.watch_blocker)

    async def _may_yet_show(self, step: Step, sent: _Sent) -> bool:
        """Pause if it is too early to say that a step which was sent has had no effect."""
        waited = now() - sent.at
        if waited >= (step.look_for if sent.lost else step.shows_within):
            return False
        with self.op.waiting("working", f"the effect of '{step.name}' to show"):
            await asyncio.sleep(poll_gap(self.op.policy, waited))
        return True

    async def _send(self, step: Step) -> Failure | None:
        try:
            with self.op.step(step.name, _key(step)[1:]):
                await step.send()
        except LookAgain:
            return None
        except Failure as failure:
            if failure.verdict is Verdict.UNKNOWN:
                self._record(step, lost=failure.error)
            elif failure.verdict is Verdict.ABSENT and not step.creates:
                # Someone deleted it since our read. The next read decides what that means.
                return Failure(Verdict.CONFLICT, failure.error, patience=10)
            elif failure.verdict is Verdict.FATAL and step.look_for and self._was_lost(step):
                # What refused it may be the first request, which landed where we cannot see yet.
                return Failure(Verdict.CONFLICT, failure.error, patience=step.shows_within)
            return failure
        self._record(step, lost=None)
        return None

    def _was_lost(self, step: Step) -> bool:
        return _key(step) in self._sent and self._sent[_key(step)].lost is not None

    def _record(self, step: Step, *, lost: CloudsyncError | None) -> None:
        earlier = self._sent.get(_key(step))
        successes = (earlier.successes if earlier else 0) + (lost is None)
        self._sent[_key(step)] = _Sent(now(), successes, lost)
        self.created |= step.creates
        known = {change.field for change in self.changes}
        self.changes += [change for change in step.changes if change.field not in known]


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
    return step.name, *(change.field for change in step.changes)
