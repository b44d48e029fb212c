"""One call on a client: its deadline, and what happens when its caller leaves.

The work runs in a task of the client's, and the caller only awaits a future. So a caller that is
cancelled returns at once, with no cleanup to shield from asyncio or anyio, while the work can
outlive it to keep its locks until the cloud has finished a write that was already sent.
"""

import asyncio
import copy
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from cloudsync.core.errors import (
    CloudsyncError,
    NeedsReplacement,
    NeedsRestart,
    OutcomeUnknown,
    WouldLoseData,
)
from cloudsync.core.explanation import WaitKind, format_seconds
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.limits import shortened
from cloudsync.core.pacing import RetryPolicy
from cloudsync.core.progress import Progress, now
from cloudsync.core.results import Result
from cloudsync.core.secrecy import Hidden
from cloudsync.core.tasks import Tasks
from cloudsync.core.text import redact
from cloudsync.events import Event, Finished, FinishedLate, Started, WaitEnded, Writing
from cloudsync.locks.holding import verify_locks

T = TypeVar("T")


class Skipped(CloudsyncError):
    """Ends a call that cannot begin, because one that it comes after did not succeed."""


class Operation(Progress):
    """Work that several calls share, such as a poll, gets one too, but never `run`s it."""

    def __init__(self, name: str, policy: RetryPolicy, listener: Callable[[Event], None]) -> None:
        super().__init__(name, listener)
        self.policy = policy
        self.resource_id: str | None = None
        self.secrets: list[str] = []
        self.created = False
        """Whether the cloud took on a create of this call's, or may have."""
        self.surely_created = False
        self.lost_its_create = False
        """Whether its last create may yet land, even if the cloud had accepted it."""
        self.accepted = False
        """Whether the cloud accepted the current step's write, however that went on."""
        self.before_write: Callable[[], None] | None = None
        self.waited: defaultdict[tuple[WaitKind, str], float] | None = None
        """Seconds by wait, once someone has put a tally here."""
        self._deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._outcome: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._worker: asyncio.Task[None] | None = None
        self._step: tuple[str, tuple[str, ...]] | None = None
        self._sent = False
        self._unsettled = False
        self._callers_error: Exception | None = None

    @property
    def verb(self) -> str:
        return self.name.partition(" ")[0]

    @property
    def _cloud_is_working(self) -> bool:
        return self._sent or self._unsettled

    @property
    def caller_left(self) -> bool:
        return self._outcome.done()

    @property
    def abandoned(self) -> bool:
        return self._outcome.done() and self._cloud_is_working

    @property
    def over(self) -> bool:
        return self._outcome.done() and not self._cloud_is_working

    def redact(self, text: str) -> str:
        return redact(text, self.secrets)

    def fit_to_show(self, outcome: T) -> T:
        if not isinstance(outcome, Result):
            return outcome
        return outcome._fit_to_show({each for each in self.secrets if isinstance(each, Hidden)})

    def censored(self, error: CloudsyncError) -> CloudsyncError:
        """A copy that is fit to show. A failed login or poll is one error for many callers."""
        shown = copy.copy(error).with_traceback(error.__traceback__)
        shown.__cause__ = error.__cause__
        shown._rewrite(lambda text: self.redact(shortened(text)))
        if isinstance(shown, NeedsReplacement | NeedsRestart | WouldLoseData) and shown.change:
            shown.change = shown.change._fit_to_show()
        return shown

    def emit(self, event: type[Event], **fields: Any) -> None:
        if event is WaitEnded and self.waited is not None:
            self.waited[fields["kind"], fields["what"]] += fields["seconds"]
        super().emit(event, **fields)

    def allow(self, timeout: float) -> None:
        """Bring the deadline forward to `timeout` from now, unless it is sooner already."""
        if now() + timeout < self._deadline and not self._outcome.done():
            if self._timer:
                self._timer.cancel()
            self._deadline, loop = now() + timeout, asyncio.get_running_loop()
            self._timer = loop.call_at(self._deadline, self._time_out, timeout)

    async def run(
        self,
        work: Callable[[], Awaitable[T]],
        *,
        timeout: float,
        tasks: Tasks,
        when_over: Callable[[], object],
    ) -> T:
        name = f"cloudsync: {self.name}"
        self._worker = tasks.start(self._work(work), name=name, when_over=when_over)
        self.allow(timeout)
        self.emit(Started)
        try:
            result: T = await self._outcome
        except Exception as error:
            outcome = "skipped" if isinstance(error, Skipped) else "failed"
            self.emit(Finished, outcome=outcome, seconds=now() - self.started, error=_cause(error))
            raise
        except asyncio.CancelledError:
            self._stop_unless_writing()
            self.emit(Finished, outcome="cancelled", seconds=now() - self.started)
            raise
        finally:
            if self._timer:
                self._timer.cancel()
        self.emit(Finished, outcome="succeeded", seconds=now() - self.started)
        return result

    @contextmanager
    def step(self, name: str, fields: tuple[str, ...]) -> Iterator[None]:
        """Encloses a write and the cloud's work on it. The locks then stay until `settle`."""
        self._step, self.accepted, error, lost = (name, fields), False, None, False
        try:
            yield
            self._unsettled |= self._sent
        except Failure as failure:
            error, lost = failure.error, self._sent and failure.verdict is Verdict.UNKNOWN
            self._unsettled |= lost
            raise
        except CloudsyncError as caught:
            error = caught
            raise
        finally:
            if self._sent and self._outcome.done() and not lost and not _cancelling():
                self.emit(FinishedLate, step=name, error=error and str(self.censored(error)))
            self._step, self._sent = None, False
            if not self._unsettled:
                self._stop_if_caller_left()

    def call_back(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run the caller's own code, whose errors reach the caller as they are."""
        try:
            return function(*arguments)
        except Exception as error:
            self._callers_error = error
            raise

    def about_to_write(self) -> None:
        """The point of no return. The transport calls this just before it sends a write."""
        assert self._step, "every write belongs to a step of the write path"
        self._stop_if_caller_left()
        verify_locks()
        if self.before_write:
            self.before_write()
        self._sent, self._unsettled = True, False
        self.emit(Writing, step=self._step[0], fields=self._step[1])

    def carried(self, step: str, fields: tuple[str, ...]) -> None:
        """Another call is sending this one's write. The work goes on until `settle`."""
        self._unsettled = True
        self.emit(Writing, step=step, fields=fields)

    def not_carried(self) -> None:
        """That write was refused, so a caller that has left leaves nothing to wait for."""
        self._unsettled = False
        if self.caller_left:
            self._stop_unless_writing()

    async def ended(self) -> None:
        """Return once the work is over, which can be long after the caller left."""
        if self._worker:
            await asyncio.wait([self._worker])

    def settle(self) -> None:
        """Declare that the last write has shown in a read, so the next holder will see it too."""
        self._unsettled = False
        self._stop_if_caller_left()

    def accept_pause(self, seconds: float, refusal: CloudsyncError) -> None:
        """Fail the caller now if a pause that the cloud demands would outlast the deadline."""
        if now() + seconds > self._deadline and not self._outcome.done():
            cause = self.censored(refusal).message
            error = self.deadline_error(
                f"the cloud asks for a pause of {format_seconds(seconds)}, and only "
                f"{format_seconds(self._deadline - now())} are left: {cause}"
            )
            error.code, error.status = refusal.code, refusal.status
            error.request_id = refusal.request_id
            self._fail(error)

    def client_closed(self) -> None:
        if self._cloud_is_working:
            self._fail(OutcomeUnknown("the client was closed while the cloud worked on a write"))
        else:
            self._fail(CloudsyncError("the client was closed"))

    async def _work(self, work: Callable[[], Awaitable[Any]]) -> None:
        try:
            result = await work()
        except Exception as error:
            self._answer_with(error if error is self._callers_error else _explained(error))
        except asyncio.CancelledError:
            self._answer_with(CloudsyncError("the task that did the work was cancelled"))
            raise
        else:
            if not self._outcome.done():
                self._outcome.set_result(self.fit_to_show(result))

    def _time_out(self, timeout: float) -> None:
        if not self._outcome.done():
            self._fail(self.deadline_error(f"timed out after {format_seconds(timeout)}"))

    def _fail(self, error: CloudsyncError) -> None:
        self._answer_with(error)
        self._stop_unless_writing()

    def _answer_with(self, error: Exception) -> None:
        if self._outcome.done():
            return
        if isinstance(error, CloudsyncError):
            error = self.censored(error)
            error.operation, error.resource_id = self.name, self.resource_id
        self._outcome.set_exception(error)

    def _stop_unless_writing(self) -> None:
        if self._worker and not self._cloud_is_working:
            self._worker.cancel()

    def _stop_if_caller_left(self) -> None:
        if self._outcome.done():
            raise asyncio.CancelledError


def _explained(error: Exception) -> Exception:
    """A reply can be well-formed, and still lack a field or have one of another type."""
    if not isinstance(
        error, LookupError | TypeError | AttributeError | ValueError | RecursionError
    ):
        return error
    # A ValueError quotes its input, and so perhaps a secret. The traceback says where it happened.
    cause = type(error).__name__ + ("" if isinstance(error, ValueError) else f": {error}")
    return CloudsyncError(
        f"the cloud's reply was not as expected, or cloudsync has a bug ({cause})"
    ).with_traceback(error.__traceback__)


def _cause(error: Exception) -> str:
    if isinstance(error, CloudsyncError):
        return str(error).removeprefix(f"{error.operation}: ")
    return type(error).__name__


def _cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
