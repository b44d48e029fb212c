"""Bringing a fleet to its goal. Each move starts as soon as the budget has room for it."""

import asyncio
import itertools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from cloudsync.engine.operation import Operation
from cloudsync.fleet.assessing import assess
from cloudsync.fleet.callbacks import CallbackFailed
from cloudsync.fleet.choosing import Goal, Move, Situation
from cloudsync.fleet.members import Member
from cloudsync.fleet.outcomes import FleetResult, RolloutHalted
from cloudsync.fleet.roster import Roster
from cloudsync.fleet.slots import Zone
from cloudsync.fleet.working import Deadlines, NeverHealthy, Worker
from cloudsync.foundation.errors import CloudsyncError, Reason, cause_of
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.progress import now
from cloudsync.foundation.text import listing
from cloudsync.stack.outcomes import StackResult

_log = logging.getLogger("cloudsync")

GRACE = 5 * 60
"""How long a member may be out of order before it is replaced, if its code is known to work."""


class Rollout:
    def __init__(self, roster: Roster, goal: Callable[[], Goal], deadlines: Deadlines) -> None:
        self.roster = roster
        self._goal = goal
        self._deadlines = deadlines
        self._worker = Worker(roster, deadlines)
        self._full: dict[Zone, CloudsyncError] = {}
        """The zones that had no room, with what the cloud said."""
        self._nudged: dict[Member, CloudsyncError | None] = {}
        """Those that were out of order and got a start, with what that failed of."""
        self._taken: set[int] = set()
        """The indexes whose names somebody else's VMs have."""
        self._done: dict[str, list[str]] = {"created": [], "changed": [], "deleted": []}
        self._halted: RolloutHalted | None = None
        self._under_way = 0
        self._shared: list[str] = []

    def situation(self) -> Situation:
        return Situation(self._goal(), self.roster.members.values(), self._full)

    @property
    def has_written(self) -> bool:
        return any(self._done.values())

    def calls(self) -> Iterable[Operation]:
        return self._worker.calls

    def result(self) -> FleetResult[Any]:
        members = self.roster.vms
        counts = Counter(each.zone for each in members)
        return FleetResult(
            name=self.roster.blueprint.name,
            members=tuple(each.result for each in members if each.result),
            spread={zone: counts[zone] for zone in self._goal().zones},
            full=tuple(self._full),
            created=tuple(self._done["created"]),
            changed=tuple(self._done["changed"]),
            deleted=tuple(self._done["deleted"]),
            kept=tuple(self._worker.kept),
            shared=tuple(self._shared),
        )

    def note_shared(self, result: StackResult) -> None:
        written = (each for each in result.done if each.status not in ("unchanged", "absent"))
        self._shared += (f"{each.name}: {each.status}" for each in written)

    async def run(self, tell: Callable[[list[Member]], None] | None = None) -> None:
        """After a halt, what is under way runs to its end. Then `RolloutHalted` is raised."""
        changed = self.roster.changed
        async with asyncio.TaskGroup() as tasks:
            while True:
                changed.clear()
                patience = self._review()
                while not self._halted and (move := self._next_move()):
                    self._under_way += 1
                    tasks.create_task(self._carry_out(self._begin(move)), name="cloudsync: fleet")
                if tell:
                    tell(self.roster.vms)
                if not self._under_way and (self._halted or self._is_over(patience)):
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if patience == math.inf else patience):
                        await changed.wait()
        self.raise_if_halted()

    def raise_if_halted(self) -> None:
        if self._halted:
            self._halted.result = self.result()
            raise self._halted

    def halt(self, member: Member | None, reason: str, cause: BaseException | None = None) -> None:
        if self._halted is None:
            self._halted = RolloutHalted(f"{member.name}: {reason}" if member else reason)
            self._halted.reason = cause.reason if isinstance(cause, CloudsyncError) else None
            self._halted.member, self._halted.__cause__ = member.name if member else None, cause

    def _next_move(self) -> Move | None:
        return self.situation().next_move()

    def _review(self) -> float:
        """Judge the members that are out of order. It returns the seconds to the next verdict."""
        if failure := self.roster.check_failure:
            self.halt(failure[0], failure[1].reason, failure[1].error)
        staying, patience = self.situation().staying, math.inf
        # If the code has no healthy member to show, another of its members would do no better.
        is_proven = any(each.is_healthy and not each.need for each in staying)
        allowed = min(GRACE, self._deadlines.ready) if is_proven else self._deadlines.ready
        for member in (each for each in staying if each.task is None and each.need is None):
            if member.power not in (None, "on") and not member.is_fresh:
                member.need = "start"
            elif member.power is None and not member.is_fresh and member not in self._nudged:
                # A crashed run's VM may be waiting for room, which only a start would tell.
                self._nudged[member] = None
                member.need = "start"
            elif member.sick_since is None:
                continue
            elif (left := member.sick_since + allowed - now()) > 0:
                patience = min(patience, left)
            elif is_proven and not member.is_fresh:
                member.given_up = True
            else:
                limit = format_seconds(allowed)
                reason = f"it has not been healthy for {limit}: {member.ailment}"
                self.halt(member, reason, self._nudged.get(member))
        return math.inf if self._halted else patience

    def _is_over(self, patience: float) -> bool:
        """With nothing under way: whether all is well, or else nothing can come of waiting."""
        situation = self.situation()
        if situation.is_final:
            return True
        if patience < math.inf or any(m.is_up and m.verdict is None for m in situation.staying):
            return False
        if situation.homeless:
            zones = listing([str(zone) for zone in self._full if zone is not None])
            lack = f"there is no room for {situation.homeless} more{zones and ' in '}{zones}"
            cause = next(reversed(self._full.values()))
            self.halt(None, f"{lack}: {cause_of(cause)}", cause)
        else:
            sick = next((each for each in self.roster.vms if not each.is_healthy), None)
            why = f"{sick.ailment}, and " if sick else ""
            self.halt(sick, f"{why}no further member can be spared within surge and unavailable")
        return True

    def _begin(self, move: Move) -> tuple[Member, bool]:
        """The member, which now counts as busy, and whether it was healthy."""
        roster, member = self.roster, move.member
        if member is None:
            index = next(
                n for n in itertools.count() if not (n in roster.members or n in self._taken)
            )
            *parts, vm = roster.blueprint.own(index, move.zone)
            member = Member(index, move.zone, str(getattr(vm.spec, "name", "")), vm=vm)
            member.parts = {node: position for position, node in enumerate(parts)}
            roster.members[index] = member
        was_healthy, member.task = member.is_healthy, move.task
        return member, was_healthy

    async def _carry_out(self, begun: tuple[Member, bool]) -> None:
        member, was_healthy = begun
        try:
            if member.task in ("delete", "restart"):
                await self._worker.drain(member, is_healthy=was_healthy)
            if member.task == "delete":
                await self._delete(member)
            elif member.task == "create":
                await self._create(member)
            else:
                await self._change(member)
        except CallbackFailed as failure:
            self._failed(member, failure.reason, failure.error)
        except NeverHealthy as failure:
            self._failed(member, str(failure), None)
        except CloudsyncError as error:
            self._failed(member, cause_of(error), error)
        finally:
            member.task = None
            member.note_health()
            self._under_way -= 1
            self.roster.changed.set()

    def _failed(self, member: Member, reason: str, cause: BaseException | None) -> None:
        self.halt(member, reason, cause)

    async def _delete(self, member: Member) -> None:
        had_vm, took_room = member.vm is not None, member.power == "on"
        await self._worker.delete(member)
        if member.vm is not None:
            await self._admit(member)
        elif had_vm:
            self._done["deleted"].append(member.name)
            if took_room:
                self._full.pop(member.zone, None)

    async def _change(self, member: Member) -> None:
        restarts, only_start = member.task == "restart", member.task == "start"
        member.is_fresh = True
        try:
            await self._worker.bring_up(member, allow_restart=restarts, only_start=only_start)
        except CloudsyncError as error:
            if error.reason is Reason.NO_ROOM and member.power != "on":
                self._note_full(member, error)
                member.given_up = True
            elif member in self._nudged and only_start:
                self._nudged[member] = error
                member.is_fresh = False  # It is judged as any other that is out of order.
            else:
                raise
        else:
            self._done["changed"].append(member.name)
        member.need, member.changes = None, ()

    def _note_full(self, member: Member, error: CloudsyncError) -> None:
        _log.warning(
            "fleet %s has no room for %s: %s",
            self.roster.blueprint.name,
            member.name,
            cause_of(error),
        )
        self._full[member.zone] = error

    async def _create(self, member: Member) -> None:
        if not await self._is_vacant(member):
            return
        member.is_fresh = True
        try:
            await self._worker.bring_up(member, allow_restart=False)
        except CloudsyncError as error:
            if error.reason is not Reason.NO_ROOM:
                raise
            self._note_full(member, error)
            member.task = "delete"
            await self._worker.delete(member)
        else:
            self._done["created"].append(member.name)

    async def _is_vacant(self, member: Member) -> bool:
        """A list can lack what was just made, and somebody else's VM can have the name."""
        roster, planned = self.roster, member.vm
        assert planned
        if (is_ours := await roster.is_ours(planned)) is None:
            return True
        if is_ours:
            member.vm, member.parts = None, {}
            await roster.take_in(planned, 0)
            await self._admit(member)
        else:
            _log.warning("fleet %s does not own %s", roster.blueprint.name, planned.label)
            self._taken.add(member.index)
            roster.forget(member)
        return False

    async def _admit(self, member: Member) -> None:
        """One that has come to light since the run began."""
        await self.roster.refresh()
        if member.vm is not None and not self._goal().repairs_only:
            await assess(self.roster, member)
        if member.is_up:
            await self.roster.check_one(member)
