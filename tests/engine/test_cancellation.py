import asyncio

import anyio
import pytest

from cloudsync import CloudsyncError, DeadlineExceeded, LockLost, OutcomeUnknown, Runtime
from cloudsync.azure import Subnet
from cloudsync.events import Finished, FinishedLate
from cloudsync.testing import Fault
from cloudsync.vsphere import VirtualMachine
from tests.support import no_writes, now, of, sent


def subnet(network, n):
    return Subnet(network=network, name=f"s{n}", prefix=f"10.0.{n}.0/24")


async def cancel_with_asyncio(client, spec, seconds):
    task = asyncio.create_task(client.ensure(spec))
    asyncio.get_running_loop().call_later(seconds, task.cancel)
    await asyncio.wait([task])
    assert task.cancelled()


async def cancel_with_anyio(client, spec, seconds):
    with anyio.move_on_after(seconds) as scope:
        await client.ensure(spec)
    assert scope.cancelled_caught


async def time_out(client, spec, seconds):
    with pytest.raises(DeadlineExceeded):
        await client.ensure(spec, timeout=seconds)


@pytest.fixture(params=[cancel_with_asyncio, cancel_with_anyio, time_out])
def leave(request):
    return request.param


def our_tasks():
    return [t.get_name() for t in asyncio.all_tasks() if t.get_name().startswith("cloudsync")]


async def test_the_caller_leaves_at_once_and_the_lock_stays_while_the_cloud_works(
    arm, azure, network, leave
):
    start = now()
    await leave(azure, subnet(network, 0), 1)
    assert now() - start == pytest.approx(1)
    (activity,) = azure.runtime.explain().activities
    assert activity.abandoned
    assert "vnet rg/net" in activity.holds

    following = asyncio.create_task(azure.ensure(subnet(network, 1)))
    await asyncio.sleep(0.5)
    assert "for the lock on vnet rg/net" in str(azure.runtime.explain())
    await following
    assert (await azure.get(network)).subnets == ("s0", "s1")
    assert [request.error for request in arm.writes if request.error] == []
    assert azure.runtime.explain().activities == ()


async def test_a_caller_that_leaves_the_queue_never_writes(azure, network, leave):
    first = asyncio.create_task(azure.ensure(subnet(network, 0)))
    await asyncio.sleep(0.1)
    await leave(azure, subnet(network, 1), 1)
    assert len(azure.runtime.explain().activities) == 1
    await first
    await asyncio.sleep(60)
    assert (await azure.get(network)).subnets == ("s0",)


async def test_no_further_write_follows_the_one_in_progress(vcenter, vsphere, leave):
    spec = VirtualMachine(name="web", template="ubuntu")
    await leave(vsphere, spec, 10)
    await asyncio.sleep(600)
    assert [request.operation for request in vcenter.writes] == ["CloneVM_Task"]
    assert our_tasks() == []
    assert (await vsphere.ensure(spec)).address
    assert len(sent(vcenter, "CloneVM_Task")) == 1


async def test_those_who_shared_a_login_with_a_cancelled_caller_go_on(vcenter, vsphere):
    calls = [asyncio.create_task(vsphere.get(VirtualMachine(name="ubuntu"))) for _ in range(3)]
    vcenter.inject(
        Fault.hang(), when=lambda r: r.operation == "Login" and calls[0].cancel() and False
    )
    await asyncio.wait(calls)
    assert [call.cancelled() or call.result().name for call in calls] == [True, "ubuntu", "ubuntu"]
    assert len(sent(vcenter, "Login")) == 1


async def test_closing_fails_calls_in_progress_and_leaves_nothing(vcenter, runtime, events):
    async with vcenter.client(runtime=runtime) as vsphere:
        spec = VirtualMachine(name="web", template="ubuntu")
        writing, queued = (asyncio.create_task(vsphere.ensure(spec)) for _ in range(2))
        await asyncio.sleep(10)
    assert now() == 10
    with pytest.raises(OutcomeUnknown, match="closed while the cloud worked"):
        await writing
    with pytest.raises(CloudsyncError, match="client was closed"):
        await queued
    assert (our_tasks(), vcenter.open_sessions, runtime.explain().activities) == ([], 0, ())
    assert runtime.locks._table.idle
    assert [event.outcome for event in events if isinstance(event, Finished)] == ["failed"] * 2
    with pytest.raises(CloudsyncError, match="not open"):
        await vsphere.get(spec)


@pytest.mark.parametrize("library", ["asyncio", "anyio"])
async def test_a_cancelled_block_still_logs_out(vcenter, library):
    async def work():
        async with vcenter.client() as vsphere:
            await vsphere.ensure(VirtualMachine(name="web", template="ubuntu"))

    if library == "anyio":
        with anyio.move_on_after(10):
            await work()
    else:
        task = asyncio.create_task(work())
        await asyncio.sleep(10)
        # An impatient user, who presses Ctrl-C again and again.
        while task.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0)
        assert task.cancelled()
    assert (our_tasks(), vcenter.open_sessions) == ([], 0)


async def test_a_server_that_hangs_cannot_hold_up_a_close(vcenter):
    async with vcenter.client() as vsphere:
        await vsphere.get(VirtualMachine(name="ubuntu"))
        vcenter.inject(Fault.hang(), when=of("Logout"))
    assert now() == 5


async def test_ensure_works_inside_a_callers_hold(azure, network):
    async with azure.runtime.locks.hold("zzz"):
        assert all(await asyncio.gather(*(azure.ensure(subnet(network, n)) for n in range(2))))


async def test_a_lost_lock_stops_the_next_write(vcenter, tmp_path):
    async with vcenter.client(runtime=Runtime(locks=tmp_path.as_uri())) as vsphere:
        ensure = asyncio.create_task(vsphere.ensure(VirtualMachine(name="web", template="ubuntu")))
        await asyncio.sleep(10)
        (tmp_path / "cloudsync.lock").unlink()
        with no_writes(vcenter), pytest.raises(LockLost):
            await ensure


async def test_the_lock_stays_also_if_the_writes_reply_was_lost(arm, azure, network, leave):
    arm.inject(Fault.drop_after(), when=of("PUT"))
    await leave(azure, subnet(network, 0), 1)
    assert [each.abandoned for each in azure.runtime.explain().activities] == [True]
    await asyncio.sleep(16)
    assert azure.runtime.explain().activities == ()


async def test_a_write_that_fails_after_its_caller_left_is_reported(
    arm, azure, network, leave, events, caplog
):
    arm.fail_next_operation("AllocationFailed", "No room.")
    await leave(azure, subnet(network, 0), 1)
    await asyncio.sleep(60)
    assert (type(events[-1]), caplog.records[-1].levelname) == (FinishedLate, "WARNING")
    assert "'create' failed: No room. [AllocationFailed" in caplog.text
