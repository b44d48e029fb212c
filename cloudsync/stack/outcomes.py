"""What a run of a stack did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, cast

from cloudsync.engine.client import Client, SpecFor
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.explanation import Wait, format_seconds
from cloudsync.foundation.text import printable
from cloudsync.specs.base import Spec
from cloudsync.specs.results import Result
from cloudsync.stack.declarations import AnySpec
from cloudsync.stack.graph import Lookup

R = TypeVar("R", bound=Result)

Status = Literal[
    "created",
    "changed",
    "replaced",
    "unchanged",
    "deleted",
    "absent",
    "kept",
    "failed",
    "skipped",
    "unknown",
]
UNFINISHED = ("failed", "skipped", "unknown")

_SHOWN_FAILURES = 5


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a run went for one resource."""

    name: str
    """Such as `subnet demo/net/frontend`."""
    spec: Spec = field(repr=False)
    """All the stack's specs for it, merged. For what is not in the code, a spec by id."""
    status: Status
    """`unknown` means that a write was sent, and may yet land. `skipped` ones were not begun."""
    reason: str | None = None
    """Why it was kept or skipped, failed, or is unknown."""
    error: Exception | None = field(default=None, repr=False)
    """What its call raised, if anything."""
    result: Result | None = field(default=None, repr=False)
    """What `ensure` returned, or the resource that a destroy found and kept."""
    seconds: float = 0
    """From the start of the run until this outcome."""
    waits: tuple[Wait, ...] = ()
    """What it waited for and how long in all, the longest first. One can lie within another."""
    _foreign: bool = field(default=False, repr=False, compare=False)
    """Whether it was kept because it never was the stack's."""

    def __str__(self) -> str:
        text = f"{self.name}: {self.status}"
        if self.seconds >= 1:
            text += f" after {format_seconds(round(self.seconds))}"
        if self.waits and (longest := self.waits[0]).seconds >= 1:
            text += f" (waited {format_seconds(round(longest.seconds))} for {longest.what})"
        return printable(f"{text}: {self.reason}" if self.reason else text)


@dataclass(frozen=True, kw_only=True)
class StackResult:
    """Every resource's outcome. `result[spec]` is what `ensure` returned for it."""

    name: str
    """The stack's."""
    outcomes: tuple[Outcome, ...]
    """One for each resource, each after those that it had to wait for."""
    unsearched: tuple[str, ...] = ()
    """Why the search for dropped resources was incomplete, if it was."""
    _lookup: Lookup[Outcome] = field(repr=False, compare=False)

    @property
    def done(self) -> tuple[Outcome, ...]:
        """What is now as it should be, whether or not that took a write."""
        return self._with("created", "changed", "replaced", "unchanged", "deleted", "absent")

    @property
    def kept(self) -> tuple[Outcome, ...]:
        """What a delete left on purpose, or an apply's `plan` showed as dropped with no prune."""
        return self._with("kept")

    @property
    def failed(self) -> tuple[Outcome, ...]:
        """Each has its `error`, unless the run was cancelled."""
        return self._with("failed")

    @property
    def skipped(self) -> tuple[Outcome, ...]:
        """What was not begun, as a rule because something before it did not succeed."""
        return self._with("skipped")

    @property
    def unknown(self) -> tuple[Outcome, ...]:
        """A write was sent, and may yet land. The next run settles it."""
        return self._with("unknown")

    def outcome(self, spec: AnySpec, *, client: Client[Any] | None = None) -> Outcome:
        """How it went for one spec. If that was added for several clients, say which."""
        return self._lookup[client, spec]

    def __getitem__(self, spec: SpecFor[Any, R] | tuple[Client[Any], SpecFor[Any, R]]) -> R:
        """One spec's result. If it was added for several clients, write `result[client, spec]`."""
        outcome = self._lookup[spec]
        if outcome.result is None:
            raise KeyError(f"there is no result for {outcome}")
        return cast(R, outcome.result)

    def __str__(self) -> str:
        notable = (each for each in self.outcomes if each.status not in ("unchanged", "absent"))
        gaps = (printable(f"not searched for dropped resources: {why}") for why in self.unsearched)
        return "\n  ".join([self._headline(), *map(str, notable), *gaps])

    def _headline(self) -> str:
        counts = Counter(each.status for each in self.outcomes)
        summary = ", ".join(f"{count} {status}" for status, count in counts.items())
        return printable(f"stack {self.name}: {summary or 'empty'}")

    def _with(self, *statuses: Status) -> tuple[Outcome, ...]:
        return tuple(each for each in self.outcomes if each.status in statuses)


class StackFailed(CloudsyncError):
    """Some of a stack's resources failed, or have an unknown outcome. Run it again to go on.

    A missing consent, such as `NeedsRestart`, is the `error` of an outcome in `result.failed`.
    """

    result: StackResult
    """What the run would have returned."""

    @property
    def retryable(self) -> bool:
        errors = [each.error for each in (*self.result.failed, *self.result.unknown)]
        return all(isinstance(error, CloudsyncError) and error.retryable for error in errors)


def is_foreign(outcome: Outcome) -> bool:
    return outcome._foreign


def raise_unless_finished(result: StackResult, *, pruning: bool) -> StackResult:
    if not (why := what_went_wrong(result, pruning=pruning)):
        return result
    error = StackFailed(f"{result._headline()}. {why}")
    error.result = result
    raise error from next((each.error for each in _causes(result)), None)


def what_went_wrong(result: StackResult, *, pruning: bool) -> str:
    """Empty if the run finished."""
    causes = _causes(result)
    shown = [f"{each.name}: {each.reason}" for each in causes[:_SHOWN_FAILURES]]
    more = [f"and {len(causes) - len(shown)} more"] * (len(causes) > len(shown))
    gaps = [f"could not prune {why}" for why in result.unsearched if pruning]
    return "; ".join(shown + more + gaps)


def _causes(result: StackResult) -> tuple[Outcome, ...]:
    return (*result.failed, *result.unknown) or result.skipped
