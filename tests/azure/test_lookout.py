"""Many long writes at once: one list says which have ended."""

import asyncio
import json
from itertools import pairwise

import pytest

from cloudsync import OperationFailed
from cloudsync.azure import NetworkInterface, ResourceGroup, VirtualMachine
from cloudsync.testing import Fault
from tests.azure.support import KEY, UBUNTU, timed, together

SECONDS_TO_CREATE = 37


async def machines(azure, subnet, count, group="rg"):
    nics = [NetworkInterface(group=group, name=f"nic{n}", subnet=subnet) for n in range(count)]
    await together(azure, nics)
    alike = {"group": group, "image": UBUNTU, "size": "Standard_D2s_v5", "ssh_keys": [KEY]}
    return [VirtualMachine(name=f"vm{n}", nics=[nic], **alike) for n, nic in enumerate(nics)]


def lists(request):
    return request.target.endswith("/virtualMachines")


def looks(arm):
    """The reads of VMs and their list, from the last PUT on."""
    later = arm.requests[arm.writes[-1].number + 1 :]
    return [each for each in later if "/virtualMachines" in each.target]


async def test_eight_vms_are_noticed_within_seconds_by_a_shared_list(arm, azure, subnet):
    vms = await machines(azure, subnet, 8)
    assert await timed(together(azure, vms)) <= SECONDS_TO_CREATE + 2.1
    ended = arm.writes[-1].at + SECONDS_TO_CREATE
    assert all(lists(each) for each in looks(arm) if each.at < ended)
    assert sum(map(lists, arm.requests)) <= 12
    assert looks(arm)[0].at >= arm.writes[-1].at + 15
    # Each operation's first poll asked for 35 s, and none was polled again.
    assert sum("Microsoft.Compute/locations" in each.target for each in arm.requests) == 8
    arm.requests.clear()
    await asyncio.sleep(60)
    assert arm.requests == []


async def test_a_few_vms_are_not_listed(arm, azure, subnet):
    await together(azure, await machines(azure, subnet, 7))
    assert not any(map(lists, arm.requests))


async def test_the_last_of_them_is_noticed_as_soon(azure, subnet):
    *first, last = await machines(azure, subnet, 9)
    others = asyncio.create_task(together(azure, first))
    await asyncio.sleep(13)
    assert await timed(azure.ensure(last)) <= SECONDS_TO_CREATE + 2.1
    await others


async def test_a_list_that_shows_success_too_early_is_not_believed(arm, azure, subnet):
    vms = await machines(azure, subnet, 8)
    home = f"/subscriptions/{arm.subscription_id}/resourceGroups/rg/providers/Microsoft.Compute"
    stale = [{"id": f"{home}/virtualMachines/{vm.name}"} for vm in vms]
    arm.inject(Fault.reply(200, json.dumps({"value": stale})), when=lists, times=None)
    arm.fail_next_operation("RealCause", "No room.", target=stale[0]["id"])
    failed, *made = await together(azure, vms, return_exceptions=True)
    assert (type(failed), failed.code) == (OperationFailed, "RealCause")
    assert [vm.power for vm in made] == ["on"] * 7
    assert sum(each.target.endswith("/vm1") for each in looks(arm)) <= 4


@pytest.mark.parametrize("status", [403, 503])
async def test_without_the_list_each_looks_for_itself(arm, azure, subnet, status):
    vms = await machines(azure, subnet, 8)
    arm.inject(Fault.reply(status, '{"error": {"code": "No"}}'), when=lists, times=None)
    assert await timed(together(azure, vms)) == pytest.approx(40, abs=0.1)


async def test_many_groups_share_one_pace_of_lists(arm, azure, group, subnet):
    vms = await machines(azure, subnet, 8)
    for name in "second", "third":
        await azure.ensure(ResourceGroup(name=name, location=group.location))
        vms += await machines(azure, subnet, 8, name)
    await together(azure, vms)
    times = [each.at for each in arm.requests if lists(each)]
    assert len(times) > 3
    assert min(later - earlier for earlier, later in pairwise(times)) > 2
