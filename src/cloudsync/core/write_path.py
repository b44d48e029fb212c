"""The one path of every write: lock, read, compare, write, and read again until nothing differs.

No write is ever simply resent. After success, refusal or silence alike, the next one is worked
out from a fresh read. That single rule confirms effects, settles lost replies, reapplies a
change after a conflict, and lets a rerun finish what a crash began.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cloudsync.core.errors import CloudsyncError, NotFound, OperationFailed, OutcomeUnknown
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.pacing import poll_gap
from cloudsync.core.progress import now
from cloudsync.core.resource import LookAgain, Resource, State, Step, Target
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
    async def next_removal(state: Any) -> Step | None:
        return None if state is None else await resource.next_removal(state)

    run = Run(session, op, resource, next_removal)
    async with _locked(session, op, resource, deleting=True):
        await run.finish()
    return run.wrote


async def converge(session: Session, op: Operation, target: Target[State]) -> "Run[State]":
    run = Run(session, op, target, target.next_write)
    async with _locked(session, op, target, deleting=False):
        await run.finish()
    return run


@asynccontextmanager
async def _locked(
    session: Session, op: Operation, target: Target[Any], *, deleting: bool
) -> AsyncIterator[None]:
    holding = session.runtime.locks._holding(await target.locks(deleting=deleting), op)
    try:
        await holding.acquire()
        yield
    finally:
        holding.release()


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

    async def finish(self) -> None:
        retrier = Retrier(self.op, self.session.watch_blocker)
        while True:
            found = await self.target.read()
            self.state = None if found is None else await self.target.settled(found)
            step = await self.choose(self.state)
            if step is None:
                return
            if await self._may_yet_show(step):
                continue
            if failure := await self._send(step):
                await retrier.recover(failure)
            else:
                retrier = Retrier(self.op, self.session.watch_blocker)

    async def _may_yet_show(self, step: Step) -> bool:
        """For a step that is still needed though it was sent: pause, raise, or allow another."""
        if not (sent := self._sent.get(_key(step))):
            return False
        waited = now() - sent.at
        if waited < (step.look_for if sent.lost else step.shows_within):
            with self.op.waiting("working", f"the effect of '{step.name}' to show"):
                await asyncio.sleep(poll_gap(self.op.policy, waited))
            return True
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
        return False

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


def _key(step: Step) -> tuple[str, ...]:
    return step.name, *(change.field for change in step.changes)
