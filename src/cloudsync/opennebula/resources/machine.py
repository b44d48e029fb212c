"""What a VM and a template both describe, and how that combines with a stored template."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, Strict, model_validator

from cloudsync.core.errors import NotFound
from cloudsync.core.fields import Children, Count, Entries, Removable, distinct
from cloudsync.core.merging import REMOVE, Exactly, unwrap
from cloudsync.core.results import Change
from cloudsync.core.specs import secrets_in
from cloudsync.core.text import listing
from cloudsync.opennebula import literals
from cloudsync.opennebula.context import ContextValue
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import VM_GROUP
from cloudsync.opennebula.literals import Wanted
from cloudsync.opennebula.resources.devices import Device, Disk, Nic, is_source, pair
from cloudsync.opennebula.resources.draft import Draft
from cloudsync.opennebula.resources.resource import OwnedResource
from cloudsync.opennebula.resources.spec import ListedName, OwnedSpec, Stored, keys
from cloudsync.opennebula.resources.vm_group import VmGroupReference, roles_of
from cloudsync.opennebula.templates import Vector, first_vector, text_of, vectors

CAPACITY = {"cpu": "CPU", "vcpu": "VCPU", "memory_mb": "MEMORY"}
LIMITS = {"max_vcpu": "VCPU_MAX", "max_memory_mb": "MEMORY_MAX"}
# What `updateconf` takes in these sections. It ignores any other key without a word.
OS_KEYS = (
    *("ARCH", "MACHINE", "KERNEL", "INITRD", "BOOTLOADER", "BOOT", "KERNEL_CMD", "ROOT"),
    *("SD_DISK_BUS", "UUID", "FIRMWARE", "FIRMWARE_FORMAT"),
)
GRAPHICS_KEYS = ("TYPE", "LISTEN", "PASSWD", "KEYMAP", "COMMAND")


class Machine(OwnedSpec):
    _structured = (
        *(CAPACITY | LIMITS).values(),
        *("CONTEXT", "OS", "GRAPHICS", "DISK", "NIC", "VMGROUP"),
    )
    _shorthands: ClassVar = {"labels": "LABELS", "requirements": "SCHED_REQUIREMENTS"}

    cpu: Annotated[float, Strict(), Field(ge=0.01, allow_inf_nan=False)] | None = None
    """Its share of the host's CPUs. A new one's is `vcpu` by default."""
    vcpu: Count | None = None
    memory_mb: Count | None = None
    max_vcpu: Count | None = None
    """How far it can grow while it runs. Immutable on a VM."""
    max_memory_mb: Count | None = None
    """How far it can grow while it runs. Immutable on a VM."""
    context: (
        Annotated[Entries[ContextValue], keys(reserved=["DISK_ID"]), AfterValidator(literals.check)]
        | None
    ) = None
    os: Annotated[Entries[Stored], keys(allowed=OS_KEYS)] | None = None
    """Such as `{"arch": "x86_64", "boot": "disk0"}`. A change applies from the next boot."""
    graphics: Annotated[Entries[Stored], keys(allowed=GRAPHICS_KEYS)] | None = None
    """Such as `{"type": "vnc", "listen": "0.0.0.0"}`. A change applies from the next boot."""
    requirements: Stored | None = None
    """Which hosts the scheduler may choose, such as `'CLUSTER_ID="100"'`. Any, if empty."""
    disks: Annotated[Children[Disk], distinct(lambda disk: disk.target)] | None = None
    nics: Annotated[Children[Nic], distinct(lambda nic: nic.address)] | None = None
    vm_group: Removable[VmGroupReference] | None = None
    role: ListedName | None = None
    """Its role in `vm_group`."""

    @model_validator(mode="after")
    def _check_machine(self) -> Self:
        if (self.vm_group is None or self.vm_group is REMOVE) != (self.role is None):
            raise ValueError("vm_group= and role= go together")
        for field in ("vcpu", "memory_mb"):
            if (getattr(self, field) or 0) > (getattr(self, f"max_{field}") or math.inf):
                raise ValueError(f"{field} is more than max_{field}")
        return self

    def _secrets(self) -> list[str]:
        return [*super()._secrets(), *secrets_in(literals.encode(self.context))]


def number_in(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number.is_integer() else number


def resized(spec: Machine, have: Mapping[str, str], fields: Mapping[str, str]) -> list[Change]:
    stored = {field: number_in(have.get(key, "")) for field, key in fields.items()}
    return [
        Change(field, old, new)
        for field, old in stored.items()
        if (new := getattr(spec, field)) and not math.isclose(old or 0, new, abs_tol=0.005)
    ]


async def sections_for(
    resource: OwnedResource[Any, Any], state: Document | None
) -> dict[str, Wanted]:
    """The spec's mappings under their sections' names, the context as it is to be stored."""
    spec, session, op = resource.spec, resource.session, resource.op
    context = literals.encode(spec.context)
    if "PASSWORD" in unwrap(context or {})[0]:
        admin = await session.is_admin(op)
        context = await session.passwords.compare(op, resource.kind, state, context, admin=admin)
    return {"CONTEXT": context, "OS": spec.os, "GRAPHICS": spec.graphics}


def same_setting(key: str, have: str, want: Any) -> bool:
    sent = literals.as_sent(key, want)
    return have.upper() == sent.upper() if key == "TYPE" else have == sent


async def overlay(resource: OwnedResource[Any, Any], draft: Draft, state: Document | None) -> None:
    """Lay the spec over a draft of a template. `state` is that template, if it is to be updated."""
    spec: Machine = resource.spec
    sizes = CAPACITY | LIMITS
    for change in resized(spec, {key: text_of(draft.before, key) for key in sizes.values()}, sizes):
        draft.put(sizes[change.field], [str(change.after)], change)
    if state is None and spec.vcpu and "CPU" not in draft.after:
        draft.put("CPU", [str(spec.vcpu)], Change("cpu", None, spec.vcpu))
    draft.set_text("requirements", "SCHED_REQUIREMENTS", spec.requirements)
    sections = await sections_for(resource, state)
    draft.after = literals.stage(draft.after, sections["CONTEXT"])
    for name, wanted in sections.items():
        draft.merge_section(name, wanted, same=_same_text if name == "CONTEXT" else same_setting)
    await _overlay_devices(resource, draft, Disk, spec.disks)
    await _overlay_devices(resource, draft, Nic, spec.nics)
    have = first_vector(draft.before, "VMGROUP")
    if spec.vm_group is REMOVE and have:
        draft.put("VMGROUP", [], Change("vm_group", have, None))
    elif spec.role and (want := await membership(resource)) != have:
        draft.put("VMGROUP", [want], Change("vm_group", have or None, want))


async def membership(resource: OwnedResource[Any, Any]) -> Vector:
    group, role = await resource.resolve(VM_GROUP, resource.spec.vm_group), resource.spec.role
    if role not in roles_of(group):
        known = listing(roles_of(group)) or "none"
        raise NotFound(f"VM group {group.id} has no role {role!r}. Its roles are: {known}")
    return {"VMGROUP_ID": str(group.id), "ROLE": role}


def _same_text(key: str, have: str, want: Any) -> bool:
    return have == literals.as_sent(key, want)


async def _overlay_devices(
    resource: OwnedResource[Any, Any],
    draft: Draft,
    kind: type[Device],
    devices: Sequence[Device] | Exactly[Sequence[Device]] | None,
) -> None:
    (wanted, exactly), key = unwrap(devices or ()), kind._source[0].upper()
    sources = [await device._find_source(resource) for device in wanted]
    present = vectors(draft.before, kind._section)

    def same_source(position: int, vector: Vector) -> bool:
        return (source := sources[position]) is not None and is_source(source, key, vector)

    pairs = pair(wanted, present, same_source)
    after = {at: each for at, each in enumerate(present) if not exactly or at in pairs.values()}
    for position, (device, source) in enumerate(zip(wanted, sources, strict=True)):
        at = pairs.get(position, len(present) + position)
        after[at] = await device._vector(resource, source, after.get(at, {}))
    if (merged := list(after.values())) != present:
        draft.put(kind._section, merged, Change(kind._field, present or None, merged))
