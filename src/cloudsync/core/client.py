"""The verbs that every client has, and its opening and closing."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from cloudsync.core import write_path
from cloudsync.core.durations import Duration, to_seconds
from cloudsync.core.errors import CloudsyncError, InvalidSetting, InvalidSpec
from cloudsync.core.failures import Failure
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, R_co, Resource
from cloudsync.core.results import Result
from cloudsync.core.runtime import Runtime, default_runtime
from cloudsync.core.session import Session
from cloudsync.core.specs import Spec, spec_of
from cloudsync.core.tasks import uninterrupted

T = TypeVar("T")
R = TypeVar("R", bound=Result)
S = TypeVar("S", bound=Session)
S_contra = TypeVar("S_contra", bound=Session, contravariant=True)

WRITE_TIMEOUT = 2 * 3600  # Outlasts a VPN gateway, even behind another one.
READ_TIMEOUT = 5 * 60
_LOG_OUT_TIMEOUT = 5


class SpecFor(Protocol[S_contra, R_co]):
    """Lets type checkers match a spec to its cloud's client and to its result."""

    def _bind(self, session: S_contra, op: Operation, options: Options) -> Resource[Any, R_co]: ...


class Client(ABC, Generic[S]):
    _specs: ClassVar[type[Spec]]

    def __init__(self, runtime: Runtime | None) -> None:
        if not isinstance(runtime, Runtime | None):
            raise InvalidSetting(f"runtime must be a Runtime, got {type(runtime).__name__}")
        self._runtime = runtime
        self._session: S | None = None
        self._calls: set[Operation] = set()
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
            stack.push_async_callback(session.transport.close)
            stack.push_async_callback(_log_out, session)
            stack.push_async_callback(session.tasks.stop)
            self._exit_stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._session = None
        for op in self._calls:
            op.client_closed()
        await uninterrupted(self._exit_stack.aclose())

    async def ensure(
        self, spec: SpecFor[S, R], *, timeout: Duration | None = None, adopt: bool = False
    ) -> R:
        """Create or change a resource until it matches `spec`, and return it.

        What the spec leaves out is left alone, and nothing is written if nothing differs. What
        it refers to must exist already.

        Args:
            timeout: one deadline for locks, requests, retries and waits. Two hours by default.
            adopt: use a VM of this name even though cloudsync did not create it.
        """
        seconds = to_seconds(WRITE_TIMEOUT if timeout is None else timeout)
        options = Options(adopt=_flag("adopt", adopt))
        return await self._follow("ensure", write_path.ensure, spec, options, seconds)

    async def get(self, spec: SpecFor[S, R] | R, *, timeout: Duration | None = None) -> R | None:
        """Read the resource that a spec or an earlier result identifies. `None` if it is absent.

        Args:
            timeout: one deadline for the request and its retries. Five minutes by default.
        """
        seconds = to_seconds(READ_TIMEOUT if timeout is None else timeout)
        return await self._follow("get", write_path.get, spec, Options(), seconds)

    async def delete(
        self,
        spec: SpecFor[S, Result] | Result,
        *,
        timeout: Duration | None = None,
        cascade: bool = False,
        adopt: bool = False,
    ) -> bool:
        """Delete the resource and wait until it is gone. `False` if there was nothing to do.

        Args:
            timeout: as for `ensure`.
            cascade: delete a group or network even though it has contents, and those with it.
            adopt: delete a template, or a VM that `ensure` would refuse as someone else's.
        """
        seconds = to_seconds(WRITE_TIMEOUT if timeout is None else timeout)
        options = Options(cascade=_flag("cascade", cascade), adopt=_flag("adopt", adopt))
        return await self._follow("delete", write_path.delete, spec, options, seconds)

    @abstractmethod
    def _open(self, runtime: Runtime) -> S:
        """Make the session. It connects and logs in only when first used, under a deadline."""

    async def _follow(
        self,
        verb: str,
        path: Callable[[Session, Operation, Resource[Any, Any]], Awaitable[T]],
        spec: Any,
        options: Options,
        timeout: float,
    ) -> T:
        spec = spec_of(spec) if isinstance(spec, Result) else spec
        checked = self._check(spec)

        async def work(session: S, op: Operation) -> T:
            op.secrets += checked._secrets()
            return await path(session, op, spec._bind(session, op, options))

        return await self._call(f"{verb} {checked._label()}", work, timeout)

    def _check(self, spec: object) -> Spec:
        if not isinstance(spec, self._specs):
            kind = f"{type(spec).__module__}.{type(spec).__name__}"
            raise InvalidSpec(f"{type(self).__name__} takes its own cloud's specs, got a {kind}")
        return spec

    async def _call(
        self, name: str, work: Callable[[S, Operation], Awaitable[T]], timeout: float
    ) -> T:
        if not (session := self._session):
            raise CloudsyncError(f"this {type(self).__name__} client is not open: use `async with`")
        op = session.new_operation(name)
        self._calls.add(op)
        session.runtime._operations[op.id] = op

        def forget() -> None:
            self._calls.remove(op)
            del session.runtime._operations[op.id]

        return await op.run(
            lambda: work(session, op), timeout=timeout, tasks=session.tasks, when_over=forget
        )


async def _log_out(session: Session) -> None:
    # A session that we fail to end expires by itself, so that is no reason to fail a close.
    with suppress(Failure, CloudsyncError, TimeoutError):
        async with asyncio.timeout(_LOG_OUT_TIMEOUT):
            await session.log_out()


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidSetting(f"{name} must be True or False, got {value!r}")
    return value
