"""Acting on a verdict: the one place where a failure becomes a pause or an error."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from cloudsync.engine.operation import Operation
from cloudsync.foundation.errors import ConnectionFailed
from cloudsync.foundation.events import Retrying
from cloudsync.foundation.explanation import WaitKind
from cloudsync.foundation.pacing import backoff
from cloudsync.foundation.progress import now
from cloudsync.http.failures import Failure, Verdict

T = TypeVar("T")

WatchBlocker = Callable[[Operation, str], Awaitable[object]]

_WAIT_KINDS: dict[Verdict, WaitKind] = {Verdict.THROTTLED: "throttle", Verdict.BUSY: "blocked"}
# A first login may race with a logout or a restart. A third refusal is about the credentials.
_LOGINS = 2
_LEAST_TRIES = 4


@dataclass(slots=True)
class _Spell:
    """The recurrences of one code that has a patience."""

    give_up_at: float
    last_at: float
    last_number: int
    times: int = 0


class Retrier:
    """The memory of one run of failures."""

    def __init__(self, op: Operation, watch_blocker: WatchBlocker | None = None) -> None:
        self._op = op
        self._watch_blocker = watch_blocker
        self._failures = 0
        self._logins = 0
        self._spells: dict[str | None, _Spell] = {}

    async def recover(self, failure: Failure) -> None:
        """Return when the next try is due, or raise the failure's error if there is to be none."""
        op, error, verdict = self._op, failure.error, failure.verdict
        failure.__traceback__ = None  # Its frames hold it, and that cycle would outlive the call.
        self._failures += 1
        self._logins = self._logins + 1 if verdict is Verdict.LOG_IN else 0
        patience = self._patience_left(failure)
        if verdict in (Verdict.FATAL, Verdict.ABSENT) or self._logins > _LOGINS or patience <= 0:
            raise error from error.__cause__

        at_once = self._failures == 1 and verdict in (Verdict.CONFLICT, Verdict.LOG_IN)
        pause = 0 if at_once else min(backoff(op.policy, self._failures), patience)
        if failure.retry_after:
            op.accept_pause(failure.retry_after, error)
            pause = max(pause, failure.retry_after)
        due = now() + pause
        reason = str(op.censored(error))
        op.emit(
            Retrying,
            reason=reason,
            attempt=self._failures,
            pause=pause,
            code=error.code,
            request_id=error.request_id,
        )
        if verdict is Verdict.BUSY and failure.blocker and self._watch_blocker:
            await self._watch_blocker(op, failure.blocker)
        if due > now():
            with op.waiting(_WAIT_KINDS.get(verdict, "backoff"), "the next try", last_seen=reason):
                await asyncio.sleep(due - now())

    def _patience_left(self, failure: Failure) -> float:
        if failure.patience is None:
            return math.inf
        spell = self._spells.get(code := failure.error.code)
        # One that comes back after a long outage has not been recurring all that while.
        interrupted = spell and spell.last_number < self._failures - 1
        if not spell or (interrupted and now() - spell.last_at > failure.patience):
            spell = self._spells[code] = _Spell(now() + failure.patience, now(), self._failures)
        spell.last_at, spell.last_number = now(), self._failures
        spell.times += 1
        # The time may have gone on trouble with the reads between, which is no sign that it lasts.
        is_refusal = failure.error.status and not isinstance(failure.error, ConnectionFailed)
        if is_refusal and spell.times < _LEAST_TRIES and spell.give_up_at <= now():
            return min(failure.patience, self._op.policy.max_backoff)
        return round(spell.give_up_at - now(), 3)  # Timers fire within a tick of their time.


async def retrying(op: Operation, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat something that is safe to repeat. Writes go through the write path instead."""
    retrier = Retrier(op)
    while True:
        try:
            return await attempt()
        except Failure as caught:
            failure = caught
        await retrier.recover(failure)
