"""An id from a result finds its object, and a bare name is looked up where the resource is."""

import copy

import pytest

from cloudsync import InvalidSpec, NotFound
from cloudsync.vsphere import (
    AntiAffinityRule,
    Disk,
    DistributedPortGroup,
    Folder,
    Nic,
    ResourcePool,
    Snapshot,
    VirtualMachine,
)
from tests.support import no_writes
from tests.vsphere.support import named, web


@pytest.fixture
def far(vcenter):
    """A second datacenter, `far`, in which everything has the same name as in `dc`."""
    near = vcenter._vcenter.root.children["dc"]
    near.rename("near")
    other = copy.copy(vcenter._vcenter)
    other._build_datacenter()
    other.root.children["dc"].rename("far")
    near.rename("dc")
    return other


@pytest.mark.parametrize("folder", [None, Folder(name="shop")], ids=["default", "own"])
async def test_a_results_name_and_folder_are_that_vm(vcenter, vsphere, folder):
    if folder:
        await vsphere.ensure(folder)
    vm = await vsphere.ensure(web(folder=folder, wait_for="power"))
    spec = VirtualMachine(name=vm.name, folder=vm.folder, pool=vm.pool)
    with no_writes(vcenter):
        assert (await vsphere.get(spec)).id == (await vsphere.ensure(spec)).id == vm.id
    assert await vsphere.delete(spec)
    assert vcenter.vms() == []


async def test_one_vms_name_that_is_anothers_id_is_refused(vcenter, vsphere):
    id = vcenter.add_vm("db").id
    vcenter.add_vm(id)
    with no_writes(vcenter), pytest.raises(InvalidSpec, match=rf"any of .*db \({id}\)"):
        await vsphere.ensure(Snapshot(vm=id, name="s"))
    await vsphere.ensure(Snapshot(vm=f"/dc/vm/{id}", name="s"))
    assert [vm.snapshots for vm in vcenter.vms()] == [(), ("s",)]


async def test_nothing_is_made_directly_in_a_datacenter_or_cluster(vcenter, vsphere):
    ((home,), (root,)) = [
        [each async for each in vsphere.list(kind, name=name)]
        for kind, name in ((Folder, "vm"), (ResourcePool, "Resources"))
    ]
    for kind, found in ((Folder, home), (ResourcePool, root)):
        assert (await vsphere.get(kind(parent=found.parent, name=found.name))).id == found.id
        with no_writes(vcenter), pytest.raises(InvalidSpec, match="holds only vCenter's own"):
            await vsphere.ensure(kind(parent=found.parent, name="new"))


@pytest.mark.parametrize("datacenter", ["dc", None])
async def test_a_vms_bare_names_are_those_of_its_datacenter(vcenter, far, datacenter):
    network, store = far.add_network("back"), far.add_datastore("fast")
    vcenter.add_network("back")
    vcenter.add_datastore("fast")
    spec = web(
        folder="/far/vm",
        cluster="cluster",
        pool="Resources",
        host="esx-a1",
        datastore="fast",
        vm_group="zone-a",
        disks=[Disk(target="scsi0:1", size_gb=1, datastore="fast")],
        power="off",
    )
    async with vcenter.client(datacenter=datacenter) as vsphere:
        vm = await vsphere.ensure(spec)
        await vsphere.ensure(VirtualMachine(id=vm.id, nics=[Nic(slot=1, network="back")]))
        assert (await vsphere.get(named(folder=vm.folder))).id == vm.id
    clone = vcenter.writes[0]
    where = clone.arguments["spec"].location
    assert (clone.target, where.pool, where.host, where.datastore) == (
        far.root.at("far/vm/ubuntu").id,
        far.cluster.pool.ref,
        far.cluster.hosts[0].ref,
        store.ref,
    )
    *_, disk, nic = vcenter._world.objects[vm.id]["config"].hardware.device
    assert (disk.backing.datastore, nic.backing.network) == (store.ref, network.ref)
    assert far.cluster.members("vm")["zone-a"] == [vm.id]


async def test_only_a_template_is_also_looked_for_in_the_clients_datacenter(vcenter, far):
    vcenter.add_vm("gold", template=True)
    vcenter.add_network("back")
    spec = web(folder="/far/vm", template="gold", power="off")
    async with vcenter.client(datacenter="dc") as vsphere:
        with no_writes(vcenter), pytest.raises(NotFound, match="no network 'back'"):
            await vsphere.ensure(spec.model_copy(update={"nics": [Nic(network="back")]}))
        await vsphere.ensure(spec)
    assert [vm.folder for vm in vcenter.vms()] == ["/far/vm"]


async def test_rules_and_listings_stay_in_the_datacenter_that_they_name(vcenter, far):
    async with vcenter.client(datacenter="dc") as vsphere:
        theirs = []
        for name in "ab":
            vcenter.add_vm(name)
            theirs.append((await vsphere.ensure(web(name=name, folder="/far/vm", power="off"))).id)
        cluster, switch = "/far/host/cluster", "/far/network/switch"
        await vsphere.ensure(AntiAffinityRule(cluster=cluster, name="apart", vms=["a", "b"]))
        assert [vm._moId for vm in far.cluster["configurationEx"].rule[-1].vm] == theirs
        for filters in ({"cluster": cluster}, {"folder": "/far/vm", "cluster": "cluster"}):
            assert {vm.id async for vm in vsphere.list(VirtualMachine, **filters)} == set(theirs)
        group = await vsphere.ensure(DistributedPortGroup(switch=switch, name="g"))
        listed = vsphere.list(DistributedPortGroup, switch=switch)
        assert [each.id async for each in listed] == [group.id]
