"""A client's opening and closing, and the calls that run in between."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Generic, Self, TypeVar

from cloudsync.engine.cleanup import Cleanup, Demands
from cloudsync.engine.operation import Operation
from cloudsync.engine.runtime import Runtime, default_runtime
from cloudsync.engine.session import Session
from cloudsync.foundation.errors import CloudsyncError, InvalidSetting, Reason
from cloudsync.foundation.tasks import uninterrupted
from cloudsync.http.failures import Failure
from cloudsync.specs.masking import to_mask

T = TypeVar("T")
S = TypeVar("S", bound=Session)

_LOG_OUT_TIMEOUT = 5


@dataclass(slots=True)
class _Forgetting:
    """One object where a `partial` of a method is four, for when thousands of calls are waiting."""

    calls: dict[Operation, None]
    runtime: Runtime
    op: Operation

    def __call__(self) -> None:
        self.calls.pop(self.op, None)
        del self.runtime._operations[self.op.id]


class Caller(ABC, Generic[S]):
    def __init__(self, runtime: Runtime | None) -> None:
        if not isinstance(runtime, Runtime | None):
            raise InvalidSetting(f"runtime must be a Runtime, got {type(runtime).__name__}")
        self._runtime = runtime
        self._session: S | None = None
        self._opened_by = 0
        self._calls: dict[Operation, None] = {}  # Ordered, so that a close is repeatable.
        self._may_clean_up: set[asyncio.Event] = set()
        self._demands = Demands()
        self._exit_stack = AsyncExitStack()

    @property
    def runtime(self) -> Runtime:
        """The runtime that was passed in, or else the one that this event loop's clients share."""
        return self._session.runtime if self._session else self._runtime or default_runtime()

    async def __aenter__(self) -> Self:
        if self._session:
            raise CloudsyncError(f"this {type(self).__name__} client is already open")
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.runtime.locks)
            self._session = session = self._open(self.runtime)
            self._opened_by = os.getpid()
            stack.push_async_callback(session.transport.close)
            stack.push_async_callback(_log_out, session)
            stack.push_async_callback(session.tasks.stop)
            stack.push_async_callback(self._finish_cleanups)
            self._exit_stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if self._opened_by != os.getpid():
            return  # A forked child must not end its parent's session.
        self._session = None
        for op in self._calls:
            op.client_closed()
        await uninterrupted(self._exit_stack.aclose())

    @abstractmethod
    def _open(self, runtime: Runtime) -> S:
        """Make the session. It connects and logs in only when first used, under a deadline."""

    def _opened(self) -> S:
        if not self._session:
            raise CloudsyncError(
                f"this {type(self).__name__} client is not open: use `async with`",
                reason=Reason.CLIENT_CLOSED,
            )
        if self._opened_by != os.getpid():
            raise CloudsyncError(
                f"this {type(self).__name__} client was opened before the process forked, and its "
                "connections and locks are the parent's: make a new one here"
            )
        return self._session

    async def _call(
        self,
        name: str,
        work: Callable[[S, Operation], Awaitable[T]],
        timeout: float,
        cleanup: Cleanup | None = None,
        *,
        given: object = None,
    ) -> T:
        """`given` has the caller's arguments that `work` does not `bind`, for their secrets."""
        session = self._opened()
        op = session.new_operation(name)
        op.hide(to_mask(given))
        self._calls[op] = None
        if cleanup is None:
            return await self._run(session, op, work, timeout)
        self._may_clean_up.add(over := asyncio.Event())
        try:
            return await self._run(session, op, work, timeout)
        except (Exception, asyncio.CancelledError) as cause:
            cleanup.demand.failed += 1
            if op.writes.may_have_created or op.abandoned:
                await uninterrupted(self._clean_up(session, op, cleanup, cause), after=cause)
            raise
        finally:
            self._may_clean_up.remove(over)
            over.set()

    async def _call_quietly(
        self, name: str, work: Callable[[S, Operation], Awaitable[T]], timeout: float
    ) -> T:
        """It makes no events, and `explain()` leaves it out."""
        session = self._opened()
        op = Operation(name, session.policy, lambda event: None)
        op.hide(session.secrets)
        self._calls[op] = None
        forget = partial(self._calls.pop, op, None)
        return await op.run(
            work, session, op, timeout=timeout, tasks=session.tasks, when_over=forget
        )

    def _run(
        self,
        session: S,
        op: Operation,
        work: Callable[[S, Operation], Awaitable[T]],
        timeout: float,
    ) -> Awaitable[T]:
        session.runtime._operations[op.id] = op
        forget = _Forgetting(self._calls, session.runtime, op)
        return op.run(work, session, op, timeout=timeout, tasks=session.tasks, when_over=forget)

    async def _clean_up(
        self, session: S, failed: Operation, cleanup: Cleanup, cause: BaseException
    ) -> None:
        """Not among `_calls`, because closing the client waits for it instead of ending it."""
        op = session.new_operation(f"clean up {cleanup.label}")
        try:
            await self._run(session, op, partial(cleanup.after, failed), cleanup.timeout)
        except CloudsyncError as failure:
            cleanup.report(cause, failure)

    async def _finish_cleanups(self) -> None:
        for over in list(self._may_clean_up):
            await over.wait()


async def _log_out(session: Session) -> None:
    # A session that we fail to end expires by itself, so that is no reason to fail a close.
    with suppress(Failure, CloudsyncError, TimeoutError):
        async with asyncio.timeout(_LOG_OUT_TIMEOUT):
            await session.log_out()
