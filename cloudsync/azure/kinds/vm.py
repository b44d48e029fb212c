"""Bringing a virtual machine to its spec."""

from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.adapter.engine import LATE_LANDING, LookAgain, Step, write_path
from cloudsync.adapter.errors import (
    CloudsyncError,
    Failure,
    NotFound,
    OperationFailed,
    Verdict,
    not_ours,
)
from cloudsync.adapter.specs import Change, bears, unwrap
from cloudsync.azure.documents import Body, dig, provisioning_state, zone_of
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds import vm_details, vm_disks, vm_guest
from cloudsync.azure.kinds.draft import Draft, folded, unordered
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.vm_details import INTERFACES, SIZE, Power, power_of
from cloudsync.azure.kinds.vm_disks import DATA_DISKS, OS_DISK, Wish
from cloudsync.azure.kinds.vm_removal import Removal
from cloudsync.azure.kinds.vm_spec import VirtualMachine, VirtualMachineResult
from cloudsync.azure.kinds.writing import Writer, at_most_once
from cloudsync.azure.marks import mark_of, mark_on

_ACTIONS = {"on": "start", "off": "powerOff", "deallocated": "deallocate"}
_POWER_LAG = 60


class Vm(ArmResource[VirtualMachine, VirtualMachineResult]):
    model = "VirtualMachine"
    # A PUT would need the right to join each NIC, and must not alter what only a create may set.
    patches = ("tags", SIZE, OS_DISK, DATA_DISKS)
    listed_in_full = False
    made_in_seconds = False

    _only_power: Power | None = None
    _was_on = False
    _deferred: CloudsyncError | None = None
    _removal: Removal | None = None

    @property
    def mark(self) -> str:
        return mark_of(self.id, self.options.stack)

    def references(self) -> Iterable[Any]:
        disks = unwrap(self.spec.data_disks or ())[0]
        return [*(self.spec.nics or ()), *(each.disk for each in disks)]

    async def read(self) -> Body | None:
        return await vm_details.read_with_power(self.session, self.op, self.id)

    async def observe(self) -> Body | None:
        return (state := await self.read()) and await self.ready(state)

    async def ready(self, state: Body) -> Body:
        return (await vm_details.with_addresses(self.session, self.op, [state]))[0]

    async def results(self, bodies: Sequence[Body]) -> Sequence[VirtualMachineResult]:
        powered = await vm_details.with_power(self.session, self.op, bodies)
        return await super().results(
            await vm_details.with_addresses(self.session, self.op, powered)
        )

    def edit(self, draft: Draft) -> None:
        spec = self.spec
        draft.require(image=spec.image, size=spec.size, nics=spec.nics)
        if draft.creating:
            self._edit_new(draft)
        elif spec.nics:
            ids = tuple(map(draft.id_of, spec.nics))
            draft.differs("nics", vm_details.interfaces_of(draft.body), ids, _as_nics, fixed=True)
        if spec.size and folded(spec.size) != folded(size := draft.get(SIZE)):
            restarts = not draft.creating and self._stays_on(draft.body)
            draft.note("size", size, spec.size, "restart" if restarts else None)
            draft.changes += vm_disks.lost_by(draft.body, "a new size")
            draft.put(SIZE, spec.size)
        draft.zone(spec.zone)
        vm_disks.edit_data_disks(draft, spec.data_disks)
        vm_details.drop_views(draft)

    async def next_write(self, state: Body | None) -> Step | None:
        if self._only_power:
            return self._power_step(self._ours(state), self._only_power)
        if self._deferred:
            if start := self._power_step(self._ours(state), "on"):
                return start
            raise self._deferred
        steps = await self._steps(state)
        self.options.permit(change for step in steps for change in step.changes)
        return next(iter(steps), None)

    async def differences(self, state: Body | None) -> Sequence[Change]:
        changes = [change for step in await self._steps(state) for change in step.changes]
        return [each for each in changes if each.field != "power" or self.spec.power]

    async def next_removal(self, state: Body) -> Step:
        self._removal, ours = self._removal or Removal(self), bears(mark_on(state), self.mark)
        if not (ours or self.options.adopt or self.spec.id):
            raise not_ours("a VM")
        delete = await super().next_removal(self._ours(state))
        # We tell each disk that we make to go with its VM. If one is to stay, someone chose that.
        return self._removal.next_step(state, delete, ours=ours, collect=not ours)

    async def switch(self, power: Power) -> VirtualMachineResult:
        """Of the spec, only the identity counts."""
        self._only_power, self.may_interrupt = power, power != "on"
        return await write_path.ensure(self.session, self.op, self)

    async def restart(self, *, idempotent: bool) -> VirtualMachineResult:
        async def choose(state: Body | None) -> Step:
            if (power := power_of(self._ours(state))) in ("off", "deallocated"):
                raise OperationFailed(f"it is {power}, so it cannot restart: start it")
            return Step("restart", send, repeatable=idempotent)

        async def send() -> None:
            with nullcontext() if idempotent else at_most_once(self.op):
                await self.writer.send("POST", below="restart")

        state = await write_path.perform(self.session, self.op, self, choose)
        return self.result(await self.ready(self._ours(state)))

    def describe(self, body: Body) -> VirtualMachineResult:
        private, public = getattr(body, "private", ()), getattr(body, "public", ())
        os = dig(body, f"{OS_DISK}.osType")
        slots = vm_disks.data_disks(body)
        return VirtualMachineResult(
            **basics(body),
            size=dig(body, SIZE),
            zone=zone_of(body),
            os=os and os.lower(),
            username=dig(body, "properties.osProfile.adminUsername"),
            hostname=dig(body, "properties.osProfile.computerName"),
            power=power_of(body),
            provisioning_state=provisioning_state(body),
            nics=vm_details.interfaces_of(body),
            os_disk=dig(body, f"{OS_DISK}.managedDisk.id"),
            data_disks={lun: dig(slot, "managedDisk.id") for lun, slot in slots.items()},
            address=getattr(body, "primary", None),
            public_address=next(iter(public), None),
            addresses=tuple(dict.fromkeys((*private, *public))),
        )

    async def _steps(self, state: Body | None) -> list[Step]:
        """All that is left to do, in order."""
        update = self.step_to(self.draft(state and self._ours(state)), state)
        if state is None:
            return [update] if update else []
        growths = await self._growths(state)
        wanted = self.spec.power or ("on" if self._was_on else None)
        if any("os_disk_gb" in step.fields for step in growths):
            self._was_on |= power_of(state) == "on"
            wanted = "deallocated"
        # Stopping comes first, so that it spares a restart, and works on a VM that has failed.
        power = wanted and self._power_step(state, wanted)
        if power and self.spec.power == "deallocated":
            lost = vm_disks.lost_by(state, "a deallocation")
            power = replace(power, changes=[*power.changes, *lost])
        steps = [update, *growths, power] if wanted == "on" else [power, update, *growths]
        return list(filter(None, steps))

    async def _growths(self, state: Body) -> list[Step]:
        slots, steps = vm_disks.data_disks(state), []
        wishes = [(dig(state, OS_DISK), self._os_disk)]
        for disk in unwrap(self.spec.data_disks or ())[0]:
            field = f"data_disks.{disk.lun}"
            wish = Wish(f"{field}.size_gb", disk.size_gb, f"{field}.sku", disk.sku)
            wishes.append((slots.get(disk.lun), wish))
        for slot, wish in wishes:
            for id, change in await vm_disks.compare(self.session, self.op, slot, wish):
                if change.field == "os_disk_gb" and not change.needs and self._stays_on(state):
                    change = replace(change, needs="restart")
                steps.append(Step("grow a disk", partial(self._grow, id, change.after), [change]))
        return steps

    def _power_step(self, state: Body, wanted: Power) -> Step | None:
        power = power_of(state)
        if power == wanted or (power, wanted) == ("deallocated", "off"):
            return None
        send = partial(self.writer.send, "POST", below=_ACTIONS[wanted])
        return Step(
            _ACTIONS[wanted],
            send,
            [Change("power", power, wanted)],
            shows_within=_POWER_LAG,
            look_for=LATE_LANDING,
            attempts=1,
        )

    def _edit_new(self, draft: Draft) -> None:
        spec = self.spec
        draft.note("image", None, spec.image)
        image = vm_guest.image_reference(str(spec.image))
        draft.put("properties.storageProfile.imageReference", image)
        host, user = spec.hostname or vm_guest.host_name(self.id.name), spec.username or "azureuser"
        draft.put(
            "properties.osProfile",
            vm_guest.os_profile(host, user, spec.password, spec.ssh_keys or (), spec.cloud_init),
        )
        draft.links("nics", INTERFACES, spec.nics)
        for position, link in enumerate(draft.get(INTERFACES)):
            link["properties"] = {"primary": position == 0}
        vm_disks.edit_own(os_disk := draft.nested(None, ""), "FromImage", self._os_disk)
        draft.put(OS_DISK, os_disk.body)

    @property
    def _os_disk(self) -> Wish:
        return Wish("os_disk_gb", self.spec.os_disk_gb, "os_disk_sku", self.spec.os_disk_sku)

    def _stays_on(self, state: Body) -> bool:
        return vm_details.may_be_running(state) and self.spec.power in (None, "on")

    def _ours(self, state: Body | None) -> Body:
        if state is None:
            raise NotFound("it does not exist")
        if self.spec.image and not (self.options.adopt or bears(mark_on(state), self.mark)):
            raise not_ours("a VM")
        return state

    async def _grow(self, disk: ArmId, size_gb: int) -> None:
        body = {"properties": {"diskSizeGB": size_gb}}
        try:
            await Writer(self.session, self.op, disk).send("PATCH", body)
        except Failure as failure:
            if not (self._was_on and failure.verdict is Verdict.FATAL):
                raise
            self._deferred = failure.error  # We took it down for this, so start it before we fail.
            raise LookAgain from None


def _as_nics(ids: Sequence[str]) -> tuple[frozenset[str], frozenset[str]]:
    return unordered(ids[:1]), unordered(ids)
