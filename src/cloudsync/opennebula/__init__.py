"""OpenNebula, through oned's XML-RPC API."""

from cloudsync.opennebula.client import OpenNebula
from cloudsync.opennebula.context import Expand
from cloudsync.opennebula.resources.image import Image, ImageResult
from cloudsync.opennebula.resources.network import (
    AddressRange,
    VirtualNetwork,
    VirtualNetworkResult,
)
from cloudsync.opennebula.resources.vm import VirtualMachine, VirtualMachineResult
from cloudsync.opennebula.resources.vm_devices import Disk, Nic

__all__ = [
    "AddressRange",
    "Disk",
    "Expand",
    "Image",
    "ImageResult",
    "Nic",
    "OpenNebula",
    "VirtualMachine",
    "VirtualMachineResult",
    "VirtualNetwork",
    "VirtualNetworkResult",
]
