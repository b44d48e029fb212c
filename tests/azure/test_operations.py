"""Accepted writes that end oddly, or whose end cannot be read."""

import asyncio
import json

import pytest

from cloudsync import DeadlineExceeded, InvalidSpec, OperationFailed
from cloudsync.azure import PublicIP, ResourceGroup
from cloudsync.testing import Fault
from tests.support import apart, no_writes, now, of, sent

ADDRESS = PublicIP(group="rg", name="ip")
EDITED = PublicIP(group="rg", name="ip", dns_label="web")
"""For an update, since a short create needs no poll."""


def polls(request):
    return "/operation" in request.target


@pytest.mark.parametrize("status", [403, 404, 503])
async def test_without_its_operation_a_write_is_judged_by_the_resource(arm, azure, group, status):
    arm.inject(Fault.reply(status, '{"error": {"code": "No"}}'), when=polls, times=None)
    assert (await azure.ensure(ADDRESS, timeout=60)).address
    assert (await azure.ensure(EDITED, timeout=60)).dns_label == "web"
    assert await azure.delete(group, cascade=True, timeout="10m")
    assert (arm.resources(), len(arm.writes)) == ([], 4)


async def test_a_write_that_fails_during_an_outage_still_names_its_cause(arm, azure, group):
    await azure.ensure(ADDRESS)
    arm.fail_next_operation("RealCause", "Only the operation knows this.")
    arm.inject(Fault.reply(503), when=polls, times=4)
    with pytest.raises(OperationFailed, match="Only the operation knows this") as caught:
        await azure.ensure(EDITED)
    assert (caught.value.code, sum(each.faulted for each in arm.requests)) == ("RealCause", 4)


async def test_a_failed_write_is_reported_though_its_operation_stays_unreadable(arm, azure, group):
    await azure.ensure(ADDRESS)
    arm.fail_next_operation("RealCause", "Only the operation knows this.")
    arm.inject(Fault.reply(503), when=polls, times=None)
    with pytest.raises(OperationFailed, match="left it in state Failed"):
        await azure.ensure(EDITED, timeout=60)


async def test_a_throttled_poll_is_not_a_failed_write(arm, azure, group):
    throttle = Fault.reply(429, '{"error": {"code": "TooMany"}}', headers={"Retry-After": "17"})
    arm.inject(throttle, when=polls)
    await azure.ensure(ADDRESS)
    await azure.ensure(EDITED)
    refused = next(request for request in arm.requests if request.faulted)
    assert arm.requests[refused.number + 1].at - refused.at == 17
    assert len(arm.writes) == 3


async def test_an_operation_that_keeps_failing_retryably_is_given_up(arm, azure, group):
    for _ in range(20):
        arm.fail_next_operation("RetryableError", "Try again.")
    with pytest.raises(OperationFailed, match="Try again"):
        await azure.ensure(ADDRESS)
    assert now() < 120


async def test_an_idle_resource_is_no_proof_that_a_queued_write_worked(arm, azure, group):
    await azure.ensure(ADDRESS)
    monitor = {"Azure-AsyncOperation": f"{arm.url}/operations/1", "Retry-After": "60"}
    arm.inject(Fault.reply(202, headers=monitor), when=of("PUT"))
    failed = {"status": "Failed", "error": {"code": "RealCause"}}
    arm.inject(Fault.reply(200, json.dumps(failed)), when=polls)
    with pytest.raises(OperationFailed, match="RealCause"):
        await azure.ensure(EDITED)


@pytest.mark.parametrize(
    "spec", [ADDRESS, ResourceGroup(name="rg", location="centralus")], ids=repr
)
async def test_a_delete_spares_what_someone_makes_in_its_place(arm, azure, group, spec):
    id = (await azure.ensure(spec)).id
    arm.inject(Fault.hang(acts=True), when=polls, times=1)  # Keeps us from seeing the gap.
    deleting = asyncio.create_task(azure.delete(spec, cascade=True))
    async with arm.client(runtime=apart()) as stranger:
        await asyncio.sleep(1)
        assert (await stranger.ensure(spec)).created
    assert await deleting
    assert (id in arm.resources(), len(sent(arm, "DELETE"))) == (True, 1)


async def test_a_group_is_not_empty_just_because_its_list_lags(arm, azure, group):
    arm.hide_next_create(40)
    with pytest.raises(DeadlineExceeded):
        await azure.ensure(ADDRESS, timeout=20)
    with no_writes(arm), pytest.raises(OperationFailed, match="still holds public IP rg/ip"):
        await azure.delete(group)


async def test_another_subscriptions_resource_is_not_touched(arm, azure):
    with pytest.raises(InvalidSpec, match="in subscription other, not this client's"):
        await azure.delete(ResourceGroup(id="/subscriptions/other/resourceGroups/rg"))
    assert arm.requests == []


async def test_a_result_can_be_read_again_and_deleted(azure, group):
    address = await azure.ensure(ADDRESS)
    assert (await azure.get(address)).address == address.address
    assert [await azure.delete(address), await azure.get(address), len({address})] == [
        True,
        None,
        1,
    ]


async def test_a_short_create_is_read_and_not_polled(arm, azure, group):
    arm.requests.clear()
    assert (await azure.ensure(ADDRESS.model_copy(update={"location": "centralus"}))).address
    timeline = [(each.operation, round(each.at - arm.requests[0].at)) for each in arm.requests]
    assert timeline == [("GET", 0), ("PUT", 0), ("GET", 1), ("GET", 3)]
    assert not any(map(polls, arm.requests))


async def reads_of_a_create(arm, azure, name):
    await azure.ensure(PublicIP(group="rg", name=name))
    put = arm.writes[-1]
    return [round(each.at - put.at, 1) for each in arm.requests[put.number + 1 :]]


async def test_later_short_creates_skip_the_read_that_came_too_soon(arm, azure, group):
    reads = [await reads_of_a_create(arm, azure, f"ip{number}") for number in range(6)]
    assert reads == [[1, 3], [2.7], [2.4], [2.2], [2, 4], [2.7]]


async def test_one_slow_create_does_not_hold_up_the_next(arm, azure, group):
    busy = '{"properties": {"provisioningState": "Updating"}}'
    arm.inject(Fault.reply(200, busy), when=lambda r: not r.writes and arm.writes[1:], times=2)
    assert await reads_of_a_create(arm, azure, "slow") == [1, 3, 7]
    assert await reads_of_a_create(arm, azure, "next") == [2.7]


async def test_a_short_create_that_drags_on_is_polled_after_all(arm, azure, group):
    busy = '{"properties": {"provisioningState": "Updating"}}'
    arm.inject(Fault.reply(200, busy), when=lambda r: not r.writes and arm.writes[1:], times=3)
    await azure.ensure(ADDRESS)
    after = arm.requests[arm.writes[-1].number + 1 :]
    timeline = [(polls(each), round(each.at - arm.writes[-1].at)) for each in after]
    assert timeline == [(False, 1), (False, 3), (False, 7), (True, 7), (False, 7)]


async def test_a_short_create_that_fails_still_names_its_cause(arm, azure, group):
    arm.fail_next_operation("RealCause", "No more addresses.")
    with pytest.raises(OperationFailed, match="RealCause"):
        await azure.ensure(ADDRESS)
    assert len(sent(arm, "PUT")) == 2  # The group's and its own.


async def test_a_location_that_moves_is_followed(arm, azure, group):
    for here, reply in enumerate(
        [Fault.reply(202, headers={"Location": f"/step/{n}"}) for n in (1, 2)]
        + [Fault.reply(200, '{"done": true}')]
    ):
        arm.inject(reply, when=lambda request, here=here: request.target == f"/step/{here}")
    assert await azure.call("POST", "/step/0", api_version="2024-01-01") == {"done": True}


async def test_a_monitor_that_gives_no_status_is_not_waited_on(arm, azure, group):
    arm.inject(Fault.reply(200, '{"name": "1"}'), when=polls, times=None)
    await azure.ensure(ADDRESS)
    await azure.ensure(EDITED, timeout=60)
    assert await azure.delete(ADDRESS, timeout=60)


async def test_an_operation_that_is_cancelled_with_two_ls_has_ended(arm, azure, group):
    arm.inject(Fault.reply(200, '{"status": "Cancelled"}'), when=polls, times=None)
    await azure.ensure(ADDRESS)
    with pytest.raises(OperationFailed, match="Cancelled"):
        await azure.ensure(EDITED)


async def test_a_link_is_escaped_only_where_it_is_not(arm, azure, group):
    seen, decode = [], arm._decode
    arm._decode = lambda incoming: seen.append(dict(incoming.query)) or decode(incoming)
    path = f"/subscriptions/{arm.subscription_id}/resourcegroups"
    query = """api-version=1&filter=name eq 'é'&token=[{"a":"b#c"}]&s=a%2Bb%3d"""
    page = {"value": [], "nextLink": f"https://elsewhere.invalid:443{path}?{query}"}
    arm.inject(Fault.reply(200, json.dumps(page)))
    assert [each.name async for each in azure.list(ResourceGroup)] == ["rg"]
    assert seen[-1] == {
        "api-version": "1",
        "filter": "name eq 'é'",
        "token": '[{"a":"b#c"}]',
        "s": "a+b=",
    }


@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (409, "MissingSubscriptionRegistration", "az provider register"),
        (400, "VmssVpnGatewayPublicIpsMustHaveZonesConfigured", "PublicIP with zones="),
    ],
)
async def test_a_first_day_s_refusal_says_what_to_do(arm, azure, group, status, code, advice):
    arm.inject(Fault.reply(status, json.dumps({"error": {"code": code}})), when=of("PUT"))
    with pytest.raises(OperationFailed, match=advice):
        await azure.ensure(ADDRESS)
