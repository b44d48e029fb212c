"""What clients share: locks, pacing, and one view of everything in progress."""

import asyncio
import inspect
import logging
from collections.abc import Callable
from weakref import WeakKeyDictionary

from cloudsync.core.errors import InvalidSetting
from cloudsync.core.explanation import Explanation
from cloudsync.core.operation import Operation
from cloudsync.core.pacing import RetryPolicy
from cloudsync.core.settings import setting
from cloudsync.core.text import printable
from cloudsync.events import Event, Finished, FinishedLate, Retrying, WaitBegan, Writing
from cloudsync.locks.holding import outside_holds
from cloudsync.locks.registry import LockRegistry

_log = logging.getLogger("cloudsync")
_log.addHandler(logging.NullHandler())


class Runtime:
    """Locks, a retry policy and a listener, for any number of clients on one event loop.

    Args:
        locks: a registry or its URL. By default the one that the event loop's runtimes share,
            whose store `CLOUDSYNC_LOCKS` names.
        on_event: called on the loop with each `cloudsync.events.Event`, so it must not block.
            An exception from it is logged, and harms no operation.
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
        self._locks = locks if isinstance(locks, LockRegistry | None) else LockRegistry(locks)
        self.retry = retry or RetryPolicy()
        self._on_event = on_event
        self._operations: dict[int, Operation] = {}

    @property
    def locks(self) -> LockRegistry:
        return self._locks or default_runtime().locks

    def explain(self) -> Explanation:
        """Who waits, since when, for what, and what was last seen. Print it, or inspect it."""
        calls = {id: op for id, op in self._operations.items() if not op.over}
        everyone = {**calls, **self.locks._callers}
        return Explanation(tuple(everyone[id].snapshot() for id in sorted(everyone)))

    def _publish(self, event: Event) -> None:
        if _log.isEnabledFor(level := _level(event)):
            _log.log(level, "%s", printable(str(event)), extra={"cloudsync_event": event})
        if self._on_event is not None:
            try:
                outside_holds(self._on_event, event)
            except Exception:
                _log.exception("the on_event listener failed")


def _level(event: Event) -> int:
    if isinstance(event, FinishedLate) and event.error:
        return logging.WARNING
    noteworthy = isinstance(event, Writing | Retrying | Finished | FinishedLate) or (
        isinstance(event, WaitBegan) and event.kind in ("blocked", "throttle")
    )
    return logging.INFO if noteworthy else logging.DEBUG


_defaults: WeakKeyDictionary[asyncio.AbstractEventLoop, Runtime] = WeakKeyDictionary()


def default_runtime() -> Runtime:
    loop = asyncio.get_running_loop()
    if loop not in _defaults:
        _defaults[loop] = Runtime(locks=LockRegistry(setting("CLOUDSYNC_LOCKS")))
    return _defaults[loop]
