import asyncio

import pytest
from pyVmomi import vim

from cloudsync import (
    AlreadyExists,
    DeadlineExceeded,
    InvalidSetting,
    InvalidSpec,
    NotFound,
    OperationFailed,
)
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.vsphere import VirtualMachine
from tests.support import apart, no_writes, now, of, sent
from tests.vsphere.support import WEB


async def test_a_vms_life(vcenter, vsphere):
    assert await vsphere.get(WEB) is None
    vm = await vsphere.ensure(WEB)
    assert (vm.created, vm.power, vm.raw.obj._moId) == (True, "on", vm.id)
    assert await vsphere.get(VirtualMachine(id=vm.id)) == vm.model_copy(
        update={"created": False, "changes": ()}
    )
    off = await vsphere.ensure(VirtualMachine(name="web", folder="/dc/vm", power="off"))
    assert ([str(change) for change in off.changes], off.addresses) == (
        ["power: 'on' -> 'off'"],
        (),
    )
    with no_writes(vcenter):  # Its create is finished, so the default no longer applies.
        assert (await vsphere.ensure(WEB)).power == "off"
    assert (await vsphere.ensure(VirtualMachine(id=vm.id, power="on"))).address
    assert [await vsphere.delete(WEB), await vsphere.delete(WEB), vcenter.vms()] == [
        True,
        False,
        [],
    ]


async def test_raw_has_what_was_read_and_what_the_watcher_saw_since(vsphere):
    notes = "a <b> & \u00e9\r\nc"
    made = await vsphere.ensure(WEB.model_copy(update={"annotation": notes}))
    [listed] = [vm async for vm in vsphere.list(VirtualMachine) if vm.id == made.id]
    for vm in made, listed, await vsphere.get(made):
        raw = {each.name: each.val for each in vm.raw.propSet}
        assert raw["config.annotation"] == vm.annotation
        assert vm.address in raw["guest.net"][0].ipAddress
        cards = [each for each in raw["config.hardware.device"] if hasattr(each, "macAddress")]
        assert [card.macAddress for card in cards] == [nic.mac for nic in vm.nics] != []


async def test_a_spec_without_a_template_never_finishes_a_create(vcenter, vsphere):
    with pytest.raises(DeadlineExceeded):
        await vsphere.ensure(WEB, timeout=10)
    assert (await vsphere.ensure(VirtualMachine(name="web", vm_group="zone-a"))).power == "off"
    with no_writes(vcenter), pytest.raises(OperationFailed, match="may not be in its zone"):
        await vsphere.ensure(VirtualMachine(name="web", power="on"))


async def test_a_strangers_vm_is_used_only_on_request(vcenter, vsphere):
    ours = await vsphere.ensure(WEB.model_copy(update={"name": "ours", "power": "off"}))
    vcenter.add_vm("web", extra_config=vcenter.vms()[0].extra_config)  # A clone copies the mark.
    with no_writes(vcenter):
        with pytest.raises(AlreadyExists, match="adopt=True"):
            await vsphere.ensure(WEB)
        with pytest.raises(AlreadyExists, match="adopt=True"):
            await vsphere.delete(WEB)
        with pytest.raises(OperationFailed, match="ubuntu is a template"):
            await vsphere.delete(VirtualMachine(name="ubuntu"))
        adopted = await vsphere.ensure(WEB, adopt=True)
    assert (adopted.created, adopted.power, adopted.id != ours.id) == (False, "off", True)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"template": None}, InvalidSpec, "needs template="),
        ({"template": "debian"}, NotFound, "no template 'debian'"),
        ({"template": "dc/vm/ubuntu"}, InvalidSpec, "a path starts with '/'"),
        ({"template": "/dc/vm"}, InvalidSpec, "is a Folder, not a template"),
        ({"template": VirtualMachine(name="gone")}, NotFound, "VM gone, does not exist"),
        ({"folder": "/dc/vm/nowhere"}, NotFound, "no folder '/dc/vm/nowhere'"),
        ({"cluster": "other"}, NotFound, "no cluster 'other'"),
    ],
)
async def test_a_bad_reference_is_named_at_once(vcenter, vsphere, fields, error, message):
    with no_writes(vcenter), pytest.raises(error, match=message):
        await vsphere.ensure(WEB.model_copy(update=fields))
    assert now() == 0


async def test_names_stay_text(vcenter, vsphere):
    vcenter.add_vm("v910 10.33.156.0/24", template=True)
    spec = VirtualMachine(name="100%2f <a> & \\b/c", template="v910 10.33.156.0/24", power="off")
    assert (await vsphere.ensure(spec)).name == vcenter.vms()[0].name == spec.name
    with no_writes(vcenter):
        await vsphere.ensure(spec)


@pytest.mark.parametrize("lost", [False, True])
async def test_a_rerun_from_a_new_process_adopts_a_running_clone(vcenter, lost):
    vcenter.set_task_duration("CloneVM_Task", 48 * 60)
    vcenter.inject(Fault.drop_after(), when=of("CloneVM_Task"), times=int(lost))
    async with vcenter.client(runtime=apart()) as first:
        with pytest.raises(DeadlineExceeded, match=r"task task-\d+"):
            await first.ensure(WEB, timeout="30m")
    async with vcenter.client(runtime=apart()) as second:
        assert (await second.ensure(WEB)).address
    assert len(sent(vcenter, "CloneVM_Task")) == 1


async def test_a_clone_request_that_lands_late_makes_no_second_vm(vcenter, vsphere):
    vcenter.inject(Fault.land_late(10), when=of("CloneVM_Task"))
    await vsphere.ensure(WEB)
    assert [vm.power for vm in vcenter.vms()] == ["on"]


async def test_a_clients_own_clones_do_not_wait_for_each_other(vcenter, vsphere):
    async def later(n):
        await asyncio.sleep(n)
        await vsphere.ensure(VirtualMachine(name=f"vm-{n}", template="ubuntu", power="off"))

    await asyncio.gather(*map(later, range(5)))
    assert [request.at for request in vcenter.writes] == [0, 1, 2, 3, 4]
    assert len(sent(vcenter, "CreatePropertyCollector")) == 1


@pytest.mark.parametrize("trouble", ["expire_sessions", "restart"])
@pytest.mark.parametrize("at", [20, 46, 49, 80])
async def test_waits_survive_the_loss_of_the_session(vcenter, vsphere, trouble, at):
    options = {"downtime": 100} if trouble == "restart" else {}
    asyncio.get_running_loop().call_later(at, lambda: getattr(vcenter, trouble)(**options))
    assert (await vsphere.ensure(WEB)).address == "10.164.93.152"
    assert [len(vm.power_ons) for vm in vcenter.vms()] == [1]


async def test_pages_and_truncated_updates_are_followed():
    async with VSphereSimulator(page_size=2) as vcenter, vcenter.client() as vsphere:
        specs = [VirtualMachine(name=f"vm-{n}", template="ubuntu") for n in range(6)]
        assert len({vm.address for vm in await asyncio.gather(*map(vsphere.ensure, specs))}) == 6
        assert sent(vcenter, "ContinueRetrievePropertiesEx")


async def test_a_fatal_fault_keeps_its_name_and_task(vcenter, vsphere):
    vcenter.fail_next_task("PowerOnVM_Task", vim.fault.InsufficientResourcesFault(msg="No room."))
    with pytest.raises(
        OperationFailed, match=r"No room\. \[InsufficientResourcesFault, .* task-"
    ) as caught:
        await vsphere.ensure(WEB)
    assert caught.value.resource_id == vcenter.vms()[0].id
    assert (await vsphere.ensure(WEB)).power == "on"


async def test_clients_that_share_no_locks_take_turns_on_one_vm(vcenter, vsphere):
    vcenter.add_vm("web")
    on = VirtualMachine(name="web", power="on", wait_for="power")
    async with vcenter.client(runtime=apart()) as stranger:
        results = await asyncio.gather(vsphere.ensure(on), stranger.ensure(on))
    assert [vm.power for vm in results] == ["on", "on"]
    assert len(vcenter.vms()[0].power_ons) == 1


async def test_the_address_wait_holds_no_lock_and_ends_if_the_vm_goes(vcenter, vsphere):
    vcenter.script_guest(address_after=None)
    waiting = asyncio.create_task(vsphere.ensure(WEB))
    await asyncio.sleep(100)
    assert await vsphere.delete(WEB, timeout=10)
    with pytest.raises(OperationFailed, match="off again while waiting for a routable address"):
        await waiting


@pytest.mark.parametrize(
    ("script", "address"),
    [
        ({"docker_bridge": True}, "10.164.93.152"),
        ({"link_local_first": True}, "10.164.93.152"),
        ({"address": "172.18.5.20/24"}, "172.18.5.20"),
    ],
)
@pytest.mark.parametrize("wait_for", ["address", "routable"])
async def test_only_a_real_nics_real_address_counts(vcenter, vsphere, script, address, wait_for):
    vcenter.script_guest(**script)
    assert (await vsphere.ensure(WEB.model_copy(update={"wait_for": wait_for}))).addresses == (
        address,
    )


async def test_a_delete_waits_for_a_clone_that_cannot_be_seen_yet(vcenter, vsphere):
    async with vcenter.client(runtime=apart()) as crashed:
        with pytest.raises(DeadlineExceeded):
            await crashed.ensure(WEB, timeout=10)
    assert await vsphere.delete(WEB)
    await asyncio.sleep(600)
    assert vcenter.vms() == []


async def test_a_misspelt_datacenter_is_not_an_absent_vm(vcenter):
    async with vcenter.client(datacenter="typo") as vsphere:
        with pytest.raises(InvalidSetting, match="no datacenter 'typo'"):
            await vsphere.delete(WEB)


@pytest.mark.parametrize("file", ["[datastore] fcd/volume.vmdk", "[datastore] web/added.vmdk"])
async def test_a_disk_that_was_attached_later_is_detached_before_a_delete(vcenter, vsphere, file):
    vm = await vsphere.ensure(WEB)
    backing = vim.vm.device.VirtualDisk.FlatVer2BackingInfo(fileName=file, diskMode="persistent")
    disk = vim.vm.device.VirtualDisk(key=-1, controllerKey=1000, unitNumber=1, backing=backing)
    add = vim.vm.ConfigSpec(
        deviceChange=[vim.vm.device.VirtualDeviceSpec(operation="add", device=disk)]
    )
    await vsphere.call(vm, "ReconfigVM_Task", spec=add)
    vcenter.requests.clear()
    await vsphere.delete(vm)
    _, detach, destroy = vcenter.writes
    ((operation, keep, device),) = [
        (change.operation, change.fileOperation, change.device)
        for change in detach.arguments["spec"].deviceChange
    ]
    assert (operation, keep, device.backing.fileName) == ("remove", None, file)
    assert destroy.operation == "Destroy_Task"
