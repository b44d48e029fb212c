"""Named locks that cannot deadlock."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from cloudsync.core.durations import Duration, to_seconds
from cloudsync.core.errors import DeadlineExceeded, InvalidSetting
from cloudsync.core.explanation import format_seconds
from cloudsync.core.progress import Progress
from cloudsync.core.text import listing
from cloudsync.locks.file_store import FileStore
from cloudsync.locks.holding import Holding
from cloudsync.locks.keys import Key, Lock, Rank
from cloudsync.locks.store import Store
from cloudsync.locks.table import LockTable


class LockRegistry:
    """Exclusive and shared locks, by name, for the tasks of one event loop.

    With `url="file:///dir"` they also exclude other processes on this machine that use the same
    folder. Such a registry must be open: enter it with `async with`, or give it to a `Runtime`,
    whose clients open it.
    """

    def __init__(self, url: str | None = None) -> None:
        self._store = _store_at(url) if url is not None else None
        self._table = LockTable()
        self._users = 0
        self._opening = asyncio.Lock()
        self._callers: dict[int, Progress] = {}

    async def __aenter__(self) -> Self:
        async with self._opening:
            if self._store and not self._users:
                await self._store.open()
            self._users += 1
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._users -= 1
        if self._store and not self._users:
            await self._store.close()

    def hold(
        self, *keys: str, shared: Iterable[str] = (), timeout: Duration | None = None
    ) -> AbstractAsyncContextManager[None]:
        """Hold `keys` exclusively, and `shared` together with other sharers, for a block.

        Name all the keys of an operation in one call, in any order. A `hold` inside another,
        also from a task started there, may only take keys that sort after those already held.

        Raises:
            DeadlineExceeded: the keys were not free within `timeout`. It names their holders.
            LockOrderError: this hold is nested against the order, or repeats a held key.
        """
        if isinstance(shared, str):
            raise InvalidSetting(f"shared takes a collection of keys: write shared=[{shared!r}]")
        locks = [_caller_lock(key, exclusive=True) for key in keys]
        locks += [_caller_lock(key, exclusive=False) for key in shared]
        return self._hold_for_caller(locks, None if timeout is None else to_seconds(timeout))

    @asynccontextmanager
    async def _hold_for_caller(
        self, locks: list[Lock], timeout: float | None
    ) -> AsyncIterator[None]:
        task = asyncio.current_task()
        names = listing(lock.label for lock in locks)
        progress = Progress(f"hold({names}) in task {task.get_name() if task else '?'}")
        holding = self._holding(locks, progress)
        self._callers[progress.id] = progress
        try:
            if timeout is None:
                holding.check_order_in_store()  # No timeout would end that wait.
                await holding.acquire()
            else:
                await _acquire_within(timeout, holding, progress)
            yield
            holding.verify()
        finally:
            del self._callers[progress.id]
            holding.release()

    def _holding(
        self, locks: Iterable[Lock], progress: Progress, *, in_order: bool = True
    ) -> Holding:
        if self._store and not self._users:
            raise InvalidSetting("a LockRegistry with a URL must be entered with `async with`")
        lease = self._store.lease() if self._store else None
        return Holding(self._table, lease, locks, progress, in_order=in_order)


async def _acquire_within(seconds: float, holding: Holding, progress: Progress) -> None:
    expired: list[DeadlineExceeded] = []

    def expire() -> None:
        expired.append(progress.deadline_error(f"timed out after {format_seconds(seconds)}"))
        limit.reschedule(0)

    timer = asyncio.get_running_loop().call_later(seconds, expire)
    try:
        async with asyncio.timeout(None) as limit:
            await holding.acquire()
    except TimeoutError:
        raise expired[0] from None
    finally:
        timer.cancel()


def _caller_lock(key: str, *, exclusive: bool) -> Lock:
    if not isinstance(key, str) or not key:
        raise InvalidSetting(f"a lock key must be a string that is not empty, got {key!r}")
    return Lock(Key(Rank.CALLER, key), exclusive, repr(key))


def _store_at(url: str) -> Store:
    scheme, separator, rest = str(url).strip().partition("://")
    if separator and scheme.lower() == "file":
        path = unquote(rest.removeprefix("localhost"))
        folder = Path(path[1:] if path.startswith("/~") else path).expanduser()
        if folder.is_absolute():
            return FileStore(folder)
    # Only the scheme is quoted, because the rest of a database URL can hold a password.
    found = f"a URL that starts {scheme}://" if separator else "text with no scheme"
    raise InvalidSetting(
        f"the lock store must be file:///absolute/dir or file://~/dir, got {found}"
    )
