"""One apply or destroy: which jobs it has, and what becomes of them."""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from cloudsync.engine.client import READ_TIMEOUT
from cloudsync.engine.plan import Options
from cloudsync.foundation.errors import CloudsyncError, InvalidSpec
from cloudsync.foundation.text import listing
from cloudsync.specs.marks import in_a_block
from cloudsync.stack.applying import jobs_to_apply, result_of
from cloudsync.stack.borrowing import Borrowed
from cloudsync.stack.declarations import as_specs
from cloudsync.stack.destroying import Teardown, to_survey
from cloudsync.stack.dropped import Dropped, find_dropped
from cloudsync.stack.graph import Graph, Lookup, Node
from cloudsync.stack.outcomes import StackResult, raise_unless_finished
from cloudsync.stack.scheduling import Job, Schedule
from cloudsync.stack.surveying import Sighting, look_at, refuse_twins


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
        self._dropped = Dropped()

    def check_apply(self) -> None:
        """Refuse to remove what the same run would bring back."""
        nodes, named = self._graph.nodes, self._named
        if declared := [node.label for node in named if node in nodes]:
            raise InvalidSpec(f"remove= names {listing(declared)}, which the stack would apply")
        for support in {node.support for node in named}:
            specs = (node.spec for node in (*nodes, *named) if node.support is support)
            support.check({support.key(spec): spec for spec in specs})

    async def apply(self, options: Options) -> StackResult:
        graph = self._graph
        jobs = jobs_to_apply(graph, replace(options, stack=self._marks), self._borrowed)
        result = await self._carry_out(jobs)
        if not (self._prune or self._named):
            return result
        if self._prune:
            present = {node: result_of(jobs[node]) for node in graph.nodes}
            patience = self._schedule.time_to_read
            self._dropped = await find_dropped(
                graph, self._marks, present, (), patience, thorough=self._thorough
            )
        teardown = Teardown(self._marks)
        teardown.add_dropped(self._dropped, prune=True, staying=graph.nodes)
        teardown.add_named(self._named)
        return await self._carry_out(jobs | teardown.jobs())

    async def destroy(self) -> StackResult:
        graph = self._graph
        # A cloud that is away must leave time for the others.
        patience = min(READ_TIMEOUT, self._schedule.time_left / 4)
        named, restoring = self._named, {}
        if self._borrowed:
            made = (graph.at(key) or node for key, node in self._borrowed.children.items())
            named = list(dict.fromkeys([*named, *made]))
            # First, since a link from what the block only found would keep its own from going.
            restoring = self._borrowed.jobs_to_restore(2 * patience)
            await self._schedule.run(list(restoring.values()))
        seen = await look_at(to_survey(graph), self._marks, patience)
        present = {node: s.result for node, s in seen.items() if isinstance(s, Sighting)}
        refuse_twins(present)
        unread = [node for node, found in seen.items() if isinstance(found, CloudsyncError)]
        self._dropped = await find_dropped(
            graph, self._marks, present, unread, patience, thorough=self._thorough
        )
        teardown = Teardown(self._marks)
        teardown.add_declared(graph, seen, named)
        teardown.add_dropped(self._dropped, prune=self._prune)
        teardown.add_named(node for node in named if node not in graph.nodes)
        return await self._carry_out(restoring | teardown.jobs())

    async def _carry_out(self, jobs: Mapping[Node, Job]) -> StackResult:
        try:
            await self._schedule.run([job for job in jobs.values() if job.outcome is None])
        except asyncio.CancelledError as cancellation:
            cancellation.add_note(str(self._result(jobs)))
            raise
        return raise_unless_finished(self._result(jobs), pruning=self._prune)

    def _result(self, jobs: Mapping[Node, Job]) -> StackResult:
        outcomes = {node: job.outcome for node, job in jobs.items() if job.outcome and job.act}
        return StackResult(
            name=self._name,
            outcomes=tuple(outcomes.values()),
            unsearched=tuple(self._dropped.unsearched),
            _lookup=Lookup(self._graph, outcomes),
        )


def named_for_removal(graph: Graph, remove: Iterable[Any]) -> list[Node]:
    nodes = [graph.find(spec) or graph.outsider(spec) for spec in as_specs("remove=", remove)]
    for node in nodes:
        if node.existing or node.support.can_be_marked(node.spec):
            why = "is marked as existing" if node.existing else "goes by its mark"
            raise InvalidSpec(f"remove= is for children that have no mark: {node.label} {why}")
    return nodes
