"""Handing events to a user's function, so that its errors cannot harm an operation."""

import asyncio
import logging
import time
from collections.abc import Callable

from cloudsync.foundation.events import Event
from cloudsync.locks.holding import outside_holds

_log = logging.getLogger("cloudsync")

_SLOW_SECONDS = 0.1  # What asyncio's own debug mode calls slow.


class Listener:
    def __init__(self, function: Callable[[Event], object]) -> None:
        self._function = function
        self._failures = 0
        self._slow_calls = 0

    def __call__(self, event: Event) -> None:
        began = time.perf_counter()  # The loop's clock may be simulated, and then stands still.
        try:
            outside_holds(self._function, event)
        except (Exception, asyncio.CancelledError):
            self._failures += 1
            if worth_saying(self._failures):
                times = f" {self._failures} times" if self._failures > 1 else ""
                _log.exception("the on_event listener failed%s", times)
        if (seconds := time.perf_counter() - began) >= _SLOW_SECONDS:
            self._slow_calls += 1
            if worth_saying(self._slow_calls):
                _log.warning(
                    "the on_event listener held up every call for %.1f s (%d so far). "
                    "Have it put events on a queue, and do slow work elsewhere",
                    seconds,
                    self._slow_calls,
                )


def worth_saying(count: int) -> bool:
    """The first time, the tenth, the hundredth and so on."""
    return str(count).rstrip("0") == "1"
