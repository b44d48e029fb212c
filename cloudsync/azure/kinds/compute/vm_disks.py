"""A VM's disks. Those that it makes for itself go with it, and those that it is given stay."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, Strict, model_validator

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import (
    At,
    Change,
    Count,
    Exactly,
    FrozenMapping,
    Name,
    folded,
    token_of,
    unwrap,
)
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.compute.disk import (
    DEFAULT_SKU,
    DISK_SIZE,
    GENERATED_NAME,
    PREMIUM_V2,
    ULTRA,
    DiskReference,
    ManagedDisk,
    cannot_convert,
    shrinks,
)
from cloudsync.azure.kinds.compute.options import CACHING, Caching
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.extra import AzurePart
from cloudsync.azure.kinds.properties import Link, Property, Word, edit_properties
from cloudsync.azure.kinds.tags import KEEPING, OWN_DISKS, put_tag, tag_on
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import Body, dig

OS_DISK = "properties.storageProfile.osDisk"
DATA_DISKS = "properties.storageProfile.dataDisks"
SLOT_SKU = "managedDisk.storageAccountType"
NO_DISKS = "-"

_TOKEN = 4
"""So that 64 disks fit in one tag."""
_UNCACHED_SKUS = (ULTRA, PREMIUM_V2)
_LARGEST_CACHED_GB = 4095


class DataDisk(AzurePart):
    """The disk at one LUN of a VM: a new one of `size_gb`, or an existing `disk`.

    For another `sku`, `caching`, `lun` or `disk`, the VM is deallocated and started again. To
    change a disk that the VM was given, change its `ManagedDisk`. A VM that is created with an
    `UltraSSD_LRS` data disk of its own is enabled for Ultra disks.
    """

    _known_by = "lun"
    _also_at = FrozenMapping(lun=("lun",), size_gb=("diskSizeGB",), sku=(SLOT_SKU,))

    lun: Annotated[int, Strict(), Field(ge=0, le=63)]
    """Its place on the VM, from 0 to 63, by which it is matched."""
    size_gb: Annotated[Count | None, At(immutable=shrinks)] = None
    """The size in GiB of a disk that the VM makes, and that goes with it. It can only grow."""
    sku: Annotated[Name | None, At(immutable=cannot_convert)] = None
    """`"StandardSSD_LRS"` by default."""
    disk: Annotated[DiskReference | None, Link("managedDisk")] = None
    """An existing managed disk, which outlives the VM. For a change the VM is deallocated."""
    caching: Annotated[Caching | None, Word("caching", spelt=CACHING)] = None
    """The host's cache. Azure chooses by default. For a change the VM is deallocated."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.disk and (self.size_gb or self.sku):
            raise ValueError("size_gb= and sku= of an existing disk belong in its ManagedDisk")
        return self


def by_lun(disks: Any) -> Any:
    """A result maps LUNs to disks' ids, and a spec takes that mapping back."""
    members, exactly = unwrap(disks)
    if not (isinstance(members, Mapping) and all(type(lun) is int for lun in members)):
        return disks
    members = [{"lun": lun, "disk": disk} for lun, disk in members.items()]
    return Exactly(members) if exactly else members


@dataclass(frozen=True)
class DiskFields:
    """The size and SKU that a spec asks of one of its VM's disks."""

    size_field: str
    size_gb: int | None
    sku_field: str
    sku: str | None


def edit_own(draft: Draft, source: str, asked: DiskFields) -> None:
    """A disk that the VM is about to make."""
    draft.default("createOption", source)
    draft.default("deleteOption", "Delete")
    Property("diskSizeGB").edit(draft, asked.size_field, asked.size_gb)
    usual = "Standard_LRS" if is_ephemeral(draft.body) else DEFAULT_SKU
    Property(SLOT_SKU, default=usual).edit(draft, asked.sku_field, asked.sku)


def edit_data_disks(
    draft: Draft, wanted: Sequence[DataDisk] | Exactly[Sequence[DataDisk]] | None
) -> None:
    specs, exactly = unwrap(wanted or ())
    slots, changes_before = data_disks(draft.body), len(draft.changes)
    luns = {folded(dig(slot, "managedDisk.id")): lun for lun, slot in slots.items()}
    for lun in sorted(slots.keys() - {spec.lun for spec in specs}):
        if exactly or str(lun) in draft.dropped("data_disks"):
            draft.note(f"data_disks.{lun}", slots.pop(lun).get("name", lun), None)
    # A disk that takes another's LUN, or moves to another, is first taken out of the way.
    for spec in (each for each in specs if each.disk):
        id, field = draft.id_of(spec.disk), f"data_disks.{spec.lun}"
        if (old := luns.get(folded(id), spec.lun)) != spec.lun:
            draft.note(f"{field}.lun", old, spec.lun, "restart")
            slots.pop(old, None)
        if (held := dig(slots.get(spec.lun), "managedDisk.id")) and folded(held) != folded(id):
            draft.note(f"{field}.disk", held, id, "restart")
            del slots[spec.lun]
    for spec in specs:
        slot = draft.nested(slots.get(spec.lun), f"data_disks.{spec.lun}.")
        slot.require(spec, size_gb=spec.size_gb or spec.disk)
        slot.default("lun", spec.lun)
        edit_properties(slot, spec)
        if not slot.creating:
            draft.demand(f"data_disks.{spec.lun}.caching", "restart")
        if slot.creating and not spec.disk:
            edit_own(slot, "Empty", DiskFields("size_gb", spec.size_gb, "sku", spec.sku))
            # Azure documents a default of `ReadOnly` for premium disks, which these cannot have.
            if folded(spec.sku) in _UNCACHED_SKUS or (spec.size_gb or 0) > _LARGEST_CACHED_GB:
                slot.default("caching", "None")
            allow_sku(draft, spec.sku)
        slot.default("createOption", "Attach")
        slot.default("deleteOption", "Detach")
        slots[spec.lun] = slot.body
    if len(draft.changes) > changes_before:
        draft.put(DATA_DISKS, list(slots.values()))


def allow_sku(vm: Draft, sku: str | None) -> None:
    if folded(sku) == ULTRA:
        vm.default("properties.additionalCapabilities.ultraSSDEnabled", True)


def not_in_the_way(old: Body, new: Body) -> list[Body] | None:
    """The data disks that may stay attached for `new` to be written. `None` if all may."""
    ids = {lun: folded(dig(slot, "managedDisk.id")) for lun, slot in data_disks(new).items()}
    slots = {folded(dig(s, "managedDisk.id")): s for s in data_disks(old).values()}
    staying = [
        slot
        for id, slot in slots.items()
        if ids.get(slot["lun"]) == id or not (slot["lun"] in ids or id in ids.values())
    ]
    return staying if len(staying) < len(slots) else None


def data_disks(vm: Body) -> dict[int, Body]:
    return {slot["lun"]: slot for slot in dig(vm, DATA_DISKS) or ()}


def as_declared(vm: Body) -> tuple[DataDisk, ...]:
    """A disk that the VM made and that is set to outlive it counts as one that it was given."""
    disks = []
    for lun, slot in sorted(data_disks(vm).items()):
        id, caching = dig(slot, "managedDisk.id"), Word("caching", spelt=CACHING).decode(slot)
        if id and not goes_with(vm, slot):
            source = {"disk": id}
        else:
            source = {"size_gb": slot.get("diskSizeGB") or None, "sku": dig(slot, SLOT_SKU)}
        # Not validated: a read must not fail on what Azure has come to allow.
        disks.append(DataDisk.model_construct(lun=lun, caching=caching, **source))
    return tuple(disks)


def is_ephemeral(slot: Body | None) -> bool:
    return dig(slot, "diffDiskSettings") is not None


def lost_by(vm: Body, cause: str) -> list[Change]:
    """An ephemeral OS disk lives on the VM's host, and is lost whenever the VM leaves that.

    From Microsoft's page "Ephemeral OS disks for Azure VMs".
    """
    lost = Change("os_disk", f"ephemeral, so {cause} wipes it", None, needs="data loss")
    return [lost] if is_ephemeral(dig(vm, OS_DISK)) else []


def set_delete_options(draft: Draft, *, ours: bool, collect: bool) -> None:
    """Keep a delete of the VM from taking what it was given.

    `createOption` alone proves nothing: it stays `FromImage` when an OS disk is swapped.

    Args:
        collect: Also take the disks that it made and is set to leave, as is Azure's default.
    """
    os_disk, vm = draft.get(OS_DISK), draft.body
    for slot in filter(None, [os_disk, *data_disks(vm).values()]):
        name, option = folded(slot.get("name")), slot.get("deleteOption") or "Detach"
        generated = GENERATED_NAME.search(name)
        if is_ephemeral(slot):
            continue
        if _is_named(vm, KEEPING, slot):
            wanted = "Delete"
        elif _is_named(vm, OWN_DISKS, slot):
            wanted = option
        elif was_given(vm, slot) or (ours and slot is os_disk and not generated):
            wanted = "Detach"
        else:
            made_by_it = generated and name[: generated.start()] == vm["name"].lower()
            wanted = "Delete" if collect and made_by_it else option
        if dig(slot, "managedDisk.id") and draft.differs(name, option, wanted, At(compare=folded)):
            slot["deleteOption"] = wanted


def claim(vm: Body, luns: Iterable[int]) -> None:
    """Make its OS disk, and the disks that it made at these LUNs, go with it."""
    slots = (data_disks(vm).get(lun) for lun in luns)
    own = [dig(vm, OS_DISK), *(slot for slot in slots if slot and not was_given(vm, slot))]
    own = [slot for slot in own if dig(slot, "managedDisk.id") and not is_ephemeral(slot)]
    for slot in own:
        slot["deleteOption"] = "Delete"
    put_tag(vm, OWN_DISKS, tokens_of(own) or None)


def note_named(vm: Body, id: ArmId, names: Iterable[str]) -> None:
    """Of the disks that a create makes. Each would otherwise pass for one that was swapped in."""
    ids = (id.resource_group.child(ManagedDisk._type, name) for name in names)
    named = tokens_of({"managedDisk": {"id": str(each)}} for each in ids)
    put_tag(vm, OWN_DISKS, (tag_on(vm, OWN_DISKS) or "") + named or None)


def refuse_namesake(old: Body, name: object) -> None:
    """`old` is the OS disk of a VM that is about to be replaced, as it is set to go or stay."""
    goes = folded(old.get("deleteOption")) == "delete" or is_ephemeral(old)
    if name and folded(name) == folded(old.get("name")) and not goes:
        raise InvalidSpec(f"its OS disk {name} is set to stay, so the new one needs another name")


def spare(vm: Body, kept: Iterable[int], lost: Iterable[int]) -> None:
    """Set all data disks but the `lost` to outlive it, and note which of `kept` would not have."""
    slots = data_disks(vm)
    put_tag(vm, KEEPING, tokens_of(slots[n] for n in kept if goes_with(vm, slots[n])) or NO_DISKS)
    for lun in slots.keys() - set(lost):
        slots[lun]["deleteOption"] = "Detach"


def stop_sparing(vm: Body) -> None:
    for slot in data_disks(vm).values():
        if _is_named(vm, KEEPING, slot):
            slot["deleteOption"] = "Delete"
    put_tag(vm, KEEPING, None)


def is_own(vm: Body, slot: Body) -> bool:
    return _is_named(vm, OWN_DISKS, slot)


def was_given(vm: Body, slot: Body) -> bool:
    return folded(slot.get("createOption")) == "attach" and not _is_named(vm, OWN_DISKS, slot)


def goes_with(vm: Body, slot: Body) -> bool:
    is_set_to = folded(slot.get("deleteOption")) == "delete" and not was_given(vm, slot)
    return is_set_to or _is_named(vm, KEEPING, slot)


def tokens_of(slots: Iterable[Body]) -> str:
    return "".join(sorted(token_of(folded(dig(s, "managedDisk.id")))[:_TOKEN] for s in slots))


def _is_named(vm: Body, tag: str, slot: Body) -> bool:
    text = tag_on(vm, tag) or ""
    return tokens_of([slot]) in (text[n : n + _TOKEN] for n in range(0, len(text), _TOKEN))


def can_become(disk: Body, size_gb: int | None, sku: str | None, *, is_given: bool) -> bool:
    """A VM's spec changes only the disks that the VM made."""
    size, own = dig(disk, DISK_SIZE), dig(disk, "sku.name")
    resized, converted = size_gb not in (None, size), sku and folded(sku) != folded(own)
    if is_given:
        return not (resized or converted)
    return not (shrinks(size, size_gb) or (converted and cannot_convert(own, sku)))


async def compare(
    session: AzureSession, op: Operation, vm: Body, slot: Body | None, asked: DiskFields
) -> list[tuple[ArmId, Change]]:
    """How an existing disk differs. It grows through its own URL, and not through its VM's."""
    if not (slot and dig(slot, "managedDisk.id") and (asked.size_gb or asked.sku)):
        return []
    id = ArmId.parse(slot["managedDisk"]["id"])
    size, sku = slot.get("diskSizeGB"), dig(slot, SLOT_SKU)
    # A deallocated VM shows neither, and a running one may not show a new size yet.
    if asked.size_gb not in (None, size) or (asked.sku and folded(asked.sku) != folded(sku)):
        disk = await session.wire.read(op, session.wire.url_of(id))
        size, sku = dig(disk, DISK_SIZE), dig(disk, "sku.name")
    sizing = At(immutable=is_ephemeral(slot) or shrinks)
    resize = size and sizing.change(asked.size_field, size, asked.size_gb)
    is_given = "lun" in slot and was_given(vm, slot)  # The spec is about a disk that the VM makes.
    if resize and is_given:
        field, new = f"data_disks.{slot['lun']}.disk", f"a new disk of {asked.size_gb} GiB"
        resize = Change(field, str(id), new, needs="replacement")
    converting = At(immutable=is_given or is_ephemeral(slot) or cannot_convert, compare=folded)
    new_sku = sku and converting.change(asked.sku_field, sku, asked.sku)
    return [(id, change) for change in (resize, new_sku) if change]
