"""VMware vSphere, through vCenter's SOAP API."""

from cloudsync.adapter.wire import publish
from cloudsync.vsphere.addresses import AddressFilter
from cloudsync.vsphere.client import VSphere
from cloudsync.vsphere.kinds.cluster_module import ClusterModule, ClusterModuleResult
from cloudsync.vsphere.kinds.customization import (
    CloudInit,
    IpSettings,
    LinuxCustomization,
    WindowsCustomization,
)
from cloudsync.vsphere.kinds.folder import Folder, FolderResult
from cloudsync.vsphere.kinds.groups import HostGroup, HostGroupResult, VmGroup, VmGroupResult
from cloudsync.vsphere.kinds.placement import FailureDomain
from cloudsync.vsphere.kinds.port_group import DistributedPortGroup, DistributedPortGroupResult
from cloudsync.vsphere.kinds.resource_pool import ResourcePool, ResourcePoolResult
from cloudsync.vsphere.kinds.rules import (
    AntiAffinityRule,
    AntiAffinityRuleResult,
    VmHostRule,
    VmHostRuleResult,
)
from cloudsync.vsphere.kinds.snapshot import Snapshot, SnapshotResult
from cloudsync.vsphere.kinds.tag_category import TagCategory, TagCategoryResult
from cloudsync.vsphere.kinds.tags import Tag, TagResult
from cloudsync.vsphere.kinds.vm_disks import Disk
from cloudsync.vsphere.kinds.vm_nics import Nic
from cloudsync.vsphere.kinds.vm_result import DiskResult, NicResult, VirtualMachineResult
from cloudsync.vsphere.kinds.vm_spec import VirtualMachine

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

publish(__name__, map(globals().get, __all__))
