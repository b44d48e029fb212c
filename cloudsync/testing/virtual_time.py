"""An event loop whose clock skips ahead whenever every task is waiting."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar, cast

import looptime

T = TypeVar("T")


def run_in_virtual_time(main: Coroutine[Any, Any, T]) -> T:
    """Run `main` like `asyncio.run`, but let sleeps and timeouts take no real time.

    Everything that `main` talks to must live in the same loop, as the simulators do. The clock
    does not wait for another process or thread, so a request to one would time out at once.
    """
    with asyncio.Runner(loop_factory=new_virtual_loop) as runner:
        return runner.run(main)


def new_virtual_loop() -> asyncio.AbstractEventLoop:
    """Python 3.13 times the wait for threads on the loop's clock, which would skip to its end."""
    loop: Any = looptime.new_event_loop()
    join_threads = loop.shutdown_default_executor
    loop.shutdown_default_executor = lambda timeout=None: join_threads()
    return cast(asyncio.AbstractEventLoop, loop)
