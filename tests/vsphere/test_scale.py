"""What a client keeps, and how much it does at once. Counted, never timed."""

import asyncio
import gc
import sys
from collections import Counter
from types import FunctionType, ModuleType

import pytest
from pyVmomi import vim

from cloudsync import DeadlineExceeded, Runtime
from cloudsync.engine.watching import WAITERS_PER_TURN
from cloudsync.testing import VSphereSimulator
from cloudsync.vsphere import Folder, Tag, TagCategory, VirtualMachine
from cloudsync.vsphere.wire import clones, decoding, inventory
from cloudsync.vsphere.wire.rounds import OBJECTS_AT_ONCE
from tests.stack.support import stack_of
from tests.support import now, sent
from tests.vsphere.support import named, web


def retained(client):
    """By type, all that its session reaches, short of code and of what it shares with others."""
    session = client._session
    seen, counts = {id(session.transport)}, Counter()
    pending = [session]
    while pending:
        each = pending.pop()
        shared = isinstance(
            each, type | ModuleType | FunctionType | Runtime | asyncio.BaseEventLoop
        )
        if not shared and id(each) not in seen:
            seen.add(id(each))
            counts[type(each).__name__] += 1
            if isinstance(each, dict | set | list):
                counts["entries"] += len(each)
            pending += (
                it for it in gc.get_referents(each) if not isinstance(it, str | int | float)
            )
    return counts


async def test_a_client_keeps_nothing_of_what_has_come_and_gone(vcenter, vsphere, monkeypatch):
    monkeypatch.setattr(inventory, "_KEPT_VIEWS", 4)
    await vsphere.ensure(TagCategory(name="c"))
    vcenter.add_vm("idle")
    # This keeps one collector alive throughout.
    waiting = asyncio.create_task(vsphere.wait(named("idle"), "gone"))
    counts = []
    for number in range(6):
        folder, tag = Folder(name=f"f{number}"), Tag(category="c", name=f"t{number}")
        specs = folder, tag, web(name=f"vm{number}", folder=folder, tags=[tag])
        for spec in specs:
            await vsphere.ensure(spec)
        assert len([vm async for vm in vsphere.list(VirtualMachine, folder=folder)]) == 1
        for spec in reversed(specs):
            await vsphere.delete(spec)
        await asyncio.sleep(5)
        counts.append(retained(vsphere))
    assert counts[-1]["entries"] == counts[2]["entries"]
    assert counts[-1].total() == counts[2].total()
    assert len(sent(vcenter, "CreateContainerView")) - len(sent(vcenter, "DestroyView")) == 4
    waiting.cancel()
    await asyncio.wait([waiting])


async def test_no_view_is_destroyed_while_it_is_read(vcenter, vsphere, monkeypatch):
    monkeypatch.setattr(inventory, "_KEPT_VIEWS", 2)
    folders = await asyncio.gather(*(vsphere.ensure(Folder(name=f"f{n}")) for n in range(30)))

    async def vms_in(folder):
        return [vm async for vm in vsphere.list(VirtualMachine, folder=folder)]

    before = len(sent(vcenter, "CreateContainerView"))
    assert not any(await asyncio.gather(*map(vms_in, folders)))
    assert len(sent(vcenter, "CreateContainerView")) - before == len(folders)
    assert len(sent(vcenter, "CreateContainerView")) - len(sent(vcenter, "DestroyView")) == 2


def test_an_id_is_not_interned():
    interned = sys.intern("vm-4711")
    assert decoding.reference(vim.VirtualMachine, "".join(["vm-", "4711"]))._moId is not interned
    assert decoding.reference(vim.VirtualMachine, interned) == vim.VirtualMachine(interned)


async def test_a_crowd_is_read_in_parts_and_judged_in_slices():
    async with VSphereSimulator(page_size=1000) as vcenter, vcenter.client() as vsphere:
        vms = [vcenter.add_vm(f"vm-{n}") for n in range(OBJECTS_AT_ONCE + 10)]
        loop, judged, busiest = asyncio.get_running_loop(), [], 0

        def end_turn():
            nonlocal busiest
            busiest = max(busiest, len(judged))
            judged.clear()

        def is_noted(vm):
            if not judged:
                loop.call_soon(end_turn)
            judged.append(vm.id)
            return vm.power == "on"

        waits = asyncio.gather(*(vsphere.wait(named(vm.name), is_noted) for vm in vms))
        await asyncio.sleep(10)
        for vm in vms:
            vcenter._world.objects[vm.id].patch("runtime", powerState="poweredOn")
        assert [vm.id for vm in await waits] == [vm.id for vm in vms]
    assert busiest <= 2 * WAITERS_PER_TURN
    reads = [read.arguments["specSet"][0] for read in sent(vcenter, "RetrievePropertiesEx")]
    assert max(len(read.objectSet) for read in reads) <= OBJECTS_AT_ONCE
    polls = sent(vcenter, "WaitForUpdatesEx")
    assert {poll.arguments["options"].maxObjectUpdates for poll in polls} == {OBJECTS_AT_ONCE}


def follows_a_task(request):
    """How many such requests there are depends on how long the tasks take."""
    if request.operation == "RetrievePropertiesEx":
        return request.arguments["specSet"][0].propSet[0].type is vim.Task
    return not (request.writes or request.operation.startswith("Find"))


async def test_the_requests_of_a_create_and_of_a_second_run(vcenter, vsphere):
    await vsphere.ensure(web(name="first"))
    for most in (13, 3):
        before = len(vcenter.requests)
        await vsphere.ensure(web())
        assert sum(not follows_a_task(each) for each in vcenter.requests[before:]) <= most


@pytest.fixture
async def crowd(vcenter, monkeypatch):
    """Two clones run at once, and eight are many. All are under way when the test begins."""
    monkeypatch.setattr(clones, "_MOST_PLANNED", 8)
    async with vcenter.client(clones_per_host=2) as vsphere:
        vcenter.add_vm("debian", template=True)
        await vsphere.ensure(web(name="old", power="off"))
        await vsphere.ensure(web(name="other", template="debian", power="off"))
        specs = [web(name=f"vm-{n:02}", power="off") for n in range(20)]
        calls = [asyncio.create_task(vsphere.ensure(spec)) for spec in specs]
        await asyncio.sleep(1)
        yield vsphere, calls
        await asyncio.wait(calls)


def queued(vsphere):
    activities = vsphere.runtime.explain().activities
    return [each for each in activities if "earlier clones of the same template" in str(each.waits)]


async def test_clones_beyond_a_long_queue_wait_with_no_lock_and_lose_no_time(vcenter, crowd):
    (vsphere, calls), began = crowd, now()
    assert [each.holds for each in queued(vsphere)] == [()] * 12
    assert all(made.created for made in await asyncio.gather(*calls))
    assert len(sent(vcenter, "CloneVM_Task")) == 22
    assert now() - began == pytest.approx(10 * 45.1, abs=2)


async def test_a_vm_that_exists_does_not_wait_behind_a_long_queue_of_clones(crowd):
    vsphere, calls = crowd
    assert (await vsphere.ensure(web(name="old", power="off", cpus=4))).cpus == 4
    assert not any(call.done() for call in calls)


@pytest.mark.parametrize(
    "call",
    [
        lambda vsphere, folder: vsphere.ensure(web(folder=folder, power="off")),
        lambda vsphere, _: stack_of(vsphere, web(power="off")).apply(),
        lambda vsphere, _: vsphere.ensure(web(name="other", power="off"), replace=True),
    ],
    ids=["another folder", "a stack", "a replacement"],
)
async def test_what_does_not_join_a_long_queue_of_clones(crowd, call):
    vsphere, calls = crowd
    await call(vsphere, await vsphere.ensure(Folder(name="elsewhere")))
    assert sum(not each.done() for each in calls) >= 10


async def test_a_vm_that_another_makes_while_its_call_is_queued_is_not_made_twice(vcenter, crowd):
    _, calls = crowd
    async with vcenter.client() as other:
        theirs = await other.ensure(web(name="vm-19", power="off"))
    ours = await calls[-1]
    assert (ours.id, ours.created) == (theirs.id, False)


async def test_cancelled_clones_make_room_at_once(vcenter, crowd):
    (_, calls), began = crowd, now()
    for call in calls[:-1]:
        call.cancel()
    assert (await calls[-1]).created
    assert now() - began == pytest.approx(2 * 45.1, abs=2)


async def test_a_few_names_in_a_folder_known_to_be_large_are_asked_for_one_by_one(monkeypatch):
    monkeypatch.setattr(inventory, "_LISTED_FOR_ONE", 2)
    async with VSphereSimulator() as vcenter, vcenter.client() as vsphere:
        ids = [vcenter.add_vm(f"vm-{n}").id for n in range(20)]
        for count, asked in (8, 0), (8, 8), (20, 0):
            vcenter.requests.clear()
            found = await asyncio.gather(*(vsphere.get(named(f"vm-{n}")) for n in range(count)))
            assert [each.id for each in found] == ids[:count]
            assert len(sent(vcenter, "FindChild")) == asked


async def test_deadlines_that_are_far_off_each_come_on_time(vcenter, vsphere):
    vcenter.add_vm("idle")
    began, timeouts = now(), [1199, 1201, 1800, 2000.5]

    async def ends_after(timeout):
        with pytest.raises(DeadlineExceeded):
            await vsphere.wait(named("idle"), "gone", timeout=timeout)
        return now() - began

    assert await asyncio.gather(*map(ends_after, timeouts)) == pytest.approx(timeouts)
