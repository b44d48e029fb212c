"""Making a VM from an OVA or OVF, whose disks the client uploads.

The VM has its marks from the start, and `IMPORTING` until its disks are known to be whole.
"""

import copy
import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Step
from cloudsync.adapter.errors import Failure, InvalidSpec, Verdict
from cloudsync.adapter.specs import Change, declared_keys, unwrap, without_logins
from cloudsync.vsphere.kinds.vm import state as vm_state
from cloudsync.vsphere.kinds.vm import vapp
from cloudsync.vsphere.kinds.vm.addresses import FIRST_NIC_UNIT
from cloudsync.vsphere.kinds.vm.handle import Edit, config_spec
from cloudsync.vsphere.kinds.vm.lease import Lease
from cloudsync.vsphere.kinds.vm.legacy import Legacy
from cloudsync.vsphere.kinds.vm.making import (
    UNFINISHED,
    Config,
    Maker,
    creating,
    what_it_came_with,
)
from cloudsync.vsphere.kinds.vm.origins import Origin
from cloudsync.vsphere.kinds.vm.packages import check_option, map_networks, options_of
from cloudsync.vsphere.kinds.vm.state import DEVICES, IMPORTING, ORIGIN, VmState
from cloudsync.vsphere.kinds.vm.storage import Storage
from cloudsync.vsphere.wire.names import escape
from cloudsync.vsphere.wire.ovf import Package, attribute, read_package

_TRIES = 4
_HAS_RUN = "sched.swap.derivedName"
"""ESXi writes it at the first power-on (as in recordings of vCenter)."""
_AS_READ = {
    "config.hardware.numCPU": "numCPUs",
    "config.hardware.numCoresPerSocket": "numCoresPerSocket",
    "config.hardware.memoryMB": "memoryMB",
    "config.extraConfig": "extraConfig",
    vm_state.VERSION: "version",
    vm_state.FIRMWARE: "firmware",
}


class Importing(Maker):
    source = "OVF"
    _package: Package | None = None
    _prepared: tuple[Any, dict[str, Any]] | None = None
    """vCenter's translation of the descriptor, and the location that it is for."""
    _uploaded: str | None = None
    """The id of the VM whose disks this call has sent whole."""
    _failures = 0

    async def fingerprint(self) -> str:
        """A stored format. It tells the same package under another path or URL."""
        package = await self._read()
        facts = package.text, sorted((f.name, f.size, f.digest) for f in package.files.values())
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    async def is_origin_of(self, state: VmState) -> bool:
        origin = state.notes.origin
        if origin.field != "ovf":
            return False
        if origin.text == without_logins(str(self.spec.ovf)):
            return True
        return origin.identity == await self.fingerprint()

    async def original(self) -> Config:
        package, spec = await self._read(), self.spec
        envelope, options = package.envelope, options_of(spec)
        if envelope.find("{*}VirtualSystem") is None:
            raise InvalidSpec("its OVF describes a vApp, or no VM as OVF 1.0 and later do")
        check_option(spec, _each(envelope, "{*}DeploymentOptionSection/{*}Configuration", "id"))
        vapp.check_keys(spec.vapp_properties, settable := _settable(envelope))
        names = _each(envelope, "{*}NetworkSection/{*}Network", "name")
        connections = envelope.iterfind(".//{*}VirtualHardwareSection/*/{*}Connection")
        by_slot = [each.text or "" for each in connections if each.text in names]
        networks = await map_networks(self.vm, names, by_slot)
        storage = Storage(self.vm, await self.placement())
        location = await storage.location(packaged_gb=_capacity_gb(envelope))
        values: Any = unwrap(spec.vapp_properties or {})[0]
        keys = [key for key in declared_keys(values) if key in settable]
        parameters = vim.OvfManager.CreateImportSpecParams(
            entityName=escape(str(spec.name)),
            hostSystem=location["host"],
            deploymentOption=options.deployment_option or "",
            diskProvisioning="thick" if options.thin is False else "thin",
            ipProtocol=options.ip_protocol,
            ipAllocationPolicy=options.ip_allocation and f"{options.ip_allocation}Policy",
            networkMapping=[
                vim.OvfManager.NetworkMapping(name=name, network=ref)
                for name, ref in networks.items()
            ],
            propertyMapping=[vim.KeyValue(key=key, value=str(values[key])) for key in keys],
        )
        translated = await self.session.wire.read(
            self.op,
            "CreateImportSpec",
            (await self.session.wire.content(self.op)).ovfManager,
            ovfDescriptor=package.text,
            resourcePool=location["pool"],
            datastore=location["datastore"],
            cisp=parameters,
        )
        if translated.error or not isinstance(translated.importSpec, vim.vm.VmImportSpec):
            why = "; ".join(fault.msg or fault._wsdlName for fault in translated.error[:3] if fault)
            raise InvalidSpec(f"vSphere cannot deploy its OVF: {why or 'it is not one VM'}")
        if unknown := [item.path for item in translated.fileItem if item.path not in package.files]:
            raise InvalidSpec(f"vSphere asks for {unknown[0]!r}, which is not in its package")
        self._prepared = translated, location
        return _foreseen(translated.importSpec.configSpec)

    async def step(
        self, original: Config, edit: Edit, legacy: Legacy | None, changes: Sequence[Change]
    ) -> Step:
        assert self._prepared
        (translated, location), text = self._prepared, without_logins(str(self.spec.ovf))
        config = translated.importSpec.configSpec
        await self._place_disks(original, location["datastore"])
        notes = {ORIGIN: str(Origin("ovf", await self.fingerprint(), text)), IMPORTING: ""}
        extra, fields = await self.first_config(original, edit, legacy, notes)
        extra[IMPORTING] = extra[IMPORTING].rstrip(",")
        merged = vm_state.extra_config(original) | extra
        config.extraConfig = config_spec({k: v for k, v in merged.items() if v}).extraConfig
        config.instanceUuid = fields["instanceUuid"]
        config.vAppConfig = None if fields.get("vAppConfigRemoved") else config.vAppConfig
        config.vmProfile = await Storage(self.vm, await self.placement()).profile() or []
        arguments = {"spec": translated.importSpec, "folder": self.vm.parent}
        send = partial(self._import, location, arguments, translated.fileItem)
        return creating("import", send, changes, attempts=_TRIES)

    async def resume(self, state: VmState) -> Step | None:
        if not state.is_marked(IMPORTING):
            return None
        has_run = state.power != "off" or _HAS_RUN in state.extra
        if has_run or state.was_just_imported or self._uploaded == state.ref._moId:
            extra = what_it_came_with(state.own.get(DEVICES)) | {IMPORTING: ""}
            extra[vm_state.INSTANCE] = state.own.get(vm_state.INSTANCE_UUID) or ""
            return self.vm.reconfigure(state, "mark the import as finished", extra, [UNFINISHED])
        # vCenter removes such a VM when its lease ends, but not if it was itself down by then.
        step = await self.vm.removal_step(state)
        name = f"{step.name} an unfinished import"
        return replace(step, name=name, changes=[UNFINISHED], attempts=_TRIES)

    async def _read(self) -> Package:
        self._package = self._package or await read_package(self.op, self.spec._source())
        return self._package

    async def _place_disks(self, original: Config, home: Any) -> None:
        disks = self.vm._hardware.disks
        packaged = vm_state.disks_by_target(original[DEVICES])
        for wanted in (each for each in disks.wanted if each.target in packaged):
            if wanted.thin is not None:
                packaged[wanted.target].backing.thinProvisioned = wanted.thin
            if wanted.datastore and await disks.datastore_of(wanted) != home:
                raise InvalidSpec(
                    f"disk {wanted.target} is the OVF's, and goes on the VM's datastore"
                )

    async def _import(
        self, location: Mapping[str, Any], arguments: dict[str, Any], items: Sequence[Any]
    ) -> None:
        lease = Lease(self.session, self.op)
        try:
            async with await self._read() as package:
                self.vm.ref = await lease.run(
                    location["pool"], arguments | {"host": location["host"]}, package, items
                )
        except Failure as failure:
            # Each try makes and removes a VM, and may send gigabytes. But if other requests fail
            # too, the fault is not the upload's, and may pass.
            self._failures = self._failures + 1 if lease.failed_alone else 0
            if self._failures >= _TRIES or (lease.was_granted and failure.verdict is Verdict.FATAL):
                raise failure.error from None
            raise
        self._uploaded = self.vm.ref._moId


def _each(envelope: Any, path: str, name: str) -> list[str]:
    return [attribute(each, name) or "" for each in envelope.iterfind(path)]


def _settable(envelope: Any) -> dict[str, bool]:
    found = {}
    for section in envelope.iterfind("{*}VirtualSystem/{*}ProductSection"):
        for each in section.iterfind("{*}Property"):
            parts = (
                attribute(section, "class"),
                attribute(each, "key"),
                attribute(section, "instance"),
            )
            found[".".join(filter(None, parts))] = attribute(each, "userConfigurable") in (
                "true",
                "1",
            )
    return found


def _capacity_gb(envelope: Any) -> float:
    total = 0
    for disk in envelope.iterfind("{*}DiskSection/{*}Disk"):
        number = re.fullmatch(r"[0-9]{1,15}", attribute(disk, "capacity") or "")
        power = re.search(r"2\s*\^\s*([1-4]0)$", attribute(disk, "capacityAllocationUnits") or "")
        total += int(number[0]) << int(power[1] if power else 0) if number else 0
    return min(total / 2**30, 2**20)


def _foreseen(config: Any) -> Config:
    """What a `ConfigSpec` will give. Its NICs get their units in order."""
    devices, units = [], iter(range(FIRST_NIC_UNIT, 2**10))
    for device in (change.device for change in config.deviceChange):
        if isinstance(device, vim.vm.device.VirtualEthernetCard):
            device = copy.copy(device)
            device.unitNumber = next(units)
        devices.append(device)
    declared = [each.info for each in getattr(config.vAppConfig, "property", ()) if each.info]
    return {
        **{path: getattr(config, name) for path, name in _AS_READ.items()},
        DEVICES: devices,
        vm_state.SECURE_BOOT: getattr(config.bootOptions, "efiSecureBootEnabled", None),
        vm_state.VAPP: config.vAppConfig and vim.vApp.VmConfigInfo(property=declared),
    }
