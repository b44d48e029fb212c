"""The resources of case 2."""

from cloudsync.azure import (
    NetworkInterface,
    NetworkSecurityGroup,
    PublicIP,
    ResourceGroup,
    Route,
    RouteTable,
    SecurityRule,
    Subnet,
    VirtualNetwork,
    VirtualNetworkGateway,
)

CERTIFICATE_BODY = "TUlJRHV6Q0NBcU9nQXdJQkFnSVFD\nSFRaV0NNK0lsZkZJUlhJdnlLU3Jq\nQU5CZ2txaGtpRzl3"
THUMBPRINT = "912198EEF23DCAC40939312FEE97DD560BAE49B1"

group = ResourceGroup(name="rg", location="Central US")
network = VirtualNetwork(group=group, name="example-network", address_space=["10.0.0.0/16"])
gateway_subnet = Subnet(network=network, name="GatewaySubnet", prefix="10.0.1.0/24")
frontend = Subnet(network=network, name="frontend", prefix="10.0.2.0/24")
public_ip = PublicIP(group=group, name="vpn-ip")
rule = SecurityRule(
    name="test123", priority=100, direction="Inbound", access="Allow", protocol="Tcp"
)
nsg = NetworkSecurityGroup(group=group, name="nsg", rules=[rule])
route = Route(name="appliance", prefix="10.100.0.0/14", next_hop_address="10.10.1.1")
table = RouteTable(group=group, name="routes", routes=[route])
gateway = VirtualNetworkGateway(
    group=group,
    name="vpn",
    subnet=gateway_subnet,
    public_ip=public_ip,
    sku="Basic",
    vpn_type="route-based",
    bgp=False,
    active_active=False,
    client_address_pool=["10.2.0.0/24"],
    root_certificates={"root": CERTIFICATE_BODY},
    revoked_certificates={"stolen": THUMBPRINT},
)
attach_nsg = Subnet(network=network, name="frontend", security_group=nsg)
attach_table = Subnet(network=network, name="frontend", route_table=table)
nic = NetworkInterface(group=group, name="nic", subnet=frontend)

FOUNDATIONS = [group, network, gateway_subnet, frontend, public_ip, nsg, table]
FOLLOWERS = [attach_nsg, attach_table, nic]
