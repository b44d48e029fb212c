import asyncio

import pytest

from cloudsync import (
    DeadlineExceeded,
    InvalidSetting,
    InvalidSpec,
    NeedsRestart,
    NotFound,
    OperationFailed,
)
from cloudsync.opennebula import Disk, Image
from cloudsync.testing import Fault, OpenNebulaSimulator
from tests.opennebula.support import ACCEPTED, RUNNING, WEB, call, change, live, refusal, verbs, web
from tests.support import no_writes, now, of

CAPPED = web(host=0, max_memory_mb=512)
LARGER = change(memory_mb=1024)
OFF = [("8", "0")]


@pytest.fixture
async def oned():
    async with OpenNebulaSimulator(time_scale=0.2, host_memory_mb=4096) as simulator:
        yield simulator


def memory(oned):
    return oned.vms()[0]["TEMPLATE"]["MEMORY"]


async def test_a_restart_is_shown_and_refused_before_any_other_change(oned, nebula):
    await nebula.ensure(CAPPED)
    spec = change(memory_mb=1024, labels=["big"])
    assert str(await nebula.diff(spec)).splitlines() == [
        "change",
        "  labels: () -> ('big',)",
        "  memory_mb: 512 -> 1024 (needs a restart)",
    ]
    with no_writes(oned), pytest.raises(NeedsRestart):
        await nebula.ensure(spec)
    result = await nebula.ensure(spec, allow_restart=True)
    assert (result.memory_mb, result.state) == (1024, "RUNNING")
    assert [each.field for each in result.changes] == ["labels", "memory_mb", "state"]


@pytest.mark.parametrize("writes", range(1, 6))
async def test_a_restart_that_is_cut_short_is_finished_by_the_next_run(oned, nebula, writes):
    await nebula.ensure(CAPPED)
    oned.requests.clear()
    oned.inject(Fault.hang(acts=True), when=lambda x: x.writes and len(oned.writes) == writes)
    async with oned.client() as doomed:
        with pytest.raises(DeadlineExceeded):
            await doomed.ensure(LARGER, allow_restart=True, timeout=40)
    await nebula.ensure(LARGER, allow_restart=True)
    assert (memory(oned), live(oned)) == ("1024", RUNNING)
    assert verbs(oned.writes) == ["update", "poweroff", "resize", "resume", "update"]
    await call(oned, "one.vm.action", "poweroff", 0)
    await asyncio.sleep(60)
    assert (await nebula.ensure(LARGER)).state == "POWEROFF"


async def test_an_unfinished_restart_yields_to_a_stop_and_ignores_a_label(oned, nebula):
    await nebula.ensure(CAPPED)
    oned.inject(Fault.hang(), when=of("one.vm.resize"))
    async with oned.client() as doomed:
        with pytest.raises(DeadlineExceeded):
            await doomed.ensure(LARGER, allow_restart=True, timeout=40)
    assert (await nebula.ensure(change(labels=["x"]))).state == "POWEROFF"
    await nebula.stop("web")
    assert (await nebula.ensure(LARGER)).state == "POWEROFF"


async def test_a_vm_runs_again_if_its_resize_is_refused_while_it_is_off(oned, nebula):
    await nebula.ensure(CAPPED)
    with pytest.raises(OperationFailed, match="Not enough capacity"):
        await nebula.ensure(change(memory_mb=8192), allow_restart=True)
    assert (memory(oned), live(oned)) == ("512", RUNNING)


async def test_a_hypervisor_without_live_resize_needs_a_restart(oned, nebula):
    await nebula.ensure(web(host=0))
    oned.inject(
        refusal("[one.vm.resize] Hotplug resize not supported by driver lxc", 2048),
        when=lambda request: request.operation == "one.vm.resize" and live(oned) == RUNNING,
        times=None,
    )
    with pytest.raises(NeedsRestart):
        await nebula.ensure(LARGER)
    assert (await nebula.ensure(LARGER, allow_restart=True)).memory_mb == 1024


@pytest.mark.parametrize("message", [None, "No room in the guest."])
async def test_a_failure_between_two_polls_is_noticed_at_once(message):
    async with OpenNebulaSimulator(time_scale=0) as oned, oned.client() as nebula:
        await nebula.ensure(WEB)
        oned.fail_next_action("resize", message=message)
        with pytest.raises(OperationFailed, match=f"{message or 'log of the VM'}.*allow_restart"):
            await nebula.ensure(LARGER, timeout=2)


async def test_a_vm_that_is_to_be_off_is_resized_while_off(oned, nebula):
    await nebula.ensure(CAPPED)
    oned.requests.clear()
    await nebula.ensure(change(memory_mb=1024, power="off"))
    assert (verbs(oned.writes), live(oned)) == (["poweroff", "resize"], OFF)


async def test_only_power_starts_a_vm_that_was_left_off(oned, nebula):
    await nebula.ensure(web(power="off"))
    with no_writes(oned):
        assert (await nebula.ensure(WEB)).state == "HOLD"
    await nebula.start(WEB)
    await nebula.stop(WEB)
    with no_writes(oned):
        assert [(await nebula.ensure(WEB)).state, (await nebula.stop(0)).changes] == [
            "POWEROFF",
            (),
        ]


async def test_stopping_a_vm_that_waits_for_a_host_holds_it(oned, nebula):
    spec = web(memory_mb=8192)
    with pytest.raises(DeadlineExceeded):
        await nebula.ensure(spec, timeout=5)
    assert (await nebula.stop(spec)).state == (await nebula.ensure(spec)).state == "HOLD"


async def test_a_change_that_the_state_forbids_waits_for_a_start_or_is_refused(oned, nebula):
    await nebula.ensure(WEB)
    await nebula.stop(WEB, undeploy=True)
    spec = change(disks=[Disk(target="vdb", size_mb=8)], labels=["x"])
    with no_writes(oned), pytest.raises(OperationFailed, match="vdb cannot change in state UNDEP"):
        await nebula.ensure(spec)
    vm = await nebula.ensure(spec.model_copy(update={"power": "on"}))
    assert (vm.state, len(vm.disks)) == ("RUNNING", 2)
    assert [each.error for each in oned.writes if each.error] == []


async def test_a_start_that_falls_back_to_off_is_a_failure(oned, nebula):
    await nebula.ensure(WEB)
    await nebula.stop(WEB)
    oned.fail_next_action("boot", message="No memory.")
    with pytest.raises(OperationFailed, match="'resume' failed, and VM 0 is POWEROFF .*No memory"):
        await nebula.start(WEB)
    with no_writes(oned), pytest.raises(OperationFailed, match="only a running VM"):
        await nebula.restart(WEB)


@pytest.mark.parametrize("how", ["retry", "success", "recreate"])
@pytest.mark.parametrize("lost", [0, 1])
async def test_recover(oned, nebula, how, lost):
    oned.fail_next_action("prolog")
    with pytest.raises(OperationFailed):
        await nebula.ensure(WEB)
    oned.inject(Fault.drop_after(), when=of("one.vm.recover"), times=lost)
    assert (await nebula.recover(WEB, how=how)).state == "RUNNING"
    await nebula.recover(WEB, how=how)
    assert verbs(oned.writes).count("recover") == 1


async def test_recovering_a_failed_termination_finishes_it(oned, nebula):
    await nebula.ensure(WEB)
    oned.fail_next_action("epilog")
    with pytest.raises(OperationFailed):
        await nebula.delete(WEB)
    assert (await nebula.recover(WEB)).state == "DONE"


async def test_bad_input_to_a_verb(oned, nebula):
    for verb in (nebula.start, nebula.stop, nebula.restart, nebula.recover):
        with pytest.raises(NotFound):
            await verb(WEB)
        with pytest.raises(InvalidSpec, match="expected an OpenNebula VM"):
            await verb(Image(name="x"))
    with pytest.raises(InvalidSetting, match="how must be one of"):
        await nebula.recover(WEB, how="again")
    with pytest.raises(InvalidSetting, match="hard must be True or False"):
        await nebula.stop(WEB, hard="no")
    with pytest.raises(InvalidSpec, match="takes a snapshot"):
        await nebula.revert(WEB)
    assert (oned.writes, now()) == ([], 0)


async def test_an_action_that_oned_dropped_is_sent_again(oned, nebula):
    await nebula.ensure(WEB)
    oned.inject(ACCEPTED, when=of("one.vm.action"))
    assert (await nebula.stop(WEB)).state == "POWEROFF"
    assert verbs(oned.writes).count("poweroff") == 2


@pytest.mark.parametrize(("how", "disks"), [("success", 2), ("failure", 1)])
async def test_a_vm_that_is_stuck_is_recovered_without_waiting_for_it(oned, nebula, how, disks):
    await nebula.ensure(WEB)
    await call(oned, "one.vm.attach", 0, "DISK=[IMAGE_ID=300]")
    vm = await nebula.recover(WEB, how=how, stuck=True, timeout=0.7)
    assert (vm.state, len(vm.disks)) == ("RUNNING", disks)
