"""Virtual machines."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from cloudsync.adapter.engine import (
    Operation,
    Options,
    Unique,
)
from cloudsync.adapter.specs import (
    AnyCase,
    At,
    Children,
    Count,
    Entry,
    FrozenMapping,
    Name,
    Secret,
    Values,
    distinct,
    folded,
    unordered,
    unwrap,
)
from cloudsync.adapter.wire import MASK
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.compute import vm_details, vm_disks, vm_guest
from cloudsync.azure.kinds.compute.disk import cannot_convert, shrinks
from cloudsync.azure.kinds.compute.vm_changing import Vm
from cloudsync.azure.kinds.compute.vm_details import INTERFACES, SIZE, Power, power_of
from cloudsync.azure.kinds.compute.vm_disks import (
    DATA_DISKS,
    OS_DISK,
    SLOT_SKU,
    DataDisk,
    DiskFields,
    by_lun,
)
from cloudsync.azure.kinds.compute.vm_guest import USERNAME, CloudInit, Image, PublicKey, encoded
from cloudsync.azure.kinds.compute.vm_options import PATCHED, VmOptions, VmOptionsResult
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.network.interface import InterfaceReference
from cloudsync.azure.kinds.properties import Derived, Inline, Link, Links, ListOfOne, Property, Word
from cloudsync.azure.kinds.spec import BY_ID, ById, Zone, distinct_ids, sole_uses
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import Body, dig, provisioning_state

DataDisks = Annotated[Children[DataDisk], BeforeValidator(by_lun), distinct(lambda disk: disk.lun)]


def _as_nics(ids: Sequence[str]) -> tuple[frozenset[str], frozenset[str]]:
    return unordered(ids[:1]), unordered(ids)


class _Nics(Links):
    def read(self, body: Body) -> tuple[str, ...]:
        return vm_details.interfaces_of(body)

    def write(self, draft: Draft, ids: Sequence[str]) -> None:
        draft.put(self.path, [{"id": id, "properties": {"primary": id == ids[0]}} for id in ids])

    def entries(self, draft: Draft, value: Any) -> tuple[Sequence[str], Sequence[str]]:
        ids = self.encode(draft, value or ()), self.read(draft.body)
        return list(map(folded, ids[0])), list(map(folded, ids[1]))

    def notable(self, body: Body, value: Any) -> dict[str, str]:
        """A VM cannot be without its primary one, which is therefore nobody's addition."""
        return {folded(id): ArmId.parse(id).label for id in self.read(body)[1:]}

    def edit(self, draft: Draft, name: str, value: Any) -> None:
        held = self.read(draft.body)
        if value is None and (dropped := draft.dropped(name)):
            value = [*held[:1], *(id for id in held[1:] if folded(id) not in dropped)]
        elif value is not None:
            value = [*value, *(id for id in held if Entry(name, folded(id)) in draft.undeclared)]
        Property.edit(self, draft, name, value)
        if not draft.creating:
            draft.demand(name, "restart")


def _disks_by_lun(vm: Body) -> dict[int, str | None]:
    return {lun: dig(slot, "managedDisk.id") for lun, slot in vm_disks.data_disks(vm).items()}


class VirtualMachineResult(VmOptionsResult):
    """A virtual machine."""

    size: str | None
    """Such as `"Standard_D2s_v5"`."""
    zone: str | None
    """The availability zone, if it is in one."""
    os: Annotated[Literal["linux", "windows"] | None, Word(f"{OS_DISK}.osType")]
    """The system on its OS disk."""
    username: Annotated[str | None, Property("properties.osProfile.adminUsername")] = None
    """The administrator's login. `None` for a VM that was made from an existing disk."""
    hostname: Annotated[str | None, Property("properties.osProfile.computerName")] = None
    """The host name that it was created with."""
    power: Annotated[Power | None, Derived(power_of)]
    """`None` while it changes, and for a VM that never came up."""
    provisioning_state: Annotated[str, Derived(provisioning_state)]
    """Such as `"Succeeded"`, `"Updating"` or `"Failed"`."""
    nics: tuple[str, ...]
    """The ARM ids of its NICs, the primary one first."""
    os_disk: Annotated[str | None, Link(f"{OS_DISK}.managedDisk")]
    """The OS disk's ARM id."""
    os_disk_gb: Annotated[int | None, Property(f"{OS_DISK}.diskSizeGB")] = None
    """Its size in GiB. Azure does not show it while the VM is deallocated."""
    os_disk_sku: Annotated[str | None, Property(f"{OS_DISK}.{SLOT_SKU}")] = None
    """Such as `"StandardSSD_LRS"`. It is `None` too while the VM is deallocated."""
    data_disks: Annotated[dict[int, str | None], Derived(_disks_by_lun)]
    """The data disks' ARM ids, by LUN."""
    address: str | None
    """The primary private address."""
    public_address: str | None
    """The first public address, if it has one."""
    addresses: tuple[str, ...]
    """The private ones, and then the public ones, each once."""
    image: Annotated[str | None, Derived(vm_guest.image_of)] = None
    """The image that it came from, as it was asked for. `None` if it was made from a disk."""
    image_version: Annotated[str | None, Property(f"{vm_guest.IMAGE}.exactVersion")] = None
    """The version that it got, which tells what `latest` was."""
    ssh_keys: Annotated[tuple[str, ...], Derived(vm_guest.keys_of)] = Field(default=(), repr=False)
    """The public keys that it was created with."""
    password_login: Annotated[bool, Derived(vm_guest.has_password)] = False
    """Whether it was created to take a password."""
    data_disk_details: Annotated[tuple[DataDisk, ...], Derived(vm_disks.as_declared)] = Field(
        default=(), repr=False
    )
    """Each has a size if it goes with the VM, and otherwise the id of its `disk`."""
    extensions: Annotated[tuple[str, ...], Inline(vm_details.EXTENSIONS)] = ()
    """The names of its extensions."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        disks = self.data_disk_details or by_lun(self.data_disks)
        password = MASK if self.password_login else None
        return super()._for_spec(values) | {"data_disks": disks, "password": password}

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualMachine": ...


class VirtualMachine(VmOptions):
    """A Linux or Windows VM. It needs `image`, `size`, `nics`, and `ssh_keys` or `password`.

    **Restarts.** From a stop for a change until it runs again, the VM has the tag
    `cloudsync-restarting`. After a crash or a failed start, a plan therefore shows `power` as
    drift, and the same spec starts the VM. A size's temporary disk survives neither a resize nor a
    deallocation. While the VM is deallocated, its result's `os_disk_gb` and `os_disk_sku` are
    `None`.

    **Comparison.** Azure shows a VM's image, login, host name and keys, so those are compared even
    if it has no record. `latest` is no difference, nor is the version that it gave, nor a key's
    comment. Only the record can tell a new `password` or `cloud_init`.

    **Replacement.** Between the old VM and the new one, each data disk has the tag
    `cloudsync-kept-for`. After a crash, any create of that VM finds the disks by it, and a delete
    or `destroy` removes those that the VM made. If the VM made a disk that cannot become what the
    spec asks, such as a smaller one, the replacement needs `allow_data_loss=True`.

    **Deletion.** The attached disks that the VM made go with it, unless someone has set their
    `deleteOption` to `Detach`. Its NICs, the disks that it was given, an OS disk that was swapped
    in and disks that you have detached all stay, whatever their `deleteOption`.

    To delete a VM that cloudsync did not create, give its id or result, or pass `adopt=True`. The
    disks whose generated names prove that the VM made them then go too, and its other own disks
    follow their `deleteOption`. Once a stack has claimed the VM, its OS disk goes with it, and so
    do the disks that its spec gives by size.
    """

    _noun = "virtual machine"
    _type = "Microsoft.Compute/virtualMachines"
    _result = VirtualMachineResult
    _short_name = "VM"
    _model = "VirtualMachine"
    _layer = 6
    # A PUT would need the right to join each NIC, and must not alter what only a create may set.
    _patches = ("tags", SIZE, OS_DISK, DATA_DISKS, INTERFACES, *PATCHED)
    _also_at = FrozenMapping(
        image=(vm_guest.IMAGE,),
        password=("properties.osProfile.adminPassword",),
        ssh_keys=("properties.osProfile.linuxConfiguration.ssh",),
        cloud_init=("properties.osProfile.customData",),
        data_disks=(DATA_DISKS,),
    )
    _listed_in_full = False
    _made_in_seconds = False

    image: Annotated[Image | None, At(create_only=True, required=True)] = None
    """`"Canonical:ubuntu-24_04-lts:server:latest"`, or an image's id, spec or result. One from a
    gallery that is specialized takes no login. The image decides between Linux and Windows.
    """
    size: Annotated[Name | None, Property(SIZE, required=True, compare=folded)] = None
    """Such as `"Standard_D2s_v5"`. A new one restarts a running VM. It also wipes an ephemeral OS
    disk, which needs `allow_data_loss=True`.
    """
    zone: Annotated[Zone | None, ListOfOne("zones", immutable=True)] = None
    """An availability zone, such as `1`."""
    nics: Annotated[
        Annotated[Values[InterfaceReference], Field(min_length=1), distinct_ids] | None,
        _Nics(INTERFACES, required=True, compare=_as_nics),
    ] = None
    """Existing NICs, of which the first is the primary one. For a change it is deallocated. A NIC
    in another vnet needs a replacement.
    """
    username: Annotated[Name | None, At(create_only=True, default=USERNAME)] = None
    """`"azureuser"` by default. Azure refuses such names as `admin` and `root`."""
    password: Annotated[Secret | None, At(create_only=True)] = None
    """Windows needs one. Azure wants three of lower, upper, digit and symbol."""
    ssh_keys: Annotated[Values[PublicKey] | None, At(create_only=True, lists=True)] = None
    """For Linux. The text of RSA or Ed25519 `.pub` files."""
    cloud_init: Annotated[CloudInit | None, At(create_only=True)] = None
    """Custom data of up to 65,535 bytes, not yet encoded. It is kept secret."""
    hostname: Annotated[Name | None, At(create_only=True)] = None
    """By default the VM's name, with `-` in place of `_` and of letters outside ASCII. Windows
    takes 15 characters.
    """
    os_disk_gb: Annotated[Annotated[Count, Field(le=4095)] | None, At(immutable=shrinks)] = None
    """In GiB, the image's by default. It can only grow, for which the VM is deallocated."""
    os_disk_sku: Annotated[Name | None, At(immutable=cannot_convert)] = None
    """`"StandardSSD_LRS"` by default. For a change the VM is deallocated."""
    data_disks: Annotated[DataDisks | None, At()] = None
    """Matched by LUN. `Exactly` detaches the others, and deletes none. Some changes of a `DataDisk`
    need a restart.
    """
    power: Annotated[AnyCase[Power] | None, At()] = None
    """A new VM is on by default. One that is deallocated also counts as off."""

    def _encoded_secrets(self) -> list[str]:
        return [encoded(str(self.cloud_init))] if self.cloud_init else []

    def _mentions(self) -> list[ArmId]:
        return [*self._uses(), *filter(None, map(ArmId.find, (self.image, self.boot_diagnostics)))]

    def _edit(self, draft: Draft) -> None:
        super()._edit(draft)
        if draft.creating:
            self._edit_new(draft)
        elif any(change.field == "size" for change in draft.changes):
            _resized(draft, "size", restarts=self._stays_on(draft.body))
        vm_disks.edit_data_disks(draft, self.data_disks)

    @classmethod
    def _guard(cls, before: Body, draft: Draft) -> None:
        if folded(draft.get(SIZE)) != folded(dig(before, SIZE)):
            _resized(draft, SIZE, restarts=vm_details.may_be_running(before))

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        slots, nics = (result.data_disks, result.nics) if result else ({}, ())
        given = filter(None, (d.disk or slots.get(d.lun) for d in unwrap(self.data_disks or ())[0]))
        has, wanted = (*filter(None, slots.values()), *nics), (*given, *(self.nics or nics))
        return sole_uses(id, has), sole_uses(id, wanted)

    def _edit_new(self, draft: Draft) -> None:
        image = vm_guest.image_within(self.image, draft.settings.subscription_id)
        draft.note("image", None, image)
        draft.put(vm_guest.IMAGE, vm_guest.image_reference(image))
        host = self.hostname or vm_guest.host_name(self._arm_id().name)
        draft.put("properties.osProfile", vm_guest.login_of(self, host))
        (os_disk := draft.nested(None, "")).body = draft.get(OS_DISK) or {}
        os_disk.put("name", self.os_disk_name)
        vm_disks.edit_own(os_disk, "FromImage", self._os_disk())
        draft.put(OS_DISK, os_disk.body)

    def _os_disk(self) -> DiskFields:
        return DiskFields("os_disk_gb", self.os_disk_gb, "os_disk_sku", self.os_disk_sku)

    def _stays_on(self, state: Body) -> bool:
        return vm_details.may_be_running(state) and self.power in (None, "on")

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> Vm:
        return Vm(self, session, op, options)


VmReference = Annotated[VirtualMachine | VirtualMachineResult | ById, BY_ID]


def _resized(draft: Draft, field: str, *, restarts: bool) -> None:
    if restarts:
        draft.demand(field, "restart")
    draft.changes += vm_disks.lost_by(draft.body, "a new size")
