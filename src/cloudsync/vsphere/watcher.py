"""Watching tasks and guests, with one private collector and one long poll for all of them.

Any trouble with the poll, whether a lost reply, a stale version or a new login, has one cure:
start again with a new collector, and read everything that is awaited afresh.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pyVmomi import vim, vmodl

from cloudsync.core import watching
from cloudsync.core.errors import AuthenticationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.retry import Retrier
from cloudsync.core.session import Session
from cloudsync.vsphere import properties
from cloudsync.vsphere.batches import gather_more
from cloudsync.vsphere.classifier import classify
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.properties import Properties, Query
from cloudsync.vsphere.wire import Login, Wire

GUEST = ("runtime.powerState", "guest.net", "guest.ipStack", "guest.customizationInfo")
SIGNS_OF_CHANGE = ("name", "runtime.host", "config.changeVersion")
"""When one of these changes, a VM's other properties are worth reading again."""
# Narrow paths, because the whole `info` of some tasks does not decode.
_WATCHED = {
    vim.Task: ("info.state", "info.progress", "info.error", "info.result"),
    vim.VirtualMachine: GUEST + SIGNS_OF_CHANGE,
}
_POLL_SECONDS = 30  # Under the idle limit of common proxies and load balancers.
_ENTER_SECONDS = 2

_Waiter = watching.Waiter[Ref, Properties | None]


@dataclass(eq=False)
class _Collector:
    """What lives on the server for one run of polls, and what it has told us."""

    login: Login
    ref: Ref = None
    view: Ref = None
    members: dict[Ref, Properties] = field(default_factory=dict)
    unread: set[Ref] = field(default_factory=set)
    unannounced: set[Ref] = field(default_factory=set)
    """Added to the view, and not yet mentioned by the poll."""
    answered: bool = False


class Watcher(watching.Watcher[Ref, Properties | None]):
    """A waiter sees `None` once its object no longer exists."""

    def __init__(self, session: Session, wire: Wire) -> None:
        self._session = session
        self._wire = wire
        self._waiters: dict[Ref, dict[_Waiter, None]] = {}
        self._newcomers: set[Ref] = set()
        self._wanted_changed = asyncio.Event()
        self._op: Operation | None = None

    def _add(self, waiter: _Waiter) -> None:
        self._waiters.setdefault(waiter.key, {})[waiter] = None
        self._newcomers.add(waiter.key)
        self._wanted_changed.set()
        if self._op is None:
            self._op = self._session.new_operation("watch vCenter")
            self._session.tasks.start(self._serve(self._op), name="cloudsync: watch vCenter")

    def _remove(self, waiter: _Waiter) -> None:
        # Its object leaves the view with the next addition, which saves a request.
        del self._waiters[waiter.key][waiter]
        if not self._waiters[waiter.key]:
            del self._waiters[waiter.key]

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
            collector = _Collector(await self._wire.login(op))
            await self._build(op, collector)
            loops = self._poll(op, collector), self._sync(op, collector)
            await self._session.tasks.race(*loops, name=f"cloudsync: {op.name}")
            failure = None
        except Failure as caught:
            failure = _rebuildable(caught)
        if collector:
            await self._destroy(op, collector)
        return failure, bool(collector and collector.answered)

    async def _build(self, op: Operation, collector: _Collector) -> None:
        content = collector.login.content
        collector.ref = await self._call(
            op, collector, "CreatePropertyCollector", content.propertyCollector
        )
        collector.view = await self._call(op, collector, "CreateListView", content.viewManager)
        query = Query(_WATCHED, [(vim.view.ListView, "view")])
        spec = query.filter_spec(collector.login.codec, [collector.view], skip=True)
        spec.reportMissingObjectsInResults = True
        await self._call(
            op, collector, "CreateFilter", collector.ref, spec=spec, partialUpdates=False
        )

    async def _destroy(self, op: Operation, collector: _Collector) -> None:
        with suppress(Failure):  # They die with the session in any case.
            if collector.ref:
                await self._call(op, collector, "DestroyPropertyCollector", collector.ref)
            if collector.view:
                await self._call(op, collector, "DestroyView", collector.view)

    async def _sync(self, op: Operation, collector: _Collector) -> None:
        """Keep the view's members in step with the waiters, a burst at a time."""
        self._newcomers = set(self._waiters)
        while True:
            self._wanted_changed.clear()
            newcomers, self._newcomers = self._newcomers & self._waiters.keys(), set()
            collector.unread, began = newcomers, now()
            outside = newcomers - collector.members.keys()
            tasks = {ref for ref in outside if isinstance(ref, vim.Task)}
            running = await self._still_running(op, tasks)
            # From here on, the view reports whatever becomes of these tasks.
            collector.members.update(running)
            collector.unread = newcomers - tasks
            refused = await self._modify_view(op, collector, outside - tasks | running.keys())
            await self._read_afresh(op, collector, collector.unread | refused)
            await gather_more(len(newcomers), since=began)
            await self._until_needed(collector)

    async def _until_needed(self, collector: _Collector) -> None:
        """What is destroyed before a poll has seen it enter never leaves either, so look again."""
        collector.unannounced &= self._waiters.keys()
        try:
            async with asyncio.timeout(_ENTER_SECONDS if collector.unannounced else None):
                await self._wanted_changed.wait()
        except TimeoutError:
            self._newcomers |= collector.unannounced

    async def _still_running(self, op: Operation, tasks: set[Ref]) -> dict[Ref, Properties]:
        """A task that has ended by the first look never needs a place in the view."""
        found = await properties.retrieve_existing(self._wire, op, tasks, Query(_WATCHED))
        for ref in tasks:
            self._show(ref, found.get(ref._moId))
        return {
            state.ref: state
            for state in found.values()
            if any(not waiter.outcome.done() for waiter in self._waiters.get(state.ref, ()))
        }

    async def _read_afresh(self, op: Operation, collector: _Collector, refs: set[Ref]) -> None:
        """The cache may lag behind a waiter's own write, and an object that is put back in a
        view does not always enter it again."""
        collector.unread = refs
        collector.members.update({ref: Properties(ref) for ref in refs})
        found = await properties.retrieve_existing(self._wire, op, refs, Query(_WATCHED))
        collector.unread = set()
        for ref in refs:
            if (state := found.get(ref._moId)) is not None:
                state.update(collector.members[ref])  # What the poll said meanwhile stands.
                collector.members[ref] = state
            else:
                del collector.members[ref]
            if ref not in self._newcomers:  # This read is too old for whoever came during it.
                self._show(ref, state)

    async def _modify_view(self, op: Operation, collector: _Collector, new: set[Ref]) -> set[Ref]:
        """Returns those that could not be added."""
        if not new:
            return set()
        collector.unannounced |= new
        add = {ref._moId: ref for ref in new}
        unwanted = collector.members.keys() - self._waiters.keys() - new
        remove = {ref._moId: ref for ref in unwanted}
        for ref in unwanted:
            del collector.members[ref]
        while add or remove:
            try:
                changes = {"add": list(add.values()), "remove": list(remove.values())}
                left = await self._call(op, collector, "ModifyListView", collector.view, **changes)
                return new - set(add.values()) | set(left)
            except Failure as failure:
                gone = failure.blocker if failure.verdict is Verdict.ABSENT else None
                if not (add.pop(gone, None) or remove.pop(gone, None)):
                    raise
        return new

    async def _poll(self, op: Operation, collector: _Collector) -> None:
        options = vmodl.query.PropertyCollector.WaitOptions(maxWaitSeconds=_POLL_SECONDS)
        version, changed = "", set[Ref]()
        while True:
            began = now()
            update = await self._wire.send(
                op,
                "WaitForUpdatesEx",
                collector.ref,
                {"version": version, "options": options},
                long_poll=_POLL_SECONDS,
                login=collector.login,
            )
            collector.answered = True
            if update is None:
                if not self._waiters:
                    return
                await asyncio.sleep(began + op.policy.min_poll_interval - now())
                continue
            for each in update.filterSet:
                for missing in each.missingSet:
                    if missing.obj == collector.view:
                        raise classify(missing.fault)
                    self._doubt(missing.obj)
                changed.update(filter(None, (self._apply(collector, o) for o in each.objectSet)))
            version = update.version
            # The parts of a truncated series need not agree with each other.
            while changed and not update.truncated:
                ref = changed.pop()
                awaits_read = ref in collector.unread or ref in self._newcomers
                if ref in collector.members and not awaits_read:
                    self._show(ref, collector.members[ref])

    def _apply(self, collector: _Collector, update: Any) -> Ref | None:
        properties.refuse_if_logged_out(update.missingSet)
        collector.unannounced.discard(update.obj)
        if (state := collector.members.get(update.obj)) is None:
            return None
        if update.kind == "leave" or update.missingSet:
            self._doubt(update.obj)
            return None
        if update.kind == "enter":
            state.update(dict.fromkeys(_WATCHED[type(update.obj)]))
        for change in update.changeSet:
            state[change.name] = change.val if change.op in ("assign", "add") else None
        return update.obj

    def _doubt(self, ref: Ref) -> None:
        """An update alone proves neither deletion nor denial. A read will."""
        self._newcomers.add(ref)
        self._wanted_changed.set()

    def _show(self, ref: Ref, state: Properties | None) -> None:
        for waiter in self._waiters.get(ref, ()):
            waiter.see(state)

    async def _call(
        self, op: Operation, collector: _Collector, method: str, this: Ref, **arguments: Any
    ) -> Any:
        return await self._wire.send(op, method, this, arguments, login=collector.login)


def _rebuildable(failure: Failure) -> Failure:
    """A fault about the collector itself is not final, since a new one may well work."""
    refused = (
        isinstance(failure.error, AuthenticationFailed) or failure.error.code == "NoPermission"
    )
    if failure.verdict in (Verdict.FATAL, Verdict.ABSENT) and failure.error.code and not refused:
        return Failure(Verdict.CONFLICT, failure.error, patience=60)
    return failure
