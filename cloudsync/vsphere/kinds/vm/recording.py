"""A VM's mark and record: where they are written, and what they are compared with."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Home, Step
from cloudsync.adapter.errors import InvalidSpec, NotFound
from cloudsync.adapter.specs import unwrap
from cloudsync.vsphere.kinds import marks
from cloudsync.vsphere.kinds.attributes import Attribute
from cloudsync.vsphere.kinds.entity import EntityResource
from cloudsync.vsphere.kinds.vm import state as vm_state
from cloudsync.vsphere.kinds.vm import vapp
from cloudsync.vsphere.kinds.vm.disks import CREATE_ONLY
from cloudsync.vsphere.kinds.vm.files import Ownership, is_linked
from cloudsync.vsphere.kinds.vm.origins import name_to_come
from cloudsync.vsphere.kinds.vm.plan import VmPlanner
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult
from cloudsync.vsphere.kinds.vm.state import VmState
from cloudsync.vsphere.wire.names import unescape

_ROOM = 48_000
"""Under the 64 KB that older hosts allow one `guestinfo` value, the only such limit we know of."""


def marking(vm: VmState, mark: str) -> dict[str, str]:
    """The change to `extraConfig` that gives it this mark, as for where it is now."""
    place = vm.notes.place
    extra = {
        key: place + str(vm.extra[key]).removeprefix(vm.mark)
        for key in vm_state.WITH_MARK
        if vm.notes.get(key) is not None
    }
    if not vm.is_marked(vm_state.CREATED):
        extra |= Ownership(vm).first_notes() | {vm_state.OWN_NICS: ""}
    extra[vm_state.CREATED] = marks.moved(mark, place)
    extra[vm_state.INSTANCE] = vm.own.get(vm_state.INSTANCE_UUID) or ""
    return {key: value for key, value in extra.items() if value != vm.extra.get(key, "")}


class VmRecorder(VmPlanner, EntityResource[VmState, VirtualMachineResult]):
    _verdicts: dict[str, bool | None] | None = None
    """A brief read could not give them again."""
    _never_shown: Mapping[str, object] = {}

    def mark_on(self, state: VmState) -> str | None:
        return state.notes.owner

    def bears_our_mark(self, state: VmState) -> bool:
        stack = self.options.stack
        return marks.is_of_stack(state.notes.owner, stack) or bool(name_to_come(state.own, stack))

    def home(self, state: VmState | None) -> Home | None:
        if state is None:
            name = self.spec.name
            return Home(vm_state.mark(self.parent._moId, name)) if self.parent and name else None
        notes = state.notes
        if state.parent and (name := name_to_come(state.own, self.options.stack)):
            return Home(vm_state.mark(state.parent._moId, name), "retired")
        if notes.is_retired:
            return Home(notes.mark, "retired")
        return Home(notes.home, "moved" if notes.has_strayed else None)

    def could_create_vm(self) -> bool:
        return bool(self.spec.name and self.spec._origin)

    def record_on(self, state: VmState) -> str | None:
        return state.notes.record

    def room_for_record(self, state: VmState | None) -> int:
        is_small = self.spec.is_template or (state and _uses_attribute(state))
        return marks.ROOM_IN_ATTRIBUTE if is_small else _ROOM

    def record_step(self, state: VmState, text: str, *, claiming: bool) -> Step:
        claim = vm_state.mark((state.parent or state.ref)._moId, state.name, self.options.stack)
        return self._marking_step("write the record", state, claim if claiming else None, text)

    def _settling_step(self, vm: VmState) -> Step | None:
        """Once a spec names it where it is now, the mark follows."""
        if not (self.options.stack and vm.notes.has_strayed and self.bears_our_mark(vm)):
            return None
        return self._marking_step("mark its new place", vm, None, vm.notes.record or "")

    def _marking_step(self, what: str, vm: VmState, mark: str | None, record: str) -> Step:
        if not (mark or vm.notes.owner):  # A record of a password does not make it ours.
            return self.reconfigure(vm, what, {vm_state.RECORD: record and f"{vm.mark},{record}"})
        mark = marks.moved(mark or str(vm.notes.owner), vm.notes.place)
        if _uses_attribute(vm):
            attribute = Attribute(self.session, self.op, self.spec)
            return attribute.setting(what, vm.ref, marks.Stamp(mark, record))
        extra = {vm_state.RECORD: record and f"{vm.notes.place},{record}"}
        return self.reconfigure(vm, what, marking(vm, mark) | extra)

    def create_only_values(self) -> Mapping[str, object]:
        disks: Any = unwrap(self.spec.disks or ())[0]
        options = self.spec.ovf_options
        return {
            "ovf_options": options and options._lasting(),
            **{f"disks.{d.target}.{name}": getattr(d, name) for d in disks for name in CREATE_ONLY},
        }

    def write_only_values(self) -> Mapping[str, object]:
        return self._never_shown

    async def read(self) -> VmState | None:
        state = await super().read()
        if state and self.spec.vapp_properties and self.shape is not vm_state.BRIEF:
            config = state.own.get(vm_state.VAPP)
            self._never_shown = vapp.never_shown(self.spec.vapp_properties, config)
        return state

    async def was_created_with(self, field: str, state: VmState) -> bool | None:
        self._verdicts = self._verdicts or {}
        if field not in self._verdicts:
            self._settle_near(state.parent or state.own.get("runtime.host"))
            self._verdicts[field] = None
            with suppress(NotFound, InvalidSpec):  # What the spec names need not exist.
                self._verdicts[field] = await self._shows(field, state) or None
        return self._verdicts[field]

    async def _shows(self, field: str, vm: VmState) -> bool:
        """Whether it is seen to be as the spec says. Anything else may be a later change."""
        spec = self.spec
        if field == "template":
            if spec.template == vm.notes.get(vm_state.TEMPLATE):
                return True
            source = (vm.notes.get(vm_state.SOURCE) or "").partition("/")[0]
            # In a plan, a template that the stack is about to rename still has its former name.
            former = [was for new, was in self.options.moves if _is_the_same(new, spec.template)]
            for was in former:
                if getattr(await was._locate(self.session, self.op), "_moId", None) == source:
                    return True
            return bool(source) and (await self._source())._moId == source
        if field == "linked_clone":
            return any(map(is_linked, vm.disks.values())) == spec.linked_clone
        if field == "datastore":
            if spec.datastore == (have := Ownership(vm).home.datastore[1:]):
                return True
            find = self.session.inventory.find
            store = await find(self.op, vim.Datastore, "datastore", spec.datastore, self._near)
            return bool((await self.session.reader.values(self.op, store, "name"))["name"] == have)
        if field == "datastore_cluster":
            find, home = self.session.inventory.find, Ownership(vm).home.datastore[1:]
            pod = await find(
                self.op, vim.StoragePod, "datastore cluster", spec.datastore_cluster, self._near
            )
            store = await find(self.op, vim.Datastore, "datastore", unescape(home), self._near)
            return bool(
                (await self.session.reader.values(self.op, store, "parent"))["parent"] == pod
            )
        if field.startswith("disks."):
            _, target, name = field.split(".")
            disks, disk = self._hardware.disks, vm.disks.get(target)
            (wanted,) = (each for each in disks.wanted if each.target == target)
            return disk is None or await disks.has(name, wanted, disk)
        return False


def _is_the_same(spec: Any, template: Any) -> bool:
    if spec._type is not vim.VirtualMachine:
        return False
    return bool(
        template == spec.name if isinstance(template, str) else template._alone() == spec._alone()
    )


def _uses_attribute(vm: VmState) -> bool:
    return vm.is_template or vm.notes.stamp is not None
