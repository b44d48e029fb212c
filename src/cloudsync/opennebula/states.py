"""What the state numbers of VMs, images and networks mean to someone who waits."""

from dataclasses import dataclass
from enum import Enum, auto

from cloudsync.opennebula.documents import Document


class Phase(Enum):
    STABLE = auto()
    QUEUED = auto()
    """It waits for the scheduler, perhaps for ever, and can be changed or deleted meanwhile."""
    BUSY = auto()
    FAILED = auto()
    GONE = auto()


@dataclass(frozen=True)
class Status:
    name: str
    phase: Phase


def _table(**phases: dict[int, str]) -> dict[int, Status]:
    return {n: Status(name, Phase[p]) for p, names in phases.items() for n, name in names.items()}


_ACTIVE = 3
_VM = _table(
    STABLE={2: "HOLD", 4: "STOPPED", 5: "SUSPENDED", 8: "POWEROFF", 9: "UNDEPLOYED"},
    QUEUED={1: "PENDING"},
    BUSY={0: "INIT", 10: "CLONING"},
    FAILED={11: "CLONING_FAILURE"},
    GONE={6: "DONE"},
)
_LCM = _table(
    STABLE={3: "RUNNING", 16: "UNKNOWN"},
    BUSY={
        0: "LCM_INIT",
        1: "PROLOG",
        2: "BOOT",
        4: "MIGRATE",
        11: "EPILOG",
        12: "SHUTDOWN",
        17: "HOTPLUG",
        18: "SHUTDOWN_POWEROFF",
        20: "BOOT_POWEROFF",
        24: "HOTPLUG_SNAPSHOT",
        25: "HOTPLUG_NIC",
        57: "DISK_SNAPSHOT",
        62: "DISK_RESIZE",
        66: "HOTPLUG_RESIZE",
    },
    FAILED={
        36: "BOOT_FAILURE",
        37: "BOOT_MIGRATE_FAILURE",
        38: "PROLOG_MIGRATE_FAILURE",
        39: "PROLOG_FAILURE",
        40: "EPILOG_FAILURE",
        41: "EPILOG_STOP_FAILURE",
        42: "EPILOG_UNDEPLOY_FAILURE",
        44: "PROLOG_MIGRATE_POWEROFF_FAILURE",
        46: "PROLOG_MIGRATE_SUSPEND_FAILURE",
        47: "BOOT_UNDEPLOY_FAILURE",
        48: "BOOT_STOPPED_FAILURE",
        49: "PROLOG_RESUME_FAILURE",
        50: "PROLOG_UNDEPLOY_FAILURE",
        61: "PROLOG_MIGRATE_UNKNOWN_FAILURE",
    },
)
_BY_KIND = {
    "VM": _VM,
    "IMAGE": _table(
        STABLE={1: "READY", 2: "USED", 3: "DISABLED", 8: "USED_PERS"},
        BUSY={0: "INIT", 4: "LOCKED", 6: "CLONE", 7: "DELETE", 9: "LOCKED_USED"}
        | {10: "LOCKED_USED_PERS"},
        FAILED={5: "ERROR"},
    ),
    "VNET": _table(
        STABLE={1: "READY"},
        BUSY={0: "INIT", 2: "LOCK_CREATE", 3: "LOCK_DELETE", 4: "DONE"},
        FAILED={5: "ERROR", 6: "UPDATE_FAILURE"},
    ),
}


def status(document: Document) -> Status:
    """A state that we do not know counts as busy: only a known failure may end a wait."""
    field, table = "STATE", _BY_KIND[document.element.tag]
    if table is _VM and document.number(field) == _ACTIVE:
        field, table = "LCM_STATE", _LCM
    number = document.number(field)
    return table.get(number) or Status(f"{field} {number}", Phase.BUSY)


def describe(document: Document) -> str:
    """The state, with the reason for it if oned gave one."""
    now = status(document)
    reason = ""
    if now.phase is Phase.QUEUED:
        reason = document.text("USER_TEMPLATE/SCHED_MESSAGE")
    elif now.phase is Phase.FAILED:
        reason = document.text("USER_TEMPLATE/ERROR") or document.text("TEMPLATE/ERROR")
    return f"{now.name}: {reason}" if reason else now.name
