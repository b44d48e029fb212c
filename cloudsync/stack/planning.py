"""Making a plan. It takes no lock and writes nothing."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.engine import ensuring
from cloudsync.engine.client import call_on
from cloudsync.engine.ensuring import REFUSALS
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.read_path import with_trouble
from cloudsync.engine.recall import OUT_OF_DATE, Recollection
from cloudsync.engine.resource import Resource, plan_for
from cloudsync.foundation.changes import Change, without_secrets
from cloudsync.foundation.errors import NEEDS_CONSENT, CloudsyncError, InvalidSpec, NotFound, Reason
from cloudsync.foundation.tasks import all_of
from cloudsync.specs.base import Spec, kind_of, label_of
from cloudsync.specs.masking import masked
from cloudsync.specs.merging import REMOVE
from cloudsync.specs.record import Entry
from cloudsync.specs.references import references_in
from cloudsync.specs.results import Result
from cloudsync.stack.applying import refuse_leftover
from cloudsync.stack.graph import Graph, Lookup, Node
from cloudsync.stack.obstacles import Clearance, Obstacles
from cloudsync.stack.plans import Plan, PlanItem
from cloudsync.stack.saving import Action
from cloudsync.stack.scheduling import Schedule
from cloudsync.stack.survey import Survey, data_in
from cloudsync.stack.unlocking import in_the_way

Look = tuple[Resource[Any, Result], Any]


class Planner:
    """Each resource is read once. Its plan waits until all are read, and those it needs planned."""

    def __init__(self, name: str, marks: str, graph: Graph, schedule: Schedule) -> None:
        self._name = name
        self._graph = graph
        self._schedule = schedule
        self.survey = Survey(graph, marks, graph.supports)
        self.items: dict[Node, PlanItem] = {}
        self._undeclared: dict[Node, Mapping[Entry, str]] = {}
        self._leaving: dict[Node, Collection[Entry]] = {}
        self._read = {node: asyncio.Event() for node in graph.nodes}
        self._surveyed = asyncio.Event()
        self._planned = {node: asyncio.Event() for node in graph.nodes}
        self._sources = {s for n in graph.nodes for name in n.values for s in n.sources_of(name)}

    async def plan(self) -> Plan:
        graph, items, survey = self._graph, self.items, self.survey
        planning = [partial(self._plan, node) for node in graph.nodes]
        await all_of([*planning, partial(self._conclude_survey)])
        for node in (dropped := survey.dropped.unused_by(graph.nodes)):
            seen = survey.dropped.seen[node]
            changes = (data_in(seen),) if seen.holds_data else ()
            error = survey.refusal_to_prune(node, allow_data_loss=True)
            items[node] = self._item(node, "dropped", changes=changes, error=error)
            if seen.home and seen.home.left == "moved":
                wording = "somebody has renamed or moved it, so no prune deletes it"
                items[node] = replace(items[node], _wording=wording)
        self._follow_changes()
        await self._follow_replacements()
        self._name_locks_to_lift()
        return Plan(
            name=self._name,
            items=(*map(items.__getitem__, (*graph.nodes, *dropped)), *self._list_undeclared()),
            unsearched=tuple(survey.dropped.unsearched),
            _lookup=Lookup(graph, items),
        )

    async def _conclude_survey(self) -> None:
        for read in self._read.values():
            await read.wait()
        await self.survey.conclude(self._schedule.time_to_read, search=True)
        self._surveyed.set()

    async def _plan(self, node: Node) -> None:
        work, timeout = partial(self._look_and_diff, node), self._schedule.time_left
        try:
            item = await call_on(node.client, f"diff {node.label}", work, timeout)
        except REFUSALS as error:
            self.survey.seen.setdefault(node, error)
            self._read[node].set()
            await self._surveyed.wait()
            item = self._item(node, "fail", error=error)
        self.items[node] = item
        self._planned[node].set()

    async def _look_and_diff(self, node: Node, session: Any, op: Operation) -> PlanItem:
        op.allow(self._schedule.time_to_read)
        look: Look | NotFound
        try:
            look = await self.survey.read(node, session, op, observe=node in self._sources)
        except NotFound as error:
            look = error
        self._read[node].set()
        op.allow(math.inf)
        with op.waiting("blocked", "the rest of the stack to be read"):
            await self._surveyed.wait()
            for need in node.needs:
                await self._planned[need].wait()
        op.allow(self._schedule.time_to_read)
        return await self._diff(node, look, session, op)

    async def _diff(
        self,
        node: Node,
        look: Look | NotFound,
        session: Any,
        op: Operation,
        awaited: tuple[str, ...] = (),
    ) -> PlanItem:
        """`awaited` fields name what is yet to come, and are left out so that the rest shows."""
        survey, unknown = self.survey, (*self._unknown_values(node), *awaited)
        spec, seen = self._completed(node), survey.sighting(node)
        earlier = node.ordered_after if node.existing else node.needs
        coming = [need for need in earlier if self.items[need].action != "none"]
        options = survey.from_stock(node, session, survey.options_for(node, Options()))
        if refusal := survey.refusals.get(node) or survey.namesakes.get(node):
            raise refusal
        try:
            if isinstance(look, NotFound):
                raise look
            if node.existing and not seen:
                if coming:
                    return self._item(node, "unknown")
                raise NotFound("it is marked as existing, but does not exist")
            if node.existing:
                return self._item(node, "none")
            if awaited or len(unknown) < len(node.values):
                options = replace(options, ignore=options.ignore | set(awaited))
                look = await ensuring.look(session, op, spec, options)
            resource, state = look
            if seen and seen.ours and survey.stack == self._name:
                refuse_leftover(spec, session, op, options, state)
            # What a field that is yet to be known declares has not been dropped.
            options = replace(options, ignore=options.ignore | set(unknown))
            resource.recall = recall = Recollection(spec, session.digests, options)
            plan = await plan_for(resource, state, options)
            # Without its late value, a field would show the default that it will not get.
            changes = tuple(change for change in plan.changes if change.field not in unknown)
            changes = (*self._news_of_guest(node), *with_trouble(changes, resource, state))
            # What the run does first may well take the cause away, unless that is in the spec.
            is_final = plan.refusal and plan.refusal.reason is Reason.IMPOSSIBLE
            may_pass = unknown or (
                coming and not (is_final or isinstance(plan.refusal, InvalidSpec))
            )
            if plan.refusal and not (isinstance(plan.refusal, NEEDS_CONSENT) or may_pass):
                return self._item(node, "fail", changes=changes, error=op.censored(plan.refusal))
            uncompared, self._undeclared[node] = recall.uncompared, recall.undeclared
            self._leaving[node] = recall.dropped_entries
        except (NotFound, InvalidSpec) as error:
            if not self._is_excused(node, error):
                raise
            if seen and not (node.existing or awaited) and (awaited := self._awaited(node)):
                return await self._diff(node, look, session, op, awaited)
            if seen or node.existing:
                unknown = tuple(dict.fromkeys((*unknown, *_fields_naming(node, coming))))
                return self._item(node, "unknown", unknown=unknown)
            changes, uncompared = tuple(map(without_secrets, _as_given(spec))), ()
        action: Action = "unknown" if unknown else "none"
        if not seen:
            action = "create"
        elif changes:
            action = "replace" if any(c.needs == "replacement" for c in changes) else "change"
        return self._item(node, action, changes=changes, unknown=unknown, uncompared=uncompared)

    def _awaited(self, node: Node) -> tuple[str, ...]:
        """The fields that name what the run has yet to make or change, if it can do without."""
        coming = [need for need in node.needs if not self.items[need]._changes_nothing_in_sight]
        fields = _fields_naming(node, coming)
        identity = kind_of(node.spec).identity
        awaited = tuple(f for f in fields if not (f in identity or _is_create_only(node, f)))
        try:
            ensuring.checked_ignore(node.spec, awaited)
        except InvalidSpec:
            return ()
        return awaited

    def _completed(self, node: Node) -> Spec:
        known = [name for name in node.values if name not in self._unknown_values(node)]
        former = replace(node, spec=self.survey.moving.get(node, node.spec))
        try:
            return former.completed(self._result_of, known)
        except InvalidSpec:
            raise
        except Exception as error:
            raise InvalidSpec(f"its From raised {type(error).__name__}") from error

    def _result_of(self, node: Node) -> Result:
        seen = self.survey.sighting(node)
        assert seen
        return seen.result

    def _unknown_values(self, node: Node) -> tuple[str, ...]:
        return tuple(
            name
            for name in node.values
            if not all(self.items[s]._changes_nothing_in_sight for s in node.sources_of(name))
        )

    def _is_excused(self, node: Node, error: CloudsyncError) -> bool:
        """Whether it refers to what is yet to be made, or needs a value that is yet to come."""
        if not isinstance(error, NotFound):
            return isinstance(error, InvalidSpec) and bool(self._unknown_values(node))
        earlier = node.ordered_after if node.existing else node.needs
        return any(self._explains(need, error) for need in earlier)

    def _explains(self, need: Node, error: NotFound) -> bool:
        """A change can bring a part of any name, such as a role. A create brings only itself."""
        if (item := self.items[need]).action != "create":
            return not item._changes_nothing_in_sight
        return need.is_named_by(error)

    def _news_of_guest(self, node: Node) -> Iterator[Change]:
        """What another's record is about to say of it."""
        survey = self.survey
        if (guest := survey.ledger.guests.get(node)) and survey.ledger.is_kept(node):
            if guest.owned and survey.owner(node) not in (None, "this stack"):
                yield Change("owner", survey.owner(node), "this stack")
            if (
                guest.owned
                and survey.sighting(node)
                and guest.protected != survey.is_protected(node)
            ):
                yield Change("protect", not guest.protected, guest.protected)

    def _follow_changes(self) -> None:
        for node in self._graph.nodes:
            for need in () if node.existing else node.uses:
                if (item := self.items[need]).action == "change":
                    fields = node.support.unsettled_by(node.spec, need.spec, item.changes)
                    self._add_unknown(node, fields)

    async def _follow_replacements(self) -> None:
        """Name what each takes along and what else then changes, and check that all can be done."""
        items, obstacles = self.items, Obstacles(self.survey)
        roots = {node: None for node in self._graph.nodes if items[node].action == "replace"}
        holders = defaultdict[Node, set[object]](set)
        for handover in obstacles.handovers():
            if seen := self.survey.sighting(handover.holder):
                holders[handover.taker].add(seen.result.id)
            taker = items[handover.taker]
            if taker.action == "fail" and taker.error and taker.error.reason is Reason.IN_USE:
                action: Action = "change" if self.survey.sighting(handover.taker) else "create"
                items[handover.taker] = replace(taker, action=action, error=None)
            is_in_the_way = handover.holder in self.survey.dropped.seen
            if is_in_the_way and not (obstacles.can_evict(handover) or obstacles.parking(handover)):
                roots[handover.holder] = None
        clearances = list(map(obstacles.clearance, roots))
        leaving: dict[Node, frozenset[object]] = {}
        for clearance in clearances:
            self._show(clearance, obstacles.refusal(clearance))
            ids = obstacles.ids_leaving(clearance)
            leaving |= {node: ids | leaving.get(node, ids) for node in clearance.going}
        for node in self._graph.nodes if clearances else ():
            replaced = [need for need in node.uses if items[need].action == "replace"]
            linked = (f for f in _fields_naming(node, replaced) if not _is_create_only(node, f))
            self._add_unknown(node, (*self._unknown_values(node), *linked))
        replacing = [node for node in leaving if items[node].action == "replace"]
        await all_of(
            partial(self._weigh, node, leaving[node] | holders[node]) for node in replacing
        )

    def _show(self, clearance: Clearance, error: CloudsyncError | None) -> None:
        items, root = self.items, clearance.root
        along = tuple(node.label for node in clearance.along)
        items[root] = replace(items[root], takes_along=along, error=items[root].error or error)
        for node in clearance.along:
            if not (node.existing or node in self.survey.dropped.seen):
                cause = Change("uses", root.label, None, needs="replacement")
                changes = (
                    (*items[node].changes, cause) if items[node].action != "fail" else (cause,)
                )
                items[node] = replace(items[node], action="replace", changes=changes, error=None)
        for user, spec, _ in clearance.detaching:
            self._add_unknown(user, (change.field for change in _as_given(spec, removals=True)))

    def _add_unknown(self, node: Node, fields: Iterable[str]) -> None:
        item = self.items[node]
        unknown = tuple(dict.fromkeys((*item.unknown, *fields)))
        if unknown != item.unknown and item.action in ("none", "change", "unknown"):
            action = "unknown" if item.action == "none" else item.action
            self.items[node] = replace(item, action=action, unknown=unknown)

    async def _weigh(self, node: Node, leaving: frozenset[object]) -> None:
        options = self.survey.options_for(node, Options(leaving=leaving))
        name, timeout = f"check the replacement of {node.label}", self._schedule.time_to_read
        # If what it names is yet to come, the rest of its spec still says what would be lost.
        for left_out in dict.fromkeys((frozenset[str](), frozenset(self._awaited(node)))):
            work = partial(
                ensuring.weigh_replacement,
                spec=ensuring.compared_part(self._completed(node), left_out),
                options=replace(options, ignore=options.ignore | left_out),
            )
            losses, refusal = await call_on(node.client, name, work, timeout)
            is_excused = refusal and (left_out or self._is_excused(node, refusal))
            if not is_excused:
                break
            refusal = None
        item = self.items[node]
        self.items[node] = replace(item, changes=item.changes + losses, error=item.error or refusal)

    def _name_locks_to_lift(self) -> None:
        survey = self.survey
        locks = [lock for lock in survey.own_locks if survey.sighting(lock)]
        for node, item in self.items.items() if locks else ():
            if item.action in ("create", "change", "unknown", "replace", "dropped"):
                deleting = item.action in ("replace", "dropped")
                lifted = (each.label for each in in_the_way(survey, locks, node, deleting=deleting))
                along = tuple(dict.fromkeys((*item.takes_along, *lifted)))
                self.items[node] = replace(item, takes_along=along)

    def _list_undeclared(self) -> Iterator[PlanItem]:
        survey, graph = self.survey, self._graph
        dropped = {node.support.key(node.spec) for node in survey.dropped.seen}
        dropped_entries = {
            (node.support.parent(node.spec), node.support.as_entry(node.spec))
            for node in survey.dropped.seen
        }
        for node in graph.nodes:
            if not (seen := survey.sighting(node)) or node.existing:
                continue
            inline = {each.field for each in seen.holdings.declared}
            removed = {change.field.lower() for change in self.items[node].changes}
            for child in node.support.children(node.spec, seen.result):
                key, entry = node.support.key(child), node.support.as_entry(child)
                is_known = graph.at(key) or key in dropped or (entry and ".".join(entry) in removed)
                is_known = is_known or entry in self._leaving.get(node, ())
                is_ours = node.claim or survey.owns(node)
                if not is_known and (is_ours or (entry and entry.field in inline)):
                    yield PlanItem(name=label_of(child), _spec=child, action="undeclared")
            for entry, name in self._undeclared.get(node, {}).items():
                if (node.support.key(node.spec), entry) not in dropped_entries:
                    label = f"{name} of {node.label}"
                    yield PlanItem(name=label, _spec=node.spec, action="undeclared")

    def _stays_recorded(self, node: Node) -> bool:
        """Also after a prune, which spares a dropped keeper only if it is the parent."""
        ledger = self.survey.ledger
        if not ledger.is_kept(node):
            return False
        keeper = ledger.wanted[node].keeper
        is_parent = keeper.support.key(keeper.spec) == node.support.parent(node.spec)
        return is_parent or keeper not in self.survey.dropped.seen

    def _item(self, node: Node, action: Action, **details: Any) -> PlanItem:
        survey = self.survey
        seen, guest = survey.sighting(node), survey.ledger.guests.get(node)
        if action == "change" and details.get("unknown"):  # Then so is what its record will say.
            details["changes"] = tuple(each for each in details["changes"] if each != OUT_OF_DATE)
            action = action if details["changes"] else "unknown"
        if guest and guest.owned and action != "dropped" and not self._stays_recorded(node):
            details["uncompared"] = (*details.get("uncompared", ()), "whether it leaves the code")
        return PlanItem(
            name=node.label,
            action=action,
            owner=None if node.existing else survey.owner(node),
            _spec=node.spec,
            _incarnation=seen.incarnation if seen else None,
            **details,
        )


def _fields_naming(node: Node, others: list[Node]) -> Iterator[str]:
    keys = {other.support.key(other.spec) for other in others}
    names = {(kind_of(other.spec).spec, getattr(other.spec, "name", None)) for other in others}
    yield from dict.fromkeys(
        field
        for field, to, value in references_in(node.spec)
        if (node.support.key(value) in keys if isinstance(value, Spec) else (to, value) in names)
    )


def _is_create_only(node: Node, field: str) -> bool:
    at = kind_of(node.spec).fields.get(field)
    return at is None or at.create_only


def _as_given(spec: Spec, *, removals: bool = False) -> Iterator[Change]:
    for name, value in spec:
        is_given = value is not None and (removals or value is not REMOVE)
        if is_given and name not in ("id", *kind_of(spec).identity):
            yield Change(name, None, masked(name, value))
