"""Starting, stopping and resizing a VM, which can need both."""

from dataclasses import replace
from weakref import proxy

from cloudsync.adapter.engine import LookAgain
from cloudsync.adapter.errors import CloudsyncError, Failure, NeedsRestart, OperationFailed, Verdict
from cloudsync.adapter.specs import Change
from cloudsync.opennebula import templates
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.machine import CAPACITY, LIMITS, resized
from cloudsync.opennebula.kinds.vm_base import VmBase
from cloudsync.opennebula.kinds.vm_spec import Power
from cloudsync.opennebula.kinds.writes import Write, immutable, refused
from cloudsync.opennebula.object_types import HOST
from cloudsync.opennebula.states import Phase, status, summary
from cloudsync.opennebula.templates import INTERNAL

INTENT = f"{INTERNAL}POWER"
"""`on` while we have a VM off for a change, and `off` on one that is to stay on hold."""

_HAS_NO_HOST = ("UNDEPLOYED", "HOLD", "STOPPED")
_RESUMABLE = ("POWEROFF", "UNDEPLOYED", "STOPPED", "SUSPENDED")
_RESIZABLE_COLD = ("POWEROFF", "UNDEPLOYED", "HOLD", "PENDING", "CLONING_FAILURE")
# Retrying a failed termination or migration would finish that, which nobody asked for.
_FAILED_STARTS = (
    *("PROLOG_FAILURE", "BOOT_FAILURE", "PROLOG_UNDEPLOY_FAILURE", "BOOT_UNDEPLOY_FAILURE"),
    *("PROLOG_RESUME_FAILURE", "BOOT_STOPPED_FAILURE"),
)
_RETRY, _CHECK_CAPACITY = 2, True


class PowerPlan:
    def __init__(self, resource: VmBase) -> None:
        self.hard = False
        self.deferred: CloudsyncError | None = None
        """Why a change failed while we had the VM off. It is raised once the VM runs again."""
        self._resource: VmBase = proxy(resource)  # A cycle would outlive the call.
        self._spec = resource.spec
        self._started = False
        self._live_failed = False

    def target(self, vm: Document) -> Power | None:
        spec, resource = self._spec, self._resource
        if spec.power:
            return spec.power
        unfinished = status(vm).name in _FAILED_STARTS or (
            resource.is_unreleased(vm) and _intent(vm) != "off"
        )
        return "on" if self._restarting(vm) or (spec._could_create and unfinished) else None

    def before_changes(self, vm: Document) -> list[Write | None]:
        """Stopping comes first, since a VM that is off takes any change."""
        if self._spec.power not in ("off", "undeployed"):
            return []
        held = self._resource.is_unreleased(vm) or status(vm).name == "PENDING"
        intent = "off" if held else "" if _intent(vm) == "on" else _intent(vm)
        stop = self._stop(vm, "off") if self._spec.power == "off" else None
        return [self._note(vm, intent), stop]

    async def after_changes(self, vm: Document) -> list[Write | None]:
        have = {key: vm.text(f"TEMPLATE/{key}") for key in (CAPACITY | LIMITS).values()}
        have["VCPU"] = have["VCPU"] or "1"
        writes: list[Write | None] = [
            immutable(each.field, each.before, each.after)
            for each in resized(self._spec, have, LIMITS)
        ]
        if self._spec.power == "undeployed":
            writes.append(self._stop(vm, "undeployed"))
        if not self.deferred and (changes := resized(self._spec, have, CAPACITY)):
            writes += self._resize(vm, changes)
        elif self._restarting(vm) and status(vm).name == "RUNNING":
            writes.append(self._note(vm, ""))
        return [*writes, await self._start(vm) if self.target(vm) == "on" else None]

    def while_off(self, vm: Document, write: Write, why: str) -> list[Write | None]:
        """What it takes to make a write that a running guest must not see."""
        if self.deferred:
            return []
        if status(vm).name != "RUNNING" or self._spec.power == "off":
            return [self._with_way_out(vm, replace(write, states=("POWEROFF",)), live=False)]
        stop = self._action(vm, "poweroff", "POWEROFF")
        if self._spec.power == "undeployed":
            return [replace(stop, changes=write.changes)]
        restart = [replace(change, needs="restart") for change in write.changes]
        refusal = None if self._resource.options.allow_restart else NeedsRestart(why)
        if refusal:
            refusal.change = restart[0]
        return [self._note(vm, "on"), replace(stop, changes=restart, refusal=refusal)]

    def about_to_send(self, write: Write) -> None:
        self._started |= write.name in ("release from hold", "deploy", "resume")

    def _restarting(self, vm: Document) -> bool:
        """A spec that could not have begun a restart does not finish another's."""
        spec = self._spec
        sized = spec.cpu or spec.vcpu or spec.memory_mb
        filtered = any(nic.security_groups for nic in spec._nics[0])
        return _intent(vm) == "on" and bool(sized or filtered or spec.power)

    def _note(self, vm: Document, intent: str) -> Write | None:
        name = f"note to leave it {intent}" if intent else "note the end of a restart"
        return self._resource.note(vm, name, INTENT, intent) if intent != _intent(vm) else None

    def _resize(self, vm: Document, changes: list[Change]) -> list[Write | None]:
        resource, stays_on = self._resource, self._spec.power in (None, "on")
        live = status(vm).name == "RUNNING" and stays_on
        if live and (self._live_failed or not _fits_live(vm, changes)):
            restart = [replace(change, needs="restart") for change in changes]
            stop = replace(self._action(vm, "poweroff", "POWEROFF"), changes=restart)
            return [self._note(vm, "on"), stop]
        sizes = {CAPACITY[change.field]: str(change.after) for change in changes}
        write = resource.step(
            "resize while running" if live else "resize",
            "resize",
            *(vm.id, templates.write({key: [v] for key, v in sizes.items()}), _CHECK_CAPACITY),
            changes=changes,
            states=("RUNNING",) if live else _RESIZABLE_COLD,
        )
        if live:
            hint = "With allow_restart=True it is resized while off"
            write = resource.awaited(vm, write, lambda seen: not self._differs(seen, sizes), hint)
        return [self._with_way_out(vm, write, live)]

    def _differs(self, vm: Document, sizes: dict[str, str]) -> bool:
        fields = {field: key for field, key in CAPACITY.items() if key in sizes}
        return bool(resized(self._spec, {key: vm.text(f"TEMPLATE/{key}") for key in sizes}, fields))

    def _with_way_out(self, vm: Document, write: Write, live: bool) -> Write:
        """If it fails live, restart where allowed. If it fails while off, start it again first."""

        async def send() -> None:
            try:
                await write.send()
            except Failure as failure:
                if failure.verdict is not Verdict.FATAL:
                    raise
                if live and "Hotplug resize not supported" in failure.error.message:
                    self._live_failed = True
                elif not live and self._restarting(vm):
                    self.deferred = failure.error
                else:
                    raise
                raise LookAgain from None
            except OperationFailed as error:
                if error.code == "UNDONE" and live and self._resource.options.allow_restart:
                    self._live_failed = True
                elif error.code == "UNDONE" and not live and self._restarting(vm):
                    self.deferred = error
                else:
                    raise
                raise LookAgain from None

        return replace(write, send=send)

    def _stop(self, vm: Document, goal: Power) -> Write | None:
        state = status(vm).name
        if state in _HAS_NO_HOST or (state, goal) == ("POWEROFF", "off"):
            return None
        if state == "PENDING":
            return self._action(vm, "hold", "HOLD")
        verb, end = ("poweroff", "POWEROFF") if goal == "off" else ("undeploy", "UNDEPLOYED")
        if state not in ("RUNNING", "UNKNOWN", "POWEROFF"):
            error = OperationFailed(f"cannot {verb} it in state {summary(vm)}", code=state)
            return refused(error, Change("state", state, end))
        return self._action(vm, verb, end)

    def _action(self, vm: Document, verb: str, end: str) -> Write:
        changes = [Change("state", status(vm).name, end)]
        hard = self.hard and verb != "hold"
        write = self._resource.step(
            verb, "action", f"{verb}-hard" if hard else verb, vm.id, changes=changes
        )
        hint = "" if hard else "If the guest ignores ACPI, stop(vm, hard=True) cuts the power"
        return self._resource.awaited(vm, write, lambda seen: status(seen).name == end, hint)

    async def _start(self, vm: Document) -> Write | None:
        resource, state = self._resource, status(vm).name
        changes = [Change("state", state, "RUNNING")]
        if self._spec.host is not None and resource.is_unreleased(vm):
            params = vm.id, (await resource.resolve(HOST, self._spec.host)).id, _CHECK_CAPACITY
            return resource.step("deploy", "deploy", *params, changes=changes)
        if state == "HOLD":
            return resource.step(
                "release from hold", "action", "release", vm.id, changes=changes, queues=True
            )
        if state in _RESUMABLE:
            write = resource.step(
                "resume", "action", "resume", vm.id, changes=changes, queues=state in _HAS_NO_HOST
            )
            return resource.awaited(vm, write, lambda x: status(x).name in ("RUNNING", "PENDING"))
        if state in _FAILED_STARTS and not self._started:
            write = resource.step("retry", "recover", vm.id, _RETRY, changes=changes)
            return resource.awaited(vm, write, lambda seen: status(seen).phase is not Phase.FAILED)
        return None


def _intent(vm: Document) -> str:
    return vm.text(f"USER_TEMPLATE/{INTENT}")


def _fits_live(vm: Document, changes: list[Change]) -> bool:
    """False where the VM's own limits rule it out. Its host can set limits that we cannot see."""
    limits = {field: vm.number(f"TEMPLATE/{key}") for field, key in LIMITS.items()}
    if vm.text("HISTORY_RECORDS/HISTORY[last()]/VM_MAD") in ("kvm", "qemu"):
        limits["max_memory_mb"] = limits["max_memory_mb"] or vm.number("TEMPLATE/MEMORY")
    return not any(0 < limits.get(f"max_{each.field}", 0) < each.after for each in changes)
