"""Each call that makes a duplicate when it is sent twice, through each kind of trouble."""

import asyncio

import pytest

from cloudsync import REMOVE, Exactly, InvalidSpec, OutcomeUnknown
from cloudsync.opennebula import (
    AddressRange,
    Disk,
    Image,
    Nic,
    SecurityGroup,
    Snapshot,
    Template,
    VirtualMachine,
    VirtualNetwork,
    VmGroup,
)
from cloudsync.testing import Fault, OpenNebulaSimulator
from tests.opennebula.support import RUNNING, call, change, live, verbs, web
from tests.support import of, sent

STOCK = ("ubuntu", "public", "default")
BASE = web(host=0)
SMALL = Template(name="small", cpu=1, memory_mb=64)
PART = VirtualNetwork(name="part", reserve_from="public", size=2)


def booted(oned):
    return sum(bool(vm["HISTORY_RECORDS"]["HISTORY"]) for vm in oned.vms())


def sections(name):
    return lambda oned: len(oned.vms()[0]["TEMPLATE"].get(name, ()))


def ranges(oned):
    return sum(len(network["AR_POOL"]["AR"]) for network in oned.networks())


# What must exist first, the change, how to count its effects, and whether a resend is safe.
CALLS = {
    "one.vm.allocate": (None, BASE, booted, True),
    "one.template.instantiate": (SMALL, change(template=SMALL, host=0), booted, True),
    "one.vm.attach": (BASE, change(disks=["ubuntu", "ubuntu"]), sections("DISK"), True),
    "one.vm.attachnic": (BASE, change(nics=[3, 3]), sections("NIC"), False),
    "one.vm.snapshotcreate": (BASE, Snapshot(vm="web", name="s"), sections("SNAPSHOT"), False),
    "one.vn.add_ar": (
        None,
        VirtualNetwork(id=3, ranges=[AddressRange(first="192.0.2.1", size=9)]),
        ranges,
        False,
    ),
    "one.vn.reserve": (PART, VirtualNetwork(name="part", size=5), ranges, False),
}
# The fault, how far reads lag, and whether looking can find the effect in time.
TROUBLE = {
    "dropped reply": (Fault.drop_after(), 0, True),
    "stale follower": (Fault.drop_after(), 20, True),
    "leader dies": (None, 0, True),
    "lands late": (Fault.land_late(10), 0, True),
    "lands very late": (Fault.land_late(100), 0, False),
    "very stale follower": (Fault.drop_after(), 45, False),
}


@pytest.fixture
async def oned():
    async with OpenNebulaSimulator(time_scale=0.2) as simulator:
        yield simulator


@pytest.mark.parametrize("trouble", TROUBLE)
@pytest.mark.parametrize("method", CALLS)
async def test_it_happens_once(oned, nebula, method, trouble):
    (first, spec, count, safe), (fault, lag, found) = CALLS[method], TROUBLE[trouble]
    if first:
        await nebula.ensure(first)
    before = count(oned)
    oned.lag_reads(lag, every_read=lag > 0)
    if fault:
        oned.inject(fault, when=of(method))
    else:
        oned.change_leader(lose_reply="timeout")
    if found or safe:
        await nebula.ensure(spec)
    else:
        with pytest.raises(OutcomeUnknown, match="not safe to send again"):
            await nebula.ensure(spec)
    await asyncio.sleep(120)
    assert count(oned) == before + 1
    assert safe or len(sent(oned, method)) == 1 + (first is PART)
    await nebula.ensure(spec)
    assert (count(oned), len(live(oned)) <= 1) == (before + 1, True)


async def test_a_nic_that_lands_after_a_rerun_is_removed_by_the_next(oned, nebula):
    await nebula.ensure(BASE)
    oned.inject(Fault.land_late(100), when=of("one.vm.attachnic"))
    spec = change(nics=[3, 3])
    with pytest.raises(OutcomeUnknown):
        await nebula.ensure(spec)
    wanted = (await nebula.ensure(spec)).nics
    await asyncio.sleep(120)
    assert sections("NIC")(oned) == 3
    assert (await nebula.ensure(spec)).nics == wanted


async def test_snapshots_with_one_name_are_listed_and_can_be_deleted_by_id(oned, nebula):
    await nebula.ensure(BASE)
    spec = Snapshot(vm="web", name="s")
    await nebula.ensure(spec)
    await nebula.call("one.vm.snapshotcreate", 0, "s")
    with pytest.raises(InvalidSpec, match="several snapshots are named 's': 0/0, 0/1"):
        await nebula.delete(spec)
    assert await nebula.delete(Snapshot(id="0/1"))
    assert (await nebula.get(spec)).id == "0/0"


async def test_a_disk_is_attached_before_another_frees_its_id(oned, nebula):
    await nebula.ensure(web(host=0, disks=["ubuntu", Disk(target="vdb", size_mb=8)], context=None))
    oned.inject(Fault.land_late(100), when=of("one.vm.detach"))
    exchanged = change(disks=Exactly(["ubuntu", Disk(target="vdc", size_mb=8)]))
    await nebula.ensure(exchanged, allow_data_loss=True)
    await asyncio.sleep(120)
    assert [disk["TARGET"] for disk in oned.vms()[0]["TEMPLATE"]["DISK"]] == ["sda", "vdc"]


@pytest.mark.parametrize("verb", ["restart", "revert"])
async def test_what_leaves_no_trace_is_not_resent(oned, nebula, verb):
    vm = await nebula.ensure(BASE)
    snapshot = await nebula.ensure(Snapshot(vm=vm, name="s"))
    oned.requests.clear()
    oned.inject(Fault.drop_after(), when=lambda request: request.writes)
    with pytest.raises(OutcomeUnknown):
        await getattr(nebula, verb)(vm if verb == "restart" else snapshot)
    assert verbs(oned.writes) == ["reboot" if verb == "restart" else "snapshotrevert"]


@pytest.mark.parametrize("owner", [None, "alice"])
@pytest.mark.parametrize(
    "spec",
    [
        Image(name="x", clone_from=300),
        SMALL,
        PART,
        SecurityGroup(name="x"),
        VmGroup(name="x"),
        VirtualMachine(name="x", cpu=1, memory_mb=1, power="off"),
    ],
    ids=lambda spec: type(spec).__name__,
)
async def test_a_create_that_is_cut_short_after_each_write_ends_as_one_object(oned, spec, owner):
    spec = spec.model_copy(update={"owner": owner, "labels": ["ours"], "permissions": "640"})
    oned.inject(Fault.hang(acts=True), when=lambda request: request.writes, times=None)
    for _ in range(6):
        async with oned.client() as nebula:
            await asyncio.gather(nebula.ensure(spec, timeout=30), return_exceptions=True)
    async with oned.client() as nebula:
        (only,) = [x async for x in nebula.list(type(spec)) if x.name not in STOCK]
    assert (only.name, only.owner) == (spec.name, owner or "oneadmin")
    assert (only.labels, only.permissions) == (("ours",), "640")


@pytest.mark.parametrize("fault", [Fault.drop_after(), Fault.land_late(3)])
async def test_a_clean_up_removes_a_vm_whose_reply_was_lost(oned, nebula, fault):
    oned.inject(fault, when=of("one.vm.allocate"))
    with pytest.raises(TimeoutError):
        await nebula.ensure(BASE, timeout=1, cleanup_on_failure=True)
    assert (len(oned.vms()), live(oned)) == (1, [])


async def test_a_vm_is_never_changed_from_a_followers_stale_copy(oned, nebula):
    await nebula.ensure(web(attributes={"A": "1"}))
    oned.lag_reads(30)
    await call(oned, "one.vm.update", 0, "B=2", 1)
    await nebula.ensure(change(attributes={"A": REMOVE}))
    assert oned.vms()[0]["USER_TEMPLATE"].keys() == {"B", "CLOUDSYNC_MARK"}


async def test_a_vm_that_the_follower_lacks_is_not_taken_for_absent(oned, nebula):
    oned.lag_reads(3600)
    await call(oned, "one.vm.allocate", "NAME=web CPU=1 MEMORY=1", True)
    assert (await nebula.ensure(change(labels=["x"]), timeout=10)).labels == ("x",)
    async with oned.client() as other:
        assert await other.delete(BASE, adopt=True, timeout=10)
    assert [live(oned), await nebula.get(change())] == [[], None]


async def test_a_follower_that_has_the_wrong_names_is_not_believed(oned, nebula):
    """A real leader that died had given an id to one VM, and its successor to another."""
    await call(oned, "one.vm.allocate", "NAME=a CPU=1 MEMORY=1", True)
    oned.lag_reads(3600)
    await call(oned, "one.vm.rename", 0, "b")
    await call(oned, "one.vm.allocate", "NAME=a CPU=1 MEMORY=1", True)
    found = await asyncio.gather(*(nebula.get(VirtualMachine(name=name)) for name in "ab"))
    assert [vm and vm.id for vm in found] == [1, 0]


async def test_a_restart_or_revert_is_sent_again_if_the_caller_allows(oned, nebula):
    await nebula.ensure(web())
    snapshot = await nebula.ensure(Snapshot(vm=web(), name="before"))
    oned.requests.clear()
    for method in ("one.vm.action", "one.vm.snapshotrevert"):
        oned.inject(Fault.reply(502, ""), when=of(method))
    await nebula.restart(web(), idempotent=True)
    await nebula.revert(snapshot, idempotent=True)
    assert verbs(oned.writes) == ["reboot"] * 2 + ["snapshotrevert"] * 2


@pytest.mark.parametrize("lag", [0, 20])
@pytest.mark.parametrize("fault", [Fault.drop_after(), Fault.drop_before(), Fault.land_late(10)])
async def test_groups_and_a_shutdown_ride_out_lost_writes(oned, nebula, fault, lag):
    for name in ("old", "new"):
        await nebula.ensure(SecurityGroup(name=name))
    await nebula.ensure(Image(name="data", datastore="default", size_mb=8, persistent=True))
    oned.lag_reads(lag, every_read=True)
    old, new = (Nic(network="public", security_groups=[name]) for name in ("old", "new"))
    for method, nics, groups in [
        ("detachsg", [old], ["100"]),
        ("attachsg", [new], ["101"]),
        ("detachsg", [new, old], ["101", "100"]),
    ]:
        oned.inject(fault, when=of(f"one.vm.{method}"))
        await nebula.ensure(web(host=0, disks=["ubuntu", "data"], nics=nics), allow_restart=True)
        assert [nic["SECURITY_GROUPS"] for nic in oned.vms()[0]["TEMPLATE"]["NIC"]] == groups
        assert live(oned) == RUNNING
    oned.inject(fault, when=of("one.vm.action"))
    assert await nebula.delete(change())
    assert (live(oned), "terminate-hard" in verbs(oned.writes)) == ([], False)
