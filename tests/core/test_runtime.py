import asyncio
import logging

import pytest

from cloudsync import InvalidSetting, InvalidSpec, Runtime
from cloudsync.azure import PublicIP
from cloudsync.opennebula import VirtualMachine
from cloudsync.testing import Fault
from tests.locks.support import use
from tests.support import of


async def test_the_events_of_one_call(arm, azure, group, events, caplog):
    events.clear()
    arm.inject(Fault.drop_before(), when=of("PUT"))
    with caplog.at_level(logging.INFO, "cloudsync"):
        await azure.ensure(PublicIP(group=group, name="ip", tags={"owner": "me"}))

    assert [type(event).__name__ for event in events] == [
        *("Started", "Writing", "Retrying", "WaitBegan", "WaitEnded"),
        *("Writing", "WaitBegan", "WaitEnded", "Finished"),
    ]
    assert len({(event.operation, event.operation_id) for event in events}) == 1
    assert [event.kind for event in events[3::3]] == ["backoff", "working"]
    assert events[-1].seconds == events[-1].at - events[0].at
    assert [record.cloudsync_event for record in caplog.records] == [
        events[n] for n in (1, 2, 5, 8)
    ]
    assert caplog.messages[0] == "ensure public IP rg/ip: create (tags.owner)"


async def test_a_failing_listener_harms_no_call(arm, group, caplog):
    async with arm.client(runtime=Runtime(on_event=lambda event: 1 / 0)) as azure:
        assert (await azure.ensure(PublicIP(group=group, name="ip"))).created
    assert "the on_event listener failed" in caplog.messages


async def test_clients_share_the_loops_runtime_and_its_store(arm, oned, tmp_path, monkeypatch):
    monkeypatch.setenv("CLOUDSYNC_LOCKS", tmp_path.as_uri())
    async with arm.client() as azure, oned.client() as nebula:
        assert azure.runtime is nebula.runtime
        assert (tmp_path / "cloudsync.lock").exists()


def test_a_listener_that_would_never_be_awaited_is_refused():
    async def listener(event):
        pass

    with pytest.raises(InvalidSetting, match="plain function"):
        Runtime(on_event=listener)


async def test_another_clouds_spec_is_refused(azure):
    with pytest.raises(InvalidSpec, match=r"Azure takes its own cloud's specs, got a .*opennebula"):
        await azure.ensure(VirtualMachine(name="web"))


async def test_a_runtime_of_ones_own_still_shares_the_loops_locks(arm):
    assert Runtime(on_event=print).locks is arm.client().runtime.locks


async def test_a_task_started_by_a_listener_is_outside_our_holds(arm, group):
    tasks = []
    runtime = Runtime(on_event=lambda _: tasks.append(asyncio.create_task(use(runtime.locks, "a"))))
    async with arm.client(runtime=runtime) as azure:
        await azure.ensure(PublicIP(group=group, name="ip"))
    assert len(await asyncio.gather(*tasks)) == 5
