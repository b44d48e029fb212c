import asyncio

import pytest

from tests.testing.opennebula.rpc import SMALL, Refused


async def test_a_new_vm_boots(one):
    assert await one.states(await one("vm.allocate", SMALL)) == "1/0 3/0 3/1 3/2 3/3"


async def test_a_held_vm_waits_to_be_released(one):
    vm = await one("vm.allocate", SMALL, True)
    assert await one.states(vm) == "2/0"
    await one("vm.action", "release", vm)
    assert await one.states(vm) == "1/0 3/0 3/1 3/2 3/3"


@pytest.mark.parametrize(
    ("action", "there", "back"),
    [
        ("poweroff", "3/3 3/18 8/0", "8/0 3/20 3/3"),
        ("suspend", "3/3 3/6 5/0", "5/0 3/21 3/3"),
        ("stop", "3/3 3/5 3/10 4/0", "1/0 3/0 3/9 3/22 3/3"),
        ("undeploy-hard", "3/3 3/29 3/30 9/0", "1/0 3/0 3/31 3/32 3/3"),
    ],
)
async def test_an_action_is_queued_and_resume_undoes_it(one, action, there, back):
    vm = await one.boot()
    await one("vm.action", action, vm)
    assert await one.states(vm) == there
    await one("vm.action", "resume", vm)
    assert await one.states(vm) == back


async def test_a_reboot_never_shows(one):
    vm = await one.boot()
    await one("vm.action", "reboot", vm)
    assert await one.states(vm) == "3/3"


async def test_a_queued_action_that_is_overtaken_is_dropped(one):
    vm = await one.boot()
    await one("vm.action", "terminate", vm)
    await one("vm.attachnic", vm, "NIC=[NETWORK_ID=3]")
    with pytest.raises(Refused, match="wrong state HOTPLUG_NIC"):
        await one("vm.action", "terminate-hard", vm)
    assert await one.states(vm) == "3/25 3/3"


async def test_a_vm_waits_for_its_image(one):
    image = await one("image.clone", 300, "copy", 100)
    vm = await one("vm.allocate", f"{SMALL} DISK=[IMAGE_ID={image}]", True)
    assert await one.states(vm) == "10/0 2/0"


async def test_terminating_returns_images_and_leases(simulator, one):
    vm = await one.boot("DISK=[IMAGE_ID=300] NIC=[NETWORK_ID=3]")
    assert (simulator.images()[0]["STATE"], simulator.networks()[0]["USED_LEASES"]) == ("2", "1")
    await one("vm.action", "terminate-hard", vm)
    assert await one.states(vm) == "3/3 3/12 3/11 6/0"
    assert (simulator.images()[0]["STATE"], simulator.networks()[0]["USED_LEASES"]) == ("1", "0")


async def test_a_refused_vm_keeps_nothing(simulator, one):
    before = simulator.images(), simulator.networks()[0]["USED_LEASES"]
    with pytest.raises(Refused, match="Error parsing"):
        await one("vm.allocate", SMALL + 'DISK=[IMAGE_ID=300] NIC=[NETWORK_ID=3] CONTEXT=[A="5$"]')
    assert (simulator.images(), simulator.networks()[0]["USED_LEASES"]) == before
    assert simulator.vms() == []


async def test_a_nic_brings_its_context_keys_and_takes_them_away(simulator, one):
    vm = await one.boot("CONTEXT=[NETWORK=YES]")
    before = simulator.vms()[vm]["TEMPLATE"]
    await one("vm.action", "poweroff", vm)
    await one.states(vm)
    await one("vm.attachnic", vm, "NIC=[NETWORK_ID=3, IP=10.0.1.1]")
    assert await one.states(vm) == "3/65 8/0"
    assert simulator.vms()[vm]["TEMPLATE"]["CONTEXT"]["ETH0_IP"] == "10.0.1.1"
    await one("vm.detachnic", vm, 0)
    await one.states(vm)
    assert simulator.vms()[vm]["TEMPLATE"] == before
    assert simulator.networks()[0]["USED_LEASES"] == "0"


async def test_updateconf_needs_a_context_to_change(one):
    vm = await one("vm.allocate", SMALL, True)
    with pytest.raises(Refused, match="does not have context"):
        await one("vm.updateconf", vm, "CONTEXT=[A=1]", 1)


async def test_affined_vms_share_a_host(simulator, one):
    await one("vmgroup.allocate", "NAME=g ROLE=[NAME=db, POLICY=AFFINED]")
    for _ in range(3):
        await one("vm.allocate", SMALL + "VMGROUP=[VMGROUP_NAME=g, ROLE=db]")
    await asyncio.sleep(60)
    hosts = [vm["HISTORY_RECORDS"]["HISTORY"][0]["HOSTNAME"] for vm in simulator.vms()]
    assert hosts == ["host1"] * 3


async def test_a_user_may_hand_a_vm_only_to_their_own_groups(simulator, one):
    alice, bob = one.acting_as("alice"), one.acting_as("bob")
    await alice("vm.chown", await alice("vm.allocate", SMALL, True), -1, 100)
    with pytest.raises(Refused, match=r"^512 "):
        await bob("vm.chown", await bob("vm.allocate", SMALL, True), -1, 100)
    assert [vm["GNAME"] for vm in simulator.vms()] == ["FOOBA", "users"]


async def test_a_snapshot_name_cannot_break_the_document(simulator, one):
    assert await one("vm.snapshotcreate", await one.boot(), "a]]>b") == 0
    assert await one.states(0, 10) == "3/3"
    assert "SNAPSHOT" not in simulator.vms()[0]["TEMPLATE"]
