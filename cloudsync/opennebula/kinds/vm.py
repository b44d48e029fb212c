"""Creating, changing and deleting a VM. `vm_base.py` says why it is created on hold."""

from collections.abc import Sequence
from functools import cached_property, partial

from cloudsync.adapter.engine import Step, StepAside
from cloudsync.adapter.errors import InvalidSpec, NotFound, OperationFailed, not_ours
from cloudsync.adapter.specs import REMOVE, Change
from cloudsync.opennebula import literals, templates
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import nic_groups, unusable_images, vm_devices
from cloudsync.opennebula.kinds.overlay import membership, overlay, sections_for
from cloudsync.opennebula.kinds.patience import Patience
from cloudsync.opennebula.kinds.vm_base import VmBase
from cloudsync.opennebula.kinds.vm_power import INTENT, PowerPlan
from cloudsync.opennebula.kinds.vm_settings import Settings, check_sections, refuse_creators_values
from cloudsync.opennebula.kinds.vm_shutdown import Shutdown
from cloudsync.opennebula.kinds.writes import Write, immutable
from cloudsync.opennebula.marks import MARK, Identity, has_mark, mark_on
from cloudsync.opennebula.object_types import HOST, READ_LAG, TEMPLATE, VM
from cloudsync.opennebula.states import Phase, status, summary

_ON_HOLD = True
# A resent create is harmless, since its twin stays on hold. So it is not looked for for long.
_CREATE = {"creates": True, "look_for": 5, "attempts": 1}
_UNKNOWN_FOR = 300
"""How long a host may give no news of a VM before we stop waiting for it to run."""


class Vm(VmBase):
    must_exist = False

    @cached_property
    def power(self) -> PowerPlan:
        return PowerPlan(self)

    @cached_property
    def _settings(self) -> Settings:
        return Settings(self)

    @cached_property
    def _shutdown(self) -> Shutdown:
        return Shutdown()

    async def settled(self, state: Document) -> Document | None:
        overdue = status(state).name == "SHUTDOWN" and self._shutdown.has_had_its_time
        return state if overdue else await super().settled(state)

    async def next_write(self, state: Document | None) -> Step | None:
        try:
            return await super().next_write(state)
        except OperationFailed as error:
            await self._name_failed_images(state, error)
            raise

    async def create(self, name: str) -> Step:
        spec = self.spec
        if self.must_exist:
            raise NotFound("it does not exist")
        if not spec._could_create:
            raise InvalidSpec(
                "it does not exist, and creating it needs memory_mb= with cpu= or vcpu=, "
                "or template=. Another user's VM is meant only with owner= or id="
            )
        if spec.host is not None:
            await self.resolve(HOST, spec.host)
        source = None if spec.template is None else await self.resolve(TEMPLATE, spec.template)
        draft = self.draft(None)
        if source:
            draft.before = source.template("TEMPLATE")
            draft.after = draft.before | draft.after
            draft.changes.append(Change("template", None, source.id))
        await overlay(self, draft, None)
        check_sections(draft, has_nics=bool(draft.after.get("NIC")))
        if await self.is_for_another():
            refuse_creators_values(draft)
        nic_groups.note_those_to_close(draft)
        draft.put(MARK, [await self.mark(name)])
        if spec.power in ("off", "undeployed"):
            draft.put(INTENT, ["off"])
        params: tuple[object, ...]
        if source:
            # Each key that is sent replaces the template's whole, so each carries what it had.
            extra = templates.write(templates.changed(draft.before, draft.after))
            verb, params = TEMPLATE.method("instantiate"), (source.id, name, _ON_HOLD, extra)
        else:
            verb, params = "allocate", (templates.write({"NAME": [name], **draft.after}), _ON_HOLD)
        return self.step("create on hold", verb, *params, changes=draft.changes, **_CREATE)

    async def hand_over(self, state: Document) -> list[Write]:
        spec = self.spec
        sources = (spec.template, *(disk.image for disk in spec._disks[0]))
        if spec._could_create or any(source is not None for source in sources):
            self._check_ours(state)
        writes = await super().hand_over(state)
        if self.spec.owner is not None and self.is_ours(state):
            owner = await self.owner()
            if not has_mark(state, owner):
                rest = mark_on(VM, state).split(":")[2:]
                new = ":".join([Identity(VM, owner, state.name).mark(), *rest])
                writes.insert(0, self.note(state, "mark it", MARK, new))
        return writes

    def remove_twin(self, twin: Document) -> Write:
        return self._terminate(twin)

    async def after(self, verb: str, id: int | None) -> None:
        if verb == "chown" and self.spec.name is None:
            self.session.vms.forget_names()

    async def writes_for(self, state: Document) -> list[Write | None]:
        sections, draft = await sections_for(self, state), self.draft(state)
        draft.set_text("requirements", "SCHED_REQUIREMENTS", self.spec.requirements)
        draft.after = literals.stage(draft.after, sections["CONTEXT"])
        return [
            *self.power.before_changes(state),
            self.update(state, draft),
            await self._change_vm_group(state),
            *await vm_devices.plan(self, self.power, state),
            *await self._settings.plan(state, sections),
            *await self.power.after_changes(state),
        ]

    def pick(self, state: Document, writes: Sequence[Write]) -> Write | None:
        """The first that the VM's state allows. The others wait for a change of power."""
        now, target = status(state), self.power.target(state)
        blocked = [each for each in writes if each.states and now.name not in each.states]
        starts = target == "on" or (target is None and now.phase is Phase.QUEUED)
        stops = target in ("off", "undeployed") and now.name in ("RUNNING", "UNKNOWN")
        later = "RUNNING" if starts else "POWEROFF" if stops else None
        if never := [each for each in blocked if later not in each.states]:
            raise _wrong_state(state, never[0])
        if write := next((each for each in writes if each not in blocked), None):
            if write.queues and not self.session.admission.try_enter(self.op):
                state.pack()
                raise StepAside(partial(self.session.admission.enter, self.op))
            self.power.about_to_send(write)
            self._settings.about_to_send(state, write)
            return write
        if blocked and now.phase is not Phase.QUEUED:
            raise _wrong_state(state, blocked[0])
        if blocked:
            raise StepAside(partial(self.boot, state))
        return None

    async def next_removal(self, state: Document) -> Step:
        self._check_ours(state)
        if self.twin:
            return self._terminate(self.twin)
        return self._shutdown.first_step(self, state) or self._terminate(state)

    async def ready(self, state: Document) -> Document:
        spec = self.spec
        if self.power.deferred:
            raise self.power.deferred
        if any(nic.security_groups for nic in spec._nics[0]):
            nic_groups.warn_if_unenforced(state)
        by_default = spec.power is None and spec._could_create and not self.is_unreleased(state)
        return await self.boot(state) if spec.power == "on" or by_default else state

    async def boot(self, state: Document) -> Document:
        patience = Patience()

        def judge(vm: Document | None) -> str | None:
            if vm is None:
                return patience.while_unseen(f"VM {state.id}")
            now = status(vm)
            if now.phase is not Phase.QUEUED:
                self.session.admission.leave(self.op)
            # Only for a while can a hold be a follower's old news.
            limit = READ_LAG if self.is_unreleased(vm) else _UNKNOWN_FOR * (now.name == "UNKNOWN")
            lasted = patience.seconds_in(now.name)
            if now.phase in (Phase.FAILED, Phase.GONE) or 0 < limit <= lasted:
                raise self.failed(vm)
            if now.phase is not Phase.STABLE or limit:
                return summary(vm)
            # Without `power`, a VM that is found off is left so. One that we saw booting is not.
            if now.name != "RUNNING" and vm is not state:
                raise self.failed(vm)
            return None

        try:
            if judge(state) is None:
                return state
            watcher, what = self.session.watcher, f"VM {state.id} to run"
            seen = await watcher.until(self.op, VM, state, judge, what=what, states_only=True)
        except OperationFailed as error:
            await self._name_failed_images(state, error)
            raise
        return seen or state

    async def _name_failed_images(self, vm: Document | None, error: OperationFailed) -> None:
        if vm and error.code == "CLONING_FAILURE":
            ids = vm.numbers("TEMPLATE/DISK/IMAGE_ID")
            error.message += await unusable_images.account(self.session, self.op, ids)

    def _check_ours(self, vm: Document) -> None:
        if self.spec.name and not (self.is_ours(vm) or self.options.adopt):
            raise not_ours(f"VM {vm.id}")

    async def _change_vm_group(self, vm: Document) -> Write | None:
        stored = vm.vector("TEMPLATE/VMGROUP")
        have = {key: stored[key] for key in ("VMGROUP_ID", "ROLE") if key in stored}
        if self.spec.vm_group is REMOVE and have:
            changes = [Change("vm_group", have, None)]
            return self.step("leave its VM group", "vmgroupdel", vm.id, changes=changes)
        if self.spec.role is None or (want := await membership(self)) == have:
            return None
        if have:
            # Its host may not suit the new role, and it would then be left in neither.
            return immutable("vm_group", have, want)
        params, changes = (int(want["VMGROUP_ID"]), want["ROLE"]), [Change("vm_group", None, want)]
        return self.step("join a VM group", "vmgroupadd", vm.id, *params, changes=changes)

    def _terminate(self, vm: Document) -> Write:
        name = f"remove the held twin {vm.id}" if vm is self.twin else "terminate"
        write = self.step(name, "action", "terminate-hard", vm.id)
        return self.awaited(vm, write, lambda seen: status(seen).phase is Phase.GONE)


def _wrong_state(vm: Document, write: Write) -> OperationFailed:
    what = write.fields[0] if write.fields else "its context"
    return OperationFailed(
        f"{what} cannot change in state {summary(vm)}. It can in {', '.join(write.states[:5])}",
        code=status(vm).name,
    )
