"""Who gets which keys, and when. Nothing here awaits, so cancellation cannot interrupt it.

A claim gets all of its keys at once, and holds none while it waits. So whoever wants only A
is not stuck behind a claim on A and B while B is busy.

On its own, that would starve a wide claim whose keys are never all free together. So once a
claim is blocked only by those who arrived after it, it *reserves* its keys against newcomers.
Reservations bring two dangers, and each has a rule:

- The latecomer may keep its key for an hour, with bystanders stuck behind the reservation.
  So a reservation *lapses* after as long again as the claim has already waited, and the
  latecomer then counts as an earlier arrival. Patience at least doubles each time, so it
  soon outlasts any holder.
- The latecomer may need a reserved key for a nested hold, which is a deadlock. So a
  reservation *excuses* every claim that it waits on, directly or through others.

Holders alone cannot deadlock, because the registry lets nested holds take only later keys.
"""

import asyncio
import bisect
import heapq
import itertools
from collections.abc import Iterable, Iterator
from operator import attrgetter

from cloudsync.foundation.progress import Progress, now
from cloudsync.locks.keys import Key

MIN_PATIENCE = 1.0

Want = tuple[Key, bool]  # The flag says whether the key is wanted exclusively.

_NOBODY: frozenset[int] = frozenset()
_arrivals = itertools.count()
_by_arrival = attrgetter("arrival")


class Claim:
    """One request for keys, from its arrival to its release."""

    __slots__ = (
        "arrival",
        "excused_by",
        "grant",
        "granted",
        "lapse",
        "outer",
        "owner",
        "parked_at",
        "seniority",
        "since",
        "waiting_inside",
        "wants",
    )

    def __init__(self, owner: Progress, outer: tuple["Claim", ...]) -> None:
        self.owner = owner
        self.outer = outer
        self.wants: tuple[Want, ...] = ()
        self.arrival = self.seniority = next(_arrivals)
        self.since = now()
        self.granted = False
        self.grant: asyncio.Future[None] | None = None  # What its waiter awaits.
        self.parked_at: Want | None = None
        self.lapse: asyncio.TimerHandle | None = None  # Set while it reserves its keys.
        self.excused_by: frozenset[int] = _NOBODY
        self.waiting_inside: dict[Claim, None] | None = None  # Most never have any.

    @property
    def patience(self) -> float:
        """How long it may make others wait: as long as it has waited itself."""
        return max(MIN_PATIENCE, now() - self.since)


class _Index(dict[Want, dict[Claim, None]]):
    """Claims by what they want, in order of insertion. An idle key has no entry."""

    def add(self, claim: Claim) -> None:
        for want in claim.wants:
            self.setdefault(want, {})[claim] = None

    def remove(self, claim: Claim) -> None:
        for want in claim.wants:
            del self[want][claim]
            if not self[want]:
                del self[want]

    def against(self, want: Want) -> Iterator[Claim]:
        key, exclusive = want
        yield from self.get((key, True), ())
        if exclusive:
            yield from self.get((key, False), ())


class LockTable:
    """The claims of one registry."""

    def __init__(self) -> None:
        self._holders = _Index()
        self._reservations = _Index()
        # A waiting claim is parked at just one key that blocks it, in order of arrival. What
        # blocks the first in a queue blocks the rest, so a release costs the same for any length.
        self._queues: dict[Want, list[Claim]] = {}
        self._due: list[tuple[int, Want]] = []
        self._excusing = False

    @property
    def idle(self) -> bool:
        return not (self._holders or self._reservations or self._queues)

    def request(self, claim: Claim, wants: Iterable[Want]) -> None:
        """Ask for `wants` in place of whatever the claim had, keeping its place in line."""
        self._withdraw(claim)
        claim.wants = tuple(wants)
        self._consider(claim)
        self._settle()

    def release(self, claim: Claim) -> None:
        """Take the claim out, whether it holds or waits."""
        self._withdraw(claim)
        self._settle()

    def blockers(self, claim: Claim) -> Iterator[Claim]:
        """The holders, then the reservations, at the key where the claim is parked."""
        if claim.parked_at is not None:
            yield from self._holders.against(claim.parked_at)
            yield from self._reserved_against(claim, claim.parked_at)

    def _consider(self, claim: Claim) -> None:
        """Grant the claim, or park it at a key that blocks it."""
        overtaken_at = None
        # Stay in the same queue if possible, or a whole queue would move on every release.
        for want in (claim.parked_at, *claim.wants) if claim.parked_at else claim.wants:
            if next(self._holders.against(want), None):
                overtaken_at = overtaken_at or want
                yields = not claim.lapse and any(
                    holder.seniority <= claim.arrival for holder in self._holders.against(want)
                )
            else:
                yields = False
            if yields or (self._reservations and any(self._reserved_against(claim, want))):
                self._unreserve(claim)
                self._park(claim, want)
                return
        if overtaken_at:
            self._park(claim, overtaken_at)
            self._reserve(claim)
        else:
            self._grant(claim)

    def _reserved_against(self, claim: Claim, want: Want) -> Iterator[Claim]:
        for other in self._reservations.against(want):
            if other.arrival < claim.arrival and other.arrival not in claim.excused_by:
                yield other

    def _grant(self, claim: Claim) -> None:
        self._withdraw(claim)
        self._holders.add(claim)
        claim.granted = True
        if self._reservations:
            for want in claim.wants:
                for other in list(self._reservations.against(want)):
                    if other.arrival > claim.arrival:
                        self._unreserve(other)
                        self._park(other, (want[0], dict(other.wants)[want[0]]))
        if claim.grant and not claim.grant.done():
            claim.grant.set_result(None)

    def _withdraw(self, claim: Claim) -> None:
        self._unreserve(claim)
        self._park(claim, None)
        if claim.granted:
            claim.granted = False
            self._holders.remove(claim)
            self._keys_freed(claim)

    def _park(self, claim: Claim, want: Want | None) -> None:
        if (previous := claim.parked_at) == want:
            return
        claim.parked_at = want
        if previous:
            queue = self._queues[previous]
            del queue[bisect.bisect_left(queue, claim.arrival, key=_by_arrival)]
            if not queue:
                del self._queues[previous]
            self._revisit(previous)
        if want:
            bisect.insort(self._queues.setdefault(want, []), claim, key=_by_arrival)
        for outer in claim.outer:
            inside = outer.waiting_inside = outer.waiting_inside or {}
            if want:
                inside[claim] = None
            else:
                del inside[claim]
        self._excuse_soon()

    def _reserve(self, claim: Claim) -> None:
        if not claim.lapse:
            claim.lapse = asyncio.get_running_loop().call_later(claim.patience, self._lapse, claim)
            self._reservations.add(claim)
            self._excuse_soon()

    def _unreserve(self, claim: Claim) -> None:
        if claim.lapse:
            claim.lapse.cancel()
            claim.lapse = None
            self._reservations.remove(claim)
            self._keys_freed(claim)

    def _lapse(self, claim: Claim) -> None:
        for want in claim.wants:
            for holder in self._holders.against(want):
                holder.seniority = min(holder.seniority, claim.arrival)
        self._unreserve(claim)
        self._consider(claim)
        self._settle()

    def _keys_freed(self, claim: Claim) -> None:
        if self._queues:
            for key, _ in claim.wants:
                self._revisit((key, True))
                self._revisit((key, False))
            self._excuse_soon()

    def _revisit(self, want: Want) -> None:
        if queue := self._queues.get(want):
            heapq.heappush(self._due, (queue[0].arrival, want))

    def _settle(self) -> None:
        """Look at the front of every queue that may move, earliest arrival first."""
        while self._due:
            arrival, want = heapq.heappop(self._due)
            # If the front has changed since, whoever left it has asked for another visit.
            if (queue := self._queues.get(want)) and queue[0].arrival <= arrival:
                self._consider(queue[0])

    def _excuse_soon(self) -> None:
        # The search is the one costly step, so it runs once for a whole burst of changes.
        if self._reservations and not self._excusing:
            self._excusing = True
            asyncio.get_running_loop().call_soon(self._excuse)

    def _excuse(self) -> None:
        self._excusing = False
        for reserver in dict.fromkeys(itertools.chain(*self._reservations.values())):
            for claim in self._awaited_by(reserver):
                if claim.parked_at:
                    claim.excused_by |= {reserver.arrival}
                    self._consider(claim)
        self._settle()

    def _awaited_by(self, reserver: Claim) -> list[Claim]:
        """The waiting claims that must be served before `reserver` can be."""
        chain, seen = [reserver], {reserver}
        for claim in chain:
            for want in claim.wants:
                inside = (holder.waiting_inside or () for holder in self._holders.against(want))
                for other in itertools.chain(self._reserved_against(claim, want), *inside):
                    if other not in seen:
                        seen.add(other)
                        chain.append(other)
        return chain[1:]
