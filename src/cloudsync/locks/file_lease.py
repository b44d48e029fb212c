"""The keys that one hold has in lock files.

A stored format: byte `2 * key.digest` is the key's lock, and the byte after it is its turnstile.
Everyone passes the turnstile first, and whoever must wait stands in it. Otherwise a process with
a long queue would retake the key before any other could look.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial

from cloudsync.core.errors import LockLost
from cloudsync.core.progress import Progress, now
from cloudsync.locks.keys import Key, Lock
from cloudsync.locks.lock_file import LockFile
from cloudsync.locks.notes import Note, note_of
from cloudsync.locks.store import poll_pause


class LockFiles(ABC):
    """A store that keeps each key in one lock file or more."""

    opens_itself = False
    keeps_former_keys = True

    def __init__(self, place: object) -> None:
        self.place = place
        self.leases: dict[FileLease, None] = {}
        """Those that have keys."""
        self._lines: dict[Key, tuple[asyncio.Lock, set[object]]] = {}

    def lease(self, progress: Progress) -> "FileLease":
        return FileLease(self, progress)

    @abstractmethod
    def files_for(self, digest: int) -> Sequence[LockFile]:
        """The current files in which a key is locked. Use them before the next `await`."""

    @abstractmethod
    def holders_of(self, digest: int) -> list[Note]: ...

    @abstractmethod
    def announce(self) -> None:
        """A lease has keys that others may want to know about."""

    @abstractmethod
    def waits(self) -> None:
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

    def _our_notes(self) -> list[Note]:
        return [lease.note() for lease in self.leases]


class FileLease:
    __slots__ = ("_progress", "_store", "_taken", "on_lost", "place")
    awaits_answer = False

    def __init__(self, store: LockFiles, progress: Progress) -> None:
        self.place = store.place
        self.on_lost: Callable[[], object] | None = None  # Nothing reports a deleted file.
        self._store = store
        self._progress = progress
        self._taken: dict[Key, tuple[Lock, int, Sequence[LockFile]]] = {}

    async def try_take(self, lock: Lock) -> bool:
        if lock.key in self._taken or (lock.is_former and not self._store.keeps_former_keys):
            return True
        digest = lock.key.digest
        return self._try_lock(lock, 2 * digest, self._store.files_for(digest), standing_in=())

    async def take(self, lock: Lock) -> None:
        store, digest = self._store, lock.key.digest
        behind = partial(store.holders_of, digest)
        with self._progress.waiting("lock", f"the lock on {lock.label}", behind=behind) as wait:
            self.announce()
            wait.last_seen = _obstacle(store.files_for(digest), 2 * digest)
            async with store.line_for(lock.key):
                turnstile = 2 * digest + 1
                standing_in: Sequence[LockFile] = ()
                try:
                    while True:
                        files = store.files_for(digest)
                        if standing_in != files:
                            stale, standing_in = standing_in, ()
                            _unlock_all(stale, turnstile)
                            standing_in = files if _lock_all(files, turnstile, True, None) else ()
                        if standing_in and self._try_lock(lock, 2 * digest, files, standing_in):
                            return
                        wait.last_seen = _obstacle(files, 2 * digest)
                        store.waits()
                        # We poll: a blocking call in a thread cannot be cancelled, and locks later.
                        await asyncio.sleep(poll_pause(now() - wait.since))
                finally:
                    _unlock_all(standing_in, turnstile)

    def keep_only(self, keys: Collection[Key]) -> None:
        for key in [key for key in self._taken if key not in keys]:
            _, byte, files = self._taken.pop(key)
            _unlock_all(files, byte)
        if not self._taken:
            self._store.leases.pop(self, None)
            if not self._store.leases:
                self._store.rest()

    def announce(self) -> None:
        if self._taken:
            self._store.announce()

    def note(self) -> Note:
        return note_of(self._progress, [lock for lock, _, _ in self._taken.values()])

    def confirmation(self) -> None:
        self.verify()

    def verify(self) -> None:
        for file in {file for _, _, files in self._taken.values() for file in files}:
            if not file.current:
                raise LockLost(f"the lock file {file.path} was deleted or replaced while held")

    def _try_lock(
        self, lock: Lock, byte: int, files: Sequence[LockFile], standing_in: Sequence[LockFile]
    ) -> bool:
        if taken := _lock_all(files, byte, lock.exclusive, None if standing_in else byte + 1):
            self._taken[lock.key] = lock, byte, files
            self._store.leases[self] = None
        return taken


def _lock_all(files: Sequence[LockFile], byte: int, exclusive: bool, unless: int | None) -> bool:
    """In every file or in none."""
    locked = 0
    try:
        for file in files:
            if not file.try_lock(byte, exclusive=exclusive, unless=unless):
                return False
            locked += 1
    except OSError as error:
        raise LockLost(f"cannot lock {files[locked].path}: {error}") from error
    finally:
        if locked < len(files):
            _unlock_all(files[:locked], byte)
    files[0].sign(byte)
    return True


def _unlock_all(files: Sequence[LockFile], byte: int) -> None:
    for file in files:
        file.unlock(byte)


def _obstacle(files: Sequence[LockFile], byte: int) -> str:
    for file in files:
        if pid := file.holder(byte):
            return f"held by process {pid}"
    # A waiter that is frozen in the turnstile keeps everyone from a key that is free.
    if all(file.is_free(byte) for file in files):
        for file in files:
            if pid := file.holder(byte + 1):
                return f"free, but process {pid} is next in line"
    return "another process is ahead"
