"""Microsoft Azure, through Azure Resource Manager."""

from cloudsync.azure.client import Azure
from cloudsync.azure.resources.gateway import VirtualNetworkGateway, VirtualNetworkGatewayResult
from cloudsync.azure.resources.group import ResourceGroup, ResourceGroupResult
from cloudsync.azure.resources.interface import NetworkInterface, NetworkInterfaceResult
from cloudsync.azure.resources.network import VirtualNetwork, VirtualNetworkResult
from cloudsync.azure.resources.public_ip import PublicIP, PublicIPResult
from cloudsync.azure.resources.route_table import Route, RouteTable, RouteTableResult
from cloudsync.azure.resources.security_group import (
    NetworkSecurityGroup,
    NetworkSecurityGroupResult,
    SecurityRule,
)
from cloudsync.azure.resources.subnet import Subnet, SubnetResult

__all__ = [
    "Azure",
    "NetworkInterface",
    "NetworkInterfaceResult",
    "NetworkSecurityGroup",
    "NetworkSecurityGroupResult",
    "PublicIP",
    "PublicIPResult",
    "ResourceGroup",
    "ResourceGroupResult",
    "Route",
    "RouteTable",
    "RouteTableResult",
    "SecurityRule",
    "Subnet",
    "SubnetResult",
    "VirtualNetwork",
    "VirtualNetworkGateway",
    "VirtualNetworkGatewayResult",
    "VirtualNetworkResult",
]
