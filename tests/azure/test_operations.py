"""Accepted writes that end oddly, or whose end cannot be read."""

import asyncio
import json

import pytest

from cloudsync import DeadlineExceeded, InvalidSpec, OperationFailed
from cloudsync.azure import PublicIP, ResourceGroup
from cloudsync.testing import Fault
from tests.support import apart, no_writes, now, of, sent

ADDRESS = PublicIP(group="rg", name="ip")


def polls(request):
    return "/operation" in request.target


@pytest.mark.parametrize("status", [403, 404, 503])
async def test_without_its_operation_a_write_is_judged_by_the_resource(arm, azure, group, status):
    arm.inject(Fault.reply(status, '{"error": {"code": "No"}}'), when=polls, times=None)
    assert (await azure.ensure(ADDRESS, timeout=60)).address
    assert await azure.delete(group, cascade=True, timeout="10m")
    assert (arm.resources(), len(arm.writes)) == ([], 3)


async def test_a_throttled_poll_is_not_a_failed_write(arm, azure, group):
    throttle = Fault.reply(429, '{"error": {"code": "TooMany"}}', headers={"Retry-After": "17"})
    arm.inject(throttle, when=polls)
    await azure.ensure(ADDRESS)
    refused = next(request for request in arm.requests if request.faulted)
    assert arm.requests[refused.number + 1].at - refused.at == 17
    assert len(arm.writes) == 2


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
        await azure.ensure(ADDRESS.model_copy(update={"tags": {"a": "b"}}))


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
