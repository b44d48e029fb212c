"""One reconfigure of a VM, as its settings, disks and NICs contribute to it."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

from pyVmomi import vim

from cloudsync.adapter.errors import CloudsyncError
from cloudsync.adapter.specs import Change


@dataclass
class Edit:
    """One reconfigure of a VM."""

    running: bool
    changes: list[Change] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    devices: list[Any] = field(default_factory=list)
    extra: dict[str, str] = field(default_factory=dict)
    added_disks: list[str] = field(default_factory=list)
    nic_slots: list[int] = field(default_factory=list)
    """Those that have a NIC once it has been made."""
    refusal: CloudsyncError | None = None
    """Why it cannot be made, although no change needs a replacement."""
    _keys: "itertools.count[int]" = field(default_factory=lambda: itertools.count(-100, -1))

    def note(self, name: str, before: Any, after: Any, *, while_off: bool = False) -> None:
        needs: Literal["restart"] | None = "restart" if while_off and self.running else None
        self.changes.append(Change(name, before, after, needs=needs))

    def refuse(self, name: str, before: Any, after: Any) -> None:
        self.changes.append(Change(name, before, after, needs="replacement"))

    def device(self, operation: str, device: Any, **more: str) -> None:
        if operation == "add":
            device.key = next(self._keys)
        self.devices.append(
            vim.vm.device.VirtualDeviceSpec(operation=operation, device=device, **more)
        )
