"""Which VMs and disks a delete may take."""

import asyncio

import pytest
from pyVmomi import vim

from cloudsync import AlreadyExists, OperationFailed
from cloudsync.testing.vsphere import vm_config
from cloudsync.testing.vsphere.objects import replace
from cloudsync.vsphere import Disk, Folder, Snapshot, VirtualMachine
from tests.stack.support import stack_of, statuses
from tests.support import no_writes, of, sent
from tests.vsphere.support import WEB, add_devices, crash, disk_at, machine, web, writes

GOLD = web(name="gold", power="off")
BASE = Snapshot(vm=GOLD, name="base")
DATA = Disk(target="scsi0:1", size_gb=5, datastore="nfs")


class OurVm(VirtualMachine):
    pass


def clone(name, template=GOLD, **fields):
    return web(name=name, template=template, linked_clone=True, power="off", **fields)


def names(vcenter):
    return sorted(vm.name for vm in vcenter.vms())


def files(inside):
    """Once it has been destroyed, those that went with it."""
    return [disk.backing.fileName for disk in vm_config.disks(inside["config"])]


def detach(inside, key):
    hardware = inside["config"].hardware
    kept = [each for each in hardware.device if each.key != key]
    inside.patch("config", hardware=replace(hardware, device=kept))


@pytest.mark.parametrize("kind", [VirtualMachine, OurVm])
async def test_a_strangers_vm_is_not_deleted_by_its_name(vcenter, vsphere, kind):
    vms = [vcenter.add_vm(name, power="on") for name in ("db", "by-id", "by-result")]
    with no_writes(vcenter), pytest.raises(AlreadyExists, match="adopt=True"):
        await vsphere.delete(kind(name="db"))
    await vsphere.delete(kind(name="db"), adopt=True)
    await vsphere.delete(kind(id=vms[1].id))
    await vsphere.delete(await vsphere.get(kind(name="by-result")))
    await vsphere.ensure(WEB)
    await vsphere.delete(kind(name="web"))
    assert vcenter.vms() == []


@pytest.mark.parametrize("how", ["destroy", "prune"])
async def test_a_golden_vm_is_kept_while_a_linked_clone_uses_it(vcenter, vsphere, how):
    stack = stack_of(vsphere, GOLD, BASE)
    await stack.apply()
    vcenter.add_datastore("other")
    ci = await vsphere.ensure(clone("ci", datastore="other"))
    await vsphere.ensure(web(name="copy", template=GOLD, power="off"))
    with no_writes(vcenter):
        result = await (
            stack.destroy() if how == "destroy" else stack_of(vsphere).apply(prune=True)
        )
        assert any(f"VM ci ({ci.id})" in each.reason for each in result.kept)
        for spec in (GOLD, BASE):
            with pytest.raises(OperationFailed, match="used by VM ci"):
                await vsphere.delete(spec, adopt=True, cascade=True)
    await vsphere.delete(ci)
    await stack.destroy()
    assert names(vcenter) == ["copy"]


async def test_clones_keep_neither_each_other_nor_a_later_snapshot(vcenter, vsphere):
    await stack_of(vsphere, GOLD, BASE, clone("a"), clone("b")).apply()
    assert await vsphere.delete(await vsphere.ensure(Snapshot(vm=GOLD, name="later")))
    assert await vsphere.delete(await vsphere.ensure(Snapshot(vm="a", name="own")))
    await vsphere.delete(clone("a"))
    assert names(vcenter) == ["b", "gold"]


@pytest.mark.parametrize("target", [GOLD, BASE], ids=["vm", "snapshot"])
async def test_a_linked_clone_that_is_still_being_made_counts(vcenter, vsphere, target):
    await stack_of(vsphere, GOLD, BASE).apply()
    await crash(vcenter, [clone("ci")], after=of("CloneVM_Task"))
    with pytest.raises(OperationFailed, match="used by VM ci"):
        await vsphere.delete(target)


@pytest.mark.parametrize("how", ["prune", "destroy", "cascade"])
async def test_a_golden_vm_goes_in_one_run_with_its_clones(vcenter, vsphere, how):
    folder = Folder(name="ci")
    gold = web(name="gold", folder=folder, power="off")
    silver = clone("silver", gold, folder=folder)
    snapshots = Snapshot(vm=gold, name="s"), Snapshot(vm=silver, name="s")
    await stack_of(
        vsphere, folder, gold, silver, *snapshots, clone("a", silver, folder=folder)
    ).apply()
    if how == "cascade":
        await vsphere.delete(folder, cascade=True)
    elif how == "destroy":
        await stack_of(vsphere, folder, gold, snapshots[0]).destroy(prune=True)
    else:
        await stack_of(vsphere).apply(prune=True)
    assert vcenter.vms() == []


@pytest.mark.parametrize("snapshot", [False, True])
async def test_a_disk_that_another_vm_has_attached_survives(vcenter, vsphere, snapshot):
    owner = machine(vcenter, await vsphere.ensure(WEB))
    add_devices(vcenter, vcenter.add_vm("standby"), disk_at(1, *files(owner)))
    if snapshot:
        taken = await vsphere.ensure(Snapshot(vm=WEB, name="s"))
        with no_writes(vcenter), pytest.raises(OperationFailed, match="used by VM standby"):
            await vsphere.delete(WEB)
        await vsphere.delete(taken)
    with writes(vcenter) as seen:
        await vsphere.delete(WEB)
    assert (seen, files(owner)) == (["ShutdownGuest", "ReconfigVM_Task", "Destroy_Task"], [])


async def test_a_borrowed_disk_that_only_a_snapshot_still_has_is_kept(vcenter, vsphere):
    vm = await vsphere.ensure(GOLD)
    add_devices(vcenter, vm, disk_at(1, "[datastore] volumes/data.vmdk"))
    await vsphere.ensure(BASE)
    detach(machine(vcenter, vm), 2001)
    with no_writes(vcenter), pytest.raises(OperationFailed, match="volumes/data.vmdk was not made"):
        await vsphere.delete(GOLD)


async def test_a_fleets_deletes_share_one_narrow_search(vcenter, vsphere):
    fleet = [clone(f"ci-{n}") for n in range(20)]
    await stack_of(vsphere, GOLD, BASE, *fleet).apply()
    vcenter.requests.clear()
    await asyncio.gather(*map(vsphere.delete, fleet))
    reads = [each.arguments["specSet"][0] for each in sent(vcenter, "RetrievePropertiesEx")]
    (search,) = [each for each in reads if isinstance(each.objectSet[0].obj, vim.Datastore)]
    assert "config.hardware.device" not in [path for of in search.propSet for path in of.pathSet]


@pytest.fixture
def on_vsan(vcenter):
    vcenter.add_datastore("nfs")
    vsan = vcenter._vcenter.add_datastore("vsan")
    vsan.assign("summary", vim.Datastore.Summary(type="vsan"))
    return web(datastore="vsan", power="off")


def forget_uuids(inside):
    """As a release that did not record them would have left it."""
    kept = [each for each in inside["config"].extraConfig if each.key != "cloudsync.disk_uuids"]
    inside.patch("config", extraConfig=kept)


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("added", ["at once", "later", "by its template"])
async def test_our_disk_outside_a_vsan_home_is_deleted(vcenter, vsphere, on_vsan, added, recorded):
    spec = on_vsan.model_copy(update={"disks": [DATA]})
    if added == "later":
        await vsphere.ensure(on_vsan)
    if added == "by its template":
        await vsphere.ensure(spec.model_copy(update={"name": "gold"}))
        spec = web(template="gold", power="off")
    inside = machine(vcenter, await vsphere.ensure(spec))
    if not recorded:
        forget_uuids(inside)
    with no_writes(vcenter):
        await vsphere.ensure(spec)
    await vsphere.delete(spec)
    system, data = files(inside)
    assert system.startswith("[vsan] ")
    assert "] web/" not in system
    assert data.startswith("[nfs] web/")


@pytest.mark.parametrize(
    ("file", "recorded"),
    [
        ("[nfs] web/web_1.vmdk", True),  # That of an earlier VM of this name.
        ("[nfs] volumes/web.vmdk", False),
        ("[nfs] web/theirs.vmdk", False),
    ],
)
@pytest.mark.parametrize("later", [False, True])
async def test_a_disk_put_in_the_place_of_ours_survives(
    vcenter, vsphere, on_vsan, file, recorded, later
):
    if later:
        await vsphere.ensure(on_vsan)
    vm = await vsphere.ensure(on_vsan.model_copy(update={"disks": [DATA]}))
    if not recorded:
        forget_uuids(machine(vcenter, vm))
    detach(inside := machine(vcenter, vm), 2001)
    add_devices(vcenter, vm, disk_at(1, file, uuid="another"))
    await vsphere.delete(vm)
    assert [each.partition(" ")[0] for each in files(inside)] == ["[vsan]"]


@pytest.mark.parametrize("verb", ["apply", "destroy"])
async def test_a_prune_just_after_a_crash_takes_the_clone_that_was_running(vcenter, vsphere, verb):
    await crash(vcenter, [WEB], after=of("CloneVM_Task"))
    result = await getattr(stack_of(vsphere), verb)(prune=True)
    await asyncio.sleep(60)
    assert (list(statuses(result).values()), vcenter.vms()) == (["deleted"], [])


async def test_the_stored_form_of_a_disks_uuid(vcenter, vsphere, on_vsan):
    vm = await vsphere.ensure(on_vsan.model_copy(update={"disks": [DATA]}))
    uuid = vm_config.disks(machine(vcenter, vm)["config"])[1].backing.uuid
    extra = vcenter.vms()[0].extra_config
    assert extra["cloudsync.disk_uuids"] == f"{extra['cloudsync.mark']},scsi0:1={uuid}"
    await vsphere.ensure(web(name="copy", template=vm, power="off"))
    assert "cloudsync.disk_uuids" not in vcenter.vms()[1].extra_config
