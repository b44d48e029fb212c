from tests.support import assert_exports

PUBLIC = """
    Azure VirtualNetworkGatewayConnection+ ManagedDisk+ VirtualNetworkGateway+ GenericResource+
    ResourceGroup+ NetworkInterface+ LocalNetworkGateway+ NatGateway+ VirtualNetwork+
    VirtualNetworkPeering+ PublicIP+ Route+ RouteTable+ NetworkSecurityGroup+ SecurityRule+
    Subnet+ DataDisk VirtualMachine+
"""


def test_exports():
    assert_exports("cloudsync.azure", PUBLIC)
