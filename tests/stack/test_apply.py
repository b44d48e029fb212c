import asyncio

import pytest

from cloudsync import DeadlineExceeded, From, NeedsReplacement, NotFound, Runtime, StackFailed
from cloudsync.azure import (
    NetworkInterface,
    PublicIP,
    Subnet,
    VirtualNetwork,
    VirtualNetworkPeering,
)
from cloudsync.testing import Fault
from tests.azure.support import refused, subnets, timed
from tests.cases import gateway_job as job
from tests.stack.support import (
    GROUP,
    IP,
    NETWORK,
    NIC,
    NSG,
    RULE,
    SUBNET,
    but,
    left,
    stack_of,
    statuses,
)
from tests.support import no_writes, now, of

GATEWAY_SECONDS = 35 * 60 + 30


async def failure_of(run):
    with pytest.raises(StackFailed) as caught:
        await run
    return caught.value


def put_of(name):
    return lambda request: request.operation == "PUT" and request.target.endswith(f"/{name}")


@pytest.mark.parametrize("slow_nsg", [False, True])
async def test_short_writes_go_before_the_gateway_that_would_block_them(arm, azure, slow_nsg):
    busy = Fault.reply(429, '{"error": {"code": "RetryableError"}}', headers={"Retry-After": "60"})
    arm.inject(busy, when=put_of("nsg"), times=int(slow_nsg))
    stack = stack_of(azure, job.gateway, create_timeout="1h30m", delete_timeout="20m")
    stack.add(azure, *job.FOLLOWERS, job.frontend)
    result = await stack.apply()
    ready = max(result.outcome(spec).seconds for spec in job.FOLLOWERS)
    arm.requests[:] = [each for each in arm.requests if not each.faulted]
    assert (ready < 180, now() < GATEWAY_SECONDS + 180, refused(arm)) == (True, True, [])
    assert (result[job.frontend].security_group, result[job.frontend].route_table) == (
        *(result[job.nsg].id, result[job.table].id),
    )
    waits = [wait.what for wait in result.outcome(job.gateway).waits]
    assert waits[0] == "Azure to write gateway rg/vpn"
    assert ("subnet rg/example-network/frontend, which it would block" in waits) == slow_nsg

    with no_writes(arm):
        assert set(statuses(await stack.apply()).values()) == {"unchanged"}
        assert not await stack.plan()
    gone = await stack.destroy()
    assert (arm.resources(), refused(arm), gone.outcome(job.nic).seconds < 60) == ([], [], True)


async def test_a_gateway_does_not_wait_long_for_a_write_that_is_itself_held_up(arm, azure):
    arm.inject(Fault.drop_before(), when=put_of("nsg"), times=None)
    stack = stack_of(azure, job.gateway, job.frontend, job.attach_nsg)
    stack.add(azure, job.nsg, create_timeout="30m")
    result = (await failure_of(stack.apply())).result
    assert result.outcome(job.gateway).seconds < GATEWAY_SECONDS + 6 * 60


async def test_all_that_is_ready_runs_at_once_and_siblings_share_a_write(arm, azure):
    ips = [but(IP, name=f"ip{n}") for n in range(20)]
    assert await timed(stack_of(azure, *ips, *subnets(NETWORK, 30)).apply()) < 20
    assert len(arm.writes) == 1 + 20 + 2


async def test_a_limit(arm, azure):
    ips = [but(IP, name=f"ip{n}") for n in range(7)]
    run = asyncio.create_task(stack_of(azure, *ips).apply(limit=3))
    await asyncio.sleep(1)
    assert str(azure.runtime.explain()).count("for room under the stack's limit of 3") == 4
    await run
    starts = [each.at for each in arm.writes[1:]]
    assert [starts.count(at) for at in sorted(set(starts))] == [3, 3, 1]


async def test_a_failure_stops_only_its_dependants(arm, azure):
    id = f"/subscriptions/{azure.subscription_id}/resourceGroups/rg/providers/Microsoft.Network"
    arm.fail_next_operation("OutOfLuck", "No.", target=f"{id}/networkSecurityGroups/nsg")
    stack = stack_of(azure, NIC, RULE)
    error = await failure_of(stack.apply())
    result = error.result
    assert statuses(result) == {
        **dict.fromkeys(["rg", "net", "ip"], "created"),
        "nsg": "failed",
        "s": "skipped",
        "nic": "skipped",
        "ssh": "skipped",
    }
    assert str(error).startswith("stack demo: 3 created, 1 failed, 3 skipped. NSG rg/nsg: No. [Out")
    assert (error.__cause__.code, result.failed[0].error.code) == ("OutOfLuck", "OutOfLuck")
    assert result.outcome(NIC).reason == "it comes after NSG rg/nsg, which failed"
    assert (len(result.done), len(result.skipped), result[IP].created) == (3, 3, True)
    with pytest.raises(KeyError, match="no result for NIC rg/nic: skipped"):
        result[NIC]
    assert statuses(await stack.apply())["nic"] == "created"


async def test_a_resource_s_timeout_starts_with_its_turn_and_a_write_in_flight_is_unknown(azure):
    stack = stack_of(azure, job.gateway, create_timeout="10m")
    stack.add(azure, but(IP, name="late"), after=[job.gateway_subnet], create_timeout=5)
    stack.add(azure, IP, after=[job.gateway])
    result = (await failure_of(stack.apply())).result
    (unknown,) = result.unknown
    assert isinstance(unknown.error, DeadlineExceeded)
    assert (unknown.waits[0].what, unknown.waits[0].seconds) == (
        "Azure to write gateway rg/vpn",
        pytest.approx(600),
    )
    assert (statuses(result)["late"], statuses(result)["ip"]) == ("created", "skipped")
    assert result.outcome(but(IP, name="late")).seconds > 5


async def test_the_run_s_own_timeout(arm, azure):
    result = (await failure_of(stack_of(azure, NIC).apply(timeout=0.5))).result
    assert (now(), statuses(result)["net"], statuses(result)["nic"]) == (0.5, "unknown", "skipped")


async def test_explain_follows_a_dependency_to_its_root(azure):
    stack = stack_of(azure, job.gateway)
    stack.add(azure, IP, after=[job.gateway])
    run = asyncio.create_task(stack.apply())
    await asyncio.sleep(600)
    assert (
        "ensure public IP rg/ip: waiting 10 min for gateway rg/vpn, behind [ensure gateway rg/vpn: "
        "waiting 9 min"
    ) in str(azure.runtime.explain())
    await run


async def test_a_cancelled_run_returns_at_once_and_says_where_it_stood(arm, azure):
    stack = stack_of(azure, NIC)
    run = asyncio.create_task(stack.apply())
    await asyncio.sleep(0.5)
    run.cancel()
    with pytest.raises(asyncio.CancelledError) as caught:
        await run
    assert (now(), "vnet rg/net: unknown" in caught.value.__notes__[0]) == (0.5, True)
    await stack.destroy()
    assert (arm.resources(), azure.runtime.explain().activities) == ([], ())


async def test_what_is_existing_is_only_read(arm, azure):
    stack = stack_of(azure, NetworkInterface(group="rg", name="nic", subnet=SUBNET))
    stack.add(azure, but(SUBNET, prefix="10.0.9.0/24"), existing=True)
    with no_writes(arm):
        (failed,) = (await failure_of(stack.apply())).result.failed
    assert isinstance(failed.error, NotFound)

    await stack_of(azure, SUBNET).apply()
    arm.requests.clear()
    assert statuses(await stack.apply()) == {"s": "unchanged", "nic": "created"}
    assert statuses(await stack.destroy()) == {"nic": "deleted", "s": "kept"} | dict.fromkeys(
        ["rg", "net", "nsg"], "kept"
    )
    assert [each.operation for each in arm.writes] == ["PUT", "DELETE"]


async def test_a_field_can_come_from_other_results(azure):
    ips = [IP, but(IP, name="ip2")]
    stack = stack_of(azure, *ips)
    sources = From(ips, lambda found: [ip.address for ip in found])
    stack.add(azure, RULE, values={"source": sources})
    tags = From(IP, lambda ip: {"door": ip.address})
    stack.add(azure, but(NETWORK, tags={"a": "b"}), values={"tags": tags})
    result = await stack.apply()
    assert result[RULE].source == tuple(result[ip].address for ip in ips)
    assert result[NETWORK].tags == {"a": "b", "door": result[IP].address}


@pytest.mark.parametrize(
    ("pick", "reason"),
    [
        (lambda ip: ip.fqdn, "the From for source gave None"),
        (lambda ip: "not an address", "does not appear to be an IPv4"),
        (lambda ip: {}["s3cret"], "KeyError was raised"),
    ],
    ids=["none", "invalid", "raises"],
)
async def test_a_bad_late_value_creates_no_rule(arm, azure, pick, reason):
    stack = stack_of(azure, IP)
    stack.add(azure, RULE, values={"source": From(IP, pick)})
    (failed,) = (await failure_of(stack.apply())).result.failed
    assert (reason in failed.reason, "ssh" in left(arm)) == (True, False)


async def test_a_change_that_needs_a_replacement_fails_and_destroys_nothing(arm, azure):
    await stack_of(azure, IP).apply()
    with no_writes(arm):
        error = await failure_of(stack_of(azure, but(IP, location="westus")).apply())
    assert isinstance(error.__cause__, NeedsReplacement)


@pytest.mark.parametrize("same_name", [True, False])
async def test_two_runs_of_one_stack_exclude_each_other_through_a_lock_store(
    arm, tmp_path, same_name
):
    async with (
        arm.client(runtime=Runtime(locks=tmp_path.as_uri())) as one,
        arm.client(runtime=Runtime(locks=tmp_path.as_uri())) as two,
    ):
        first = stack_of(one, job.gateway)
        first.add(two, PublicIP(group=GROUP, name="through-another-runtime"))
        applying = asyncio.create_task(first.apply())
        await asyncio.sleep(60)
        second = stack_of(two, IP, name="demo" if same_name else "other")
        assert (await timed(second.apply()) > 30 * 60) == same_name
        await applying


async def test_a_stack_runs_inside_a_caller_s_hold_and_its_wait_for_a_turn_is_bounded(azure):
    async with azure.runtime.locks.hold("deploy"):
        running = asyncio.create_task(stack_of(azure, job.gateway).apply())
        await asyncio.sleep(1)
        with pytest.raises(DeadlineExceeded, match="for the lock on stack demo"):
            await stack_of(azure, IP).destroy(timeout=60)
        await running


async def test_results_stand_for_what_is_outside_the_stack(arm, azure):
    network = (await stack_of(azure, NETWORK, name="base").apply())[NETWORK]
    elsewhere = VirtualNetwork(id=network.id.replace(azure.subscription_id, "another"))
    assert (
        await stack_of(azure, Subnet(network=network, name="s", prefix="10.0.0.0/24")).apply()
    ).done
    arm.inject(Fault.reply(400, '{"error": {"code": "Reached"}}'), when=of("PUT"))
    peering = VirtualNetworkPeering(network=network, name="p", remote_network=elsewhere)
    (failed,) = (await failure_of(stack_of(azure, peering).apply())).result.outcomes
    assert (failed.error.code, NSG.name in left(arm)) == ("Reached", False)
