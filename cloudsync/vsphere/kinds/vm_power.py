"""`start`, `stop` and `restart`. Each ends when the power state has been seen."""

from dataclasses import dataclass

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import NotFound, OperationFailed
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.kinds.vm.handle import Shutdown, cannot_start
from cloudsync.vsphere.kinds.vm.resource import Vm
from cloudsync.vsphere.kinds.vm.spec import VirtualMachine
from cloudsync.vsphere.kinds.vm.state import VmState
from cloudsync.vsphere.session import VSphereSession


@dataclass(frozen=True, kw_only=True)
class Cycle:
    down: bool
    up: bool
    grace: float = 0
    force: bool = True


class PowerChange(Vm):
    """A restart is a shutdown and a power-on, since a reboot leaves nothing to confirm it by."""

    def __init__(
        self, spec: VirtualMachine, session: VSphereSession, op: Operation, cycle: Cycle
    ) -> None:
        super().__init__(spec, session, op, Options())
        self._cycle = cycle
        self._going_down = cycle.down
        self._shutdown = Shutdown(self, grace=cycle.grace, force=cycle.force)

    async def next_write(self, state: VmState | None) -> Step | None:
        if state is None:
            raise NotFound("it does not exist")
        going_up = self._cycle.up and (self._going_down or state.power != "on")
        if going_up and state.is_template:
            raise OperationFailed("it is a template, which cannot run")
        if going_up and (refusal := cannot_start(state)):
            raise refusal
        if self._going_down and state.power != "off":
            return self._shutdown.step(state, [Change("power", state.power, "off")])
        self._going_down = False
        return self.power_on(state, [Change("power", state.power, "on")]) if going_up else None
