"""A result's values are accepted by the matching fields, and a subclass is its kind."""

import pytest
from pyVmomi import vim

from cloudsync import OperationFailed
from cloudsync.testing.vsphere.inventory import Folder as SimulatedFolder
from cloudsync.vsphere import (
    AntiAffinityRule,
    ClusterModule,
    DistributedPortGroup,
    Folder,
    HostGroup,
    ResourcePool,
    Snapshot,
    Tag,
    TagCategory,
    VirtualMachine,
    VmGroup,
    VmHostRule,
)
from tests.support import no_writes
from tests.vsphere.support import operations, stack_of

SPECS = [
    Folder(name="f"),
    ResourcePool(name="p", cpu_shares=7, memory_limit_mb=512),
    DistributedPortGroup(name="g", vlan=5),
    TagCategory(name="env"),
    Tag(category="env", name="prod"),
    Snapshot(vm="a", name="s"),
    VmGroup(name="v"),
    HostGroup(name="h", hosts=["esx-a1"]),
    VmHostRule(name="r", vm_group="v", host_group="h"),
    AntiAffinityRule(name="apart", vms=["a", "b"]),
]


@pytest.mark.parametrize("kind", [type(spec) for spec in SPECS])
async def test_a_spec_made_of_a_results_values_is_that_resource(vcenter, vsphere, kind):
    vcenter.add_vm("a"), vcenter.add_vm("b")
    for spec in SPECS:
        await vsphere.ensure(spec)
    found = [each async for each in vsphere.list(kind, **({"vm": "a"} if kind is Snapshot else {}))]
    assert found
    for result in found:  # With vCenter's own folders and root pool.
        spec = kind(**{f: value for f, value in result if f in kind.model_fields and f != "id"})
        with no_writes(vcenter):
            assert (await vsphere.ensure(spec)).id == result.id
            assert not await vsphere.diff(spec)


async def test_a_vms_result_gives_back_its_cluster_and_settings(vcenter, vsphere):
    given = {"cpus": 4, "cores_per_socket": 2, "cpu_hot_add": True, "memory_hot_add": False}
    vm = await vsphere.ensure(VirtualMachine(name="a", template="ubuntu", power="off", **given))
    (listed,) = [each async for each in vsphere.list(VirtualMachine)]
    for result in (vm, listed):
        assert {name: getattr(result, name) for name in given} == given
        assert result.cluster == vcenter._vcenter.cluster.id
    assert not await vsphere.diff(VirtualMachine(name="a", cluster=vm.cluster))


async def test_a_results_ids_serve_as_filters_and_parents(vsphere):
    category = await vsphere.ensure(TagCategory(name="env"))
    tag = await vsphere.ensure(Tag(category=category.id, name="prod"))
    group = await vsphere.ensure(DistributedPortGroup(name="g"))
    module = await vsphere.create_cluster_module()
    for result, listed in [
        (tag, vsphere.list(Tag, category=tag.category)),
        (group, vsphere.list(DistributedPortGroup, switch=group.switch)),
        (module, vsphere.list(ClusterModule, cluster=module.cluster)),
    ]:
        assert [each.id async for each in listed] == [result.id]
    assert (await vsphere.ensure(ResourcePool(name="p", cpu_shares=0))).cpu_shares == 0


def own(kind):
    return type(f"Our{kind.__name__}", (kind,), {})


async def test_a_stack_orders_subclasses_as_it_does_their_kinds(vcenter, vsphere):
    specs = [
        own(Snapshot)(vm="web", name="s"),
        own(VirtualMachine)(name="web", template="ubuntu", folder="f", tags=["prod"], power="off"),
        own(VmHostRule)(name="r", vm_group="v", host_group="h"),
        own(Tag)(category="env", name="prod"),
        *(own(Folder)(name="f"), own(TagCategory)(name="env")),
        *(own(VmGroup)(name="v"), own(HostGroup)(name="h", hosts=["esx-a1"])),
    ]
    stack = stack_of(vsphere, *specs)
    await stack.apply()
    ((folder, snapshots),) = [(vm.folder, vm.snapshots) for vm in vcenter.vms()]
    assert (folder, snapshots) == ("/dc/vm/f", ("s",))
    await stack.destroy()
    assert vcenter.vms() == []
    assert vcenter._rest.tags._records == {"category": {}, "tag": {}}


@pytest.mark.parametrize("name", ["stores", "pod"])
async def test_a_datastore_cluster_is_not_deleted_as_a_folder(vcenter, vsphere, name):
    folder = await vsphere.ensure(Folder(parent="/dc/datastore", name="stores"))
    pod = SimulatedFolder(vcenter._world.objects[folder.id], "pod", [vim.Datastore])
    pod.ref = vim.StoragePod(pod.id)  # To vCenter, a kind of folder.
    spec = Folder(parent=folder.name if name == "pod" else "/dc/datastore", name=name)
    with pytest.raises(OperationFailed, match="datastore cluster|StoragePod pod"):
        await vsphere.delete(spec, cascade=True)
    assert "Destroy_Task" not in operations(vcenter.writes)
