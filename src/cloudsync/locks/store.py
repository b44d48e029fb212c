"""What a store does to extend a registry beyond its process."""

from collections.abc import Collection
from typing import Protocol

from cloudsync.core.progress import Progress
from cloudsync.locks.keys import Key, Lock


class Lease(Protocol):
    """The keys that one hold has in the store. The registry has granted them locally."""

    place: object
    """Equal for all leases that can exclude each other."""

    async def take(self, lock: Lock, progress: Progress) -> None:
        """Wait for one key. When cancelled, leave it untaken."""

    async def try_take(self, lock: Lock) -> bool:
        """Take one key if nobody has it or waits for it. True also if this lease has it."""

    def keep_only(self, keys: Collection[Key]) -> None:
        """Give back all other keys. This never waits, so cancellation cannot interrupt it."""

    def verify(self) -> None:
        """Raise `LockLost` if others are no longer excluded."""


class Store(Protocol):
    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def lease(self) -> Lease: ...
