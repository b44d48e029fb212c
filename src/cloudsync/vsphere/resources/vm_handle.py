"""The writes that one VM can be sent, and shutting its guest down."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from weakref import proxy

from cloudsync.core.errors import OperationFailed
from cloudsync.core.explanation import format_seconds
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.progress import now
from cloudsync.core.resource import LATE_LANDING, LookAgain, Step
from cloudsync.core.results import Change
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.properties import Properties
from cloudsync.vsphere.resources.entity import Handle
from cloudsync.vsphere.resources.vm_hardware import config_spec
from cloudsync.vsphere.resources.vm_state import UNFINISHED, VmState

DEFAULT_GRACE = 5 * 60


class VmHandle(Handle[VmState]):
    def power_on(self, vm: VmState, changes: Sequence[Change], host: Ref | None = None) -> Step:
        return self.step("power on", "PowerOnVM_Task", vm.ref, changes, host=host)

    def power_off(self, vm: VmState, changes: Sequence[Change]) -> Step:
        return self.step("power off", "PowerOffVM_Task", vm.ref, changes)

    def reconfigure(
        self,
        vm: VmState,
        what: str,
        extra: Mapping[str, str],
        changes: Sequence[Change] = (),
        **fields: Any,
    ) -> Step:
        """vCenter refuses it if anyone has reconfigured the VM since `vm` was read."""
        spec = config_spec(extra, changeVersion=vm.own.get("config.changeVersion"), **fields)
        return self.step(what, "ReconfigVM_Task", vm.ref, changes, spec=spec)


def cannot_start(vm: VmState) -> OperationFailed | None:
    """For a call that does not finish the VM's create itself."""
    if vm.is_marked(UNFINISHED):
        return OperationFailed(
            "its create is unfinished, so it may not be in its zone yet. "
            "Ensure the spec that has its template first"
        )
    return None


class Shutdown:
    """Asks the guest to shut down, and if it has not done so in time, cuts the power or fails."""

    def __init__(self, handle: VmHandle, *, grace: float, force: bool) -> None:
        self._handle: VmHandle = proxy(handle)  # A cycle would outlive the call.
        self._grace = grace
        self._force = force
        self._deadline: float | None = None
        self._given_up: str | None = None

    def step(self, vm: VmState, changes: Sequence[Change]) -> Step:
        refusal = self._given_up if vm.power == "on" else f"it is {vm.power}"
        if self._grace and not refusal:
            return Step(
                "shut down",
                lambda: self._ask(vm.ref, vm.name),
                changes,
                shows_within=10,
                look_for=LATE_LANDING,
            )
        if not self._force:
            raise OperationFailed(f"{refusal}, and force=False forbids cutting the power")
        return self._handle.power_off(vm, changes)

    async def _ask(self, vm: Ref, name: str) -> None:
        session, op = self._handle.session, self._handle.op
        deadline = self._deadline or now() + self._grace
        try:
            await session.invoke(op, "shut down", "ShutdownGuest", vm, {})
        except Failure as failure:
            if failure.verdict is Verdict.UNKNOWN:
                self._deadline = deadline
            if failure.error.code != "ToolsUnavailable":
                raise
            # After a lost request, Tools may have stopped because the guest is on its way down.
            if self._deadline is None:
                self._given_up = "VMware Tools is not running, so the guest cannot be asked"
                raise LookAgain from None
        self._deadline = deadline
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                what = f"the guest of VM {name} to shut down"
                await session.watcher.until(op, vm, _still_running, what=what, last_seen="on")
                return
        self._given_up = f"the guest is still running after {format_seconds(self._grace)}"


def _still_running(vm: Properties | None) -> str | None:
    return "on" if vm and vm.checked().get("runtime.powerState") == "poweredOn" else None
