"""A VM on the write path: how it is read, created, awaited and removed."""

from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

from pyVmomi import vim

from cloudsync.adapter.engine import LATE_LANDING, Judge, LookAgain, Step
from cloudsync.adapter.errors import (
    Failure,
    InvalidSpec,
    NotFound,
    OperationFailed,
    Verdict,
    not_ours,
)
from cloudsync.adapter.specs import Change, bears_exactly, masked
from cloudsync.vsphere.kinds.base import differing, resolve
from cloudsync.vsphere.kinds.entity import EntityResource
from cloudsync.vsphere.kinds.vm.clone import order_clone
from cloudsync.vsphere.kinds.vm.guest import Guest
from cloudsync.vsphere.kinds.vm.hardware import asks_for_hardware
from cloudsync.vsphere.kinds.vm.plan import VmPlanner
from cloudsync.vsphere.kinds.vm.removal import VmRemover
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult, describe
from cloudsync.vsphere.kinds.vm.state import BRIEF, CREATED, SHAPE, VmState, mark
from cloudsync.vsphere.wire.clones import Order
from cloudsync.vsphere.wire.codec import Ref

_NOT_OF_THE_VM = ("wait_for", "address_filter")


class Vm(VmPlanner, VmRemover, EntityResource[VmState, VirtualMachineResult]):
    """A VM's spec, bound to one call."""

    _untouched: VmState | None = None
    """The last read, while the step since has written only to a group or module."""
    _clone_may_be_running = True

    @property
    def _guest(self) -> Guest:
        return Guest(self.spec, self)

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
        self._check_ours(state)
        plan = await self._plan(state)
        self.options.permit(plan.changes)
        if error := plan.refusal or (not plan.steps and self._deferred):
            raise error
        if not plan.steps:
            return None
        self.shape = SHAPE if plan.concerns_hardware or len(plan.steps) == 1 else BRIEF
        if self.shape is BRIEF and plan.steps[0] in plan.joins:
            self._untouched = state
        return plan.steps[0]

    async def differences(self, state: VmState | None) -> Sequence[Change]:
        if state is None:  # Nothing is looked up: what it refers to may be yet to come as well.
            self._check_creatable()
            shown = {f: masked(f, value) for f, value in self.spec if f not in _NOT_OF_THE_VM}
            return differing(shown, {})
        self._check_ours(state)
        plan = await self._plan(state)
        return plan.changes or [Change("pending", None, step.name) for step in plan.steps[:1]]

    async def next_removal(self, state: VmState) -> Step:
        self._check_ours(state)
        meant = self.spec.is_template and state.is_marked(CREATED)
        meant = meant or (self.options.stack is not None and self.bears_our_mark(state))
        if state.is_template and not (self.options.adopt or meant):
            raise OperationFailed(f"{state.name} is a template. Pass adopt=True to delete it")
        if self.spec.name and not (state.is_marked(CREATED) or self.options.adopt):
            raise not_ours(f"VM {state.ref._moId}")
        return await self._next_removal(state)

    async def wait_for_late_create(self) -> bool:
        if self.spec.template is None or self.parent is None:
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

    def _check_ours(self, state: VmState) -> None:
        names_a_source = self.spec.name and self.spec.template
        if names_a_source and not (state.is_marked(CREATED) or self.options.adopt):
            raise not_ours(f"VM {state.ref._moId}")

    def _check_creatable(self) -> None:
        self.name_to_create()
        if self.spec.template is None:
            raise InvalidSpec(
                "it does not exist, and creating it needs template=. If it is in another folder, "
                "even a subfolder, give folder="
            )
        if self.spec.power == "suspended":
            raise InvalidSpec("it does not exist, and a VM cannot be created suspended")

    async def _create(self) -> Step:
        self._check_creatable()
        source = await self._source()
        placement = await self._place(new=True, current=None)
        if self.spec.tags is not None:
            await self._tags.resolve()
        order = await order_clone(self, self.spec, source, placement)
        changes = (Change("template", None, source._moId),)
        send = partial(self._clone, order)
        return Step(
            "clone", send, changes, creates=True, shows_within=30, look_for=LATE_LANDING, attempts=1
        )

    async def _clone(self, order: Order) -> None:
        clones = self.session.clones
        if self._clone_may_be_running:
            self._clone_may_be_running = False
            if await clones.wait_for_unexplained(self.op, order.source):
                raise LookAgain
        try:
            self.ref = await clones.run(self.op, order)
        except Failure as failure:
            self._clone_may_be_running = failure.verdict is Verdict.UNKNOWN
            raise
        if not (asks_for_hardware(self.spec) or self.spec.power == "off"):
            self.shape = BRIEF

    async def _source(self) -> Ref:
        self._settle_near(self.parent)
        template = self.spec.template
        find = partial(resolve, self.session, self.op, vim.VirtualMachine, "template", template)
        if self._near:
            with suppress(NotFound):  # Only a template may be in another datacenter.
                return await find(self._near)
        return await find()
