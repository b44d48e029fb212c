"""Watching tasks and guests, with one private collector and one long poll for all of them.

Any trouble with the poll, whether a lost reply, a stale version or a new login, has one cure:
start again with a new collector, and read everything that is awaited afresh.
"""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from pyVmomi import vim, vmodl

from cloudsync.adapter.engine import Operation, Retrier, Session, now, watching
from cloudsync.adapter.errors import AuthenticationFailed, Failure, Verdict
from cloudsync.vsphere.wire import obstacles, properties
from cloudsync.vsphere.wire.classifier import classify
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.properties import Found, Properties, Query
from cloudsync.vsphere.wire.rounds import OBJECTS_AT_ONCE, gather_more, map_gently
from cloudsync.vsphere.wire.soap import Login, Wire

GUEST = (
    *("runtime.powerState", *obstacles.PATHS),
    *("guest.net", "guest.ipStack", "guest.customizationInfo"),
)
SIGNS_OF_CHANGE = ("name", "runtime.host", "config.changeVersion")
"""When one of these changes, a VM's other properties are worth reading again."""
# Narrow paths, because the whole `info` of some tasks does not decode (seen on vcsim).
WATCHED = {
    vim.Task: ("info.state", "info.progress", "info.error", "info.result"),
    vim.VirtualMachine: GUEST + SIGNS_OF_CHANGE,
}
_POLL_SECONDS = 30  # Under the idle limit of common proxies and load balancers.
_OPTIONS = vmodl.query.PropertyCollector.WaitOptions(
    maxWaitSeconds=_POLL_SECONDS, maxObjectUpdates=OBJECTS_AT_ONCE
)
_ENTER_SECONDS = 2
_QUERY = Query(WATCHED)
_SLOW_TASK_SECONDS = 5
_PROBE_SECONDS = 10
_VMS_OF_TASKS = Query(
    {
        vim.Task: ("info.state", "info.descriptionId", "info.entity"),
        vim.VirtualMachine: ("name", *obstacles.PATHS),
    },
    [(vim.Task, "info.entity")],
)

_Waiter = watching.Waiter[Ref, Properties | None]
_Refs = dict[str, Ref]
"""By id, in order of arrival."""


class _Collector:
    """A private property collector over one list view. Each of its methods is one attempt."""

    def __init__(self, wire: Wire, op: Operation, login: Login) -> None:
        self._wire = wire
        self._op = op
        self._login = login
        self._ref: Ref = None
        self._version = ""
        self.view: Ref = None
        self.answered = False
        """Whether a poll has ever worked."""

    async def create(self) -> None:
        content = self._login.content
        self._ref = await self._call("CreatePropertyCollector", content.propertyCollector)
        self.view = await self._call("CreateListView", content.viewManager)
        query = Query(WATCHED, [(vim.view.ListView, "view")])
        spec = query.filter_spec(self._login.codec, [self.view], skip=True)
        await self._call("CreateFilter", self._ref, spec=spec, partialUpdates=False)

    async def destroy(self) -> None:
        with suppress(Failure):  # They die with the session in any case.
            if self._ref:
                await self._call("DestroyPropertyCollector", self._ref)
            if self.view:
                await self._call("DestroyView", self.view)

    async def modify_view(self, new: Mapping[str, Ref], old: Mapping[str, Ref]) -> list[str]:
        """Returns the ids of those that could not be added."""
        add, remove = dict(new), dict(old)
        while add or remove:
            try:
                changes = {"add": list(add.values()), "remove": list(remove.values())}
                for left_out in await self._call("ModifyListView", self.view, **changes):
                    add.pop(left_out._moId, None)
                break
            except Failure as failure:
                gone = failure.blocker if failure.verdict is Verdict.ABSENT else None
                if not (gone and (add.pop(gone, None) or remove.pop(gone, None))):
                    raise
        return [id for id in new if id not in add]

    async def poll(self) -> Any:
        """The next `UpdateSet`, or `None` if nothing has changed for a while."""
        update = await self._wire.send(
            self._op,
            "WaitForUpdatesEx",
            self._ref,
            {"version": self._version, "options": _OPTIONS},
            long_poll=_POLL_SECONDS,
            login=self._login,
        )
        self.answered = True
        if update is not None:
            self._version = update.version
        return update

    async def _call(self, method: str, this: Ref, **arguments: Any) -> Any:
        return await self._wire.send(self._op, method, this, arguments, login=self._login)


@dataclass
class _Mirror:
    """What one collector has told us."""

    members: Found = field(default_factory=dict)
    unwanted: set[str] = field(default_factory=set)
    """Members that lost their last waiter. They leave with the next addition, to save a request."""
    unread: _Refs = field(default_factory=dict)
    unannounced: _Refs = field(default_factory=dict)
    """Added to the view, and not yet mentioned by the poll."""


class Watcher(watching.Watcher[Ref, Properties | None]):
    """A waiter sees `None` once its object no longer exists."""

    def __init__(self, session: Session, wire: Wire) -> None:
        self._session = session
        self._wire = wire
        self._waiters: dict[str, dict[_Waiter, None]] = {}
        self._to_read: _Refs = {}
        """Those that need a read of their own before any waiter may see them."""
        self._mirror = _Mirror()
        self._wanted_changed = asyncio.Event()
        self._op: Operation | None = None

    def _add(self, waiter: _Waiter) -> None:
        self._waiters.setdefault(waiter.key._moId, {})[waiter] = None
        self._read_again(waiter.key)
        if self._op is None:
            self._op = self._session.new_operation("watch vCenter")
            self._session.tasks.start(self._serve(self._op), name="cloudsync: watch vCenter")

    def _remove(self, waiter: _Waiter) -> None:
        id = waiter.key._moId
        del self._waiters[id][waiter]
        if not self._waiters[id]:
            del self._waiters[id]
            self._to_read.pop(id, None)
            self._mirror.unannounced.pop(id, None)
            if id in self._mirror.members:
                self._mirror.unwanted.add(id)

    def _operation_for(self, key: Ref) -> Operation | None:
        return self._op

    async def _serve(self, op: Operation) -> None:
        retrier = Retrier(op)
        try:
            while self._waiters:
                failure, answered = await self._collect(op)
                if answered:
                    retrier = Retrier(op)
                if failure:
                    await retrier.recover(failure)
        except Exception as error:
            for waiters in self._waiters.values():
                for waiter in waiters:
                    waiter.fail(error)
        finally:
            self._op = None

    async def _collect(self, op: Operation) -> tuple[Failure | None, bool]:
        """Run one collector until it fails or is idle. Also say whether it ever worked."""
        collector = None
        try:
            collector = _Collector(self._wire, op, await self._wire.login(op))
            await collector.create()
            self._to_read = {id: next(iter(each)).key for id, each in self._waiters.items()}
            loops = self._poll(op, collector), self._sync(op, collector), self._probe(op)
            await self._session.tasks.race(*loops, name=f"cloudsync: {op.name}")
            failure = None
        except Failure as caught:
            failure = _rebuildable(caught)
        finally:
            self._mirror = _Mirror()
        if collector:
            await collector.destroy()
        return failure, bool(collector and collector.answered)

    async def _probe(self, op: Operation) -> None:
        """A task that stands still does not say so, and only its VM tells why. To watch that VM
        for every task would cost far more than one read now and then for all the slow ones."""
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            slow = [
                waiter
                for waiters in self._waiters.values()
                for waiter in waiters
                if isinstance(waiter.key, vim.Task)
                and now() - waiter.wait.since >= _SLOW_TASK_SECONDS
            ]
            for start in range(0, len(slow), OBJECTS_AT_ONCE):
                with suppress(Failure):  # Trouble that lasts will reach the poll too.
                    await self._fail_the_stuck(op, slow[start : start + OBJECTS_AT_ONCE])

    async def _fail_the_stuck(self, op: Operation, waiters: list[_Waiter]) -> None:
        refs = (waiter.key for waiter in waiters)
        found = await properties.retrieve_existing(self._wire, op, refs, _VMS_OF_TASKS)
        for waiter in waiters:
            task = found.get(waiter.key._moId)
            if task and task.get("info.state") in ("queued", "running"):
                vm = found.get(getattr(task.get("info.entity"), "_moId", ""))
                if vm and (error := obstacles.obstacle_to_task(task, vm)):
                    waiter.fail(error)

    async def _sync(self, op: Operation, collector: _Collector) -> None:
        """Keep the view's members in step with the waiters, a burst at a time."""
        while True:
            self._wanted_changed.clear()
            burst, began = dict(islice(self._to_read.items(), OBJECTS_AT_ONCE)), now()
            for id in burst:
                del self._to_read[id]
            more = bool(self._to_read)
            await self._add_to_view(op, collector, burst)
            if not more:
                await gather_more(len(burst), since=began)
                await self._until_needed()

    async def _add_to_view(self, op: Operation, collector: _Collector, burst: _Refs) -> None:
        mirror = self._mirror
        mirror.unread = burst
        outside = {id: ref for id, ref in burst.items() if id not in mirror.members}
        tasks = {id: ref for id, ref in outside.items() if isinstance(ref, vim.Task)}
        running = await self._still_running(op, tasks)
        # From here on, the view reports whatever becomes of these tasks.
        self._keep(running.values())
        mirror.unread = {id: ref for id, ref in burst.items() if id not in tasks}
        new = {id: ref for id, ref in outside.items() if id in running or id not in tasks}
        if new:
            mirror.unannounced |= {id: ref for id, ref in new.items() if id in self._waiters}
            refused = await collector.modify_view(new, self._drop_unwanted())
            mirror.unread |= {id: new[id] for id in refused}
        await self._read_afresh(op)

    async def _until_needed(self) -> None:
        """What is destroyed before a poll has seen it enter never leaves either, so look again."""
        try:
            async with asyncio.timeout(_ENTER_SECONDS if self._mirror.unannounced else None):
                await self._wanted_changed.wait()
        except TimeoutError:
            self._to_read |= self._mirror.unannounced

    async def _still_running(self, op: Operation, tasks: _Refs) -> Found:
        """A task that has ended by the first look never needs a place in the view."""
        found = await properties.retrieve_existing(self._wire, op, tasks.values(), _QUERY)
        await map_gently(lambda id: self._show(id, found.get(id)), tasks)
        return {
            id: state
            for id, state in found.items()
            if any(not waiter.outcome.done() for waiter in self._waiters.get(id, ()))
        }

    async def _read_afresh(self, op: Operation) -> None:
        """The cache may lag behind a waiter's own write, and an object that is put back in a
        view does not always enter it again (seen on vcsim)."""
        mirror, refs = self._mirror, self._mirror.unread
        self._keep(map(Properties, refs.values()))
        found = await properties.retrieve_existing(self._wire, op, refs.values(), _QUERY)
        mirror.unread = {}
        for id in refs:
            if (state := found.get(id)) is not None:
                state.update(mirror.members[id])  # What the poll said meanwhile stands.
                mirror.members[id] = state
            else:
                del mirror.members[id]
        await map_gently(self._show_if_current, refs)

    def _keep(self, states: Iterable[Properties]) -> None:
        for state in states:
            self._mirror.members[id := state.ref._moId] = state
            if id not in self._waiters:
                self._mirror.unwanted.add(id)

    def _drop_unwanted(self) -> _Refs:
        mirror = self._mirror
        ids, mirror.unwanted = sorted(mirror.unwanted), set()
        idle = (id for id in ids if id in mirror.members and id not in self._waiters)
        return {id: mirror.members.pop(id).ref for id in idle if id not in mirror.unread}

    async def _poll(self, op: Operation, collector: _Collector) -> None:
        changed: dict[str, None] = {}
        while True:
            began = now()
            if (update := await collector.poll()) is None:
                if not self._waiters:
                    return
                await asyncio.sleep(began + op.policy.min_poll_interval - now())
                continue
            for each in update.filterSet:
                for missing in each.missingSet:
                    if missing.obj == collector.view:
                        raise classify(missing.fault)
                    self._read_again(missing.obj)
                changed |= {o.obj._moId: None for o in each.objectSet if self._apply(o)}
            # The parts of a truncated series need not agree with each other (govmomi's types).
            if not update.truncated:
                members = (id for id in changed if id in self._mirror.members)
                await map_gently(self._show_if_current, members)
                changed = {}

    def _apply(self, update: Any) -> bool:
        """Whether there is something new to show."""
        properties.refuse_if_logged_out(update.missingSet)
        self._mirror.unannounced.pop(update.obj._moId, None)
        if (state := self._mirror.members.get(update.obj._moId)) is None:
            return False
        if update.kind == "leave" or update.missingSet:
            self._read_again(update.obj)  # An update alone proves neither deletion nor denial.
            return False
        if update.kind == "enter":
            state.update(dict.fromkeys(WATCHED[type(update.obj)]))
        for change in update.changeSet:
            state[change.name] = change.val if change.op in ("assign", "add") else None
        return True

    def _read_again(self, ref: Ref) -> None:
        if ref._moId in self._waiters:
            self._to_read[ref._moId] = ref
            self._wanted_changed.set()

    def _show_if_current(self, id: str) -> None:
        """What we know is too old for a waiter that came after its last read began."""
        if id not in self._to_read and id not in self._mirror.unread:
            self._show(id, self._mirror.members.get(id))

    def _show(self, id: str, state: Properties | None) -> None:
        for waiter in self._waiters.get(id, ()):
            waiter.see(state)


def _rebuildable(failure: Failure) -> Failure:
    """A fault about the collector itself is not final, since a new one may well work."""
    refused = (
        isinstance(failure.error, AuthenticationFailed) or failure.error.code == "NoPermission"
    )
    if failure.verdict in (Verdict.FATAL, Verdict.ABSENT) and failure.error.code and not refused:
        return Failure(Verdict.CONFLICT, failure.error, patience=60)
    return failure
