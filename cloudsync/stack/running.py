"""What an apply and a destroy share: how their jobs become a result, and the records' last word."""

import asyncio
from collections.abc import Awaitable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from cloudsync.engine import write_path
from cloudsync.engine.client import WRITE_TIMEOUT
from cloudsync.engine.following import looking_around
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import bind
from cloudsync.foundation.errors import CloudsyncError, InvalidSpec, NotFound
from cloudsync.specs.marks import in_a_block
from cloudsync.specs.record import Guest, Slot
from cloudsync.stack.borrowing import Borrowed
from cloudsync.stack.declarations import as_specs
from cloudsync.stack.graph import Graph, Lookup, Node
from cloudsync.stack.outcomes import Outcome, StackResult, is_foreign, raise_unless_finished
from cloudsync.stack.scheduling import Done, Job, Schedule


class StackRun:
    def __init__(
        self,
        name: str,
        graph: Graph,
        schedule: Schedule,
        *,
        prune: bool,
        remove: Iterable[Any],
        borrowed: Borrowed | None,
    ) -> None:
        """`borrowed` is that of the temporary block that it runs in, if any."""
        self._name = name
        self._marks = in_a_block(name) if borrowed else name
        self._borrowed = borrowed
        self._graph = graph
        self._schedule = schedule
        self._prune = prune
        self._thorough = prune and not borrowed  # A block does not outlive a crash.
        self._named = named_for_removal(graph, remove)
        self._jobs: dict[Node, Job] = {}
        self._extra: list[Job] = []
        """Those whose outcome is told only if they fail."""
        self._left: dict[Node, Outcome] = {}
        """What is told though it has no job."""
        self._unsearched: list[str] = []

    async def _conclude(self, work: Awaitable[None]) -> StackResult:
        try:
            with looking_around():  # Except for its jobs.
                await work
        except asyncio.CancelledError as cancellation:
            self._schedule.call_off([*self._jobs.values(), *self._extra], "the run was cancelled")
            cancellation.add_note(str(self._result()))
            raise
        return raise_unless_finished(self._result(), pruning=self._prune)

    def _refuse_all(self, refusals: Mapping[Job, CloudsyncError]) -> None:
        """Before the first write of the run."""
        for job, error in refusals.items():
            self._schedule.refuse(job, error)
        why = f"nothing was begun, since {next(iter(refusals)).node.label} is refused"
        # Those on a cloud that answered sooner may be under way.
        jobs = (*self._jobs.values(), *self._extra)
        self._schedule.call_off([job for job in jobs if job.op is None], why)

    async def _delete(self, jobs: Mapping[Node, Job], deleting: Collection[Node]) -> None:
        """Somebody else may have linked two of the stack's resources, which no order foresaw.

        So what was kept gets one more try, if anything was deleted after it.
        """
        await self._schedule.run(list(jobs.values()))
        outcomes = {job: job.outcome for job in jobs.values() if job.outcome and job.act}
        last = max((o.seconds for o in outcomes.values() if o.status == "deleted"), default=0)
        kept = [job for job, o in outcomes.items() if o.status == "kept" and not is_foreign(o)]
        kept = [job for job in kept if job.node in deleting]
        if any(outcomes[job].seconds < last for job in kept):
            for job in kept:
                job.outcome, job.begun, job.over = None, False, asyncio.Event()
            await self._schedule.run(kept)

    async def _amend_records(self, changes: Mapping[Node, Mapping[Slot, Guest | None]]) -> None:
        """Once guests or their entries have gone, so that no later namesake is taken for them."""
        await self._schedule.run([self._amending(*each) for each in changes.items() if each[1]])

    def _amending(self, keeper: Node, changes: Mapping[Slot, Guest | None]) -> Job:
        act = partial(self._amend, keeper, changes)
        self._extra.append(Job(keeper, "update the record of", act, WRITE_TIMEOUT))
        return self._extra[-1]

    async def _amend(
        self, keeper: Node, changes: Mapping[Slot, Guest | None], session: Any, op: Operation
    ) -> Done:
        resource = bind(keeper.spec, session, op, Options(stack=self._marks))
        try:
            await write_path.amend_record(session, op, resource, lambda r: r.with_guests(changes))
        except NotFound:  # What it lived in has gone.
            return Done("absent")
        return Done("changed")

    def _result(self) -> StackResult:
        outcomes = {
            node: job.outcome
            for node, job in self._jobs.items()
            if job.outcome and (job.act or job.outcome.error)
        }
        outcomes |= self._left
        for job in self._extra:
            if job.outcome and job.outcome.status in ("failed", "unknown"):
                outcomes[job.node] = job.outcome
        return StackResult(
            name=self._name,
            outcomes=tuple(outcomes.values()),
            unsearched=tuple(dict.fromkeys(self._unsearched)),
            _lookup=Lookup(self._graph, outcomes),
        )


def named_for_removal(graph: Graph, remove: Iterable[Any]) -> list[Node]:
    nodes = [graph.find(spec) or graph.outsider(spec) for spec in as_specs("remove=", remove)]
    for node in nodes:
        if node.existing or node.support.can_be_marked(node.spec):
            why = "is marked as existing" if node.existing else "goes by its mark"
            raise InvalidSpec(f"remove= is for children that have no mark: {node.label} {why}")
    return nodes
