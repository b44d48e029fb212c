"""A delete takes nothing along that the caller did not mean."""

import asyncio
import json

import pytest
from pyVmomi import vim

from cloudsync import NotFound, OperationFailed
from cloudsync.testing import Fault
from cloudsync.testing.vsphere.objects import replace
from cloudsync.testing.vsphere.pools import Pool
from cloudsync.vsphere import DistributedPortGroup, Folder, ResourcePool, Tag, TagCategory, VmGroup
from tests.stack.support import stack_of, statuses
from tests.support import after, no_writes, now, of, sent
from tests.vsphere.support import WEB, at, crash, just_before, named, web


def inside(vcenter, id):
    """The simulator's own object, for states that none of its methods can bring about."""
    return vcenter._world.objects[id]


async def test_a_vapp_is_not_deleted_as_a_pool(vcenter, vsphere):
    cluster = vcenter._vcenter.cluster
    app = Pool(cluster, cluster.pool, "shop")
    app.ref = vim.VirtualApp(app.id)
    await vsphere.ensure(web(pool="shop", power="off"))
    for spec in (ResourcePool(name="shop"), ResourcePool(id=app.id)):
        with no_writes(vcenter), pytest.raises(OperationFailed, match="it is a vApp"):
            await vsphere.delete(spec, cascade=True)


async def test_a_cascade_spares_a_vm_that_is_moved_out_meanwhile(vcenter, vsphere):
    folder = await vsphere.ensure(Folder(name="old"))
    await vsphere.ensure(web(folder=folder, power="off"))
    saved = inside(vcenter, (await vsphere.ensure(web(name="db", folder=folder, power="off"))).id)

    def move_out():
        home = saved.parent.parent
        home.children["db"], saved.parent = saved.parent.children.pop("db"), home
        saved.assign("parent", home.ref)

    just_before(vcenter, "Destroy_Task", move_out)
    assert await vsphere.delete(folder, cascade=True)
    assert [vm.name for vm in vcenter.vms()] == ["db"]


async def test_a_first_class_disk_in_a_strangers_vms_directory_is_detached(vcenter, vsphere):
    vcenter.add_vm("node")
    device = vim.vm.device
    volume = device.VirtualDisk(
        key=-1,
        controllerKey=1000,
        unitNumber=1,
        backing=device.VirtualDisk.FlatVer2BackingInfo(fileName="[datastore] node/pvc.vmdk"),
        vDiskId=vim.vslm.ID(id="volume"),
    )
    add = vim.vm.ConfigSpec(deviceChange=[device.VirtualDeviceSpec(operation="add", device=volume)])
    await vsphere.call(named("node"), "ReconfigVM_Task", spec=add)
    await vsphere.delete(named("node"), adopt=True)
    (change,) = sent(vcenter, "ReconfigVM_Task")[-1].arguments["spec"].deviceChange
    assert (change.operation, change.device.vDiskId.id) == ("remove", "volume")


@pytest.mark.parametrize("by_id", [False, True])
async def test_no_tag_is_made_in_a_category_that_is_being_deleted(vcenter, vsphere, by_id):
    category = await vsphere.ensure(TagCategory(name="env"))
    vcenter.inject(Fault.land_late(5), when=lambda request: request.writes)
    tag = Tag(category=category if by_id else "env", name="prod")
    deleted, made = await asyncio.gather(
        vsphere.delete(category), after(1, vsphere.ensure(tag)), return_exceptions=True
    )
    assert (deleted, type(made)) == (True, NotFound)


async def test_a_port_group_that_only_vcenter_knows_to_be_used_is_kept(vcenter, vsphere):
    stack = stack_of(vsphere, DistributedPortGroup(name="net"))
    await stack.apply()
    vcenter.fail_next_task("Destroy_Task", vim.fault.ResourceInUse(msg="Port 7 has vmk1."))
    assert "vmk1" in (await stack.destroy()).kept[0].reason


async def test_an_absent_vm_is_absent_whatever_became_of_its_template(vsphere):
    assert not await vsphere.delete(web(template="images/ubuntu"))


async def test_a_clone_that_ends_while_a_delete_looks_for_it_is_deleted(vcenter, vsphere):
    await crash(vcenter, [WEB], after=of("CloneVM_Task"))
    vcenter.requests.clear()

    def after_the_look(request):
        return request.operation != "FindChild" and sent(vcenter, "FindChild") and now() < 50

    vcenter.inject(Fault.reply(503), when=after_the_look, times=None)
    assert await vsphere.delete(WEB)


@pytest.mark.parametrize("verb", ["apply", "destroy"])
async def test_a_vm_that_is_listed_while_it_is_cloned_is_waited_for(vcenter, vsphere, verb):
    await crash(vcenter, [WEB], after=of("CloneVM_Task"))
    await asyncio.sleep(1)
    shell = inside(vcenter, vcenter.add_vm("web").id)
    shell.patch("config", hardware=replace(shell["config"].hardware, device=[]))
    at(44, shell.remove)
    result = await getattr(stack_of(vsphere, WEB), verb)()
    assert statuses(result) == {"web": "changed" if verb == "apply" else "deleted"}
    assert len(sent(vcenter, "CloneVM_Task")) == 1


async def test_only_a_vm_that_is_known_to_be_gone_does_not_hold_its_tag(vcenter, vsphere):
    await vsphere.ensure(TagCategory(name="env"))
    tag = await vsphere.ensure(Tag(category="env", name="prod"))

    def listed(id):
        body = json.dumps({"value": [{"type": "VirtualMachine", "id": id}]})
        vcenter.inject(Fault.reply(200, body), when=lambda r: "attached-objects" in r.operation)

    listed("vm-999:another-vcenter")
    with pytest.raises(OperationFailed, match="vm-999:another-vcenter"):
        await vsphere.delete(tag)
    listed("vm-999")
    assert await vsphere.delete(tag)


async def test_a_group_that_a_crashed_run_is_still_adding_is_deleted(vcenter, vsphere):
    vcenter.set_task_duration(edit := "ReconfigureComputeResource_Task", 60)
    await crash(vcenter, [VmGroup(name="rack")], after=of(edit))
    assert await vsphere.delete(VmGroup(name="rack"))
