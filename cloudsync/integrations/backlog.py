"""Output that may block, kept off the event loop."""

import atexit
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from cloudsync.engine.runtime import worth_saying

_log = logging.getLogger("cloudsync")

_MOST_QUEUED = 100_000
_PATIENCE_AT_EXIT = 5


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
            if worth_saying(self._dropped):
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
