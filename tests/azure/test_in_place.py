"""Changes for which a VM stops a while, and what is drift when one goes wrong."""

import asyncio
import json

import pytest

from cloudsync import NeedsRestart, NotFound, OperationFailed, StackFailed
from cloudsync.azure import DataDisk, ManagedDisk, PublicIP, VirtualMachine
from cloudsync.testing import Fault
from tests.azure.day_two import (
    DEBIAN,
    SUBNET,
    actions,
    at_each_write,
    attached,
    crash,
    here,
    machine,
    nic,
    power_in,
    process,
    stack_of,
    vm_in,
)
from tests.azure.support import but, disks, id_in
from tests.support import no_writes

DATA, MORE = (here(ManagedDisk, name, size_gb=8) for name in ("data", "more"))
OWN, GIVEN = DataDisk(lun=0, size_gb=4), DataDisk(lun=1, disk=DATA)
OLD = machine(data_disks=[OWN, GIVEN])
BARE = VirtualMachine(group="rg", name="vm")
BACK = but(SUBNET, name="back", prefix="10.0.1.0/24")


def slot(arm, lun):
    slots = vm_in(arm)["properties"]["storageProfile"]["dataDisks"]
    return next((each for each in slots if each["lun"] == lun), None)


def nics(arm, name="vm"):
    links = vm_in(arm, name)["properties"]["networkProfile"]["networkInterfaces"]
    return [each["id"].rpartition("/")[2] for each in links]


def os_disk(arm):
    return vm_in(arm)["properties"]["storageProfile"]["osDisk"]


def sku(slot):
    return slot["managedDisk"]["storageAccountType"]


def address(arm):
    (own,) = arm.resource(id_in(arm, "networkInterfaces/vm"))["properties"]["ipConfigurations"]
    return own["properties"]["privateIPAddress"]


def size(arm, name="vm"):
    return vm_in(arm, name)["properties"]["hardwareProfile"]["vmSize"]


EDITS = {
    "size": ({"size": "Standard_D4s_v5"}, lambda arm: size(arm) == "Standard_D4s_v5"),
    "growth": ({"os_disk_gb": 64}, lambda arm: os_disk(arm)["diskSizeGB"] == 64),
    "os sku": ({"os_disk_sku": "Premium_LRS"}, lambda arm: sku(os_disk(arm)) == "Premium_LRS"),
    "own sku": (
        {"data_disks": [but(OWN, sku="Premium_LRS"), GIVEN]},
        lambda arm: sku(slot(arm, 0)) == "Premium_LRS",
    ),
    "given sku": (
        {"data_disks": [OWN, but(GIVEN, disk=but(DATA, sku="Premium_LRS"))]},
        lambda arm: sku(slot(arm, 1)) == "Premium_LRS",
    ),
    "other disk": (
        {"data_disks": [OWN, but(GIVEN, disk=MORE)]},
        lambda arm: slot(arm, 1)["name"] == "more",
    ),
    "lun": (
        {"data_disks": [OWN, but(GIVEN, lun=2)]},
        lambda arm: (slot(arm, 1), slot(arm, 2)["name"]) == (None, "data"),
    ),
    "caching": (
        {"data_disks": [but(OWN, caching="read-only"), GIVEN]},
        lambda arm: slot(arm, 0)["caching"] == "ReadOnly",
    ),
    "nics": ({"nics": [nic("b"), nic("c")]}, lambda arm: nics(arm) == ["b", "c"]),
    "subnet": ({"nics": [nic("vm", subnet=BACK)]}, lambda arm: address(arm) == "10.0.1.4"),
}


@pytest.mark.parametrize(("edit", "holds"), EDITS.values(), ids=EDITS)
async def test_it_changes_in_place_with_consent_to_a_restart(arm, azure, edit, holds):
    await stack_of(azure, OLD, MORE, BACK, nic("b"), nic("c")).apply()
    first, stack = vm_in(arm)["properties"]["vmId"], stack_of(azure, but(OLD, **edit))
    with no_writes(arm), pytest.raises(StackFailed, match="allow_restart=True"):
        await stack.apply()
    await stack.apply(allow_restart=True, plan=await stack.plan())
    assert (holds(arm), vm_in(arm)["properties"]["vmId"], power_in(arm)) == (True, first, "running")
    assert set(actions(await stack.plan()).values()) <= {"dropped"}


@pytest.mark.parametrize("name", ["size", "growth", "given sku", "other disk"])
async def test_after_a_crash_the_vm_is_drift_until_it_runs_again(name):
    edit, holds = EDITS[name]

    async def trial(arm, at):
        def code(azure):
            return stack_of(azure, but(OLD, **edit), DATA if name == "other disk" else MORE)

        async with process(arm) as azure:
            await stack_of(azure, OLD, MORE).apply()
        struck = await crash(arm, at, lambda azure: code(azure).apply(allow_restart=True))
        async with process(arm) as azure:
            await azure.wait(BARE, until=lambda vm: vm.provisioning_state == "Succeeded")
            assert await code(azure).plan() or (holds(arm) and power_in(arm) == "running")
            await code(azure).apply(allow_restart=True)
            assert (holds(arm), power_in(arm)) == (True, "running")
            assert not await code(azure).plan()
        assert "cloudsync-restarting" not in vm_in(arm)["tags"]
        return struck

    assert await at_each_write(trial) >= 2


async def test_a_vm_whose_start_failed_is_drift_and_one_that_was_stopped_is_not(arm, azure):
    await stack_of(azure, OLD).apply()
    stack = stack_of(azure, grown := but(OLD, os_disk_gb=64))
    refusal = Fault.reply(409, '{"error": {"code": "AllocationFailed"}}')
    arm.inject(refusal, when=lambda request: request.target.endswith("/start"))
    with pytest.raises(StackFailed, match="AllocationFailed"):
        await stack.apply(allow_restart=True)
    changes = (await stack.plan())[grown].changes
    assert list(map(str, changes)) == ["power: 'deallocated' -> 'on'"]
    assert ((await stack.apply())[grown].changes, power_in(arm)) == (changes, "running")
    await azure.stop(BARE)
    assert not await stack.plan()


@pytest.mark.parametrize("name", ["os sku", "given sku"])
async def test_a_vm_is_started_again_if_its_disk_may_not_change(arm, azure, name):
    await stack_of(azure, OLD).apply()
    arm.deny("PATCH", "Microsoft.Compute/disks", by="policy")
    with pytest.raises(StackFailed, match="RequestDisallowedByPolicy"):
        await stack_of(azure, but(OLD, **EDITS[name][0])).apply(allow_restart=True)
    assert power_in(arm) == "running"


async def test_a_vm_is_not_stopped_for_a_nic_that_does_not_exist(arm, azure):
    await stack_of(azure, OLD).apply()
    with no_writes(arm), pytest.raises(NotFound, match="NIC rg/absent"):
        await azure.ensure(but(BARE, nics=[nic("absent")]), allow_restart=True)


@pytest.mark.parametrize("edit", [{"size": "Standard_D4s_v5"}, {"image": DEBIAN}], ids=str)
async def test_a_bad_change_takes_down_one_node_of_three_also_on_a_rerun(arm, azure, edit):
    names = ["a", "b", "c"]
    await stack_of(azure, *map(machine, names)).apply()
    before = {name: vm_in(arm, name) for name in names}
    for name in names * 2:
        arm.fail_next_operation("AllocationFailed", "No room.", target=before[name]["id"])
    for _ in range(2):
        with pytest.raises(StackFailed, match="AllocationFailed"):
            await stack_of(azure, *(machine(name, **edit) for name in names)).apply(
                allow_restart=True, replace=True
            )
        assert sum(vm_in(arm, name) != before[name] for name in names) == 1


async def test_a_disk_that_leaves_the_code_is_detached_and_not_lost(arm, azure):
    await stack_of(azure, OLD, MORE).apply()
    await azure.ensure(but(BARE, data_disks=[DataDisk(lun=7, disk=MORE)]))
    with no_writes(arm):
        await azure.ensure(but(OLD, data_disks=None))
    stack = stack_of(azure, but(OLD, data_disks=None), DATA, MORE)
    assert actions(await stack.plan()) == {"VM rg/vm": "change"}
    await stack.apply(prune=True)
    assert (list(attached(arm)), len(disks(arm)), bool(await stack.plan())) == ([7], 4, False)


async def test_a_nic_and_a_public_address_that_others_added_stay_and_are_named(arm, azure):
    await stack_of(azure, machine(nics=[nic("vm"), nic("old")])).apply()
    await azure.ensure(theirs := nic("theirs"))
    await azure.ensure(but(BARE, nics=[nic("vm"), nic("old"), theirs]), allow_restart=True)
    await azure.ensure(nic("vm", public_ip=await azure.ensure(here(PublicIP, "ip"))))
    await (stack := stack_of(azure, machine())).apply(allow_restart=True, prune=True)
    assert nics(arm) == ["vm", "theirs"]
    assert actions(await stack.plan()) == {
        "NIC rg/theirs of VM rg/vm": "undeclared",
        "public IP rg/ip of NIC rg/vm": "undeclared",
    }
    with no_writes(arm), pytest.raises(StackFailed, match="it would lose NIC rg/theirs"):
        await stack_of(azure, machine(image=DEBIAN)).apply(replace=True)


async def test_a_disk_that_has_failed_under_a_sound_vm_is_drift(arm, azure):
    made = (await stack_of(azure, OLD).apply())[OLD]
    failed = {"code": "ProvisioningState/failed/AttachDiskFailed", "level": "Error"}
    view = {
        "statuses": [{"code": "PowerState/running"}],
        "disks": [{"name": "data", "statuses": [failed]}],
    }
    (body := vm_in(arm))["properties"]["instanceView"] = view
    arm.inject(Fault.reply(200, json.dumps(body)), when=lambda r: r.target == made.id, times=None)
    assert [each.field for each in (await azure.diff(OLD)).changes] == ["disk data"]
    with pytest.raises(OperationFailed, match="not in working order: disk data"):
        await azure.ensure(OLD)


async def test_a_plain_ensure_of_a_disk_stops_its_vm_only_with_consent(arm, azure):
    await stack_of(azure, OLD).apply()
    with no_writes(arm), pytest.raises(NeedsRestart, match="changing sku"):
        await azure.ensure(but(DATA, sku="Premium_LRS"))
    await azure.ensure(but(DATA, sku="Premium_LRS"), allow_restart=True)
    assert (sku(slot(arm, 1)), power_in(arm)) == ("Premium_LRS", "running")


async def test_only_a_spec_with_its_field_finishes_anothers_restart():
    edit, holds = EDITS["growth"]
    was_left = []

    async def trial(arm, at):
        async with process(arm) as azure:
            await stack_of(azure, OLD, MORE).apply()
        grown = but(BARE, **edit)
        struck = await crash(arm, at, lambda azure: azure.ensure(grown, allow_restart=True))
        async with process(arm) as azure:
            await asyncio.sleep(600)
            with no_writes(arm):
                await azure.ensure(but(BARE, size=OLD.size))
            if power_in(arm) != "running":
                was_left.append(power_in(arm))
                await azure.ensure(grown)
                assert (holds(arm), power_in(arm)) == (True, "running")
                assert "cloudsync-restarting" not in vm_in(arm)["tags"]
        return struck

    await at_each_write(trial)
    assert "deallocated" in was_left
