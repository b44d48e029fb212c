"""The store behind `file:///dir`: exclusion between the processes of one machine.

A stored format: in `dir/cloudsync.lock`, byte `2 * key.digest` is the key's lock, and the byte
after it is its turnstile. Everyone passes the turnstile first, and whoever must wait stands in
it. Otherwise a process with a long queue would retake the key before any other could look.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

from cloudsync.core.errors import InvalidSetting, LockLost
from cloudsync.core.progress import LiveWait, Progress, now
from cloudsync.locks.file_notes import FileNotes
from cloudsync.locks.keys import Key, Lock
from cloudsync.locks.lock_file import LockFile
from cloudsync.locks.notes import Note, note_of
from cloudsync.locks.store import poll_pause


class FileStore:
    def __init__(self, folder: Path) -> None:
        if os.name != "posix":
            raise InvalidSetting("lock files need a POSIX system, such as Linux or macOS")
        self.path = folder.resolve() / "cloudsync.lock"
        self._file: LockFile | None = None
        self._lines: dict[Key, tuple[asyncio.Lock, set[object]]] = {}
        self.leases: dict[FileLease, None] = {}
        """Those that have keys."""
        self.notes = FileNotes(self.path, lambda: [lease.note() for lease in self.leases])

    async def open(self) -> None:
        try:
            self._file = LockFile.open(self.path)
        except OSError as error:
            raise InvalidSetting(f"cannot open the lock file {self.path}: {error}") from error

    async def close(self) -> None:
        self.notes.close()
        if self._file:
            self._file.close()
            self._file = None

    def lease(self, progress: Progress) -> "FileLease":
        return FileLease(self, progress)

    async def holders(self) -> list[Note]:
        return self.notes.read()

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

    def try_lock(self, byte: int, *, exclusive: bool) -> LockFile | None:
        """The file in which the byte is now locked, to be unlocked and closed by the caller."""
        if self._file is None:
            raise LockLost("the lock registry was closed")
        try:
            if not self._file.current:
                stale, self._file = self._file, LockFile.open(self.path)
                stale.close()
            return self._file.reopen() if self._file.try_lock(byte, exclusive=exclusive) else None
        except OSError as error:
            raise LockLost(f"cannot lock {self.path}: {error}") from error

    def holder(self, byte: int) -> str:
        if self._file and (pid := self._file.holder(byte)):
            return f"held by process {pid}"
        # A waiter that is frozen in the turnstile keeps everyone from a key that is free.
        if self._file and (pid := self._file.holder(byte + 1)):
            return f"free, but process {pid} is next in line"
        return "another process is ahead"


class FileLease:
    awaits_answer = False

    def __init__(self, store: FileStore, progress: Progress) -> None:
        self.place: object = store.path
        self.on_lost: Callable[[], object] | None = None  # Nothing reports a deleted file.
        self._store = store
        self._progress = progress
        self._taken: dict[Key, tuple[Lock, LockFile]] = {}

    async def try_take(self, lock: Lock) -> bool:
        if lock.key in self._taken:
            return True
        with self._turnstile(lock) as entered:
            return entered and self._try_lock(lock)

    async def take(self, lock: Lock) -> None:
        behind = partial(self._store.notes.holders_of, lock.key.digest)
        with self._progress.waiting("lock", f"the lock on {lock.label}", behind=behind) as wait:
            self.announce()
            wait.last_seen = self._store.holder(2 * lock.key.digest)
            async with self._store.line_for(lock.key):
                while True:
                    with self._turnstile(lock) as entered:
                        if entered:
                            while not self._try_lock(lock):
                                await self._pause(lock, wait)
                            return
                    await self._pause(lock, wait)

    def keep_only(self, keys: Collection[Key]) -> None:
        for key in self._taken.keys() - keys:
            _give_back(self._taken.pop(key)[1], 2 * key.digest)
        if not self._taken and self in self._store.leases:
            del self._store.leases[self]
            if not self._store.leases:
                self._store.notes.withdraw()

    def announce(self) -> None:
        if self._taken:
            self._store.notes.publish()

    def note(self) -> Note:
        return note_of(self._progress, [lock for lock, _ in self._taken.values()])

    def confirmation(self) -> None:
        self.verify()

    def verify(self) -> None:
        if not all(file.current for file in {file for _, file in self._taken.values()}):
            raise LockLost(f"the lock file {self._store.path} was deleted or replaced while held")

    def _try_lock(self, lock: Lock) -> bool:
        if file := self._store.try_lock(2 * lock.key.digest, exclusive=lock.exclusive):
            self._taken[lock.key] = lock, file
            self._store.leases[self] = None
        return file is not None

    @contextmanager
    def _turnstile(self, lock: Lock) -> Iterator[bool]:
        byte = 2 * lock.key.digest + 1
        file = self._store.try_lock(byte, exclusive=True)
        try:
            yield file is not None
        finally:
            if file:
                _give_back(file, byte)

    async def _pause(self, lock: Lock, wait: LiveWait) -> None:
        wait.last_seen = self._store.holder(2 * lock.key.digest)
        # We poll because a blocking call in a thread cannot be cancelled, and would lock later.
        await asyncio.sleep(poll_pause(now() - wait.since))


def _give_back(file: LockFile, byte: int) -> None:
    file.unlock(byte)
    file.close()
