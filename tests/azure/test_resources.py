import asyncio
import base64
import ssl

import pytest
import trustme

from cloudsync import (
    REMOVE,
    Exactly,
    InvalidSpec,
    NeedsReplacement,
    NotFound,
    OperationFailed,
)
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
from tests.azure.support import rule, without_etags
from tests.support import apart, no_writes, now
from tests.testing.azure.arm import bare_client


async def test_a_tag_leaves_all_else_as_it_was_even_what_we_do_not_model(
    arm, azure, network, subnet
):
    other = await azure.ensure(VirtualNetwork(group="rg", name="b", address_space=["10.1.0.0/16"]))
    async with bare_client(arm) as stranger:
        peering = {"properties": {"remoteVirtualNetwork": {"id": other.id}}}
        await stranger.create("virtualNetworks/net/virtualNetworkPeerings/p", peering)
        body = (await stranger.get("virtualNetworks/net")).body
        body["properties"]["flowTimeoutInMinutes"] = 7
        before = (await stranger.create("virtualNetworks/net", body)).body

    result = await azure.ensure(VirtualNetwork(group="rg", name="net", tags={"a": "b"}))
    assert [str(change) for change in result.changes] == ["tags.a: None -> 'b'"]
    assert without_etags(arm.resource(result.id)) == without_etags(before) | {"tags": {"a": "b"}}
    assert before["properties"]["flowTimeoutInMinutes"] == 7


@pytest.mark.parametrize(
    ("tags", "result"),
    [
        ({"c": "3"}, {"A": "1", "b": "2", "c": "3"}),
        ({"a": "9", "b": None}, {"A": "9", "b": "2"}),
        ({"a": REMOVE, "z": REMOVE}, {"b": "2"}),
        (Exactly({"a": "1", "c": ""}), {"A": "1", "c": ""}),
        (Exactly({}), {}),
    ],
)
async def test_tags_merge(arm, azure, group, tags, result):
    await azure.ensure(ResourceGroup(name="rg", tags={"A": "1", "b": "2"}))
    assert (await azure.ensure(ResourceGroup(name="rg", tags=tags))).tags == result
    with no_writes(arm):
        await azure.ensure(ResourceGroup(name="rg", tags=tags))


async def test_rules_merge_by_name(arm, azure, group):
    async def ensure(rules):
        spec = NetworkSecurityGroup(group=group, name="nsg", rules=rules)
        result = await azure.ensure(spec)
        with no_writes(arm):
            await azure.ensure(spec)
        return result

    await ensure([rule("ssh", 100, destination_ports=22, description="Admins"), rule("web", 200)])
    nsg = await ensure([SecurityRule(name="SSH", destination_ports=[22, "2200-2299"])])
    assert [change.field for change in nsg.changes] == ["rules.SSH.destination_ports"]
    ssh = nsg.raw.security_rules[0]
    assert (ssh.destination_port_ranges, ssh.destination_port_range) == (["22", "2200-2299"], None)
    assert (ssh.description, ssh.priority, nsg.rules) == ("Admins", 100, ("ssh", "web"))
    assert (await ensure(Exactly([SecurityRule(name="web")]))).rules == ("web",)
    with (
        no_writes(arm),
        pytest.raises(InvalidSpec, match=r"rules\.new does not exist.* needs priority="),
    ):
        await ensure([SecurityRule(name="new")])


async def test_a_route_that_leaves_its_appliance_drops_the_address(azure, group):
    for route in (
        Route(name="r", prefix="0.0.0.0/0", next_hop_address="10.0.0.4"),
        Route(name="r", next_hop="internet"),
    ):
        table = await azure.ensure(RouteTable(group=group, name="t", routes=[route]))
    (route,) = table.raw.routes
    assert (route.next_hop_type, route.next_hop_ip_address) == ("Internet", None)


async def test_attaching_one_link_keeps_the_other_and_remove_detaches(azure, network, subnet):
    nsg = await azure.ensure(NetworkSecurityGroup(group="rg", name="nsg"))
    table = await azure.ensure(RouteTable(group="rg", name="t"))
    await azure.ensure(Subnet(network=network, name="s", security_group=nsg))
    both = await azure.ensure(Subnet(network=network, name="s", route_table=table.id))
    assert (both.security_group, both.route_table) == (nsg.id, table.id)
    one = await azure.ensure(Subnet(id=both.id, security_group=REMOVE))
    assert (one.security_group, one.route_table, one.prefix) == (None, table.id, "10.0.0.0/24")


async def test_spellings_of_one_id_make_no_diff_and_take_one_lock(arm, azure, network, subnet):
    nsg = await azure.ensure(NetworkSecurityGroup(group="rg", name="nsg"))
    await azure.ensure(Subnet(network=network, name="s", security_group=nsg))
    loud = VirtualNetwork(group="RG", name="NET", location="CENTRAL US")
    with no_writes(arm):
        await azure.ensure(loud)
        await azure.ensure(Subnet(network=loud, name="S", security_group=nsg.id.upper()))
    specs = [
        Subnet(network=n, name=f"x{i}", prefix=f"10.0.{i}.0/24")
        for i, n in ((1, loud), (2, network))
    ]
    await asyncio.gather(*map(azure.ensure, specs))
    assert [request.error for request in arm.writes if request.error] == []


async def test_vnets_that_share_only_a_name_are_written_side_by_side(arm, azure):
    networks = []
    for name in ("east", "west"):
        group = await azure.ensure(ResourceGroup(name=name, location=f"{name}us"))
        networks.append(
            await azure.ensure(VirtualNetwork(group=group, name="v", address_space=["10.0.0.0/8"]))
        )
    assert [network.location for network in networks] == ["eastus", "westus"]
    await asyncio.gather(
        *(azure.ensure(Subnet(network=n, name="s", prefix="10.0.0.0/24")) for n in networks)
    )
    assert arm.writes[-1].at == arm.writes[-2].at


async def test_an_immutable_field_is_named(arm, azure, network):
    with no_writes(arm), pytest.raises(NeedsReplacement, match="location is 'centralus'.*'westus'"):
        await azure.ensure(network.model_copy(update={"location": "westus", "tags": {"a": "b"}}))


async def test_a_missing_reference_is_named_at_once_and_changes_nothing(
    arm, azure, network, subnet
):
    nowhere = VirtualNetwork(group="rg", name="nowhere")
    cases = {
        "resource group other does not": PublicIP(group="other", name="ip"),
        "'other' could not be found": PublicIP(group="other", name="ip", location="westus"),
        "vnet rg/nowhere does not": Subnet(network=nowhere, name="s", prefix="10.0.0.0/24"),
        "networkSecurityGroups/n referenced": Subnet(
            network=network, name="s", security_group=NetworkSecurityGroup(group="rg", name="n")
        ),
        "subnets/t referenced": NetworkInterface(
            group="rg", name="nic", subnet=Subnet(network=network, name="t")
        ),
    }
    await asyncio.sleep(120)
    before, start = [arm.resource(id) for id in arm.resources()], now()
    for message, spec in cases.items():
        with pytest.raises(NotFound, match=message):
            await azure.ensure(spec)
    assert ([arm.resource(id) for id in arm.resources()], now()) == (before, start)


async def test_a_prefix_outside_its_vnet_is_refused_with_azures_code(arm, azure, network):
    with pytest.raises(
        OperationFailed, match=r"NetcfgSubnetRangeOutsideVnet, HTTP 400, request id"
    ):
        await azure.ensure(Subnet(network=network, name="s", prefix="192.168.0.0/24"))
    assert (await azure.get(network)).subnets == ()


async def test_a_create_that_a_replica_has_not_seen_is_not_sent_again(arm, azure):
    arm.hide_next_create(25)
    assert (await azure.ensure(ResourceGroup(name="rg", location="westus"))).created
    assert (len(arm.writes), now() >= 25) == (1, True)


async def test_a_failed_resource_is_written_once_more_and_then_raises(arm, azure, group):
    spec = PublicIP(group=group, name="ip")
    for _ in range(2):
        arm.requests.clear()
        arm.fail_next_operation("AllocationFailed", "No room.")
        with pytest.raises(OperationFailed, match=r"No room\. \[AllocationFailed"):
            await azure.ensure(spec)
        assert len(arm.writes) == 1
    assert [change.field for change in (await azure.ensure(spec)).changes] == ["provisioning_state"]


async def test_contents_are_deleted_only_on_request(arm, azure, group, network, subnet):
    with no_writes(arm):
        for spec, contents in ((network, "subnet rg/net/s"), (group, "vnet rg/net")):
            with pytest.raises(OperationFailed, match=f"still holds {contents}.*cascade=True"):
                await azure.delete(spec)
    assert await azure.delete(group, cascade=True)
    assert arm.resources() == []
    with no_writes(arm):
        assert [await azure.delete(spec) for spec in (subnet, network, group)] == [False] * 3
        assert await azure.get(subnet) is None


async def test_a_delete_waits_for_a_user_that_is_leaving_and_for_no_other(arm, azure, network):
    subnet = await azure.ensure(Subnet(network=network, name="GatewaySubnet", prefix="10.0.1.0/24"))
    address = PublicIP(group="rg", name="ip")
    await azure.ensure(address)
    pem = trustme.CA().cert_pem.bytes().decode()
    gateway = VirtualNetworkGateway(
        group="rg",
        name="gw",
        subnet=subnet,
        public_ip=address,
        sku="Basic",
        client_address_pool=["10.2.0.0/24"],
        root_certificates={"root": pem.replace("\n", "\r\n")},
    )
    (root,) = (
        await azure.ensure(gateway)
    ).raw.vpn_client_configuration.vpn_client_root_certificates
    assert base64.b64decode(root.public_cert_data) == ssl.PEM_cert_to_DER_cert(pem)

    start = now()
    with pytest.raises(OperationFailed, match="PublicIPAddressCannotBeDeleted"):
        await azure.delete(address)
    assert now() == start
    async with arm.client(runtime=apart()) as stranger:
        leaving = asyncio.create_task(stranger.delete(gateway))
        await asyncio.sleep(1)
        arm.requests.clear()
        assert await azure.delete(address)
        await leaving
    assert len(arm.writes) == 2
