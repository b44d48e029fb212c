"""Writes that queue on one parent go out as one."""

import asyncio

import pytest

from cloudsync import DeadlineExceeded, Exactly, InvalidSpec, NotFound, OperationFailed
from cloudsync.azure import (
    NetworkSecurityGroup,
    Route,
    RouteTable,
    SecurityRule,
    Subnet,
    VirtualNetwork,
)
from cloudsync.testing import AzureSimulator, Fault
from tests.azure.support import refused, rule, subnets, timed, together, without_etags, written
from tests.cases.test_vanished_network import strangers_subnets
from tests.support import apart, no_writes, of
from tests.testing.azure.arm import bare_client

NETWORKS = "Microsoft.Network/virtualNetworks"
NETWORK = VirtualNetwork(group="rg", name="net", address_space=["10.0.0.0/16"])
NSG, TABLE = NetworkSecurityGroup(group="rg", name="nsg"), RouteTable(group="rg", name="table")
FAMILIES = {
    "subnets": (NETWORK, subnets(NETWORK, 50)),
    "rules": (NSG, [rule(f"r{n}", 100 + n, security_group=NSG) for n in range(100)]),
    "routes": (
        TABLE,
        [
            Route(route_table=TABLE, name=f"r{n}", prefix=f"10.{n}.0.0/16", next_hop="none")
            for n in range(100)
        ],
    ),
}


@pytest.fixture
async def network(azure, network, arm):
    arm.requests.clear()
    return network


async def names_in(azure, network):
    return set((await azure.get(network)).subnets)


@pytest.mark.parametrize("family", FAMILIES)
async def test_many_children_take_one_write_and_a_tenth_of_the_time(arm, azure, group, family):
    parent, children = FAMILIES[family]
    await azure.ensure(parent)
    async with arm.client(batch_writes=False) as plain:
        one_by_one = await timed(together(plain, children))
    assert len(arm.writes) == 2 + len(children)
    await azure.delete(parent, cascade=True)
    await azure.ensure(parent)

    arm.requests.clear()
    batch = asyncio.ensure_future(together(azure, children))
    assert await timed(batch) <= one_by_one / 10
    assert (len(arm.writes), refused(arm)) == (1, [])
    assert [(each.name, each.created) for each in batch.result()] == [
        (each.name, True) for each in children
    ]
    assert len(getattr(await azure.get(parent), family)) == len(children)
    arm.requests.clear()
    assert not any(each.changes for each in await together(azure, children))
    assert len(arm.requests) <= 2


async def test_lone_writes_and_deletes_use_the_child_s_url(arm, azure, network):
    first, *others = subnets(network, 3)
    await azure.ensure(first)
    await together(azure, others)
    await asyncio.gather(*map(azure.delete, others))
    assert written(arm) == [
        *("PUT subnets/s0", "PUT virtualNetworks/net", "DELETE subnets/s1", "DELETE subnets/s2")
    ]


async def test_siblings_and_the_parent_go_back_untouched(arm, azure, network):
    async with bare_client(arm) as stranger:
        theirs = {"addressPrefix": "10.0.99.0/24", "defaultOutboundAccess": False}
        await stranger.create("virtualNetworks/net/subnets/theirs", {"properties": theirs})
        before = (await stranger.get("virtualNetworks/net")).body
    await together(azure, subnets(network, 2))
    sent = arm.writes[-1].arguments
    assert [each["name"] for each in sent["properties"]["subnets"][1:]] == ["s0", "s1"]
    del sent["properties"]["subnets"][1:]
    assert sent == before


async def test_a_stranger_s_subnet_that_comes_between_our_read_and_write_survives(
    arm, azure, network
):
    arm.inject(Fault.land_late(60), when=of("PUT"))
    arm.inject(Fault.hang(), when=lambda request: bool(arm.writes[1:]) and not request.writes)
    ours = asyncio.ensure_future(together(azure, subnets(network, 3)))
    await asyncio.sleep(0.1)
    async with arm.client(runtime=apart()) as stranger:
        arm._injections.clear()
        await stranger.ensure(Subnet(network=network, name="theirs", prefix="10.0.99.0/24"))
    await ours
    await asyncio.sleep(120)
    assert await names_in(azure, network) == {"s0", "s1", "s2", "theirs"}
    assert "PreconditionFailed" in refused(arm)


async def test_a_batch_waits_for_a_stranger_s_write_of_the_parent(arm, azure, network):
    async with bare_client(arm) as stranger:
        body = (await stranger.get("virtualNetworks/net")).body
        body["properties"]["dhcpOptions"] = {"dnsServers": ["10.0.0.4"]}
        await stranger.put("virtualNetworks/net", body)
    await together(azure, subnets(network, 3))
    assert (len(arm.writes), refused(arm)) == (2, [])


@pytest.mark.parametrize("position", [0, 7, 19])
@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ({"prefix": "192.168.0.0/24"}, OperationFailed, "'s{n}' is not valid.*OutsideVnet"),
        ({"security_group": NSG}, NotFound, "nsg referenced by .*/s{n} was not found"),
        ({"prefix": None}, InvalidSpec, "needs prefix="),
    ],
    ids=["refused", "dangling", "incomplete"],
)
async def test_one_bad_member_fails_alone_with_its_own_error(
    arm, azure, network, position, fault, error, message
):
    specs = subnets(network, 20)
    specs[position] = specs[position].model_copy(update=fault)
    calls = [asyncio.ensure_future(azure.ensure(spec)) for spec in specs]
    with pytest.raises(
        error, match=f"ensure subnet rg/net/s{position}: .*{message.format(n=position)}"
    ):
        await calls.pop(position)
    assert {each.name for each in await asyncio.gather(*calls)} == await names_in(azure, network)
    assert len(arm.writes) <= 3


async def test_a_refusal_that_names_nobody_is_narrowed_down(arm, azure, network):
    vague = Fault.reply(400, '{"error": {"code": "BadRequest", "message": "No."}}')
    arm.inject(vague, when=lambda request: "10.0.11.0/24" in str(request.arguments), times=None)
    results = await together(azure, subnets(network, 32), return_exceptions=True)
    assert [n for n, each in enumerate(results) if isinstance(each, Exception)] == [11]
    assert (len(await names_in(azure, network)), len(arm.writes)) == (31, 11)


@pytest.mark.parametrize(
    ("method", "by", "refusals"),
    [("PUT", "role", 1), ("PUT", "policy", 1), ("GET", "role", 0), ("JOIN", "role", 1)],
)
async def test_a_refusal_for_rights_or_policy_falls_back_to_each_child_s_url(
    arm, azure, network, method, by, refusals
):
    nsg = await azure.ensure(NSG)
    await azure.ensure(Subnet(network=network, name="x", prefix="10.0.99.0/24", security_group=nsg))
    arm.requests.clear()
    allow = arm.deny(method, nsg.id if method == "JOIN" else NETWORKS, by=by)
    await together(azure, subnets(network, 4))
    allow()
    assert sorted(written(arm)[refusals:]) == [f"PUT subnets/s{n}" for n in range(4)]
    assert len(refused(arm)) == refusals


@pytest.mark.parametrize("cancelled", [0, 2])
async def test_a_member_cancelled_before_sending_is_dropped(arm, azure, network, cancelled):
    tagging = asyncio.create_task(
        azure.ensure(network.model_copy(update={"dns_servers": ["10.0.0.4"]}))
    )
    calls = [asyncio.create_task(azure.ensure(spec)) for spec in subnets(network, 4)]
    await asyncio.sleep(1)
    calls.pop(cancelled).cancel()
    await asyncio.gather(tagging, *calls)
    assert await names_in(azure, network) == {f"s{n}" for n in range(4) if n != cancelled}


@pytest.mark.parametrize("leaver", [0, 2])
async def test_a_member_that_leaves_after_sending_harms_nobody(arm, azure, network, leaver):
    specs = subnets(network, 4)
    calls = [azure.ensure(spec, timeout=1 if n == leaver else 600) for n, spec in enumerate(specs)]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert isinstance(results.pop(leaver), DeadlineExceeded)
    assert [each.created for each in results] == [True] * 3
    assert (len(arm.writes), len(await names_in(azure, network))) == (1, 4)
    assert not azure.runtime.explain().activities


@pytest.mark.parametrize("fault", ["drop_before", "drop_after", "cut_off"])
async def test_a_shared_write_whose_reply_is_lost_is_settled_by_looking(arm, azure, network, fault):
    arm.inject(getattr(Fault, fault)(), when=of("PUT"))
    assert all(each.created for each in await together(azure, subnets(network, 5)))
    assert len(arm.writes) == 1 + (fault == "drop_before")


async def test_after_a_shared_write_has_failed_each_member_repairs_itself(arm, azure, network):
    arm.fail_next_operation("InternalServerError", "Oops.")
    results = await together(azure, subnets(network, 3))
    states = [arm.resource(each.id)["properties"]["provisioningState"] for each in results]
    assert (states, [each.created for each in results]) == (["Succeeded"] * 3, [True] * 3)


async def test_two_writes_of_one_member_take_turns(azure, network):
    nsg, table = await together(azure, [NSG, TABLE])
    await together(azure, specs := subnets(network, 2))
    links = [{"security_group": nsg}, {"route_table": table}]
    await together(azure, [spec.model_copy(update=link) for spec in specs for link in links])
    for spec in specs:
        found = await azure.get(spec)
        assert (found.security_group, found.route_table) == (nsg.id, table.id)


@pytest.mark.parametrize("overlap", ["409", "429", "accept", "supersede"])
async def test_batches_and_strangers_lose_nothing(overlap):
    async with AzureSimulator(overlap=overlap) as arm, arm.client() as azure:
        async with bare_client(arm) as stranger:
            await stranger.put(stranger.group, {"location": "westus"})
        await azure.ensure(NETWORK)

        async def trickle(n, spec):
            await asyncio.sleep(n // 4 * 5)
            await azure.ensure(spec)

        ours = (trickle(*each) for each in enumerate(subnets(NETWORK, 20)))
        theirs, *_ = await asyncio.gather(strangers_subnets(arm, 5, pause=0.7), *ours)
        assert await names_in(azure, NETWORK) == theirs | {f"s{n}" for n in range(20)}


async def test_a_rule_is_the_same_alone_and_in_its_group(arm, azure, group):
    ssh = rule("ssh", 100, source=["10.0.0.0/8", "192.168.0.1"], destination_ports=22)
    nsg = await azure.ensure(NSG.model_copy(update={"rules": [ssh]}))
    before = without_etags(arm.resource(nsg.id))
    with no_writes(arm):
        alone = await azure.ensure(ssh.model_copy(update={"security_group": nsg}))
    assert (alone.source, alone.destination_ports, alone.access) == (
        *(("10.0.0.0/8", "192.168.0.1"), ("22",), "allow"),
    )
    assert await azure.delete(await azure.ensure(rule("web", 200, security_group=nsg)))
    assert without_etags(arm.resource(nsg.id)) == before
    with pytest.raises(InvalidSpec, match="on its own, security rule ssh needs security_group="):
        await azure.ensure(ssh)
    with pytest.raises(InvalidSpec, match="takes a name, and no id or parent"):
        NetworkSecurityGroup(id=nsg.id, rules=Exactly([SecurityRule(id=alone.id)]))
