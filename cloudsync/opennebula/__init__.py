"""OpenNebula, through oned's XML-RPC API."""

from cloudsync.adapter.wire import publish
from cloudsync.opennebula.client import OpenNebula
from cloudsync.opennebula.context import Expand
from cloudsync.opennebula.kinds.devices import AttachedDisk, AttachedNic, Disk, Nic
from cloudsync.opennebula.kinds.image import Image, ImageResult
from cloudsync.opennebula.kinds.network import VirtualNetwork, VirtualNetworkResult
from cloudsync.opennebula.kinds.ranges import AddressRange
from cloudsync.opennebula.kinds.security_group import (
    SecurityGroup,
    SecurityGroupResult,
    SecurityRule,
)
from cloudsync.opennebula.kinds.snapshot import Snapshot, SnapshotResult
from cloudsync.opennebula.kinds.template import Template, TemplateResult
from cloudsync.opennebula.kinds.vm_group import Role, VmGroup, VmGroupResult
from cloudsync.opennebula.kinds.vm_spec import VirtualMachine, VirtualMachineResult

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

publish(__name__, map(globals().get, __all__))
