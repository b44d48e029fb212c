"""What a VM's own JSON leaves out: its power, and the addresses of its NICs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, Literal

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.specs import Change
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.network.interface import private_addresses, public_ips
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire import vm_statuses
from cloudsync.azure.wire.documents import Body, dig, has_failed, primary
from cloudsync.azure.wire.stock import AzureStock
from cloudsync.azure.wire.watcher import WORTH_A_LIST, read_many

Power = Literal["on", "off", "deallocated"]

INTERFACES = "properties.networkProfile.networkInterfaces"
SIZE = "properties.hardwareProfile.vmSize"
INSTANCE_VIEW = "properties.instanceView"
EXTENSIONS = "resources"

_POWERS: dict[str, Power] = {
    "powerstate/running": "on",
    "powerstate/stopped": "off",
    "powerstate/deallocated": "deallocated",
}


class Addressed(dict[str, Any]):
    """A VM's JSON, and beside it the fields of its result that come from its NICs."""

    def __init__(self, vm: Body, nics: Sequence[Body], public_ips: Iterable[Body | None]) -> None:
        super().__init__(vm)
        private = [private_addresses(nic) for nic in nics]
        public = list(filter(None, (dig(each, "properties.ipAddress") for each in public_ips)))
        self.fields = {
            "address": next(chain(*private[:1]), None),
            "public_address": next(iter(public), None),
            "addresses": tuple(dict.fromkeys(chain(*private, public))),
        }


def power_of(vm: Body) -> Power | None:
    """`None` on the way from one to another, and for a VM that never came up."""
    codes = (str(each.get("code")).lower() for each in dig(vm, f"{INSTANCE_VIEW}.statuses") or ())
    return next((_POWERS[code] for code in codes if code in _POWERS), None)


def broken_part(vm: Body) -> Change | None:
    """A VM can be `Succeeded` while its instance view reports that it, or a disk, has failed."""
    view = dig(vm, INSTANCE_VIEW) or {}
    parts = [("status", view), *((f"disk {d.get('name')}", d) for d in view.get("disks") or ())]
    for name, part in parts:
        for status in part.get("statuses") or ():
            if status.get("level") == "Error":
                return Change(name, status.get("code"), "in working order")
    return None


def is_failed_by_extension(vm: Body) -> bool:
    """A VM shows its extension's failure as its own, and no write of the VM mends that."""
    codes = (str(each.get("code")).lower() for each in dig(vm, f"{INSTANCE_VIEW}.statuses") or ())
    return has_failed(vm) and any("/failed/vmextension" in code for code in codes)


def as_sound(state: Body) -> Body:
    """For a failure that a write of the resource itself would not mend."""
    return state | {"properties": state["properties"] | {"provisioningState": "Succeeded"}}


def looks_the_same(vm: Body, status: Body | None) -> bool:
    """Whether a list of statuses shows nothing new of its power, health or identity."""
    if status is None or dig(status, "properties.vmId") not in (None, dig(vm, "properties.vmId")):
        return False
    return (power_of(status), broken_part(status)) == (power_of(vm), broken_part(vm))


def may_be_running(vm: Body) -> bool:
    power = power_of(vm)
    return power == "on" or (power is None and not has_failed(vm))


def interfaces_of(vm: Body) -> tuple[str, ...]:
    """The primary one first."""
    links = dig(vm, INTERFACES) or []
    return tuple(dict.fromkeys(link["id"] for link in [primary(links), *links] if link))


async def read_with_power(session: AzureSession, op: Operation, id: ArmId) -> Body | None:
    return await vm_statuses.read_with_power(session.wire, op, id)


async def with_power(session: AzureSession, op: Operation, vms: Sequence[Body]) -> list[Body]:
    """For listed VMs. Only the list of a whole subscription can show their power."""
    ids, views = [ArmId.parse(vm["id"]) for vm in vms], {}
    if len(vms) >= WORTH_A_LIST:
        with suppress(OperationFailed):
            listed = await vm_statuses.list_statuses(session.wire, op, ids[0])
            views = {key: dig(each, INSTANCE_VIEW) for key, each in listed.items()}
    found = [
        vm_statuses.with_view(vm, views[id.key])
        if views.get(id.key)
        else await read_with_power(session, op, id)
        for id, vm in zip(ids, vms, strict=True)
    ]
    return list(filter(None, found))


async def with_addresses(
    session: AzureSession, op: Operation, vms: Sequence[Body], stock: AzureStock | None = None
) -> list[Body]:
    """A role can cover a VM and not its network. Then it has no address that we can see."""

    async def read(ids: Iterable[str]) -> dict[str, Body]:
        stocked = {id: stock and await stock.find(op, id) for id in map(ArmId.parse, ids)}
        found = await read_many(session.wire, op, (id for id in stocked if not stocked[id]))
        found |= {id.key: body for id, body in stocked.items() if body}
        return {key: body for key, body in found.items() if isinstance(body, dict)}

    interfaces = await read(id for vm in vms for id in interfaces_of(vm))
    own = [[interfaces.get(id.lower(), {}) for id in interfaces_of(vm)] for vm in vms]
    public = await read(id for nics in own for nic in nics for id in public_ips(nic))
    return [
        Addressed(vm, nics, (public.get(id.lower()) for nic in nics for id in public_ips(nic)))
        for vm, nics in zip(vms, own, strict=True)
    ]
