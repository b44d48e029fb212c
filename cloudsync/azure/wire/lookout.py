"""Noticing soon that long writes have ended, where there are enough for one list to serve them.

A list can lag, so it decides nothing. It only says when a resource's own URL is worth reading.
"""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field

from cloudsync.adapter.engine import Operation, Session, now
from cloudsync.adapter.errors import CloudsyncError
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire.documents import is_busy
from cloudsync.azure.wire.protocol import Wire
from cloudsync.azure.wire.watcher import WORTH_A_LIST, collection_of

# For all collections together. It is under a tenth of Compute's 300 lists a minute.
_SECONDS_FOR_A_PAGE = 2.1
_ITEMS_A_SECOND = 50  # Or reading a long list again and again would cost more than the writes.
_LATENESS = 0.05
"""The gap between lists, as a share of the time that the newest write has taken."""


@dataclass(eq=False, slots=True)
class Watch:
    id: ArmId
    since: float
    seen_busy_at: float = -math.inf
    is_over: bool = False
    """A list showed it idle. That is told once, so a list that is wrong costs only one read."""
    _news: asyncio.Event = field(default_factory=asyncio.Event)

    async def shows_idle_within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._news.wait()
        is_idle = self._news.is_set()
        self._news.clear()
        return is_idle

    def see(self, *, busy: bool) -> None:
        if busy and not self.is_over:
            self.seen_busy_at = now()
        elif not self.is_over:
            self.is_over = True
            self._news.set()


@dataclass(eq=False)
class _Collection:
    watches: dict[Watch, None] = field(default_factory=dict)
    task: asyncio.Task[None] | None = None


class Lookout:
    def __init__(self, session: Session, wire: Wire) -> None:
        self._session = session
        self._wire = wire
        self._collections: dict[str, _Collection] = {}
        self._free_at = 0.0

    def add(self, id: ArmId, since: float) -> Watch:
        """Once begun, lists go on to the last of the writes, since that one ends the job."""
        name, watch = collection_of(id), Watch(id, since)
        collection = self._collections.setdefault(name, _Collection())
        collection.watches[watch] = None
        if not collection.task and len(collection.watches) >= WORTH_A_LIST:
            listing = self._keep_listing(self._session.new_operation(f"poll {name}"), collection)
            collection.task = self._session.tasks.start(listing, name=f"cloudsync: list {name}")
        return watch

    def remove(self, watch: Watch) -> None:
        collection = self._collections[name := collection_of(watch.id)]
        del collection.watches[watch]
        if not collection.watches:
            del self._collections[name]
            if collection.task:
                collection.task.cancel()
                collection.task = None

    async def _keep_listing(self, op: Operation, collection: _Collection) -> None:
        # Without the right to list, or in any other trouble, each write still looks for itself.
        with suppress(CloudsyncError):
            while True:
                await self._pause(collection)
                # Just after a write, a lagging read could show the success of the one before.
                ripe = now() - op.policy.max_poll_interval
                if watches := [each for each in collection.watches if each.since <= ripe]:
                    await self._list(op, watches)

    async def _pause(self, collection: _Collection) -> None:
        policy = self._session.policy
        gap = _LATENESS * (now() - next(reversed(collection.watches)).since)
        await asyncio.sleep(min(policy.max_poll_interval, max(policy.min_poll_interval, gap)))
        due = max(now(), self._free_at)
        self._free_at = due + _SECONDS_FOR_A_PAGE
        await asyncio.sleep(due - now())

    async def _list(self, op: Operation, watches: list[Watch]) -> None:
        any_one, pages = watches[0].id, 0

        def count_page() -> None:
            nonlocal pages
            pages += 1

        url = self._wire.url_at(any_one.collection, any_one.api_version)
        listed = self._wire.pages(op, url, count_page)
        busy = {str(each.get("id")).lower(): is_busy(each) async for each in listed}
        self._free_at += max((pages - 1) * _SECONDS_FOR_A_PAGE, len(busy) / _ITEMS_A_SECOND)
        for watch in watches:
            if watch.id.key in busy:
                watch.see(busy=busy[watch.id.key])
