import asyncio

import pytest

from cloudsync import InvalidSetting, InvalidSpec, NotFound, OperationFailed
from cloudsync.testing import Fault
from cloudsync.vsphere import Folder
from tests.support import no_writes, now, of
from tests.vsphere.support import machine, named, operations, web


@pytest.fixture
def boot(vcenter):
    async def boot(**script):
        vcenter.script_guest(**script)
        vcenter.add_vm("web", power="on")
        await asyncio.sleep(100)

    return boot


async def test_stop_asks_the_guest_and_start_uses_only_the_identity(vcenter, vsphere, boot):
    await boot()
    vm = await vsphere.stop(named())
    assert (vm.power, now(), [str(c) for c in vm.changes]) == ("off", 110, ["power: 'on' -> 'off'"])
    assert (await vsphere.stop(vm)).changes == ()
    started = await vsphere.start(web(cpus=64, power="off"), wait_for="routable")
    assert (started.cpus, started.address) == (2, "10.164.93.152")
    await vsphere.start(vm)
    assert operations(vcenter.writes) == ["ShutdownGuest", "PowerOnVM_Task"]


async def test_a_guest_that_does_not_shut_down_has_its_power_cut_in_time(vcenter, vsphere, boot):
    await boot(shutdown_after=None)
    with pytest.raises(OperationFailed, match="still running after 30 s, and force=False"):
        await vsphere.stop(named(), grace=30, force=False)
    assert (await vsphere.stop(named(), grace="2m")).power == "off"
    assert [(r.operation, r.at) for r in vcenter.writes] == [
        ("ShutdownGuest", 100),
        ("ShutdownGuest", 130),
        ("PowerOffVM_Task", 250),
    ]


async def test_without_tools_there_is_nobody_to_wait_for(vcenter, vsphere):
    inside = machine(vcenter, vcenter.add_vm("web", power="on"))
    inside.patch("guest", toolsVersionStatus2="guestToolsNotInstalled")
    with pytest.raises(OperationFailed, match="Tools is not installed"):
        await vsphere.stop(named(), force=False)
    assert ((await vsphere.stop(named())).power, now()) == ("off", pytest.approx(2.1))


async def test_a_guest_that_is_on_its_way_down_keeps_its_grace(vcenter, vsphere, boot):
    await boot(shutdown_after=60)
    inside = machine(vcenter, vcenter.vms()[0])
    vcenter.inject(Fault.hang(acts=True), when=of("ShutdownGuest"))
    vcenter.script_guest(shutdown_after=120)
    asyncio.get_running_loop().call_later(5, lambda: inside.patch("guest", guestState="notRunning"))
    assert (await vsphere.stop(named())).power == "off"
    assert [(r.operation, r.error) for r in vcenter.writes] == [
        ("ShutdownGuest", None),
        ("ShutdownGuest", "ToolsUnavailable"),
    ]


@pytest.mark.parametrize("lost", ["nothing", "ShutdownGuest", "PowerOnVM_Task"])
async def test_a_restart_happens_once(vcenter, vsphere, boot, lost):
    await boot()
    vcenter.inject(Fault.drop_after(), when=of(lost))
    assert (await vsphere.restart(named(), wait_for="address")).address
    assert len(vcenter.vms()[0].power_ons) == 2
    assert "PowerOffVM_Task" not in operations(vcenter.writes)


async def test_no_grace_cuts_the_power(vcenter, vsphere, boot):
    await boot()
    await vsphere.restart(named(), grace=0)
    assert operations(vcenter.writes) == ["PowerOffVM_Task", "PowerOnVM_Task"]


async def test_bad_calls_change_nothing(vcenter, vsphere):
    with pytest.raises(TimeoutError):
        await vsphere.ensure(web(vm_group="zone-a"), timeout=10)
    await asyncio.sleep(60)
    with no_writes(vcenter):
        for call, error, message in [
            (vsphere.start(named()), OperationFailed, "may not be in its zone"),
            (vsphere.stop(named("db")), NotFound, "does not exist"),
            (vsphere.start(Folder(name="web")), InvalidSpec, "takes a VM of its cloud"),
            (vsphere.start(named(), wait_for="ssh"), InvalidSpec, "wait_for"),
            (vsphere.stop(named(), grace="soon"), InvalidSetting, "grace must be"),
            (vsphere.stop(named(), grace=0, force=False), InvalidSetting, "no way to stop"),
        ]:
            with pytest.raises(error, match=message):
                await call
