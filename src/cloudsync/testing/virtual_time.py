"""An event loop whose clock skips ahead whenever every task is waiting."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import looptime

T = TypeVar("T")


def run_in_virtual_time(main: Coroutine[Any, Any, T]) -> T:
    """Run `main` like `asyncio.run`, but let sleeps and timeouts take no real time.

    Everything that `main` talks to must live in the same loop, as the simulators do. The clock
    does not wait for another process or thread, so a request to one would time out at once.
    """
    with asyncio.Runner(loop_factory=looptime.new_event_loop) as runner:
        return runner.run(main)
