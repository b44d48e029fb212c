"""No default cuts the power under a guest whose data stays, without asking it first."""

import asyncio

import pytest
from pyVmomi import vim

from cloudsync import InvalidSpec, OperationFailed, WouldLoseData
from cloudsync.testing.vsphere.objects import replace
from tests.stack.support import stack_of
from tests.support import no_writes, now, of
from tests.vsphere.support import (
    WEB,
    add_devices,
    crash,
    disk_at,
    machine,
    named,
    operations,
    web,
    writes,
)

VOLUME = disk_at(1, "[datastore] volumes/data.vmdk")
WAYS_DOWN = {
    "off": lambda vsphere: vsphere.ensure(named(power="off")),
    "resize": lambda vsphere: vsphere.ensure(named(cpus=4), allow_restart=True),
    "stop": lambda vsphere: vsphere.stop(named()),
    "restart": lambda vsphere: vsphere.restart(named()),
    "delete": lambda vsphere: vsphere.delete(WEB),
    "prune": lambda vsphere: stack_of(vsphere).apply(prune=True),
}


@pytest.fixture(params=WAYS_DOWN)
def go_down(request, vsphere):
    return lambda: WAYS_DOWN[request.param](vsphere)


@pytest.fixture
async def booting(vcenter, vsphere):
    """It has just been powered on, and has a disk that would outlive it."""
    await stack_of(vsphere, web(wait_for="power")).apply()
    add_devices(vcenter, vm := vcenter.vms()[0], VOLUME)
    return machine(vcenter, vm)


def ways_off(vcenter):
    wanted = ("ShutdownGuest", "PowerOffVM_Task")
    return [each for each in vcenter.writes if each.operation in wanted and not each.error]


@pytest.mark.parametrize("up_for", [0, 100])
async def test_the_guest_is_asked_also_if_its_tools_have_yet_to_start(
    vcenter, booting, go_down, up_for
):
    await asyncio.sleep(up_for)
    await go_down()
    assert operations(ways_off(vcenter)) == ["ShutdownGuest"]


async def test_a_hung_guest_has_five_minutes(vcenter, booting, go_down):
    await asyncio.sleep(100)
    vcenter.script_guest(shutdown_after=None)
    await go_down()
    asked, cut = ways_off(vcenter)
    assert (cut.operation, cut.at - asked.at) == ("PowerOffVM_Task", pytest.approx(300, abs=1))


async def test_a_suspended_guest_is_resumed_to_be_asked(vcenter, vsphere, booting, go_down):
    await vsphere.call(named(), "SuspendVM_Task")
    await go_down()
    assert operations(ways_off(vcenter)) == ["ShutdownGuest"]


async def test_a_rerun_lets_a_guest_finish_that_is_on_its_way_down(vcenter, vsphere, booting):
    await asyncio.sleep(100)
    vcenter.script_guest(shutdown_after=120)
    await crash(vcenter, [named(power="off")], after=of("ShutdownGuest"))
    booting.patch("guest", guestState="notRunning", toolsRunningStatus="guestToolsNotRunning")
    assert (await vsphere.ensure(named(power="off"))).power == "off"
    assert "PowerOffVM_Task" not in operations(vcenter.writes)


async def test_tools_that_never_start_cost_one_grace(vcenter, vsphere, booting):
    await asyncio.sleep(100)
    booting.patch("guest", guestState="notRunning", toolsRunningStatus="guestToolsNotRunning")
    began = now()
    await vsphere.ensure(named(power="off"))
    assert [each.at - began for each in ways_off(vcenter)] == [pytest.approx(300, abs=1)]


async def test_a_raw_disks_data_outlives_even_the_vm_that_maps_it(vcenter, vsphere):
    vm = vcenter.add_vm("db", power="on")
    mapping = vim.vm.device.VirtualDisk.RawDiskMappingVer1BackingInfo
    add_devices(vcenter, vm, replace(VOLUME, backing=mapping(fileName="[datastore] db/lun.vmdk")))
    await vsphere.delete(named("db"), adopt=True)
    assert operations(ways_off(vcenter)) == ["ShutdownGuest"]


async def test_a_vm_whose_disks_all_go_with_it_is_not_waited_for(vcenter, vsphere):
    await vsphere.ensure(WEB)
    with writes(vcenter) as seen:
        await vsphere.delete(WEB)
    assert seen == ["PowerOffVM_Task", "Destroy_Task"]


@pytest.mark.parametrize("change", [{"power": "off"}, {"cpus": 4}], ids=str)
async def test_what_a_nonpersistent_disk_holds_goes_only_with_consent(vcenter, vsphere, change):
    scratch = disk_at(1, "[datastore] web/tmp.vmdk", diskMode="independent_nonpersistent")
    add_devices(vcenter, vcenter.add_vm("web", power="on"), scratch)
    with no_writes(vcenter):
        assert (await vsphere.diff(named(**change))).loses_data
        with pytest.raises(WouldLoseData, match="disks.scsi0:1"):
            await vsphere.ensure(named(**change), allow_restart=True)
    await vsphere.ensure(named(annotation="needs no restart"))
    await vsphere.ensure(named(**change), allow_restart=True, allow_data_loss=True)
    assert not await vsphere.diff(named(**change))


async def test_only_a_running_vm_can_be_suspended(vcenter, vsphere, booting):
    vm = await vsphere.ensure(named(power="suspended"))
    assert booting["runtime"].powerState == vm.power == "suspended"
    vcenter.add_vm("idle")
    with no_writes(vcenter):
        await vsphere.ensure(named(power=vm.power))
        for spec in (named("idle", power="suspended"), named(power="suspended", cpus=4)):
            with pytest.raises(OperationFailed, match="only a running VM can be suspended"):
                await vsphere.ensure(spec, allow_restart=True)
        with pytest.raises(InvalidSpec, match="cannot be created suspended"):
            await vsphere.ensure(web(name="new", power="suspended"))
