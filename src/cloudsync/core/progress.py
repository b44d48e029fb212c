"""The live record of one activity, from which events and explanations both come."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cloudsync.core.errors import DeadlineExceeded
from cloudsync.core.explanation import Activity, Explanation, Wait, WaitKind
from cloudsync.events import Event, WaitBegan, WaitEnded

next_id = itertools.count(1).__next__
"""Ids only rise, so a new one marks a moment: all that has a lower id began before it."""

# A lock can have thousands of holders, each with waits of its own.
_SHOWN_BEHIND = 3
_SHOWN_DEPTH = 4


def now() -> float:
    """The loop's clock: the only one that cloudsync reads, so that time can be simulated."""
    return asyncio.get_running_loop().time()


@dataclass(slots=True, eq=False)
class LiveWait:
    """A wait in progress. Whoever waits keeps `last_seen` current."""

    kind: WaitKind
    what: Callable[[], str]
    behind: Callable[[], Iterable["Progress"]]
    since: float
    last_seen: str | None = None


class Progress:
    """What an activity holds and waits for."""

    def __init__(self, name: str, listener: Callable[[Event], None] | None = None) -> None:
        self.id = next_id()
        self.name = name
        self.holds: list[str] = []
        self._clock = asyncio.get_running_loop().time
        self.started = self._clock()
        self._listener = listener
        self._waits: list[LiveWait] = []

    @property
    def abandoned(self) -> bool:
        return False

    @property
    def in_trouble(self) -> bool:
        """Whether requests are failing, which those who depend on this activity should show."""
        return any(wait.kind in ("backoff", "throttle") for wait in self._waits)

    def emit(self, event: type[Event], **fields: Any) -> None:
        if self._listener is not None:
            self._listener(
                event(operation=self.name, operation_id=self.id, at=self._clock(), **fields)
            )

    @contextmanager
    def waiting(
        self,
        kind: WaitKind,
        what: str | Callable[[], str],
        *,
        last_seen: str | None = None,
        behind: Callable[[], Iterable["Progress"]] = tuple,
    ) -> Iterator[LiveWait]:
        """Declare what the enclosed block waits for. Every await that can last is in one."""
        describe = what if callable(what) else lambda: what
        wait = LiveWait(kind, describe, behind, self._clock(), last_seen)
        self._waits.append(wait)
        # Single requests would drown the other events, so only `explain()` shows them.
        announced = describe() if kind != "reply" else None
        if announced:
            self.emit(WaitBegan, kind=kind, what=announced)
        try:
            yield wait
        finally:
            self._waits.remove(wait)
            if announced:
                self.emit(WaitEnded, kind=kind, what=announced, seconds=self._clock() - wait.since)

    def snapshot(self, depth: int = _SHOWN_DEPTH) -> Activity:
        moment = self._clock()
        waits = tuple(
            Wait(
                kind=wait.kind,
                what=wait.what(),
                seconds=moment - wait.since,
                last_seen=wait.last_seen,
                behind=tuple(
                    other.snapshot(depth - 1)
                    for other in itertools.islice(wait.behind(), _SHOWN_BEHIND if depth else 0)
                ),
            )
            for wait in self._waits
        )
        return Activity(
            name=self.name,
            seconds=moment - self.started,
            waits=waits,
            holds=tuple(self.holds) if depth == _SHOWN_DEPTH else (),
            abandoned=self.abandoned,
        )

    def deadline_error(self, headline: str) -> DeadlineExceeded:
        """An error that says what is being waited for. Build it before the waits unwind."""
        activity = self.snapshot()
        error = DeadlineExceeded("; ".join([headline, *map(str, activity.waits)]))
        error.explanation = Explanation((activity,))
        error.operation = self.name
        return error
