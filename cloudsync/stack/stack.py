"""The stack itself: its verbs and their arguments."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

from cloudsync.engine.client import Client, SpecFor, checked_for, flag
from cloudsync.engine.plan import Options
from cloudsync.engine.session import Session
from cloudsync.foundation.durations import Duration, to_seconds
from cloudsync.foundation.errors import CloudsyncError, InvalidSetting, InvalidSpec
from cloudsync.foundation.tasks import uninterrupted
from cloudsync.specs.marks import in_a_block
from cloudsync.specs.results import Result
from cloudsync.stack.borrowing import Borrowed
from cloudsync.stack.declarations import AnySpec, Declaration, From, as_specs, checked_values
from cloudsync.stack.dropped import refuse_lasting
from cloudsync.stack.graph import Graph
from cloudsync.stack.outcomes import StackResult
from cloudsync.stack.planning import Planner
from cloudsync.stack.plans import Plan
from cloudsync.stack.remains import report_cut_short, report_interruption, report_remains
from cloudsync.stack.running import StackRun, named_for_removal
from cloudsync.stack.scheduling import Schedule, hold_stack

S = TypeVar("S", bound=Session)

_TEARDOWN_TIMEOUT = 3600  # A gateway's delete takes up to 20 minutes.


class Stack:
    """Specs for any number of clouds, to be planned, applied and destroyed together.

    There is no state file: what a stack creates bears a mark made from its `name`. So the name is
    the stack's identity across a whole cloud account, and two programs that use one name there
    take each other's resources for their own.
    """

    def __init__(self, name: str) -> None:
        if not (isinstance(name, str) and name and name.isprintable() and name == name.strip()):
            raise InvalidSetting("a stack's name must be printable text, with no space at its ends")
        self._name = name
        self._clients: dict[Client[Any], None] = {}
        self._declarations: list[Declaration] = []
        self._borrowed: Borrowed | None = None
        """Set inside a temporary block."""

    @property
    def name(self) -> str:
        """What its marks and its lock are made from."""
        return self._name

    def __repr__(self) -> str:
        return f"Stack({self._name!r})"

    def add(
        self,
        client: Client[S],
        /,
        *specs: SpecFor[S, Result],
        after: Iterable[AnySpec] = (),
        values: Mapping[str, From] | None = None,
        existing: bool = False,
        adopt: bool = False,
        create_timeout: Duration | None = None,
        delete_timeout: Duration | None = None,
    ) -> None:
        """Add specs, and with them the specs that they refer to. The options are for `specs` alone.

        With no specs, it only makes the stack look for dropped resources through `client`.

        Args:
            after: specs in the stack, on any cloud, that must come first.
            values: fields to be filled in from other specs' results.
            existing: only read them, and never create, change or delete them.
            adopt: as for `ensure`. An adopted VM is never deleted.
            create_timeout: for each one's `ensure`, from when its turn comes. Two hours by default.
            delete_timeout: likewise for its delete.
        """
        if not isinstance(client, Client):
            raise InvalidSpec(f"add takes a client and then specs, got a {type(client).__name__}")
        if flag("existing", existing) and values:
            raise InvalidSpec("what is existing is only read, so it takes no values=")
        first = as_specs("after=", after)
        self._declarations += [
            Declaration(
                client=client,
                spec=checked_for(client, spec),
                after=first,
                values=checked_values(spec, values or {}),
                existing=existing,
                adopt=flag("adopt", adopt),
                create_timeout=None if create_timeout is None else to_seconds(create_timeout),
                delete_timeout=None if delete_timeout is None else to_seconds(delete_timeout),
            )
            for spec in as_specs("add", specs)
        ]
        self._clients[client] = None

    async def plan(self, *, timeout: Duration | None = None) -> Plan:
        """Say what `apply` would do now. This takes no lock and writes nothing."""
        marks = in_a_block(self._name) if self._borrowed else self._name
        return await Planner(self._name, marks, self._graph(), _schedule(None, timeout)).plan()

    async def apply(
        self,
        *,
        limit: int | None = None,
        timeout: Duration | None = None,
        allow_restart: bool = False,
        allow_data_loss: bool = False,
        prune: bool = False,
        remove: Iterable[AnySpec] = (),
    ) -> StackResult:
        """Ensure every spec, each as soon as what it needs is there.

        A failure stops only what depends on it. Once all else is done, `StackFailed` is raised.

        Args:
            limit: work on at most this many resources at once.
            timeout: a deadline for the whole run, besides each resource's own.
            allow_restart: as for `ensure`.
            allow_data_loss: as for `ensure`.
            prune: if all went well, delete what the stack once created and no longer has.
            remove: likewise delete these children, which cannot carry a mark.
        """
        graph, schedule = self._graph(), _schedule(limit, timeout)
        options = Options(
            allow_restart=flag("allow_restart", allow_restart),
            allow_data_loss=flag("allow_data_loss", allow_data_loss),
        )
        run = self._run(graph, schedule, prune, remove)
        run.check_apply()
        async with self._turn(schedule):
            return await run.apply(options)

    async def destroy(
        self,
        *,
        limit: int | None = None,
        timeout: Duration | None = None,
        prune: bool = False,
        remove: Iterable[AnySpec] = (),
    ) -> StackResult:
        """Delete what the stack created, in reverse order. The result's `kept` says what stays.

        Args:
            limit: as for `apply`.
            timeout: as for `apply`.
            prune: also delete what the stack once created and no longer has.
            remove: also delete these children, which cannot carry a mark.
        """
        graph, schedule = self._graph(), _schedule(limit, timeout)
        run = self._run(graph, schedule, prune, remove)
        async with self._turn(schedule):
            return await run.destroy()

    @asynccontextmanager
    async def temporary(
        self,
        *,
        limit: int | None = None,
        timeout: Duration | None = None,
        teardown_timeout: Duration | None = None,
        remove: Iterable[AnySpec] = (),
    ) -> AsyncIterator[StackResult]:
        """Apply the stack for a block, and destroy it with `prune=True` however the block ends.

        That deletes what blocks of this name created, and takes back what this one added to those
        that it only found. If a lasting run has used the name, it raises `AlreadyExists` on entry.

        A cancellation, which is what Ctrl-C is under `asyncio.run`, waits for that. What is left of
        the stack's own is logged as a warning, and named in the error or in a note on it.

        Args:
            limit: as for `apply`.
            timeout: for the apply.
            teardown_timeout: for the destroy. An hour by default.
            remove: as for `destroy`.
        """
        seconds = to_seconds(_TEARDOWN_TIMEOUT if teardown_timeout is None else teardown_timeout)
        named_for_removal(self._graph(), remove := tuple(remove))
        if self._borrowed:
            raise CloudsyncError(f"stack {self._name} is already in a temporary block")

        sound = len(self._declarations)

        async def tear_down(cause: BaseException | None) -> None:
            try:
                self._graph()
            except CloudsyncError:  # Added in the block. What it created goes as dropped.
                del self._declarations[sound:]
            if isinstance(cause, asyncio.CancelledError):
                report_interruption(self._name)
            try:
                result = await self.destroy(limit=limit, timeout=seconds, prune=True, remove=remove)
            except asyncio.CancelledError as cancellation:  # The event loop is shutting down.
                report_cut_short(self._name, cancellation)
                raise
            except CloudsyncError as failure:
                report_remains(self._name, failure, cause)
                if cause is None:
                    raise
            else:
                report_remains(self._name, result, cause)

        async with self._turn(entry := _schedule(limit, timeout)):
            await refuse_lasting(self._graph(), self._name, entry.time_to_read)
            self._borrowed, cause = Borrowed(), None
            try:
                yield await self.apply(limit=limit, timeout=timeout)
            except BaseException as error:
                cause = error
                raise
            finally:
                try:
                    await uninterrupted(tear_down(cause))
                finally:
                    self._borrowed = None

    def _graph(self) -> Graph:
        return Graph(self._clients, self._declarations)

    def _run(
        self, graph: Graph, schedule: Schedule, prune: bool, remove: Iterable[AnySpec]
    ) -> StackRun:
        pruning = flag("prune", prune)
        return StackRun(
            self._name, graph, schedule, prune=pruning, remove=remove, borrowed=self._borrowed
        )

    def _turn(self, schedule: Schedule) -> AbstractAsyncContextManager[None]:
        registries = (client.runtime.locks for client in self._clients)
        return (
            self._borrowed.turn if self._borrowed else hold_stack(self._name, registries, schedule)
        )


def _schedule(limit: int | None, timeout: Duration | None) -> Schedule:
    if limit is not None and not (type(limit) is int and limit > 0):
        raise InvalidSetting(f"limit must be a whole number above zero, got {limit!r}")
    return Schedule(limit=limit, timeout=math.inf if timeout is None else to_seconds(timeout))
