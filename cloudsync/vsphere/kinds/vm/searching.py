"""Finding a stack's VMs without reading all the others each time."""

from typing import Any

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.specs import as_it_is
from cloudsync.vsphere.kinds import marks
from cloudsync.vsphere.kinds.vm.origins import name_to_come
from cloudsync.vsphere.kinds.vm.state import CREATED
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.properties import Properties


def _marks_in_attributes(values: Any) -> tuple[str, ...]:
    texts = (str(getattr(each, "value", "")) for each in values)
    return tuple(text for text in texts if text.startswith("v1:"))


def _marks_in_extra_config(options: Any) -> tuple[str, ...]:
    return _marks_in_attributes(each for each in options if each.key == CREATED)


_WHERE_MARKS_ARE = {
    "config.extraConfig": _marks_in_extra_config,
    "customValue": _marks_in_attributes,
}
_KEPT = {"name": str, "parent": as_it_is, **_WHERE_MARKS_ARE}
"""VMware's own vm-operator also follows `config.extraConfig` through a container view."""


async def suspects(session: VSphereSession, op: Operation, stack: str) -> list[Ref]:
    """All of a stack's VMs, and perhaps others: only a read tells a mark from a copy of one."""

    def may_be_its(vm: Properties) -> bool:
        if vm.fault is not None or "name" not in vm:
            return True
        found = (mark for path in _WHERE_MARKS_ARE for mark in vm.get(path, ()))
        is_marked = any(marks.is_of_stack(mark, stack) for mark in found)
        return is_marked or bool(name_to_come(vm, stack))

    return await session.inventory.sifted_vms(op, _KEPT, may_be_its)
