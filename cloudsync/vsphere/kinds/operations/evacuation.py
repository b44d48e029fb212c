"""Emptying a host and putting it into maintenance, and bringing it back.

Nothing is kept between calls. What is left to do is whatever is still on the host.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Lock,
    Operation,
    Rank,
    Step,
    Target,
    all_of,
    new_holding,
    now,
    poll,
    write_path,
)
from cloudsync.adapter.errors import NotFound, OperationFailed
from cloudsync.adapter.specs import Change
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.infrastructure.cluster import drs_mode
from cloudsync.vsphere.kinds.infrastructure.host import Host, HostResult, enters_maintenance
from cloudsync.vsphere.kinds.operations.choosing import Chooser
from cloudsync.vsphere.kinds.operations.migration import Destination, Migration
from cloudsync.vsphere.kinds.operations.site import RESIDENT, Resident, Site
from cloudsync.vsphere.kinds.vm.spec import VirtualMachine
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.classifier import classify
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.moves import PER_HOST
from cloudsync.vsphere.wire.soap import needs_vcenter

SubCall = Callable[[str, Callable[[VSphereSession, Operation], Awaitable[Any]]], Awaitable[Any]]
"""Makes a call of its own, with its own locks, from a name and its work."""

_TRIES = 3
"""How many hosts a VM is sent to before we take the fault to be its own."""
_IN_TOUCH = ("ready", "entering maintenance", "maintenance")


class _Service(Target[HostResult]):
    def __init__(self, session: VSphereSession, op: Operation, host: Ref) -> None:
        self.session, self.op, self.host = session, op, host
        op.concerns(host._moId)

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        return [await self.session.lock_on(self.op, self.host._moId, f"host {self.host._moId}")]

    async def read(self) -> HostResult:
        host: HostResult = await self.session.reader.require(self.op, Host._shape(), self.host)
        if host.state not in _IN_TOUCH:
            raise OperationFailed(f"vCenter cannot reach it: its state is {host.state!r}")
        return host

    async def settled(self, state: HostResult) -> HostResult:
        """One that is on its way out of maintenance is about to take VMs again."""
        for task in await self.session.reader.require(self.op, tasks.IN_PROGRESS, self.host):
            if (about := task.get("info.descriptionId", "")).endswith(".exitMaintenanceMode"):
                await tasks.wait_out(self.session.watcher, self.op, task.ref, about)
        return await self.read()

    async def holding(self, work: Callable[[], Awaitable[HostResult]], *more: Ref) -> HostResult:
        """Under keys that sort before every VM's, so that those can be taken inside."""
        locks = [
            await self.session.lock_on(self.op, f"{id}#service", f"the service of {id}", Rank.HOST)
            for id in (each._moId for each in (self.host, *more))
        ]
        holding = new_holding(self.session.runtime.locks, locks, self.op)
        try:
            await holding.acquire()
            return await work()
        finally:
            holding.release()

    def step(self, name: str, send: Callable[[], Awaitable[object]], change: Change) -> Step:
        return Step(name, send, [change], shows_within=10, look_for=LATE_LANDING)


class Return(_Service):
    async def run(self) -> HostResult:
        return await self.holding(self._converge)

    async def plan(self, state: HostResult | None) -> list[Step]:
        if state is None or state.state == "ready":
            return []
        invoke, what = partial(self.session.invoke, self.op), "leave maintenance"
        send = partial(invoke, what, "ExitMaintenanceMode_Task", self.host, {"timeout": 0})
        for task in await self.session.reader.require(self.op, tasks.IN_PROGRESS, self.host):
            if enters_maintenance(task):
                what = "call off the maintenance"
                send = partial(invoke, what, "CancelTask", task.ref, {})
        return [self.step(what, send, Change("state", state.state, "ready"))]

    async def _converge(self) -> HostResult:
        run = await write_path.converge(self.session, self.op, self)
        assert run.state
        return run.state.model_copy(update={"changes": run.writes.changes})


class Evacuation(_Service):
    """As a target, it only begins the maintenance, whose task lasts until the host is empty."""

    def __init__(
        self,
        session: VSphereSession,
        op: Operation,
        host: Ref,
        sub_call: SubCall,
        *,
        move_stopped: bool,
        break_preferences: bool,
    ) -> None:
        super().__init__(session, op, host)
        self._sub_call = sub_call
        self._move_stopped = move_stopped
        self._break_preferences = break_preferences
        self._task: Ref | None = None
        self._rebuffs = 0
        self._moved: dict[str, Change] = {}
        self._tries = Counter[str]()
        self._refusals: dict[tuple[str, str], str] = {}
        self._checked: set[tuple[str, str]] = set()

    async def run(self) -> HostResult:
        """One at a time in a cluster, or two hosts could each send their VMs to the other."""
        self._is_standalone = await self.session.wire.is_standalone(self.op)
        self._move_stopped &= not self._is_standalone
        self._cluster = (await self.session.reader.values(self.op, self.host, "parent"))["parent"]
        return await self.holding(self._empty, self._cluster)

    async def plan(self, state: HostResult | None) -> list[Step]:
        if state is None or state.state != "ready":
            return []
        if self._task and (fault := await self._fault_of(self._task)):
            await self._bear_with(fault, self._task)
            return []
        return [
            self.step("enter maintenance", self._enter, Change("state", "ready", "maintenance"))
        ]

    async def _empty(self) -> HostResult:
        before, is_first = await self.read(), True
        while True:
            site, planned = await self._planned(vms := await self._residents_at_rest())
            # Where DRS moves VMs by itself, maintenance has it choose their hosts, and it may go
            # against rules that are not mandatory. So there it gets only those that come late.
            has_drs = site and drs_mode(site.cluster.own.get("configurationEx")) == "full"
            if not (is_first and has_drs):
                await write_path.converge(self.session, self.op, self)
            await self._move_all(vms, planned)
            if not vms and (host := await self._until_decided()):
                closed = [Change("state", before.state, host.state)] * (before.state != host.state)
                return host.model_copy(update={"changes": (*closed, *self._moved.values())})
            is_first = False

    async def _enter(self) -> None:
        arguments = {"timeout": 0, "evacuatePoweredOffVms": self._move_stopped or None}
        self._task = await self.session.wire.send(
            self.op, "EnterMaintenanceMode_Task", self.host, arguments, writes=True
        )

    async def _fault_of(self, task: Ref) -> Any:
        try:
            return (await self.session.reader.values(self.op, task, "info.error")).get("info.error")
        except NotFound:  # vCenter has restarted, and so the task must be begun anew.
            return None

    async def _bear_with(self, fault: Any, task: Ref) -> None:
        """A maintenance whose task vCenter has forgotten can go on unseen, and refuse ours.

        Any other fault is raised, also that someone has called ours off, which we must not undo.
        """
        self._task, self._rebuffs = None, self._rebuffs + 1
        if type(fault) is not vim.fault.InvalidState or self._rebuffs > _TRIES:
            raise classify(fault, task=task._moId).error
        give_up_at = now() + LATE_LANDING

        def judge(host: HostResult) -> str | None:
            return host.state if host.state == "ready" and now() < give_up_at else None

        await poll(self.op, self.read, judge, what="a maintenance that may be under way")

    async def _until_decided(self) -> HostResult | None:
        """`None` if there is more to do: a VM has come, or the task has ended too soon."""

        async def look() -> tuple[HostResult, bool]:
            return await self.read(), bool(await self._residents())

        def judge(seen: tuple[HostResult, bool]) -> str | None:
            return (
                seen[0].state if seen[0].state == "entering maintenance" and not seen[1] else None
            )

        if judge(seen := await look()):
            seen = await poll(self.op, look, judge, what="the host to enter maintenance")
        return seen[0] if seen[0].state == "maintenance" and not seen[1] else None

    async def _residents(self) -> list[Resident]:
        refs = (await self.session.reader.values(self.op, self.host, "vm")).get("vm") or ()
        return [
            vm
            for vm in await self.session.reader.each(self.op, RESIDENT, refs)
            if vm.host == self.host._moId and not vm.is_agent
            if vm.is_running or self._move_stopped or any(map(tasks.chooses_host, vm.busy_with))
        ]

    async def _residents_at_rest(self) -> list[Resident]:
        """Moves that a killed run left behind still count against the limits, and the rules."""
        while True:
            vms = await self._residents()
            if not (moves := [t for vm in vms for t in vm.busy_with if tasks.chooses_host(t)]):
                return vms
            for task in moves:
                about = task.get("info.descriptionId")
                await tasks.wait_out(self.session.watcher, self.op, task.ref, about)

    async def _planned(self, vms: Sequence[Resident]) -> tuple[Site | None, dict[str, str]]:
        """A host for each, to which vCenter has no objection either."""
        if not vms:
            return None, {}
        if self._is_standalone:
            raise needs_vcenter(f"moving VM {listing(vm.name for vm in vms)} to another host")
        site = await Site.read(self.session, self.op, self._cluster, vms, self.host._moId)
        chooser = Chooser(site, self._break_preferences, self._refusals)
        while unchecked := (planned := chooser.choose(vms)).items() - self._checked:
            self._checked |= unchecked
            await _in_turns([partial(self._ask_vcenter, *pair) for pair in sorted(unchecked)])
        return site, planned

    async def _ask_vcenter(self, vm: str, host: str) -> None:
        """Only it knows of CPU features, passthrough devices and the vMotion network."""
        checker = (await self.session.wire.content(self.op)).vmProvisioningChecker
        move = {
            "vm": vim.VirtualMachine(vm),
            "spec": vim.vm.RelocateSpec(host=vim.HostSystem(host)),
        }
        try:
            results = await self.session.query(
                self.op, "check a move", "CheckRelocate_Task", checker, move
            )
        except (NotFound, OperationFailed):  # The move itself will tell.
            return
        if faults := [fault for result in results or () for fault in result.error]:
            self._refusals[vm, host] = classify(faults[0]).error.message.rstrip(".")

    async def _move_all(self, vms: Sequence[Resident], planned: Mapping[str, str]) -> None:
        if given_up := [vm for vm in vms if self._tries[vm.id] >= _TRIES]:
            causes = {vm: text for (vm, _), text in self._refusals.items()}
            each = (f"{vm.name} ({causes.get(vm.id, 'it comes back')})" for vm in given_up)
            raise OperationFailed(f"after {_TRIES} tries the host still has VM {', '.join(each)}")
        if vms:
            with self.op.waiting("working", f"{len(vms)} of its VMs to move"):
                await _in_turns([partial(self._move, vm, planned[vm.id]) for vm in vms])

    async def _move(self, vm: Resident, host: str) -> None:
        to = Destination(host=host, break_preferences=self._break_preferences)

        def work(session: VSphereSession, op: Operation) -> Awaitable[Any]:
            return Migration(VirtualMachine(id=vm.id), session, op, to, self.host).run()

        self._tries[vm.id] += 1
        try:
            result = await self._sub_call(f"migrate VM {vm.name}", work)
        except (NotFound, OperationFailed) as error:  # The next round finds it another host.
            self._refusals[vm.id, host] = error.message.rstrip(".")
        else:
            for change in result.changes:
                self._moved[vm.id] = Change(f"vms.{vm.name}", change.before, change.after)


async def _in_turns(calls: Sequence[Callable[[], Awaitable[None]]]) -> None:
    """No more at once than a host allows, so that no VM is locked while it only waits."""
    free = asyncio.Semaphore(PER_HOST)

    async def in_turn(call: Callable[[], Awaitable[None]]) -> None:
        async with free:
            await call()

    await all_of(partial(in_turn, call) for call in calls)
