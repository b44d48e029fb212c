"""NAT gateways, subnets' services, and VPN connections."""

import pytest

from tests.testing.azure.arm import NET, SUBNET, child, gateway, interface, public_ip, resource

IP, NAT, LINK = "publicIPAddresses/ip", "natGateways/nat", "connections/link"
VPN, OFFICE = "virtualNetworkGateways/vpn", "localNetworkGateways/office"


def nat(*addresses, **properties):
    return resource(publicIpAddresses=addresses, **properties) | {"sku": {"name": "Standard"}}


async def test_a_nat_gateway_holds_its_address_and_is_held_by_its_subnet(arm):
    await arm.create(IP, public_ip())
    await arm.create(NAT, nat(arm.ref(IP)))
    await arm.create(SUBNET, child(addressPrefix="10.0.0.0/24", natGateway=arm.ref(NAT)))
    assert (await arm.get(NAT)).properties["subnets"] == [arm.ref(SUBNET)]
    assert (await arm.get(IP)).properties["natGateway"] == arm.ref(NAT)

    nic = interface(arm.ref(SUBNET), publicIPAddress=arm.ref(IP))
    assert (await arm.put("networkInterfaces/nic", nic)).code == "PublicIPAddressInUse"
    assert (await arm.delete(IP)).code == "PublicIPAddressCannotBeDeleted"
    assert (await arm.delete(NAT)).code == "CannotDeleteNatGatewayAssociatedToSubnet"
    await arm.create(SUBNET, child(addressPrefix="10.0.0.0/24"))
    for target in (NAT, IP):
        await arm.outcome(await arm.delete(target))
        assert arm.sim.resource(arm.id(target)) is None


@pytest.mark.parametrize(
    ("target", "body", "code"),
    [
        (NAT, resource(), "InvalidNatGatewaySku"),
        (NAT, nat(idleTimeoutInMinutes=121), "NatGatewayIdleTimeoutOutOfRange"),
        (OFFICE, resource(), "LocalNetworkGatewayAddressRequired"),
        (OFFICE, resource(gatewayIpAddress="office"), "InvalidIPAddressFormat"),
        (LINK, resource(connectionType="IPsec"), "MissingConnectionEndpoint"),
    ],
)
async def test_refusals(arm, target, body, code):
    assert (await arm.put(target, body)).code == code
    assert arm.sim.resource(arm.id(target)) is None


async def test_a_subnet_fills_its_prefixes_in_turn(arm):
    await arm.create(SUBNET, child(addressPrefixes=["10.0.1.0/29", "10.0.2.0/29"]))
    nics = [await arm.put(f"networkInterfaces/n{n}", interface(arm.ref(SUBNET))) for n in range(4)]
    addresses = [
        n.properties["ipConfigurations"][0]["properties"]["privateIPAddress"] for n in nics
    ]
    assert addresses == ["10.0.1.4", "10.0.1.5", "10.0.1.6", "10.0.2.4"]
    assert "addressPrefix" not in (await arm.get(SUBNET)).properties


async def test_endpoints_and_delegations_are_completed_and_can_be_written_back(arm):
    body = child(
        addressPrefix="10.0.0.0/24",
        serviceEndpoints=[{"service": "Microsoft.Storage"}],
        delegations=[child("web", serviceName="Microsoft.Web/serverFarms")],
    )
    subnet = await arm.create(SUBNET, body)
    assert subnet.properties["serviceEndpoints"][0]["locations"] == ["westus", "eastus"]
    (delegation,) = subnet.properties["delegations"]
    assert delegation["id"] == arm.id(f"{SUBNET}/delegations/web")
    assert delegation["etag"] == subnet.body["etag"]
    rewritten = await arm.create(NET, (await arm.get(NET)).body)
    (listed,) = rewritten.properties["subnets"]
    assert listed["properties"]["serviceEndpoints"] == subnet.properties["serviceEndpoints"]
    assert listed["properties"]["delegations"][0]["properties"] == delegation["properties"]


@pytest.fixture
async def connection(arm):
    await arm.create(IP, public_ip())
    subnet = await arm.create(f"{NET}/subnets/GatewaySubnet", child(addressPrefix="10.0.9.0/27"))
    await arm.create(VPN, gateway({"id": subnet.body["id"]}, arm.ref(IP)))
    await arm.create(OFFICE, resource(gatewayIpAddress="192.0.2.1"))
    ends = {"virtualNetworkGateway1": arm.ref(VPN), "localNetworkGateway2": arm.ref(OFFICE)}
    return lambda **properties: resource(connectionType="IPsec", **ends, **properties)


async def test_only_a_create_and_the_keys_own_url_set_the_shared_key(arm, connection):
    created = await arm.create(LINK, connection(sharedKey="first-key"))
    assert "sharedKey" not in created.properties
    for body in (connection(routingWeight=5), connection(sharedKey="second-key")):
        await arm.create(LINK, body)
        assert (await arm.get(f"{LINK}/sharedkey")).body == {"value": "first-key"}

    accepted = await arm.put(f"{LINK}/sharedkey", {"value": "third-key"})
    assert (accepted.status, accepted.body) == (200, None)
    assert (await arm.get(LINK)).properties["provisioningState"] == "Updating"
    await arm.outcome(accepted)
    assert (await arm.put(f"{LINK}/sharedkey", {"value": ""})).code == "InvalidSharedKey"
    assert arm.sim.secrets(arm.id(LINK)) == {"sharedKey": "third-key"}
    assert "-key" not in repr([request.arguments for request in arm.sim.requests])


async def test_a_connection_holds_both_gateways(arm, connection):
    await arm.create(LINK, connection())
    assert (await arm.get(f"{LINK}/sharedkey")).body["value"]
    moved = await arm.put(LINK, connection(connectionProtocol="IKEv1"))
    assert moved.code == "ConnectionPropertyCannotBeChanged"
    assert (await arm.delete(VPN)).code == "VirtualNetworkGatewayCannotBeDeleted"
    assert (await arm.delete(OFFICE)).code == "LocalNetworkGatewayCannotBeDeleted"
    await arm.outcome(await arm.delete(LINK))
    assert [(await arm.delete(target)).status for target in (VPN, OFFICE)] == [202, 202]
