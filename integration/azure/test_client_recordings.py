"""The client on recorded traffic: groups, networks and paging."""

import re
from pathlib import Path

import pytest
from yarl import URL

import cloudsync.azure
from cloudsync import REMOVE, NotFound, OperationFailed
from cloudsync.azure import (
    GenericResource,
    LocalNetworkGateway,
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
    VirtualNetworkPeering,
)
from cloudsync.azure.ids import ArmId
from integration.azure import test_compute_pairs as compute_pairs
from integration.azure import test_network_pairs as network_pairs
from integration.azure.client_replay import (
    monitor,
    path,
    pauses,
    read_of,
    replaying,
    unreadable_nics,
    unreadable_parent,
)

KINDS = {
    kind._type.lower(): kind for kind in vars(cloudsync.azure).values() if hasattr(kind, "_type")
}
UNRECORDED = {
    ResourceGroup,
    cloudsync.azure.NatGateway,
    cloudsync.azure.PrivateDnsLink,
    *compute_pairs.KINDS,
    *network_pairs.KINDS,
    cloudsync.azure.VirtualNetworkGatewayConnection,
}


async def test_every_recorded_read_of_a_kind_that_we_have(recording, recorded_names, stand_in):
    seen = set()
    for name in recorded_names("azure"):
        for each in recording(f"azure/{name}"):
            body = each["body"]
            if each["method"] != "GET" or each["status"] != 200 or "id" not in (body or {}):
                continue
            if not (kind := KINDS.get(str(body.get("type", "")).lower())):
                continue
            async with replaying(each, *unreadable_nics(stand_in, body)) as (_, azure):
                result = await azure.get(kind(id=path(each)))
            assert (result.id, result.name) == (body["id"], body["name"])
            assert dict(result.raw)["properties"]["provisioningState"] in str(body)
            seen.add(kind)
    assert set(KINDS.values()) - seen <= UNRECORDED


async def test_a_group_is_created_at_once_and_deleted_by_polling_its_location(recording, stand_in):
    r = recording("azure/resource-group")
    id = path(r[0])
    script = stand_in(id), r[0], r[1], r[1], r[2], r[3], r[4], stand_in(id)
    async with replaying(*script) as (arm, azure):
        group = await azure.ensure(ResourceGroup(name=id.split("/")[-1], location="West US 2"))
        assert (group.created, group.location) == (True, "westus2")
        assert await azure.delete(ResourceGroup(id=group.id), cascade=True)
    assert pauses(arm)[1:] == [15] * 5


async def test_a_vnet_is_created(recording):
    r = recording("azure/vnet-update-keeps-subnet")
    spec = VirtualNetwork(id=path(r[0]), location="westus2", address_space=["10.0.0.0/16"])
    busy = read_of(spec.id, r[1]) | {"status": 200}
    async with replaying(*r[:2], busy, busy, *r[2:5]) as (arm, azure):
        network = await azure.ensure(spec)
    assert (network.created, network.address_space) == (True, ("10.0.0.0/16",))
    assert arm.writes[0].arguments["properties"] == r[1]["request"]["properties"]
    assert [round(each.at - arm.writes[0].at) for each in arm.requests[2:]] == [3, 9, 9, 19, 19]


async def test_a_vnet_s_update_sends_its_subnet_back(recording):
    r = recording("azure/vnet-update-keeps-subnet")
    async with replaying(*r[8:11]) as (arm, azure):
        await azure.ensure(VirtualNetwork(id=path(r[8]), tags=r[9]["request"]["tags"]))
    assert arm.writes[0].arguments == r[8]["body"] | {"tags": r[9]["request"]["tags"]}


async def test_an_nsg_is_attached_and_detached(recording):
    r = recording("azure/subnet-nsg-attach-detach")
    id, nsg, prefix = path(r[6]), path(r[3]), r[9]["body"]["properties"]["addressPrefix"]
    async with replaying(r[2], *r[6:10]) as (_, azure):
        subnet = await azure.ensure(Subnet(id=id, prefix=prefix, security_group=nsg))
    assert subnet.security_group == nsg
    async with replaying(r[2], r[9], *r[13:16]) as (arm, azure):
        subnet = await azure.ensure(Subnet(id=id, security_group=REMOVE))
    assert subnet.security_group is None
    assert "networkSecurityGroup" not in arm.writes[0].arguments["properties"]


@pytest.mark.parametrize(
    ("name", "kind", "create", "delete"),
    [
        ("nsg-and-rules", NetworkSecurityGroup, [1, 3], [16, 17]),
        ("route-table-and-routes", RouteTable, [1, 3], [20, 21]),
        ("public-ip", PublicIP, [0, 2], [9, 10]),
    ],
)
async def test_a_life(recording, stand_in, name, kind, create, delete):
    r = recording(f"azure/{name}")
    id, body = path(r[create[0]]), r[create[-1]]["body"]
    script = [r[n] for n in (*create, create[-1], *delete)]
    async with replaying(stand_in(id), *script, stand_in(id)) as (_, azure):
        result = await azure.ensure(kind(id=id, location=body["location"]))
        assert await azure.delete(kind(id=id))
    assert result.created
    assert getattr(result, "address", None) == body["properties"].get("ipAddress")


async def test_a_nic_is_written_and_deleted_with_no_operation_to_poll(recording, stand_in):
    r = recording("azure/nic")
    id, subnet = path(r[3]), r[2]["body"]["properties"]["subnets"][0]["id"]
    async with replaying(stand_in(id), r[3], r[4], r[4], r[9], stand_in(id)) as (_, azure):
        nic = await azure.ensure(NetworkInterface(id=id, location="eastus", subnet=subnet))
        assert await azure.delete(NetworkInterface(id=id))
    assert (nic.address, nic.subnet) == ("10.0.0.4", subnet)


async def test_a_gateway_is_created_and_then_gets_a_certificate(recording, stand_in):
    r = recording("azure/vpn-gateway")
    id = path(r[6])
    spec = VirtualNetworkGateway(
        id=id,
        location="westus",
        subnet=r[2]["body"]["properties"]["subnets"][0]["id"],
        public_ip=path(r[3]),
        sku="Basic",
        bgp=False,
        active_active=False,
        client_address_pool=["100.1.1.0/24"],
    )
    async with replaying(stand_in(id), *r[6:10], *r[9:14]) as (arm, azure):
        assert (await azure.ensure(spec)).created
        certified = spec.model_copy(update={"root_certificates": {"cert1": "REDACTED"}})
        assert [c.field for c in (await azure.ensure(certified)).changes] == [
            "root_certificates.cert1"
        ]
        assert (await azure.ensure(certified)).changes == ()
    for ours, theirs in zip(arm.writes, (r[6], r[10]), strict=True):
        for key in ("vpnClientConfiguration", "gatewayType", "vpnType"):
            sent = ours.arguments["properties"][key]
            if isinstance(sent, dict):
                sent.pop("vpnClientConnectionHealth", None)
            assert sent == theirs["request"]["properties"][key]


async def test_a_gateway_s_growing_poll_hints_are_obeyed(recording, stand_in):
    r = recording("azure/vpn-gateway-update-delete")
    id = path(r[12])
    async with replaying(r[12], *r[12:21], stand_in(id)) as (arm, azure):
        assert await azure.delete(VirtualNetworkGateway(id=id))
    assert pauses(arm) == [10, 10, 20, 20, 40, 40, 80, 160, 100, 100]


def subnet_spec(put):
    return Subnet(id=path(put), prefix=put["request"]["properties"]["addressPrefix"])


async def test_a_409_leads_to_the_operation_that_it_names(recording, stand_in):
    r = recording("azure/busy-409-subnet")
    absent = stand_in(path(r[1]))
    script = unreadable_parent(stand_in, r[1]), absent, r[1], r[2], absent, r[3], r[6], r[7]
    async with replaying(*script) as (arm, azure):
        assert (await azure.ensure(subnet_spec(r[1]))).created
    assert [each.target for each in arm.requests if "operations" in each.target] == [
        path(r[2]),
        path(r[6]),
    ]


async def test_a_busy_429_is_a_floor_for_the_next_write(recording, stand_in):
    r = recording("azure/busy-429-subnet-vs-peering")
    absent = stand_in(path(r[0]))
    script = unreadable_parent(stand_in, r[0]), absent, r[0], absent, r[5], r[8], r[9]
    async with replaying(*script) as (arm, azure):
        assert (await azure.ensure(subnet_spec(r[0]))).created
    assert pauses(arm) == [12, 3]


async def test_a_nic_waits_for_the_subnet_that_a_429_names(recording, stand_in):
    r = recording("azure/busy-429-nic-reference")
    id, subnet = path(r[1]), path(r[0])
    script = stand_in(id), r[1], read_of(subnet, r[0]), r[3], stand_in(id), r[4]
    async with replaying(*script) as (_, azure):
        assert (
            await azure.ensure(NetworkInterface(id=id, location="westus3", subnet=subnet))
        ).created


async def test_a_superseded_write_is_applied_again(recording, stand_in):
    r = recording("azure/operation-superseded")
    absent = stand_in(path(r[2]))
    script = absent, r[2], r[4], r[10], absent, r[11], r[12], r[13]
    async with replaying(unreadable_parent(stand_in, r[2]), *script) as (arm, azure):
        assert (await azure.ensure(subnet_spec(r[2]))).created
    assert len(arm.writes) == 2


async def test_a_missing_reference_is_named(recording, stand_in):
    r = recording("azure/busy-429-subnet-vs-peering")
    spec = NetworkInterface(id=path(r[2]), location="westus2", subnet=path(r[0]))
    async with replaying(stand_in(path(r[2])), r[2]) as (_, azure):
        with pytest.raises(NotFound, match="samplesubnet referenced by"):
            await azure.ensure(spec)


def generic(put):
    return GenericResource(id=path(put), api_version="2020-06-01", body=put["request"])


async def test_a_failed_operation_raises_and_its_resource_can_be_deleted(recording, stand_in):
    r = recording("azure/operation-failed")
    id = path(r[0])
    contents = stand_in(f"{ArmId.parse(id).resource_group}/resources", "AuthorizationFailed")
    script = unreadable_parent(stand_in, r[0]), contents, stand_in(id), *r, stand_in(id)
    async with replaying(*script) as (_, azure):
        with pytest.raises(OperationFailed) as caught:
            await azure.ensure(generic(r[0]))
        assert await azure.delete(generic(r[0]))
    assert (caught.value.code, caught.value.resource_id) == ("InternalServerError", id)


async def test_a_failed_poll_is_not_a_failed_operation(recording, stand_in):
    r = recording("azure/operation-poll-503")
    async with replaying(stand_in(path(r[0])), *r) as (arm, azure):
        await azure.call("PUT", path(r[0]), api_version="2020-06-01", body={})
    assert (len(arm.writes), arm.requests[-2].target) == (1, path(r[-1]))


async def test_a_group_is_made_again_after_its_delete(recording, stand_in):
    r = recording("azure/resource-group-head")
    spec = ResourceGroup(id=path(r[0]), location="westus", tags=r[4]["request"]["tags"])
    script = r[6], *r[:3], stand_in(spec.id), stand_in(spec.id), r[4], r[6]
    async with replaying(*script) as (_, azure):
        assert await azure.delete(spec, cascade=True)
        made = await azure.ensure(spec)
    assert (made.created, made.tags) == (True, {"a": "b", "c": ""})


async def test_a_subnet_s_life(recording, stand_in):
    r = recording("azure/subnet")
    script = r[2], r[6] | {"url": r[3]["url"]}, *r[3:6], r[9], r[5], *r[11:13], stand_in(path(r[3]))
    async with replaying(*script) as (arm, azure):
        made = await azure.ensure(subnet_spec(r[3]))
        listed = [each async for each in azure.list(Subnet, network=path(r[2]))]
        assert await azure.delete(made)
    sent = {"properties": r[3]["request"]["properties"] | {"defaultOutboundAccess": True}}
    assert (arm.writes[0].arguments, [each.id for each in listed]) == (sent, [made.id])


async def test_a_vnet_s_ranges_and_dns_servers_change(recording):
    r = recording("azure/vnet")
    spec = VirtualNetwork(id=path(r[0]), address_space=["20.0.0.0/16", "10.0.0.0/16"])
    async with replaying(*r[4:8], *r[7:11]) as (arm, azure):
        for servers in (["1.2.3.4"], []):
            changed = await azure.ensure(spec.model_copy(update={"dns_servers": servers}))
            assert (changed.dns_servers, changed.subnets) == (tuple(servers), ("default",))
    assert len(arm.writes) == 2


async def test_rules_are_sent_as_azure_s_own_operator_sends_them(recording, stand_in):
    r = recording("azure/nsg-and-rules")
    tcp = {"direction": "inbound", "protocol": "tcp"}
    spec = SecurityRule(
        id=path(r[7]), priority=124, access="deny", source_ports=["23-45", "5000-5100"], **tcp
    )
    async with replaying(r[3], stand_in(spec.id), r[7], r[9], r[11], *r[12:16]) as (arm, azure):
        assert (await azure.ensure(spec)).source_ports == ("23-45", "5000-5100")
        assert (await azure.ensure(SecurityRule(id=path(r[6]), priority=100))).priority == 100
    assert arm.writes[0].arguments["properties"] == r[7]["request"]["properties"]


async def test_a_route_outlasts_its_busy_table(recording, stand_in):
    r = recording("azure/busy-429-route")
    spec = Route(id=path(r[3]), prefix="cab:cab::/96", next_hop_address="ace:cab:deca:f00d::1")
    script = r[2], stand_in(spec.id), r[3], stand_in(spec.id), r[7], r[9], r[10]
    async with replaying(*script) as (arm, azure):
        assert (await azure.ensure(spec)).created
    assert arm.writes[1].arguments["properties"] == r[7]["request"]["properties"]
    assert pauses(arm)[0] == int(r[3]["headers"]["retry-after"])


async def test_a_rule_s_delete_outlasts_its_busy_group(recording, stand_in):
    r, present = recording("azure/busy-429-rule-delete"), recording("azure/nsg-and-rules")[11]
    unreadable = unreadable_parent(stand_in, r[0]), stand_in(monitor(r[2]), "AuthorizationFailed")
    async with replaying(*unreadable, present, r[0], present, r[2], r[4]) as (arm, azure):
        assert await azure.delete(SecurityRule(id=path(r[0])))
    assert len(arm.writes) == 2


async def test_a_subnet_that_goes_with_its_vnet_needs_no_second_delete(recording, stand_in):
    r = recording("azure/busy-409-parent-deleting")
    blocker = URL(r[6]["body"]["error"]["message"].split()[-1]).path
    async with replaying(r[4], r[2], r[6], stand_in(blocker), r[11]) as (arm, azure):
        await azure.delete(Subnet(id=path(r[6])))
    assert len(arm.writes) == 1


async def test_a_peering_s_life(recording):
    r = recording("azure/peering")
    spec = VirtualNetworkPeering(id=path(r[9]), remote_network=path(r[8]))
    async with replaying(r[6], r[17], *r[9:12], *r[11:15], r[14], *r[15:]) as (_, azure):
        assert (await azure.ensure(spec)).state == "initiated"
        forwarding = spec.model_copy(update={"allow_forwarded_traffic": True})
        assert (await azure.ensure(forwarding)).allow_forwarded_traffic
        assert await azure.delete(spec)


async def test_a_vnet_s_update_sends_its_peering_back(recording):
    r = recording("azure/peering-survives-vnet-put")
    async with replaying(*r[3:6]) as (arm, azure):
        await azure.ensure(VirtualNetwork(id=path(r[3]), tags=r[4]["request"]["tags"]))
    assert arm.writes[0].arguments["properties"] == r[3]["body"]["properties"]


async def test_a_local_gateway_s_life(recording, stand_in):
    r = recording("azure/local-network-gateway")
    spec = LocalNetworkGateway(id=path(r[0]), location="westus", address="10.1.1.1")
    script = stand_in(spec.id), r[0], r[2], r[2], r[3], r[5], r[9], r[5], *r[10:], stand_in(spec.id)
    async with replaying(*script) as (arm, azure):
        for tag in ("doo", "boo"):
            await azure.ensure(spec.model_copy(update={"tags": {"foo": tag}}))
        before = azure.list(LocalNetworkGateway, group=ArmId.parse(spec.id).group)
        assert [each.name async for each in before] == ["lgw1", "lgw2"]
        assert await azure.delete(spec)
        after = azure.list(LocalNetworkGateway, group=ArmId.parse(spec.id).group)
        assert [each.name async for each in after] == ["lgw2"]
    assert arm.writes[0].arguments == r[0]["request"]


async def test_empty_pages_are_followed_to_the_end(recording):
    r = recording("azure/paging-empty-pages")
    async with replaying(*r) as (arm, azure):
        assert [each async for each in azure.list(ResourceGroup)] == []
    assert len(arm.requests) == 3


async def test_a_raw_request_follows_a_next_link(recording):
    r = recording("azure/paging")
    async with replaying(*r) as (_, azure):
        first = await azure.call("GET", path(r[0]), api_version="2016-09-01", query={"$top": "1"})
        assert [first, await azure.call("GET", first["nextLink"])] == [each["body"] for each in r]


def test_no_recording_is_left_out(recorded_names):
    tests = "".join(file.read_text() for file in Path(__file__).parent.glob("test_client_*.py"))
    unused = [name for name in recorded_names("azure") if not re.search(f'["/]{name}"', tests)]
    assert unused == []
