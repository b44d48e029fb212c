"""VMs from a library's items, and CD-ROMs from those and from datastore files."""

import asyncio
import os

import pytest
from pyVmomi import vim

from cloudsync import InvalidSpec, NeedsReplacement, NotFound, OperationFailed
from cloudsync.testing import Fault
from cloudsync.vsphere import (
    Cdrom,
    CloudInit,
    ContentLibrary,
    DatastoreFile,
    Disk,
    LibraryItem,
    Nic,
)
from tests.stack.support import stack_of
from tests.support import no_writes
from tests.vsphere import packages
from tests.vsphere.content import ISO, OTHER_ISO
from tests.vsphere.support import changes_in, killed_at_write, machine, named, web

EXHAUSTIVE = os.environ.get("CLOUDSYNC_EXHAUSTIVE")
LIBRARY = ContentLibrary(name="images", datastore="datastore")


def app(**fields):
    return named(**{"library_item": "app", "wait_for": "power", "vm_group": "zone-a", **fields})


def is_deploy(request):
    return request.operation.endswith("~action=deploy")


@pytest.fixture
async def item(vsphere, tmp_path):
    await vsphere.ensure(LIBRARY)
    ova = packages.ova(tmp_path, networks=["nat"], properties=["hostname"], options=["s"])
    return await vsphere.ensure(LibraryItem(library=LIBRARY, name="app", source=ova))


def assert_one_vm(vcenter):
    (vm,) = vcenter.vms()
    assert (vm.name, [boot.groups for boot in vm.power_ons]) == ("web", [{"zone-a"}])
    assert len(vcenter.disk_files()) == 1 + len(vm.disks)
    return vm


NICS = [Nic(network="VM Network")]


async def test_it_has_its_mark_and_record_and_a_replacement_keeps_its_data(vcenter, vsphere, item):
    spec = app(nics=NICS, cpus=4, disks=[Disk(target="scsi0:1", size_gb=5)])
    old = await vsphere.ensure(spec.model_copy(update={"vapp_properties": {"hostname": "a"}}))
    assert (old.created, old.library_item, old.vapp_properties) == (
        True,
        item.id,
        {"hostname": "a"},
    )
    assert assert_one_vm(vcenter).cpus == 4
    edited = spec.model_copy(update={"cloud_init": CloudInit(user_data="#")})
    with no_writes(vcenter):
        for same in (spec, app(library_item=item), old.to_spec()):
            assert not await vsphere.diff(same)
        with pytest.raises(NeedsReplacement, match="cloud_init"):
            await vsphere.ensure(edited)
    new = await vsphere.ensure(edited, replace=True)
    assert (new.id != old.id, new.disks[1].file) == (True, old.disks[1].file)
    assert machine(vcenter, assert_one_vm(vcenter))["config"].vAppConfig is None
    await vsphere.delete(named())
    assert len(vcenter.disk_files()) == 1


async def test_many_deploys_share_few_connections_and_let_reads_pass(vcenter, vsphere, item):
    vcenter.inject(Fault.hang(), when=is_deploy, times=None)
    calls = [asyncio.create_task(vsphere.ensure(app(name=f"vm{n}", nics=NICS))) for n in range(20)]
    await asyncio.sleep(60)
    assert sum(map(is_deploy, vcenter.requests)) == 6
    assert await vsphere.get(LIBRARY, timeout=1)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)


@pytest.mark.parametrize("fault", [Fault.drop_after(), Fault.land_late(1), Fault.land_late(100)])
async def test_a_lost_deploy_leaves_one_vm(vcenter, vsphere, item, fault):
    vcenter.inject(fault, when=is_deploy)
    assert (await vsphere.ensure(app(nics=NICS))).created
    await asyncio.sleep(200)
    assert_one_vm(vcenter)


async def test_what_cannot_work_leaves_no_vm(vcenter, vsphere, item):
    await vsphere.ensure(LibraryItem(library=LIBRARY, name="iso", source=ISO))
    for spec, error, cause in [
        (app(), NotFound, "'nat', which its OVF names"),
        (app(library_item="iso"), InvalidSpec, "of type iso"),
        (app(nics=NICS, vapp_properties={"x": "1"}), InvalidSpec, "no vApp property 'x'"),
        (app(nics=NICS, ovf_options={"deployment_option": "xl"}), InvalidSpec, "only s"),
    ]:
        with no_writes(vcenter), pytest.raises(error, match=cause):
            await vsphere.ensure(spec)
    with pytest.raises(InvalidSpec, match="library item's .* is 10"):  # Only a deploy shows it.
        await vsphere.ensure(app(nics=NICS, disks=[Disk(target="scsi0:0", size_gb=2)]))
    vcenter.fail_next_task("ImportVApp", vim.fault.NoDiskSpace(msg="The datastore is full."))
    with pytest.raises(OperationFailed, match="the deploy failed: The datastore is full"):
        await vsphere.ensure(app(nics=NICS))
    assert (vcenter.vms(), len(vcenter.disk_files())) == ([], 1)


@pytest.mark.parametrize("then", ["apply", "destroy", "prune"])
@pytest.mark.parametrize("number", range(4) if EXHAUSTIVE else [0])
async def test_a_killed_run_is_finished_or_removed(vcenter, vsphere, item, number, then):
    spec = app(nics=NICS)
    await killed_at_write(vcenter, number, True, lambda doomed: stack_of(doomed, spec).apply())
    if then == "apply":
        await stack_of(vsphere, spec).apply(prune=True)
        assert_one_vm(vcenter)
        assert not await stack_of(vsphere, spec).plan()
    await stack_of(vsphere, *[spec] * (then != "prune")).destroy(prune=then == "prune")
    assert (vcenter.vms(), len(vcenter.disk_files())) == ([], 1)


async def test_an_item_that_is_a_vm_template_is_cloned(vcenter, vsphere, item):
    vcenter._rest.libraries.items[item.id]["type"] = "vm-template"
    vcenter._rest.deployments.templates[item.id] = vcenter.add_vm("behind", template=True).id
    made = await vsphere.ensure(app(cpus=3))
    assert (made.library_item, made.template, made.cpus) == (item.id, None, 3)
    assert not await vsphere.diff(made.to_spec())


async def test_a_stack_uploads_an_iso_before_the_vm_that_mounts_it(vcenter, vsphere):
    def code(source):
        file = DatastoreFile(datastore="datastore", name="isos/a.iso", source=source)
        image = LibraryItem(library=LIBRARY, name="tools", source=source)
        drives = [Cdrom(iso="[datastore] isos/a.iso"), Cdrom(library_item=image)]
        return web(cdroms=drives, power="off"), file, image, LIBRARY

    def mounted():
        devices = machine(vcenter, vcenter.vms()[0])["config"].hardware.device
        return [d.backing.fileName for d in devices if isinstance(d, vim.vm.device.VirtualCdrom)]

    for source in (ISO, OTHER_ISO):
        stack, (_, file, image, _) = stack_of(vsphere, *code(source)), code(source)
        assert not any(each.error for each in (await stack.plan()).items)
        made = await stack.apply(replace=[file, image])
        in_library = f"contentlib-{made[LIBRARY].id}/{made[image].id}/{source.name}"
        assert mounted() == ["[datastore] isos/a.iso", f"[datastore] {in_library}"]
        assert not await stack.plan()
    assert changes_in(await vsphere.diff(named(cdroms=[Cdrom(iso=made[file])]))) == {}
    with no_writes(vcenter), pytest.raises(NotFound, match=r"no file \[datastore\] typo.iso"):
        await vsphere.ensure(named(cdroms=[Cdrom(iso="[datastore] typo.iso")]))
    await stack.destroy()
    assert (vcenter.vms(), list(vcenter.datastore_files())) == ([], [])
