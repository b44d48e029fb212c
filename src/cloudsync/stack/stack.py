"""The stack itself."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from cloudsync.core.client import READ_TIMEOUT, WRITE_TIMEOUT, Client, SpecFor, flag
from cloudsync.core.durations import Duration, to_seconds
from cloudsync.core.errors import CloudsyncError, InvalidSetting, InvalidSpec, LockOrderError
from cloudsync.core.progress import Progress
from cloudsync.core.resource import Options
from cloudsync.core.results import Result
from cloudsync.core.session import Session
from cloudsync.core.specs import Spec
from cloudsync.core.tasks import uninterrupted
from cloudsync.core.text import listing, printable
from cloudsync.locks.caller_hold import CallerHold
from cloudsync.locks.keys import Key, Lock, Rank
from cloudsync.locks.registry import LockRegistry
from cloudsync.stack.applying import jobs_to_apply, result_of
from cloudsync.stack.declarations import Declaration, From, as_specs, checked_values
from cloudsync.stack.destroying import NOT_OURS, Teardown
from cloudsync.stack.graph import Graph, Node
from cloudsync.stack.outcomes import StackFailed, StackResult, raise_unless_finished
from cloudsync.stack.planning import Planner
from cloudsync.stack.plans import Plan
from cloudsync.stack.scheduling import Job, Schedule
from cloudsync.stack.surveying import Dropped, Sighting, find_dropped, look_at, refuse_twins

S = TypeVar("S", bound=Session)
AnySpec = Spec | SpecFor[Any, Result]

_TEARDOWN_TIMEOUT = 3600  # A gateway's delete takes up to 20 minutes.

_log = logging.getLogger("cloudsync")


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
        self._inside_temporary: asyncio.Lock | None = None

    @property
    def name(self) -> str:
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
                spec=client._check(spec),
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
        return await Planner(self._name, self._graph(), _schedule(None, timeout)).plan()

    async def apply(
        self,
        *,
        limit: int | None = None,
        timeout: Duration | None = None,
        allow_restart: bool = False,
        prune: bool = False,
        remove: Iterable[AnySpec] = (),
    ) -> StackResult:
        """Ensure every spec, each as soon as what it needs is there.

        A failure stops only what depends on it. Once all else is done, `StackFailed` is raised.

        Args:
            limit: work on at most this many resources at once.
            timeout: a deadline for the whole run, besides each resource's own.
            allow_restart: as for `ensure`.
            prune: if all went well, delete what the stack once created and no longer has.
            remove: likewise delete these children, which cannot carry a mark.
        """
        graph, schedule = self._graph(), _schedule(limit, timeout)
        options = Options(allow_restart=flag("allow_restart", allow_restart), stack=self._name)
        named, prune = self._named(graph, remove), flag("prune", prune)
        if declared := [node.label for node in named if node in graph.nodes]:
            raise InvalidSpec(f"remove= names {listing(declared)}, which the stack would apply")
        for support in {node.support for node in named}:
            specs = (node.spec for node in (*graph.nodes, *named) if node.support is support)
            support.check({support.key(spec): spec for spec in specs})
        async with self._turn(schedule):
            jobs = jobs_to_apply(graph, options)
            result = await self._run(graph, schedule, jobs)
            if not (prune or named):
                return result
            teardown, dropped = Teardown(self._name), Dropped()
            if prune:
                present = {node: result_of(jobs[node]) for node in graph.nodes}
                dropped = await find_dropped(graph, self._name, present, (), schedule.time_to_read)
            teardown.add_dropped(dropped, prune=True, staying=graph.nodes)
            teardown.add_named(named)
            return await self._run(graph, schedule, jobs | teardown.jobs(), dropped, prune)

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
        named, prune = self._named(graph, remove), flag("prune", prune)
        async with self._turn(schedule):
            # A cloud that is away must leave time for the others.
            patience = min(READ_TIMEOUT, schedule.time_left / 4)
            seen = await look_at(graph.nodes, self._name, patience)
            present = {node: s.result for node, s in seen.items() if isinstance(s, Sighting)}
            refuse_twins(present)
            unread = [node for node, found in seen.items() if isinstance(found, CloudsyncError)]
            dropped = await find_dropped(graph, self._name, present, unread, patience)
            teardown = Teardown(self._name)
            teardown.add_declared(graph, seen, named)
            teardown.add_dropped(dropped, prune=prune)
            teardown.add_named(node for node in named if node not in seen)
            return await self._run(graph, schedule, teardown.jobs(), dropped, prune)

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

        That deletes all that bears this name's mark, whichever run created it.

        A cancellation, which is what Ctrl-C is under `asyncio.run`, waits for that. What is left of
        the stack's own is logged as a warning, and named in the error or in a note on it.

        Args:
            limit: as for `apply`.
            timeout: for the apply.
            teardown_timeout: for the destroy. An hour by default.
            remove: as for `destroy`.
        """
        seconds = to_seconds(_TEARDOWN_TIMEOUT if teardown_timeout is None else teardown_timeout)
        self._named(self._graph(), remove := tuple(remove))
        if self._inside_temporary:
            raise CloudsyncError(f"stack {self._name} is already in a temporary block")

        sound = len(self._declarations)

        async def tear_down(cause: BaseException | None) -> None:
            try:
                self._graph()
            except CloudsyncError:  # Added in the block. What it created goes as dropped.
                del self._declarations[sound:]
            try:
                result = await self.destroy(limit=limit, timeout=seconds, prune=True, remove=remove)
            except CloudsyncError as failure:
                _report_remains(self._name, failure, cause)
                if cause is None:
                    raise
            else:
                _report_remains(self._name, result, cause)

        async with self._turn(_schedule(limit, timeout)):
            self._inside_temporary, cause = asyncio.Lock(), None
            try:
                yield await self.apply(limit=limit, timeout=timeout)
            except BaseException as error:
                cause = error
                raise
            finally:
                try:
                    await uninterrupted(tear_down(cause))
                finally:
                    self._inside_temporary = None

    def _graph(self) -> Graph:
        for client in self._clients:
            client._opened()
        return Graph(self._clients, self._declarations)

    def _named(self, graph: Graph, remove: Iterable[Any]) -> list[Node]:
        nodes = [graph.find(spec) or graph.outsider(spec) for spec in as_specs("remove=", remove)]
        for node in nodes:
            if node.existing or node.support.can_be_marked(node.spec):
                why = "is marked as existing" if node.existing else "goes by its mark"
                raise InvalidSpec(f"remove= is for children that have no mark: {node.label} {why}")
        return nodes

    @asynccontextmanager
    async def _turn(self, schedule: Schedule) -> AsyncIterator[None]:
        """Hold the stack's key in each lock store that its clients use."""
        async with AsyncExitStack() as held:
            if self._inside_temporary:
                await held.enter_async_context(self._inside_temporary)
            else:
                lock = Lock(Key(Rank.STACK, self._name), True, f"stack {self._name}")
                registries = (client.runtime.locks for client in self._clients)
                for _, locks in sorted({_place(each): each for each in registries}.items()):
                    patience = min(WRITE_TIMEOUT, schedule.time_left)
                    try:
                        await held.enter_async_context(CallerHold(locks, [lock], patience))
                    except LockOrderError as error:
                        raise LockOrderError(
                            f"stack {self._name} cannot run inside a stack whose name is the same "
                            f"or sorts later, since two such runs could deadlock ({error.message})"
                        ) from None
            yield

    async def _run(
        self,
        graph: Graph,
        schedule: Schedule,
        jobs: Mapping[Node, Job],
        dropped: Dropped | None = None,
        pruning: bool = False,
    ) -> StackResult:
        def result() -> StackResult:
            outcomes = {node: job.outcome for node, job in jobs.items() if job.outcome and job.act}
            return StackResult(
                name=self._name,
                outcomes=tuple(outcomes.values()),
                unsearched=tuple(dropped.unsearched) if dropped else (),
                _find=lambda spec: outcomes[node] if (node := graph.find(spec)) else None,
            )

        try:
            await schedule.run([job for job in jobs.values() if job.outcome is None])
        except asyncio.CancelledError as cancellation:
            cancellation.add_note(str(result()))
            raise
        return raise_unless_finished(result(), pruning=pruning)


def _schedule(limit: int | None, timeout: Duration | None) -> Schedule:
    if limit is not None and not (type(limit) is int and limit > 0):
        raise InvalidSetting(f"limit must be a whole number above zero, got {limit!r}")
    return Schedule(limit=limit, timeout=math.inf if timeout is None else to_seconds(timeout))


def _place(locks: LockRegistry) -> str:
    """Equal for registries that share a store, where a second hold would wait for the first."""
    return str(locks._store.lease(Progress("")).place if locks._store else id(locks))


def _report_remains(
    name: str, ending: StackResult | CloudsyncError, cause: BaseException | None
) -> None:
    """Logged as well, since asyncio shows nobody the notes of a cancellation."""
    result = ending.result if isinstance(ending, StackFailed) else ending
    if isinstance(result, CloudsyncError):
        note = printable(f"all of stack {name} may be left behind: {result}")
    elif remains := [
        *(str(each) for each in result.outcomes if each.reason not in (None, *NOT_OURS)),
        *(printable(f"perhaps more, in {why}") for why in result.unsearched),
    ]:
        note = "\n  ".join([printable(f"stack {name} left behind:"), *remains])
    else:
        return
    _log.warning("%s", note)
    if isinstance(error := cause or ending, BaseException):
        error.add_note(note)
