"""Frozen snapshots of who waits for what."""

from dataclasses import dataclass
from typing import Literal

from cloudsync.foundation.text import listing, printable

WaitKind = Literal["lock", "blocked", "working", "backoff", "throttle", "reply"]


def format_seconds(seconds: float) -> str:
    """Write a span of time for people: `0.25 s`, `35 min 30 s`, `1 h 5 min`."""
    if seconds < 10:
        return f"{round(seconds, 2):g} s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "min"), (0 if hours else rest, "s")]
    return " ".join(f"{count} {unit}" for count, unit in parts if count)


@dataclass(frozen=True, kw_only=True)
class Wait:
    """One thing that an activity is waiting for."""

    kind: WaitKind
    """`lock`; `blocked` by other work in the cloud; the cloud `working` for us; our own
    `backoff`; a `throttle`; or the `reply` to one request."""
    what: str
    """What it waits for, in words."""
    seconds: float
    """How long this wait has lasted."""
    last_seen: str | None = None
    """The state or the failure that the last look found."""
    behind: tuple["Activity", ...] = ()
    """Those whom this wait depends on, such as a lock's first few holders."""

    def __str__(self) -> str:
        text = f"waiting {format_seconds(self.seconds)} for {self.what}"
        if self.last_seen:
            text += f" (last seen: {self.last_seen})"
        if self.behind:
            text += f", behind {_bracketed(self.behind)}"
        return printable(text)


@dataclass(frozen=True, kw_only=True)
class Activity:
    """A call in progress, or a caller's own `hold`."""

    name: str
    """Such as `ensure subnet demo/net/frontend`."""
    seconds: float
    """How long ago it began."""
    waits: tuple[Wait, ...] = ()
    """Outermost first: a wait for a gateway may contain a backoff after a failed poll."""
    holds: tuple[str, ...] = ()
    """The locks that it holds, in words."""
    abandoned: bool = False
    """Its caller has left, and its locks are kept only until the cloud finishes."""
    inside: tuple["Activity", ...] = ()
    """For one that others are behind and that waits for nothing itself: calls in its hold."""
    host: str | None = None
    """The machine that it runs on, if it is known only through a lock store."""
    pid: int | None = None
    """Its process on `host`."""

    def __str__(self) -> str:
        running = f"running for {format_seconds(self.seconds)}"
        if self.inside:
            running += f", around {_bracketed(self.inside)}"
        facts = [str(wait) for wait in self.waits] or [running]
        if self.holds:
            facts.append(f"holds {listing(self.holds)}")
        if self.abandoned:
            facts.append("its caller has left, but the cloud is still working")
        where = f" on {self.host} (pid {self.pid})" if self.host else ""
        return printable(f"{self.name}{where}: {'; '.join(facts)}")


def _bracketed(activities: tuple[Activity, ...]) -> str:
    return " and ".join(f"[{activity}]" for activity in activities)


@dataclass(frozen=True)
class Explanation:
    """Everything in progress at one moment, oldest first. `str()` gives a line for each."""

    activities: tuple[Activity, ...] = ()
    """The calls and holds."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.activities)) or "Nothing is in progress."
