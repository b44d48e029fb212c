"""What users of other tools ran into."""

import asyncio
import threading

import pytest

from cloudsync import DeadlineExceeded, Exactly, OperationFailed
from cloudsync.opennebula import Disk, Expand, Template, VirtualMachine
from cloudsync.testing import Fault, OpenNebulaSimulator
from tests.opennebula.support import ACCEPTED, RUNNING, WEB, call, change, live, refusal, verbs, web
from tests.support import after, no_writes, now, of, sent

HOTPLUG = "[one.vm.action] Could not terminate VM 0, wrong state HOTPLUG."
DATA = Disk(target="vdb", size_mb=64)


async def test_one_context_key_changes_and_nothing_else(oned, nebula):
    await nebula.ensure(WEB)
    (expected,) = oned.vms()
    await nebula.ensure(change(context={"ROLE": "db"}))
    expected["TEMPLATE"]["CONTEXT"]["ROLE"] = "db"
    assert oned.vms() == [expected]
    assert not oned.requests[-1].writes


async def test_a_merge_that_the_server_ignores_is_not_called_done(oned, nebula):
    await nebula.ensure(WEB)
    oned.inject(ACCEPTED, when=of("one.vm.updateconf"), times=None)
    with pytest.raises(OperationFailed, match="still needed .*context.ROLE: 'web' -> 'db'"):
        await nebula.ensure(change(context={"ROLE": "db"}))


async def test_every_state_of_a_boot_is_waited_through(oned, nebula):
    booting, seen = asyncio.create_task(nebula.ensure(WEB)), {}
    while not booting.done():
        seen |= dict.fromkeys(live(oned))
        await asyncio.sleep(0.25)
    assert list(seen)[-5:] == [("1", "0"), ("3", "0"), ("3", "1"), ("3", "2"), ("3", "3")]
    assert booting.result().state == "RUNNING"


async def test_a_known_failure_ends_the_wait_early(oned, nebula):
    oned.fail_next_action("boot", message="No KVM.")
    with pytest.raises(OperationFailed, match="BOOT_FAILURE: .*No KVM") as caught:
        await nebula.ensure(WEB)
    assert (caught.value.resource_id, now() < 60) == ("0", True)


async def test_the_first_running_after_an_attach_is_neither_success_nor_failure(oned, nebula):
    await nebula.ensure(WEB)
    oned.inject(ACCEPTED, when=of("one.vm.attach"))
    began = now()
    attach = asyncio.create_task(nebula.ensure(change(disks=[DATA])))
    await asyncio.sleep(12)
    assert not attach.done()
    await call(oned, "one.vm.attach", *oned.writes[-1].arguments)
    assert [disk.target for disk in (await attach).disks] == ["sda", "vdb"]
    assert (now() - began >= 16, live(oned), len(sent(oned, "one.vm.attach"))) == (True, RUNNING, 2)


async def test_a_vm_with_no_room_says_why_during_the_wait_and_in_the_timeout():
    reason = r"VM 0 to run .*last seen: PENDING: .*Not enough MEMORY"
    async with OpenNebulaSimulator(host_memory_mb=0) as oned, oned.client() as nebula:
        waiting = asyncio.create_task(nebula.ensure(WEB, timeout=60))
        await asyncio.sleep(30)
        assert "Not enough MEMORY" in str(nebula.runtime.explain())
        with pytest.raises(DeadlineExceeded, match=reason) as caught:
            await waiting
        assert (now(), caught.value.resource_id) == (60, "0")
        await nebula.ensure(change(attributes={"A": "b"}), timeout=1)
        assert await nebula.delete(WEB, timeout=10)


async def test_an_instantiate_whose_reply_is_dropped_makes_one_vm(oned, nebula):
    await nebula.ensure(Template(name="small", cpu=1, memory_mb=64))
    oned.inject(Fault.drop_after(), when=of("one.template.instantiate"))
    assert (await nebula.ensure(change(template="small"))).created
    assert (len(oned.vms()), live(oned)) == (1, RUNNING)
    assert len(sent(oned, "one.template.instantiate")) == 1


@pytest.mark.parametrize("refused", [False, True])
async def test_a_delete_waits_for_a_detach(oned, nebula, refused):
    """The detach comes before our read, or between that and our write."""
    await nebula.ensure(web(disks=["ubuntu", DATA]))
    if refused:
        oned.inject(refusal(HOTPLUG, 2048), when=of("one.vm.action"), times=2)
    deletion = asyncio.create_task(after(0 if refused else 0.2, nebula.delete(WEB)))
    await after(0.1, call(oned, "one.vm.detach", 0, 1))
    assert await deletion
    assert (live(oned), len(oned.vms()[0]["TEMPLATE"]["DISK"])) == ([], 1)
    assert verbs(oned.writes).count("terminate-hard") == (3 if refused else 1)


async def test_what_was_removed_by_hand_counts_as_absent(oned, nebula):
    template = Template(name="small", cpu=1, memory_mb=64)
    old = [await nebula.ensure(spec) for spec in (WEB, template)]
    await call(oned, "one.vm.action", "terminate-hard", old[0].id)
    await call(oned, "one.template.delete", old[1].id)
    await asyncio.sleep(60)
    for spec, result in zip((WEB, template), old, strict=True):
        with no_writes(oned):
            assert [await nebula.get(result), await nebula.get(spec)] == [None, None]
            assert [await nebula.delete(result), await nebula.delete(spec)] == [False, False]
        assert (await nebula.ensure(spec)).id == result.id + 1


async def test_a_quoted_requirement_survives_other_changes(oned, nebula):
    rule = 'CLUSTER_ID!="123"'
    await nebula.ensure(web(requirements=rule, attributes={"A": "0"}))
    for attributes in ({"TAG": "1"}, {"TAG": "2"}, Exactly({"TAG": "3"})):
        await nebula.ensure(change(requirements=rule, attributes=attributes))
        assert oned.vms()[0]["USER_TEMPLATE"]["SCHED_REQUIREMENTS"] == rule
    assert [each.error for each in oned.writes if each.error] == []


async def test_the_caller_says_which_dollars_are_variables(oned, nebula):
    spec = web(context={"A": "no$ne", "B": "none$", "C": Expand("$NAME"), "D": "$NAME"})
    await nebula.ensure(spec)
    wanted = {"A": "no$ne", "B": "none$", "C": "web", "D": "$NAME"}
    assert oned.vms()[0]["TEMPLATE"]["CONTEXT"].items() >= wanted.items()
    with no_writes(oned):
        await nebula.ensure(spec)
    assert verbs(oned.writes) == ["allocate", "release"]


async def test_two_hundred_jobs_share_a_loop_with_a_heartbeat():
    """The clock is virtual, so this shows overlap and no threads. The benchmark times the loop."""

    async def job(number):
        spec = VirtualMachine(name=f"job-{number}", cpu=1, memory_mb=64, host=0)
        await nebula.ensure(spec)
        await after(1, nebula.delete(spec))

    async with OpenNebulaSimulator(time_scale=0.1) as oned, oned.client() as nebula:
        threads, most = {threading.active_count()}, 0
        jobs = asyncio.gather(*map(job, range(200)))
        while not jobs.done():
            await asyncio.sleep(0.05)
            threads.add(threading.active_count())
            most = most or len(nebula.runtime.explain().activities)
        await jobs
    assert (len(threads), most, live(oned), now() < 15) == (1, 200, [], True)
