"""What a kind of resource tells the write path. The path does everything else."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cloudsync.core.errors import NeedsReplacement, NeedsRestart, WouldLoseData
from cloudsync.core.masking import to_mask
from cloudsync.core.operation import Operation
from cloudsync.core.refusals import needs_replacement, needs_restart, would_lose_data
from cloudsync.core.results import Change, Result
from cloudsync.locks.keys import Lock

LATE_LANDING = 15
"""How long we wait for a lost write that has no version check, before we send it again.

If the first landed after the second, it would undo whatever was written in between.
"""

State = TypeVar("State")
SpecT = TypeVar("SpecT")
SessionT = TypeVar("SessionT")
R_co = TypeVar("R_co", bound=Result, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Options:
    """What the caller allowed."""

    adopt: bool = False
    cascade: bool = False
    allow_restart: bool = False
    allow_data_loss: bool = False
    stack: str | None = None
    """The name of the stack that makes the call. A create then leaves that stack's mark."""

    def permit(self, changes: Iterable[Change]) -> None:
        """Raise for a change that was not allowed. A kind with several steps asks up front."""
        first = {change.needs: change for change in reversed(list(changes))}
        if "replacement" in first:
            raise needs_replacement(first["replacement"])
        if "data loss" in first and not self.allow_data_loss:
            raise would_lose_data(first["data loss"])
        if "restart" in first and not self.allow_restart:
            raise needs_restart(first["restart"])


@dataclass(frozen=True)
class Step:
    """One write, worked out from one read."""

    name: str
    send: Callable[[], Awaitable[object]]
    """Sends it once, and returns when the cloud has finished with it."""
    changes: Sequence[Change] = ()
    creates: bool = False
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

    @property
    def fields(self) -> tuple[str, ...]:
        return tuple(change.field for change in self.changes)


class LookAgain(Exception):
    """A step waited for something and wrote nothing, so the read behind it is out of date."""


@dataclass(eq=False)
class StepAside(Exception):
    """Somebody else's long work is in the way. Wait for it with no lock held, then start over."""

    wait: Callable[[], Awaitable[object]]


class Bound(Generic[SpecT, SessionT]):
    """What `Spec._bind` gives a resource."""

    def __init__(self, spec: SpecT, session: SessionT, op: Operation, options: Options) -> None:
        self.spec = spec
        self.session = session
        self.op = op
        self.options = options


class Target(ABC, Generic[State]):
    """Something in the cloud that the write path can bring to a wanted state."""

    @abstractmethod
    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        """Every key that its writes need. This may read, to find out what it is."""

    @abstractmethod
    async def read(self) -> State | None: ...

    async def settled(self, state: State) -> State | None:
        """Wait for work in progress on it to end, and return the state after that."""
        return state

    @abstractmethod
    async def next_write(self, state: State | None) -> Step | None:
        """Compare, and return what to do first. Raise if what is wanted cannot be done."""


class Resource(Target[State], Generic[State, R_co]):
    """A spec, bound to one call."""

    @abstractmethod
    async def next_removal(self, state: State) -> Step | None: ...

    async def observe(self) -> State | None:
        """The read behind `get` and `wait`, for a kind whose result shows more than writes need."""
        return await self.read()

    async def differences(self, state: State | None) -> Sequence[Change]:
        """All that `ensure` would change. A kind that writes in several steps overrides this."""
        try:
            step = await self.next_write(state)
        except (NeedsReplacement, NeedsRestart, WouldLoseData) as refusal:
            if refusal.change is None:
                raise
            return [refusal.change]
        if step is None:
            return ()
        return step.changes or ([] if step.creates else [Change("pending", None, step.name)])

    def watch(
        self,
        state: State,
        judge: Callable[[State | None], str | None],
        *,
        what: str,
        last_seen: str | None,
    ) -> Awaitable[State | None] | None:
        """A wait on the cloud's shared watcher. With `None`, `read` is polled instead."""
        return None

    def incarnation(self, state: State) -> object:
        """What tells it from a later resource of the same name, which a delete must spare."""
        return self.result(state).id

    def bears_our_mark(self, state: State) -> bool:
        """Whether it bears the very mark that this call's create would leave."""
        return False

    async def wait_for_late_create(self) -> bool:
        """Before a delete calls it absent: wait for a create that cannot be seen yet, if any."""
        return False

    async def ready(self, state: State) -> State:
        """Wait, with no lock held, for what follows from the writes: a boot, an address."""
        return state

    @abstractmethod
    def result(self, state: State) -> R_co: ...


def bind(spec: Any, session: Any, op: Operation, options: Options) -> Resource[Any, Result]:
    """A spec's resource for one call, whose messages are from now on free of the spec's secrets."""
    op.secrets += to_mask(spec)
    resource: Resource[Any, Result] = spec._bind(session, op, options)
    return resource
