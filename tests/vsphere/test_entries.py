"""What leaves a stack's code leaves vCenter, and what others added stays."""

import pytest
from pyVmomi import vim

from cloudsync import Exactly, OperationFailed, StackFailed, WouldLoseData
from cloudsync.specs.record import parse_record
from cloudsync.vsphere import (
    AntiAffinityRule,
    ClusterModule,
    Disk,
    DistributedPortGroup,
    Folder,
    HostGroup,
    Nic,
    ResourcePool,
    Snapshot,
    Tag,
    TagCategory,
    VmGroup,
    VmHostRule,
)
from tests.stack.support import actions, but, failures, stack_of, statuses
from tests.support import no_writes
from tests.vsphere.support import changes_in, killed_at_write, named, web, writes

LABELS = TagCategory(name="labels", cardinality="multiple")
A, B = (Tag(category=LABELS, name=name) for name in "ab")
HOME = Folder(name="home")


async def names(vsphere, kind, **filters):
    return {each.name async for each in vsphere.list(kind, **filters)}


async def test_keys_nics_tags_and_memberships_go_and_a_strangers_stay(vcenter, vsphere):
    ours, theirs = vcenter.add_cluster_module(), vcenter.add_cluster_module()
    for spec in (
        LABELS,
        A,
        B,
        VmGroup(name="ours"),
        VmGroup(name="theirs"),
        ResourcePool(name="p"),
    ):
        await vsphere.ensure(spec)
    vcenter.add_network("public"), vcenter.add_network("backup")
    full = web(
        extra_config={"guestinfo.Key": "1"},
        nics=[Nic(slot=1, network="public")],
        tags=["a"],
        vm_group="ours",
        cluster_module=ours,
        pool="p",
    )
    await stack_of(vsphere, full).apply()
    strangers = {"extra_config": {"backup": "1"}, "nics": [Nic(slot=2, network="backup")]}
    await vsphere.ensure(named(**strangers, tags=["b"], vm_group="theirs", cluster_module=theirs))
    stack = stack_of(vsphere, web())
    with no_writes(vcenter):
        assert not await vsphere.diff(web())
        plan = await stack.plan()
    gone = {"extra_config.guestinfo.Key", "nics.1", "tags.a", "vm_group", "cluster_module", "pool"}
    assert changes_in(plan).keys() == gone
    assert [i.name for i in plan.items if i.action == "undeclared"] == ["NIC 2 on backup of VM web"]
    assert {change.field for change in (await stack.apply(plan=plan))[web()].changes} == gone
    (vm,) = vcenter.vms()
    assert [key for key in vm.extra_config if not key.startswith("cloudsync.")] == ["backup"]
    assert (vm.networks, vm.pool) == (("VM Network", "backup"), "Resources")
    assert vcenter.tags(vm.id) == {"labels/b"}
    assert [vcenter.vm_group("ours"), vcenter.cluster_module(ours)] == [[], []]
    assert [vcenter.vm_group("theirs"), vcenter.cluster_module(theirs)] == [["web"], ["web"]]
    # They are forgotten, so that someone else's of the same name is not taken for ours.
    await vsphere.ensure(but(full, template=None))
    assert not await stack.plan()


@pytest.mark.parametrize("is_refused_once", [False, True])
@pytest.mark.parametrize("protect", [None, True])
async def test_an_edit_that_joins_a_group_and_powers_on(vcenter, vsphere, protect, is_refused_once):
    """Its first write is the record's, and not the join's."""
    await stack_of(vsphere, web(power="off")).apply()
    if is_refused_once:
        vcenter.fail_next_task("ReconfigVM_Task", vim.fault.ConcurrentAccess())
    stack = stack_of(vsphere)
    stack.add(vsphere, web(power="on", vm_group="zone-a"), protect=protect)
    await stack.apply(timeout=120)
    assert (vcenter.vm_group("zone-a"), vcenter.vms()[0].power) == (["web"], "on")
    assert not await stack.plan()


@pytest.mark.parametrize("number", range(5))
async def test_an_exchange_of_entries_survives_a_crash_at_each_write(vcenter, vsphere, number):
    def code(client, key, tag):
        return stack_of(client, web(extra_config={key: "1"}, tags=[tag]), A, B)

    await code(vsphere, "old", A).apply()
    await killed_at_write(vcenter, min(number, 3), number < 4, lambda c: code(c, "new", B).apply())
    await stack_of(vsphere, web(), A, B).apply()
    (vm,) = vcenter.vms()
    assert ({"old", "new"} & vm.extra_config.keys(), vcenter.tags(vm.id)) == (set(), set())


async def test_the_record_rides_on_the_reconfigure(vcenter, vsphere):
    await stack_of(
        vsphere, web(extra_config={"old": "1"}, nics=[Nic(network="VM Network")])
    ).apply()
    with writes(vcenter) as sent:
        await stack_of(vsphere, web(extra_config={"new": "1"}, nics=[Nic(slot=0)])).apply()
    assert sent == ["ReconfigVM_Task"]


async def test_a_nic_with_no_slot_is_recorded_in_the_one_that_it_means(vcenter, vsphere):
    vcenter.add_network("backup")
    await vsphere.ensure(web(name="two", nics=[Nic(slot=1, network="backup")], is_template=True))
    stack = stack_of(vsphere, web(template="two", nics=[Nic(network="backup")]))
    await stack.apply()
    assert vcenter.vms()[0].networks == ("VM Network", "backup")
    assert actions(await stack.plan()) == {}


async def test_a_disk_that_leaves_the_code_is_discarded_only_with_consent(vcenter, vsphere):
    disks = [Disk(target="scsi0:0", size_gb=30), Disk(target="scsi0:1", size_gb=5)]
    await stack_of(vsphere, web(disks=disks)).apply()
    await vsphere.ensure(named(disks=[Disk(target="scsi0:2", size_gb=9)]))
    (before,), files, stack = vcenter.vms(), vcenter.disk_files(), stack_of(vsphere, web())
    with no_writes(vcenter):
        assert changes_in(await stack.plan()) == {"disks.scsi0:1": (5, None, "data loss")}
        with pytest.raises(StackFailed) as caught:
            await stack.apply(prune=True)
    assert isinstance(failures(caught)["web"], WouldLoseData)
    await stack.apply(allow_data_loss=True)
    assert [size for _, size in vcenter.vms()[0].disks] == [30, 9]
    assert files - vcenter.disk_files() == {before.disks[1][0]}
    assert not await stack.plan()


async def test_exactly_discards_an_added_disk_but_not_from_under_a_snapshot(vcenter, vsphere):
    await vsphere.ensure(web(disks=[Disk(target="scsi0:1", size_gb=5)]))
    snapshot, only = await vsphere.ensure(Snapshot(vm="web", name="s")), [Disk(target="scsi0:0")]
    with no_writes(vcenter), pytest.raises(OperationFailed, match="while the VM has snapshots"):
        await vsphere.ensure(named(disks=Exactly(only)), allow_data_loss=True)
    await vsphere.delete(snapshot)
    assert len((await vsphere.ensure(named(disks=Exactly(only)), allow_data_loss=True)).disks) == 1


async def test_members_leave_a_host_group_and_a_rule(vcenter, vsphere):
    def code(hosts, vms):
        return stack_of(
            vsphere, HOME, HostGroup(name="h", hosts=hosts), AntiAffinityRule(name="r", vms=vms)
        )

    ids = {name: vcenter.add_vm(name).id for name in "abcd"}
    await code(["esx-a1", "esx-a2"], ["a", "b", "c"]).apply()
    theirs = (await vsphere.ensure(HostGroup(name="h", hosts=["esx-b1"]))).hosts[-1:]
    await vsphere.ensure(AntiAffinityRule(name="r", vms=["d"]))
    stack = code(None, ["a", "b"])
    assert actions(await stack.plan()) == {"h": "change", "r": "change"}
    await stack.apply()
    assert (await vsphere.get(HostGroup(name="h"))).hosts == theirs
    assert (await vsphere.get(AntiAffinityRule(name="r"))).vms == tuple(map(ids.get, "abd"))
    assert not await stack.plan()


@pytest.mark.parametrize("keeper", [HOME, web(), LABELS, DistributedPortGroup(name="net")])
async def test_groups_rules_and_snapshots_are_dropped_and_pruned(vcenter, vsphere, keeper):
    vcenter.add_vm("theirs")
    found = VmGroup(name="found")
    rule = VmHostRule(name="r", vm_group=VmGroup(name="v"), host_group=HostGroup(name="h"))
    await vsphere.ensure(found), await vsphere.ensure(Snapshot(vm="theirs", name="backup"))
    await stack_of(vsphere, keeper, found, rule, Snapshot(vm="theirs", name="s")).apply()
    stack = stack_of(vsphere, keeper)
    assert sorted(actions(await stack.plan()).values()) == ["dropped"] * 4
    await stack.apply(prune=True)
    assert await names(vsphere, VmGroup) == {"found", "zone-a", "zone-b"}
    assert "h" not in await names(vsphere, HostGroup)
    assert "r" not in await names(vsphere, VmHostRule)
    assert vcenter.vms()[0].snapshots == ("backup",)
    await vsphere.ensure(VmGroup(name="v"))
    assert not await stack.plan()


async def test_a_snapshot_of_the_stacks_own_vm(vcenter, vsphere):
    vm = web(folder=HOME)
    await stack_of(vsphere, Snapshot(vm=vm, name="a/b", description="one")).apply()
    await vsphere.ensure(Snapshot(vm=vm, name="backup"))
    edited = Snapshot(vm=vm, name="a/b", description="two", memory=True)
    assert changes_in(await stack_of(vsphere, edited).plan()) == {
        "description": ("one", "two", None)
    }
    assert (await stack_of(vsphere, edited).apply())[edited].description == "two"
    await stack_of(vsphere, vm).apply(prune=True)
    assert vcenter.vms()[0].snapshots == ("backup",)


async def test_a_module_is_the_stacks_once_it_is_claimed(vcenter, vsphere):
    claimed, found = (ClusterModule(id=vcenter.add_cluster_module()) for _ in range(2))
    stack = stack_of(vsphere, web(cluster_module=claimed), found)
    stack.add(vsphere, claimed, claim=True)
    await stack.apply()
    await stack.destroy()
    assert await names(vsphere, ClusterModule) == {found.id}


async def test_a_thousand_groups_are_kept_by_the_resource_that_has_room(vcenter, vsphere):
    groups = [VmGroup(name=f"g{number}") for number in range(1000)]
    await stack_of(vsphere, HOME, web(power="off"), *groups).apply()
    record = vcenter.vms()[0].extra_config["cloudsync.record"].partition(",")[2]
    assert len(parse_record(record).guests) == 1000
    with writes(vcenter) as sent:
        result = await stack_of(vsphere, HOME, web(power="off"), *groups[1:]).apply(prune=True)
    assert [name for name, status in statuses(result).items() if status != "unchanged"] == ["g0"]
    assert sent == ["ReconfigureComputeResource_Task", "ReconfigVM_Task"]


async def test_the_record_gives_way_to_a_long_description(vsphere):
    long = but(LABELS, description="x" * 160)
    await stack_of(vsphere, LABELS).apply()
    made = (await stack_of(vsphere, long).apply())[long]
    assert (made.description, len(made.raw["description"]) <= 255) == (long.description, True)
    assert not await stack_of(vsphere, long).plan()
    assert statuses(await stack_of(vsphere, long).destroy()) == {"labels": "deleted"}


async def test_a_templates_tag_is_dropped_though_it_cannot_be_reconfigured(vcenter, vsphere):
    await stack_of(vsphere, web(is_template=True, tags=[A]), B).apply()
    stack = stack_of(vsphere, template := web(is_template=True, tags=[B]), A)
    assert vcenter.tags((await stack.apply())[template].id) == {"labels/b"}
    assert not await stack.plan()
    await vsphere.ensure(named(is_template=False))
    await stack_of(vsphere, web(), A, B).apply()
    assert vcenter.tags(vcenter.vms()[0].id) == set()
