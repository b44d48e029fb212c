"""What others made, or what a spec cannot say, is neither lost nor wrongly called done."""

import asyncio
from contextlib import nullcontext

import pytest

from cloudsync import REMOVE, DeadlineExceeded, Exactly, NeedsReplacement, OperationFailed
from cloudsync.engine import write_path
from cloudsync.opennebula import (
    AddressRange,
    Disk,
    Image,
    SecurityGroup,
    Template,
    VirtualMachine,
    VirtualNetwork,
    VmGroup,
)
from cloudsync.testing import Fault
from tests.opennebula.support import call, change, web
from tests.stack.support import stack_of
from tests.support import no_writes, of

RANGE = AddressRange(first="192.0.2.10", size=20)
LAN = VirtualNetwork(name="lan", ranges=[RANGE])
DATA = Image(name="data", datastore="default", size_mb=8)


async def test_a_renamed_image_or_network_is_still_the_one_that_is_attached(oned, nebula):
    data = await nebula.ensure(DATA)
    await nebula.ensure(web(host=0, disks=["ubuntu", "data"]))
    await call(oned, "one.image.rename", data.id, "records")
    await call(oned, "one.vn.rename", 3, "outside")
    with no_writes(oned):
        await nebula.ensure(change(disks=Exactly(["ubuntu", "records"]), nics=Exactly(["outside"])))
        await nebula.ensure(change(disks=[Disk(image="records", target="sdb")]))
        await nebula.ensure(change(disks=Exactly(["ubuntu", "data"]), nics=Exactly(["public"])))


async def test_another_owners_network_of_the_same_name_is_another_network(nebula):
    ours, hers = (LAN.model_copy(update={"owner": owner}) for owner in ("oneadmin", "alice"))
    ids = [(await nebula.ensure(each)).id for each in (ours, hers)]
    await nebula.ensure(web(host=0, nics=[ours]))
    assert [nic.network for nic in (await nebula.ensure(change(nics=[hers]))).nics] == ids


async def test_exact_attributes_spare_sections_and_other_fields(oned, nebula):
    text = 'NAME=t\nA=1\nLABELS=prod\nSCHED_REQUIREMENTS="ID=1"\nCPU_MODEL=[MODEL=host]'
    await call(oned, "one.template.allocate", text)
    kept = await nebula.ensure(Template(name="t", attributes=Exactly({})))
    assert set(kept.raw.TEMPLATE) == {"LABELS", "SCHED_REQUIREMENTS", "CPU_MODEL"}
    named = dict.fromkeys(["CPU_MODEL", "LABELS"], REMOVE)
    kept = await nebula.ensure(Template(name="t", attributes=named))
    assert set(kept.raw.TEMPLATE) == {"SCHED_REQUIREMENTS"}


async def test_ranges_that_a_spec_cannot_describe_survive(oned, nebula):
    lan = await nebula.ensure(LAN)
    for vector in ("TYPE=ETHER", f"TYPE=IP4,IP={RANGE.first},VLAN_ID=7"):
        await call(oned, "one.vn.add_ar", lan.id, f"AR=[{vector},SIZE=20]")
    with no_writes(oned):
        await nebula.ensure(LAN)
    await nebula.ensure(VirtualNetwork(name="lan", ranges=Exactly([])))
    assert [each["TYPE"] for each in oned.networks()[-1]["AR_POOL"]["AR"]] == ["ETHER"]


async def test_a_networks_change_is_done_only_when_its_vms_have_it(oned, nebula):
    await asyncio.gather(*(nebula.ensure(web(name=name, host=0)) for name in "ab"))
    await nebula.ensure(VirtualNetwork(id=3, attributes={"MTU": "9000"}))
    assert len(oned.networks()[0]["UPDATED_VMS"]["ID"]) == 2
    oned.fail_next_action("network")
    with pytest.raises(OperationFailed, match=r"could not be applied to VM \d"):
        await nebula.ensure(VirtualNetwork(id=3, attributes=Exactly({})))
    with pytest.raises(OperationFailed, match="UPDATE_FAILURE"):
        await nebula.ensure(VirtualNetwork(id=3, attributes=Exactly({})))
    assert (await nebula.ensure(VirtualNetwork(id=3, attributes={"MTU": "1500"}))).state == "READY"


async def test_an_automatic_vlan_is_compared_by_its_flag(oned, nebula):
    spec = VirtualNetwork(name="lan", attributes={"AUTOMATIC_VLAN_ID": "yes"})
    await nebula.ensure(spec)
    with no_writes(oned):
        await nebula.ensure(spec)
        with pytest.raises(NeedsReplacement, match="AUTOMATIC_VLAN_ID is 'YES'"):
            await nebula.ensure(VirtualNetwork(name="lan", attributes={"AUTOMATIC_VLAN_ID": "NO"}))


@pytest.mark.parametrize("url", ["https://me:hunter22@x.test/a", "https://x.test/a?sig=hunter22"])
async def test_a_signed_url_is_not_shown(oned, nebula, events, url):
    spec = Image(name="new", datastore="default", path=url)
    oned.fail_next_action("image", message=f"cannot download {url}")
    plan = await stack_of(nebula, spec).plan()
    with pytest.raises(OperationFailed, match="cannot download") as failure:
        await nebula.ensure(spec)
    assert "hunter22" not in f"{spec!r} {plan} {failure.value} {events}"
    assert oned.images()[-1]["PATH"] == url


async def test_a_late_create_for_another_owner_leaves_no_twin(oned, nebula):
    spec = DATA.model_copy(update={"owner": "alice"})
    oned.inject(Fault.land_late(300), when=of("one.image.allocate"))
    first = await nebula.ensure(spec)
    await asyncio.sleep(300)
    assert len(oned.images()) == 3
    await nebula.ensure(spec)
    assert [each["ID"] for each in oned.images()[1:]] == [str(first.id)]


@pytest.mark.parametrize("copy_fails", [False, True])
async def test_twins_that_wait_for_their_image_are_known_as_twins(oned, nebula, copy_fails):
    if copy_fails:
        oned.fail_next_action("image")
    await call(oned, "one.image.clone", 300, "slow")
    oned.lag_reads(8)
    oned.inject(Fault.drop_after(), when=of("one.vm.allocate"))
    with pytest.raises(OperationFailed, match="CLONING_FAILURE") if copy_fails else nullcontext():
        await nebula.ensure(web(host=0, disks=["slow"]))
    assert [vm["STATE"] for vm in oned.vms()] == ["11" if copy_fails else "3", "6"]


async def test_a_stale_list_of_users_refuses_nothing(oned, nebula):
    await nebula.ensure(DATA)
    await nebula.ensure(web(host=0, disks=[DATA]))
    oned.lag_reads(50)
    await nebula.delete(change())
    assert (await nebula.ensure(Image(name="data", persistent=True))).persistent


async def test_a_delete_says_which_terminating_vm_it_waits_for(oned, nebula):
    await nebula.ensure(web(host=0))
    await call(oned, "one.vm.action", "terminate", 0)
    await asyncio.sleep(2)
    with pytest.raises(DeadlineExceeded, match="VM 0 to let go of it"):
        await nebula.delete(Image(name="ubuntu"), timeout=3)
    assert await nebula.delete(Image(name="ubuntu"))


@pytest.mark.parametrize(
    ("kind", "prefix"),
    [
        (VirtualMachine, "vm"),
        (Image, "image"),
        (VirtualNetwork, "vn"),
        (Template, "template"),
        (SecurityGroup, "secgroup"),
        (VmGroup, "vmgroup"),
    ],
)
async def test_the_names_of_locks(oned, nebula, monkeypatch, kind, prefix):
    names, holding = [], write_path.new_holding

    def spy(registry, locks, op):
        names.extend(lock.key.name for lock in locks)
        return holding(registry, locks, op)

    monkeypatch.setattr(write_path, "new_holding", spy)
    await nebula.delete(kind(name="Thing", owner="alice"))
    assert names == [f"opennebula:*/{prefix}/2/Thing"]
