"""The keys that one hold has in lock files.

Each key has a byte, and a second one that is its turnstile.
Everyone passes the turnstile first, and whoever must wait stands in it. Otherwise a process with
a long queue would retake the key before any other could look.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from cloudsync.foundation.errors import LockLost
from cloudsync.foundation.progress import Progress, now
from cloudsync.locks.file_traces import FileTraces
from cloudsync.locks.keys import Key, Lock
from cloudsync.locks.lock_file import LockFile
from cloudsync.locks.notes import Note, note_of
from cloudsync.locks.store import poll_pause


@dataclass(slots=True)
class Spot:
    """Where a key is locked."""

    files: tuple[LockFile, ...]
    byte: int
    turnstile: int
    sharers: int = 0
    """The leases that share the key through this object, which the files count as one."""

    def turnstile_is_free(self) -> bool:
        return all(file.is_free(self.turnstile) for file in self.files)


class LockFiles(ABC):
    """A store that keeps each key in one lock file or more."""

    opens_itself = False
    keeps_former_keys = True

    def __init__(self, place: object) -> None:
        self.place = place
        self.traces = FileTraces()
        self.leases: dict[FileLease, None] = {}
        """Those that have keys."""
        self._lines: dict[Key, tuple[asyncio.Lock, set[object]]] = {}

    def lease(self, progress: Progress) -> "FileLease":
        return FileLease(self, progress)

    @abstractmethod
    def spot_for(self, digest: int) -> Spot:
        """Lock in its files before the next `await`, after which they may have been closed."""

    def may_pass(self, spot: Spot) -> bool:
        """Whether nobody stands in the turnstile."""
        return spot.turnstile_is_free()

    def has_all_its_files(self) -> bool:
        """Whether it knows, without a look at each, that `first_gone` would find none."""
        return False

    @abstractmethod
    def first_gone(self, files: Sequence[LockFile]) -> LockFile | None:
        """Of these files, in which keys are held, one that newcomers would no longer find."""

    @abstractmethod
    def holders_of(self, digest: int) -> list[Note]: ...

    @abstractmethod
    def announce(self) -> None:
        """A lease has keys that others may want to know about."""

    @abstractmethod
    def waits(self, digest: int) -> None:
        """A lease has been refused, and will want to know who has its key."""

    @abstractmethod
    def rest(self) -> None:
        """No lease has keys any more."""

    @asynccontextmanager
    async def line_for(self, key: Key) -> AsyncIterator[None]:
        """Local waiters for a key line up here, so that only one of them polls."""
        turn, waiters = self._lines.setdefault(key, (asyncio.Lock(), set()))
        waiters.add(ticket := object())
        try:
            async with turn:
                yield
        finally:
            waiters.remove(ticket)
            if not waiters:
                del self._lines[key]


class FileLease:
    __slots__ = ("_progress", "_store", "_taken", "keeps_former_keys", "on_lost", "place")
    awaits_answer = False

    def __init__(self, store: LockFiles, progress: Progress) -> None:
        self.place = store.place
        self.keeps_former_keys = store.keeps_former_keys
        self.on_lost: Callable[[], object] | None = None  # Nothing reports a deleted file.
        self._store = store
        self._progress = progress
        self._taken: dict[Lock, Spot] = {}

    def take_at_once(self, locks: Collection[Lock]) -> bool:
        store = self._store
        for lock in locks:
            if lock in self._taken:
                continue
            spot = store.spot_for(lock.key.digest)
            try:
                if not (store.may_pass(spot) and self._try_lock(lock, spot)):
                    return False
            except OSError as error:
                raise _cannot_lock(spot.files[0].path, error) from error
        return True

    async def try_take(self, lock: Lock) -> bool:
        return self.take_at_once((lock,))

    async def take(self, lock: Lock) -> None:
        store, digest = self._store, lock.key.digest
        behind = partial(store.holders_of, digest)
        with self._progress.waiting("lock", f"the lock on {lock.label}", behind=behind) as wait:
            self.announce()
            wait.last_seen = _obstacle(spot := store.spot_for(digest))
            async with store.line_for(lock.key):
                standing_in: Sequence[LockFile] = ()
                try:
                    while True:
                        spot = store.spot_for(digest)
                        if standing_in != spot.files:
                            stale, standing_in = standing_in, ()
                            LockFile.unlock_all(stale, spot.turnstile)
                            if _lock_all(spot.files, spot.turnstile, exclusive=True):
                                standing_in = spot.files
                        if standing_in and self._try_lock(lock, spot):
                            return
                        wait.last_seen = _obstacle(spot)
                        store.waits(digest)
                        # We poll: a blocking call in a thread cannot be cancelled, and locks later.
                        await asyncio.sleep(poll_pause(now() - wait.since))
                finally:
                    LockFile.unlock_all(standing_in, spot.turnstile)

    def keep_only(self, keys: Collection[Key]) -> None:
        for lock in tuple(self._taken):
            if lock.key not in keys:
                spot = self._taken.pop(lock)
                if spot.sharers > 1:
                    spot.sharers -= 1
                else:
                    spot.sharers = 0
                    LockFile.unlock_all(spot.files, spot.byte)
        if not self._taken:
            self._store.leases.pop(self, None)
            if not self._store.leases:
                self._store.rest()

    def announce(self) -> None:
        if self._taken:
            self._store.announce()

    def keeps_waiting(self, files: Collection[tuple[LockFile, ...]]) -> bool:
        """Whether someone stands in the turnstile of one of its keys in these files."""
        spots = (spot for spot in self._taken.values() if spot.files in files)
        return any(not spot.turnstile_is_free() for spot in spots)

    def note(self) -> Note:
        return note_of(self._progress, list(self._taken))

    def confirmation(self) -> None:
        """There is no server to ask."""

    def files(self) -> Iterator[LockFile]:
        return (file for spot in self._taken.values() for file in spot.files)

    def verify(self) -> None:
        if self._store.has_all_its_files():
            return
        for spot in self._taken.values():
            if file := self._store.first_gone(spot.files):
                raise LockLost(f"the lock file {file.path} was deleted or replaced while held")

    def _try_lock(self, lock: Lock, spot: Spot) -> bool:
        joins = spot.sharers and not lock.exclusive
        if not (joins or _lock_all(spot.files, spot.byte, exclusive=lock.exclusive)):
            return False
        spot.sharers += not lock.exclusive
        self._taken[lock] = spot
        self._store.leases[self] = None
        return True


def _lock_all(files: Sequence[LockFile], byte: int, *, exclusive: bool) -> bool:
    try:
        return LockFile.lock_all(files, byte, exclusive)
    except OSError as error:
        raise _cannot_lock(error.filename, error.strerror) from error


def _cannot_lock(path: object, reason: object) -> LockLost:
    return LockLost(f"cannot lock {path}: {reason}")


def _obstacle(spot: Spot) -> str:
    with suppress(OSError):
        for file in spot.files:
            if pid := file.holder(spot.byte):
                return f"held by process {pid}"
        # A waiter that is frozen in the turnstile keeps everyone from a key that is free.
        if all(file.is_free(spot.byte) for file in spot.files):
            for file in spot.files:
                if pid := file.holder(spot.turnstile):
                    return f"free, but process {pid} is next in line"
    return "another process is ahead"
