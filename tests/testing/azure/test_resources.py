"""What is stored, what is refused, and what reads back."""

import asyncio

import pytest

from tests.testing.azure.arm import (
    NET,
    SUBNET,
    child,
    disk,
    gateway,
    interface,
    network,
    public_ip,
    resource,
    rule,
)

NIC, VM, IP = "networkInterfaces/nic", "virtualMachines/vm", "publicIPAddresses/ip"
OTHER = f"{NET}/subnets/b"


@pytest.mark.parametrize(
    ("target", "body", "code"),
    [
        (OTHER, child(addressPrefix="10.0.1.0"), "InvalidAddressPrefixFormat"),
        (OTHER, child(addressPrefix="10.0.1.5/24"), "InvalidCIDRNotation"),
        (OTHER, child(addressPrefix="10.0.0.128/25"), "NetcfgSubnetRangesOverlap"),
        (OTHER, child(addressPrefix="10.9.0.0/24"), "NetcfgSubnetRangeOutsideVnet"),
        (OTHER, child(addressPrefix="fd00::/64"), "NetcfgSubnetRangeOutsideVnet"),
        (OTHER, child(), "AddressPrefixStringCannotBeNullOrEmpty"),
        (OTHER, child(address_prefix="10.0.1.0/24"), "InvalidRequestContent"),
        (OTHER, {"addressPrefix": "10.0.1.0/24"}, "InvalidRequestContent"),
        (OTHER, ["not", "an", "object"], "InvalidRequestContent"),
        (OTHER, {"properties": 7}, "InvalidRequestFormat"),
        (OTHER, child(routeTable={"id": "/nowhere"}), "InvalidResourceReference"),
        ("virtualNetworks/absent/subnets/b", child(), "ResourceNotFound"),
        (NET, network() | {"location": "eastus"}, "InvalidResourceLocation"),
        (NET, network() | {"tags": {"n": 1}}, "InvalidRequestContent"),
        ("routeTables/t", {}, "LocationRequired"),
        (
            "routeTables/t",
            resource(
                routes=[child("r", addressPrefix="10.0.0.0/8", nextHopType="VirtualAppliance")]
            ),
            "MissingNextHopIpAddress",
        ),
        (
            "networkSecurityGroups/g",
            resource(securityRules=[rule("x"), rule("y")]),
            "SecurityRuleConflict",
        ),
        (
            "networkSecurityGroups/g",
            resource(securityRules=[rule("x"), rule("X", 200)]),
            "DuplicateResourceName",
        ),
        (
            "networkSecurityGroups/g",
            resource(securityRules=[rule("x", 99)]),
            "SecurityRuleInvalidPriority",
        ),
        (IP, resource(), "IPv4BasicSkuPublicIpCountLimitReached"),
        ("disks/d", disk("4"), "InvalidParameter"),
    ],
)
async def test_a_refused_put_changes_nothing(arm, target, body, code):
    before = [arm.sim.resource(id) for id in arm.sim.resources()]
    assert (await arm.put(target, body)).code == code
    assert [arm.sim.resource(id) for id in arm.sim.resources()] == before
    logged = arm.sim.writes[-1]
    assert (logged.operation, logged.target, logged.error) == ("PUT", arm.id(target), code)
    assert logged.arguments == body


async def test_a_retired_gateway_sku_is_refused(arm):
    await arm.create(IP, public_ip())
    body = gateway(arm.ref(SUBNET), arm.ref(IP), "VpnGw1")
    refused = await arm.put("virtualNetworkGateways/vpn", body)
    assert refused.code == "NonAzSkusNotAllowedForVPNGateway"


async def test_put_drops_omitted_subnets_but_peerings_only_when_told(arm):
    await arm.create("virtualNetworks/far", network("10.1.0.0/16"))
    there = child(remoteVirtualNetwork=arm.ref("virtualNetworks/far"))
    await arm.create(f"{NET}/virtualNetworkPeerings/there", there)
    back = child(remoteVirtualNetwork=arm.ref(NET))
    back = await arm.create("virtualNetworks/far/virtualNetworkPeerings/back", back)
    assert back.properties["peeringState"] == "Connected"

    space = {"addressPrefixes": ["10.0.0.0/16"]}
    left = (await arm.create(NET, resource(addressSpace=space))).properties
    assert (left["subnets"], len(left["virtualNetworkPeerings"])) == ([], 1)
    left = await arm.create(NET, resource(addressSpace=space, virtualNetworkPeerings=[]))
    assert left.properties["virtualNetworkPeerings"] == []


async def test_everything_that_was_read_can_be_written_back_unchanged(arm):
    await arm.create("networkSecurityGroups/g", resource(securityRules=[rule("r")]))
    await arm.create("routeTables/t", resource())
    await arm.create(IP, public_ip())
    links = {
        "networkSecurityGroup": arm.ref("networkSecurityGroups/g"),
        "routeTable": arm.ref("routeTables/t"),
    }
    unmodelled = [{"id": "a policy"}]
    await arm.create(
        SUBNET, child(addressPrefix="10.0.0.0/24", serviceEndpointPolicies=unmodelled, **links)
    )
    await arm.create(NIC, interface(arm.ref(SUBNET), publicIPAddress=arm.ref(IP)))
    for target in ("networkSecurityGroups/g", "routeTables/t", IP, NET, NIC):
        read = await arm.get(target)
        assert (await arm.put(target, read.body)).body == read.body
    assert (await arm.get(SUBNET)).properties["serviceEndpointPolicies"] == unmodelled


async def test_patch_replaces_tags_and_keeps_the_rest(arm):
    await arm.send("PATCH", NET, {"tags": {"old": "1"}})
    patched = await arm.send("PATCH", NET, {"tags": {"new": "2"}})
    assert patched.body["tags"] == {"new": "2"}
    assert [subnet["name"] for subnet in patched.properties["subnets"]] == ["a"]


async def test_ids_ignore_case_and_replies_use_their_own(arm):
    nic = await arm.put(
        arm.id(NIC).replace("/rg/", "/RG/"), interface({"id": arm.id(SUBNET).upper()})
    )
    assert nic.body["id"] == arm.id(NIC)
    subnet = await arm.get(arm.id(SUBNET).upper())
    assert subnet.body["id"] == arm.id(SUBNET)
    (listed,) = subnet.properties["ipConfigurations"]
    assert listed["id"].endswith(
        "/RG/providers/Microsoft.Network/networkInterfaces/NIC/ipConfigurations/MAIN"
    )


async def test_addresses_are_allocated_kept_and_freed(arm):
    await arm.create(OTHER, child(addressPrefix="10.0.1.0/29"))

    async def address(name, **settings):
        answer = await arm.put(f"networkInterfaces/{name}", interface(arm.ref(OTHER), **settings))
        if answer.status == 400:
            return answer.code
        return answer.properties["ipConfigurations"][0]["properties"]["privateIPAddress"]

    async def static(ip):
        return await address("s", privateIPAllocationMethod="Static", privateIPAddress=ip)

    assert await static("10.0.1.3") == "PrivateIPAddressInReservedRange"
    assert await static("10.0.2.5") == "PrivateIPAddressNotInSubnet"
    assert await static("10.0.1.5") == "10.0.1.5"
    assert [await address(name) for name in "xyz"] == ["10.0.1.4", "10.0.1.6", "SubnetIsFull"]
    assert await static("10.0.1.6") == "PrivateIPAddressIsAllocated"
    await arm.delete("networkInterfaces/x")
    assert [await address(name) for name in "yz"] == ["10.0.1.6", "10.0.1.4"]


async def test_what_is_in_use_stays(arm):
    await arm.create("routeTables/t", resource())
    await arm.create(IP, public_ip())
    await arm.create(
        SUBNET, child(addressPrefix="10.0.0.0/24", routeTable=arm.ref("routeTables/t"))
    )
    nic = interface(arm.ref(SUBNET), publicIPAddress=arm.ref(IP))
    await arm.create(NIC, nic)
    assert (await arm.delete("routeTables/t")).code == "InUseRouteTableCannotBeDeleted"
    assert (await arm.delete(SUBNET)).code == "InUseSubnetCannotBeDeleted"
    assert (await arm.put(NET, network())).code == "InUseSubnetCannotBeDeleted"
    assert (await arm.put(NET, network(a="10.0.5.0/24"))).code == "InUseSubnetCannotBeUpdated"
    assert (await arm.put(f"{NIC}2", nic)).code == "PublicIPAddressInUse"
    assert (await arm.delete(OTHER)).status == 204


async def test_deleting_a_group_takes_its_contents(arm):
    listed = await arm.get(f"{arm.group}/resources")
    assert [entry["id"] for entry in listed.body["value"]] == [arm.id(NET)]
    location = (await arm.delete(arm.group)).headers["Location"]
    assert (await arm.get(location)).status == 202
    assert (await arm.put("routeTables/t", resource())).code == "ResourceGroupBeingDeleted"
    await asyncio.sleep(90)
    assert (await arm.get(location)).status == 200
    assert arm.sim.resources() == []


async def test_a_group_whose_contents_are_used_elsewhere_stays(arm):
    await arm.put(f"{arm.group}2", {"location": "westus"})
    await arm.create(arm.id(NIC).replace("/rg/", "/rg2/"), interface(arm.ref(SUBNET)))
    location = (await arm.delete(arm.group)).headers["Location"]
    await asyncio.sleep(90)
    assert (await arm.get(location)).code == "ResourceGroupDeletionBlocked"
    assert (await arm.get(SUBNET)).status == 200


async def test_lists_filter_by_tag_and_type(arm):
    await arm.create("routeTables/t", resource() | {"tags": {"stack": "demo"}})
    for expression, names in [
        ("tagName eq 'stack' and tagValue eq 'demo'", ["t"]),
        ("tagName eq 'stack' and tagValue eq 'other'", []),
        ("resourceType eq 'Microsoft.Network/virtualNetworks'", ["net"]),
    ]:
        page = await arm.get(f"{arm.group}/resources?$filter={expression}")
        assert [entry["name"] for entry in page.body["value"]] == names
