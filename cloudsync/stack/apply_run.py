"""One apply: survey, make way, ensure, prune, and bring the records up to date."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from cloudsync.foundation.errors import NEEDS_CONSENT, CloudsyncError, InvalidSpec
from cloudsync.foundation.tasks import all_of
from cloudsync.foundation.text import listing
from cloudsync.specs.record import Guest, Slot
from cloudsync.stack import reviewing
from cloudsync.stack.applying import Consent, Ensurer, result_of, time_to_create
from cloudsync.stack.destroying import Teardown
from cloudsync.stack.dropped import find_dropped
from cloudsync.stack.graph import Node
from cloudsync.stack.ledger import worth_recording
from cloudsync.stack.making_way import WayMaker
from cloudsync.stack.outcomes import Outcome, StackResult
from cloudsync.stack.planning import Planner
from cloudsync.stack.plans import Plan
from cloudsync.stack.resting import find_at_rest
from cloudsync.stack.running import StackRun
from cloudsync.stack.scheduling import Job, upstream_of
from cloudsync.stack.sightings import Absence
from cloudsync.stack.survey import Survey
from cloudsync.stack.unlocking import Unlocker

_GONE = "deleted", "absent"
_PATIENCE, _BRIEF_PATIENCE = 60, 10
"""How long the clouds that have answered wait for the others, any of which may refuse the run.
It is longer before a prune."""


class ApplyRun(StackRun):
    def check(self) -> None:
        """Refuse to remove what the same run would bring back."""
        nodes, named = self._graph.nodes, self._named
        if declared := [node.label for node in named if node in nodes]:
            raise InvalidSpec(f"remove= names {listing(declared)}, which the stack would apply")
        for support in {node.support for node in named}:
            specs = (node.spec for node in (*nodes, *named) if node.support is support)
            support.check({support.key(spec): spec for spec in specs})

    async def run(self, consent: Consent, reviewed: Plan | None) -> StackResult:
        self._ensurer = Ensurer(self._graph, self._schedule, consent, self._borrowed)
        self._jobs = dict(self._ensurer.jobs)
        self._unlocker = Unlocker(self._ensurer)
        self._schedule.attempt = self._unlocker.attempt
        self._past_writing = {node: asyncio.Event() for node in self._graph.nodes}
        for job in self._jobs.values():
            job.when_over.append(lambda job: self._past_writing[job.node].set())
        self._unwritten: set[Node] = set()
        return await self._conclude(self._apply(reviewed))

    async def _apply(self, reviewed: Plan | None) -> None:
        graph, consent = self._graph, self._ensurer.consent
        self._replaced: Collection[Node] = ()
        if is_planned := bool(reviewed is not None or consent.replaces):
            self._surveys = [await self._plan(reviewed)]
        else:
            accounts = defaultdict(list)
            for client, support in graph.supports.items():
                accounts[support.account].append(client)
            self._surveys = [Survey(graph, self._marks, each) for each in accounts.values()]
        self._surveyed = {survey: asyncio.Event() for survey in self._surveys}
        self._ensurer.surveys = {node: each for each in self._surveys for node in each.nodes}
        ensuring = [partial(self._ensure_all, each, is_planned) for each in self._surveys]
        try:
            await all_of([*ensuring, partial(self._prune_when_ensured)])
            await self._amend_records(self._last_word())
        finally:  # A run that is cancelled then names the locks that are still lifted.
            self._jobs |= (lifted := self._unlocker.last_jobs())
        await self._schedule.run(list(lifted.values()))
        if not self._prune:
            self._name_what_stays()

    def _name_what_stays(self) -> None:
        """What a reviewed plan showed as dropped. A run without a plan does not search for that."""
        for node, item in (self._ensurer.shown or {}).items():
            if item.action == "dropped" and node not in self._jobs:
                why = item._wording or "it was dropped from the code. Pass prune=True"
                self._left[node] = Outcome(
                    name=item.name, spec=node.spec, status="kept", reason=why
                )

    async def _plan(self, reviewed: Plan | None) -> Survey:
        if reviewed is not None:
            await reviewing.check_code(reviewed, self._name, self._graph)
        planner = Planner(self._name, self._marks, self._graph, self._schedule)
        self._ensurer.at_rest.update(await find_at_rest(planner.survey, self._schedule.time_left))
        fresh = await planner.plan()
        if reviewed is not None:
            reviewing.check_cloud(reviewed, fresh, prune=self._prune)
            self._ensurer.shown = planner.items
        self._replaced = [
            node
            for node, item in planner.items.items()
            if node in self._ensurer.consent.replaces
            and any(c.needs == "replacement" and c.field != "uses" for c in item.changes)
        ]
        planner.survey.costs = {
            node: item.changes
            for node, item in planner.items.items()
            if item.action in ("change", "replace")
            and not any(change.field == "uses" for change in item.changes)
        }
        return planner.survey

    async def _ensure_all(self, survey: Survey, is_surveyed: bool) -> None:
        schedule, jobs = self._schedule, self._ensurer.jobs
        if not is_surveyed:
            self._ensurer.at_rest.update(await find_at_rest(survey, schedule.time_left))
            await survey.read_all(lambda n: min(time_to_create(n), schedule.time_left), weigh=True)
            await survey.conclude(schedule.time_to_read, search=self._prune)
        self._refuse_what_lacks_consent(survey)
        survey.pruning = self._prune
        self._surveyed[survey].set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE if self._prune else _BRIEF_PATIENCE):
                for surveyed in self._surveyed.values():
                    await surveyed.wait()
        if all(jobs[node].outcome for node in survey.nodes):
            return
        maker = WayMaker(self._ensurer, survey)
        maker.arrange(self._replaced, {n for n in survey.nodes if self._refusal(survey, n)})
        if unasked := {
            jobs[n]: e for n, e in maker.refusals.items() if isinstance(e, NEEDS_CONSENT)
        }:
            self._refuse_all(unasked)
            return
        self._extra += maker.extra
        self._jobs |= maker.deletes
        first = [*self._put_records_first(survey), *maker.extra, *maker.deletes.values()]
        self._unlocker.arrange(survey)
        for node in survey.nodes:
            if error := maker.refusals.get(node) or self._refusal(survey, node):
                schedule.refuse(jobs[node], error)
            else:
                self._watch_if_out_of_order(survey, node)
        await schedule.run([*first, *(jobs[node] for node in survey.nodes)])

    def _refusal(self, survey: Survey, node: Node) -> CloudsyncError | None:
        if isinstance(seen := survey.seen[node], CloudsyncError):
            return seen
        is_meant = node in self._ensurer.consent.listed
        return survey.refusals.get(node) or (None if is_meant else survey.namesakes.get(node))

    def _refuse_what_lacks_consent(self, survey: Survey) -> None:
        """The whole run may then be a mistake, and half of it is worse than none."""
        consent = self._ensurer.consent
        refusals, allowed = {}, consent.options.allow_data_loss
        for node, changes in survey.costs.items():
            if error := consent.lacking(node, changes):
                refusals[self._jobs[node]] = error
        for node in survey.dropped.unused_by(self._graph.nodes) if self._prune else ():
            if error := survey.refusal_to_prune(node, allow_data_loss=allowed):
                job = self._jobs[node] = Job(node, "delete", None, 0)
                refusals[job] = error
        for node in survey.outdating if self._prune else ():
            if error := self._refusal(survey, node):
                refusals[self._jobs[node]] = error
        if refusals:
            self._refuse_all(refusals)

    def _put_records_first(self, survey: Survey) -> list[Job]:
        """A keeper's ensure writes its record. It returns the jobs of keepers that have none."""
        jobs, ledger = self._ensurer.jobs, survey.ledger
        amending = {
            keeper: self._amending(keeper, ledger.changes[keeper])
            for keeper, record in ledger.records.items()
            if keeper not in jobs and record.with_guests(ledger.changes[keeper]) != record
        }
        ahead: dict[Job, set[Job]] = {}
        for node, lodging in ledger.wanted.items():
            first = jobs.get(lodging.keeper) or amending.get(lodging.keeper)
            is_news = lodging != ledger.recorded.get(node) and worth_recording(lodging.guest)
            if is_news and first and node in jobs and lodging.keeper not in node.needs:
                # Only the last keeper's is kept, since a new need can add to the others'.
                ahead = ahead if first in ahead else {first: upstream_of([first])}
                if jobs[node] not in ahead[first]:
                    jobs[node].needs.append(first)
        # A keeper that has left the code forgets a guest only once another speaks for it.
        moves = ((was.keeper, ledger.wanted.get(node)) for node, was in ledger.recorded.items())
        for former, heir in {(former, now and now.keeper): None for former, now in moves}:
            is_taken_over = former in amending and heir in jobs
            if is_taken_over and heir and amending[former] not in upstream_of([jobs[heir]]):
                amending[former].needs.append(jobs[heir])
        return list(amending.values())

    def _watch_if_out_of_order(self, survey: Survey, node: Node) -> None:
        ensurer, seen, sighting = self._ensurer, survey.seen[node], survey.sighting(node)
        is_missing = isinstance(seen, Absence) and seen.is_vm and node in ensurer.consent.replaces
        if is_missing or (sighting and sighting.in_trouble and not node.existing):
            ensurer.gate.admit([ensurer.jobs[node]])
        if sighting and sighting.in_trouble:
            ensurer.idle[node] = partial(self._note_unwritten, node)

    def _note_unwritten(self, node: Node) -> None:
        """It was out of order before the run, which has nothing to write to it: no prune waits."""
        self._unwritten.add(node)
        self._past_writing[node].set()

    async def _prune_when_ensured(self) -> None:
        for event in (*self._surveyed.values(), *self._past_writing.values()):
            await event.wait()
        jobs = self._jobs
        # A dropped holder of a unique value can go in its taker's write, and so end after that.
        for node, job in list(jobs.items()):
            if node not in self._past_writing and not job.outcome:
                await _end_of(job)
        if not all(job.succeeded or node in self._unwritten for node, job in jobs.items()):
            return
        teardowns = [await self._teardown(survey) for survey in self._surveys]
        deletes = {node: job for each in teardowns for node, job in each.jobs().items()}
        jobs |= deletes
        await self._delete(deletes, {node for each in teardowns for node in each.deleting})

    async def _teardown(self, survey: Survey) -> Teardown:
        teardown = Teardown(survey)
        if self._prune:
            await self._search_again(survey)
            allowed = self._ensurer.consent.options.allow_data_loss
            teardown.add_dropped(prune=True, staying=self._graph.nodes, allow_data_loss=allowed)
        teardown.add_named(node for node in self._named if node.client in survey.clients)
        return teardown

    async def _search_again(self, survey: Survey) -> None:
        """The run may have taken long, and only now is it certain what its specs stand for."""
        graph, jobs, earlier = self._graph, self._ensurer.jobs, survey.dropped
        present = {
            node: result_of(job) if job.succeeded else self._ensurer.surveys[node].present[node]
            for node, job in jobs.items()
        }
        timeout = self._schedule.time_to_read
        found = await find_dropped(
            graph, survey.clients, self._marks, present, (), timeout, thorough=self._thorough
        )
        known = {node.support.key(node.spec): node for node in earlier.seen}
        members = {node.support.key(node.spec): node for node in found.seen}
        for key, node in known.items():
            is_there = key in members or node in survey.ledger.guests
            if node in self._jobs or not is_there:
                del earlier.seen[node], earlier.layers[node]
        for key, node in members.items():
            if key not in known and self._ensurer.shown is None:
                earlier.add(node, found.seen[node], found.layers[node])
        self._unsearched += [*found.unsearched, *survey.ledger.unsearched]

    def _last_word(self) -> dict[Node, dict[Slot, Guest | None]]:
        """What the records should say of their guests now, where that is news."""
        changes = defaultdict[Node, dict[Slot, Guest | None]](dict)
        for survey in self._surveys:
            for node, lodging in survey.ledger.wanted.items():
                keeper = self._jobs.get(lodging.keeper)
                if keeper and not (keeper.succeeded and survey.ledger.is_kept(node)):
                    continue
                guest = self._as_it_ended(survey, node, lodging.guest)
                guest = guest and survey.ledger.as_it_fits(lodging.keeper, guest)
                if guest != worth_recording(lodging.guest):
                    changes[lodging.keeper][lodging.slot] = guest
            for node in self._named:  # Its list may be one that cannot be read.
                if (job := self._jobs.get(node)) and job.outcome and job.outcome.status in _GONE:
                    for home, slot in survey.ledger.slots_of(node):
                        changes[home][slot] = None
        return changes

    def _as_it_ended(self, survey: Survey, node: Node, guest: Guest) -> Guest | None:
        if not ((job := self._jobs.get(node)) and job.succeeded and job.outcome):
            return worth_recording(guest)
        if job.outcome.status in _GONE or job.outcome._foreign:
            return None
        is_expected = survey.sighting(node) or node in survey.ledger.awaited
        if node in survey.seen and not (is_expected or job.outcome.status == "created"):
            guest = Guest(owned=node.claim)  # Somebody else made it meanwhile.
        return worth_recording(
            guest._replace(entries=self._ensurer.declared.get(node, guest.entries))
        )


async def _end_of(job: Job) -> None:
    over = asyncio.Event()
    job.when_over.append(lambda _: over.set())
    await over.wait()
