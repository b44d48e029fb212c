"""The live record of one activity, from which events and explanations both come."""

import asyncio
import contextvars
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from cloudsync.foundation.errors import DeadlineExceeded
from cloudsync.foundation.events import Event, WaitBegan, WaitEnded
from cloudsync.foundation.explanation import Activity, Explanation, Wait, WaitKind

next_id = itertools.count(1).__next__
"""Ids only rise, so a new one marks a moment: all that has a lower id began before it."""

# A lock can have thousands of holders, each with waits of its own. So an explanation branches
# only near its top, and below that follows one chain to its root.
SHOWN_BEHIND = 3
_BRANCHING_DEPTH = 2
_LONGEST_CHAIN = 24

TIMER_SLACK = 1e-6
"""A timer can fire a rounding error short of its time."""


def now() -> float:
    """The loop's clock: the only one that cloudsync reads, so that time can be simulated."""
    return asyncio.get_running_loop().time()


class Blocker(Protocol):
    """Someone to wait behind, in this process or another."""

    def snapshot(self, depth: int = 0) -> Activity:
        """`depth` counts the activities that are behind this one in the explanation."""


def snapshots(blockers: Iterable[Blocker], depth: int) -> tuple[Activity, ...]:
    """The few that an activity at `depth` shows of those whom it depends on."""
    shown = SHOWN_BEHIND if depth < _BRANCHING_DEPTH else int(depth < _LONGEST_CHAIN)
    return tuple(each.snapshot(depth + 1) for each in itertools.islice(blockers, shown))


class Subject(Protocol):
    """What a wait is about. It is asked only when someone wants to know."""

    def awaited(self) -> str: ...

    def blockers(self) -> Iterable[Blocker]: ...


@dataclass(slots=True)
class _Declared:
    what: str | Callable[[], str]
    behind: Callable[[], Iterable[Blocker]]

    def awaited(self) -> str:
        return self.what() if callable(self.what) else self.what

    def blockers(self) -> Iterable[Blocker]:
        return self.behind()


@dataclass(slots=True, eq=False)
class LiveWait:
    """A wait in progress. Whoever waits keeps `last_seen` current."""

    owner: "Progress"
    kind: WaitKind
    subject: Subject
    since: float
    last_seen: str | None = None
    _announced: str | None = None

    def __enter__(self) -> Self:
        owner = self.owner
        owner._waits.append(self)
        # Single requests would drown the other events, so only `explain()` shows them.
        if self.kind != "reply" and owner._listener is not None:
            self._announced = self.subject.awaited()
            owner.emit(WaitBegan, kind=self.kind, what=self._announced)
        return self

    def __exit__(self, *exc_info: object) -> None:
        owner = self.owner
        owner._waits.remove(self)
        if self._announced:
            seconds = owner._loop.time() - self.since
            owner.emit(WaitEnded, kind=self.kind, what=self._announced, seconds=seconds)


class Labelled(Protocol):
    def labels(self) -> Iterable[str]:
        """What to call each of a hold's locks."""


class Progress:
    """What an activity holds and waits for."""

    def __init__(self, name: str, listener: Callable[[Event], None] | None = None) -> None:
        self.id = next_id()
        self.name = name
        self.holds: dict[Labelled, None] = {}
        self.inside: dict[object, Progress] = {}
        """Those who hold or want locks within this one's hold, by their claims."""
        self._loop = asyncio.get_running_loop()
        self.started = self._loop.time()
        self._listener = listener
        self._waits: list[LiveWait] = []

    @property
    def abandoned(self) -> bool:
        return False

    @property
    def in_trouble(self) -> bool:
        """Whether requests are failing, which those who depend on this activity should show."""
        return any(wait.kind in ("backoff", "throttle") for wait in self._waits)

    def redact(self, text: str) -> str:
        return text

    def emit(self, event: type[Event], **fields: Any) -> None:
        if self._listener is not None:
            self._listener(
                event(operation=self.name, operation_id=self.id, at=self._loop.time(), **fields)
            )

    def waiting(
        self,
        kind: WaitKind,
        what: str | Callable[[], str],
        *,
        last_seen: str | None = None,
        behind: Callable[[], Iterable[Blocker]] = tuple,
    ) -> LiveWait:
        """Declare what a `with` block waits for. Every await that can last is in one."""
        subject = _Declared(what, behind)
        return LiveWait(self, kind, subject, self._loop.time(), last_seen)

    def snapshot(self, depth: int = 0) -> Activity:
        moment = self._loop.time()
        waits = tuple(
            Wait(
                kind=wait.kind,
                what=wait.subject.awaited(),
                seconds=moment - wait.since,
                last_seen=wait.last_seen and self.redact(wait.last_seen),
                behind=snapshots(wait.subject.blockers(), depth),
            )
            for wait in self._waits
        )
        return Activity(
            name=self.name,
            seconds=moment - self.started,
            waits=waits,
            holds=() if depth else tuple(x for hold in self.holds for x in hold.labels()),
            abandoned=self.abandoned,
            inside=snapshots(self.inside.values(), depth) if depth and not waits else (),
        )

    def deadline_error(self, headline: str) -> DeadlineExceeded:
        """An error that says what is being waited for. Build it before the waits unwind."""
        activity = self.snapshot()
        error = DeadlineExceeded("; ".join([headline, *map(str, activity.waits)]))
        error.explanation = Explanation((activity,))
        error.operation = self.name
        return error


_log = logging.getLogger("cloudsync")

_LOOK_EVERY = 30
_FIRST_AFTER = 60
_LONGEST_GAP = 600
_MOST_LINES = 10


class Reminders:
    """One timer for all activities, so that a fleet gives a few lines and not one for each."""

    def __init__(self, activities: Callable[[], Mapping[int, Progress]]) -> None:
        self._activities = activities
        self._loop: asyncio.AbstractEventLoop | None = None
        self._due: dict[int, float] = {}

    def start(self) -> None:
        """Call this when an activity begins. The timer lapses once there are none."""
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop = loop
            # An empty context, or every record would carry the trace of whoever came first.
            loop.call_later(_LOOK_EVERY, self._look, loop, context=contextvars.Context())

    def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, moment = None, loop.time()
        activities = self._activities()
        if activities:
            self.start()
        if not _log.isEnabledFor(logging.INFO):
            return
        self._due = {
            id: self._due.get(id, each.started + _FIRST_AFTER) for id, each in activities.items()
        }
        late = [
            each
            for id, each in sorted(activities.items())
            if each._waits and round(self._due[id] - moment, 3) <= 0
        ]
        for each in late:
            self._due[each.id] = moment + min(moment - each.started, _LONGEST_GAP)
        for each in late[:_MOST_LINES]:
            _log.info("%s", each.snapshot())
        if len(late) > _MOST_LINES:
            _log.info("%d more are waiting: explain() has them all", len(late) - _MOST_LINES)
