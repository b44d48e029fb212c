"""What a store does to extend a registry beyond its process."""

from collections.abc import Awaitable, Callable, Collection
from typing import Protocol

from cloudsync.foundation.pacing import jitter
from cloudsync.foundation.progress import Progress
from cloudsync.locks.keys import Key, Lock
from cloudsync.locks.notes import Note
from cloudsync.locks.traces import Traces

_SHORTEST_POLL, _LONGEST_POLL = 0.005, 0.25


def poll_pause(waited: float) -> float:
    """How long a waiter lets pass before it asks a store again."""
    return min(_LONGEST_POLL, _SHORTEST_POLL + waited / 20) * jitter.uniform(0.5, 1)


class Lease(Protocol):
    """The keys that one hold has in the store. The registry has granted them locally."""

    place: object
    """Equal for all leases that can exclude each other."""
    keeps_former_keys: bool
    """Whether the first release can use this store too, with its own names for some keys."""
    on_lost: Callable[[], object] | None
    """Called if the store learns by itself that the keys are lost."""

    @property
    def awaits_answer(self) -> bool:
        """Whether the store has yet to say if a key is free, or who has it."""

    def take_at_once(self, locks: Collection[Lock]) -> bool:
        """`try_take` each in turn until one is refused, if that needs no waiting for an answer."""

    async def take(self, lock: Lock) -> None:
        """Wait for one key. If that is cancelled, call `keep_only`: it may have been taken."""

    async def try_take(self, lock: Lock) -> bool:
        """Take one key if nobody has it or waits for it. True also if this lease has it."""

    def announce(self) -> None:
        """All keys are in hand: let other processes see who has them."""

    def keep_only(self, keys: Collection[Key]) -> None:
        """Give back all other keys. This never waits, so cancellation cannot interrupt it."""

    def verify(self) -> None:
        """Raise `LockLost` if others are known to be no longer excluded."""

    def confirmation(self) -> Awaitable[None] | None:
        """If there is a server, `verify`, and return what to await for its word on it."""


class Store(Protocol):
    opens_itself: bool
    """Whether its leases also work while it is not open."""

    @property
    def traces(self) -> Traces: ...

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def lease(self, progress: Progress) -> Lease: ...

    async def holders(self) -> list[Note]:
        """Everyone who has keys in the store, in any process."""
