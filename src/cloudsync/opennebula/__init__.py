"""OpenNebula, through oned's XML-RPC API."""

from cloudsync.opennebula.client import OpenNebula
from cloudsync.opennebula.context import Expand
from cloudsync.opennebula.resources.devices import AttachedDisk, AttachedNic, Disk, Nic
from cloudsync.opennebula.resources.image import Image, ImageResult
from cloudsync.opennebula.resources.network import VirtualNetwork, VirtualNetworkResult
from cloudsync.opennebula.resources.ranges import AddressRange
from cloudsync.opennebula.resources.security_group import (
    SecurityGroup,
    SecurityGroupResult,
    SecurityRule,
)
from cloudsync.opennebula.resources.snapshot import Snapshot, SnapshotResult
from cloudsync.opennebula.resources.template import Template, TemplateResult
from cloudsync.opennebula.resources.vm_group import Role, VmGroup, VmGroupResult
from cloudsync.opennebula.resources.vm_spec import (
    VirtualMachine,
    VirtualMachineResult,
)

__all__ = [
    "AddressRange",
    "AttachedDisk",
    "AttachedNic",
    "Disk",
    "Expand",
    "Image",
    "ImageResult",
    "Nic",
    "OpenNebula",
    "Role",
    "SecurityGroup",
    "SecurityGroupResult",
    "SecurityRule",
    "Snapshot",
    "SnapshotResult",
    "Template",
    "TemplateResult",
    "VirtualMachine",
    "VirtualMachineResult",
    "VirtualNetwork",
    "VirtualNetworkResult",
    "VmGroup",
    "VmGroupResult",
]
