"""Attaching, growing and detaching the disks and NICs of a VM."""

from collections.abc import Callable

from cloudsync.adapter.specs import Change
from cloudsync.opennebula import templates
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import nic_groups
from cloudsync.opennebula.kinds.devices import Device, Disk, Nic
from cloudsync.opennebula.kinds.disk_targets import free_target
from cloudsync.opennebula.kinds.machine import number_in
from cloudsync.opennebula.kinds.pairing import groups_on, pair, refuse_guesses
from cloudsync.opennebula.kinds.resource import ONLY_ONCE
from cloudsync.opennebula.kinds.spec import key_of
from cloudsync.opennebula.kinds.unusable_images import refusal_of
from cloudsync.opennebula.kinds.vm_base import VmBase
from cloudsync.opennebula.kinds.vm_power import PowerPlan
from cloudsync.opennebula.kinds.writes import Write, immutable
from cloudsync.opennebula.object_types import OPEN_GROUP
from cloudsync.opennebula.templates import INTERNAL, Vector

_PLUGGABLE = ("RUNNING", "POWEROFF")
_REQUEST = f"{INTERNAL}REQUEST"
"""In a NIC that we attached. Two with the same come from one request that landed twice."""


async def plan(resource: VmBase, power: PowerPlan, vm: Document) -> list[Write | None]:
    """Detaches go last: oned gives a free id to the next device, where a late one would hit it."""
    closing = nic_groups.close_new(resource, vm)
    # Until that is done, the NICs do not yet have the groups that tell them apart.
    return [*await _disks(resource, vm), *(closing or await _nics(resource, power, vm))]


async def _disks(resource: VmBase, vm: Document) -> list[Write]:
    (wanted, exactly), present = resource.spec._disks, vm.vectors("TEMPLATE/DISK")
    kin = [await each._with_its_source(resource, present) for each in wanted]
    wishes = [await x._wish(resource, its.__contains__) for x, its in zip(wanted, kin, strict=True)]
    pairs = pair(wishes, present)
    refuse_guesses(
        wishes, present, pairs, drops_the_rest=lambda at: exactly and not _is_system(at, present)
    )
    writes: list[Write] = []
    for position, disk in enumerate(wanted):
        if position in pairs:
            writes += _change_disk(resource, vm, disk, present[pairs[position]], kin[position])
        else:
            writes.append(await _attach_disk(resource, vm, disk, position))
    for at, unwanted in enumerate(present):
        if exactly and at not in pairs.values():
            field, image = f"disks.{unwanted.get('TARGET')}", unwanted.get("IMAGE", "empty")
            if _is_system(at, present):
                writes.append(immutable(field, image, None))
                continue
            is_lost = unwanted.get("PERSISTENT") != "YES" and unwanted.get("READONLY") != "YES"
            what = unwanted.get("IMAGE") or f"{_size(unwanted)} MiB"
            change = Change(field, what, None, needs="data loss" if is_lost else None)
            writes.append(_detach(resource, vm, Disk, unwanted, change))
    return writes


def _is_system(at: int, disks: list[Vector]) -> bool:
    """The first is as a rule the system's, and unless it is persistent it ends with the VM."""
    return at == 0 and disks[0].get("PERSISTENT") != "YES"


def _change_disk(
    resource: VmBase, vm: Document, disk: Disk, have: Vector, kin: list[Vector]
) -> list[Write]:
    field, size = f"disks.{have.get('TARGET')}", _size(have)
    if disk.image is not None and have not in kin:
        return [immutable(f"{field}.image", have.get("IMAGE"), key_of(disk.image))]
    if disk.target not in (None, have.get("TARGET")):
        return [immutable(f"{field}.target", have.get("TARGET"), disk.target)]
    if disk.size_mb is None or disk.size_mb == size:
        return []
    if disk.size_mb < size:
        return [immutable(f"{field}.size_mb", size, disk.size_mb)]
    write = resource.step(
        "grow disk",
        "diskresize",
        *(vm.id, int(have["DISK_ID"]), str(disk.size_mb)),
        changes=[Change(f"{field}.size_mb", size, disk.size_mb)],
        states=(*_PLUGGABLE, "UNDEPLOYED"),
    )
    grown = _any("DISK", lambda x: x["DISK_ID"] == have["DISK_ID"] and _size(x) == disk.size_mb)
    return [resource.awaited(vm, write, grown)]


async def _attach_disk(resource: VmBase, vm: Document, disk: Disk, position: int) -> Write:
    """oned refuses a second disk at one target, so naming one makes the request safe to repeat."""
    image = await disk._find_source(resource)
    vector = await disk._vector(resource, image, {})
    target = vector.setdefault("TARGET", free_target(vm, image))
    write = resource.step(
        f"attach disk {position + 1}",
        "attach",
        *(vm.id, templates.write({"DISK": [vector]})),
        changes=[Change(disk._label(), None, image.name if image else "empty")],
        states=_PLUGGABLE,
        refusal=refusal_of(image),
    )
    return resource.awaited(vm, write, _any("DISK", lambda x: x.get("TARGET") == target))


async def _nics(resource: VmBase, power: PowerPlan, vm: Document) -> list[Write | None]:
    if resource.spec.nics is None:
        return []
    (wanted, exactly), every = resource.spec._nics, vm.vectors("TEMPLATE/NIC")
    requests = [each.get(_REQUEST) for each in every]
    twins = [x for at, x in enumerate(every) if requests[at] and requests[at] in requests[:at]]
    present = [each for each in every if each not in twins]
    wishes = [
        await nic._wish(resource, (await nic._with_its_source(resource, present)).__contains__)
        for nic in wanted
    ]
    pairs = pair(wishes, present)
    refuse_guesses(wishes, present, pairs, drops_the_rest=lambda _: exactly)
    writes: list[Write | None] = []
    for position, nic in enumerate(wanted):
        if position not in pairs:
            writes += await _attach_nic(resource, power, vm, nic, position)
            continue
        have = present[pairs[position]]
        writes += [
            immutable(f"{nic._label()}.{field}", have.get(key), want)
            for field, key in nic._keys.items()
            if (want := getattr(nic, field)) not in (None, have.get(key))
        ]
        if groups := wishes[position].groups:
            writes += await nic_groups.regroup(resource, vm, have, groups)
    left_out = [x for at, x in enumerate(present) if exactly and at not in pairs.values()]
    for unwanted in left_out + twins:
        name = unwanted.get("IP") or unwanted.get("MAC")
        change = Change(f"nics.{name}", unwanted.get("NETWORK"), None)
        writes.append(_detach(resource, vm, Nic, unwanted, change))
    return writes


async def _attach_nic(
    resource: VmBase, power: PowerPlan, vm: Document, nic: Nic, position: int
) -> list[Write | None]:
    network = await nic._find_source(resource)
    vector = await nic._vector(resource, network, {})
    next_id = max(vm.numbers("TEMPLATE/NIC/NIC_ID"), default=-1) + 1
    request = vector[_REQUEST] = f"{vector['NETWORK_ID']}:{next_id}:{nic.address or ''}"
    write = resource.step(
        f"attach NIC {position + 1}",
        "attachnic",
        *(vm.id, templates.write({"NIC": [vector]})),
        changes=[Change(nic._label(), None, nic.address or "next free address")],
        states=_PLUGGABLE,
        # An address can be leased only once.
        **({} if nic.address else ONLY_ONCE),
    )
    write = resource.awaited(vm, write, _any("NIC", lambda x: x.get(_REQUEST) == request))
    own = groups_on(vector)
    if not (own and network and OPEN_GROUP in nic_groups.given_by(network) - own):
        return [write]
    why = (
        f"{nic._label()} would have its network's security group {OPEN_GROUP}, which admits "
        "everything, until after it is attached. Take that group off the network, or pass "
        "allow_restart=True to attach the NIC while the VM is off"
    )
    return power.while_off(vm, write, why)


def _detach(
    resource: VmBase, vm: Document, kind: type[Device], have: Vector, change: Change
) -> Write:
    key, verb = f"{kind._section}_ID", "detach" if kind is Disk else "detachnic"
    params = vm.id, int(have[key])
    write = resource.step("detach", verb, *params, changes=[change], states=_PLUGGABLE)
    still_there = _any(kind._section, lambda each: each[key] == have[key])
    return resource.awaited(vm, write, lambda seen: not still_there(seen))


def _any(section: str, matches: Callable[[Vector], bool]) -> Callable[[Document], bool]:
    return lambda vm: any(map(matches, vm.vectors(f"TEMPLATE/{section}")))


def _size(disk: Vector) -> int:
    return int(number_in(disk.get("SIZE", "")) or 0)
