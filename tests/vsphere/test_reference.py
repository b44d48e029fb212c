"""Rules of VMware's API reference and clients that a simulator would not have taught us."""

import asyncio

import pytest
from pyVmomi import vim

from cloudsync import InvalidSpec, NeedsRestart
from cloudsync.testing import Fault
from cloudsync.testing.vsphere.objects import replace
from cloudsync.vsphere import (
    AntiAffinityRule,
    Disk,
    DistributedPortGroup,
    ResourcePool,
    Snapshot,
    TagCategory,
    WindowsCustomization,
)
from tests.support import no_writes, now, sent
from tests.vsphere.support import named, web, writes


def change_hardware(vcenter, vm, **fields):
    """For what no spec can ask for."""
    machine = vcenter._world.objects[vm.id]
    machine.patch("config", hardware=replace(machine["config"].hardware, **fields))


@pytest.mark.parametrize(
    ("booted", "wanted", "hot"),
    [
        ({"memory_mb": 2048}, {"memory_mb": 3072}, True),
        ({"memory_mb": 2048}, {"memory_mb": 4096}, False),
        ({"memory_mb": 4096}, {"memory_mb": 65536}, True),
        ({"memory_mb": 4096}, {"memory_mb": 65664}, False),
        ({"memory_mb": 4096}, {"memory_mb": 4100}, False),
        ({"memory_hot_add": False}, {"memory_mb": 8192}, False),
        ({"memory_hot_add": False}, {"cpus": 3}, True),
        ({"cpu_hot_add": False}, {"cpus": 4}, False),
        ({"cpu_hot_add": False}, {"cpu_hot_add": True, "cpus": 4}, False),
        ({}, {"cpus": 1}, False),
        ({}, {"memory_hot_add": False}, False),
    ],
    ids=str,
)
async def test_what_hot_add_cannot_take_needs_a_restart(vcenter, vsphere, booted, wanted, hot):
    hardware = {"cpu_hot_add": True, "memory_hot_add": True} | booted
    await vsphere.ensure(web(wait_for="power", **hardware))
    if not hot:
        with no_writes(vcenter), pytest.raises(NeedsRestart):
            await vsphere.ensure(named(**wanted))
    await vsphere.ensure(named(**wanted), allow_restart=True)
    (vm,) = vcenter.vms()
    assert (vm.power, len(vm.power_ons)) == ("on", 1 if hot else 2)
    assert not await vsphere.diff(named(**wanted))


async def test_cores_that_esxi_chose_bind_only_until_the_next_power_on(vcenter, vsphere):
    vm = await vsphere.ensure(web(cpus=4, cores_per_socket=4, cpu_hot_add=True, wait_for="power"))
    change_hardware(vcenter, vm, autoCoresPerSocket=True)
    assert not (await vsphere.diff(named(cpus=8))).needs_restart
    assert (await vsphere.diff(named(cpus=6))).needs_restart
    await vsphere.ensure(named(cores_per_socket=4, power="off"))
    with pytest.raises(InvalidSpec, match="6 cpus do not divide into 4"):
        await vsphere.diff(named(cpus=6))


@pytest.mark.parametrize("state", [{"wait_for": "power"}, {"is_template": True}], ids=str)
async def test_cores_that_esxi_chose_as_asked_are_no_difference(vcenter, vsphere, state):
    spec = web(cpus=4, cores_per_socket=4, **state)
    change_hardware(vcenter, await vsphere.ensure(spec), autoCoresPerSocket=True)
    with no_writes(vcenter):
        await vsphere.ensure(spec, allow_restart=True)


async def test_a_new_disk_has_its_capacity_in_bytes(vcenter, vsphere):
    vcenter.add_vm("web")
    await vsphere.ensure(named(disks=[Disk(target="scsi0:16", size_gb=3)]))
    (change,) = sent(vcenter, "ReconfigVM_Task")[0].arguments["spec"].deviceChange
    assert change.device.capacityInBytes == 3 * 2**30


async def test_only_paravirtual_scsi_has_more_than_sixteen_units(vcenter, vsphere):
    lsi = vim.vm.device.VirtualLsiLogicSASController(key=1000, sharedBus="noSharing")
    change_hardware(vcenter, vcenter.add_vm("web"), device=[lsi])
    assert await vsphere.diff(named(disks=[Disk(target="scsi0:15", size_gb=1)]))
    for target in ("scsi0:16", "scsi1:16"):
        with no_writes(vcenter), pytest.raises(InvalidSpec, match="only paravirtual SCSI"):
            await vsphere.ensure(named(disks=[Disk(target=target, size_gb=1)]))


async def test_a_clone_of_a_snapshot_is_planned_from_that_snapshot(vcenter, vsphere):
    vcenter.add_vm("base")
    await vsphere.ensure(Snapshot(vm="base", name="old"))
    await vsphere.ensure(named("base", cpus=8, disks=[Disk(target="scsi0:1", size_gb=50)]))
    old = {"template": "base", "template_snapshot": "old", "power": "off"}
    with writes(vcenter) as seen:
        await vsphere.ensure(web(cpus=8, **old))
    clone = vcenter.vms()[1]
    assert (seen, clone.cpus, clone.extra_config["cloudsync.disks"]) == (
        ["CloneVM_Task"],
        8,
        "2000",
    )
    vm = await vsphere.ensure(web(name="small", disks=[Disk(target="scsi0:1", size_gb=5)], **old))
    assert [disk.size_gb for disk in vm.disks] == [20, 5]


async def test_a_snapshot_is_not_taken_for_one_with_its_name_escaped(vcenter, vsphere):
    vcenter.add_vm("web")
    await vsphere.ensure(Snapshot(vm="web", name="11%2f13"))
    with no_writes(vcenter):
        assert not await vsphere.delete(Snapshot(vm="web", name="11/13"))
    assert (await vsphere.ensure(Snapshot(vm="web", name="11/13"))).created


async def test_a_windows_name_of_digits_is_refused_before_the_clone(vcenter, vsphere):
    windows = WindowsCustomization(admin_password="Adm1n-pass")
    with no_writes(vcenter), pytest.raises(InvalidSpec, match="all digits"):
        await vsphere.ensure(web(name="1042", customization=windows))


async def test_an_ephemeral_port_group_has_no_number_of_ports(vcenter, vsphere):
    group = await vsphere.ensure(DistributedPortGroup(name="g"))
    vcenter._world.objects[group.id].patch("config", type="ephemeral", autoExpand=False)
    with no_writes(vcenter), pytest.raises(InvalidSpec, match="ephemeral"):
        await vsphere.ensure(DistributedPortGroup(name="g", ports=16))
    assert (await vsphere.ensure(DistributedPortGroup(name="g", vlan=7))).vlan == 7
    with no_writes(vcenter):
        await vsphere.ensure(DistributedPortGroup(name="g", ports=group.ports))


async def test_a_pools_overhead_limit_is_never_sent_back(vcenter, vsphere):
    pool = vcenter._world.objects[(await vsphere.ensure(ResourcePool(name="p"))).id]
    pool.patch(
        "config", memoryAllocation=replace(pool["config"].memoryAllocation, overheadLimit=-1)
    )
    await vsphere.ensure(ResourcePool(name="p", cpu_shares="low"))
    (update,) = sent(vcenter, "UpdateConfig")
    assert update.arguments["config"].memoryAllocation.overheadLimit is None


async def test_no_content_is_a_success_over_rest(vcenter, vsphere, events):
    await vsphere.ensure(TagCategory(name="env"))
    vcenter.inject(Fault.reply(204, acts=True), when=lambda request: request.writes)
    assert await vsphere.delete(TagCategory(name="env"))
    assert vcenter.writes[-1].faulted
    assert now() == 0


async def test_a_rule_outlasts_its_vms_and_a_rerun_fills_it_again(vcenter, vsphere):
    rule = AntiAffinityRule(name="apart", vms=["a", "b"])
    _, b = vcenter.add_vm("a"), vcenter.add_vm("b")
    await vsphere.ensure(rule)
    await vsphere.delete(named("a"), adopt=True)
    assert (await vsphere.get(rule)).vms == (b.id,)
    assert not (await vsphere.ensure(AntiAffinityRule(name="apart", enabled=False))).enabled
    a = vcenter.add_vm("a")
    assert (await vsphere.ensure(rule)).vms == (b.id, a.id)

    await asyncio.gather(*(vsphere.delete(named(name), adopt=True) for name in "ab"))
    assert await vsphere.delete(rule) is False  # That it goes with its last VM is a guess.
    ids = vcenter.add_vm("a").id, vcenter.add_vm("b").id
    assert (await vsphere.ensure(rule)).vms == ids
