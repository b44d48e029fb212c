"""What clients share: locks, pacing, and one view of everything in progress."""

import asyncio
import copy
import inspect
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from weakref import WeakKeyDictionary

from cloudsync.engine.operation import Operation
from cloudsync.foundation.errors import InvalidSetting
from cloudsync.foundation.events import (
    Event,
    Finished,
    FinishedLate,
    Retrying,
    Started,
    WaitBegan,
    Writing,
)
from cloudsync.foundation.explanation import Explanation
from cloudsync.foundation.pacing import RetryPolicy
from cloudsync.foundation.progress import Reminders
from cloudsync.foundation.settings import setting
from cloudsync.foundation.text import printable
from cloudsync.locks.holding import outside_holds
from cloudsync.locks.registry import LockRegistry, default_registry, holds_in
from cloudsync.locks.urls import MEMORY, names_memory

_log = logging.getLogger("cloudsync")
_log.addHandler(logging.NullHandler())

enclosing_blocks: ContextVar[tuple[Callable[["Runtime", Started], None], ...]] = ContextVar(
    "cloudsync_blocks", default=()
)
"""Told of each call that begins in this context, on any runtime, so that they can follow it."""


class Runtime:
    """Locks, a retry policy and a listener, for any number of clients on one event loop.

    It needs no opening or closing: its clients open its lock store, and the last one closes it. It
    serves one event loop at a time, and raises `InvalidSetting` on another.

    Every call waits for the listener, so put one that can hang behind a queue. Of its exceptions,
    and of its calls that take 0.1 s or more, the 1st, 10th, 100th and so on are logged.

    An event's log record has the event as `cloudsync_event`. At `INFO`, a waiting call is explained
    once it is about a minute old, and the gaps then double up to 10 minutes. More than ten such
    calls at once are counted and not listed.

    Args:
        locks: a registry or its URL. By default the one that the event loop's runtimes share,
            whose store `CLOUDSYNC_LOCKS` names. With that unset, it excludes all of this user's
            processes on this machine. `"memory:"` excludes only those on the same event loop.
        on_event: called on the loop with each `cloudsync.events.Event`. An exception from it is
            logged, and harms no operation. It must not block: a slow one gets a warning.
    """

    def __init__(
        self,
        *,
        locks: LockRegistry | str | None = None,
        retry: RetryPolicy | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if not isinstance(retry, RetryPolicy | None):
            raise InvalidSetting(f"retry must be a RetryPolicy, got {type(retry).__name__}")
        if on_event is not None and (
            not callable(on_event) or inspect.iscoroutinefunction(on_event)
        ):
            raise InvalidSetting("on_event must be a plain function, such as a queue's put_nowait")
        self._locks: Callable[[], LockRegistry] | None = None
        if names_memory(locks):
            self._locks = _memory_locks
        elif locks is not None:
            registry = locks if isinstance(locks, LockRegistry) else LockRegistry(locks)
            self._locks = lambda: registry
        self.retry = retry or RetryPolicy()
        """The pacing of its clients' retries and polls."""
        self._listener = None if on_event is None else Listener(on_event)
        self._operations: dict[int, Operation] = {}
        self._followers: dict[int, list[Callable[[Event], None]]] = {}
        self._reminders = Reminders(lambda: self._operations)

    @property
    def locks(self) -> LockRegistry:
        """The registry that its clients lock through. Your own code can `hold` keys in it too."""
        return self._locks() if self._locks else default_runtime().locks

    def explain(self) -> Explanation:
        """Who waits, since when, for what, and what was last seen. Print it, or inspect it.

        It covers all clients that share the runtime, and follows a wait for a lock into other
        processes. Up to three holders are shown at the first two steps and then one, for 24 steps.
        What another process says is about a second old for each process on the way.
        """
        calls = {id: op for id, op in self._operations.items() if not op.over}
        everyone = {**calls, **holds_in(self.locks)}
        return Explanation(tuple(everyone[id].snapshot() for id in sorted(everyone)))

    def _publish(self, event: Event) -> None:
        if _log.isEnabledFor(level := _level(event)):
            _log.log(level, "%s", printable(str(event)), extra={"cloudsync_event": event})
        if isinstance(event, Started):
            self._reminders.start()
            for block in enclosing_blocks.get():
                block(self, event)
        for follower in self._followers.get(event.operation_id, ()):
            follower(event)
        if self._listener:
            self._listener(event)


def locking_in_memory(given: Runtime | None) -> Runtime:
    """Like `given`, but with the loop's locks in memory, unless it has locks of its own."""
    if given is None:
        with suppress(RuntimeError):  # No loop runs yet.
            return memory_runtime()
        return Runtime(locks=MEMORY)
    if not isinstance(given, Runtime) or given._locks:
        return given
    if names_memory(setting("CLOUDSYNC_LOCKS")):
        return given
    apart = copy.copy(given)  # It shares the calls and the listener.
    apart._locks = _memory_locks
    return apart


def _level(event: Event) -> int:
    if isinstance(event, FinishedLate) and event.error:
        return logging.WARNING
    noteworthy = isinstance(event, Writing | Retrying | Finished | FinishedLate) or (
        isinstance(event, WaitBegan) and event.kind in ("blocked", "throttle")
    )
    return logging.INFO if noteworthy else logging.DEBUG


_ByLoop = WeakKeyDictionary[asyncio.AbstractEventLoop, Runtime]
_defaults: _ByLoop = WeakKeyDictionary()
_in_memory: _ByLoop = WeakKeyDictionary()


def default_runtime() -> Runtime:
    return _of_this_loop(_defaults, _as_the_environment_says)


def memory_runtime() -> Runtime:
    """The one whose locks `memory:` names."""
    return _of_this_loop(_in_memory, lambda: Runtime(locks=LockRegistry()))


def _memory_locks() -> LockRegistry:
    return memory_runtime().locks


def _as_the_environment_says() -> Runtime:
    if names_memory(url := setting("CLOUDSYNC_LOCKS")):
        return memory_runtime()
    return Runtime(locks=url or default_registry())


def _of_this_loop(runtimes: _ByLoop, new: Callable[[], Runtime]) -> Runtime:
    loop = asyncio.get_running_loop()
    if (runtime := runtimes.get(loop)) is None:
        # A runtime can refer to its loop, and would then keep both for ever.
        for reference in runtimes.keyrefs():
            if (other := reference()) and other.is_closed():
                runtimes.pop(other, None)
        runtime = runtimes[loop] = new()
    return runtime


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
