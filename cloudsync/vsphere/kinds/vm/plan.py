"""What is left to do to an existing VM: configured, then placed, and only then powered on."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from cloudsync.adapter.engine import LookAgain, Operation, Options, Step
from cloudsync.adapter.errors import CloudsyncError, Failure, OperationFailed, Verdict
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.kinds.vm.customization import macs_in_bus_order
from cloudsync.vsphere.kinds.vm.disks import lost_at_power_off
from cloudsync.vsphere.kinds.vm.files import Ownership
from cloudsync.vsphere.kinds.vm.handle import VmHandle, cannot_start
from cloudsync.vsphere.kinds.vm.hardware import Hardware, asks_for_hardware
from cloudsync.vsphere.kinds.vm.placement import Placement
from cloudsync.vsphere.kinds.vm.state import (
    CUSTOMIZING,
    DEVICES,
    PENDING_CUSTOMIZATION,
    RESTARTING,
    SHAPE,
    UNFINISHED,
    VmState,
)
from cloudsync.vsphere.kinds.vm_devices import Edit
from cloudsync.vsphere.kinds.vm_tags import VmTags
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.inventory import Near

if TYPE_CHECKING:
    from cloudsync.vsphere.kinds.vm.spec import VirtualMachine


@dataclass
class _Plan:
    """All that is left to do, so that a refusal comes before the first write. Only the first
    step is sent: the others are worked out again from the read that follows it."""

    steps: list[Step] = field(default_factory=list)
    joins: list[Step] = field(default_factory=list)
    """Those of the steps that write to a group or module, and not to the VM."""
    moves: list[Change] = field(default_factory=list)
    losses: list[Change] = field(default_factory=list)
    refusal: CloudsyncError | None = None
    concerns_hardware: bool = False

    @property
    def changes(self) -> list[Change]:
        written = (change for step in self.steps for change in step.changes)
        return [*self.moves, *written, *self.losses]


class VmPlanner(VmHandle):
    """Its helpers are made when first needed: thousands of calls can be waiting for a clone."""

    spec: "VirtualMachine"

    def __init__(
        self, spec: "VirtualMachine", session: VSphereSession, op: Operation, options: Options
    ) -> None:
        super().__init__(spec, session, op, options)
        self._placement: Placement | None = None
        self._near: Near | None = None
        """Where its bare names are looked up. `None` is the client's datacenter."""
        self._added_disks: tuple[str, ...] = ()
        self._disk_uuids: dict[str, str] | None = None
        """Those of the disks that were added, from the last read that had the devices."""
        self._placed = self._customized = False
        self._deferred: CloudsyncError | None = None
        """Why a change failed for which the VM was shut down. Raised once it runs again."""

    @cached_property
    def _hardware(self) -> Hardware:
        return Hardware(self.session, self.op, self.spec, self._near)

    @cached_property
    def _tags(self) -> VmTags:
        return VmTags(self.session, self.op, self.spec.tags)

    async def _plan(self, vm: VmState) -> _Plan:
        spec, plan = self.spec, _Plan()
        self._settle_near(vm.parent or vm.own.get("runtime.host"))  # In a vApp it has no folder.
        finishing = spec.template is not None and vm.is_marked(UNFINISHED)
        restarting = vm.is_marked(RESTARTING) and bool(self.options.allow_restart or spec.power)
        power = spec.power or ("on" if (finishing or restarting) and not spec.is_template else None)
        placed_by = spec.cluster, spec.pool, spec.vm_group, spec.failure_domain, spec.cluster_module
        placement = None
        if finishing or any(placed_by) or (vm.is_template and spec.is_template is False):
            placement = await self._place(new=finishing, current=vm.cluster)
            plan.moves = placement.moves(vm)

        if placement and vm.is_template and spec.is_template is False:
            cluster = await placement.editor.read()
            place = {
                "pool": placement.pool or cluster.pool,
                "host": vm.own.get("runtime.host") if cluster.lacks_drs else None,
            }
            changes = [Change("is_template", True, False)]
            plan.steps += [
                self.step("mark as VM", "MarkAsVirtualMachine", vm.ref, changes, **place)
            ]
        if power == "off" and vm.power != "off":
            plan.steps.append(self._shutdown.step(vm, [Change("power", vm.power, "off")]))
        running = vm.power != "off" and power != "off"
        nic_slots: list[int] = []
        if self.shape is SHAPE and not self._deferred and asks_for_hardware(spec):
            edit = await self._hardware.plan(vm.own, vm.networks, running=running)
            plan.refusal, plan.concerns_hardware = edit.refusal, bool(edit.changes)
            plan.steps += self._edit_steps(vm, edit, restarting)
            self._follow_new_disks(vm, edit, finishing)
            nic_slots = edit.nic_slots
        restarts = any(change.needs == "restart" for change in plan.changes)
        if vm.power != "off" and (power == "off" or restarts):
            plan.losses = lost_at_power_off(vm.own.get(DEVICES))
        if finishing and self.shape is SHAPE and (customize := self._customize(vm, nic_slots)):
            plan.steps.append(customize)
            plan.concerns_hardware = True
        # Until it runs, its place is confirmed anew before every step.
        if placement and not plan.moves and not (self._placed and vm.power == "on"):
            plan.joins = await placement.steps(vm.ref)
            plan.steps += plan.joins
            self._placed = not plan.joins
        if spec.tags is not None:
            plan.steps += await self._tags.steps(vm.ref)
        if power == "on" and vm.power != "on":
            changes = [] if restarting else [Change("power", vm.power, "on")]
            plan.steps.append(self.power_on(vm, changes, placement and placement.host))
            plan.refusal = plan.refusal or (None if finishing else cannot_start(vm))
        if power == "suspended":
            self._plan_suspension(vm, plan, restarts)
        plan.steps += self._closing_steps(vm, finishing, restarting)
        self._plan_template(vm, plan, running)
        return plan

    def _plan_suspension(self, vm: VmState, plan: _Plan, restarts: bool) -> None:
        if vm.power != "suspended":
            changes = [Change("power", vm.power, "suspended")]
            plan.steps.append(self.step("suspend", "SuspendVM_Task", vm.ref, changes))
        if vm.power == "off" or restarts:
            plan.refusal = OperationFailed(
                'only a running VM can be suspended: ensure it with power="on" first'
            )

    def _follow_new_disks(self, vm: VmState, edit: Edit, finishing: bool) -> None:
        """vCenter chooses a disk's UUID, so that can be noted only after the disk is there."""
        if self._added_disks or (finishing and self.spec.disks):
            self._disk_uuids = Ownership(vm).uuids_to_note(None if finishing else self._added_disks)
        self._added_disks = tuple(edit.added_disks) or self._added_disks

    def _closing_steps(self, vm: VmState, finishing: bool, restarting: bool) -> list[Step]:
        extra = {key: "" for key, on in ((UNFINISHED, finishing), (RESTARTING, restarting)) if on}
        if self._disk_uuids:
            ownership = Ownership(vm)
            extra |= ownership.noting(ownership.uuids | self._disk_uuids)
        what = "create" if finishing else "restart" if restarting else "new disks"
        return [self.reconfigure(vm, f"mark the {what} as finished", extra)] if extra else []

    def _plan_template(self, vm: VmState, plan: _Plan, running: bool) -> None:
        wanted = self.spec.is_template
        if wanted and not vm.is_template:
            changes = [Change("is_template", False, True)]
            plan.steps.append(self.step("mark as template", "MarkAsTemplate", vm.ref, changes))
            if running:
                plan.refusal = OperationFailed(
                    'only a VM that is off can become a template: stop it, or add power="off"'
                )
        elif vm.is_template and wanted is not False:
            fixed = [each.field for each in plan.changes if not each.field.startswith("tags.")]
            if fixed:
                plan.refusal = OperationFailed(
                    f"it is a template, so changing {fixed[0]} needs is_template=False"
                )

    def _edit_steps(self, vm: VmState, edit: Edit, restarting: bool) -> list[Step]:
        if not edit.changes:
            return []
        if edit.added_disks:  # What is noted of their targets is about disks that have gone.
            ownership = Ownership(vm)
            kept = {at: uuid for at, uuid in ownership.uuids.items() if at not in edit.added_disks}
            edit.extra |= ownership.noting(kept)
        step = self.reconfigure(
            vm, "reconfigure", edit.extra, edit.changes, deviceChange=edit.devices, **edit.fields
        )
        if restarting:
            step = replace(step, send=partial(self._send_while_down, step))
        if not any(change.needs == "restart" for change in edit.changes):
            return [step]
        if restarting:
            return [self._shutdown.step(vm, ()), step]
        # Should we crash while it is down, this tells a rerun to power it on again.
        return [self.reconfigure(vm, "mark it as restarting", {RESTARTING: vm.mark}), step]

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
        step = self.step("customize", "CustomizeVM_Task", vm.ref, spec=spec)

        async def send() -> None:
            await step.send()
            self._customized = True

        return replace(step, send=send)

    def _settle_near(self, place: Ref | None) -> None:
        if self._near is None and (self.spec.folder or self.spec.id):
            self._near = Near(place)

    async def _place(self, *, new: bool, current: Ref | None) -> Placement:
        self._placement = self._placement or await Placement.settle(
            self.session, self.op, self.spec, new=new, current=current, near=self._near
        )
        return self._placement
