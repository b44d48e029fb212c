"""Microsoft's own client, with its own pollers and retries, against the simulator."""

import asyncio

import pytest
from azure.core.exceptions import ClientAuthenticationError, HttpResponseError
from azure.identity.aio import ClientSecretCredential
from azure.mgmt.network.aio import NetworkManagementClient

from tests.testing.azure.arm import child, gateway, interface, network, public_ip, resource, rule


def principal(sim, secret):
    return ClientSecretCredential(
        sim.tenant_id, sim.client_id, secret, authority=sim.url, connection_verify=str(sim.ca_file)
    )


def client(sim, credential):
    return NetworkManagementClient(
        credential, sim.subscription_id, base_url=sim.url, connection_verify=str(sim.ca_file)
    )


async def create(operations, *arguments, **options):
    return await (await operations.begin_create_or_update("rg", *arguments, **options)).result()


async def test_builds_and_tears_down_a_network_with_a_gateway(arm):
    sim, loop = arm.sim, asyncio.get_running_loop()
    before = sim.resources()
    async with principal(sim, sim.client_secret) as credential, client(sim, credential) as azure:
        layout = network(GatewaySubnet="10.0.1.0/24", frontend="10.0.2.0/24")
        route = child(
            "appliance",
            addressPrefix="10.100.0.0/14",
            nextHopType="VirtualAppliance",
            nextHopIpAddress="10.10.1.1",
        )
        net, address, nsg, table = await asyncio.gather(
            create(azure.virtual_networks, "example", layout),
            create(azure.public_ip_addresses, "ip", public_ip()),
            create(azure.network_security_groups, "nsg", resource(securityRules=[rule("test123")])),
            create(azure.route_tables, "table", resource(routes=[route])),
        )
        body = gateway({"id": net.subnets[0].id}, {"id": address.id})
        body["properties"]["vpnClientConfiguration"] = {
            "vpnClientAddressPool": {"addressPrefixes": ["10.2.0.0/24"]},
            "vpnClientRootCertificates": [child("root", publicCertData="MIID\nuzCC\n")],
            "vpnClientRevokedCertificates": [child("revoked", thumbprint="912198EE")],
        }
        frontend = child(
            addressPrefix="10.0.2.0/24",
            networkSecurityGroup={"id": nsg.id},
            routeTable={"id": table.id},
        )

        started = loop.time()
        poller = await azure.virtual_network_gateways.begin_create_or_update("rg", "vpn", body)
        with pytest.raises(HttpResponseError, match="ReferencedResourceNotProvisioned"):
            await create(azure.subnets, "example", "frontend", frontend)
        vpn = await poller.result()
        assert 2130 <= loop.time() - started <= 2130 + 100
        assert vpn.provisioning_state == "Succeeded"
        (root,) = vpn.vpn_client_configuration.vpn_client_root_certificates
        assert root.public_cert_data == "MIID\nuzCC\n"

        subnet = await create(azure.subnets, "example", "frontend", frontend)
        nic = await create(azure.network_interfaces, "nic", interface({"id": subnet.id}))
        assert nic.ip_configurations[0].private_ip_address == "10.0.2.4"
        assert [s.id for s in (await azure.route_tables.get("rg", "table")).subnets] == [subnet.id]

        for operations, name in [
            (azure.network_interfaces, "nic"),
            (azure.virtual_network_gateways, "vpn"),
            (azure.public_ip_addresses, "ip"),
            (azure.virtual_networks, "example"),
            (azure.network_security_groups, "nsg"),
            (azure.route_tables, "table"),
        ]:
            await (await operations.begin_delete("rg", name)).result()
    assert sim.resources() == before
    assert sim.client_secret not in repr([request.arguments for request in sim.requests])


async def test_a_wrong_secret_is_refused(arm):
    async with principal(arm.sim, "wrong") as credential:
        with pytest.raises(ClientAuthenticationError, match="AADSTS7000215"):
            await credential.get_token("https://management.azure.com/.default")
    assert (arm.sim.requests[-1].status, arm.sim.requests[-1].writes) == (401, False)


async def test_follows_pages_with_the_simulators_credential(arm):
    for name in "cab":
        await arm.create(f"routeTables/{name}", resource())
    async with client(arm.sim, arm.sim.credential) as azure:
        tables = azure.route_tables.list("rg", params={"$top": "1"})
        assert [table.name async for table in tables] == ["a", "b", "c"]
