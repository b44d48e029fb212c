"""Changing a VM in place, which for some fields means stopping it and starting it again."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Judge,
    LookAgain,
    Step,
    refused,
    write_path,
)
from cloudsync.adapter.errors import CloudsyncError, Failure, OperationFailed, Verdict, not_ours
from cloudsync.adapter.specs import (
    Change,
    Holdings,
    bears,
    gives_any,
    restarted_for,
    unwrap,
)
from cloudsync.azure.kinds.compute import vm_details, vm_disks, vm_guest
from cloudsync.azure.kinds.compute.disk import DISK_SIZE
from cloudsync.azure.kinds.compute.kept_disks import reattach
from cloudsync.azure.kinds.compute.vm_details import Addressed, Power, power_of
from cloudsync.azure.kinds.compute.vm_disks import (
    DATA_DISKS,
    OS_DISK,
    DataDisk,
    DiskFields,
)
from cloudsync.azure.kinds.compute.vm_keeping import KeepingVm, disk_at
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.network.interface import network_around, network_of
from cloudsync.azure.kinds.tags import (
    RESTARTING,
    mark_on,
    put_tag,
    tag_on,
)
from cloudsync.azure.wire.documents import Body, dig, is_busy
from cloudsync.azure.wire.writing import Writer, at_most_once

if TYPE_CHECKING:
    from cloudsync.azure.kinds.compute.vm import VirtualMachine, VirtualMachineResult  # noqa: F401

_ACTIONS = {"on": "start", "off": "powerOff", "deallocated": "deallocate"}
_POWER_LAG = 60


class Vm(KeepingVm["VirtualMachine", "VirtualMachineResult"]):
    collects = True
    _only_power: Power | None = None
    _was_on = False
    """Whether this call found it running and may stop it, and so must start it again."""
    _deferred: CloudsyncError | None = None
    """Why a change failed while it was deallocated. It is raised once the VM runs again."""

    def could_create(self) -> bool:
        return self.spec.image is not None

    async def observe(self) -> Body | None:
        return (state := await self.read()) and await self._addressed(state)

    async def watch_health(
        self, state: Body, judge: Judge[Body | None], *, what: str
    ) -> Body | None:
        def unless_changed(status: Body | None) -> str | None:
            return "present" if vm_details.looks_the_same(state, status) else None

        while True:
            await self.session.vm_statuses.until(self.op, self.id, unless_changed, what=what)
            if judge(seen := await self.observe()) is None or seen is None:
                return seen
            state = seen

    async def ready(self, state: Body) -> Body:
        # The extension that is to blame may be the next thing that a stack mends.
        judges = self.options.recalls and not vm_details.is_failed_by_extension(state)
        if judges and (broken := vm_details.broken_part(state)):
            raise OperationFailed(f"it is not in working order: {broken.field} is {broken.before}")
        return await self._addressed(state)

    async def _addressed(self, state: Body) -> Body:
        return (await vm_details.with_addresses(self.session, self.op, [state], self.stock))[0]

    async def results(self, bodies: Sequence[Body]) -> Sequence["VirtualMachineResult"]:
        powered = await vm_details.with_power(self.session, self.op, bodies)
        addressed = await vm_details.with_addresses(self.session, self.op, powered)
        return await super().results(addressed)

    async def plan(self, state: Body | None) -> list[Step | None]:
        if self._only_power:
            state = self.ours(state)
            return [self._power_step(power_of(state), self._only_power), self._note(state, None)]
        if self._deferred:
            start = self._power_step(power_of(state := self.ours(state)), "on")
            return [start or self._note(state, None) or refused(self._deferred)]
        draft = self.draft(state)
        if state is None:
            reattach(draft, await self._keeper.find())
            vm_disks.note_named(draft.body, self.id, filter(None, [draft.get(f"{OS_DISK}.name")]))
            return [self.step_to(draft, None), self._power_step("on", self.spec.power)]
        return [*await self._updates(draft, state), *await self._end_of_keeping(state)]

    async def holdings(self, state: Body | None) -> Holdings:
        others = await super().holdings(state)
        luns = self._declared_disks, vm_disks.data_disks(state or {})
        declared, held = ([disk_at(lun) for lun in each] for each in luns)
        return others._replace(declared=[*others.declared, *declared], held=[*others.held, *held])

    async def was_created_with(self, field: str, state: Body) -> bool | None:
        value = getattr(self.spec, field)
        if field == "image":
            value = vm_guest.image_within(value, self.session.subscription_id)
        return vm_guest.was_created_with(state, field, value)

    async def check_replacement(self, state: Body) -> list[Step | None]:
        vm_disks.refuse_namesake(dig(self.as_it_should_go(state), OS_DISK), self.spec.os_disk_name)
        return await super().check_replacement(state)

    def trouble(self, state: Body) -> Change | None:
        if self._is_restarting(state) and not is_busy(state) and power_of(state) != "on":
            return Change("power", power_of(state), self.spec.power or "on")
        return super().trouble(state) or vm_details.broken_part(state)

    def _is_restarting(self, state: Body) -> bool:
        """A call that says nothing of what another's restart was for leaves that alone."""
        if not (fields := tag_on(state, RESTARTING)):
            return False
        spec, options = self.spec, self.options
        given = spec.image or spec.power or gives_any(spec, fields)
        return bool(given or self._was_on or options.allow_restart or options.stack)

    async def next_removal(self, state: Body) -> Step:
        if not (self.options.adopt or self.spec.id or bears(mark_on(state), self.mark)):
            raise not_ours("a VM")
        return await super().next_removal(state)

    async def switch(self, power: Power) -> "VirtualMachineResult":
        """Of the spec, only the identity counts."""
        self._only_power, self.may_interrupt = power, power != "on"
        return await write_path.ensure(self.session, self.op, self)

    async def restart(self, *, idempotent: bool) -> "VirtualMachineResult":
        async def choose(state: Body | None) -> Step:
            if (power := power_of(self.ours(state))) in ("off", "deallocated"):
                raise OperationFailed(f"it is {power}, so it cannot restart: start it")
            return Step("restart", send, repeatable=idempotent)

        async def send() -> None:
            with nullcontext() if idempotent else at_most_once(self.op):
                await self.writer.send("POST", below="restart")

        state = await write_path.perform(self.session, self.op, self, choose)
        return self.result(await self.ready(self.ours(state)))

    def details(self, body: Body) -> dict[str, Any]:
        addressed = body if isinstance(body, Addressed) else Addressed(body, (), ())
        return super().details(body) | addressed.fields

    @property
    def _wants_no_other_disks(self) -> bool:
        return unwrap(self.spec.data_disks)[1]

    @property
    def _declared_disks(self) -> dict[int, DataDisk]:
        return {each.lun: each for each in unwrap(self.spec.data_disks or ())[0]}

    async def _updates(self, draft: Draft, state: Body) -> list[Step | None]:
        await self._refuse_other_network(draft, state)
        if any(c.needs == "restart" and c.field.endswith(("nics", ".disk")) for c in draft.changes):
            await self.obstacles.referents(self.spec)
        power, of_disks = power_of(state), await self._disk_changes(state)
        every = [*draft.changes, *(step.changes[0] for step in of_disks)]
        stops = any(each.needs == "restart" and each.field != "size" for each in every)
        interrupts = power == "on" and any(each.needs == "restart" for each in every)
        self._was_on |= interrupts and self.spec.power in (None, "on")
        if not (self._was_on or self.spec._stays_on(state)):
            draft.changes[:] = map(_without_restart, draft.changes)
            of_disks = [replace(s, changes=[_without_restart(s.changes[0])]) for s in of_disks]
        # With no power in the spec, only this tells a rerun that the VM should be running.
        notes = interrupts and not self.spec.power and self.free_tags(state) >= 0
        if notes and not stops:
            put_tag(draft.body, RESTARTING, restarted_for(every))
        changes = [self._make_room(state, draft), self.step_to(draft, state), *of_disks]
        if stops:
            changes = [
                step and replace(step, send=partial(self._or_start, step)) for step in changes
            ]
        lost = vm_disks.lost_by(state, "a deallocation")
        is_expected_on = self._was_on or self._is_restarting(state)
        finish = self._note(state, None) if is_expected_on else None
        if (wanted := self.spec.power or ("on" if is_expected_on else None)) == "on":
            note = self._note(state, restarted_for(every)) if notes and stops else None
            stop = self._power_step(power, "deallocated", end="on") if stops else None
            stop = stop and replace(stop, changes=[*stop.changes, *lost])
            start = self._power_step("deallocated" if stops else power, "on")
            return [note, stop, *changes, start, finish]
        # Stopping comes first, so that it spares a restart, and works on a VM that has failed.
        stop = self._power_step(power, "deallocated" if stops else wanted)
        if stop and (stops or self.spec.power == "deallocated"):
            stop = replace(stop, changes=[*stop.changes, *lost])
        return [stop, *changes, finish]

    async def _refuse_other_network(self, draft: Draft, state: Body) -> None:
        """A VM can get other NICs, but only in its own vnet."""
        if not (self.spec.nics and any(each.field == "nics" for each in draft.changes)):
            return
        wire, first = self.session.wire, self.spec.nics[0]
        ids = map(self.id_of, (vm_details.interfaces_of(state)[0], first))
        old, new = [await wire.read(self.op, wire.url_of(id)) for id in ids]
        subnet = getattr(first, "subnet", None)  # A plan can come before the NIC does.
        wanted = network_around(self.id_of(subnet)) if subnet else new and network_of(new)
        if old and wanted and wanted != network_of(old):
            draft.demand("nics", "replacement")

    def _make_room(self, state: Body, draft: Draft) -> Step | None:
        if (staying := vm_disks.not_in_the_way(state, draft.body)) is None:
            return None
        body = {"properties": {"storageProfile": {"dataDisks": staying}}}
        send = partial(self.patch, body, state, [DATA_DISKS])
        return Step("detach a disk", send, [c for c in draft.changes if "data_disks" in c.field])

    def _note(self, state: Body, text: str | None) -> Step | None:
        if tag_on(state, RESTARTING) == text:
            return None
        name = "note that it runs" if text else "finish its restart"
        return Step(name, partial(self.writer.retag, state, {RESTARTING: text}))

    async def _disk_changes(self, state: Body) -> list[Step]:
        slots, steps = vm_disks.data_disks(state), []
        disks = [(dig(state, OS_DISK), self.spec._os_disk())]
        for lun, disk in self._declared_disks.items():
            field = f"data_disks.{lun}"
            asked = DiskFields(f"{field}.size_gb", disk.size_gb, f"{field}.sku", disk.sku)
            disks.append((slots.get(lun), asked))
        for slot, asked in disks:
            for id, change in await vm_disks.compare(self.session, self.op, state, slot, asked):
                converts = change.field == asked.sku_field
                if (converts or change.field == "os_disk_gb") and not change.needs:
                    change = replace(change, needs="restart")
                edit = Draft(None, self.session.settings)
                edit.put("sku.name" if converts else DISK_SIZE, change.after)
                send = partial(Writer(self.session, self.op, id).send, "PATCH", edit.body)
                steps.append(Step("convert a disk" if converts else "grow a disk", send, [change]))
        return steps

    def _power_step(
        self, now: Power | None, to: Power | None, end: Power | None = None
    ) -> Step | None:
        """If the VM only passes through this power on its way to `end`, the change names that."""
        if not to or now == to or (now, to) == ("deallocated", "off"):
            return None
        send = partial(self.writer.send, "POST", below=_ACTIONS[to])
        as_before = self._was_on and (end or to) == "on"
        changes = [] if as_before else [Change("power", now, end or to)]
        return Step(
            _ACTIONS[to], send, changes, shows_within=_POWER_LAG, look_for=LATE_LANDING, attempts=1
        )

    async def _or_start(self, step: Step) -> None:
        """If Azure refuses what the VM was deallocated for, it is started again first."""
        try:
            await step.send()
        except Failure as failure:
            if not (self._was_on and failure.verdict is Verdict.FATAL):
                raise
            self._deferred = failure.error
            raise LookAgain from None


def _without_restart(change: Change) -> Change:
    return replace(change, needs=None) if change.needs == "restart" else change
