"""Laying what a spec says of a machine over a stored template."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from cloudsync.adapter.errors import NotFound
from cloudsync.adapter.specs import REMOVE, Change, unwrap
from cloudsync.adapter.wire import listing
from cloudsync.opennebula import literals
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.devices import Device, Disk, Nic, is_source
from cloudsync.opennebula.kinds.disk_targets import with_targets
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.machine import CAPACITY, LIMITS, Machine, resized
from cloudsync.opennebula.kinds.pairing import pair, refuse_guesses
from cloudsync.opennebula.kinds.resource import OwnedResource
from cloudsync.opennebula.kinds.unusable_images import refusal_of
from cloudsync.opennebula.kinds.vm_group import roles_of
from cloudsync.opennebula.literals import Wanted
from cloudsync.opennebula.object_types import VM, VM_GROUP
from cloudsync.opennebula.templates import Vector, first_vector, text_of, vectors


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
    await _overlay_devices(resource, draft, Disk, *spec._disks)
    await _overlay_devices(resource, draft, Nic, *spec._nics)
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
    wanted: Sequence[Device],
    exactly: bool,
) -> None:
    key = kind._source[0].upper()
    sources = [await device._find_source(resource) for device in wanted]
    if kind is Disk and resource.kind is VM:
        for refusal in filter(None, map(refusal_of, sources)):
            raise refusal
    present = vectors(draft.before, kind._section)
    wishes = [
        await device._wish(resource, partial(is_source, source, key) if source else lambda _: False)
        for device, source in zip(wanted, sources, strict=True)
    ]
    by_target = any("TARGET" in wish.settings for wish in wishes)
    known_as = await with_targets(resource, draft.after) if by_target else present
    pairs = pair(wishes, known_as)
    # Nothing is lost by a choice between devices that are alike in all.
    if any(each != present[0] for each in present):
        refuse_guesses(wishes, known_as, pairs, drops_the_rest=lambda _: exactly)
    after = {at: each for at, each in enumerate(present) if not exactly or at in pairs.values()}
    for position, (device, source) in enumerate(zip(wanted, sources, strict=True)):
        at = pairs.get(position, len(present) + position)
        after[at] = await device._vector(resource, source, after.get(at, {}))
    if (merged := list(after.values())) != present:
        draft.put(kind._section, merged, Change(kind._field, present or None, merged))
