"""Telling a crash from a release.

A dead holder's keys are free at once, but its last write can still reach the cloud, and undo what
the next holder does. So a write leaves a *trace* of its keys in the store before it is sent, and
takes it away once its outcome is known. Whoever gets a key and finds a trace outwaits that write.
"""

from collections.abc import Collection, Iterable, Iterator

from cloudsync.foundation.pacing import LATE_LANDING
from cloudsync.foundation.progress import now
from cloudsync.locks.keys import Lock

STALE_AFTER = 3600
"""A trace that is this old when it is first found is of a request that has long been over."""


def trace_ids(locks: Iterable[Lock]) -> list[int]:
    """A stored format: twice the key's digest, and one more if it is held exclusively."""
    return [2 * lock.key.digest + lock.exclusive for lock in locks if not lock.is_former]


def rivals_of(id: int) -> tuple[int, ...]:
    """The ids of the holds that exclude this one."""
    return (id, id - 1) if id & 1 else (id + 1,)


class Traces:
    """Those of one registry. A store's subclass also shares them with other processes."""

    def __init__(self) -> None:
        self._landing_until: dict[int, float] = {}

    def add(self, ids: Collection[int]) -> None:
        """A write is about to be sent under these. Each call is matched by one of `remove`."""

    def remove(self, ids: Collection[int]) -> None: ...

    def abandon(self, ids: Collection[int]) -> None:
        """The process lives on, but nobody in it will learn what became of the write."""
        self._expect_landing(ids, LATE_LANDING)

    def may_obstruct(self) -> bool:
        """If not, there are no `obstacles`. Every hold asks, so this is cheap."""
        return bool(self._landing_until)

    def obstacles(self, locks: Iterable[Lock]) -> Iterator[tuple[float, Lock]]:
        """For keys that are in hand: until when an earlier holder's write may land under each."""
        if not self._landing_until:
            return
        moment = now()
        for lock in locks:
            for id in trace_ids([lock]):
                for rival in rivals_of(id):
                    if (until := self._landing_until.get(rival, moment)) > moment:
                        yield until, lock
        if next(reversed(self._landing_until.values())) + LATE_LANDING < moment:
            self._landing_until.clear()

    def _expect_landing(self, ids: Iterable[int], within: float) -> None:
        for id in ids:
            self._landing_until.pop(id, None)  # So that the last is the newest.
            self._landing_until[id] = now() + within
