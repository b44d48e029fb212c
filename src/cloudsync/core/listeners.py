"""Handing events to those who want them, so that none of them can harm an operation."""

import asyncio
import atexit
import contextvars
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from cloudsync.events import Event
from cloudsync.locks.holding import outside_holds

_log = logging.getLogger("cloudsync")

# One slow call proves nothing: the garbage collector or the scheduler may have struck during it.
_SLOW_SECONDS = 0.02
_STRIKES, _AMONG_CALLS = 3, 50
# A listener that posts only failures to a slow service blocks seldom, but for long.
_STALL_SECONDS, _STALLS = 1.0, 2
_MOST_QUEUED = 100_000
_PATIENCE_AT_EXIT = 5


class Listener:
    """A user's function. It is called on the loop, until it shows that it blocks."""

    def __init__(self, function: Callable[[Event], object]) -> None:
        self._function = function
        self._calls = 0
        self._slow_calls: deque[int] = deque(maxlen=_STRIKES)
        self._stalls = 0
        self._failures = 0
        self._backlog: Backlog | None = None

    def __call__(self, event: Event) -> None:
        if self._backlog:
            self._backlog.add(partial(contextvars.copy_context().run, self._tell, event))
            return
        began = time.perf_counter()  # The loop's clock may be simulated, and then stands still.
        self._tell(event)
        self._calls += 1
        if (seconds := time.perf_counter() - began) >= _SLOW_SECONDS:
            self._note_slow_call(seconds)

    def _tell(self, event: Event) -> None:
        try:
            outside_holds(self._function, event)
        except (Exception, asyncio.CancelledError):
            self._failures += 1
            if _worth_saying(self._failures):
                times = f" {self._failures} times" if self._failures > 1 else ""
                _log.exception("the on_event listener failed%s", times)

    def _note_slow_call(self, seconds: float) -> None:
        self._slow_calls.append(self._calls)
        self._stalls += seconds >= _STALL_SECONDS
        recent = sum(self._calls - call < _AMONG_CALLS for call in self._slow_calls)
        if recent == _STRIKES or self._stalls == _STALLS:
            self._backlog = Backlog("the on_event listener")
            _log.warning("the on_event listener blocks the event loop, so it now runs in a thread")


class Backlog:
    """Jobs that may block, done in order by a thread that lasts only while there are any."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: deque[Callable[[], object]] = deque()
        self._guard = threading.Lock()
        self._thread: threading.Thread | None = None
        self._dropped = 0

    def add(self, job: Callable[[], object]) -> None:
        """`job` handles its own errors."""
        if len(self._jobs) >= _MOST_QUEUED:
            self._dropped += 1
            if _worth_saying(self._dropped):
                _log.warning("%s cannot keep up: %d dropped so far", self._name, self._dropped)
            return
        with self._guard:
            self._jobs.append(job)
            if not (self._thread and self._thread.is_alive()):
                name = f"cloudsync: {self._name}"
                thread = threading.Thread(target=self._work, name=name, daemon=True)
                with suppress(RuntimeError):  # No thread is to be had. The next job asks again.
                    thread.start()
                    self._thread = thread
                    _unfinished.add(self)

    def wait(self, seconds: float = _PATIENCE_AT_EXIT) -> None:
        """Block until all jobs are done, but not for ever: one of them may hang."""
        if thread := self._thread:
            thread.join(seconds)

    def _work(self) -> None:
        while True:
            with self._guard:
                if not self._jobs:
                    self._thread = None
                    _unfinished.discard(self)
                    return
                job = self._jobs.popleft()
            job()


_unfinished: set[Backlog] = set()


@atexit.register
def _finish_backlogs() -> None:
    for backlog in list(_unfinished):
        backlog.wait()


def _worth_saying(count: int) -> bool:
    """The first time, the tenth, the hundredth and so on."""
    return str(count).rstrip("0") == "1"
