"""VMware vSphere, through vCenter's SOAP API."""

from cloudsync.vsphere.addresses import AddressFilter
from cloudsync.vsphere.client import VSphere
from cloudsync.vsphere.resources.cluster_module import ClusterModule, ClusterModuleResult
from cloudsync.vsphere.resources.customization import (
    CloudInit,
    IpSettings,
    LinuxCustomization,
    WindowsCustomization,
)
from cloudsync.vsphere.resources.folder import Folder, FolderResult
from cloudsync.vsphere.resources.groups import HostGroup, HostGroupResult, VmGroup, VmGroupResult
from cloudsync.vsphere.resources.placement import FailureDomain
from cloudsync.vsphere.resources.port_group import DistributedPortGroup, DistributedPortGroupResult
from cloudsync.vsphere.resources.resource_pool import ResourcePool, ResourcePoolResult
from cloudsync.vsphere.resources.rules import (
    AntiAffinityRule,
    AntiAffinityRuleResult,
    VmHostRule,
    VmHostRuleResult,
)
from cloudsync.vsphere.resources.snapshot import Snapshot, SnapshotResult
from cloudsync.vsphere.resources.tag_category import TagCategory, TagCategoryResult
from cloudsync.vsphere.resources.tags import Tag, TagResult
from cloudsync.vsphere.resources.vm_disks import Disk
from cloudsync.vsphere.resources.vm_nics import Nic
from cloudsync.vsphere.resources.vm_result import DiskResult, NicResult, VirtualMachineResult
from cloudsync.vsphere.resources.vm_spec import VirtualMachine

__all__ = [
    "AddressFilter",
    "AntiAffinityRule",
    "AntiAffinityRuleResult",
    "CloudInit",
    "ClusterModule",
    "ClusterModuleResult",
    "Disk",
    "DiskResult",
    "DistributedPortGroup",
    "DistributedPortGroupResult",
    "FailureDomain",
    "Folder",
    "FolderResult",
    "HostGroup",
    "HostGroupResult",
    "IpSettings",
    "LinuxCustomization",
    "Nic",
    "NicResult",
    "ResourcePool",
    "ResourcePoolResult",
    "Snapshot",
    "SnapshotResult",
    "Tag",
    "TagCategory",
    "TagCategoryResult",
    "TagResult",
    "VSphere",
    "VirtualMachine",
    "VirtualMachineResult",
    "VmGroup",
    "VmGroupResult",
    "VmHostRule",
    "VmHostRuleResult",
    "WindowsCustomization",
]
