"""Each of vCenter's faults, whether it comes as a reply or as a task's error."""

import asyncio
from functools import partial

import pytest
from pyVmomi import vim, vmodl

from cloudsync import AlreadyExists, AuthenticationFailed, NotFound, OperationFailed
from cloudsync.testing import Fault
from cloudsync.vsphere import VirtualMachine
from tests.support import after, apart, now, of, sent
from tests.vsphere.support import WEB, at, just_before, named, refusal, web

either_way = pytest.mark.parametrize("at_once", [False, True], ids=["in a task", "in a reply"])


def by_name(fault):
    return fault._wsdlName


async def test_a_write_on_an_expired_session_is_sent_again_without_the_old_cookie(vcenter, vsphere):
    vcenter.add_vm("web")
    just_before(vcenter, "PowerOnVM_Task", vcenter.expire_sessions)
    assert (await vsphere.start(named())).power == "on"
    assert [r.error for r in vcenter.writes] == ["NotAuthenticated", None]
    assert [r.error for r in sent(vcenter, "Login")] == [None, None]


async def test_after_forty_idle_minutes_fifty_lookups_share_one_login(vcenter, vsphere):
    await vsphere.ensure(web(power="off"))
    await asyncio.sleep(40 * 60)
    specs = [web(name=f"vm-{n}", power="off") for n in range(50)]
    assert all(vm.created for vm in await asyncio.gather(*map(vsphere.ensure, specs)))
    assert len(sent(vcenter, "Login")) == 2


async def test_a_wrong_password_is_tried_once_for_all_callers(vcenter):
    async with vcenter.client(password="wrong") as vsphere:
        calls = (vsphere.get(VirtualMachine(id=f"vm-{n}")) for n in range(250))
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {AuthenticationFailed}
    assert len(sent(vcenter, "Login")) == 1


@either_way
@pytest.mark.parametrize(
    "fault",
    [
        vim.fault.NoPermission(privilegeId="VirtualMachine.Interact.PowerOn"),
        vim.fault.InsufficientResourcesFault(),
        vim.fault.FileNotFound(file="web.vmdk"),
        vim.fault.VmConfigFault(),
        vim.fault.CustomizationFault(),
        vmodl.fault.InvalidArgument(),
        vmodl.fault.NotSupported(),
        vmodl.fault.RequestCanceled(),
    ],
    ids=by_name,
)
async def test_a_fatal_fault_is_raised_after_one_try(vcenter, vsphere, fault, at_once):
    vcenter.add_vm("web")
    vcenter.fail_next_task("PowerOnVM_Task", fault, at_once=at_once)
    with pytest.raises(OperationFailed) as caught:
        await vsphere.start(named())
    assert (caught.value.code, len(vcenter.writes)) == (fault._wsdlName, 1)
    assert len(sent(vcenter, "Login")) == 1


@either_way
@pytest.mark.parametrize(
    "fault",
    [
        vim.fault.InvalidState(),
        vmodl.fault.HostCommunication(),
        vmodl.fault.HostNotConnected(),
        vim.fault.TaskInProgress(task=vim.Task("task-that-cannot-be-read")),
    ],
    ids=by_name,
)
async def test_a_passing_fault_is_retried_after_a_pause(vcenter, vsphere, fault, at_once):
    vcenter.add_vm("web")
    vcenter.fail_next_task("PowerOnVM_Task", fault, at_once=at_once)
    assert (await vsphere.start(named())).power == "on"
    first, second = vcenter.writes
    assert second.at - first.at >= 0.25 + (0 if at_once else 3.1)


async def test_an_invalid_state_that_lasts_is_fatal_after_a_minute(vcenter, vsphere):
    vcenter.add_vm("web")
    vcenter.inject(refusal(vim.fault.InvalidState()), when=of("PowerOnVM_Task"), times=None)
    with pytest.raises(OperationFailed, match="InvalidState"):
        await vsphere.start(named())
    assert now() == pytest.approx(60, abs=0.01)
    assert len(vcenter.writes) < 12


async def test_a_wrong_power_state_is_success_if_the_goal_holds_and_else_fatal(vcenter, vsphere):
    machine = vcenter._world.objects[vcenter.add_vm("web").id]
    just_before(vcenter, "PowerOnVM_Task", lambda: machine.start(*machine.place(None)))
    assert (await vsphere.start(named())).power == "on"
    assert len(vcenter.writes) == len(machine.record().power_ons) == 1
    fault = vim.fault.InvalidPowerState(existingState="suspended")
    vcenter.inject(refusal(fault), when=of("PowerOffVM_Task"), times=None)
    with pytest.raises(OperationFailed, match="InvalidPowerState"):
        await vsphere.stop(named(), grace=0)


async def test_two_reconfigures_of_one_vm_take_turns_and_another_vm_s_does_not(vcenter, vsphere):
    ids = [vcenter.add_vm(name).id for name in ("web", "db")]
    specs = named(cpus=4), named(memory_mb=512), named("db", cpus=8)
    await asyncio.gather(*map(vsphere.ensure, specs))
    assert sorted((r.at, r.target) for r in vcenter.writes) == [
        (0, ids[0]),
        (0, ids[1]),
        (pytest.approx(2.1), ids[0]),
    ]
    assert [(vm.cpus, vm.memory_mb) for vm in vcenter.vms()] == [(4, 512), (8, 4096)]


async def test_a_task_in_progress_is_waited_for_and_not_hammered(vcenter, vsphere):
    vcenter.add_vm("web")
    vcenter.set_task_duration("ReconfigVM_Task", 600)
    async with vcenter.client(runtime=apart()) as stranger:
        await asyncio.gather(vsphere.ensure(named(cpus=4)), stranger.ensure(named(memory_mb=512)))
    assert [(vm.cpus, vm.memory_mb) for vm in vcenter.vms()] == [(4, 512)]
    assert [round(request.at) for request in vcenter.writes] == [0, 0, 600]


async def test_a_stale_change_version_is_answered_with_a_new_read(vcenter, vsphere):
    """The stranger's reconfigure lands between our read and our write."""
    machine = vcenter._world.objects[vcenter.add_vm("web").id]
    theirs = [vim.option.OptionValue(key="cloudsync.added_disks", value="scsi0:2")]
    interfere = partial(machine.patch, "config", changeVersion="theirs", extraConfig=theirs)
    just_before(vcenter, "ReconfigVM_Task", interfere)
    await vsphere.ensure(named(disks=[{"target": "scsi0:1", "size_gb": 1}]))
    assert [r.arguments["spec"].changeVersion == "theirs" for r in vcenter.writes] == [False, True]
    assert vcenter.vms()[0].extra_config["cloudsync.added_disks"] == "scsi0:2,scsi0:1"


async def test_a_duplicate_name_is_adopted_if_it_is_ours(vcenter, vsphere):
    async with vcenter.client(runtime=apart()) as twin:
        ours, theirs = await asyncio.gather(vsphere.ensure(WEB), twin.ensure(WEB))
    assert len(sent(vcenter, "CloneVM_Task")) == 2
    assert [vm.id for vm in vcenter.vms()] == [ours.id] == [theirs.id]


async def test_a_duplicate_name_that_is_a_strangers_is_fatal_and_spared(vcenter, vsphere):
    at(10, vcenter.add_vm, "web")
    with pytest.raises(AlreadyExists, match="adopt=True"):
        await vsphere.ensure(WEB)
    assert ([vm.power for vm in vcenter.vms()], len(vcenter.writes)) == (["off"], 1)


async def test_a_missing_object_is_success_for_a_delete_and_fatal_for_a_change(vcenter, vsphere):
    for name in ("web", "db"):
        at(1, vcenter._world.objects[vcenter.add_vm(name).id].remove)
    deleted, changed = await asyncio.gather(
        vsphere.delete(named(), adopt=True), vsphere.start(named("db")), return_exceptions=True
    )
    assert (isinstance(deleted, bool), type(changed), len(vcenter.writes)) == (True, NotFound, 2)


async def test_a_task_that_vcenter_forgets_is_settled_by_reading_the_vm(vcenter, vsphere):
    vcenter.add_vm("web")
    at(1, vcenter.restart)
    assert (await vsphere.ensure(named(cpus=4))).cpus == 4
    assert len(vcenter.writes) == 1


@pytest.mark.parametrize(
    "mishap",
    [
        *(Fault.reply(status, acts=True) for status in (502, 503, 504)),
        Fault.drop_after(),
        Fault.cut_off(),
        Fault.hang(acts=True),
    ],
    ids=["502", "503", "504", "reset", "cut off", "timeout"],
)
async def test_a_read_is_sent_again_and_a_write_is_looked_for(vcenter, vsphere, mishap):
    await vsphere.get(WEB)
    for method in ("FindChild", "CloneVM_Task", "PowerOnVM_Task"):
        vcenter.inject(mishap, when=of(method))
    assert (await vsphere.ensure(WEB)).address
    assert sum(request.faulted for request in vcenter.requests) == 3
    assert len(sent(vcenter, "CloneVM_Task")) == len(sent(vcenter, "PowerOnVM_Task")) == 1


async def test_a_refusal_to_read_one_vm_does_not_fail_those_read_with_it(vcenter, vsphere):
    secret, public = (vcenter.add_vm(name).id for name in ("secret", "public"))

    def asks_for_the_secret(request):
        specs = (request.arguments or {}).get("specSet", ())
        return any(each.obj._moId == secret for spec in specs for each in spec.objectSet)

    vcenter.inject(refusal(vim.fault.NoPermission()), when=asks_for_the_secret, times=None)
    reads = (vsphere.get(VirtualMachine(id=id)) for id in (secret, public))
    denied, found = await asyncio.gather(*reads, return_exceptions=True)
    assert (denied.code, found.name) == ("NoPermission", "public")


async def test_a_cancelled_callers_task_keeps_its_vm_locked(vcenter, vsphere):
    vcenter.add_vm("web")
    vcenter.set_task_duration("ReconfigVM_Task", 100)
    first = asyncio.create_task(vsphere.ensure(named(cpus=4)))
    at(10, first.cancel)
    second = asyncio.create_task(after(20, vsphere.start(named())))
    await asyncio.sleep(30)
    assert "the lock on VM web" in str(vsphere.runtime.explain())
    assert ((await second).cpus, first.cancelled()) == (4, True)
