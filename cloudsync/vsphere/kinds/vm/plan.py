"""What is left to do to an existing VM: configured, then placed, and only then powered on."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from pyVmomi import vim

from cloudsync.adapter.engine import LookAgain, Step, refused
from cloudsync.adapter.errors import (
    CloudsyncError,
    Failure,
    NotFound,
    OperationFailed,
    Verdict,
    needs_replacement,
)
from cloudsync.adapter.specs import Change, gives_any, masked, parse_record, restarted_for
from cloudsync.vsphere.kinds.base import resolve, settings_of
from cloudsync.vsphere.kinds.tagging.tag import VmTags
from cloudsync.vsphere.kinds.vm import custom_attributes
from cloudsync.vsphere.kinds.vm.customization import macs_in_bus_order
from cloudsync.vsphere.kinds.vm.disks import lost_at_power_off
from cloudsync.vsphere.kinds.vm.files import Ownership
from cloudsync.vsphere.kinds.vm.handle import Edit, cannot_start
from cloudsync.vsphere.kinds.vm.hardware import ENTRIES, OTHERS, Hardware, asks_for_hardware
from cloudsync.vsphere.kinds.vm.placement import Placement
from cloudsync.vsphere.kinds.vm.policies import VmPolicies
from cloudsync.vsphere.kinds.vm.state import (
    BRIEF,
    CUSTOMIZING,
    DEVICES,
    PENDING_CUSTOMIZATION,
    RECORD,
    REPLACES,
    RESTARTING,
    RESTARTING_FOR,
    UNFINISHED,
    VmState,
)
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import Near

_PLACES = {"pool", "vm_group", "cluster_module"}
_OUTSIDE = ("tags.", f"{custom_attributes.FIELD}.")
"""What vCenter keeps outside a VM's configuration, so that a template can have it too."""


class VmPlanner(VmPolicies):
    """Its helpers are made when first needed: thousands of calls can be waiting for a clone."""

    _placement: Placement | None = None
    _near: Near | None = None
    """Where its bare names are looked up. `None` is the client's datacenter."""
    _added_disks: tuple[str, ...] = ()
    _disk_uuids: dict[str, str] | None = None
    """Those of the disks that were added, from the last read that had the devices."""
    _placed = _customized = _seen_running = False
    _secrets_are_sent = False
    _deferred: CloudsyncError | None = None
    """Why a change failed for which the VM was shut down. Raised once it runs again."""
    _untouched: VmState | None = None
    """The last read, while the step since has written only to a group or module."""

    @cached_property
    def _hardware(self) -> Hardware:
        return Hardware(self.session, self.op, self.spec, self._near)

    @cached_property
    def _tags(self) -> VmTags:
        return VmTags(self.session, self.op, self.spec.tags)

    async def _steps(self, vm: VmState) -> list[Step]:
        spec, steps = self.spec, list[Step]()
        finishing, restarting = self._is_finishing(vm), self._is_restarting(vm)
        power = self._power_wanted(vm)
        self._seen_running |= vm.power == "on"
        dropped = {each.field for each in self.recall.dropped_entries}
        placed_by = spec.cluster, spec.pool, spec.vm_group, spec.failure_domain, spec.cluster_module
        becomes_vm, placement = vm.is_template and spec.is_template is False, None
        if finishing or any(placed_by) or becomes_vm or dropped & _PLACES:
            placement = await self._place(new=finishing, current=vm.cluster)
        if moves := placement and placement.migration(vm):
            steps.append(refused(needs_replacement(moves), moves))
        if placement and becomes_vm:
            steps.append(await self._mark_as_vm(vm, placement))
        if power == "off" and vm.power != "off":
            changes = [Change("power", vm.power, "off"), *lost_at_power_off(vm.own.get(DEVICES))]
            steps.append(self._shutdown.step(vm, changes))
        running, whole = vm.power != "off" and power != "off", self.shape is not BRIEF
        hardware: list[Step] = []
        edit = Edit(running)
        if whole and not self._deferred and (asks_for_hardware(spec) or dropped & {*ENTRIES}):
            unsent = () if self._secrets_are_sent else self.recall.changed
            is_new = finishing and vm.power == "off"
            edit = await self._hardware.plan(
                vm, self.recall, unsent, running=running, is_new=is_new
            )
            hardware += self._edit_steps(vm, edit, restarting)
            self._follow_new_disks(vm, edit, finishing)
        if whole and self._secrets_are_sent and self.recall.changed:
            hardware.append(self._note_secrets(vm))
        hardware += await self._policy_steps(vm) if whole else []
        if finishing and whole and (customize := self._customize(vm, edit.nic_slots)):
            hardware.append(customize)
        joins = []
        # Until it runs, its place is confirmed anew before every step.
        if placement and not moves and not (self._placed and vm.power == "on"):
            joins = await placement.steps(vm, self.recall)
            self._placed = not joins
        steps += hardware
        if placement and not moves:
            steps += await placement.pool_steps(vm, "pool" in dropped)
        steps += joins
        if spec.tags is not None or "tags" in dropped:
            steps += await self._tags.steps(vm.ref, self.recall.dropped("tags"))
        if spec.custom_attributes is not None or custom_attributes.FIELD in dropped:
            gone = self.recall.dropped(custom_attributes.FIELD)
            steps += await custom_attributes.steps(self.session, self.op, spec, vm, gone)
        if power == "on" and vm.power != "on":
            as_before = restarting and self._seen_running
            changes = [] if as_before else [Change("power", vm.power, "on")]
            start = self.power_on(vm, changes, placement and placement.host)
            steps.append(start if finishing else replace(start, refusal=cannot_start(vm)))
        if power == "suspended":
            self._plan_suspension(vm, steps, edit.restarts)
        steps += self._closing_steps(vm, finishing, restarting)
        self._plan_template(vm, steps, running)
        if not steps:
            return [refused(self._deferred)] if self._deferred else []
        # What to read after the first step: as little as the others need.
        self.shape = spec._shape() if hardware or dropped or len(steps) == 1 else BRIEF
        if self.shape is BRIEF and steps[0] in joins:
            steps[0] = replace(steps[0], send=partial(self._send_join, steps[0], vm))
        return steps

    async def _send_join(self, step: Step, vm: VmState) -> None:
        await step.send()
        self._untouched = vm

    def _power_wanted(self, vm: VmState) -> str | None:
        is_under_way = self._is_finishing(vm) or self._is_restarting(vm)
        return self.spec.power or ("on" if is_under_way and not self.spec.is_template else None)

    def _is_finishing(self, vm: VmState) -> bool:
        """A spec that only gives a clone its `guest_id` does not say where that belongs."""
        origin = self.spec._origin or ("guest_id" in self.options.ignore and "guest_id")
        is_its_spec = origin and (origin != "guest_id" or vm.notes.origin.field == origin)
        return bool(is_its_spec) and vm.is_marked(UNFINISHED)

    def _is_restarting(self, vm: VmState) -> bool:
        """A call that says nothing of what another's restart was for leaves that alone."""
        if not vm.is_marked(RESTARTING):
            return False
        spec, options = self.spec, self.options
        hardware = {*settings_of(type(spec)), *ENTRIES, *OTHERS} - {"annotation", "extra_config"}
        fields = vm.extra.get(RESTARTING_FOR) or " ".join(hardware)
        given = spec._origin or spec.power or gives_any(spec, fields)
        return bool(given or options.allow_restart or options.stack)

    async def _mark_as_vm(self, vm: VmState, placement: Placement) -> Step:
        cluster, changes = await placement.editor.read(), [Change("is_template", True, False)]
        host = vm.own.get("runtime.host") if cluster.lacks_drs else None
        place = {"pool": placement.pool or cluster.pool, "host": host}
        return self.step("mark as VM", "MarkAsVirtualMachine", vm.ref, changes, **place)

    def _plan_suspension(self, vm: VmState, steps: list[Step], restarts: bool) -> None:
        if vm.power != "suspended":
            changes = [Change("power", vm.power, "suspended")]
            steps.append(self.step("suspend", "SuspendVM_Task", vm.ref, changes))
        if vm.power == "off" or restarts:
            _refuse(steps, 'only a running VM can be suspended: ensure it with power="on" first')

    def _follow_new_disks(self, vm: VmState, edit: Edit, finishing: bool) -> None:
        """vCenter chooses a disk's UUID, so that can be noted only after the disk is there."""
        if self._added_disks or (finishing and self.spec.disks):
            self._disk_uuids = Ownership(vm).uuids_to_note(None if finishing else self._added_disks)
        self._added_disks = tuple(edit.added_disks) or self._added_disks

    def _closing_steps(self, vm: VmState, finishing: bool, restarting: bool) -> list[Step]:
        extra = {key: "" for key, on in ((UNFINISHED, finishing), (RESTARTING, restarting)) if on}
        if restarting and RESTARTING_FOR in vm.extra:
            extra[RESTARTING_FOR] = ""
        if finishing and REPLACES in vm.extra:
            extra[REPLACES] = ""
        if self._disk_uuids:
            ownership = Ownership(vm)
            extra |= ownership.noting(ownership.uuids | self._disk_uuids)
        what = "create" if finishing else "restart" if restarting else "new disks"
        return [self.reconfigure(vm, f"mark the {what} as finished", extra)] if extra else []

    def _plan_template(self, vm: VmState, steps: list[Step], running: bool) -> None:
        wanted = self.spec.is_template
        if wanted and not vm.is_template:
            changes = [Change("is_template", False, True)]
            steps.append(self.step("mark as template", "MarkAsTemplate", vm.ref, changes))
            if running:
                cure = 'stop it, or add power="off"'
                _refuse(steps, f"only a VM that is off can become a template: {cure}")
        elif vm.is_template and wanted is not False:
            fields = (field for step in steps for field in step.fields)
            if fixed := next((each for each in fields if not each.startswith(_OUTSIDE)), None):
                _refuse(steps, f"it is a template, so changing {fixed} needs is_template=False")

    def _edit_steps(self, vm: VmState, edit: Edit, restarting: bool) -> list[Step]:
        if not edit.changes:
            return []
        if edit.added_disks:  # What is noted of their targets is about disks that have gone.
            ownership = Ownership(vm)
            kept = {at: uuid for at, uuid in ownership.uuids.items() if at not in edit.added_disks}
            edit.extra |= ownership.noting(kept)
        if records := self._can_carry_record(vm) and not edit.restarts:
            is_last = all(each.field in ENTRIES for each in self.recall.dropped_entries)
            text = self.recall.final_text if is_last else self.recall.text
            edit.extra |= {} if text == vm.notes.record else {RECORD: f"{vm.mark},{text}"}
        step = self.reconfigure(
            vm, "reconfigure", edit.extra, edit.changes, deviceChange=edit.devices, **edit.fields
        )
        steps = [replace(step, send=partial(self._send_edit, step), records=records)]
        if edit.swaps:
            what = "change a controller's type"
            steps.insert(0, self.reconfigure(vm, what, {}, edit.changes, deviceChange=edit.swaps))
        if edit.upgrade:
            upgrade = "upgrade", "UpgradeVM_Task", vm.ref, edit.changes
            steps.insert(0, self.step(*upgrade, version=edit.upgrade))
        send = partial(self._send_while_down, steps[0]) if restarting else steps[0].send
        steps[0] = replace(steps[0], send=send, refusal=edit.refusal)
        if not edit.restarts:
            return steps
        # The first step names the costs: once the VM is off, the reconfigure has none.
        costs = [*edit.changes, *lost_at_power_off(vm.own.get(DEVICES))]
        if restarting:
            return [self._shutdown.step(vm, costs), *steps]
        # Should we crash while it is down, this tells a rerun to power it on again.
        note = {RESTARTING: vm.mark, RESTARTING_FOR: restarted_for(edit.changes)}
        return [self.reconfigure(vm, "mark it as restarting", note, costs), *steps]

    async def _send_edit(self, step: Step) -> None:
        await step.send()
        self._secrets_are_sent = True

    def _note_secrets(self, vm: VmState) -> Step:
        """For an edit that could not carry their digests. Dropped entries may be yet to go."""
        now, final = parse_record(self.recall.text), parse_record(self.recall.final_text)
        text = str(replace(final, entries=now.entries) if now and final else final or "")
        return self.record_step(vm, text, claiming=False)

    def record_step(self, state: VmState, text: str, *, claiming: bool) -> Step:
        raise NotImplementedError

    def _can_carry_record(self, vm: VmState) -> bool:
        is_in_a_key = vm.notes.record and not vm.notes.stamp
        return bool(is_in_a_key and self.recall.text and not self.recall.claiming)

    async def _send_while_down(self, step: Step) -> None:
        """A change that is refused must not leave the VM off."""
        try:
            await step.send()
        except Failure as failure:
            if failure.verdict is not Verdict.FATAL:
                raise
            self._deferred = failure.error
            raise LookAgain from None

    def _customize(self, vm: VmState, nic_slots: list[int]) -> Step | None:
        wanted = self.spec.customization
        sent = self._customized or vm.own.get(PENDING_CUSTOMIZATION)
        if sent or vm.power != "off" or not vm.is_marked(CUSTOMIZING):
            return None
        if wanted is None:  # The spec that cloned it had one. Nobody must wait for its end.
            return self.reconfigure(vm, "drop the customization", {CUSTOMIZING: ""})
        # While NICs are still to be added, this step is only planned, and is not the one sent.
        macs = macs_in_bus_order(vm.own[DEVICES])
        spec = wanted._spec(vm.name, macs | {slot: None for slot in nic_slots if slot not in macs})
        change = Change("customization", None, masked("customization", wanted))
        step = self.step("customize", "CustomizeVM_Task", vm.ref, [change], spec=spec)

        async def send() -> None:
            await step.send()
            self._customized = True

        return replace(step, send=send)

    async def _source(self) -> Ref:
        self._settle_near(self.parent)
        template = self.spec.template
        find = partial(resolve, self.session, self.op, vim.VirtualMachine, "template", template)
        if self._near:
            with suppress(NotFound):  # Only a template may be in another datacenter.
                return await find(self._near)
        return await find()

    def _settle_near(self, place: Ref | None) -> None:
        if place and self._near is None and (self.spec.folder or self.spec.id):
            self._near = Near(place)

    async def _place(self, *, new: bool, current: Ref | None) -> Placement:
        if self._placement is None:
            placement = Placement(self.session, self.op, self.spec, self._near)
            await placement.settle(new=new, current=current)
            self._placement = placement
        return self._placement


def _refuse(steps: list[Step], message: str) -> None:
    """Ahead of the other refusals, whose cure would be in vain."""
    steps.insert(0, refused(OperationFailed(message)))
