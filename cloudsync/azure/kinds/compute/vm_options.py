"""The fields that only some VMs have."""

from dataclasses import replace
from typing import Annotated, Any

from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import At, Flag, Name, folded
from cloudsync.azure.kinds.compute.availability_set import AvailabilitySetReference
from cloudsync.azure.kinds.compute.disk import GENERATED_NAME
from cloudsync.azure.kinds.compute.options import (
    PLAN,
    BootDiagnostics,
    Caching,
    Eviction,
    Placement,
    Plan,
    Price,
    Profile,
    without_idle_options,
)
from cloudsync.azure.kinds.compute.vm_disks import OS_DISK
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.identity.user_assigned import Identified, IdentifiedResult
from cloudsync.azure.kinds.properties import Link, Property

OS_DISK_NAME = f"{OS_DISK}.name"
PATCHED = (
    *("identity", "properties.securityProfile"),
    *("properties.billingProfile", "properties.diagnosticsProfile"),
)

_AT = Profile("properties")
# From Terraform's provider, and Microsoft's page "Enable Trusted launch on existing Azure VMs".
_ONLY_WHILE_DEALLOCATED = ("trusted_launch", "secure_boot", "vtpm", "max_price", "os_disk_caching")


class VmOptionsResult(IdentifiedResult):
    availability_set: str | None = None
    """Its ARM id, if it is in one."""
    plan: str | None = None
    """Its marketplace plan, as `publisher:product:name`."""
    trusted_launch: bool = False
    """Whether it has Trusted Launch."""
    secure_boot: bool = False
    """Whether it starts only signed code."""
    vtpm: bool = False
    """Whether it has a virtual TPM."""
    spot: bool = False
    """Whether Azure may evict it."""
    eviction: str | None = None
    """For a spot VM, `"deallocate"` or `"delete"`."""
    max_price: float | None = None
    """For a spot VM, in US dollars an hour, or -1."""
    boot_diagnostics: bool | str | None = None
    """`True`, or the URL of the storage account that has them. `None` if they are off."""
    os_disk_name: Annotated[str | None, Property(OS_DISK_NAME)] = None
    """The name of its OS disk."""
    os_disk_caching: str | None = None
    """Such as `"read-write"`."""
    ephemeral_os_disk: str | None = None
    """Where on its host the OS disk is, if it is there."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        is_chosen = not GENERATED_NAME.search(folded(self.os_disk_name))
        name = self.os_disk_name if is_chosen else None
        return without_idle_options(super()._for_spec(values)) | {"os_disk_name": name}


class VmOptions(Identified):
    availability_set: Annotated[
        AvailabilitySetReference | None, Link("properties.availabilitySet", immutable=True)
    ] = None
    """One in its group, for a VM that has no `zone` and is no `spot` VM."""
    plan: Annotated[Plan | None, PLAN] = None
    """`"publisher:product:name"`, for a marketplace image whose terms you have accepted."""
    trusted_launch: Annotated[Flag | None, _AT.trusted_launch] = None
    """For an image of generation 2. To get it the VM is deallocated, and to lose it replaced."""
    secure_boot: Annotated[Flag | None, _AT.secure_boot] = None
    """On by default with `trusted_launch`. For a change the VM is deallocated."""
    vtpm: Annotated[Flag | None, _AT.vtpm] = None
    """On by default with `trusted_launch`. For a change the VM is deallocated."""
    spot: Annotated[Flag | None, _AT.spot] = None
    """Whether Azure may evict it, for a lower price. `power="on"` starts an evicted one again."""
    eviction: Annotated[Eviction | None, _AT.eviction] = None
    """What becomes of a spot VM. Azure's default is `"deallocate"`, which keeps its disks."""
    max_price: Annotated[Price | None, _AT.max_price] = None
    """In US dollars an hour, or -1, the default, for up to the regular price. For a change the VM
    is deallocated.
    """
    boot_diagnostics: Annotated[BootDiagnostics | None, _AT.boot_diagnostics] = None
    """`True` keeps them in Azure's storage. Or give a `StorageAccount`, or its blobs' URL."""
    os_disk_name: Annotated[Name | None, At(create_only=True)] = None
    """Azure makes one up by default. The disk goes with the VM either way."""
    os_disk_caching: Annotated[Caching | None, _AT.caching] = None
    """The host's cache, `"read-write"` by default. For a change the VM is deallocated."""
    ephemeral_os_disk: Annotated[Placement | None, _AT.ephemeral] = None
    """Keeps the OS disk on that disk of the host, where a resize or an eviction wipes it."""

    def _edit(self, draft: Draft) -> None:
        super()._edit(draft)
        _AT.complete(draft, self)
        if not draft.creating:
            draft.changes[:] = (
                replace(c, needs=c.needs or "restart") if c.field in _ONLY_WHILE_DEALLOCATED else c
                for c in draft.changes
            )
        elif self.availability_set and (self.spot or draft.get("zones")):
            raise InvalidSpec("a VM in an availability set can have neither zone= nor spot=")
