"""The verbs that every client has."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar, cast, overload

from cloudsync.engine import ensuring, read_path, write_path
from cloudsync.engine.calls import Caller, S
from cloudsync.engine.cleanup import Cleanup
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.read_path import Listing
from cloudsync.engine.resource import R_co, Resource, bind
from cloudsync.engine.session import Session
from cloudsync.engine.stacking import StackSupport
from cloudsync.foundation.durations import Duration, to_seconds
from cloudsync.foundation.errors import InvalidSetting, InvalidSpec
from cloudsync.specs.base import (
    Spec,
    filters_for,
    kind_of,
    label_of,
    page_of_kind,
    spec_of,
    writable,
)
from cloudsync.specs.pages import Page
from cloudsync.specs.results import Diff, Result

T = TypeVar("T")
R = TypeVar("R", bound=Result)
S_contra = TypeVar("S_contra", bound=Session, contravariant=True)

WRITE_TIMEOUT = 2 * 3600  # Outlasts a VPN gateway, even behind another one.
READ_TIMEOUT = 5 * 60
CLEANUP_TIMEOUT = 3600  # Outlasts a gateway's create, and then its delete.


class SpecFor(Protocol[S_contra, R_co]):
    """Lets type checkers match a spec to its cloud's client and to its result."""

    def _bind(
        self, session: S_contra, op: Operation, options: Options, /
    ) -> Resource[Any, R_co]: ...


@dataclass(slots=True)
class _Work(Generic[T]):
    """Takes `path` with a spec's resource."""

    path: Callable[[Session, Operation, Any], Awaitable[T]]
    spec: Any
    options: Options

    def __call__(self, session: Session, op: Operation) -> Awaitable[T]:
        return self.path(session, op, bind(self.spec, session, op, self.options))


@dataclass(slots=True)
class _Ensure:
    spec: Any
    options: Options

    def __call__(self, session: Session, op: Operation) -> Awaitable[Any]:
        resource = bind(self.spec, session, op, self.options)
        return write_path.ensure(session, op, resource, self.options)


class Client(Caller[S]):
    _specs: ClassVar[type[Spec]]

    async def ensure(
        self,
        spec: SpecFor[S, R],
        *,
        timeout: Duration | None = None,
        adopt: bool = False,
        allow_restart: bool = False,
        allow_data_loss: bool = False,
        replace: bool = False,
        ignore: Iterable[str] = (),
        cleanup_on_failure: bool = False,
        cleanup_timeout: Duration | None = None,
    ) -> R:
        """Create or change a resource until it matches `spec`, and return it.

        What the spec leaves out is left alone, and nothing is written if nothing differs. What
        it refers to must exist already.

        Defaults apply only to a create, or to one that is being finished after a crash. The guards
        hold for a subclass of a spec too, and for an Azure `GenericResource` of the same type.

        With `cleanup_on_failure`, a cancelled caller returns only after the delete, and closing the
        client waits for it too. It spares a resource that another call on the client has ensured
        meanwhile and, after a lost reply, one that bears no mark.

        Args:
            timeout: one deadline for locks, requests, retries and waits. Two hours by default.
            adopt: use a VM of this name even though cloudsync did not create it.
            allow_restart: make changes that stop a running VM for a while.
            allow_data_loss: make changes that discard a disk, with what is on it.
            replace: if a field cannot change in place, delete the resource and create it anew.
                A VM keeps its data disks.
            ignore: fields that count only for a create, and are otherwise left as they are.
            cleanup_on_failure: if this call creates the resource and then fails, times out or is
                cancelled, delete it before raising. What remains is named in a note on the error.
            cleanup_timeout: that delete's own deadline. An hour by default.
        """
        seconds, checked = write_timeout(timeout), writable(self._spec_in(spec))
        options = Options(
            adopt=flag("adopt", adopt),
            allow_restart=flag("allow_restart", allow_restart),
            allow_data_loss=flag("allow_data_loss", allow_data_loss),
            replace=flag("replace", replace),
            ignore=ensuring.checked_ignore(checked, ignore),
            recalls=True,
        )
        patience = to_seconds(CLEANUP_TIMEOUT if cleanup_timeout is None else cleanup_timeout)
        work: Callable[[S, Operation], Awaitable[Any]]
        if replace or options.ignore:
            work = partial(ensuring.ensure, spec=checked, options=options)
        else:  # The same with less memory, for when thousands are waiting.
            work = _Ensure(checked, options)
        label, cleans_up = label_of(checked), flag("cleanup_on_failure", cleanup_on_failure)
        if cleans_up and replace:
            raise InvalidSetting("cleanup_on_failure would delete the disks that replace keeps")
        with self._demands.of(label) as demand:
            cleanup = Cleanup(label, checked, patience, demand) if cleans_up else None
            try:
                return cast(R, await self._call(f"ensure {label}", work, seconds, cleanup))
            except BaseException:
                demand.failed += not cleans_up
                raise

    async def diff(
        self,
        spec: SpecFor[S, Result],
        *,
        timeout: Duration | None = None,
        adopt: bool = False,
        ignore: Iterable[str] = (),
    ) -> Diff:
        """Say what `ensure` would change now. This takes no lock and writes nothing.

        Changes that `ensure` would refuse are listed too, each marked with what it `needs`.
        """
        checked = writable(self._spec_in(spec))
        ignored = ensuring.checked_ignore(checked, ignore)
        options = Options(adopt=flag("adopt", adopt), ignore=ignored, recalls=True)
        work = partial(read_path.diff, spec=checked, options=options)
        return await self._call(f"diff {label_of(checked)}", work, read_timeout(timeout))

    async def get(self, spec: SpecFor[S, R] | R, *, timeout: Duration | None = None) -> R | None:
        """Read the resource that a spec or an earlier result identifies. `None` if it is absent.

        Args:
            timeout: one deadline for the request and its retries. Five minutes by default.
        """
        return await self._follow("get", read_path.get, spec, Options(), read_timeout(timeout))

    def list(
        self, kind: type[SpecFor[S, R]], /, *, timeout: Duration | None = None, **filters: Any
    ) -> AsyncIterator[R]:
        """Iterate over the resources of one kind, such as `VirtualMachine`, with `async for`.

        Args:
            timeout: the deadline for each page. Five minutes by default.
            filters: each cloud's page in the manual lists them.
        """
        spec: Any = kind
        is_ours = isinstance(spec, type) and issubclass(spec, self._specs)
        if not (is_ours and kind_of(spec).filters):
            raise InvalidSpec(f"{type(self).__name__}.list takes one of its cloud's spec classes")
        checked, seconds, name = (
            filters_for(spec, filters),
            read_timeout(timeout),
            kind_of(spec).noun,
        )

        async def page(cursor: Any, session: S, op: Operation) -> Page[R]:
            found = await page_of_kind(kind_of(spec), session, op, checked, cursor)
            return Page(list(map(op.fit_to_show, found.members)), found.cursor)

        def read(cursor: Any) -> Awaitable[Page[R]]:
            return self._call(f"list each {name}", partial(page, cursor), seconds, given=checked)

        return Listing(read)

    @overload
    async def wait(
        self,
        spec: SpecFor[S, R] | R,
        until: Callable[[R], object],
        *,
        timeout: Duration | None = None,
    ) -> R: ...

    @overload
    async def wait(
        self,
        spec: SpecFor[S, Result] | Result,
        until: Literal["gone"],
        *,
        timeout: Duration | None = None,
    ) -> None: ...

    async def wait(self, spec: Any, until: Any, *, timeout: Duration | None = None) -> Any:
        """Wait until the resource exists and `until(result)` is true, and return that result.

        `until` sees the whole current state, first at once and then whenever the cloud's shared
        watcher does, so it must not block. With `"gone"`, wait until the resource is deleted.

        Args:
            timeout: two hours by default.
        """
        path: Callable[..., Awaitable[Any]]
        if isinstance(until, str) and until == "gone":
            path = read_path.wait_until_gone
        elif callable(until) and not inspect.iscoroutinefunction(until):
            path = partial(read_path.wait_until, until)
        else:
            raise InvalidSetting('until must be a plain function of the result, or "gone"')
        return await self._follow("wait for", path, spec, Options(), write_timeout(timeout))

    async def delete(
        self,
        spec: SpecFor[S, Result] | Result,
        *,
        timeout: Duration | None = None,
        cascade: bool = False,
        adopt: bool = False,
    ) -> bool:
        """Delete the resource and wait until it is gone. `False` if there was nothing to do.

        What a stack protects raises `OperationFailed`. On Azure, the children of an NSG or a route
        table count as contents unless its spec lists them. A delete that finds a new resource under
        the old name leaves it alone.

        Args:
            timeout: as for `ensure`.
            cascade: delete a group or network even though it has contents, and those with it.
            adopt: delete a template, or by its name a VM that cloudsync did not create.
        """
        options = Options(cascade=flag("cascade", cascade), adopt=flag("adopt", adopt))
        seconds, checked = write_timeout(timeout), writable(self._spec_in(spec))
        return await self._follow("delete", write_path.delete, checked, options, seconds)

    def _stack_support(self) -> StackSupport[S]:
        return StackSupport(self)

    def _follow(
        self,
        verb: str,
        path: Callable[[Session, Operation, Any], Awaitable[T]],
        spec: Any,
        options: Options,
        timeout: float,
        *,
        given: object = None,
    ) -> Awaitable[T]:
        """Make one call that takes `path` with the spec's resource."""
        checked = self._spec_in(spec)
        work = _Work(path, checked, options)
        return self._call(f"{verb} {label_of(checked)}", work, timeout, given=given)

    def _spec_in(self, given: object) -> Spec:
        return self._check(spec_of(given) if isinstance(given, Result) else given)

    def _check(self, spec: object) -> Spec:
        if isinstance(spec, list | tuple | set):
            raise InvalidSpec("a call takes one spec. For several, use asyncio.gather or a Stack")
        if not isinstance(spec, self._specs):
            kind = f"{type(spec).__module__}.{type(spec).__name__}"
            raise InvalidSpec(f"{type(self).__name__} takes its own cloud's specs, got a {kind}")
        return spec


def call_on(
    client: Client[S],
    name: str,
    work: Callable[[S, Operation], Awaitable[T]],
    timeout: float,
    *,
    given: object = None,
) -> Awaitable[T]:
    """For a stack, whose calls are none of the client's verbs."""
    return client._call(name, work, timeout, given=given)


def watch_on(
    client: Client[S], name: str, work: Callable[[S, Operation], Awaitable[T]], timeout: float
) -> Awaitable[T]:
    """For a fleet, whose thousand idle watches would drown all that is worth explaining."""
    return client._call_quietly(name, work, timeout)


def checked_for(client: Client[Any], spec: object) -> Spec:
    return client._check(spec)


def base_of_specs(client: Client[Any]) -> type[Spec]:
    return client._specs


def stack_support_of(client: Client[S]) -> StackSupport[S]:
    client._opened()
    return client._stack_support()


def write_timeout(timeout: Duration | None) -> float:
    return to_seconds(WRITE_TIMEOUT if timeout is None else timeout)


def read_timeout(timeout: Duration | None) -> float:
    return to_seconds(READ_TIMEOUT if timeout is None else timeout)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidSetting(f"{name} must be True or False, got {value!r}")
    return value
