"""Writers that meet: ours among themselves, and ours with other tools'."""

import asyncio
import itertools
import threading

import pytest

from cloudsync import OperationFailed
from cloudsync.azure import (
    GenericResource,
    NetworkInterface,
    NetworkSecurityGroup,
    PublicIP,
    ResourceGroup,
    Subnet,
)
from cloudsync.testing import Fault
from tests.azure.support import refused, rule, subnets, timed, together
from tests.support import after, apart, now, of
from tests.testing.azure import arm as bare

NSG = NetworkSecurityGroup(group="rg", name="nsg")


async def test_unbatched_subnets_never_overlap(arm, network):
    arm.requests.clear()
    async with arm.client(batch_writes=False) as azure:
        await together(azure, subnets(network, 4))
        assert len((await azure.get(network)).subnets) == 4
    assert (len(arm.writes), refused(arm)) == (4, [])


async def test_an_outsider_s_409_is_waited_out(arm, azure, network):
    arm.deny("GET", "Microsoft.Network/virtualNetworks")  # Or we would see it coming.
    async with bare.bare_client(arm) as outsider:
        await outsider.put(f"{bare.NET}/subnets/x", bare.child(addressPrefix="10.0.99.0/24"))
    assert (await azure.ensure(subnets(network, 1)[0])).created
    assert refused(arm) == ["AnotherOperationInProgress"]


async def test_a_409_that_is_a_real_conflict_fails_at_once(arm, azure, network):
    id = f"{(await azure.get(network)).id}/providers/Microsoft.Authorization/locks/keep"
    body = {"properties": {"level": "CanNotDelete"}}
    await azure.ensure(GenericResource(id=id, api_version="2020-05-01", body=body))
    start = now()
    with pytest.raises(OperationFailed, match="ScopeLocked, HTTP 409"):
        await azure.delete(network)
    assert now() == start


@pytest.mark.parametrize("delays", list(itertools.permutations([0, 0.1, 3.5])), ids=str)
async def test_calls_that_need_the_same_keys_in_other_orders_all_finish(arm, azure, subnet, delays):
    await azure.ensure(NSG)
    specs = [
        subnet.model_copy(update={"security_group": NSG}),
        NetworkInterface(group="rg", name="nic", security_group=NSG, subnet=subnet),
        rule("ssh", 100, security_group=NSG),
    ]
    calls = (after(delay, azure.ensure(spec)) for delay, spec in zip(delays, specs, strict=True))
    assert await timed(asyncio.gather(*calls)) < 30
    assert refused(arm) == []


@pytest.mark.parametrize("inline", [True, False])
async def test_a_rule_waits_for_another_process_s_write_of_its_group(arm, azure, group, inline):
    await azure.ensure(NSG)
    async with bare.bare_client(arm) as outsider:
        body = (await outsider.get("networkSecurityGroups/nsg")).body
        body["properties"]["securityRules"] = [bare.rule("theirs", 200)]
        theirs = await outsider.put("networkSecurityGroups/nsg", body)
        ours = rule("ours", 100, security_group=None if inline else NSG)
        await azure.ensure(NSG.model_copy(update={"rules": [ours]}) if inline else ours)
        assert (await outsider.outcome(theirs))["status"] == "Succeeded"
    assert ((await azure.get(NSG)).rules, refused(arm)) == (("theirs", "ours"), [])


async def test_a_nic_that_waits_for_a_stranger_s_subnet_holds_no_lock(arm, azure, subnet):
    await azure.ensure(NSG)
    async with arm.client(runtime=apart()) as stranger:
        theirs = asyncio.create_task(
            stranger.ensure(subnet.model_copy(update={"delegations": ["A.B/c"]}))
        )
        await asyncio.sleep(0.1)
        nic = NetworkInterface(group="rg", name="nic", subnet=subnet, security_group=NSG)
        ours = asyncio.create_task(azure.ensure(nic))
        await asyncio.sleep(1)
        (waiting,) = azure.runtime.explain().activities
        assert ("subnet rg/net/s" in str(waiting), waiting.holds) == (True, ())
        await asyncio.gather(theirs, ours)
    assert refused(arm) == ["RetryableError"]


async def test_a_group_that_is_being_deleted_takes_no_contents_and_can_be_made_again(
    arm, azure, group, network
):
    async with bare.bare_client(arm) as outsider:
        await outsider.delete(outsider.group)
    with pytest.raises(OperationFailed, match="ResourceGroupBeingDeleted"):
        await azure.ensure(PublicIP(group="rg", name="ip"))
    assert (await azure.ensure(ResourceGroup(name="rg", location="westus"))).created
    assert (await azure.ensure(PublicIP(group="rg", name="ip"))).location == "westus"


async def test_a_reference_that_we_have_just_created_is_given_time(arm, azure, subnet):
    id = (await azure.get(subnet)).id
    message = f"Resource {id} referenced by resource {id}2 was not found."
    body = f'{{"error": {{"code": "InvalidResourceReference", "message": "{message}"}}}}'
    arm.inject(Fault.reply(400, body), when=of("PUT"), times=3)
    assert (await azure.ensure(NetworkInterface(group="rg", name="nic", subnet=subnet))).created


async def test_a_subnet_s_delete_outlasts_a_user_that_already_answers_404(arm, azure, subnet):
    user = (await azure.get(subnet)).id.replace(
        "virtualNetworks/net/subnets/s", "virtualNetworkGateways/g"
    )
    message = f"Subnet s is in use by {user}/ipConfigurations/a and cannot be deleted."
    body = f'{{"error": {{"code": "InUseSubnetCannotBeDeleted", "message": "{message}"}}}}'
    arm.inject(Fault.reply(400, body), when=of("DELETE"), times=8)
    assert await azure.delete(Subnet(network=subnet.network, name="s"))


async def test_200_jobs_overlap_and_spend_no_thread(arm, azure, subnet):
    threads, start, beats = threading.active_count(), now(), []

    async def job(n):
        nic = await azure.ensure(NetworkInterface(group="rg", name=f"n{n}", subnet=subnet))
        await asyncio.sleep(30)
        assert threading.active_count() <= threads
        await azure.delete(nic)

    jobs = asyncio.gather(*map(job, range(200)))
    while not jobs.done():
        beats.append(await timed(asyncio.sleep(0.05)))
    await jobs
    assert (now() - start < 60, max(beats) < 0.051) == (True, True)
