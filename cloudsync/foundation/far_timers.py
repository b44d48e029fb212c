"""Keeping timers that are far off out of the event loop until they come near.

asyncio drops cancelled timers only once they are half of all. So thousands of calls' deadlines
would keep every request's timeout alive for long, and set off Python's full garbage collections.
"""

import asyncio
import contextvars
from collections.abc import Callable

_LOOK_EVERY = 600
FAR = 2 * _LOOK_EVERY


class FarTimers:
    def __init__(self) -> None:
        self._deferred: dict[Callable[[], None], None] = {}
        self._next_look: asyncio.TimerHandle | None = None

    def defer(self, set_timer: Callable[[], None]) -> None:
        """Call it again well before `FAR` seconds have passed."""
        self._deferred[set_timer] = None
        if self._next_look is None:
            loop, context = asyncio.get_running_loop(), contextvars.Context()
            self._next_look = loop.call_later(_LOOK_EVERY, self._look, context=context)

    def forget(self, set_timer: Callable[[], None]) -> None:
        self._deferred.pop(set_timer, None)
        if self._next_look and not self._deferred:
            self._next_look.cancel()
            self._next_look = None

    def _look(self) -> None:
        deferred, self._deferred, self._next_look = self._deferred, {}, None
        for set_timer in deferred:
            set_timer()
