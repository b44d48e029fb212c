"""The jobs that ensure a stack's specs."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cloudsync.engine import ensuring, read_path
from cloudsync.engine.client import WRITE_TIMEOUT
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options, ResourcePlan, StepAside
from cloudsync.engine.resource import Resource, bears_mark_of, bind
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import (
    AlreadyExists,
    CloudsyncError,
    NeedsReplacement,
    NotFound,
    PlanOutdated,
)
from cloudsync.foundation.text import listing
from cloudsync.specs.base import Spec
from cloudsync.specs.marks import in_a_block
from cloudsync.specs.refusals import needs_replacement, needs_restart, would_lose_data
from cloudsync.specs.results import Result
from cloudsync.stack import reviewing
from cloudsync.stack.borrowing import Borrowed
from cloudsync.stack.gate import Gate
from cloudsync.stack.graph import Graph, Node
from cloudsync.stack.obstacles import Obstacles
from cloudsync.stack.plans import PlanItem
from cloudsync.stack.scheduling import Done, Job, Schedule
from cloudsync.stack.survey import Survey


@dataclass(frozen=True, kw_only=True)
class Consent:
    """What the caller of `apply` allowed."""

    options: Options
    prune: bool
    replaces: Collection[Node]
    listed: Collection[Node]
    """Those of `replaces` that the caller named."""

    def lacking(self, node: Node, changes: Iterable[Change]) -> CloudsyncError | None:
        first = {each.needs: each for each in reversed(list(changes))}
        if "replacement" in first:
            return None if node in self.replaces else needs_replacement(first["replacement"])
        if "data loss" in first and not self.options.allow_data_loss:
            return would_lose_data(first["data loss"])
        if "restart" in first and not self.options.allow_restart:
            return needs_restart(first["restart"])
        return None


@dataclass
class Ensurer:
    graph: Graph
    schedule: Schedule
    consent: Consent
    borrowed: Borrowed | None
    surveys: dict[Node, Survey] = field(default_factory=dict)
    shown: Mapping[Node, PlanItem] | None = None
    """For a reviewed apply, its plan."""
    retired: dict[Node, tuple[Change, ...]] = field(default_factory=dict)
    """Why each was deleted, to be created anew."""
    displaced: set[Node] = field(default_factory=set)
    """Those that the run has changed for the moment, to make way for another."""
    evicting: dict[Node, frozenset[object]] = field(default_factory=dict)
    """For each, the ids of the dropped siblings whose place it takes."""
    declared: dict[Node, frozenset[str]] = field(default_factory=dict)
    """The entries to record for each guest, once it has been ensured."""
    idle: dict[Node, Callable[[], None]] = field(default_factory=dict)
    """Called when one turns out to need no write, and only waits to be in working order."""
    at_rest: set[Node] = field(default_factory=set)
    """Those that nobody was writing when their survey began."""

    def __post_init__(self) -> None:
        self._as_surveyed: set[Job] = set()
        self.gate = Gate(self.schedule.limit)
        self.jobs: dict[Node, Job] = {}
        for node in self.graph.nodes:
            verb, act = ("get", self._read) if node.existing else ("ensure", self._ensure)
            needs = [self.jobs[each] for each in node.needs]
            self.jobs[node] = Job(node, verb, partial(act, node), time_to_create(node), needs)

    def spec_of(self, node: Node, op: Operation) -> Spec:
        """With its late values."""
        return op.call_back(node.completed, lambda each: result_of(self.jobs[each]), node.values)

    def options_for(self, node: Node) -> Options:
        survey, replaces = self.surveys[node], node in self.consent.replaces
        allowed = replace(self.consent.options, replace=replaces, leaving=survey.lifted_ids)
        return survey.options_for(node, allowed)

    def _survey_holds_for(self, node: Node) -> bool:
        """Whether its turn could as well have come then: all that it waits for was left alone."""
        seen = self.surveys[node].sighting(node)
        if not (node in self.at_rest and seen) or seen.in_trouble:
            return False
        is_in_the_way = node in self.displaced or node in self.evicting
        return not is_in_the_way and self._as_surveyed.issuperset(self.jobs[node].needs)

    async def _read(self, node: Node, session: Any, op: Operation) -> Done:
        options = Options()
        if self._survey_holds_for(node):
            options = self.surveys[node].from_stock(node, session, options)
            self._as_surveyed.add(self.jobs[node])
        if result := await read_path.get(session, op, bind(node.spec, session, op, options)):
            return Done("unchanged", result)
        raise NotFound("it is marked as existing, but does not exist")

    async def _ensure(self, node: Node, session: Any, op: Operation) -> Done:
        job, spec, options = self.jobs[node], self.spec_of(node, op), self.options_for(node)
        options = replace(options, evicting=self.evicting.get(node, frozenset()))
        survey, was_replaced = self.surveys[node], node in self.retired

        is_late_own = False
        """Whether a create that a crashed run left under way has landed since the survey."""

        def vet(resource: Resource[Any, Result], state: Any, plan: ResourcePlan) -> None:
            nonlocal is_late_own
            is_late = state is not None and not survey.sighting(node)
            is_late_own = is_late and resource.bears_our_mark(state)
            if self.borrowed:
                self.borrowed.note(replace(node, spec=spec), op, resource, state, plan)
            else:
                refuse_leftover(spec, session, op, options, state)
            if plan.refusal:
                return
            if not op.writes.sent:
                before_first_write(resource, state, plan)
            elif node in self.declared:
                self.declared[node] |= resource.recall.unkept.recorded
            # A restart can also turn out to be needed later, as when a live change is refused.
            restarts = any(change.needs == "restart" for change in plan.changes)
            if restarts and not self.gate.lets_in(job):
                raise StepAside(take_turn)

        def before_first_write(
            resource: Resource[Any, Result], state: Any, plan: ResourcePlan
        ) -> None:
            if node in survey.ledger.guests and resource.recall.declared is not None:
                self.declared[node] = resource.recall.declared
            if not plan.steps:
                self.idle.get(node, lambda: None)()
                return
            if self.shown and node not in self.displaced:
                # Its plan said that consent to a replacement would create it. Or it has gone
                # with what the run has replaced, as a rule does with the last of its VMs.
                is_announced = state is None and (
                    node in survey.namesakes
                    or any(self.shown[used].action == "replace" for used in node.uses)
                )
                if not (is_announced or is_late_own):
                    reviewing.check_write(self.shown[node], plan.changes, exists=state is not None)

        async def take_turn() -> None:
            await self.schedule.stand_aside(job, op, self.gate.enter(job, op))

        async def before_replacing() -> None:
            nonlocal was_replaced
            self._check_lone_replacement(node, is_late_own)
            if not self.gate.lets_in(job):
                await take_turn()
            was_replaced = True

        if self._survey_holds_for(node) and not op.writes.sent:
            stocked = survey.from_stock(node, session, options)
            if result := await ensuring.if_unchanged(session, op, spec, stocked, vet):
                self._as_surveyed.add(job)
                return Done("unchanged", result)
        result = await ensuring.ensure(session, op, spec, options, vet, before_replacing)
        if was_replaced and result.created:
            return Done("replaced", ensuring.with_reasons(result, self.retired.get(node, ())))
        if result.created:
            return Done("created", result)
        return Done("changed" if result.changes else "unchanged", result)

    def _check_lone_replacement(self, node: Node, is_late_own: bool) -> None:
        """Those that take others along were foreseen, and have been deleted by now."""
        if self.shown and self.shown[node].action != "replace":
            raise PlanOutdated("it needs a replacement, which the plan did not show")
        if is_late_own:
            return
        if not (survey := self.surveys[node]).sighting(node):
            raise AlreadyExists("somebody created it meanwhile, and differently")
        obstacles = Obstacles(survey)
        clearance = obstacles.clearance(node)
        if refusal := obstacles.refusal(clearance):
            raise refusal
        if others := [*clearance.along, *(user for user, _, _ in clearance.detaching)]:
            names = listing([each.label for each in others])
            raise NeedsReplacement(
                f"a late value calls for its replacement, which {names} must make way for. "
                "That value is known now: apply again"
            )


def time_to_create(node: Node) -> float:
    return WRITE_TIMEOUT if node.create_timeout is None else node.create_timeout


def refuse_leftover(spec: Any, session: Any, op: Operation, options: Options, state: Any) -> None:
    """A lasting run must not build on what the next temporary block of its name would delete."""
    in_block = replace(options, stack=in_a_block(str(options.stack)))
    if state is not None and bears_mark_of(spec, session, op, in_block, state):
        raise AlreadyExists(
            "a temporary block of this stack's name left it behind. Run destroy(prune=True) first"
        )


def result_of(job: Job) -> Result:
    assert job.outcome
    assert job.outcome.result
    return job.outcome.result
