"""Microsoft Azure, through Azure Resource Manager."""

from cloudsync.adapter.wire import publish
from cloudsync.azure.client import Azure
from cloudsync.azure.kinds.connection import (
    VirtualNetworkGatewayConnection,
    VirtualNetworkGatewayConnectionResult,
)
from cloudsync.azure.kinds.disk import ManagedDisk, ManagedDiskResult
from cloudsync.azure.kinds.gateway import VirtualNetworkGateway, VirtualNetworkGatewayResult
from cloudsync.azure.kinds.generic import GenericResource, GenericResourceResult
from cloudsync.azure.kinds.group import ResourceGroup, ResourceGroupResult
from cloudsync.azure.kinds.interface import NetworkInterface, NetworkInterfaceResult
from cloudsync.azure.kinds.local_gateway import LocalNetworkGateway, LocalNetworkGatewayResult
from cloudsync.azure.kinds.nat_gateway import NatGateway, NatGatewayResult
from cloudsync.azure.kinds.network import VirtualNetwork, VirtualNetworkResult
from cloudsync.azure.kinds.peering import VirtualNetworkPeering, VirtualNetworkPeeringResult
from cloudsync.azure.kinds.public_ip import PublicIP, PublicIPResult
from cloudsync.azure.kinds.route_table import Route, RouteResult, RouteTable, RouteTableResult
from cloudsync.azure.kinds.security_group import (
    NetworkSecurityGroup,
    NetworkSecurityGroupResult,
    SecurityRule,
    SecurityRuleResult,
)
from cloudsync.azure.kinds.subnet import Subnet, SubnetResult
from cloudsync.azure.kinds.vm_disks import DataDisk
from cloudsync.azure.kinds.vm_spec import VirtualMachine, VirtualMachineResult

__all__ = [
    "Azure",
    "DataDisk",
    "GenericResource",
    "GenericResourceResult",
    "LocalNetworkGateway",
    "LocalNetworkGatewayResult",
    "ManagedDisk",
    "ManagedDiskResult",
    "NatGateway",
    "NatGatewayResult",
    "NetworkInterface",
    "NetworkInterfaceResult",
    "NetworkSecurityGroup",
    "NetworkSecurityGroupResult",
    "PublicIP",
    "PublicIPResult",
    "ResourceGroup",
    "ResourceGroupResult",
    "Route",
    "RouteResult",
    "RouteTable",
    "RouteTableResult",
    "SecurityRule",
    "SecurityRuleResult",
    "Subnet",
    "SubnetResult",
    "VirtualMachine",
    "VirtualMachineResult",
    "VirtualNetwork",
    "VirtualNetworkGateway",
    "VirtualNetworkGatewayConnection",
    "VirtualNetworkGatewayConnectionResult",
    "VirtualNetworkGatewayResult",
    "VirtualNetworkPeering",
    "VirtualNetworkPeeringResult",
    "VirtualNetworkResult",
]

publish(__name__, map(globals().get, __all__))
