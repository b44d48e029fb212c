"""The record of a call's writes: what was sent, and what became of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from cloudsync.engine.plan import Step, changes_in
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.progress import now
from cloudsync.http.failures import Failure, Verdict

_NEVER = -math.inf  # One object for thousands of calls.


class Fate(Enum):
    DONE = auto()
    LOST = auto()
    """The cloud may have acted."""
    FAILED = auto()
    """The cloud accepted it and then failed, which can leave a broken resource behind."""
    REFUSED = auto()


@dataclass(slots=True, kw_only=True)
class Write:
    """One try of a step. It does not keep the step, whose `send` holds on to the whole call."""

    name: str
    changes: Sequence[Change]
    creates: bool
    covers_rest: bool
    fate: Fate
    accepted: bool
    at: float
    error: CloudsyncError | None
    may_yet_land: bool
    look_for: float
    refused_at: float | None = None
    """When the cloud first refused the same step for good, after this one was lost."""

    def is_a_try_of(self, step: Step) -> bool:
        return self.name == step.name and tuple(c.field for c in self.changes) == step.fields

    def too_recent_for(self, step: Step, read_at: float) -> bool:
        """Whether a read that began then is too early to show that it has had no effect."""
        if self.refused_at is not None:
            return read_at - self.refused_at < step.shows_within
        if self.fate is Fate.DONE:
            return read_at - self.at < step.shows_within
        return self.may_yet_land and read_at - self.at < step.look_for


class Writes:
    """A whole call's, or those of one of its passes through the write path."""

    __slots__ = ("_all", "_of_call", "in_doubt_until")

    def __init__(self, of_call: "Writes | None" = None) -> None:
        self._all: tuple[Write, ...] = ()
        self._of_call = of_call
        self.in_doubt_until = _NEVER
        """Until then a lost write may land, and undo a later step or the next holder's work."""

    def add(self, step: Step, failure: Failure | None, *, accepted: bool) -> Fate:
        # A write that was superseded was accepted, but has left nothing behind.
        accepted = not failure or (accepted and failure.verdict is not Verdict.CONFLICT)
        if failure is None or failure.verdict is Verdict.UNKNOWN:
            fate = Fate.LOST if failure else Fate.DONE
        else:
            fate = Fate.FAILED if accepted else Fate.REFUSED
        lost = failure if fate is Fate.LOST else None
        write = Write(
            name=step.name,
            changes=step.changes,
            creates=step.creates,
            covers_rest=step.covers_rest,
            fate=fate,
            accepted=accepted,
            at=now(),
            error=lost.error if lost else None,
            may_yet_land=bool(lost and not lost.over),
            look_for=step.look_for,
        )
        for record in filter(None, (self, self._of_call)):
            record._all += (write,)
        return fate

    @property
    def sent(self) -> list[Write]:
        """Those that had their effect, or may have."""
        return [write for write in self._all if write.fate in (Fate.DONE, Fate.LOST)]

    @property
    def accepted(self) -> list[list[str]]:
        """The fields of each that has succeeded."""
        done = (write for write in self._all if write.fate is Fate.DONE)
        return [[change.field for change in write.changes] for write in done]

    def last_try(self, step: Step) -> Write | None:
        return next((write for write in reversed(self.sent) if write.is_a_try_of(step)), None)

    def unseen_try(self, step: Step) -> Write | None:
        """A lost try of this step, if it may have landed where reads cannot see it yet."""
        sent = self.last_try(step)
        unseen = sent and sent.fate is Fate.LOST and sent.refused_at is None
        return sent if unseen and step.look_for and step.shows_within else None

    def doubt(self, step: Step, within: float) -> None:
        """Whatever reads show, its last try may land `within` so long of being lost."""
        if (sent := self.last_try(step)) and sent.may_yet_land:
            self.in_doubt_until = max(self.in_doubt_until, sent.at + within)

    def doubt_those_repeated_by(self, step: Step) -> None:
        """A lost write has not landed yet if a part of it is still needed."""
        for each in self._all:
            if each.may_yet_land and any(change.field in step.fields for change in each.changes):
                self.in_doubt_until = max(self.in_doubt_until, each.at + each.look_for)

    def successes(self, step: Step | None = None) -> int:
        done = (write for write in self._all if write.fate is Fate.DONE)
        return sum(step is None or write.is_a_try_of(step) for write in done)

    @property
    def changes(self) -> tuple[Change, ...]:
        return changes_in(self.sent)

    @property
    def may_have_created(self) -> bool:
        return any(write.creates and write.fate is not Fate.REFUSED for write in self._all)

    @property
    def surely_created(self) -> bool:
        return any(write.creates and write.accepted for write in self._all)

    @property
    def last_create_was_lost(self) -> bool:
        """It may then yet land, even if the cloud had accepted it."""
        creates = [write for write in self._all if write.creates]
        return bool(creates) and creates[-1].fate is Fate.LOST
