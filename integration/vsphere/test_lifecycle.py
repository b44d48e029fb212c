"""Every kind from create to delete, on both simulators, and on a real vCenter if asked.

CLOUDSYNC_VSPHERE_TEMPLATE opts in: see docs/verification.md.
"""

import os
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

import pytest

from cloudsync import (
    REMOVE,
    Exactly,
    NeedsReplacement,
    NeedsRestart,
    OperationFailed,
    Runtime,
    Stack,
)
from cloudsync.events import Writing
from cloudsync.testing import VSphereSimulator
from cloudsync.vsphere import (
    AntiAffinityRule,
    CloudInit,
    ContentLibrary,
    Datastore,
    DatastoreFile,
    Disk,
    DistributedPortGroup,
    Folder,
    HostGroup,
    LibraryItem,
    Nic,
    ResourcePool,
    Snapshot,
    Tag,
    TagCategory,
    VirtualMachine,
    VmGroup,
    VmHostRule,
    VSphere,
)
from integration.vsphere import launcher
from tests.support import use_env
from tests.vsphere import packages
from tests.vsphere.content import ISO, OTHER_ISO

# Taken now, because every test begins by clearing the clouds' variables.
USERS_OWN = dict(os.environ)
REAL = ["live"] if USERS_OWN.get("CLOUDSYNC_VSPHERE_TEMPLATE") else []

pytestmark = [pytest.mark.real_time, pytest.mark.timeout(7200 if REAL else 180)]


@dataclass
class Site:
    """A client, what to build on, and all that a test has made there."""

    client: VSphere
    events: list
    template: str = "ubuntu"
    cluster: str | None = None
    switch: str | None = None
    vcsim: launcher.Vcsim | None = None
    prefix: str = field(default_factory=lambda: f"cs-{uuid.uuid4().hex[:6]}")
    leftovers: AsyncExitStack = field(default_factory=AsyncExitStack)

    def vm(self, name, **fields):
        fields = {"template": self.template, "cluster": self.cluster, "power": "off", **fields}
        return VirtualMachine(name=f"{self.prefix}-{name}", **fields)

    async def create(self, spec):
        """Check that it is foreseen, made, found and listed, and that nothing more is to do."""
        self.leftovers.push_async_callback(self.client.delete, spec, cascade=True, adopt=True)
        assert (await self.client.diff(spec)).creates
        made = await self.client.ensure(spec)
        assert (made.created, made.name) == (True, spec.name)
        await self.assert_settled(spec)
        assert (await self.client.get(made)).id == made.id
        within = {"vm": spec.vm} if isinstance(spec, Snapshot) else {}
        within |= {"datastore": spec.datastore} if isinstance(spec, DatastoreFile) else {}
        listed = self.client.list(type(spec), name=f"{self.prefix}*", **within)
        assert made.id in [each.id async for each in listed]
        return made

    async def change(self, spec, **options):
        foreseen = await self.client.diff(spec)
        changed = await self.client.ensure(spec, **options)
        assert foreseen.changes
        assert {each.field for each in changed.changes} == {each.field for each in foreseen.changes}
        await self.assert_settled(spec)
        return changed

    async def assert_settled(self, spec):
        self.events.clear()
        assert not await self.client.diff(spec)
        assert (await self.client.ensure(spec)).changes == ()
        assert [event for event in self.events if isinstance(event, Writing)] == []

    async def delete(self, result, **options):
        assert await self.client.delete(result, **options)
        assert await self.client.get(result) is None


@asynccontextmanager
async def ours(request, runtime):
    async with VSphereSimulator(time_scale=0.001) as vcenter:
        yield vcenter.client(runtime=runtime), {}
        assert vcenter.vms() == []


@asynccontextmanager
async def vmwares(request, runtime):
    async with launcher.launch(request.getfixturevalue("vcsim_program")) as vcsim:
        await vcsim.add_switch()
        yield vcsim.client(runtime=runtime), {"vcsim": vcsim}


@asynccontextmanager
async def live(request, runtime):
    use_env(request.getfixturevalue("monkeypatch"), USERS_OWN)
    names = "template", "cluster", "switch"
    places = {name: USERS_OWN.get(f"CLOUDSYNC_VSPHERE_{name.upper()}") for name in names}
    yield VSphere.from_env(runtime=runtime), places


@pytest.fixture(params=["ours", "vmwares", *REAL])
async def site(request):
    events = []
    server = {"ours": ours, "vmwares": vmwares, "live": live}[request.param]
    async with server(request, Runtime(on_event=events.append)) as (client, places), client:
        site = Site(client, events, **places)
        async with site.leftovers:
            yield site


async def test_a_stack(site):
    name = f"{site.prefix}-stack"
    folder, pool = Folder(name=name), ResourcePool(name=name, cluster=site.cluster)
    network = DistributedPortGroup(name=name, switch=site.switch, description="Front end")
    tag = Tag(category=TagCategory(name=name), name=name)
    vm = site.vm("stacked", folder=folder, pool=pool, tags=[tag])
    stack, emptied = Stack(name), Stack(name)
    stack.add(site.client, vm, network)
    emptied.add(site.client)
    async with stack.temporary() as result:
        assert [(each.status, each.result.name[:9]) for each in result.outcomes] == [
            ("created", site.prefix)
        ] * 6
        if site.vcsim:  # It leaves a new pool out of the views that the entry's search made.
            await site.vcsim.end_sessions()
        assert not await stack.plan()
        found = {each.spec.id for each in (await emptied.plan()).items}
        assert found == {each.result.id for each in result.outcomes}
    assert [await site.client.get(each.result) for each in result.outcomes] == [None] * 6


async def test_a_vm(site):
    vsphere = site.client
    folder = await site.create(Folder(name=f"{site.prefix} 50% a/b\\c"))
    pool = await site.create(ResourcePool(name=f"{site.prefix}-pool", cluster=site.cluster))
    spec = site.vm(
        "web",
        folder=folder,
        pool=pool,
        cpus=2,
        cores_per_socket=1,
        memory_mb=1024,
        cpu_hot_add=False,
        annotation="<a> & b",
        disks=[Disk(target="scsi0:5", size_gb=1)],
        extra_config={"guestinfo.role": "web", "guestinfo.old": "x"},
        cloud_init=CloudInit(user_data="#cloud-config\n"),
    )
    vm = await site.create(spec)
    assert (vm.folder, vm.pool, vm.cpus, vm.memory_mb) == (folder.id, pool.id, 2, 1024)

    assert (await vsphere.start(vm)).power == "on"
    if site.vcsim:
        await site.vcsim.set_addresses(vm.id, "10.0.0.5/24")
        await site.vcsim.set_gateways(vm.id, "10.0.0.1")
    assert (await vsphere.start(vm, wait_for="routable")).address

    grown = await site.change(
        VirtualMachine(
            id=vm.id,
            disks=[Disk(target="scsi0:5", size_gb=2)],
            extra_config={"guestinfo.role": "db", "guestinfo.old": REMOVE},
        )
    )
    assert {disk.target: disk.size_gb for disk in grown.disks}["scsi0:5"] == 2
    with pytest.raises(NeedsRestart, match="cpus"):
        await vsphere.ensure(VirtualMachine(id=vm.id, cpus=1))
    smaller = await site.change(VirtualMachine(id=vm.id, cpus=1), allow_restart=True)
    assert (smaller.cpus, smaller.power, smaller.annotation) == (1, "on", "<a> & b")

    assert (await vsphere.restart(vm)).power == "on"
    assert (await vsphere.stop(vm)).power == "off"
    await vsphere.call(vm, "Rename_Task", newName=f"{site.prefix}-new")
    assert await vsphere.read(vm, "name") == {"name": f"{site.prefix}-new"}
    with pytest.raises(OperationFailed, match=f"holds VirtualMachine {site.prefix}-new"):
        await vsphere.delete(folder)
    await site.delete(folder, cascade=True)
    assert await vsphere.get(vm) is None
    await site.delete(pool)


async def test_snapshots_templates_and_linked_clones(site):
    base = await site.create(site.vm("base"))
    name = f"{site.prefix} 1/2 50% %2f"
    first = await site.create(Snapshot(vm=base, name=name, description="first"))
    assert first.description == "first"
    await site.client.revert(first)
    assert (await site.client.get(first)).is_current
    assert (await site.change(VirtualMachine(id=base.id, is_template=True))).is_template
    linked = await site.create(site.vm("linked", template=base, linked_clone=True))
    await site.delete(linked)
    assert not (await site.change(VirtualMachine(id=base.id, is_template=False))).is_template
    await site.delete(first)
    await site.delete(base)


async def test_a_resource_pool(site):
    spec = ResourcePool(name=f"{site.prefix}-pool", cluster=site.cluster, cpu_limit_mhz=4000)
    pool = await site.create(spec)
    # Not `create`: vcsim leaves a new child pool out of the views that already exist.
    child = await site.client.ensure(ResourcePool(name=f"{site.prefix}-child", parent=pool))
    changed = await site.change(ResourcePool(id=pool.id, memory_shares=1234))
    assert (changed.cpu_limit_mhz, changed.memory_shares, child.parent) == (4000, 1234, pool.id)
    assert (await site.change(ResourcePool(id=pool.id, cpu_limit_mhz=REMOVE))).cpu_limit_mhz is None
    await site.delete(child)
    await site.delete(pool)


async def test_a_port_group_and_a_nic_on_it(site):
    name = f"{site.prefix} 10.33.156.0/24"
    group = await site.create(
        DistributedPortGroup(name=name, switch=site.switch, vlan=910, description="kept")
    )
    changed = await site.change(DistributedPortGroup(id=group.id, vlan=911))
    assert (changed.vlan, changed.description) == (911, "kept")
    vm = await site.create(site.vm("web", nics=[Nic(slot=5, network=name)]))
    assert (vm.nics[-1].slot, vm.nics[-1].network) == (5, name)
    vm = await site.change(VirtualMachine(id=vm.id, nics=Exactly([Nic(slot=0)])))
    assert [nic.slot for nic in vm.nics] == [0]
    await site.delete(vm)
    await site.delete(group)


async def test_tags(site):
    category = await site.create(TagCategory(name=site.prefix, object_types=["VirtualMachine"]))
    red, blue = [
        await site.create(Tag(category=category, name=f"{site.prefix}-{name}"))
        for name in ("red", "blue")
    ]
    vm = await site.create(site.vm("web", tags=[red]))
    await site.change(VirtualMachine(id=vm.id, tags=[blue.name]))
    for tag, bearers in ((red, []), (blue, [vm.id])):
        assert [each.id async for each in site.client.list(VirtualMachine, tag=tag)] == bearers
    assert (await site.change(Tag(id=red.id, description="new"))).description == "new"
    types = "VirtualMachine", "Datastore"
    wider = TagCategory(id=category.id, cardinality="multiple", object_types=types)
    assert set((await site.change(wider)).object_types) == set(types)
    await site.delete(red)
    await site.delete(category, cascade=True)
    assert await site.client.get(blue) is None


async def test_groups_rules_and_modules(site):
    vsphere, here = site.client, {"cluster": site.cluster}
    module = await vsphere.create_cluster_module(site.cluster)
    site.leftovers.push_async_callback(vsphere.delete, module, cascade=True)
    group = await site.create(VmGroup(name=f"{site.prefix}-vms", **here))
    a, b = [await site.create(site.vm(n, vm_group=group, cluster_module=module)) for n in "ab"]
    assert set((await vsphere.get(group)).members) == {a.id, b.id}
    assert set((await vsphere.get(module)).members) == {a.id, b.id}

    hosts = await site.create(HostGroup(name=f"{site.prefix}-hosts", hosts=[a.host], **here))
    near = await site.create(
        VmHostRule(name=f"{site.prefix}-near", vm_group=group, host_group=hosts, **here)
    )
    assert (await site.change(VmHostRule(id=near.id, enabled=False))).host_group == hosts.name
    apart = await site.create(AntiAffinityRule(name=f"{site.prefix}-apart", vms=[a, b], **here))
    for rule in (apart, near):
        await site.delete(rule)

    await site.change(VirtualMachine(id=a.id, vm_group=REMOVE, cluster_module=REMOVE))
    assert (await vsphere.get(group)).members == (await vsphere.get(module)).members == (b.id,)
    for holder in (hosts, group, module):
        await site.delete(holder, cascade=True)


async def test_a_library_with_its_items(site, tmp_path):
    store = await anext(site.client.list(Datastore, cluster=site.cluster))
    spec = ContentLibrary(name=f"{site.prefix}-library", datastore=store)
    library = await site.create(spec)
    assert library.datastore == store.id
    await site.change(spec.model_copy(update={"description": "Golden images"}))
    iso = LibraryItem(library=library, name=f"{site.prefix}-iso", source=ISO)
    item = await site.create(iso)
    await site.change(iso.model_copy(update={"description": "Installer"}))
    with pytest.raises(NeedsReplacement):
        await site.client.ensure(iso.model_copy(update={"source": OTHER_ISO}))
    if site.vcsim:  # A real vCenter would refuse the made-up disk.
        ova = {"name": f"{site.prefix}-ova", "source": packages.ova(tmp_path)}
        whole = await site.create(iso.model_copy(update=ova))
        path = f"/rest/com/vmware/content/library/item/file?library_item_id={whole.id}"
        sizes = {each["name"]: each["size"] for each in await site.client.call(path, "GET")}
        assert (sizes.keys(), sizes["disk1.vmdk"]) == (
            {"app.ovf", "disk1.vmdk"},
            len(packages.DISK),
        )
    with pytest.raises(OperationFailed, match="still holds item"):
        await site.client.delete(library)
    await site.delete(item)
    await site.delete(library, cascade=True)


async def test_a_file_on_a_datastore(site):
    store = await anext(site.client.list(Datastore, cluster=site.cluster))
    spec = DatastoreFile(datastore=store, name=f"{site.prefix} #1.iso", source=ISO)
    assert (await site.create(spec)).size_bytes == ISO.stat().st_size
    other = spec.model_copy(update={"source": OTHER_ISO})
    assert (await site.client.diff(other)).needs_replacement
    replaced = await site.client.ensure(other, replace=True)
    await site.assert_settled(other)
    await site.delete(replaced)
