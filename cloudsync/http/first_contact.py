"""Telling a wrong address from an outage: only a server that has answered is worth waiting for."""

import math

from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.progress import next_id, now
from cloudsync.http.failures import Failure, Verdict
from cloudsync.http.sender import Sender

_SHORTEST_TRY = 2.0


class FirstContact:
    """One window for a whole client, so that calls queued on a lock do not each wait it out."""

    def __init__(self, seconds: float) -> None:
        self.answered = False
        self._seconds = seconds
        self._closes_at = -math.inf
        self._gave_up: tuple[int, CloudsyncError] | None = None

    def allowance(self, op: Sender) -> float:
        """How long the request that is about to be sent may take."""
        if self.answered:
            return math.inf
        if self._gave_up and op.id < self._gave_up[0]:
            raise Failure(Verdict.FATAL, self._gave_up[1])
        if now() > self._closes_at + _SHORTEST_TRY:
            self._closes_at = now() + self._seconds
        return max(self._closes_at - now(), min(_SHORTEST_TRY, self._seconds))

    def failure(self, verdict: Verdict, error: CloudsyncError) -> Failure:
        """The failure of a request that got no answer."""
        if self.answered:
            return Failure(verdict, error)
        left = round(self._closes_at - now(), 3)
        if left <= 0:
            self._gave_up, self._closes_at = (next_id(), error), -math.inf
            return Failure(Verdict.FATAL, error)
        return Failure(verdict, error, patience=left)
