"""One call on a client: its deadline, and what happens when its caller leaves.

The work runs in a task of the client's, and the caller only awaits a future. So a caller that is
cancelled returns at once, with no cleanup to shield from asyncio or anyio, while the work can
outlive it to keep its locks until the cloud has finished a write that was already sent.
"""

import asyncio
import copy
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from cloudsync.engine.plan import Step
from cloudsync.engine.writes import Writes
from cloudsync.foundation.errors import (
    CloudsyncError,
    OutcomeUnknown,
    Reason,
    cause_of,
    rewrite_texts,
)
from cloudsync.foundation.events import Event, Finished, FinishedLate, Started, WaitEnded, Writing
from cloudsync.foundation.explanation import WaitKind, format_seconds
from cloudsync.foundation.far_timers import FAR, FarTimers
from cloudsync.foundation.limits import shortened
from cloudsync.foundation.pacing import RetryPolicy
from cloudsync.foundation.progress import now
from cloudsync.foundation.secrecy import Hidden
from cloudsync.foundation.tasks import Tasks
from cloudsync.foundation.text import redact
from cloudsync.http.failures import Failure, Verdict
from cloudsync.http.sender import Sender
from cloudsync.locks.holding import verify_locks
from cloudsync.specs.results import Result, fit_to_show

T = TypeVar("T")


class Skipped(CloudsyncError):
    """Ends a call that cannot begin, because one that it comes after did not succeed."""


class Operation(Sender):
    """Work that several calls share, such as a poll, gets one too, but never `run`s it."""

    def __init__(self, name: str, policy: RetryPolicy, listener: Callable[[Event], None]) -> None:
        super().__init__(name, listener)
        self.policy = policy
        self.is_urgent = False
        """Other work queues behind it, so shared polls look more often for the end of its waits."""
        self.writes = Writes()
        self._resource_id: str | None = None
        self._secrets: list[str] = []
        self._waited: defaultdict[tuple[WaitKind, str], float] | None = None
        self._deadline = self._timeout = math.inf
        self._last_deadline = math.inf, math.inf
        """The one that `run` set, and its timeout."""
        self._timer: asyncio.TimerHandle | None = None
        self._far_timers: FarTimers | None = None
        self._outcome: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._worker: asyncio.Task[None] | None = None
        self._step: tuple[Step, Callable[[], None] | None] | None = None
        self._accepted = False
        self._sent = False
        self._unsettled = False
        self._cut_off = False
        self._callers_error: Exception | None = None

    @property
    def resource_id(self) -> str | None:
        return self._resource_id

    @property
    def accepted(self) -> bool:
        """Whether the cloud accepted the current step's write, however that went on."""
        return self._accepted

    @property
    def waited(self) -> Mapping[tuple[WaitKind, str], float]:
        """Seconds by wait, since `tally_waits`."""
        return self._waited or {}

    @property
    def _cloud_is_working(self) -> bool:
        return self._sent or self._unsettled

    @property
    def left_a_write(self) -> bool:
        """For work that is ending: whether it sent a write whose outcome it has not seen."""
        return self._cut_off or self._unsettled

    @property
    def caller_left(self) -> bool:
        return self._outcome.done()

    @property
    def abandoned(self) -> bool:
        return self._outcome.done() and self._cloud_is_working

    @property
    def over(self) -> bool:
        return self._outcome.done() and not self._cloud_is_working

    def concerns(self, resource_id: str | None) -> None:
        """Name the resource, for the call's errors."""
        self._resource_id = resource_id

    def hide(self, secrets: Iterable[str]) -> None:
        """Keep these out of all that is said of the call from now on."""
        self._secrets += secrets

    def tally_waits(self) -> None:
        self._waited = defaultdict(float)

    def redact(self, text: str) -> str:
        return redact(text, self._secrets)

    def fit_to_show(self, outcome: T) -> T:
        if not isinstance(outcome, Result):
            return outcome
        return fit_to_show(outcome, {each for each in self._secrets if isinstance(each, Hidden)})

    def censored(self, error: CloudsyncError) -> CloudsyncError:
        """A copy that is fit to show. A failed login or poll is one error for many callers."""
        shown = copy.copy(error).with_traceback(error.__traceback__)
        shown.__cause__ = error.__cause__
        rewrite_texts(shown, lambda text: self.redact(shortened(text)))
        return shown

    def emit(self, event: type[Event], **fields: Any) -> None:
        if event is WaitEnded and self._waited is not None:
            self._waited[fields["kind"], fields["what"]] += fields["seconds"]
        super().emit(event, **fields)

    def allow(self, timeout: float) -> None:
        """Move the deadline to `timeout` from now, though not beyond the whole call's."""
        if self._outcome.done():
            return
        self._cancel_timer()
        self._deadline, self._timeout = min(self._last_deadline, (now() + timeout, timeout))
        if self._deadline < math.inf:
            self._set_timer()

    async def run(
        self,
        work: Callable[..., Awaitable[T]],
        *arguments: object,
        timeout: float,
        tasks: Tasks,
        when_over: Callable[[], object],
    ) -> T:
        name = f"cloudsync: {self.name}"
        self._worker = tasks.start(self._work(work, arguments), name=name, when_over=when_over)
        self._last_deadline, self._far_timers = (now() + timeout, timeout), tasks.far_timers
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
            self._cancel_timer()
        self.emit(Finished, outcome="succeeded", seconds=now() - self.started)
        return result

    @contextmanager
    def step(self, step: Step, before_write: Callable[[], None] | None = None) -> Iterator[None]:
        """Encloses a write and the cloud's work on it. The locks then stay until `settle`."""
        self._step, self._accepted, error, lost = (step, before_write), False, None, False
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
        except BaseException:
            self._cut_off = self._sent
            raise
        finally:
            if self._sent and self._outcome.done() and not lost and not _cancelling():
                self.emit(FinishedLate, step=step.name, error=error and str(self.censored(error)))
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
        step, before_write = self._step
        if before_write:
            before_write()
        self._sent, self._unsettled = True, False
        self.emit(Writing, step=step.name, fields=step.fields)

    def write_accepted(self) -> None:
        self._accepted = True

    @contextmanager
    def if_caller_leaves(self, stop: Callable[[], object]) -> Iterator[None]:
        """For a write that can be broken off. `stop` runs soon after, and may outlast the block."""

        def left(_: object) -> None:
            stop()

        self._outcome.add_done_callback(left)
        try:
            yield
        finally:
            self._outcome.remove_done_callback(left)

    def joined_batch(self, step: Step) -> None:
        """Another call is sending this one's write. The work goes on until `settle`."""
        self._unsettled = True
        self.emit(Writing, step=step.name, fields=step.fields)

    def batch_refused(self) -> None:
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
            message = "the client was closed while the cloud worked on a write"
            self._fail(OutcomeUnknown(message, reason=Reason.CLIENT_CLOSED))
        else:
            self._fail(CloudsyncError("the client was closed", reason=Reason.CLIENT_CLOSED))

    async def _work(self, work: Callable[..., Awaitable[Any]], arguments: Iterable[object]) -> None:
        try:
            result = await work(*arguments)
        except Exception as error:
            self._answer_with(error if error is self._callers_error else _explained(error))
        except asyncio.CancelledError:
            self._answer_with(CloudsyncError("the task that did the work was cancelled"))
            raise
        else:
            if not self._outcome.done():
                self._outcome.set_result(self.fit_to_show(result))

    def _set_timer(self) -> None:
        if self._far_timers and self._deadline - now() > FAR:
            self._far_timers.defer(self._set_timer)
        else:
            self._timer = asyncio.get_running_loop().call_at(self._deadline, self._time_out)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._far_timers:
            self._far_timers.forget(self._set_timer)

    def _time_out(self) -> None:
        if not self._outcome.done():
            self._fail(self.deadline_error(f"timed out after {format_seconds(self._timeout)}"))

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
    return cause_of(error) if isinstance(error, CloudsyncError) else type(error).__name__


def _cancelling() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
