"""Background tasks that have an owner, and cleanup that cancellation cannot cut short."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import anyio

T = TypeVar("T")


class Tasks:
    """A client's tasks. Each hands its own errors to whoever waits for it."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[Any], None] = {}  # Stopped in the order they began.

    def start(self, coroutine: Coroutine[Any, Any, T], *, name: str) -> asyncio.Task[T]:
        task = asyncio.create_task(coroutine, name=name)
        self._running[task] = None
        task.add_done_callback(self._running.pop)
        return task

    async def race(self, *coroutines: Coroutine[Any, Any, None], name: str) -> None:
        """Run them side by side until one ends, and end as it did."""
        racers = [self.start(each, name=name) for each in coroutines]
        try:
            await asyncio.wait(racers, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for racer in racers:
                racer.cancel()
            outcomes = await asyncio.gather(*racers, return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome

    async def stop(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)


async def uninterrupted(cleanup: Coroutine[Any, Any, None]) -> None:
    """Finish `cleanup`, which must bound its own time, and only then honour a cancellation.

    Both shields are needed: asyncio's cancellation cuts through anyio's shield, and an anyio
    scope cancels again at every await.
    """
    task = asyncio.create_task(cleanup, name="cloudsync: cleanup")
    cancellation = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as caught:
                cancellation = caught
    task.result()
    if cancellation:
        raise cancellation
