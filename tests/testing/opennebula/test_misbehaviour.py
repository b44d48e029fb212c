import asyncio

import pytest

from tests.testing.opennebula.rpc import SMALL, Refused


async def test_while_a_leader_is_elected_only_reads_work(simulator, one):
    simulator.change_leader()
    with pytest.raises(Refused, match=r"^8192 .*libcurl failed.*Failed to connect"):
        await one("vm.allocate", SMALL)
    assert "ubuntu" in await one("image.info", 300)
    await asyncio.sleep(6)
    with pytest.raises(Refused, match=r"^8192 .*oned cluster in election mode"):
        await one("vm.allocate", SMALL)
    await asyncio.sleep(2)
    assert await one("vm.allocate", SMALL) == 0


@pytest.mark.parametrize(
    ("how", "message", "seconds"),
    [("reset", "libcurl failed.*reset by peer", 0), ("timeout", "timed out and aborted", 10)],
)
async def test_a_dying_leader_may_have_done_the_work(simulator, one, how, message, seconds):
    simulator.change_leader(lose_reply=how)
    started = asyncio.get_running_loop().time()
    with pytest.raises(Refused, match=f"^8192 .*{message}"):
        await one("vm.allocate", SMALL)
    assert asyncio.get_running_loop().time() - started == pytest.approx(seconds, abs=0.1)
    assert len(simulator.vms()) == 1


async def test_a_lagging_follower_shows_the_past(simulator, one):
    simulator.lag_reads(5)
    vm = await one("vm.allocate", SMALL + "NAME=old", True)
    await asyncio.sleep(3)
    await one("vm.rename", vm, "new")
    with pytest.raises(Refused, match=r"^1024 "):
        await one("vm.info", vm)
    await asyncio.sleep(3)
    assert "<NAME>old</NAME>" in await one("vmpool.info", -3, -1, -1, -1)
    simulator.lag_reads(0)
    assert "<NAME>new</NAME>" in await one("vm.info", vm)


async def test_a_lagging_follower_sees_a_vm_boot_late(simulator, one):
    simulator.lag_reads(100)
    vm = await one.boot()
    await asyncio.sleep(60)
    assert "<LCM_STATE>1</LCM_STATE>" in await one("vm.info", vm)


async def test_a_failed_boot_can_be_retried_and_its_error_stays(simulator, one):
    simulator.fail_next_action("boot", message="no such bridge")
    vm = await one("vm.allocate", SMALL)
    assert await one.states(vm) == "1/0 3/0 3/1 3/2 3/36"
    await one("vm.recover", vm, 2)
    assert await one.states(vm) == "3/2 3/3"
    assert simulator.vms()[vm]["USER_TEMPLATE"]["ERROR"].endswith(": no such bridge")


async def test_a_failed_vm_can_be_terminated(simulator, one):
    simulator.fail_next_action("prolog")
    vm = await one.boot()
    await one("vm.action", "terminate-hard", vm)
    assert await one.states(vm) == "3/39 3/23 6/0"


@pytest.mark.parametrize(
    ("method", "params", "states"),
    [
        ("vm.action", ("terminate", 0), "3/3 3/12 3/3"),
        ("vm.attachnic", (0, "NIC=[NETWORK_ID=3]"), "3/25 3/3"),
        ("vm.detach", (0, 0), "3/17 3/3"),
        ("vm.diskresize", (0, 0, "9999"), "3/62 3/3"),
        ("vm.resize", (0, "VCPU=4"), "3/66 3/3"),
        ("vm.snapshotcreate", (0, "s"), "3/24 3/3"),
        ("vm.disksnapshotcreate", (0, 0, "s"), "3/57 3/3"),
    ],
)
async def test_a_failed_change_ends_in_running_and_is_undone(
    simulator, one, method, params, states
):
    await one.boot("DISK=[IMAGE_ID=300]")
    (before,) = simulator.vms()
    simulator.fail_next_action()
    await one(method, *params)
    assert await one.states(0) == states
    (after,) = simulator.vms()
    assert after | {"HISTORY_RECORDS": before["HISTORY_RECORDS"]} == before


async def test_a_failed_copy_fails_the_vm_that_waits_for_it(simulator, one):
    simulator.fail_next_action("image")
    image = await one("image.clone", 300, "copy", 100)
    vm = await one("vm.allocate", f"{SMALL} DISK=[IMAGE_ID={image}]")
    assert await one.states(vm) == "10/0 11/0"
    assert [image["STATE"] for image in simulator.images()] == ["1", "5"]


async def test_a_network_can_fail(simulator, one):
    simulator.fail_next_action("network")
    await one("vn.allocate", "NAME=new VN_MAD=bridge", -1)
    await asyncio.sleep(10)
    assert simulator.networks()[-1]["STATE"] == "5"


@pytest.mark.parametrize("simulator", [{"host_memory_mb": 100}], indirect=True)
async def test_a_vm_without_room_is_pending_until_there_is_some(simulator, one):
    first, _, third = [await one.boot() for _ in range(3)]
    assert await one.states(third) == "1/0"
    message = simulator.vms()[third]["USER_TEMPLATE"]["SCHED_MESSAGE"]
    assert message.endswith("[HOST] Not enough MEMORY on hosts: 0,1")
    await one("vm.action", "terminate", first)
    assert await one.states(third) == "1/0 3/0 3/1 3/2 3/3"


async def test_a_mistyped_misbehaviour_is_an_error(simulator):
    with pytest.raises(ValueError, match="action must be one of prolog, boot"):
        simulator.fail_next_action("deploy")
    with pytest.raises(ValueError, match="lose_reply must be one of"):
        simulator.change_leader(lose_reply=True)
    with pytest.raises(ValueError, match="must not be negative"):
        simulator.lag_reads(-1)
