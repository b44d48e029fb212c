"""Managed disks and virtual machines."""

import re
from dataclasses import replace

from cloudsync.testing.azure.cloud import Cloud, Record
from cloudsync.testing.azure.kinds.common import refuse_while_used
from cloudsync.testing.azure.kinds.interfaces import NETWORK_INTERFACE, refuse_if_reserved
from cloudsync.testing.azure.model import Kind, Link, Refusal, Resource, Timing
from cloudsync.testing.azure.operations import Operation
from cloudsync.testing.azure.parsing import parse
from cloudsync.testing.azure.wire import ArmError, Json, dig, merged

_NICS = "networkProfile.networkInterfaces"
_NIC_RESERVATION_SECONDS = 180
_POWER_AFTER = {"poweroff": "stopped", "deallocate": "deallocated"}


def _require(valid: object, parameter: str) -> None:
    if not valid:
        raise ArmError(400, "InvalidParameter", f"The value of parameter {parameter} is invalid.")


def _check_size(disk: Json) -> None:
    size = disk.get("diskSizeGB")
    _require(isinstance(size, int) and size > 0, "diskSizeGB")


def _prepare_disk(disk: Resource, old: Resource | None, cloud: Cloud) -> None:
    properties = disk.properties
    _check_size(properties)
    if old and properties["diskSizeGB"] < old.properties["diskSizeGB"]:
        raise ArmError(400, "BadRequest", f"Disk {disk.name} cannot be resized down.")
    sku = disk.envelope.get("sku", {}).get("name", "Standard_LRS")
    disk.envelope["sku"] = {"name": sku, "tier": "Premium" if "Premium" in sku else "Standard"}
    properties["diskSizeBytes"] = properties["diskSizeGB"] * 2**30
    properties["timeCreated"] = old.properties["timeCreated"] if old else cloud.clock.timestamp()


def _decorate_disk(body: Json, record: Record, cloud: Cloud) -> None:
    body["properties"]["diskState"] = "Unattached"
    for machine in cloud.users_of(body["id"]):
        deallocated = cloud.record_of(machine.id).power == "deallocated"
        body["properties"]["diskState"] = "Reserved" if deallocated else "Attached"
        body["managedBy"] = machine.id


def _disk_finished(record: Record, operation: Operation, cloud: Cloud) -> None:
    if (operation.verb, operation.status) == ("Put", "Succeeded"):
        operation.output = cloud.render(record.resource)


_DISK_PUT = Timing(0.2, retry_after=2, poll_hints=(0,))

DISK = Kind(
    type="Microsoft.Compute/disks",
    noun="Disk",
    create=_DISK_PUT,
    update=_DISK_PUT,
    retag=_DISK_PUT,
    delete=Timing(0.2, poll_hints=(0,)),
    guid="uniqueId",
    etag=None,
    put_answers_202=True,
    operations_path="DiskOperations",
    defaults={
        "diskIOPSReadWrite": 500,
        "diskMBpsReadWrite": 60,
        "encryption": {"type": "EncryptionAtRestWithPlatformKey"},
        "networkAccessPolicy": "AllowAll",
    },
    read_only=("diskState",),
    prepare=_prepare_disk,
    decorate=_decorate_disk,
    finished=_disk_finished,
    check_removal=refuse_while_used(
        "OperationNotAllowed", "Disk {name} is attached to VM {user}.", status=409
    ),
)


def _prepare_machine(machine: Resource, old: Resource | None, cloud: Cloud) -> None:
    properties = machine.properties
    for required in ("hardwareProfile.vmSize", f"{_NICS}.id"):
        _require(any(dig(properties, required)), required)
    for nic_id in dig(properties, f"{_NICS}.id"):
        refuse_if_reserved(nic_id, cloud, unless_for=machine.key)

    storage = properties["storageProfile"]
    windows = "windows" in storage.get("imageReference", {}).get("offer", "").lower()
    os_disk = {
        "osType": "Windows" if windows else "Linux",
        "createOption": "FromImage",
        "caching": "ReadWrite",
        "deleteOption": "Detach",
        "diskSizeGB": 127 if windows else 30,
        "managedDisk": {"storageAccountType": "Standard_LRS"},
    }
    if old:
        os_disk = old.properties["storageProfile"]["osDisk"]
    storage["osDisk"] = merged(os_disk, storage.get("osDisk", {}))
    known = (
        {disk["lun"]: disk for disk in dig(old.properties, "storageProfile.dataDisks")}
        if old
        else {}
    )
    storage["dataDisks"] = [
        merged(known.get(d["lun"], {}), d) for d in storage.get("dataDisks", [])
    ]
    for disk in _disks(properties):
        managed = disk.setdefault("managedDisk", {})
        if not managed.get("id"):
            _check_size(disk)
            _require(re.fullmatch(r"[-\w.]+", disk.get("name", "unnamed")), "disk.name")
            sku = managed.setdefault("storageAccountType", "Standard_LRS")
            _require(sku.endswith("RS"), "managedDisk.storageAccountType")

    if "osProfile" in properties:
        generated = {
            "secrets": [],
            "allowExtensionOperations": True,
            "requireGuestProvisionSignal": True,
        }
        properties["osProfile"] = merged(generated, properties["osProfile"])
        for write_only in ("adminPassword", "customData"):
            properties["osProfile"].pop(write_only, None)
    if machine.envelope.get("identity") == {"type": "None"}:
        del machine.envelope["identity"]
    properties["timeCreated"] = old.properties["timeCreated"] if old else cloud.clock.timestamp()


def _disks(properties: Json) -> list[Json]:
    return [properties["storageProfile"]["osDisk"], *properties["storageProfile"]["dataDisks"]]


def _machine_finished(record: Record, operation: Operation, cloud: Cloud) -> None:
    if operation.verb == "Put":
        _create_disks(record, cloud)  # Also after a failure, which leaves them attached.
    if operation.error:
        if operation.state == "Creating":
            _reserve_interfaces(record.resource, cloud)
    elif operation.verb == "Put":
        record.power = record.power or "running"
    elif operation.verb == "Delete":
        _delete_attachments(record.resource, cloud)
    else:
        record.power = _POWER_AFTER.get(operation.verb, "running")


def _create_disks(record: Record, cloud: Cloud) -> None:
    machine = replace(record.resource, properties=merged({}, record.resource.properties))
    group_id = cloud.group_of(machine.id)["id"]
    for position, entry in enumerate(_disks(machine.properties)):
        managed = entry["managedDisk"]
        if "id" in managed:
            continue
        role = f"disk{position + 1}" if position else "OsDisk_1"
        entry.setdefault("name", f"{machine.name}_{role}_{cloud.guid().replace('-', '')}")
        managed["id"] = f"{group_id}/providers/{DISK.type}/{entry['name']}"
        if not cloud.find(managed["id"]):
            body = {
                "sku": {"name": managed["storageAccountType"]},
                "properties": {
                    "creationData": {"createOption": entry.get("createOption", "Empty")},
                    "diskSizeGB": entry["diskSizeGB"],
                },
            }
            disk = parse(DISK, managed["id"], body, None, record.location, cloud)
            cloud.store(Record(disk), disk)
    cloud.store(record, machine)


def _reserve_interfaces(machine: Resource, cloud: Cloud) -> None:
    keys = [nic_id.lower() for nic_id in dig(machine.properties, f"{_NICS}.id")]
    cloud.reserved_nics |= dict.fromkeys(keys, machine.id)
    cloud.clock.later(
        _NIC_RESERVATION_SECONDS, lambda: [cloud.reserved_nics.pop(key, None) for key in keys]
    )


def _delete_attachments(machine: Resource, cloud: Cloud) -> None:
    options = [(d["managedDisk"], d) for d in _disks(machine.properties)]
    options += [(nic, nic.get("properties", {})) for nic in dig(machine.properties, _NICS)]
    for reference, option in options:
        if option.get("deleteOption") == "Delete" and cloud.find(reference.get("id", "")):
            cloud.remove(cloud.record_of(reference["id"]))


def instance_view(record: Record) -> Json:
    state = record.state_of(record.resource).lower()
    statuses = [(f"ProvisioningState/{state}", f"Provisioning {state}")]
    if record.power:
        statuses.append((f"PowerState/{record.power}", f"VM {record.power}"))
    return {"statuses": [{"code": c, "level": "Info", "displayStatus": s} for c, s in statuses]}


VIRTUAL_MACHINE = Kind(
    type="Microsoft.Compute/virtualMachines",
    noun="VM",
    create=Timing(37, retry_after=10, poll_hints=(35,)),
    update=Timing(8, poll_hints=(0,)),
    retag=Timing(1, monitored=False),
    delete=Timing(37, retry_after=10, poll_hints=(30,)),
    actions={
        action: Timing(seconds, poll_hints=(0,))
        for action, seconds in [
            ("start", 4),
            ("poweroff", 12),
            ("restart", 1),
            ("redeploy", 50),
            ("deallocate", 33),
        ]
    },
    guid="vmId",
    etag="counter",
    creating="Creating",
    read_only=("instanceView",),
    links=(
        Link(_NICS, NETWORK_INTERFACE.type, taken=Refusal("NicInUse")),
        Link("storageProfile.osDisk.managedDisk", DISK.type, taken=Refusal("OperationNotAllowed")),
        Link(
            "storageProfile.dataDisks.managedDisk", DISK.type, taken=Refusal("OperationNotAllowed")
        ),
    ),
    prepare=_prepare_machine,
    finished=_machine_finished,
)
