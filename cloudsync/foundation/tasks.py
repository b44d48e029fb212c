"""Background tasks that have an owner, and cleanup that cancellation cannot cut short."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

import anyio

from cloudsync.foundation.far_timers import FarTimers

T = TypeVar("T")


class Tasks:
    """A client's tasks. Each hands its own errors to whoever waits for it."""

    def __init__(self) -> None:
        # Stopped in the order they began.
        self._running: dict[asyncio.Task[Any], Callable[[], object] | None] = {}
        self._no_context = contextvars.Context()  # Or asyncio would copy one for each task.
        self.far_timers = FarTimers()

    def start(
        self,
        coroutine: Coroutine[Any, Any, T],
        *,
        name: str,
        when_over: Callable[[], object] | None = None,
    ) -> asyncio.Task[T]:
        # Not through the loop's factory: an eager task would run before its owner is ready for it.
        task = asyncio.Task(coroutine, loop=asyncio.get_running_loop(), name=name)
        self._running[task] = when_over
        task.add_done_callback(self._forget, context=self._no_context)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        if when_over := self._running.pop(task):
            when_over()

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


async def uninterrupted(
    cleanup: Coroutine[Any, Any, None], *, after: BaseException | None = None
) -> None:
    """Finish `cleanup`, which must bound its own time, and only then honour a cancellation.

    Both shields are needed: asyncio's cancellation cuts through anyio's shield, and an anyio
    scope cancels again at every await.

    A cancellation takes the place of the error that it comes `after`, and so gets its notes.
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
        for note in getattr(after, "__notes__", ()):
            cancellation.add_note(note)
        raise cancellation


async def all_of(calls: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Like `gather`, but the first error ends the others, and is raised as it is."""

    async def run(call: Callable[[], Awaitable[T]]) -> T:
        return await call()

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(call), name="cloudsync: one of many") for call in calls]
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return [task.result() for task in tasks]
    raise first
