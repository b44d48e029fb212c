"""The fleet itself: its verbs and their arguments."""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from typing import Any, Generic, NoReturn, TypeVar, cast

from cloudsync.engine.client import READ_TIMEOUT, Client, SpecFor, call_on, flag
from cloudsync.engine.following import leading, looking_around
from cloudsync.engine.operation import Operation
from cloudsync.engine.session import Session
from cloudsync.fleet.assessing import assess
from cloudsync.fleet.callbacks import Callbacks
from cloudsync.fleet.choosing import Goal
from cloudsync.fleet.keeping import Repairs
from cloudsync.fleet.outcomes import FleetResult
from cloudsync.fleet.planning import items_for
from cloudsync.fleet.rolling import Rollout
from cloudsync.fleet.roster import Roster
from cloudsync.fleet.slots import Blueprint, Slot, Zone
from cloudsync.fleet.telling import Teller
from cloudsync.fleet.working import Deadlines
from cloudsync.foundation.durations import Duration, to_seconds
from cloudsync.foundation.errors import CloudsyncError, InvalidSetting, InvalidSpec, Reason
from cloudsync.foundation.tasks import all_of
from cloudsync.specs.results import Result
from cloudsync.stack.destroy_plans import DestroyItem, DestroyPlan
from cloudsync.stack.outcomes import StackFailed, StackResult, is_foreign, what_went_wrong
from cloudsync.stack.plans import Plan
from cloudsync.stack.scheduling import Schedule, hold_stack
from cloudsync.stack.stack import Stack, plan_destroy_after

S = TypeVar("S", bound=Session)
R = TypeVar("R", bound=Result)

_Step = Callable[[], Awaitable[StackResult | None]]
"""It returns what it did to the shared resources."""

_log = logging.getLogger("cloudsync")

_AFTER_AN_OUTAGE = 30


class Fleet(Generic[R]):
    """So many healthy VMs across zones, with no controller and no state file.

    Members are known by a mark made from `name`, which is therefore the fleet's identity across a
    whole cloud account.

    If somebody else's VM has a slot's name, that slot is passed over.

    `healthy` is asked only about a VM that is on and in working order: often for a new one, and
    then every 30 s. If it raises or hangs, the run halts, but hanging for a minute on only some
    members counts against those. An unhealthy member gets a minute to drain, and then goes.

    Args:
        name: letters, digits and hyphens. Members are called `<name>-0`, `<name>-1` and so on.
        client: an open client.
        size: how many members it should have.
        member: gives the VM's spec for a `Slot`. What that refers to and is different for each
            slot is the member's own. What is the same for several is shared.
        zones: to spread the members over. Each is only handed to `member`.
        healthy: says whether a VM that runs is fit for its work. By default each one is.
        drain: called before a member is restarted or deleted.
        generation: any text. When it changes, `apply` replaces every member.
        ready_timeout: for a member to be made or changed, and to become healthy.
        drain_timeout: for `drain`.
    """

    def __init__(
        self,
        name: str,
        client: Client[S],
        *,
        size: int,
        member: Callable[[Slot], SpecFor[S, R]],
        zones: Sequence[str | int] | None = None,
        healthy: Callable[[R], Awaitable[bool]] | None = None,
        drain: Callable[[R], Awaitable[object]] | None = None,
        generation: str = "",
        ready_timeout: Duration = "30m",
        drain_timeout: Duration = "10m",
    ) -> None:
        if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,49}", name)):
            raise InvalidSetting(
                "a fleet's name is a letter and up to 49 letters, digits or hyphens"
            )
        if not isinstance(client, Client):
            raise InvalidSetting(
                f"a fleet takes a name and a client, got a {type(client).__name__}"
            )
        functions = {"member": member, "healthy": healthy or member, "drain": drain or member}
        if wrong := [option for option, function in functions.items() if not callable(function)]:
            raise InvalidSetting(f"{wrong[0]} must be a function")
        if not isinstance(generation, str):
            raise InvalidSetting(f"generation must be text, got a {type(generation).__name__}")
        self._name, self._client, self._member = name, client, member
        self._zones, self._generation = _checked_zones(zones), generation
        self._healthy, self._drain = healthy, drain
        self._deadlines = Deadlines(
            ready=to_seconds(ready_timeout, "ready_timeout"),
            drain=to_seconds(drain_timeout, "drain_timeout"),
        )
        self._on_resize: list[Callable[[], None]] = []
        self._size = _count("size", size)

    @property
    def name(self) -> str:
        """What its marks and its locks are made from."""
        return self._name

    @property
    def size(self) -> int:
        """How many members it should have. Set it at any time: a `keep` that runs follows."""
        return self._size

    @size.setter
    def size(self, size: int) -> None:
        self._size = _count("size", size)
        for wake in self._on_resize:
            wake()

    def __repr__(self) -> str:
        return f"Fleet({self._name!r}, size={self._size})"

    async def members(self, *, timeout: Duration | None = None) -> list[R]:
        """The members' VMs, by index. This takes no lock and writes nothing."""
        roster = self._roster(0)
        await roster.refresh(_seconds(timeout, READ_TIMEOUT))
        return [cast(R, member.result) for member in roster.vms]

    async def plan(self, *, timeout: Duration | None = None) -> Plan:
        """Say what `apply` would do now. It calls `healthy`, takes no lock and writes nothing."""
        roster, seconds = self._roster(self._size), _seconds(timeout, READ_TIMEOUT)
        shared = await self._shared(roster).plan(timeout=timeout)
        await self._survey(roster, seconds)
        if failure := roster.check_failure:
            raise InvalidSpec(f"{failure[0].name}: {failure[1].reason}") from failure[1].error
        members = items_for(roster, Goal(size=self._size, zones=self._zones, surge=0))
        items = *shared.items, *members
        return Plan(name=self._name, items=items, unsearched=shared.unsearched, kind="fleet")

    async def apply(
        self,
        *,
        surge: int = 1,
        unavailable: int = 0,
        timeout: Duration | None = None,
        prune: bool = False,
    ) -> FleetResult[R]:
        """Bring it to `size` healthy members that match the code, or raise `RolloutHalted`.

        With `unavailable=0`, extra members stand in for those that restart. A member that has been
        unhealthy for five minutes is replaced, if another shows that its code works. After a crash,
        run it again.

        If a zone has no room for a member, what was made for that member is deleted, and the
        result's `full` names the zone. If no zone has room, the run halts with `Reason.NO_ROOM`. No
        room means:

        - On Azure, `AllocationFailed`, `ZonalAllocationFailed`, `OverconstrainedAllocationRequest`,
          `OverconstrainedZonalAllocationRequest` or `SkuNotAvailable`. A spent quota halts the run.
        - On vSphere, any `InsufficientResourcesFault` or `NoDiskSpace` from the clone or the
          power-on.
        - On OpenNebula, a pending VM with a `SCHED_MESSAGE`, or a `host` that lacks the capacity.

        Args:
            surge: how many members there may be beyond `size`.
            unavailable: by how many the healthy ones may fall short of `size`.
            timeout: a deadline for the whole run, besides each member's own.
            prune: at the end, delete the shared resources that no member refers to any more.
        """
        surge, unavailable = _count("surge", surge), _count("unavailable", unavailable)
        if not (surge or unavailable):
            raise InvalidSetting("with surge=0 and unavailable=0, no member could ever be replaced")
        if unavailable > self._size > 0:
            raise InvalidSetting(
                f"unavailable is {unavailable}, more than the size of {self._size}"
            )
        goal = Goal(size=self._size, zones=self._zones, surge=surge, unavailable=unavailable)
        roster, prune = self._roster(self._size + surge), flag("prune", prune)
        shared = self._shared(roster)

        async def before() -> StackResult:
            result = await shared.apply()
            await self._survey(roster, math.inf)
            return result

        async def after() -> StackResult | None:
            return await shared.apply(prune=True) if prune else None

        return await self._roll("apply", roster, goal, timeout, before, after)

    async def plan_destroy(self, *, timeout: Duration | None = None) -> DestroyPlan:
        """Say what `destroy` would delete and keep now. This takes no lock and writes nothing."""
        roster = self._roster(self._size)
        await roster.refresh(_seconds(timeout, READ_TIMEOUT))
        members = (member for _, member in sorted(roster.members.items()))
        own = [node for each in members for node in (each.vm, *each.parts) if node]
        gone = [str(getattr(node.spec, "id", "")) for node in own]
        shared = await plan_destroy_after(self._shared(roster), gone, timeout)
        items = *(DestroyItem(name=node.label, action="delete") for node in own), *shared.items
        return replace(shared, name=self._name, items=items, kind="fleet")

    async def destroy(self, *, timeout: Duration | None = None) -> FleetResult[R]:
        """Drain and delete every member, and then the shared resources that the fleet created.

        If one of them cannot be deleted, it raises `RolloutHalted`.
        """
        roster, kept = self._roster(self._size), list[str]()
        shared = self._shared(roster)

        async def before() -> None:
            await roster.check(await roster.refresh(math.inf))
            roster.check_failure = None  # It only decides how long a drain may take.
            roster.callbacks.healthy = None

        async def after() -> StackResult:
            result = await shared.destroy(prune=True)
            kept.extend(str(each) for each in result.kept if not is_foreign(each))
            return result

        goal = Goal(size=0, zones=self._zones)
        result = await self._roll("destroy", roster, goal, timeout, before, after)
        return replace(result, kept=(*result.kept, *kept))

    async def keep(self) -> NoReturn:
        """Until cancelled: start, replace, add and remove members, to have `size` healthy ones.

        It never replaces a healthy member, so new code still takes an `apply`. Of the keepers that
        share a lock store, one works and the others stand by.

        It waits for an `apply` that is under way. A member that cannot start is replaced, in
        another zone if its own has no room. Repairs that fail back off by up to 15 minutes.

        Azure and OpenNebula are polled every 15 s by default. On Azure a poll is one list of the
        subscription's VMs, and polls keep under a tenth of Compute's 300 lists a minute. So beyond
        about 25 pages, a deletion can take over a minute to show. The watches on idle members
        appear neither in `explain()` nor in the progress display.
        """
        has_begun = False
        while True:
            try:
                roster = self._roster(self._size + 1)
                async with self._hold(""), roster.watching():
                    await self._begin_keeping(roster, strict=not has_begun)
                    has_begun = True
                    await self._keep(roster)
            except CloudsyncError as error:
                if error.reason is Reason.CLIENT_CLOSED or not (error.retryable or has_begun):
                    raise
                _log.warning("fleet %s: %s", self._name, error)
                await asyncio.sleep(_AFTER_AN_OUTAGE)

    async def _begin_keeping(self, roster: Roster, *, strict: bool) -> None:
        await roster.check(await roster.refresh(math.inf))
        if strict and (failure := roster.check_failure) and failure[1].error:
            raise InvalidSpec(f"{failure[0].name}: {failure[1].reason}") from failure[1].error

    async def _keep(self, roster: Roster) -> NoReturn:
        def goal() -> Goal:
            return Goal(size=self._size, zones=self._zones, surge=self._size, repairs_only=True)

        repairs, shared_for = Repairs(roster, goal, self._deadlines), 0
        self._on_resize.append(roster.changed.set)
        try:
            while True:
                await repairs.wait_for_work()
                async with self._hold("/members"):
                    if self._size > shared_for:
                        roster.blueprint = self._blueprint((shared_for := self._size) + 1)
                        await self._shared(roster).apply()
                    await roster.check(await roster.refresh(math.inf))
                    await repairs.run()
                _log.info("%s", repairs.report())
        finally:
            self._on_resize.remove(roster.changed.set)

    async def _roll(
        self,
        verb: str,
        roster: Roster,
        goal: Goal,
        timeout: Duration | None,
        before: _Step,
        after: _Step,
    ) -> FleetResult[R]:
        rollout = Rollout(roster, lambda: goal, self._deadlines)

        async def halting(step: _Step) -> None:
            """That the shared resources are a stack is not for the caller to know."""
            try:
                if result := await step():
                    rollout.note_shared(result)
            except StackFailed as failure:
                rollout.note_shared(failure.result)
                if step is before:  # The result names the members, which are yet to be read.
                    await roster.refresh()
                rollout.halt(None, what_went_wrong(failure.result, pruning=step is after), failure)
                rollout.raise_if_halted()

        async def work(session: Any, op: Operation) -> FleetResult[R]:
            async with self._hold("/members", op):
                await (support := roster.blueprint.support).wait_for_late_creates(session, op)
                with leading(op.id), Teller(op, goal.size, rollout.calls) as teller:
                    teller.say("what the members share, and a look at each")
                    async with roster.watching():
                        await halting(before)
                        await rollout.run(teller.count)
                        # A clone that a restarted vCenter has forgotten shows only once it is made.
                        may_have_missed = support.creates_show_late and rollout.has_written
                        if may_have_missed and await self._survey(roster, math.inf):
                            await rollout.run(teller.count)
                    teller.say("what the members shared")
                    await halting(after)
            return rollout.result()

        return await call_on(self._client, f"{verb} fleet {self._name}", work, _seconds(timeout))

    async def _survey(self, roster: Roster, timeout: float) -> bool:
        """Whether it found members that were not known."""
        members = await roster.refresh(timeout)
        with looking_around():
            await all_of(partial(assess, roster, member, timeout) for member in members)
        await roster.check(members)
        return bool(members)

    def _blueprint(self, slots: int) -> Blueprint:
        return Blueprint(
            self._name, self._client, self._member, self._zones, self._generation, slots
        )

    def _roster(self, slots: int) -> Roster:
        callbacks = Callbacks(self._healthy, self._drain)
        return Roster(self._blueprint(slots), f"fleet {self._name}/members", callbacks)

    def _shared(self, roster: Roster) -> Stack:
        stack = Stack(f"fleet {self._name}/shared")
        stack.add(self._client, *roster.blueprint.shared)
        return stack

    def _hold(self, part: str, call: Operation | None = None) -> AbstractAsyncContextManager[None]:
        """These names are stored formats, and sort in the order in which they are taken."""
        schedule = Schedule(limit=None, timeout=math.inf)
        return hold_stack(f"fleet {self._name}{part}", [self._client.runtime.locks], schedule, call)


def _count(name: str, value: object) -> int:
    if type(value) is not int or value < 0:
        raise InvalidSetting(f"{name} must be a whole number from 0 up, got {value!r}")
    return value


def _checked_zones(zones: object) -> Sequence[Zone]:
    if zones is None:
        return (None,)
    if not (isinstance(zones, list | tuple | range) and zones):
        raise InvalidSetting('zones takes a list of one or more, such as ["zone-a", "zone-b"]')
    if not all(isinstance(zone, str | int) for zone in zones):
        raise InvalidSetting(
            "each zone is a text or a number, which member can look anything up by"
        )
    if len(set(map(str, zones))) < len(zones):
        raise InvalidSetting("zones has one of them twice")
    return tuple(zones)


def _seconds(timeout: Duration | None, default: float = math.inf) -> float:
    return default if timeout is None else to_seconds(timeout)
