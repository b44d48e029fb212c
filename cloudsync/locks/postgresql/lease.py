"""The keys that one hold has in PostgreSQL."""

from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from cloudsync.foundation.errors import LockLost
from cloudsync.foundation.progress import LiveWait, Progress
from cloudsync.foundation.text import listing
from cloudsync.locks.keys import Key, Lock
from cloudsync.locks.notes import Note, note_of

if TYPE_CHECKING:
    from cloudsync.locks.postgresql.store import PostgresStore


class PostgresLease:
    keeps_former_keys = True

    def __init__(self, store: "PostgresStore", progress: Progress) -> None:
        self.place: object = store.server.name
        self.on_lost: Callable[[], object] | None = None
        self.wait: LiveWait | None = None
        self._store = store
        self._progress = progress
        self._taken: dict[Key, Lock] = {}
        self._lost: str | None = None
        self._wanted: Lock | None = None

    @property
    def awaits_answer(self) -> bool:
        if not (self.wait and self._wanted) or self._store.trouble:
            return False
        return self.wait.kind == "reply" or not self._store.enquiries.knows(self._wanted.key.digest)

    def take_at_once(self, locks: Collection[Lock]) -> bool:
        return False

    async def try_take(self, lock: Lock) -> bool:
        if lock.key in self._taken:
            return True
        what = f"the lock store to answer for {lock.label}"
        with self._progress.waiting("reply", what) as wait, self._wanting(lock, wait):
            return await self._store.request(self, lock, patient=False)

    async def take(self, lock: Lock) -> None:
        with (
            self._store.enquiries.about(lock.key.digest) as holders,
            self._progress.waiting("lock", f"the lock on {lock.label}", behind=holders) as wait,
            self._wanting(lock, wait),
        ):
            await self._store.request(self, lock, patient=True)

    def announce(self) -> None:
        """Other processes ask when they want to know."""

    def keep_only(self, keys: Collection[Key]) -> None:
        for key in self._taken.keys() - keys:
            del self._taken[key]
            self._store.give_back(self, key)
        if not self._taken:
            self._lost = None

    def verify(self) -> None:
        if self._taken:
            self._store.check_session()
        if self._lost:
            raise self._error(self._lost, list(self._taken.values()))

    def confirmation(self) -> Awaitable[None] | None:
        self.verify()
        if not self._taken:
            return None
        return self._confirmed(self._store.next_round(), list(self._taken.values()))

    def note(self, digests: Collection[int] | None) -> Note:
        locks = self._taken.values()
        asked = locks if digests is None else [x for x in locks if x.key.digest in digests]
        return note_of(self._progress, asked)

    def granted(self, lock: Lock) -> None:
        self._taken[lock.key] = lock

    def lose(self, reason: str) -> None:
        if not self._lost:
            self._lost = reason
            if self.on_lost:
                self.on_lost()

    async def _confirmed(self, round: Awaitable[str | None], locks: list[Lock]) -> None:
        with self._progress.waiting("reply", "the lock store to confirm the locks"):
            if reason := await round:
                raise self._error(reason, locks)

    def _error(self, reason: str, locks: list[Lock]) -> LockLost:
        labels = listing(lock.label for lock in locks)
        return LockLost(f"lost the lock on {labels} in {self._store.server.name}: {reason}")

    @contextmanager
    def _wanting(self, lock: Lock, wait: LiveWait) -> Iterator[None]:
        self.wait, self._wanted, wait.last_seen = wait, lock, self._store.trouble
        try:
            yield
        finally:
            self.wait = self._wanted = None
