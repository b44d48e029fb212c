"""Microsoft Azure, through Azure Resource Manager."""

from cloudsync.azure.client import Azure
from cloudsync.azure.resources.connection import (
    VirtualNetworkGatewayConnection,
    VirtualNetworkGatewayConnectionResult,
)
from cloudsync.azure.resources.disk import ManagedDisk, ManagedDiskResult
from cloudsync.azure.resources.gateway import VirtualNetworkGateway, VirtualNetworkGatewayResult
from cloudsync.azure.resources.generic import GenericResource, GenericResourceResult
from cloudsync.azure.resources.group import ResourceGroup, ResourceGroupResult
from cloudsync.azure.resources.interface import NetworkInterface, NetworkInterfaceResult
from cloudsync.azure.resources.local_gateway import LocalNetworkGateway, LocalNetworkGatewayResult
from cloudsync.azure.resources.nat_gateway import NatGateway, NatGatewayResult
from cloudsync.azure.resources.network import VirtualNetwork, VirtualNetworkResult
from cloudsync.azure.resources.peering import VirtualNetworkPeering, VirtualNetworkPeeringResult
from cloudsync.azure.resources.public_ip import PublicIP, PublicIPResult
from cloudsync.azure.resources.route_table import Route, RouteResult, RouteTable, RouteTableResult
from cloudsync.azure.resources.security_group import (
    NetworkSecurityGroup,
    NetworkSecurityGroupResult,
    SecurityRule,
    SecurityRuleResult,
)
from cloudsync.azure.resources.subnet import Subnet, SubnetResult
from cloudsync.azure.resources.vm_disks import DataDisk
from cloudsync.azure.resources.vm_spec import VirtualMachine, VirtualMachineResult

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
