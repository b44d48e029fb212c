"""A VM's `config`: what a new one holds, and what a spec makes of it."""

import itertools
from typing import Any

from pyVmomi import vim

from cloudsync.testing.vsphere.objects import EPOCH, World, replace

_Device = vim.vm.device
_PLAIN_FIELDS = ("annotation", "cpuHotAddEnabled", "memoryHotAddEnabled", "guestId")


def ubuntu_config(datastore: Any, network: Any, network_name: str) -> Any:
    """One disk and one NIC. It needs `with_identity` before it can be a VM's."""
    disk = _Device.VirtualDisk(
        key=2000,
        controllerKey=1000,
        unitNumber=0,
        deviceInfo=vim.Description(label="Hard disk 1", summary="20 GB"),
        capacityInKB=20 * 2**20,
        capacityInBytes=20 * 2**30,
        backing=_Device.VirtualDisk.FlatVer2BackingInfo(
            datastore=datastore, diskMode="persistent", thinProvisioned=True
        ),
    )
    nic = _Device.VirtualVmxnet3(
        key=4000,
        deviceInfo=vim.Description(label="Network adapter 1", summary=network_name),
        connectable=_Device.VirtualDevice.ConnectInfo(startConnected=True, allowGuestControl=True),
        backing=_Device.VirtualEthernetCard.NetworkBackingInfo(
            deviceName=network_name, network=network
        ),
    )
    controller = _Device.ParaVirtualSCSIController(key=1000, sharedBus="noSharing", device=[2000])
    return vim.vm.ConfigInfo(
        modified=EPOCH,
        guestId="ubuntu64Guest",
        guestFullName="Ubuntu Linux (64-bit)",
        version="vmx-19",
        annotation="",
        cpuHotAddEnabled=False,
        memoryHotAddEnabled=False,
        flags=vim.vm.FlagInfo(),
        defaultPowerOps=vim.vm.DefaultPowerOpInfo(),
        hardware=vim.vm.VirtualHardware(
            numCPU=2, numCoresPerSocket=1, memoryMB=4096, device=[controller, disk, nic]
        ),
    )


def nics(config: Any) -> list[Any]:
    return [d for d in config.hardware.device if isinstance(d, _Device.VirtualEthernetCard)]


def with_identity(world: World, config: Any, name: str, *, template: bool) -> Any:
    """A copy with its own name, UUIDs, files and MACs. `extraConfig` is inherited."""
    stem = f"[datastore] {name}/{name}"

    def own(device: Any) -> Any:
        if isinstance(device, _Device.VirtualDisk):
            file = f"{stem}_{device.key}.vmdk"
            return replace(device, backing=replace(device.backing, fileName=file))
        return _with_mac(world, device)

    return replace(
        config,
        name=name,
        template=template,
        uuid=world.new_uuid(),
        instanceUuid=world.new_uuid(),
        changeVersion=world.new_id(""),
        files=vim.vm.FileInfo(vmPathName=f"{stem}.vmx"),
        hardware=replace(config.hardware, device=[own(d) for d in config.hardware.device]),
    )


def reconfigured(world: World, config: Any, spec: Any) -> Any:
    """What the spec leaves unset is kept; an empty `extraConfig` value removes its key."""
    options = {option.key: option for option in [*config.extraConfig, *spec.extraConfig]}
    hardware = replace(
        config.hardware,
        numCPU=spec.numCPUs or config.hardware.numCPU,
        numCoresPerSocket=spec.numCoresPerSocket or config.hardware.numCoresPerSocket,
        memoryMB=int(spec.memoryMB or config.hardware.memoryMB),
        device=_changed_devices(world, config.hardware.device, spec.deviceChange),
    )
    return replace(
        config,
        changeVersion=world.new_id(""),
        hardware=hardware,
        extraConfig=[option for option in options.values() if option.value not in (None, "")],
        uuid=(spec.uuid or config.uuid).lower(),
        instanceUuid=(spec.instanceUuid or config.instanceUuid).lower(),
        **{name: value for name in _PLAIN_FIELDS if (value := getattr(spec, name)) is not None},
    )


def require_hot_pluggable(old: Any, new: Any) -> None:
    """A running VM can only grow, and only where hot add is enabled."""
    cpus = new.hardware.numCPU - old.hardware.numCPU
    memory = new.hardware.memoryMB - old.hardware.memoryMB
    if cpus < 0 or (cpus and not old.cpuHotAddEnabled):
        raise vim.fault.CpuHotPlugNotSupported(msg="CPU hot plug is not supported for this VM.")
    if memory < 0 or (memory and not old.memoryHotAddEnabled):
        raise vim.fault.MemoryHotPlugNotSupported(msg="Memory hot plug is not supported.")


def _changed_devices(world: World, devices: list[Any], changes: list[Any]) -> list[Any]:
    by_key = {device.key: device for device in devices}
    for index, change in enumerate(changes):
        device = change.device
        if change.operation == "add":
            first = 4000 if isinstance(device, _Device.VirtualEthernetCard) else 2000
            key = next(key for key in itertools.count(first) if key not in by_key)
            by_key[key] = _with_mac(world, replace(device, key=key))
        elif device.key not in by_key:
            raise vim.fault.InvalidDeviceSpec(deviceIndex=index, msg="No such device.")
        elif change.operation == "remove":
            del by_key[device.key]
        elif isinstance(device, _Device.VirtualEthernetCard) and not _has_manual_mac(device):
            by_key[device.key] = replace(device, macAddress=by_key[device.key].macAddress)
        else:
            by_key[device.key] = device
    return list(by_key.values())


def _has_manual_mac(nic: Any) -> bool:
    return bool((nic.addressType or "").lower() == "manual")


def _with_mac(world: World, device: Any) -> Any:
    if not isinstance(device, _Device.VirtualEthernetCard) or _has_manual_mac(device):
        return device
    mac = "00:50:56:" + int(world.new_id("")).to_bytes(3).hex(":")
    return replace(device, addressType="assigned", macAddress=mac)
