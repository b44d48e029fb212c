"""Runs that are killed or cancelled half way."""

import asyncio

import pytest
from pyVmomi import vim

from cloudsync import DeadlineExceeded, OperationFailed
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.vsphere import Disk, IpSettings, LinuxCustomization, Nic, Tag, TagCategory
from tests.support import no_writes, now, of, sent
from tests.vsphere.support import WEB, at, killed_at_write, named, operations, web, writes

FULL = web(
    vm_group="zone-b",
    host="esx-b2",
    cpus=4,
    disks=[Disk(target="scsi0:1", size_gb=5)],
    nics=[Nic(slot=1, network="VM Network")],
    tags=["prod"],
    customization=LinuxCustomization(
        interfaces=[IpSettings(addresses=["10.0.4.31/24"], gateways=["10.0.4.1"])]
    ),
)


@pytest.mark.parametrize("acts", [False, True])
@pytest.mark.parametrize("number", range(8))
async def test_a_create_killed_at_each_write_is_finished_by_a_rerun(number, acts):
    async with VSphereSimulator() as vcenter, vcenter.client() as vsphere:
        category = await vsphere.ensure(TagCategory(name="env"))
        await vsphere.ensure(Tag(category=category, name="prod"))
        with writes(vcenter) as seen:
            await killed_at_write(vcenter, number, acts, lambda client: client.ensure(FULL))
            assert (await vsphere.ensure(FULL)).address == "10.0.4.31"
        assert len(seen) == 8 + (not acts)
        (vm,) = vcenter.vms()
        assert [(boot.host, boot.groups) for boot in vm.power_ons] == [("esx-b2", {"zone-b"})]
        assert (vm.cpus, len(vm.disks), len(vm.networks)) == (4, 2, 2)
        assert vcenter.tags(vm.id) == {"env/prod"}
        assert vm.extra_config.keys() == {
            f"cloudsync.{k}"
            for k in ("mark", "instance", "record", "template", "source", "disks", "added_disks")
        }


@pytest.mark.parametrize("number", range(5))
async def test_a_restart_killed_at_each_write_ends_with_the_vm_running(vcenter, vsphere, number):
    vcenter.add_vm("web", power="on")
    await asyncio.sleep(60)

    def resize(client):
        return client.ensure(named(cpus=4), allow_restart=True)

    await killed_at_write(vcenter, number, True, resize)
    await resize(vsphere)
    await asyncio.sleep(60)
    (vm,) = vcenter.vms()
    assert (vm.cpus, vm.power, len(vm.power_ons), vm.extra_config) == (4, "on", 2, {})


async def test_a_spec_that_only_changes_a_note_does_not_finish_a_restart(vcenter, vsphere):
    vcenter.add_vm("web", power="on")
    await asyncio.sleep(60)
    await killed_at_write(
        vcenter, 2, True, lambda client: client.ensure(named(cpus=4), allow_restart=True)
    )
    assert (await vsphere.ensure(named(annotation="note"))).power == "off"


async def test_the_stored_marks_of_unfinished_work(vcenter):
    await killed_at_write(
        vcenter, 1, True, lambda client: client.ensure(FULL.model_copy(update={"tags": None}))
    )
    await asyncio.sleep(60)
    mark = "v1:9706bba3bf8dee10bd5d8b107bfe846d"  # Of ["vsphere","vm","group-3","web"].
    (vm,) = vcenter.vms()
    assert vm.extra_config == {
        "cloudsync.instance": vm.instance_uuid,
        "cloudsync.record": f"{mark},r1;Ok6LAN;c0uLPE5XDHxupE9eHWZVVeUAskZF5gZkY",
        "cloudsync.source": f"{mark},vm-20",
        **{f"cloudsync.{key}": mark for key in ("mark", "unfinished", "customizing")},
        "cloudsync.template": f"{mark},ubuntu",
        "cloudsync.disks": "2000",
        "cloudsync.added_disks": "scsi0:1",
    }
    async with vcenter.client() as vsphere:  # With no customization, it does not wait for one.
        await vsphere.ensure(WEB, timeout=600)
    await killed_at_write(
        vcenter, 1, False, lambda client: client.ensure(named(cpus=1), allow_restart=True)
    )
    assert vcenter.vms()[0].extra_config["cloudsync.restarting"] == mark
    assert vcenter.vms()[0].extra_config["cloudsync.restarting_for"] == "cpus"


async def test_only_a_spec_with_its_field_finishes_anothers_restart(vcenter, vsphere):
    made = await vsphere.ensure(WEB)
    resize = named(cpus=1)
    await killed_at_write(
        vcenter, 3, False, lambda client: client.ensure(resize, allow_restart=True)
    )
    with no_writes(vcenter):
        assert (await vsphere.ensure(named(memory_mb=made.memory_mb))).power == "off"
    assert (await vsphere.ensure(resize)).power == "on"
    assert not [key for key in vcenter.vms()[0].extra_config if "restarting" in key]


@pytest.mark.parametrize("moment", [10, 200], ids=["during the clone", "during the address wait"])
async def test_ctrl_c_with_cleanup_destroys_the_vm_and_then_propagates(vcenter, vsphere, moment):
    vcenter.script_guest(address_after=None)
    run = asyncio.create_task(vsphere.ensure(WEB, cleanup_on_failure=True))
    at(moment, run.cancel)
    at(moment + 1, run.cancel)  # An impatient second one.
    await asyncio.wait([run])
    assert (run.cancelled(), vcenter.vms()) == (True, [])
    assert operations(vcenter.writes)[-1] == "Destroy_Task"
    assert len(sent(vcenter, "PowerOffVM_Task")) == (moment == 200)


async def test_a_cleanup_knows_its_clone_by_its_mark_when_the_reply_was_lost(vcenter, vsphere):
    vcenter.inject(Fault.drop_after(), when=of("CloneVM_Task"))
    with pytest.raises(DeadlineExceeded) as caught:
        await vsphere.ensure(WEB, timeout=10, cleanup_on_failure=True)
    assert not hasattr(caught.value, "__notes__")
    assert (operations(vcenter.writes), vcenter.vms()) == (["CloneVM_Task", "Destroy_Task"], [])


async def test_a_cleanup_has_its_own_deadline_and_names_what_remains(vcenter, vsphere):
    vcenter.script_guest(address_after=None)
    vcenter.set_task_duration("Destroy_Task", 3600)
    with pytest.raises(DeadlineExceeded, match="no address") as caught:
        await vsphere.ensure(WEB, timeout=200, cleanup_on_failure=True, cleanup_timeout=60)
    assert now() == 260
    assert f"VM web ({vcenter.vms()[0].id}) may be left behind" in caught.value.__notes__[0]


async def test_a_cleanup_spares_a_vm_that_the_call_did_not_create(vcenter, vsphere):
    await vsphere.ensure(web(power="off"))
    vcenter.fail_next_task("PowerOnVM_Task", vim.fault.InsufficientResourcesFault())
    with pytest.raises(OperationFailed, match="InsufficientResourcesFault"):
        await vsphere.ensure(web(power="on"), cleanup_on_failure=True)
    assert len(vcenter.vms()) == 1


async def test_jobs_overlap_in_someone_elses_loop(vcenter, vsphere):
    async def job(n):
        vm = await vsphere.ensure(web(name=f"job-{n}", wait_for="power"))
        await asyncio.sleep(600)
        return await vsphere.delete(vm)

    assert await asyncio.gather(*map(job, range(24))) == [True] * 24
    assert (vcenter.vms(), len(sent(vcenter, "Login"))) == ([], 1)
    assert now() < 3 * 45.1 + 620  # Three waves of clones, and one job's time after the last.
