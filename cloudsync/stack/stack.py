"""The stack itself: its verbs and their arguments."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar

from cloudsync.engine.client import Client, SpecFor, checked_for, flag
from cloudsync.engine.ensuring import checked_ignore
from cloudsync.engine.following import looking_around
from cloudsync.engine.plan import Options
from cloudsync.engine.session import Session
from cloudsync.foundation.durations import Duration, to_seconds
from cloudsync.foundation.errors import CloudsyncError, InvalidSetting, InvalidSpec
from cloudsync.foundation.tasks import uninterrupted
from cloudsync.specs.base import Spec, kind_of, writable
from cloudsync.specs.marks import in_a_block
from cloudsync.specs.results import Result
from cloudsync.stack.apply_run import ApplyRun
from cloudsync.stack.applying import Consent
from cloudsync.stack.borrowing import Borrowed
from cloudsync.stack.declarations import AnySpec, Declaration, From, as_specs, checked_values
from cloudsync.stack.destroy_plans import DestroyPlan
from cloudsync.stack.destroy_run import DestroyRun
from cloudsync.stack.dropped import refuse_lasting
from cloudsync.stack.graph import Graph, Node
from cloudsync.stack.outcomes import StackResult
from cloudsync.stack.planning import Planner
from cloudsync.stack.plans import Plan
from cloudsync.stack.remains import report_cut_short, report_interruption, report_remains
from cloudsync.stack.running import StackRun, named_for_removal
from cloudsync.stack.scheduling import Schedule, hold_stack

S = TypeVar("S", bound=Session)
Run = TypeVar("Run", bound=StackRun)

_TEARDOWN_TIMEOUT = 3600  # A gateway's delete takes up to 20 minutes.
_LASTING = "a temporary block deletes all that it owns, so it takes no claim= or protect="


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
        claim: bool = False,
        protect: bool | None = None,
        ignore: Iterable[str] = (),
        was: SpecFor[S, Result] | None = None,
        create_timeout: Duration | None = None,
        delete_timeout: Duration | None = None,
    ) -> None:
        """Add specs, and with them the specs that they refer to. The options are for `specs` alone.

        With no specs, it only makes the stack look for dropped resources through `client`.

        What an `existing` spec refers to is not added. On vSphere and OpenNebula, spell each
        resource's identity one way, since only `plan` and `destroy` can tell that an id and a name
        are one. A resource that is added through two clients of one account uses the first.

        One spec can be added for several accounts. Then say which you mean, as in `result[client,
        spec]`, `plan[client, spec]` or `result.outcome(spec, client=client)`. In `after` and `From`
        it means the copy on the same client. From any other client, `after` waits for all the
        copies and `From` is refused.

        Args:
            after: specs in the stack, on any cloud, that must come first.
            values: fields to be filled in from other specs' results.
            existing: only read them, and never create, change or delete them.
            adopt: as for `ensure`. An adopted VM is never deleted.
            claim: make them the stack's, if they were made by hand or by another stack.
            protect: refuse to delete or replace them, until an apply with `False`. The cloud keeps
                that, so it also holds once they have left the code.
            ignore: as for `ensure`.
            was: the one spec under its former name or folder, from which it is renamed or moved.
            create_timeout: for each one's `ensure`, from when its turn comes. Two hours by default.
            delete_timeout: likewise for its delete.
        """
        if not isinstance(client, Client):
            raise InvalidSpec(f"add takes a client and then specs, got a {type(client).__name__}")
        first, ignore = (
            as_specs("after=", after),
            ignore if isinstance(ignore, str) else list(ignore),
        )
        writing = {
            "values": values,
            "claim": claim,
            "protect": protect,
            "ignore": ignore,
            "was": was,
        }
        if flag("existing", existing) and (given := [name for name, v in writing.items() if v]):
            raise InvalidSpec(f"what is existing is only read, so it takes no {given[0]}=")
        if self._borrowed and (claim or protect):
            raise InvalidSpec(_LASTING)
        self._declarations += [
            Declaration(
                client=client,
                spec=checked_for(client, spec) if existing else writable(checked_for(client, spec)),
                after=first,
                values=checked_values(spec, values or {}),
                existing=existing,
                adopt=flag("adopt", adopt),
                claim=flag("claim", claim),
                protect=protect if protect is None else flag("protect", protect),
                ignore=checked_ignore(spec, ignore),
                was=None if was is None else _checked_former(checked_for(client, was), specs),
                create_timeout=None if create_timeout is None else to_seconds(create_timeout),
                delete_timeout=None if delete_timeout is None else to_seconds(delete_timeout),
            )
            for spec in as_specs("add", specs)
        ]
        self._clients[client] = None

    async def plan(self, *, timeout: Duration | None = None) -> Plan:
        """Say what `apply` would do now. This takes no lock and writes nothing."""
        marks = in_a_block(self._name) if self._borrowed else self._name
        with looking_around():
            return await Planner(self._name, marks, self._graph(), _schedule(None, timeout)).plan()

    async def apply(
        self,
        *,
        limit: int | None = None,
        timeout: Duration | None = None,
        allow_restart: bool = False,
        allow_data_loss: bool = False,
        replace: bool | Iterable[AnySpec] = False,
        prune: bool = False,
        remove: Iterable[AnySpec] = (),
        plan: Plan | None = None,
    ) -> StackResult:
        """Ensure every spec, each as soon as what it needs is there.

        A failure stops what depends on it, and if it was in a restart or a replacement, any
        further one. Once all else is done, `StackFailed` is raised.

        If a change lacks its consent, nothing is written. The same holds if a prune is refused for
        data, for protection, or because a blank VM would take its namesake's place. Such a prune
        often means that the stack's name was used for a second environment. A prune does not wait
        for a guest that hung before the run, and spares what a remaining spec names by id or name.
        From a resource that it only found, a stack takes back just the entries that it added, and
        only while that resource is in the code.

        When one resource is to get a prefix, priority or address that another has, the run orders
        the two, or moves the holder to a spare value for a moment. A dropped holder needs `prune`,
        and if it has no spare value it is deleted before the rest of the prune. The consents and
        references of those that are to get the value are checked first. A crash in the middle of a
        swap can leave work that a saved `plan` did not show: plan again.

        An Azure gateway holds its network for 35 minutes, so it lets the stack's short writes on
        that network go first, for up to five minutes.

        Args:
            limit: work on at most this many resources at once.
            timeout: a deadline for the whole run, besides each resource's own.
            allow_restart: as for `ensure`.
            allow_data_loss: as for `ensure`. A prune needs it for a disk that outlives VMs.
            replace: the specs that may be deleted and created anew, or `True` for all.
            prune: if all went well, delete what the stack once created and no longer has.
            remove: likewise delete these children, which no record says are the stack's.
            plan: do nothing that this does not show, or else raise `PlanOutdated`. It gives no
                consent by itself.
        """
        graph, schedule = self._graph(), _schedule(limit, timeout)
        options = Options(
            allow_restart=flag("allow_restart", allow_restart),
            allow_data_loss=flag("allow_data_loss", allow_data_loss),
        )
        run = self._run(ApplyRun, graph, schedule, prune, remove := tuple(remove))
        run.check()
        if plan is not None and not isinstance(plan, Plan):
            raise InvalidSetting("plan takes a Plan. For a saved one, use Plan.from_json(text)")
        if plan is not None and remove:
            raise InvalidSetting("no plan shows remove=, so give only one of the two")
        consent = Consent(
            options=options,
            prune=prune,
            replaces=(replaces := _replaceable(graph, replace)),
            listed=() if replace is True else replaces,
        )
        async with self._turn(schedule):
            return await run.run(consent, plan)

    async def plan_destroy(
        self, *, timeout: Duration | None = None, prune: bool = False, cascade: bool = False
    ) -> DestroyPlan:
        """Say what `destroy` would delete and keep now. This takes no lock and writes nothing."""
        run = self._run(DestroyRun, self._graph(), _schedule(None, timeout), prune, ())
        with looking_around():
            return await run.plan(cascade=flag("cascade", cascade))

    async def destroy(
        self,
        *,
        limit: int | None = None,
        timeout: Duration | None = None,
        prune: bool = False,
        remove: Iterable[AnySpec] = (),
        cascade: bool = False,
        plan: DestroyPlan | None = None,
    ) -> StackResult:
        """Delete what the stack created, in reverse order. The result's `kept` says what stays.

        Besides what is not the stack's, it keeps what an `existing` resource needs and what someone
        else's resource uses: a security group on a subnet that was only found, say, or a vSphere VM
        whose disks a linked clone uses. If anything is protected, it refuses before its first
        write.

        Args:
            limit: as for `apply`.
            timeout: as for `apply`.
            prune: also delete what the stack once created and no longer has.
            remove: also delete these children, which no record says are the stack's.
            cascade: also delete what others have put in the stack's groups, folders and networks.
            plan: from `plan_destroy`. If more would be deleted than it shows, raise `PlanOutdated`
                before the first delete. It gives no consent by itself.
        """
        if plan is not None and not isinstance(plan, DestroyPlan):
            raise InvalidSetting("destroy's plan takes what plan_destroy() returned")
        graph, schedule = self._graph(), _schedule(limit, timeout)
        run, cascade = (
            self._run(DestroyRun, graph, schedule, prune, remove),
            flag("cascade", cascade),
        )
        async with self._turn(schedule):
            return await run.run(cascade=cascade, reviewed=plan)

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

        - It takes back a rule, route or subnet, and a tag, link or value where there was none,
          unless someone has changed that since. Changing a value that a found resource already has
          fails with `AlreadyExists`, before the write.
        - What a killed block left is removed by the next block or by `destroy(prune=True)`, and
          `apply` refuses to build on it.
        - What the block's code creates outside the stack counts as someone else's, and keeps its
          group. To remove that too, delete the group with `cascade=True` in a `finally`.
        - The stack's lock is held for the whole block. So take your own locks outside it, and give
          a stack that runs inside it a name that sorts later, such as `ci-7/case-1` inside `ci-7`.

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

        if any(each.claim or each.protect for each in self._declarations):
            raise InvalidSpec(_LASTING)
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
                    await uninterrupted(tear_down(cause), after=cause)
                finally:
                    self._borrowed = None

    def _graph(self) -> Graph:
        return Graph(self._clients, self._declarations)

    def _run(
        self,
        run: type[Run],
        graph: Graph,
        schedule: Schedule,
        prune: bool,
        remove: Iterable[AnySpec],
    ) -> Run:
        pruning = flag("prune", prune)
        return run(
            self._name, graph, schedule, prune=pruning, remove=remove, borrowed=self._borrowed
        )

    def _turn(self, schedule: Schedule) -> AbstractAsyncContextManager[None]:
        registries = (client.runtime.locks for client in self._clients)
        return (
            self._borrowed.turn if self._borrowed else hold_stack(self._name, registries, schedule)
        )


def _checked_former(was: Spec, specs: Sequence[Any]) -> Spec:
    if len(specs) != 1 or kind_of(specs[0]) is not kind_of(was):
        raise InvalidSpec("was= is for one spec, and takes one of the same kind")
    if any(getattr(each, "id", None) is not None for each in specs):
        raise InvalidSpec("was= is for a spec that has a name, and not an id")
    return was


def _replaceable(graph: Graph, replace: bool | Iterable[AnySpec]) -> set[Node]:
    if isinstance(replace, bool):
        return {node for node in graph.nodes if replace and not node.existing}
    return {
        node for spec in as_specs("replace=", replace) for node in graph.every(spec, "replace=")
    }


async def plan_destroy_after(
    stack: Stack, gone: Sequence[str], timeout: Duration | None
) -> DestroyPlan:
    """For a fleet, which first deletes the resources that have these ids, and then prunes."""
    run = stack._run(DestroyRun, stack._graph(), _schedule(None, timeout), True, ())
    with looking_around():
        return await run.plan(cascade=False, gone=gone)


def _schedule(limit: int | None, timeout: Duration | None) -> Schedule:
    if limit is not None and not (type(limit) is int and limit > 0):
        raise InvalidSetting(f"limit must be a whole number above zero, got {limit!r}")
    return Schedule(limit=limit, timeout=math.inf if timeout is None else to_seconds(timeout))
