"""What many VMs cost in requests."""

import asyncio
from collections import Counter
from dataclasses import replace
from itertools import accumulate

import pytest

from cloudsync import AuthenticationFailed
from cloudsync.opennebula import VirtualMachine
from cloudsync.opennebula.wire import reading
from cloudsync.testing import Fault, OpenNebulaSimulator
from tests.opennebula.support import RUNNING, call, live, verbs, web
from tests.support import now, of, sent


@pytest.fixture
async def oned():
    async with OpenNebulaSimulator(time_scale=0.01) as simulator:
        yield simulator


def whole_listings(oned):
    return [each for each in sent(oned, "one.vmpool.info") if each.arguments[1] == -1]


def ids_in(request):
    return {int(id) for id in request.arguments[0].split(",")}


async def held(nebula, count):
    specs = (VirtualMachine(name=f"vm-{n}", cpu=1, memory_mb=1, power="off") for n in range(count))
    return sorted(await asyncio.gather(*map(nebula.ensure, specs)), key=lambda vm: vm.id)


async def test_a_thousand_vms_take_under_three_requests_each():
    specs = [web(name=f"vm-{n}", group="oneadmin", context={"PASSWORD": "x"}) for n in range(1000)]
    async with OpenNebulaSimulator() as oned, oned.client() as nebula:
        vms = await asyncio.gather(*map(nebula.ensure, specs))
    assert (len({vm.address for vm in vms}), live(oned)) == (1000, RUNNING * 1000)
    assert len(oned.writes) == 2000
    assert len(oned.requests) < 2800
    assert len(whole_listings(oned)) < 30


async def test_the_scheduler_gets_a_fleet_in_waves():
    async with OpenNebulaSimulator() as oned, oned.client() as nebula:
        specs = (VirtualMachine(name=f"vm-{n}", cpu=1, memory_mb=1) for n in range(110))
        fleet, pending = asyncio.gather(*map(nebula.ensure, specs)), []
        await asyncio.sleep(1)
        assert "the scheduler to place earlier VMs" in str(nebula.runtime.explain())
        while not fleet.done():
            pending.append(live(oned).count(("1", "0")))
            await asyncio.sleep(8)
    assert (max(pending), live(oned)) == (50, RUNNING * 110)


@pytest.mark.parametrize(("timeout", "delay"), [(10, 10), (1000, 120)])
async def test_vms_that_fit_nowhere_do_not_keep_out_one_that_fits(timeout, delay):
    async with OpenNebulaSimulator(host_memory_mb=1) as oned, oned.client() as nebula:
        specs = (VirtualMachine(name=f"vm-{n}", cpu=1, memory_mb=2) for n in range(50))
        stuck = [asyncio.create_task(nebula.ensure(spec, timeout=timeout)) for spec in specs]
        await asyncio.sleep(1)
        await nebula.ensure(VirtualMachine(name="small", cpu=1, memory_mb=1))
        assert delay < now() < delay + 60
        for each in stuck:
            each.cancel()
        await asyncio.gather(*stuck, return_exceptions=True)


async def test_vms_made_one_by_one_list_only_what_is_new(oned, nebula):
    for n in range(20):
        await nebula.ensure(VirtualMachine(name=f"vm-{n}", cpu=1, memory_mb=1, power="off"))
    assert len(whole_listings(oned)) == 1
    for n in range(20):
        await nebula.delete(VirtualMachine(name=f"vm-{n}"))
    assert len(whole_listings(oned)) == 1


async def test_another_tools_vms_are_found_by_name(oned, nebula):
    (old,) = await held(nebula, 1)
    new = await call(oned, "one.vm.allocate", "NAME=new CPU=1 MEMORY=1", True)
    assert (await nebula.get(VirtualMachine(name="new", cpu=1, memory_mb=1))).id == new
    await call(oned, "one.vm.rename", old.id, "renamed")
    assert await nebula.get(VirtualMachine(name=old.name, cpu=1, memory_mb=1)) is None
    assert (await nebula.get(VirtualMachine(name="renamed"))).id == old.id
    await call(oned, "one.vm.rename", old.id, "again")
    await asyncio.sleep(31)
    again = VirtualMachine(name="again", cpu=1, memory_mb=1)
    assert not (await nebula.ensure(again, adopt=True)).created


async def test_a_round_is_two_requests_for_the_vms_that_are_still_awaited(oned, nebula):
    vms = await held(nebula, 130)

    def done(vm):
        return vm.state == "RUNNING" or "READY" in vm.attributes

    waits = [asyncio.create_task(nebula.wait(vm, done)) for vm in vms[10:]]
    await asyncio.sleep(0.1)
    oned.requests.clear()
    for vm in vms[10:20]:
        await call(oned, "one.vm.deploy", vm.id, 0)
    await asyncio.gather(*waits[:10])
    assert now() == 0.5
    # The short form does not show this one, so it is seen when its turn comes.
    await call(oned, "one.vm.update", 129, "READY=YES", 1)
    await waits[-1]
    assert now() <= 1.5
    await asyncio.sleep(0.6)

    reads = [each for each in oned.requests if not each.writes]
    assert set(Counter(each.at for each in reads).values()) == {2}
    short, whole = reads[-2:]
    assert (ids_in(short), short.arguments[1]) == (set(range(20, 129)), False)
    assert (len(ids_in(whole)), whole.arguments[1]) == (50, True)
    for each in waits:
        each.cancel()


async def test_a_listing_neither_skips_nor_repeats_as_vms_come_and_go(oned, nebula):
    await held(nebula, 205)
    oned.requests.clear()
    seen = []
    async for vm in nebula.list(VirtualMachine, state="hold"):
        if not seen:
            await call(oned, "one.vm.allocate", "CPU=1 MEMORY=1", True)
            for id in (1, 203):
                await call(oned, "one.vm.action", "terminate", id)
        seen.append(vm.id)
    assert seen == [id for id in range(205) if id != 203]
    assert len(oned.requests) - len(oned.writes) == 3


async def test_most_of_the_servers_connections_are_left_to_others(oned, nebula):
    oned.inject(Fault.hang(), when=of("one.vm.allocate"), times=None)
    specs = (web(name=f"vm-{n}") for n in range(30))
    await asyncio.gather(*(nebula.ensure(x, timeout=10) for x in specs), return_exceptions=True)
    assert len(oned.writes) == 6


async def test_the_first_of_a_large_fleet_run_before_the_last_are_made(oned, nebula, monkeypatch):
    monkeypatch.setattr(reading, "PAGE", 5)
    specs = (VirtualMachine(name=f"vm-{n}", cpu=1, memory_mb=1, host=0) for n in range(60))
    await asyncio.gather(*map(nebula.ensure, specs))
    held = accumulate(1 if verb == "allocate" else -1 for verb in verbs(oned.writes))
    assert (max(held) <= 25, live(oned)) == (True, RUNNING * 60)


async def test_a_get_does_not_wait_for_a_fleet(oned, nebula, monkeypatch):
    monkeypatch.setattr(reading, "PAGE", 2)
    (old,) = await held(nebula, 1)

    async def writes_before_the_answer():
        assert (await nebula.get(VirtualMachine(name=old.name))).id == old.id
        return len(oned.writes)

    specs = (VirtualMachine(name=f"new-{n}", cpu=1, memory_mb=1, power="off") for n in range(40))
    *_, writes = await asyncio.gather(*map(nebula.ensure, specs), writes_before_the_answer())
    assert writes < 15


async def test_waits_for_vms_that_never_come_do_not_starve_a_later_one(oned, nebula, monkeypatch):
    monkeypatch.setattr(reading, "PAGE", 2)
    decode = oned._decode

    def slow(incoming):
        decoded = decode(incoming)
        return replace(decoded, run=lambda: late(decoded.run))

    async def late(run):
        await asyncio.sleep(1)
        return await run()

    oned._decode = slow
    specs = (VirtualMachine(name=f"vm-{n}") for n in range(30))
    waits = [asyncio.create_task(nebula.wait(spec, bool, timeout=1000)) for spec in specs]
    await asyncio.sleep(60)
    await call(oned, "one.vm.allocate", "NAME=vm-29 CPU=1 MEMORY=1", True)
    done, _ = await asyncio.wait(waits, timeout=60)
    for each in waits:
        each.cancel()
    assert done == {waits[29]}


async def test_a_later_write_does_not_wait_for_a_fleet(oned, nebula, monkeypatch):
    monkeypatch.setattr(reading, "PAGE", 25)
    (old,) = await held(nebula, 1)

    async def writes_before_its_end():
        assert (await nebula.ensure(VirtualMachine(name=old.name, labels=["urgent"]))).changes
        return len(oned.writes)

    specs = (VirtualMachine(name=f"new-{n}", cpu=1, memory_mb=1, power="off") for n in range(300))
    *_, writes = await asyncio.gather(*map(nebula.ensure, specs), writes_before_its_end())
    assert writes < 200


async def test_a_wrong_password_is_tried_once_for_several_rounds_of_calls(oned):
    async with oned.client(password="wrong") as nebula:
        calls = (nebula.get(VirtualMachine(id=id)) for id in range(reading.PAGE + 1))
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert ({type(error) for error in errors}, len(oned.requests)) == ({AuthenticationFailed}, 1)
