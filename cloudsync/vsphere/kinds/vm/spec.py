"""The spec of a virtual machine."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import (
    REMOVE,
    At,
    Children,
    Count,
    Entries,
    Flag,
    Name,
    Page,
    Removable,
    distinct,
    reference,
    unwrap,
)
from cloudsync.adapter.wire import Source, source_at
from cloudsync.vsphere.kinds import marks
from cloudsync.vsphere.kinds.allocation import Amount, Level, Limit, Shares, check_limits
from cloudsync.vsphere.kinds.base import Setting, XmlText, as_read, settings_of
from cloudsync.vsphere.kinds.cluster.groups import VmGroupReference
from cloudsync.vsphere.kinds.cluster.module import ClusterModuleReference
from cloudsync.vsphere.kinds.content.item import LibraryItemReference
from cloudsync.vsphere.kinds.content.uploading import Location
from cloudsync.vsphere.kinds.entity import EntitySpec
from cloudsync.vsphere.kinds.extra import check_clashes
from cloudsync.vsphere.kinds.infrastructure.cluster import ClusterName
from cloudsync.vsphere.kinds.infrastructure.datastore import DatastoreName
from cloudsync.vsphere.kinds.infrastructure.host import HostName
from cloudsync.vsphere.kinds.inventory.folder import FolderReference, find_folder
from cloudsync.vsphere.kinds.inventory.resource_pool import PoolReference
from cloudsync.vsphere.kinds.tagging.tag import TagReference
from cloudsync.vsphere.kinds.vm import checks
from cloudsync.vsphere.kinds.vm import state as vm_state
from cloudsync.vsphere.kinds.vm.addresses import AddressFilter
from cloudsync.vsphere.kinds.vm.advanced import VmExtra
from cloudsync.vsphere.kinds.vm.cdroms import Cdrom
from cloudsync.vsphere.kinds.vm.controllers import ScsiController
from cloudsync.vsphere.kinds.vm.customization import (
    CloudInit,
    LinuxCustomization,
    WindowsCustomization,
)
from cloudsync.vsphere.kinds.vm.device_results import (
    CdromResult,
    DiskResult,
    NicResult,
    ScsiControllerResult,
)
from cloudsync.vsphere.kinds.vm.disks import Disk
from cloudsync.vsphere.kinds.vm.files import LAYOUT, clone_depth
from cloudsync.vsphere.kinds.vm.hardware import sent_as
from cloudsync.vsphere.kinds.vm.listing import VmFilters, page_of_vms
from cloudsync.vsphere.kinds.vm.nics import Nic
from cloudsync.vsphere.kinds.vm.origins import name_to_come
from cloudsync.vsphere.kinds.vm.packages import OvfOptions, options_of
from cloudsync.vsphere.kinds.vm.placement import FailureDomain
from cloudsync.vsphere.kinds.vm.resource import Vm
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult, describe
from cloudsync.vsphere.kinds.vm.searching import suspects
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.properties import Properties, Shape

WaitFor = Literal["routable", "address", "power"]
_Disk = Annotated[Disk | DiskResult, reference()]
_Nic = Annotated[Nic | NicResult, reference()]
_Cdrom = Annotated[Cdrom | CdromResult, reference()]
_Controller = Annotated[ScsiController | ScsiControllerResult, reference()]

VM_LAYER = 1000
"""Below it there is room for folders and pools, whose layer is their depth."""
LAYERS_PER_LINK = 2
"""How far above its source a linked clone is, which puts it above that one's snapshots too."""


_Template = Annotated["VirtualMachine | VirtualMachineResult | str", reference(str)]
_Disks = Annotated[Children[_Disk], distinct(lambda disk: disk.target)]
_Nics = Annotated[Children[_Nic], distinct(lambda nic: nic._default_slot)]
_ExtraConfig = Annotated[Entries[XmlText], AfterValidator(checks.check_extra_config)]
_Tags = Annotated[Children[TagReference], BeforeValidator(checks.check_tags)]
_Cdroms = Annotated[Children[_Cdrom], distinct(lambda drive: drive.target)]
_Controllers = Annotated[Children[_Controller], distinct(lambda controller: controller.bus)]
_Attributes = Annotated[Entries[XmlText], AfterValidator(checks.check_attributes)]
_GuestId = Annotated[Name, Field(pattern=r"^\w+Guest\w*$")]
_SOURCES = ("template", "ovf", "library_item")
_CPU, _RAM = "config.cpuAllocation", "config.memoryAllocation"
_Switch = partial(Setting, decode=bool)
_CREATE_ONLY = At(create_only=True)
_CORES = Setting("config.hardware.numCoresPerSocket")
_MEMORY = Setting("config.hardware.memoryMB")
_NOTES = Setting("config.annotation", compare=as_read, decode=lambda text: text or "")


class VirtualMachine(EntitySpec):
    """A virtual machine. Creating one needs `template`, `ovf`, `library_item` or `guest_id`.

    **Imports.** An `ovf` is not unpacked, and its manifest's checksums are verified. A package is
    refused if it refers to a file outside itself, its sizes are wrong, its disks are split or
    gzipped, its OVF or manifest is not UTF-8, or it has several VMs. If the call fails or is
    cancelled, the upload stops and the VM is removed. After a broken connection or a host's error,
    the import starts afresh, up to three times. After a crash or a lost reply to `ImportVApp`,
    `ensure` first waits about five minutes for vCenter to give up that import.

    **Interrupted work.** A VM whose create was interrupted is powered on only by a spec with its
    `template`, which places it first. If vCenter refuses a change for which the VM was shut down,
    the VM is powered on again before the error is raised. If the run is killed while the VM is
    down, or the power-on fails, `diff` and `plan` show `power: off -> on`, and the same spec powers
    it on. Call `stop` to leave it off instead.

    **Replacement.** Everything that a create checks is checked first. Then the old VM is shut down
    and renamed to `<name> (retired ...)`, the new one is made and gets the data disks, the old one
    is destroyed, and the new one is powered on. A VM with no data disk is usually just deleted
    first. After a crash, `ensure` finishes the work and `delete` removes both VMs. Once the old one
    is renamed, `ensure` no longer needs `replace=`. The new VM's directory is `<name>_1`, and the
    data disks stay where they were.

    **Deletion.** Disks that cloudsync neither cloned nor added are detached first, so they survive.
    For someone else's VM, those are the first-class disks and the disks outside its own directory.
    A disk that another VM has attached is detached as well. If there are such disks, and the VM has
    snapshots or is a template, the delete is refused. If such a disk or a raw LUN outlives the VM,
    the guest is shut down first. Otherwise the power is cut.

    To find other users of its disks, deletes that run together share one read of the disk files of
    all VMs on the datastore. For a snapshot, a template or a VM with snapshots, that read covers
    their devices, which costs more. vCenter does not show the VMs that the login may not read.

    **Listing.** `list` leaves templates out unless `is_template` is `True` or `None`. `folder`
    matches at any depth. With `details=True` it also reads each VM's `template` or other origin,
    `extra_config`, vApp properties, custom attributes, storage policies, tags, groups and modules.

    **Extra.** `_typeName` chooses a subtype. Under `deviceChange`, each
    `{"device": {"_typeName": "VirtualSerialPort", ...}}` stands for the VM's next device of that
    type, which is added if need be. Such a device stays when it leaves the code. What vCenter never
    shows again, such as `crypto`, is refused, so send it with `call`.
    """

    _noun = "VM"
    _result = VirtualMachineResult
    _filters = VmFilters
    _type = vim.VirtualMachine
    _marked = True
    _mark_paths = (*vm_state.FOR_MARKS, LAYOUT)
    _layer = VM_LAYER
    _cascades = True
    _scope = ("folder",)

    folder: FolderReference | None = None
    """With `name`, its identity. The datacenter's VM folder by default, without subfolders."""
    template: Annotated[_Template | None, _CREATE_ONLY] = None
    """The template or VM to clone. Another spelling of the same one is no difference. If it is not
    in the VM's datacenter, it is also looked for in the client's.
    """
    linked_clone: Annotated[Flag | None, _CREATE_ONLY] = None
    """Share the disks of the template's snapshot instead of copying them. The clone starts from the
    snapshot's hardware, and the shared disks cannot grow.
    """
    template_snapshot: Annotated[Name | None, _CREATE_ONLY] = None
    """The snapshot to clone. For a linked clone, the current one by default."""
    ovf: Annotated[Location | None, _CREATE_ONLY] = None
    """The path or URL of an OVA, or of an OVF with its files beside it, to deploy. Another spelling
    of the same package is no difference.
    """
    library_item: Annotated[LibraryItemReference | None, _CREATE_ONLY] = None
    """An OVF or a VM template in a content library. A bare name must be in only one library. Until
    the new VM is marked, its name is `<name>_<16 hex digits>`, which its directory keeps. vCenter
    does not show an item's hardware, so a spec that cannot fit it is refused only after the deploy,
    and the VM is removed again.
    """
    ovf_options: Annotated[OvfOptions | None, _CREATE_ONLY] = None
    """For `ovf` or `library_item`."""
    guest_id: Annotated[_GuestId | None, Setting("config.guestId")] = None
    """Such as `"ubuntu64Guest"`. With nothing to make it from, a new VM is empty, and has 1 CPU and
    1 GB by default. A change needs a restart. A result's `to_spec()` gives it only for a VM that
    cloudsync made.
    """

    cluster: Annotated[ClusterName | None, At(immutable=True)] = None
    """By default that of its failure domain, pool or host, or else the only one."""
    pool: Annotated[PoolReference | None, At()] = None
    """The cluster's root pool by default. It can move to another of the same cluster."""
    host: Annotated[HostName | None, At(per_call=True)] = None
    """Where it starts out. DRS may move it later."""
    datastore: Annotated[DatastoreName | None, _CREATE_ONLY] = None
    """By default one that suits `storage_policy`, or else the template's, or else the only one.
    Another spelling of the same one is no difference.
    """
    datastore_cluster: Annotated[Name | None, _CREATE_ONLY] = None
    """Storage DRS chooses one of its datastores, unless `datastore` does."""
    storage_policy: Annotated[Removable[Name] | None, At()] = None
    """A name or id, for its home and those of its own disks that have no other. With no
    `datastore`, a new VM goes on one that suits it. `REMOVE` is the datastore's default."""
    vm_group: Annotated[Removable[VmGroupReference] | None, At()] = None
    """A group to be in. Other groups are left alone, except that `REMOVE` leaves them all. A group
    that mandatory rules keep apart from one of the VM's own needs a replacement, unless the VM
    first leaves with `REMOVE`.
    """
    failure_domain: Annotated[FailureDomain | None, At()] = None
    """A cluster and a VM group in one. A new VM with no group inherits the client's."""
    cluster_module: Annotated[Removable[ClusterModuleReference] | None, At()] = None
    """An anti-affinity module to be in. `REMOVE` leaves them all."""

    cpus: Annotated[Count | None, Setting("config.hardware.numCPU", sent_as="numCPUs")] = None
    """Virtual CPUs. A change needs a restart, unless hot add is on and it adds whole sockets."""
    cores_per_socket: Annotated[Count | None, _CORES] = None
    """It must divide `cpus`. A change needs a restart."""
    memory_mb: Annotated[Annotated[Count, Field(multiple_of=4)] | None, _MEMORY] = None
    """In MB, a multiple of 4. A change needs a restart, unless hot add can take it. Hot add works
    within the limit and in the steps that the VM reports. Linux that booted with 3 GB or less stops
    at 3 GB.
    """
    cpu_hot_add: Annotated[Flag | None, Setting("config.cpuHotAddEnabled", decode=bool)] = None
    """Whether CPUs can be added while it runs. A change needs a restart."""
    memory_hot_add: Annotated[Flag | None, Setting("config.memoryHotAddEnabled", decode=bool)] = (
        None
    )
    """Whether memory can be added while it runs. A change needs a restart."""
    cpu_reservation_mhz: Annotated[Amount | None, Setting(f"{_CPU}.reservation")] = None
    """The CPU that it is guaranteed, in MHz."""
    cpu_limit_mhz: Annotated[Removable[Amount] | None, Limit(f"{_CPU}.limit")] = None
    """The most CPU that it may use, in MHz. `REMOVE` lifts the limit."""
    cpu_shares: Annotated[Level | Amount | None, Shares(f"{_CPU}.shares")] = None
    """Its weight in its pool when CPU is scarce."""
    memory_reservation_mb: Annotated[Amount | None, Setting(f"{_RAM}.reservation")] = None
    """The memory that it is guaranteed, in MB."""
    memory_limit_mb: Annotated[Removable[Amount] | None, Limit(f"{_RAM}.limit")] = None
    """The most memory that it may use, in MB. `REMOVE` lifts the limit."""
    memory_shares: Annotated[Level | Amount | None, Shares(f"{_RAM}.shares")] = None
    """Its weight in its pool when memory is scarce."""
    firmware: Annotated[Literal["bios", "efi"] | None, Setting(vm_state.FIRMWARE)] = None
    """A change needs a restart, and a guest that can boot with the other."""
    secure_boot: Annotated[Flag | None, _Switch(vm_state.SECURE_BOOT)] = None
    """It needs EFI. A change needs a restart."""
    tpm: Annotated[Flag | None, At()] = None
    """A virtual TPM, which needs EFI and a key provider. A change needs a restart, and to remove it
    `allow_data_loss=True`. So does replacing a VM that has a TPM and data disks.
    """
    hardware_version: Annotated[Annotated[Count, Field(ge=4, le=99)] | None, At()] = None
    """Such as 19, for `vmx-19`. To raise it needs a restart, and to lower it a replacement."""
    nested_virtualization: Annotated[Flag | None, _Switch("config.nestedHVEnabled")] = None
    """Whether its guest can run VMs. A change needs a restart."""
    disk_uuids: Annotated[Flag | None, _Switch("config.flags.diskUuidEnabled")] = None
    """Whether its guest sees each disk's UUID, as Kubernetes needs. A change needs a restart."""
    scsi_controllers: Annotated[_Controllers | None, At()] = None
    """Matched by `bus`. `Exactly([...])` removes the others that have no device. Any change but
    adding one needs a restart.
    """
    cdroms: Annotated[_Cdroms | None, At()] = None
    """Matched by `target`. `Exactly([...])` removes the others. To add or remove one on IDE needs a
    restart.
    """
    disks: Annotated[_Disks | None, At()] = None
    """Matched by `target`. Disks are added and grown. `Exactly([...])` discards the others, which
    needs `allow_data_loss=True`. It never discards the system disk. A change on IDE needs a
    restart.
    """
    nics: Annotated[_Nics | None, At()] = None
    """Matched by `slot`, or else by all that each says. `Exactly([...])` removes the others, except
    SR-IOV cards. A new `mac` needs a restart.
    """
    extra_config: Annotated[_ExtraConfig | None, At()] = None
    """`Exactly` removes only keys under `guestinfo.`, and not those of Tools or cloud-init. vCenter
    ignores a key that has a field of its own, and `ensure` then fails.
    """
    vapp_properties: Annotated[Entries[XmlText] | None, At()] = None
    """By the key that the guest sees. `REMOVE` goes back to the OVF's default. A change needs a
    restart. A key that the VM's OVF lacks is refused, but a VM with no OVF properties takes any
    key. Passwords are masked, and so is a `SecretStr`.
    """
    custom_attributes: Annotated[_Attributes | None, At()] = None
    """By name. One that vCenter does not know yet is defined for VMs, and stays defined."""
    extra: Annotated[VmExtra | None, At()] = None
    """The rest of a `VirtualMachineConfigSpec`, such as `{"flags": {"vvtdEnabled": True}}`. Most
    changes need a restart.
    """
    annotation: Annotated[XmlText | None, _NOTES] = None
    """Its notes. `""` clears them."""
    tags: Annotated[_Tags | None, At()] = None
    """Each is a `Tag(category=, name=)`, a result, or a name that only one category has. A tag
    replaces another of its category, if that allows only one. `Exactly([...])` removes the others.
    """

    cloud_init: Annotated[CloudInit | None, _CREATE_ONLY] = None
    """Data for the guest's first boot."""
    customization: Annotated[LinuxCustomization | WindowsCustomization | None, _CREATE_ONLY] = None
    """`ensure` waits for its end, unless `wait_for` is `"power"`."""

    is_template: Annotated[Flag | None, At()] = None
    """Only a VM that is off can become a template. A template can be changed only after
    `is_template=False`.
    """
    power: Annotated[vm_state.Power | None, At()] = None
    """`"on"` by default for a new VM. `"off"` asks the guest to shut down, as `VSphere.stop` does.
    Only a VM that runs can be `"suspended"`."""
    wait_for: Annotated[WaitFor | None, At(per_call=True)] = None
    """What a running VM must show before `ensure` returns. `"routable"` by default if the spec
    has a `template`, `ovf`, `library_item` or `power="on"`, and is not for an empty VM: an address
    with a default route."""
    address_filter: Annotated[AddressFilter | None, At(per_call=True)] = None
    """The client's by default."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.vm_group is not None and self.failure_domain and self.failure_domain.vm_group:
            raise ValueError("give either vm_group= or a failure_domain with a group, not both")
        if self.is_template and self.power not in (None, "off"):
            raise ValueError(f"a template cannot be {self.power}")
        if self.is_template and {self.vm_group, self.cluster_module} - {None, REMOVE}:
            raise ValueError("a template never runs, so it joins no VM group or cluster module")
        stopped = self.power not in (None, "on") or self.is_template
        if stopped and self.wait_for in ("routable", "address"):
            raise ValueError("a VM that is off has no address to wait for")
        if self.cloud_init and self.extra_config:
            given = {
                key.lower() for key, v in unwrap(self.extra_config)[0].items() if v is not None
            }
            if both := given & self.cloud_init._guestinfo("", "").keys():
                raise ValueError(f"cloud_init and extra_config both set {min(both)}")
        self._check_origin()
        check_limits(self)
        if self.extra:
            check_clashes(self, {name: sent_as(at) for name, at in settings_of(type(self)).items()})
        return self

    def _check_origin(self) -> None:
        if len(given := [f"{name}=" for name in _SOURCES if getattr(self, name) is not None]) > 1:
            raise ValueError(f"give either {given[0]} or {given[1]}, not both")
        if self._origin in ("ovf", "library_item") and (
            self.linked_clone or self.template_snapshot
        ):
            raise ValueError("only a template has snapshots to clone")
        if self.ovf_options and self._origin in ("template", "guest_id"):
            raise ValueError("ovf_options= is for ovf= or library_item=")

    @property
    def _origin(self) -> str | None:
        """The field by which it would be created."""
        return next((name for name in (*_SOURCES, "guest_id") if getattr(self, name)), None)

    def _source(self) -> Source:
        options = options_of(self)
        verifies = options.verify_tls is not False
        return source_at(
            str(self.ovf), ca_file=options.ca_file and str(options.ca_file), verify_tls=verifies
        )

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> Vm:
        return Vm(self, session, op, options)

    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref:
        return await find_folder(session, op, self.folder)

    def _alone(self, **fields: Any) -> "VirtualMachine":
        """The same VM, with nothing asked of it but `fields`."""
        kept = ("id", "name", "folder", "address_filter")
        return VirtualMachine(**{name: getattr(self, name) for name in kept}, **fields)

    @staticmethod
    def _with_id(id: str) -> "VirtualMachine":
        return VirtualMachine(id=id)

    @classmethod
    @cache
    def _setting_paths(cls) -> tuple[str, ...]:
        return tuple(str(at.path) for at in settings_of(cls).values())

    @classmethod
    @cache
    def _shape(cls) -> Shape[Any]:
        paths = *vm_state.FOR_RESULTS, *cls._setting_paths(), *vm_state.FOR_WRITES
        return vm_state.shape("the state of a VM", *paths)

    @classmethod
    def _result_of(cls, state: Any, only: AddressFilter | None = None) -> VirtualMachineResult:
        return describe(state, only, **cls._read_settings(state.own))

    @classmethod
    async def _marked_by(cls, session: VSphereSession, op: Operation, stack: str) -> dict[str, int]:
        """A retired VM goes with its successor, if it has one yet."""
        heights, succeeded = {}, set()
        async for own in cls._each(session, op, await suspects(session, op, stack)):
            if marks.is_of_stack((notes := vm_state.Notes(own, own.ref)).owner, stack):
                heights[own.ref._moId] = LAYERS_PER_LINK * clone_depth(own)
                succeeded.add(notes.get(vm_state.REPLACES))
            elif name_to_come(own, stack):
                heights[own.ref._moId] = 0
        return {id: height for id, height in heights.items() if id not in succeeded}

    @classmethod
    def _record_in(cls, own: Properties) -> str | None:
        return vm_state.Notes(own, own.ref).record

    @classmethod
    async def _page(
        cls,
        session: VSphereSession,
        op: Operation,
        filters: VmFilters,
        cursor: Sequence[Ref] | None,
    ) -> Page[VirtualMachineResult]:
        return await page_of_vms(cls, session, op, filters, cursor)


VmReference = Annotated[VirtualMachine | VirtualMachineResult | str, reference(str)]
