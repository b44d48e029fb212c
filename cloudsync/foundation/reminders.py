"""Logging, now and then, why something is still waiting."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Mapping

from cloudsync.foundation.progress import Progress

_log = logging.getLogger("cloudsync")

_LOOK_EVERY = 30
_FIRST_AFTER = 60
_LONGEST_GAP = 600
_MOST_LINES = 10


class Reminders:
    """One timer for all activities, so that a fleet gives a few lines and not one for each."""

    def __init__(self, activities: Callable[[], Mapping[int, Progress]]) -> None:
        self._activities = activities
        self._loop: asyncio.AbstractEventLoop | None = None
        self._due: dict[int, float] = {}

    def start(self) -> None:
        """Call this when an activity begins. The timer lapses once there are none."""
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop = loop
            # An empty context, or every record would carry the trace of whoever came first.
            loop.call_later(_LOOK_EVERY, self._look, loop, context=contextvars.Context())

    def _look(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, moment = None, loop.time()
        activities = self._activities()
        if activities:
            self.start()
        if not _log.isEnabledFor(logging.INFO):
            return
        self._due = {
            id: self._due.get(id, each.started + _FIRST_AFTER) for id, each in activities.items()
        }
        late = [
            each
            for id, each in sorted(activities.items())
            if each._waits and round(self._due[id] - moment, 3) <= 0
        ]
        for each in late:
            self._due[each.id] = moment + min(moment - each.started, _LONGEST_GAP)
        for each in late[:_MOST_LINES]:
            _log.info("%s", each.snapshot())
        if len(late) > _MOST_LINES:
            _log.info("%d more are waiting: explain() has them all", len(late) - _MOST_LINES)
