"""What a holder tells other processes about itself, so that they can explain their waits.

Notes are only ever shown. Exclusion never depends on them, and one that cannot be read is ignored.
"""

import json
import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter

from cloudsync.foundation.explanation import Activity
from cloudsync.foundation.progress import Progress, now, snapshots
from cloudsync.locks.keys import Lock


class HeldKey(NamedTuple):
    digest: int
    exclusive: bool
    label: str


@dataclass(frozen=True)
class Note:
    activity: Activity
    keys: tuple[HeldKey, ...]
    at: float
    """When `activity` was true, by the loop's clock."""

    def snapshot(self, depth: int = 0) -> Activity:
        activity, age = self.activity, max(0.0, now() - self.at)
        return _Aged(activity, age, activity.host, activity.pid).snapshot(depth)

    @property
    def gist(self) -> object:
        """Equal for two notes of which one is only the other grown older."""
        return self.keys, _gist(self.activity, self.at)


def _gist(activity: Activity, at: float) -> object:
    waits = [
        (w.what, w.last_seen, round(at - w.seconds, 1), [_gist(each, at) for each in w.behind])
        for w in activity.waits
    ]
    inside = [_gist(each, at) for each in activity.inside]
    return activity.name, round(at - activity.seconds, 1), activity.abandoned, waits, inside


@dataclass(frozen=True)
class _Aged:
    """Another process's activity as it would be now, if nothing has changed there."""

    activity: Activity
    age: float
    host: str | None
    pid: int | None

    def snapshot(self, depth: int = 0) -> Activity:
        activity = self.activity
        host, pid = (activity.host, activity.pid) if activity.host else (self.host, self.pid)

        def aged(others: tuple[Activity, ...]) -> tuple[Activity, ...]:
            return snapshots((_Aged(other, self.age, host, pid) for other in others), depth)

        return replace(
            activity,
            seconds=activity.seconds + self.age,
            waits=tuple(
                replace(wait, seconds=wait.seconds + self.age, behind=aged(wait.behind))
                for wait in activity.waits
            ),
            inside=aged(activity.inside),
            host=host,
            pid=pid,
        )


def note_of(progress: Progress, locks: Iterable[Lock]) -> Note:
    activity = replace(progress.snapshot(depth=1), host=socket.gethostname(), pid=os.getpid())
    keys = tuple(HeldKey(lock.key.digest, lock.exclusive, lock.label) for lock in locks)
    return Note(activity, keys, now())


def by_digest(notes: Iterable[Note]) -> dict[int, list[Note]]:
    index: dict[int, list[Note]] = {}
    for note in notes:
        for key in note.keys:
            index.setdefault(key.digest, []).append(note)
    return index


@cache
def _codec() -> TypeAdapter[list[Note]]:
    return TypeAdapter(list[Note])


def encode(notes: list[Note]) -> bytes:
    # A name may hold a lone surrogate, which only `json` can carry.
    return json.dumps(_codec().dump_python(notes), separators=(",", ":")).encode()


def decode(data: bytes) -> list[Note]:
    try:
        return _codec().validate_python(json.loads(data))
    except ValueError:
        return []
