"""Bringing a VM to its spec: cloned powered off, configured, placed, and only then powered on."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

from pyVmomi import vim

from cloudsync.core.errors import CloudsyncError, InvalidSpec, NotFound, OperationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.marks import bears_exactly
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LookAgain, Options, Step, in_use, not_ours
from cloudsync.core.results import Change
from cloudsync.core.watching import Judge
from cloudsync.vsphere.clones import Cloning, Order
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.resources.entity import EntityResource
from cloudsync.vsphere.resources.placement import Placement
from cloudsync.vsphere.resources.spec import differing, resolve
from cloudsync.vsphere.resources.vm_clone import order_clone
from cloudsync.vsphere.resources.vm_devices import Edit
from cloudsync.vsphere.resources.vm_guest import Guest
from cloudsync.vsphere.resources.vm_handle import DEFAULT_GRACE, Shutdown, VmHandle, cannot_start
from cloudsync.vsphere.resources.vm_hardware import Hardware
from cloudsync.vsphere.resources.vm_result import VirtualMachineResult, describe
from cloudsync.vsphere.resources.vm_state import (
    BRIEF,
    CREATED,
    CUSTOMIZING,
    DEVICES,
    PENDING_CUSTOMIZATION,
    RESTARTING,
    SETTINGS,
    SHAPE,
    UNFINISHED,
    VmState,
    mark,
)
from cloudsync.vsphere.resources.vm_tags import VmTags
from cloudsync.vsphere.session import VSphereSession

if TYPE_CHECKING:
    from cloudsync.vsphere.resources.vm import VirtualMachine


@dataclass
class _Plan:
    """All that is left to do, so that a refusal comes before the first write. Only the first
    step is sent: the others are worked out again from the read that follows it."""

    steps: list[Step] = field(default_factory=list)
    joins: list[Step] = field(default_factory=list)
    """Those of the steps that write to a group or module, and not to the VM."""
    moves: list[Change] = field(default_factory=list)
    obstacle: CloudsyncError | None = None
    concerns_hardware: bool = False

    @property
    def changes(self) -> list[Change]:
        return [*self.moves, *(change for step in self.steps for change in step.changes)]


class Vm(VmHandle, EntityResource[VmState, VirtualMachineResult]):
    def __init__(
        self, spec: "VirtualMachine", session: VSphereSession, op: Operation, options: Options
    ) -> None:
        super().__init__(spec, session, op, options)
        self._spec = spec
        self._cloning = Cloning(session.clones, op)
        self._hardware = Hardware(session, op, spec)
        self._tags = VmTags(session, op, spec.tags)
        self._guest = Guest(spec, self)
        self._shutdown = Shutdown(self, grace=DEFAULT_GRACE, force=True)
        self._placement: Placement | None = None
        self._untouched: VmState | None = None
        self._placed = self._customized = False
        self._refused: CloudsyncError | None = None
        """Why a change failed for which the VM was shut down. Raised once it runs again."""

    async def read(self) -> VmState | None:
        untouched, self._untouched = self._untouched, None
        return untouched or await super().read()

    async def settled(self, state: VmState) -> VmState | None:
        found: VmState | None = state
        # vCenter can list a VM that is still being cloned, as yet with no configuration.
        if self.shape is SHAPE and state.is_a_shell and await self.wait_for_late_create():
            self.ref = None
            found = await self.read()
        return found and await super().settled(found)

    async def next_write(self, state: VmState | None) -> Step | None:
        if state is None:
            return await self._create()
        plan = await self._plan(state)
        self.options.permit(plan.changes)
        if error := plan.obstacle or (not plan.steps and self._refused):
            raise error
        if not plan.steps:
            return None
        self.shape = SHAPE if plan.concerns_hardware or len(plan.steps) == 1 else BRIEF
        if self.shape is BRIEF and plan.steps[0] in plan.joins:
            self._untouched = state
        return plan.steps[0]

    async def differences(self, state: VmState | None) -> Sequence[Change]:
        if state is None:  # Nothing is looked up: what it refers to may be yet to come as well.
            name = self.name_to_create()
            self._spec._require("template")
            shown = (*SETTINGS, "power", "is_template")
            return differing({"name": name} | {f: getattr(self._spec, f) for f in shown}, {})
        plan = await self._plan(state)
        return plan.changes or [Change("pending", None, step.name) for step in plan.steps[:1]]

    async def next_removal(self, state: VmState) -> Step:
        self._check_ours(state)
        meant = self._spec.is_template and state.is_marked(CREATED)
        meant = meant or (self.options.stack is not None and self.bears_our_mark(state))
        if state.is_template and not (self.options.adopt or meant):
            raise OperationFailed(f"{state.name} is a template. Pass adopt=True to delete it")
        # Destroying a VM deletes every disk that is attached to it, or to one of its snapshots.
        if borrowed := state.borrowed_disks:
            snapshots = await self.session.reader.values(self.op, state.ref, "snapshot")
            if state.is_template or getattr(snapshots.get("snapshot"), "rootSnapshotList", None):
                refusal = OperationFailed(
                    f"{borrowed[0].backing.fileName} was not made with {state.name}, and cannot be "
                    "detached from a template or from snapshots. Undo those first"
                )
                raise in_use(refusal)
        if state.power == "on":
            return self.power_off(state, [Change("power", "on", "off")])
        if borrowed:
            remove = partial(vim.vm.device.VirtualDeviceSpec, operation="remove")
            changes = [remove(device=disk) for disk in borrowed]
            return self.reconfigure(state, "detach borrowed disks", {}, deviceChange=changes)
        return self.step("destroy", "Destroy_Task", state.ref)

    async def wait_for_late_create(self) -> bool:
        if self._spec.template is None or self.parent is None:
            return False
        with suppress(NotFound, InvalidSpec):  # No clone can be made from such a template.
            await self.session.clones.wait_for_unexplained(self.op, await self._source())
        return True  # One may also have ended since we looked.

    async def ready(self, state: VmState) -> VmState:
        if self.shape is BRIEF:
            self.shape = SHAPE
            if (whole := await self.read()) is None:
                raise NotFound("it was deleted meanwhile")
            state = whole
        return await self._guest.ready(state)

    def watch(
        self, state: VmState, judge: Judge[VmState | None], *, what: str, last_seen: str | None
    ) -> Awaitable[VmState | None]:
        return self._guest.follow(state, judge, what, last_seen)

    def bears_our_mark(self, state: VmState) -> bool:
        ours = mark((state.parent or state.ref)._moId, state.name, self.options.stack)
        return bears_exactly(state.extra.get(CREATED), ours)

    def incarnation(self, state: VmState) -> object:
        return state.ref._moId

    def result(self, state: VmState) -> VirtualMachineResult:
        return describe(state, self._guest.filter)

    async def _plan(self, vm: VmState) -> _Plan:
        self._check_ours(vm)
        spec, plan = self._spec, _Plan()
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
            plan.steps.append(self.power_off(vm, [Change("power", vm.power, "off")]))
        running = vm.power != "off" and power != "off"
        if self.shape is SHAPE and not self._refused:
            edit = await self._hardware.plan(vm.own, vm.networks, running=running)
            plan.obstacle, plan.concerns_hardware = edit.obstacle, bool(edit.changes)
            plan.steps += self._edit_steps(vm, edit, restarting)
        if finishing and self.shape is SHAPE and (customize := self._customize(vm)):
            plan.steps.append(customize)
            plan.concerns_hardware = True
        # Until it runs, its place is confirmed anew before every step.
        if placement and not plan.moves and not (self._placed and vm.power == "on"):
            plan.joins = await placement.steps(vm.ref)
            plan.steps += plan.joins
            self._placed = not plan.joins
        plan.steps += await self._tags.steps(vm.ref)
        if power == "on" and vm.power != "on":
            changes = [] if restarting else [Change("power", vm.power, "on")]
            plan.steps.append(self.power_on(vm, changes, placement and placement.host))
            plan.obstacle = plan.obstacle or (None if finishing else cannot_start(vm))
        if done := {
            key: "" for key, on in ((UNFINISHED, finishing), (RESTARTING, restarting)) if on
        }:
            what = "create" if finishing else "restart"
            plan.steps.append(self.reconfigure(vm, f"mark the {what} as finished", done))
        self._plan_template(vm, plan, running)
        return plan

    def _plan_template(self, vm: VmState, plan: _Plan, running: bool) -> None:
        wanted = self._spec.is_template
        if wanted and not vm.is_template:
            changes = [Change("is_template", False, True)]
            plan.steps.append(self.step("mark as template", "MarkAsTemplate", vm.ref, changes))
            if running:
                plan.obstacle = OperationFailed(
                    'only a VM that is off can become a template: stop it, or add power="off"'
                )
        elif vm.is_template and wanted is not False:
            fixed = [each.field for each in plan.changes if not each.field.startswith("tags.")]
            if fixed:
                plan.obstacle = OperationFailed(
                    f"it is a template, so changing {fixed[0]} needs is_template=False"
                )

    def _edit_steps(self, vm: VmState, edit: Edit, restarting: bool) -> list[Step]:
        if not edit.changes:
            return []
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
            self._refused = failure.error
            raise LookAgain from None

    def _customize(self, vm: VmState) -> Step | None:
        wanted = self._spec.customization
        sent = self._customized or vm.own.get(PENDING_CUSTOMIZATION)
        if sent or vm.power != "off" or not vm.is_marked(CUSTOMIZING):
            return None
        if wanted is None:  # The spec that cloned it had one. Nobody must wait for its end.
            return self.reconfigure(vm, "drop the customization", {CUSTOMIZING: ""})
        spec = wanted._spec(vm.name, self._hardware.nics.slots_after(vm.own[DEVICES]))
        step = self.step("customize", "CustomizeVM_Task", vm.ref, spec=spec)

        async def send() -> None:
            await step.send()
            self._customized = True

        return replace(step, send=send)

    def _check_ours(self, state: VmState) -> None:
        names_a_source = self._spec.name and self._spec.template
        if names_a_source and not (state.is_marked(CREATED) or self.options.adopt):
            raise not_ours(f"VM {state.ref._moId}")

    async def _place(self, *, new: bool, current: Ref | None) -> Placement:
        self._placement = self._placement or await Placement.settle(
            self.session, self.op, self._spec, new=new, current=current
        )
        return self._placement

    async def _create(self) -> Step:
        self.name_to_create()
        self._spec._require("template")
        source = await self._source()
        placement = await self._place(new=True, current=None)
        await self._tags.resolve()
        order = await order_clone(self, self._spec, source, placement, self._hardware)
        changes = [Change("template", None, source._moId)]
        send = partial(self._clone, order)
        return Step("clone", send, changes, creates=True, shows_within=30, look_for=2, attempts=1)

    async def _clone(self, order: Order) -> None:
        self.ref = await self._cloning.attempt(order)
        if not (self._hardware.is_asked_for or self._spec.power == "off"):
            self.shape = BRIEF

    async def _source(self) -> Ref:
        template = self._spec.template
        return await resolve(self.session, self.op, vim.VirtualMachine, "template", template)
