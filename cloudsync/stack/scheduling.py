"""Running a graph of jobs: all that is ready at once, and short writes before long ones.

Each job is one call on its client from the start of the run, so `explain()` and events show what
it waits for before its turn too. Its own timeout starts with its turn.
"""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cloudsync.engine.client import READ_TIMEOUT, WRITE_TIMEOUT, call_on
from cloudsync.engine.following import looking_around
from cloudsync.engine.operation import Operation, Skipped
from cloudsync.foundation.errors import (
    CloudsyncError,
    DeadlineExceeded,
    LockOrderError,
    OutcomeUnknown,
    cause_of,
)
from cloudsync.foundation.explanation import Wait
from cloudsync.foundation.progress import now
from cloudsync.locks.caller_hold import CallerHold
from cloudsync.locks.keys import Key, Lock, Rank
from cloudsync.locks.registry import LockRegistry, place_of
from cloudsync.specs.results import Result
from cloudsync.stack.graph import Node
from cloudsync.stack.outcomes import UNFINISHED, Outcome, Status

# A long write lets short ones go first, but not if they turn out to be long themselves.
_COURTESY = 5 * 60


class Done(NamedTuple):
    status: Status
    result: Result | None = None
    reason: str | None = None
    foreign: bool = False


@dataclass(eq=False)
class Job:
    node: Node
    verb: str
    act: Callable[[Any, Operation], Awaitable[Done]] | None
    """`None` for a milestone, which only waits, and is no part of the result."""
    timeout: float
    needs: list["Job"] = field(default_factory=list)
    only_looks: bool = False
    outcome: Outcome | None = None
    op: Operation | None = None
    begun: bool = False
    has_slot: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)
    when_over: list[Callable[["Job"], None]] = field(default_factory=list)

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.status not in UNFINISHED


def upstream_of(jobs: Iterable[Job]) -> set[Job]:
    """They themselves, and all that they wait for, directly or not."""
    pending = list(found := set(jobs))
    while pending:
        new = set(pending.pop().needs) - found
        found |= new
        pending += new
    return found


class Schedule:
    def __init__(self, *, limit: int | None, timeout: float) -> None:
        self._slots = asyncio.Semaphore(limit) if limit else None
        self.limit = limit
        self._started = now()
        self._deadline = now() + timeout
        self._causes: dict[Job, Job] = {}
        self.attempt: Callable[[Job, Any, Operation], Awaitable[Done]] | None = None
        """What carries out each job's `act`, if that may need more than one try."""

    @property
    def time_left(self) -> float:
        return max(0, self._deadline - now())

    @property
    def time_to_read(self) -> float:
        return READ_TIMEOUT if self._deadline == math.inf else self.time_left

    async def run(self, jobs: Sequence[Job]) -> None:
        """Give each job an outcome, even if cancelled. Each must come after those it needs."""
        jobs = [job for job in jobs if job.outcome is None]
        ahead = _short_writes_ahead(jobs)
        try:
            async with asyncio.TaskGroup() as group:
                for job in jobs:
                    group.create_task(self._run(job, ahead.get(job, ())), name="cloudsync: stack")
        finally:
            self.call_off(jobs, "the run was cancelled")

    def call_off(self, jobs: Iterable[Job], reason: str) -> None:
        for job in jobs:
            if job.outcome is None:
                self._conclude(job, self._interrupted(job, reason))

    def refuse(self, job: Job, error: CloudsyncError) -> None:
        """For what is known to fail before its turn."""
        self._conclude(job, Done("failed", reason=_reason(error)), error)

    async def stand_aside(self, job: Job, op: Operation, until: Awaitable[object]) -> None:
        """Wait in the middle of a job without using up the limit. Its timeout then starts anew."""
        self._free_slot(job)
        op.allow(math.inf)
        await until
        await self._take_slot(job, op)
        op.allow(job.timeout)

    async def _run(self, job: Job, ahead: Iterable[Job]) -> None:
        if (act := job.act) is None:
            for need in job.needs:
                await need.over.wait()
            held_up = any(self._holds_up(need, job) for need in job.needs)
            self._conclude(job, Done("skipped" if held_up else "absent"))
            return

        async def work(session: Any, op: Operation) -> Done:
            job.op = op
            op.tally_waits()
            await self._wait_for_turn(job, op, ahead)
            job.begun = True
            op.allow(job.timeout)
            done = await (self.attempt(job, session, op) if self.attempt else act(session, op))
            return done._replace(result=op.fit_to_show(done.result))

        try:
            name = f"{job.verb} {job.node.label}"
            specs = [each.spec for each in (job.node, *job.node.uses)]
            with looking_around(job.only_looks):
                done = await call_on(job.node.client, name, work, self.time_left, given=specs)
            self._conclude(job, done)
        except Skipped as skipped:
            self._conclude(job, Done("skipped", reason=skipped.message))
        except DeadlineExceeded as error:
            self._conclude(job, self._interrupted(job, _reason(error)), error)
        except Exception as error:
            status: Status = "unknown" if isinstance(error, OutcomeUnknown) else "failed"
            self._conclude(job, Done(status, reason=_reason(error)), error)
        finally:
            self._free_slot(job)

    def _free_slot(self, job: Job) -> None:
        if job.has_slot and self._slots:
            self._slots.release()
        job.has_slot = False

    async def _wait_for_turn(self, job: Job, op: Operation, ahead: Iterable[Job]) -> None:
        for need in job.needs:
            await _wait_for(op, need, need.node.label)
            if cause := self._holds_up(need, job):
                how = (
                    "failed"
                    if cause.outcome and cause.outcome.status == "failed"
                    else "is not done"
                )
                raise Skipped(f"it comes after {cause.node.label}, which {how}")
        with suppress(TimeoutError):
            async with asyncio.timeout(_COURTESY if ahead else None):
                for other in ahead:
                    await _wait_for(op, other, f"{other.node.label}, which it would block")
        await self._take_slot(job, op)

    async def _take_slot(self, job: Job, op: Operation) -> None:
        if self._slots and self._slots.locked():
            with op.waiting("blocked", f"room under the stack's limit of {self.limit}"):
                await self._slots.acquire()
        elif self._slots:
            await self._slots.acquire()
        job.has_slot = True

    def _holds_up(self, need: Job, job: Job) -> Job | None:
        """The job at the root of it, if `need` has not finished."""
        if not (need.outcome and need.outcome.status in UNFINISHED):
            return None
        return self._causes.setdefault(job, self._causes.get(need, need))

    def _interrupted(self, job: Job, reason: str) -> Done:
        writing = job.op is not None and job.op.abandoned
        return Done("unknown" if writing else "failed" if job.begun else "skipped", reason=reason)

    def _conclude(self, job: Job, done: Done, error: Exception | None = None) -> None:
        job.outcome = Outcome(
            name=job.node.label,
            spec=job.node.spec,
            status=done.status,
            reason=done.reason,
            error=error,
            result=done.result,
            _foreign=done.foreign,
            seconds=now() - self._started,
            waits=_waits_of(job.op) if job.op else (),
        )
        job.op = None
        job.over.set()
        while job.when_over:
            job.when_over.pop()(job)


async def _wait_for(op: Operation, other: Job, what: str) -> None:
    if not other.over.is_set():
        with op.waiting("blocked", what, behind=lambda: filter(None, [other.op])):
            await other.over.wait()


def _short_writes_ahead(jobs: Sequence[Job]) -> dict[Job, list[Job]]:
    """For each long write, those that it would block, unless they come after a long one anyway."""
    long = {job: keys for job in jobs if (keys := list(job.node.support.occupies(job.node.spec)))}
    late, touching = set(long), defaultdict[Hashable, list[Job]](list)
    for job in jobs if long else ():
        if job in late or late.intersection(job.needs):
            late.add(job)
        else:
            for key in job.node.support.touches(job.node.spec):
                touching[key].append(job)
    return {job: [other for key in keys for other in touching[key]] for job, keys in long.items()}


def _waits_of(op: Operation) -> tuple[Wait, ...]:
    seconds = defaultdict(float, op.waited)
    for wait in op.snapshot(depth=0).waits:
        seconds[wait.kind, wait.what] += wait.seconds
    spent = sorted((each for each in seconds.items() if each[1] > 0), key=lambda each: -each[1])
    return tuple(Wait(kind=kind, what=what, seconds=total) for (kind, what), total in spent)


def _reason(error: Exception) -> str:
    if isinstance(error, CloudsyncError):
        return cause_of(error)
    # The text of an error from the caller's own function could hold anything.
    return f"{type(error).__name__} was raised"


@asynccontextmanager
async def hold_stack(
    stack: str,
    registries: Iterable[LockRegistry],
    schedule: Schedule,
    call: Operation | None = None,
) -> AsyncIterator[None]:
    """Hold the stack's key in each lock store that its clients use. `call` shows the wait."""
    lock = Lock(Key(Rank.STACK, stack), True, f"stack {stack}")
    async with AsyncExitStack() as held:
        for _, locks in sorted({place_of(each): each for each in registries}.items()):
            patience = min(WRITE_TIMEOUT, schedule.time_left)
            hold, what = CallerHold(locks, [lock], patience), f"the lock on {lock.label}"
            try:
                with call.waiting("lock", what, behind=hold.blockers) if call else nullcontext():
                    await held.enter_async_context(hold)
            except LockOrderError as error:
                raise LockOrderError(
                    f"stack {stack} cannot run inside a stack whose name is the same "
                    f"or sorts later, since two such runs could deadlock ({error.message})"
                ) from None
        yield
