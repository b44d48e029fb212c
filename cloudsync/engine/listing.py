"""Listing a kind of resource, page by page."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from cloudsync.foundation import limits
from cloudsync.specs.pages import Page

T = TypeVar("T")


class Listing(AsyncIterator[T]):
    """Not a generator: it holds nothing between pages, so leaving a loop needs no cleanup."""

    def __init__(self, read: Callable[[Any], Awaitable[Page[Any]]]) -> None:
        self._read = read
        self._members: deque[T] = deque()
        self._cursor: Any = None
        self._more = True
        self._pages = 0
        self._reading = False

    async def __anext__(self) -> T:
        while not self._members:
            if not self._more:
                raise StopAsyncIteration
            if self._reading:
                raise RuntimeError("another task is already reading this listing")
            if self._pages >= limits.PAGES:
                raise limits.too_many_pages()
            self._reading = True
            try:
                page = await self._read(self._cursor)
            finally:
                self._reading = False
            self._pages += 1
            self._members.extend(page.members)
            self._cursor, self._more = page.cursor, page.cursor is not None
        return self._members.popleft()
