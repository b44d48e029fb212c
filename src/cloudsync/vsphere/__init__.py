"""VMware vSphere, through vCenter's SOAP API."""

from cloudsync.vsphere.client import VSphere
from cloudsync.vsphere.resources.cluster_module import ClusterModule, ClusterModuleResult
from cloudsync.vsphere.resources.placement import FailureDomain
from cloudsync.vsphere.resources.vm import VirtualMachine, VirtualMachineResult
from cloudsync.vsphere.resources.vm_group import VmGroup, VmGroupResult

__all__ = [
    "ClusterModule",
    "ClusterModuleResult",
    "FailureDomain",
    "VSphere",
    "VirtualMachine",
    "VirtualMachineResult",
    "VmGroup",
    "VmGroupResult",
]
