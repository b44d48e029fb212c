"""The plan of one resource. `diff`, `ensure` and a stack's plan all come from it."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from cloudsync.foundation.changes import Change, without_secrets
from cloudsync.foundation.errors import CloudsyncError, NeedsReplacement
from cloudsync.specs.record import Entry, Guest, Slot
from cloudsync.specs.refusals import needs_replacement, needs_restart, would_lose_data


class Stock:
    """What one run of a stack has read of a cloud in bulk. Only that cloud's kinds look inside."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the caller allowed."""

    adopt: bool = False
    cascade: bool = False
    allow_restart: bool = False
    allow_data_loss: bool = False
    replace: bool = False
    ignore: frozenset[str] = frozenset()
    recalls: bool = False
    """Whether the spec is all that the caller wants, and so is compared with the record."""
    replacing: bool = False
    """Whether a delete makes way for a create from the same spec, which gets its data disks."""
    undoing: bool = False
    """Whether a delete takes back a failed create, and so spares the disks that this found."""
    leaving: frozenset[object] = frozenset()
    """The ids of resources that will have let go of it by the time that it is replaced."""

    evicting: frozenset[object] = frozenset()
    """The ids of dropped siblings that its write removes, to take their place with no gap."""

    stack: str | None = None
    """The name of the stack that makes the call. A create then leaves that stack's mark."""
    claim: bool = False
    protect: bool | None = None
    was: Any = None
    """The spec under its former name or folder, where the cloud can move it."""
    moves: Sequence[tuple[Any, Any]] = ()
    """Each of the stack's specs that has one, with its `was`: a reference may mean either."""
    guests: Mapping[Slot, Guest | None] | None = None
    """Changes to what its record says of others."""
    delegated: frozenset[Entry] = frozenset()
    """Its entries that have a spec of their own in the stack."""
    unmarked: bool = False
    """Whether it is a child that gets no mark or record of its own, even if it has room."""
    lodged: frozenset[str] | None = None
    """If it has no record of the stack's, its entries in the record that speaks for it."""
    lodged_salt: str = ""
    """If that record has room for its write-only values too, the salt for their digests."""
    note: str | None = None
    """For its record, from a fleet."""
    needs_room_now: bool = False
    """Whether to raise with `Reason.NO_ROOM`, where the cloud would keep a VM waiting for room."""
    only_found: bool = False
    """Whether it is not the stack's."""
    stock: Stock | None = None
    """What its reads may come from. That gets no newer, so a call that writes never has one."""


@dataclass(frozen=True)
class Step:
    """One write, worked out from one read."""

    name: str
    send: Callable[[], Awaitable[object]]
    """Sends it once, and returns when the cloud has finished with it."""
    changes: Sequence[Change] = ()
    creates: bool = False
    covers_rest: bool = False
    """Its `changes` stand for the call's later writes too, which only finish what it began."""
    shows_within: float = 0
    """For how many seconds after it succeeded a read may still show the old state."""
    look_for: float = 0
    """For how many seconds to look for its effect, if its reply is lost, before giving up."""
    repeatable: bool = True
    """Whether it may be sent again when looking finds nothing."""
    attempts: int = 3
    """How often it may succeed without lasting, as when another tool overwrites it."""
    conclusive: bool = False
    """Its success is proof enough. If it seems needed again, that is someone else's doing."""
    records: bool = False
    """It carries the record, and with a claim the mark, so those need no write of their own."""
    refusal: CloudsyncError | None = None
    """Why it cannot be done. `diff` lists it all the same, and `ensure` raises before any write."""

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(change.field for change in self.changes)


def refused(error: CloudsyncError, *changes: Change) -> Step:
    """The step for what a spec asks and the cloud cannot do."""

    async def send() -> None:
        raise error

    return Step("refused", send, changes, refusal=error)


class LookAgain(Exception):
    """A step waited for something and wrote nothing, so the read behind it is out of date."""


@dataclass(eq=False)
class StepAside(Exception):
    """Somebody else's long work is in the way. Wait for it with no lock held, then start over."""

    wait: Callable[[], Awaitable[object]]


class ResourcePlan:
    """From one state: every write that is still needed, and why the first must not be sent.

    Only the first step is ever sent. The others are worked out again from the read after it.
    """

    __slots__ = ("refusal", "steps")

    def __init__(self, steps: Iterable[Step | None], options: Options) -> None:
        self.steps = [step for step in steps if step]
        self.refusal = _refusal_of(self.steps, options) if self.steps else None

    @property
    def changes(self) -> tuple[Change, ...]:
        return changes_in(self.steps)

    def next_step(self) -> Step | None:
        if self.refusal:
            raise self.refusal
        return self.steps[0] if self.steps else None


class _Changing(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def changes(self) -> Sequence[Change]: ...
    @property
    def creates(self) -> bool: ...
    @property
    def covers_rest(self) -> bool: ...


def changes_in(writes: Sequence[_Changing]) -> tuple[Change, ...]:
    """What to tell the caller of writes that are planned or done. None of them goes unmentioned."""
    by_field: dict[str, Change] = {}
    for write in writes:
        own = {each.field: each for each in write.changes}
        own |= {each.field: each for each in write.changes if each.needs}
        by_field |= {field: each for field, each in own.items() if field not in by_field}
        if write.covers_rest:
            break
    if writes and not by_field and not any(write.creates for write in writes):
        return (Change("pending", None, writes[0].name),)
    return tuple(map(without_secrets, by_field.values()))


def _refusal_of(steps: Sequence[Step], options: Options) -> CloudsyncError | None:
    """What no option can allow comes first, so that nobody gives consent in vain."""
    own = [step.refusal for step in steps if step.refusal]
    first = {change.needs: change for step in steps[::-1] for change in step.changes[::-1]}
    if explained := [error for error in own if isinstance(error, NeedsReplacement)]:
        return explained[0]
    if "replacement" in first:
        return needs_replacement(first["replacement"])
    if own:
        return own[0]
    if "data loss" in first and not options.allow_data_loss:
        return would_lose_data(first["data loss"])
    if "restart" in first and not options.allow_restart:
        return needs_restart(first["restart"])
    return None
