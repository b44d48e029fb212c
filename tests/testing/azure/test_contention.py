"""Writers that meet: overlaps, gateways and etags."""

import asyncio

import pytest

from cloudsync.testing.azure import AzureSimulator
from tests.testing.azure.arm import (
    NET,
    SUBNET,
    child,
    gateway,
    interface,
    network,
    public_ip,
    with_network,
)

B, C = f"{NET}/subnets/b", f"{NET}/subnets/c"


async def two_writes(arm):
    first = await arm.put(B, child(addressPrefix="10.0.1.0/24"))
    return first, await arm.put(C, child(addressPrefix="10.0.2.0/24"))


def subnet_names(arm):
    return [subnet["name"] for subnet in arm.sim.resource(arm.id(NET))["properties"]["subnets"]]


async def test_by_default_an_overlap_is_a_409_with_a_url_that_can_be_polled(arm):
    first, second = await two_writes(arm)
    assert (second.status, second.code) == (409, "AnotherOperationInProgress")
    url = second.body["error"]["message"].rpartition(" ")[2].removesuffix(".")
    assert first.headers["x-ms-request-id"] in url
    assert (await arm.get(url)).body == {"status": "InProgress"}
    assert subnet_names(arm) == ["a", "b"]


async def test_overlap_429_names_the_blocker():
    async with with_network(overlap="429") as arm:
        first, second = await two_writes(arm)
    assert (second.status, second.detail["code"]) == (429, "RetryableErrorDueToAnotherOperation")
    assert f"PutSubnetOperation ({first.headers['x-ms-request-id']})" in second.detail["message"]
    assert 11 <= int(second.headers["Retry-After"]) <= 14


@pytest.mark.parametrize(
    ("overlap", "first_ends", "left"),
    [("accept", "Succeeded", ["a", "b", "c"]), ("supersede", "Canceled", ["a", "c"])],
)
async def test_an_overlap_that_is_let_through(overlap, first_ends, left):
    async with with_network(overlap=overlap) as arm:
        statuses = [(await arm.outcome(write))["status"] for write in await two_writes(arm)]
        assert statuses == [first_ends, "Succeeded"]
        assert subnet_names(arm) == left


async def test_an_invalid_write_supersedes_nothing():
    async with with_network(overlap="supersede") as arm:
        first = await arm.put(B, child(addressPrefix="10.0.1.0/24"))
        assert (await arm.put(C, child(addressPrefix="nonsense"))).status == 400
        assert await arm.outcome(first) == {"status": "Succeeded"}
        assert subnet_names(arm) == ["a", "b"]


async def test_nothing_overlaps_the_deletion_of_its_parent():
    async with with_network(overlap="accept") as arm:
        await arm.delete(NET)
        assert (await arm.put(B, child(addressPrefix="10.0.1.0/24"))).status == 409
        assert (await arm.delete(NET)).status == 202


async def test_a_gateway_occupies_its_network_for_35_minutes_and_30_seconds(arm):
    await arm.create("virtualNetworks/far", network("10.1.0.0/16"))
    await arm.create(f"{NET}/subnets/GatewaySubnet", child(addressPrefix="10.0.9.0/24"))
    await arm.create("publicIPAddresses/ip", public_ip())
    body = gateway(arm.ref(f"{NET}/subnets/GatewaySubnet"), arm.ref("publicIPAddresses/ip"))
    await arm.put("virtualNetworkGateways/vpn", body)
    await asyncio.sleep(2129)

    assert (await arm.get(NET)).properties["provisioningState"] == "Updating"
    refused = await arm.put(SUBNET, child(addressPrefix="10.0.0.0/24"))
    assert (refused.status, refused.code) == (429, "RetryableError")
    assert "Retry-After" not in refused.headers
    assert refused.detail["code"] == "ReferencedResourceNotProvisioned"
    blame = f"{arm.id('virtualNetworkGateways/vpn')} used by resource {arm.id(SUBNET)} is not in"
    assert blame in refused.detail["message"]
    assert refused.detail["message"].endswith("PutVirtualNetworkGatewayOperation.")
    peering = child(remoteVirtualNetwork=arm.ref(NET))
    refused = await arm.put("virtualNetworks/far/virtualNetworkPeerings/p", peering)
    assert (refused.status, refused.code) == (400, "ReferencedResourceNotProvisioned")
    assert (await arm.put("networkInterfaces/nic", interface(arm.ref(SUBNET)))).status == 201

    await asyncio.sleep(2)
    assert (await arm.get(NET)).properties["provisioningState"] == "Succeeded"
    assert (await arm.put(SUBNET, child(addressPrefix="10.0.0.0/24"))).status == 200


async def test_etags_go_stale_with_a_siblings_write_and_again_when_it_ends(arm):
    read = await arm.get(SUBNET)
    accepted = await arm.put(B, child(addressPrefix="10.0.1.0/24"))
    await arm.outcome(accepted)
    for stale in (read, accepted):
        refused = await arm.put(SUBNET, read.body, {"If-Match": stale.body["etag"]})
        assert (refused.status, refused.detail["code"]) == (412, "PreconditionFailedEtagMismatch")
    parent = await arm.get(NET)
    assert (await arm.put(SUBNET, read.body, {"If-Match": parent.body["etag"]})).status == 200


@pytest.mark.parametrize(
    ("target", "header", "status"),
    [
        (SUBNET, "If-None-Match", 412),
        (B, "If-None-Match", 201),
        (SUBNET, "If-Match", 200),
        (B, "If-Match", 412),
    ],
)
async def test_wildcard_preconditions(arm, target, header, status):
    answer = await arm.put(target, child(addressPrefix="10.0.1.0/24"), {header: "*"})
    assert answer.status == status


@pytest.mark.parametrize("option", [{"overlap": 409}, {"page_size": 0}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        AzureSimulator(**option)
