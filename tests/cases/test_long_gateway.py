"""Case 2: a gateway keeps its vnet busy for 35 minutes."""

import asyncio
import itertools
import json

import pytest

from cloudsync import DeadlineExceeded
from cloudsync.azure import Subnet
from cloudsync.testing import Fault
from tests.cases import gateway_job as job
from tests.support import apart, no_writes, now
from tests.testing.azure.arm import bare_client

GATEWAY_SECONDS = 35 * 60 + 30


@pytest.fixture(autouse=True)
async def foundations(azure):
    for spec in job.FOUNDATIONS:
        await azure.ensure(spec)


@pytest.fixture
async def strangers_gateway(arm, foundations):
    """Starts one with a bare PUT, and gives the time at which it will end."""
    async with bare_client(arm) as stranger:
        address = {
            "subnet": stranger.ref("virtualNetworks/example-network/subnets/GatewaySubnet"),
            "publicIPAddress": stranger.ref("publicIPAddresses/vpn-ip"),
        }
        properties = {
            "sku": {"name": "Basic", "tier": "Basic"},
            "gatewayType": "Vpn",
            "vpnType": "RouteBased",
            "ipConfigurations": [{"name": "default", "properties": address}],
        }
        body = {"location": "centralus", "properties": properties}
        assert (await stranger.put("virtualNetworkGateways/theirs", body)).status == 201
    arm.requests.clear()
    return now() + GATEWAY_SECONDS


async def finish_time(azure, spec):
    await azure.ensure(spec, timeout="2h")
    return now()


def refused(arm):
    return [request for request in arm.writes if request.error]


def frontend_links(arm):
    (id,) = (id for id in arm.resources() if id.endswith("/subnets/frontend"))
    properties = arm.resource(id)["properties"]
    return [properties[key]["id"].split("/")[-1] for key in ("networkSecurityGroup", "routeTable")]


@pytest.mark.parametrize("may_list_gateways", [True, False])
async def test_writes_blocked_by_a_strangers_gateway_follow_its_end(
    arm, azure, strangers_gateway, may_list_gateways
):
    if not may_list_gateways:
        denied = Fault.reply(403, '{"error": {"code": "AuthorizationFailed", "message": "no"}}')
        arm.inject(denied, when=lambda r: r.target.endswith("/virtualNetworkGateways"), times=None)
    backend = Subnet(network=job.network, name="backend", prefix="10.0.3.0/24")
    blocked = [job.attach_nsg, job.attach_table, backend]
    finished = asyncio.gather(*(finish_time(azure, spec) for spec in blocked))

    for minutes in (0.1, 15, 15):
        await asyncio.sleep(60 * minutes)
        lines = str(azure.runtime.explain()).splitlines()
        blocker = "gateway rg/theirs" if may_list_gateways else "vnet rg/example-network"
        assert [f"for {blocker} (last seen: Updating)" in line for line in lines] == [True] * 3

    assert all(0 <= end - strangers_gateway <= 60 for end in await finished)
    assert len(refused(arm)) == 0
    assert len(arm.requests) <= 300
    assert frontend_links(arm) == ["nsg", "routes"]


async def test_a_gateway_that_starts_after_our_read_costs_one_refused_write(arm, azure):
    stale = arm.resource(next(id for id in arm.resources() if id.endswith("/example-network")))
    async with arm.client(runtime=apart()) as stranger:
        gateway = asyncio.create_task(finish_time(stranger, job.gateway))
        await asyncio.sleep(60)
        arm.inject(
            Fault.reply(200, json.dumps(stale)),
            when=lambda request: request.target.endswith("/example-network"),
        )
        arm.requests.clear()
        ours = asyncio.gather(*(finish_time(azure, spec) for spec in job.FOLLOWERS))
        await asyncio.sleep(600)
        assert "for gateway rg/vpn (last seen: Updating)" in str(azure.runtime.explain())
        assert max(await ours) - await gateway <= 60
    assert [request.error for request in refused(arm)] == ["RetryableError"]


async def test_a_timeout_names_the_gateway_even_from_behind_a_lock(azure):
    first = asyncio.create_task(azure.ensure(job.gateway))
    await asyncio.sleep(1)
    with pytest.raises(DeadlineExceeded) as caught:
        await azure.ensure(job.nic, timeout="20m")
    assert str(caught.value) == (
        "ensure NIC rg/nic: timed out after 20 min; "
        "waiting 20 min for the lock on vnet rg/example-network, "
        "behind [ensure gateway rg/vpn: "
        "waiting 20 min 1 s for Azure to write gateway rg/vpn (last seen: InProgress)]"
    )
    await first


async def test_behind_our_own_gateway_no_write_is_refused(arm, azure):
    start = now()
    everything = [job.gateway, *job.FOLLOWERS]
    finished = asyncio.gather(*(finish_time(azure, spec) for spec in everything))
    await asyncio.sleep(600)
    assert ["gateway rg/vpn" in str(each) for each in azure.runtime.explain().activities] == [
        True
    ] * 4

    assert max(await finished) - start <= GATEWAY_SECONDS + 60
    assert refused(arm) == []
    assert frontend_links(arm) == ["nsg", "routes"]
    with no_writes(arm):
        again = await asyncio.gather(*map(azure.ensure, job.FOUNDATIONS + everything))
    assert not any(result.created or result.changes for result in again)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
async def test_no_order_of_the_nic_and_the_attachments_deadlocks(arm, azure, order):
    start = now()
    ends = await asyncio.gather(*(finish_time(azure, job.FOLLOWERS[n]) for n in order))
    assert max(ends) - start < 60
    assert refused(arm) == []
    assert frontend_links(arm) == ["nsg", "routes"]


async def test_every_setting_reaches_azure_and_all_can_be_deleted(arm, azure):
    results = [await azure.ensure(spec, timeout="1h30m") for spec in [job.gateway, *job.FOLLOWERS]]
    gateway = arm.resource(results[0].id)["properties"]
    clients = gateway["vpnClientConfiguration"]
    settings = [gateway[key] for key in ("vpnType", "enableBgp", "activeActive")]
    assert [gateway["sku"]["name"], *settings] == ["Basic", "RouteBased", False, False]
    assert clients["vpnClientAddressPool"]["addressPrefixes"] == ["10.2.0.0/24"]
    (root,), (revoked,) = (clients[f"vpnClient{x}Certificates"] for x in ("Root", "Revoked"))
    assert root["properties"]["publicCertData"] == job.CERTIFICATE_BODY.replace("\n", "")
    assert revoked["properties"]["thumbprint"] == job.THUMBPRINT
    assert results[-1].address == "10.0.2.4"

    (rule,) = (await azure.get(job.nsg)).raw.security_rules
    assert (rule.name, rule.priority, rule.direction, rule.access, rule.protocol) == (
        *("test123", 100, "Inbound", "Allow", "Tcp"),
    )
    assert {rule.source_port_range, rule.destination_address_prefix} == {"*"}
    (route,) = (await azure.get(job.table)).raw.routes
    assert (route.address_prefix, route.next_hop_type, route.next_hop_ip_address) == (
        *("10.100.0.0/14", "VirtualAppliance", "10.10.1.1"),
    )
    address = (await azure.get(job.public_ip)).raw
    assert (address.sku.name, address.public_ip_allocation_method) == ("Standard", "Static")

    for spec in [job.nic, job.gateway, job.frontend, job.gateway_subnet, job.nsg, job.table]:
        assert await azure.delete(spec, timeout="20m")
    for spec in [job.public_ip, job.network, job.group]:
        assert await azure.delete(spec, timeout="20m")
    assert arm.resources() == []
    assert refused(arm) == []


async def test_a_blocked_attachment_does_not_hold_up_its_nsg(azure, strangers_gateway):
    attachment = asyncio.create_task(azure.ensure(job.attach_nsg))
    await asyncio.sleep(1)
    assert (await azure.ensure(job.nsg.model_copy(update={"tags": {"a": "b"}}), timeout=30)).changes
    await attachment
