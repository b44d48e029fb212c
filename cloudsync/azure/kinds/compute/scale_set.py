"""Virtual machine scale sets."""

from typing import Annotated, Any, Literal

from pydantic import Field, Strict

from cloudsync.adapter.engine import Operation, Options, Unique
from cloudsync.adapter.specs import (
    AnyCase,
    At,
    Count,
    Flag,
    FrozenMapping,
    Name,
    Removable,
    Secret,
    Values,
    folded,
    unordered,
    unwrap,
)
from cloudsync.azure.ids import ArmId, id_of
from cloudsync.azure.kinds.compute import options, vm_guest
from cloudsync.azure.kinds.compute.disk import DEFAULT_SKU, shrinks
from cloudsync.azure.kinds.compute.scale_set_instances import (
    UPGRADE_MODE,
    ScaleSet,
    upgrades_itself,
)
from cloudsync.azure.kinds.compute.scale_set_parts import (
    DATA_DISKS,
    EXTENSIONS,
    PROFILE,
    NewDisks,
    ScaleSetExtension,
    edit_data_disks,
)
from cloudsync.azure.kinds.compute.scale_set_result import VirtualMachineScaleSetResult
from cloudsync.azure.kinds.compute.vm_disks import SLOT_SKU
from cloudsync.azure.kinds.compute.vm_guest import USERNAME, CloudInit, Image, PublicKey
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.identity.user_assigned import Identified
from cloudsync.azure.kinds.network.application_group import ApplicationGroups
from cloudsync.azure.kinds.network.interface import network_around
from cloudsync.azure.kinds.network.load_balancer import Pools, ProbeReference, membership
from cloudsync.azure.kinds.network.parts import Memberships, Named
from cloudsync.azure.kinds.network.security_group import SecurityGroupReference
from cloudsync.azure.kinds.network.subnet import SubnetReference
from cloudsync.azure.kinds.properties import Link, Property, Word
from cloudsync.azure.kinds.spec import Zone
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import PRIMARY, Body, dig

_AT = options.Profile(PROFILE)
_NIC = f"{PROFILE}.networkProfile.networkInterfaceConfigurations.{PRIMARY}"
_ADDRESS = f"{_NIC}.properties.ipConfigurations.{PRIMARY}"
_OS_DISK, _LOGIN = f"{PROFILE}.storageProfile.osDisk", f"{PROFILE}.osProfile"
_LONGEST_WINDOWS_PREFIX = 9


def _changes_source(old: Any, new: Any) -> bool:
    """Between the marketplace and images of one's own."""
    return str(old).startswith("/") != str(new).startswith("/")


def _changes_network(old: Any, new: Any) -> bool:
    return network_around(old) != network_around(new)


class _Image(Property):
    def read(self, body: Body) -> str | None:
        return vm_guest.image_of({"properties": dig(body, PROFILE)})

    def encode(self, draft: Draft, value: str) -> str:
        return vm_guest.image_within(value, draft.settings.subscription_id)

    def write(self, draft: Draft, value: str) -> None:
        draft.put(self.path, vm_guest.image_reference(value))


class VirtualMachineScaleSet(Identified):
    """Identical VMs from one model. It needs `image`, `size`, `subnet` and a login.

    A change to that model may restart them. A new one is uniform, and in its `extra` the NIC is
    called `nic`, and its address `ipconfig1`.

    - Any change to the instances' model needs `allow_restart=True`.
    - A new `image` wipes the OS disks, so it also needs `allow_data_loss=True`. So does dropping a
      data disk, and scaling in or replacing a set that has data disks.
    - Instances on an older model are drift, whoever left them so. cloudsync upgrades them one at a
      time, and does not wait for their health. It stops at a failure, and a rerun begins with that
      instance.
    - Protected instances stay as they are, and still show as drift.
    - Only Uniform sets are created. The instances of a Flexible one are not compared.
    """

    _noun = "scale set"
    _type = "Microsoft.Compute/virtualMachineScaleSets"
    _result = VirtualMachineScaleSetResult
    _model = "VirtualMachineScaleSet"
    _layer = 6
    _created_with = FrozenMapping(
        {
            "properties.orchestrationMode": "Uniform",
            "properties.singlePlacementGroup": False,  # Or it could not grow beyond 100.
            f"{_OS_DISK}.createOption": "FromImage",
            f"{_NIC}.name": "nic",
            f"{_NIC}.properties.primary": True,
            f"{_ADDRESS}.name": "ipconfig1",
            f"{_ADDRESS}.properties.primary": True,
        }
    )
    _also_at = FrozenMapping(
        password=(f"{_LOGIN}.adminPassword",),
        ssh_keys=(f"{_LOGIN}.linuxConfiguration.ssh",),
        cloud_init=(f"{_LOGIN}.customData",),
        data_disks=(DATA_DISKS,),
    )
    _slow_to_put = True
    _listed_in_full = False
    _made_in_seconds = False

    image: Annotated[
        Image | None,
        _Image(
            f"{PROFILE}.storageProfile.imageReference",
            required=True,
            immutable=_changes_source,
            compare=folded,
        ),
    ] = None
    """As a VM's. A new one wipes each instance's OS disk."""
    size: Annotated[Name | None, Property("sku.name", required=True, compare=folded)] = None
    """Each instance's, such as `"Standard_D2s_v5"`. A change needs a restart."""
    capacity: Annotated[
        Annotated[int, Strict(), Field(ge=0, le=1000)] | None, Property("sku.capacity", default=1)
    ] = None
    """How many instances. Leave it out to leave it to autoscale: a new one then starts with 1."""
    zones: Annotated[Values[Zone] | None, Property("zones", immutable=True, compare=unordered)] = (
        None
    )
    """The availability zones to spread over, such as `[1, 2, 3]`."""
    upgrade_mode: Annotated[
        AnyCase[Literal["manual", "automatic", "rolling"]] | None,
        Word(UPGRADE_MODE, default="manual"),
    ] = None
    """Whether Azure brings instances to a new model: all at once, or by their `health_probe`."""
    upgrade_instances: Annotated[Flag | None, At(per_call=True)] = None
    """`False` leaves those on an older model to you. They are still drift."""
    subnet: Annotated[
        SubnetReference | None,
        Link(f"{_ADDRESS}.properties.subnet", required=True, immutable=_changes_network),
    ] = None
    """In its region. It can change within its vnet."""
    security_group: Annotated[
        Removable[SecurityGroupReference] | None, Link(f"{_NIC}.properties.networkSecurityGroup")
    ] = None
    """An NSG that applies besides the subnet's. `REMOVE` detaches it. A change needs a restart."""
    pools: Annotated[
        Pools | None, Memberships(f"{_ADDRESS}.properties.loadBalancerBackendAddressPools")
    ] = None
    """Load balancers' pools to be in: `[load_balancer.pool("web")]`. `Exactly` leaves the rest. A
    change needs a restart.
    """
    application_security_groups: Annotated[
        ApplicationGroups | None, Memberships(f"{_ADDRESS}.properties.applicationSecurityGroups")
    ] = None
    """Those to be in. `Exactly` leaves the rest. A change needs a restart."""
    health_probe: Annotated[
        Removable[ProbeReference] | None, Link(f"{PROFILE}.networkProfile.healthProbe")
    ] = None
    """`load_balancer.probe("http")`, by which a rolling upgrade goes. `REMOVE` detaches it. A
    change needs a restart.
    """
    accelerated_networking: Annotated[
        Flag | None, Property(f"{_NIC}.properties.enableAcceleratedNetworking")
    ] = None
    """Whether it uses SR-IOV, which its size must support. Off by default. A change needs a
    restart.
    """
    username: Annotated[Name | None, At(create_only=True, default=USERNAME)] = None
    """`"azureuser"` by default."""
    password: Annotated[Secret | None, At(create_only=True)] = None
    """As a VM's."""
    ssh_keys: Annotated[Values[PublicKey] | None, At(create_only=True, lists=True)] = None
    """As a VM's."""
    cloud_init: Annotated[CloudInit | None, At(create_only=True)] = None
    """As a VM's. Azure would not show which instances have run a new one."""
    hostname_prefix: Annotated[Name | None, At(create_only=True)] = None
    """By default the first 9 characters of its name, which is all that Windows takes."""
    os_disk_gb: Annotated[
        Annotated[Count, Field(le=4095)] | None,
        Property(f"{_OS_DISK}.diskSizeGB", immutable=shrinks),
    ] = None
    """In GiB, the image's by default. It can only grow."""
    os_disk_sku: Annotated[
        Name | None, Property(f"{_OS_DISK}.{SLOT_SKU}", immutable=True, compare=folded)
    ] = None
    """`"StandardSSD_LRS"` by default."""
    os_disk_caching: Annotated[options.Caching | None, _AT.caching] = None
    """The host's cache, `"read-write"` by default. A change needs a restart."""
    ephemeral_os_disk: Annotated[options.Placement | None, _AT.ephemeral] = None
    """As a VM's."""
    data_disks: Annotated[NewDisks | None, At()] = None
    """Each instance makes its own, which go with it. Matched by LUN: `Exactly` deletes the rest. A
    change needs a restart.
    """
    extensions: Annotated[Named[ScaleSetExtension] | None, EXTENSIONS] = None
    """Matched by name. `Exactly` removes the rest. A change needs a restart."""
    plan: Annotated[options.Plan | None, options.PLAN] = None
    """As a VM's."""
    trusted_launch: Annotated[Flag | None, _AT.trusted_launch] = None
    """For an image of generation 2. To lose it needs a replacement."""
    secure_boot: Annotated[Flag | None, _AT.secure_boot] = None
    """On by default with `trusted_launch`. A change needs a restart."""
    vtpm: Annotated[Flag | None, _AT.vtpm] = None
    """On by default with `trusted_launch`. A change needs a restart."""
    spot: Annotated[Flag | None, _AT.spot] = None
    """Whether Azure may evict its instances, for a lower price."""
    eviction: Annotated[options.Eviction | None, _AT.eviction] = None
    """What becomes of a spot instance. Azure's default is `"deallocate"`."""
    max_price: Annotated[options.Price | None, _AT.max_price] = None
    """In US dollars an hour, or -1, the default, for up to the regular price. A change needs a
    restart.
    """
    boot_diagnostics: Annotated[options.BootDiagnostics | None, _AT.boot_diagnostics] = None
    """As a VM's. A change needs a restart."""

    def _encoded_secrets(self) -> list[str]:
        return [vm_guest.encoded(str(self.cloud_init))] if self.cloud_init else []

    def _mentions(self) -> list[ArmId]:
        return [*self._uses(), *filter(None, map(ArmId.find, (self.image, self.boot_diagnostics)))]

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        pools = (result.pools if result else ()), unwrap(self.pools or ())[0]
        has, will_have = (
            [membership(id, id_of(pool).within(id.subscription)) for pool in each] for each in pools
        )
        return has, will_have

    def _edit(self, draft: Draft) -> None:
        super()._edit(draft)
        _AT.complete(draft, self)
        edit_data_disks(draft, self.data_disks)
        if not draft.creating:
            return
        draft.default(_AT.caching.path, "ReadWrite")
        sku = "Standard_LRS" if self.ephemeral_os_disk else DEFAULT_SKU
        draft.default(f"{_OS_DISK}.{SLOT_SKU}", sku)
        prefix = vm_guest.host_name(self._arm_id().name[:_LONGEST_WINDOWS_PREFIX])
        if login := vm_guest.login_of(self, self.hostname_prefix or prefix):
            login["computerNamePrefix"] = login.pop("computerName")
            draft.put(_LOGIN, login)

    @classmethod
    def _guard(cls, before: Body, draft: Draft) -> None:
        if upgrades_itself(draft.body) and dig(before, "sku.capacity"):
            for path in (PROFILE, "sku.name"):
                draft.demand(path, "restart")
        super()._guard(before, draft)

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> ScaleSet:
        return ScaleSet(self, session, op, options)
