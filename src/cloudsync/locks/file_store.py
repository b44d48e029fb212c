"""The store behind `file:///dir`: exclusion between the processes of one machine.

A stored format: in `dir/cloudsync.lock`, byte `2 * key.digest` is the key's lock, and the byte
after it is its turnstile. Everyone passes the turnstile first, and whoever must wait stands in
it. Otherwise a process with a long queue would retake the key before any other could look.
"""

import asyncio
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakValueDictionary

from cloudsync.core.errors import InvalidSetting, LockLost
from cloudsync.core.pacing import jitter
from cloudsync.core.progress import LiveWait, Progress, now
from cloudsync.locks.keys import Key, Lock
from cloudsync.locks.lock_file import LockFile

# We poll because a blocking call in a thread cannot be cancelled, and would take the lock later.
_SHORTEST_POLL, _LONGEST_POLL = 0.005, 0.25


class FileStore:
    def __init__(self, folder: Path) -> None:
        if os.name != "posix":
            raise InvalidSetting("lock files need a POSIX system, such as Linux or macOS")
        self.path = folder.resolve() / "cloudsync.lock"
        self._file: LockFile | None = None
        self._lines: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    async def open(self) -> None:
        try:
            self._file = LockFile.open(self.path)
        except OSError as error:
            raise InvalidSetting(f"cannot open the lock file {self.path}: {error}") from error

    async def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def lease(self) -> "FileLease":
        return FileLease(self)

    def line_for(self, key: Key) -> asyncio.Lock:
        """Local waiters for a key line up here, so that only one of them polls."""
        return self._lines.setdefault(key, asyncio.Lock())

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
        pid = self._file.holder(byte) if self._file else None
        return f"held by process {pid}" if pid else "another process is ahead"


class FileLease:
    def __init__(self, store: FileStore) -> None:
        self.place: object = store.path
        self._store = store
        self._taken: dict[Key, LockFile] = {}

    async def try_take(self, lock: Lock) -> bool:
        if lock.key in self._taken:
            return True
        with self._turnstile(lock) as entered:
            return entered and self._try_lock(lock)

    async def take(self, lock: Lock, progress: Progress) -> None:
        with progress.waiting("lock", f"the lock on {lock.label}") as wait:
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
            _give_back(self._taken.pop(key), 2 * key.digest)

    def verify(self) -> None:
        if not all(file.current for file in set(self._taken.values())):
            raise LockLost(f"the lock file {self._store.path} was deleted or replaced while held")

    def _try_lock(self, lock: Lock) -> bool:
        if file := self._store.try_lock(2 * lock.key.digest, exclusive=lock.exclusive):
            self._taken[lock.key] = file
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
        pause = min(_LONGEST_POLL, _SHORTEST_POLL + (now() - wait.since) / 20)
        await asyncio.sleep(pause * jitter.uniform(0.5, 1))


def _give_back(file: LockFile, byte: int) -> None:
    file.unlock(byte)
    file.close()
