import asyncio

import pytest

from cloudsync import (
    NeedsReplacement,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.testing import Fault
from cloudsync.vsphere import ClusterModule, VirtualMachine, VmGroup
from tests.support import apart, no_writes, of
from tests.vsphere.support import WEB


async def test_joining_a_group_keeps_its_members(vcenter, vsphere):
    names = [f"vm-{n}" for n in range(12)]
    group = VmGroup(cluster="/dc/host/cluster", name="mine")
    assert [(await vsphere.ensure(group)).created for _ in range(2)] == [True, False]
    for name in names:
        vcenter.add_vm(name)
    vcenter.requests.clear()
    await asyncio.gather(*(vsphere.ensure(VirtualMachine(name=n, vm_group=group)) for n in names))
    assert (sorted(vcenter.vm_group("mine")), len(vcenter.writes)) == (sorted(names), 1)
    with (
        no_writes(vcenter),
        pytest.raises(OperationFailed, match="still holds VM vm-.* and 2 more"),
    ):
        await vsphere.delete(group)
    assert await vsphere.delete(group, cascade=True)
    assert (await vsphere.get(group), len(vcenter.vms())) == (None, 12)


async def test_a_member_that_another_client_overwrote_is_put_back(vcenter, vsphere):
    async with vcenter.client(runtime=apart()) as stranger:
        await asyncio.gather(
            *(
                client.ensure(VirtualMachine(name=vcenter.add_vm(name).name, vm_group="zone-a"))
                for client, name in ((vsphere, "a"), (stranger, "b"))
            )
        )
    assert sorted(vcenter.vm_group("zone-a")) == ["a", "b"]


async def test_a_cluster_modules_life(vcenter, vsphere):
    module = ClusterModule(id=(await vsphere.create_cluster_module()).id)
    vcenter.add_vm("web")
    vm = await vsphere.ensure(VirtualMachine(name="web", cluster_module=module))
    assert (await vsphere.ensure(module)).members == (vm.id,)
    with pytest.raises(OperationFailed, match="cascade=True"):
        await vsphere.delete(module)
    assert await vsphere.delete(module, cascade=True)
    with pytest.raises(NotFound, match="create_cluster_module"):
        await vsphere.ensure(module)


async def test_a_module_whose_reply_is_lost_is_never_made_twice(vcenter, vsphere):
    vcenter.inject(Fault.drop_after(), when=lambda request: request.writes)
    with pytest.raises(OutcomeUnknown, match="the module may be"):
        await vsphere.create_cluster_module()
    assert len(vcenter.writes) == 1
    vcenter.inject(Fault.drop_before(), when=lambda request: request.writes)
    assert (await vsphere.create_cluster_module()).created


async def test_a_group_edit_that_lands_late_undoes_no_later_one(vcenter, vsphere):
    names = [vcenter.add_vm(f"vm-{n}").name for n in range(4)]
    vcenter.inject(Fault.land_late(10), when=of("ReconfigureComputeResource_Task"))
    await asyncio.gather(
        *(vsphere.ensure(VirtualMachine(name=n, vm_group="zone-a")) for n in names)
    )
    await asyncio.sleep(60)
    assert sorted(vcenter.vm_group("zone-a")) == names


async def test_a_vm_is_not_put_in_two_zones_and_a_zone_s_group_is_not_deleted(vcenter, vsphere):
    await vsphere.ensure(WEB.model_copy(update={"vm_group": "zone-a"}))
    with no_writes(vcenter):
        with pytest.raises(NeedsReplacement, match="vm_group is 'zone-a'.*'zone-b'"):
            await vsphere.ensure(WEB.model_copy(update={"vm_group": "zone-b"}))
        with pytest.raises(OperationFailed, match="used by the rule"):
            await vsphere.delete(VmGroup(name="zone-b"), cascade=True)
