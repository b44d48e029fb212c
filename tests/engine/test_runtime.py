import asyncio
import gc
import itertools
import logging
import threading
import weakref
from collections import Counter
from unittest.mock import Mock

import pytest

from cloudsync import InvalidSetting, InvalidSpec, Runtime
from cloudsync.azure import Azure, PublicIP
from cloudsync.engine.runtime import Listener
from cloudsync.opennebula import OpenNebula, VirtualMachine
from cloudsync.testing import Fault
from tests.integrations.support import behind_a_gateway
from tests.locks.support import use
from tests.support import now, of, use_env


async def test_the_events_of_one_call(arm, azure, group, events, caplog):
    await azure.ensure(PublicIP(group=group, name="ip"))
    events.clear()
    arm.inject(Fault.drop_before(), when=of("PUT"))
    with caplog.at_level(logging.INFO, "cloudsync"):
        await azure.ensure(PublicIP(group=group, name="ip", dns_label="abc"))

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
    assert caplog.messages[0] == "ensure public IP rg/ip: update (dns_label)"


@pytest.mark.parametrize("error", [ZeroDivisionError, asyncio.CancelledError])
async def test_a_failing_listener_harms_no_call_and_floods_no_log(arm, group, caplog, error):
    def listener(event):
        raise error

    async with arm.client(runtime=Runtime(on_event=listener)) as azure:
        for name in "abc":
            assert (await azure.ensure(PublicIP(group=group, name=name))).created
    assert caplog.messages == [f"the on_event listener failed{n}" for n in ("", " 10 times")]


def test_a_slow_listener_stays_on_the_loop_and_is_warned_of(monkeypatch, caplog):
    clock, threads = [0], []
    monkeypatch.setattr("cloudsync.engine.runtime.time", Mock(perf_counter=lambda: clock[0]))

    def function(number):
        clock[0] += 5 * (number % 30 == 0)
        threads.append(threading.current_thread())

    listener = Listener(function)
    for number in range(300):
        listener(number)
    assert threads == [threading.current_thread()] * 300
    assert [message.partition(". ")[0] for message in caplog.messages] == [
        f"the on_event listener held up every call for 5.0 s ({n} so far)" for n in (1, 10)
    ]


def test_a_loop_for_each_job_leaves_nothing_behind():
    async def job():
        await use(Runtime().locks, "a")
        return weakref.ref(asyncio.get_running_loop())

    *earlier, _ = [asyncio.run(job()) for _ in range(3)]
    gc.collect()
    assert [loop() for loop in earlier] == [None, None]


async def test_a_long_wait_logs_its_reason_now_and_then(azure, network, caplog):
    calls = await behind_a_gateway(azure, network, nics=12)
    began, times = now(), []
    caplog.handler.addFilter(lambda record: not hasattr(record, "cloudsync_event"))
    caplog.handler.addFilter(lambda record: times.append(now() - began) or True)
    with caplog.at_level(logging.INFO, "cloudsync"):
        await calls()
    caplog.handler.filters.clear()

    nic = [(at, text) for at, text in zip(times, caplog.messages, strict=True) if "rg/nic:" in text]
    assert 70 <= nic[0][0] <= 100
    assert "for the lock on vnet rg/net, behind [ensure gateway rg/vpn" in nic[0][1]
    gaps = [round(later - earlier) for (earlier, _), (later, _) in itertools.pairwise(nic)]
    assert gaps == sorted(gaps)
    assert (gaps[0] <= 90, gaps[-1]) == (True, 600)
    assert max(Counter(times).values()) == 11
    assert "3 more are waiting: explain() has them all" in caplog.messages


async def test_clients_share_the_loops_runtime_and_its_store(arm, oned, tmp_path, monkeypatch):
    use_env(monkeypatch, arm.env() | oned.env() | {"CLOUDSYNC_LOCKS": tmp_path.as_uri()})
    async with Azure.from_env() as azure, OpenNebula.from_env() as nebula:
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
    with pytest.raises(InvalidSpec, match="For several, use asyncio.gather or a Stack"):
        await azure.ensure([VirtualMachine(name="web")])


async def test_a_runtime_of_ones_own_still_shares_the_loops_locks(arm):
    assert Runtime(on_event=print).locks is arm.client().runtime.locks


async def test_a_task_started_by_a_listener_is_outside_our_holds(arm, group):
    tasks = []
    runtime = Runtime(on_event=lambda _: tasks.append(asyncio.create_task(use(runtime.locks, "a"))))
    async with arm.client(runtime=runtime) as azure:
        await azure.ensure(PublicIP(group=group, name="ip"))
    assert len(await asyncio.gather(*tasks)) == 5
