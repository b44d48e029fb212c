"""Finding the disks of a group that have a tag. Only Compute's list of them all is up to date."""

import asyncio
import math
from functools import partial

from yarl import URL

from cloudsync.adapter.engine import Line, Operation, Round, Rounds, Session
from cloudsync.adapter.wire import limits
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire.documents import Body
from cloudsync.azure.wire.protocol import Wire

# Each new VM needs that list and makes it longer. With a pause that grows too, a large fleet's
# creates share lists, and their cost does not grow with the square of its size.
_SECONDS_FOR_100_DISKS, _LONGEST_PAUSE = 1, 10


class DiskLists(Rounds):
    def __init__(self, session: Session, wire: Wire) -> None:
        super().__init__(session, limit=math.inf)
        self._wire = wire
        self._lengths: dict[str, int] = {}

    async def tagged(self, op: Operation, group: ArmId, tag: str) -> list[Body]:
        """As of some moment after this call began."""
        what = f"the disks of {group.label} with the tag {tag}"
        return await self.ask(op, what, group.key, partial(self._read, group, tag.lower()))

    async def _read(self, group: ArmId, tag: str, op: Operation, _: list[str]) -> list[Body]:
        sample, found, length = group.child("Microsoft.Compute/disks", "*"), list[Body](), 0
        url: URL | None = self._wire.url_at(sample.collection, sample.api_version)
        for _page in range(limits.PAGES):
            if url is None:
                self._lengths[group.key] = length
                return found
            page = await self._wire.read_once(op, url) or {}
            length += len(disks := page.get("value") or ())
            found += [disk for disk in disks if tag in map(str.lower, disk.get("tags") or ())]
            url = self._wire.after(page)
        raise limits.too_many_pages()

    def _new_line(self, limit: float) -> Line:
        return _PacedLine(limit, self._lengths)


class _PacedLine(Line):
    def __init__(self, limit: float, lengths: dict[str, int]) -> None:
        super().__init__(limit)
        self._lengths = lengths

    async def after_round(self, round: Round, began: float) -> None:
        if hundreds := sum(self._lengths.pop(group, 0) for group in round.keys) // 100:
            await asyncio.sleep(min(hundreds * _SECONDS_FOR_100_DISKS, _LONGEST_PAUSE))
