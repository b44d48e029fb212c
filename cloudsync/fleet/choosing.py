"""What to do next to a fleet. It only decides, from the members as they are now."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cloudsync.fleet.members import Member, Task
from cloudsync.fleet.slots import Zone


@dataclass(frozen=True, kw_only=True)
class Goal:
    size: int
    zones: Sequence[Zone]
    surge: int = 1
    unavailable: int = 0
    repairs_only: bool = False
    """A keeper never replaces a healthy member, not even for a better spread."""


class Move(NamedTuple):
    task: Task
    member: Member | None = None
    zone: Zone = None


class Situation:
    """Who stays, who must go, and where members are lacking."""

    def __init__(self, goal: Goal, members: Iterable[Member], full: Collection[Zone] = ()) -> None:
        self._goal = goal
        self._full = full
        every = list(members)
        self._debris = [each for each in every if each.vm is None and each.task is None]
        self._present = [each for each in every if each.vm is not None]
        self._places = sum(each.takes_a_place for each in every)
        self._alive = [each for each in self._present if each.task != "delete"]
        self._healthy = sum(each.is_healthy for each in self._alive)
        self.outdated = [m for m in self._alive if m.need == "replace" or m.given_up]
        fit = [m for m in self._alive if not (m.need == "replace" or m.given_up)]
        # With none to spare, a member can be restarted only while an extra one stands in for it.
        restarts = sum(each.need == "restart" for each in fit)
        wanted = goal.size + (0 if goal.unavailable else min(goal.surge, restarts))
        self.surplus, self.lacking = self._spread(fit, wanted)
        self.staying = [each for each in fit if each not in self.surplus]
        self.homeless = max(0, wanted - len(self.staying) - sum(self.lacking.values()))
        """How many no zone has room for."""

    @property
    def is_final(self) -> bool:
        """Whether the fleet is as it should be."""
        is_busy = any(each.task for each in self._present)
        unfinished = any(each.need or not each.is_healthy for each in self.staying)
        misfits = self.outdated or self.surplus or self.lacking or self.homeless or self._debris
        return not (is_busy or unfinished or misfits)

    def next_move(self, *, may_create: bool = True) -> Move | None:
        goal = self._goal
        if self._debris:
            return Move("delete", self._debris[0])
        if victim := self._victim():
            return Move("delete", victim)
        if may_create and self.lacking and self._places < goal.size + goal.surge:
            return Move("create", zone=max(self.lacking, key=self.lacking.__getitem__))
        # A change in place can do harm too, so it goes no faster than a replacement would.
        unproven = sum(m.task is not None or not (m.is_healthy or m.need) for m in self.staying)
        for member in (each for each in self.staying if each.task is None and each.need):
            if member.need == "restart":
                if self._can_spare(member):
                    return Move("restart", member)
            elif not member.is_up or unproven < goal.surge + goal.unavailable:
                return Move("start" if member.need == "start" else "update", member)
        return None

    def _victim(self) -> Member | None:
        crowding = Counter(each.zone for each in self._alive)
        idle = (each for each in (*self.outdated, *self.surplus) if each.task is None)

        def order(member: Member) -> tuple[bool | int, ...]:
            # Its going may make room where there was none.
            has_room = member.zone not in self._full
            is_current = member.need != "replace"
            return member.is_healthy, has_room, is_current, -crowding[member.zone], member.index

        return min(filter(self._can_spare, idle), key=order, default=None)

    def _can_spare(self, member: Member) -> bool:
        goal = self._goal
        floor = goal.size - goal.unavailable
        if member.is_healthy:
            # One that only moves to another zone waits for its successor, which may find no room.
            only_moves = member in self.surplus and goal.surge
            return self._healthy > (goal.size if only_moves else floor)
        if goal.repairs_only or member in self.surplus:
            return True
        # If all look sick the check may be wrong. So, as in a Kubernetes Deployment, a sick member
        # goes only when a successor has proved itself.
        return len(self._alive) - self._unproven > floor

    def _spread(self, fit: list[Member], wanted: int) -> tuple[dict[Member, None], dict[Zone, int]]:
        """Those that are too many, and how many each zone lacks."""
        goal = self._goal
        best_first = sorted(fit, key=lambda m: (not _is_sound(m), m.need == "restart", m.index))
        excess = max(0, len(fit) - wanted)
        # The sick go first wherever they are, though others must then make up the spread.
        surplus = dict.fromkeys([m for m in reversed(best_first) if not _is_sound(m)][:excess])
        have = Counter(each.zone for each in fit if each not in surplus)
        shares = self._shares(have, wanted)
        for member in best_first:
            if member not in surplus:
                shares[member.zone] -= 1
                if shares[member.zone] < 0:
                    surplus[member] = None
        lacking = +shares
        while goal.repairs_only and len(surplus) > excess:
            surplus.popitem()
            if lacking:
                lacking -= Counter([min(lacking, key=lacking.__getitem__)])
        self._unproven = sum(
            not each.is_healthy and each not in surplus and (each.need is None or bool(each.task))
            for each in fit
        )
        return surplus, dict(lacking)

    def _shares(self, have: Counter[Zone], wanted: int) -> Counter[Zone]:
        """As even as the room allows. Any that are left over go where members are already."""
        shares = Counter[Zone]()
        zones = sorted(self._goal.zones, key=lambda zone: -have[zone])
        for zone in [each for each in reversed(zones) if each in self._full]:
            if have[zone] * len(zones) < wanted:
                shares[zone] = have[zone]
                wanted -= have[zone]
                zones.remove(zone)
        for position, zone in enumerate(zones):
            shares[zone] = wanted // len(zones) + (position < wanted % len(zones))
        return shares


def _is_sound(member: Member) -> bool:
    """Healthy, or being worked on and so still to be judged."""
    return member.is_healthy or member.task is not None
