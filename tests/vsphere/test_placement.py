import asyncio
import itertools

import pytest
from pyVmomi import vim

from cloudsync import (
    REMOVE,
    Exactly,
    InvalidSpec,
    NeedsReplacement,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.testing import Fault
from cloudsync.vsphere import (
    AntiAffinityRule,
    ClusterModule,
    HostGroup,
    VirtualMachine,
    VmGroup,
    VmHostRule,
)
from tests.support import after, apart, no_writes, of
from tests.vsphere.support import WEB, named, web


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


async def test_all_that_queues_on_a_cluster_goes_out_as_one_edit(vcenter, vsphere):
    for name in "abcdxy":
        vcenter.add_vm(name)
    await asyncio.gather(*(vsphere.ensure(named(name, vm_group="zone-a")) for name in "ab"))
    vcenter.requests.clear()
    first = asyncio.create_task(vsphere.ensure(VmGroup(name="holds the lock")))
    queued = [
        named("a", vm_group=REMOVE),
        named("c", vm_group="zone-a"),
        named("d", vm_group="zone-b"),
        HostGroup(name="h", hosts=["esx-a1"]),
        AntiAffinityRule(name="apart", vms=["x", "y"]),
    ]
    results = await asyncio.gather(*(after(0.5, vsphere.ensure(spec)) for spec in queued))
    await first
    assert (vcenter.vm_group("zone-a"), vcenter.vm_group("zone-b")) == (["b", "c"], ["d"])
    assert all(result.changes for result in results)
    assert [request.arguments["modify"] for request in vcenter.writes] == [True, True]


async def test_clients_that_share_locks_undo_none_of_each_others_joins(vcenter, vsphere, runtime):
    """Edits in progress are hidden, so that only the lock can help."""
    vcenter._vcenter.cluster.properties["recentTask"] = []
    names = [vcenter.add_vm(f"vm-{n}").name for n in range(10)]
    async with vcenter.client(runtime=runtime) as other:
        joins = (
            after(0.3 * n, (vsphere, other)[n % 2].ensure(named(name, vm_group="zone-a")))
            for n, name in enumerate(names)
        )
        await asyncio.gather(*joins)
    assert sorted(vcenter.vm_group("zone-a")) == names
    edits = [set(each.arguments["spec"].groupSpec[0].info.vm) for each in vcenter.writes]
    assert all(earlier < later for earlier, later in itertools.pairwise(edits))


async def test_one_cancelled_or_deleted_member_does_not_spoil_the_edit(vcenter, vsphere):
    vms = [vcenter.add_vm(name) for name in ("cancelled", "deleted", "a", "b")]
    first = asyncio.create_task(vsphere.ensure(VmGroup(name="holds the lock")))
    await asyncio.sleep(0.2)
    joins = [asyncio.create_task(vsphere.ensure(named(vm.name, vm_group="zone-a"))) for vm in vms]
    await asyncio.sleep(0.2)
    joins[0].cancel()
    vcenter._world.objects[vms[1].id].remove()
    outcomes = await asyncio.gather(first, *joins, return_exceptions=True)
    assert (type(outcomes[2]), vcenter.vm_group("zone-a")) == (NotFound, ["a", "b"])


async def test_a_zone_is_built_from_nothing(vcenter, vsphere):
    vms, hosts = VmGroup(name="c"), HostGroup(name="c-hosts", hosts=["/dc/host/cluster/esx-a2"])
    rule = VmHostRule(name="c-rule", vm_group=vms, host_group=hosts, mandatory=True)
    with no_writes(vcenter), pytest.raises(NotFound, match="no VM group 'c'"):
        await vsphere.ensure(rule)
    for spec in (vms, hosts, rule):
        await vsphere.ensure(spec)
    assert (await vsphere.ensure(web(vm_group=vms))).host == "esx-a2"
    wider = await vsphere.ensure(HostGroup(name="c-hosts", hosts=["esx-a1", "esx-b1"]))
    narrower = await vsphere.ensure(HostGroup(name="c-hosts", hosts=Exactly(["esx-b1", "esx-a1"])))
    assert (len(wider.hosts), narrower.hosts) == (3, wider.hosts[1:])
    avoiding = await vsphere.ensure(VmHostRule(name="c-rule", avoid=True))
    assert ([change.field for change in avoiding.changes], avoiding.mandatory) == (["avoid"], True)
    assert (await vsphere.restart(WEB)).host in ("esx-a2", "esx-b2")
    with pytest.raises(OperationFailed, match="used by the rule c-rule"):
        await vsphere.delete(hosts, cascade=True)


async def test_an_anti_affinity_rule_merges_its_vms_and_needs_two(vcenter, vsphere):
    ids = tuple(vcenter.add_vm(name).id for name in "abc")
    await vsphere.ensure(AntiAffinityRule(name="r", vms=["a", "b"], mandatory=True))
    assert (await vsphere.ensure(AntiAffinityRule(name="r", vms=[named("c")]))).vms == ids
    started = await asyncio.gather(*(vsphere.start(named(name)) for name in "abc"))
    assert len({vm.host for vm in started}) == 3
    with no_writes(vcenter):
        with pytest.raises(InvalidSpec, match="two or more"):
            await vsphere.ensure(AntiAffinityRule(name="r", vms=Exactly(["a"])))
        with pytest.raises(InvalidSpec, match="is a VM-host rule, not"):
            await vsphere.ensure(AntiAffinityRule(name="zone-a-rule", enabled=False))


@pytest.mark.parametrize("verb", ["ensure", "delete"])
async def test_an_item_that_another_process_adds_or_removes_first_is_no_error(vcenter, verb):
    group = VmGroup(name="new")
    async with vcenter.client(runtime=apart()) as one, vcenter.client(runtime=apart()) as other:
        await (one.ensure if verb == "delete" else one.get)(group)
        await other.get(group)
        await asyncio.gather(*(getattr(each, verb)(group) for each in (one, other)))
        assert bool(await one.get(group)) == (verb == "ensure")
    assert len(vcenter.writes) == 2 + (verb == "delete")


@pytest.mark.parametrize("drs", [{"enabled": False}, {"defaultVmBehavior": "manual"}], ids=str)
async def test_without_drs_a_preferred_zone_needs_a_host_too(vcenter, vsphere, drs):
    for rule in [each async for each in vsphere.list(VmHostRule)]:
        await vsphere.ensure(VmHostRule(name=rule.name, mandatory=False))
    off = vim.cluster.ConfigSpecEx(drsConfig=vim.cluster.DrsConfigInfo(**drs))
    await vsphere.call("/dc/host/cluster", "ReconfigureComputeResource_Task", spec=off, modify=True)
    with no_writes(vcenter), pytest.raises(InvalidSpec, match="no DRS to choose a host"):
        await vsphere.ensure(web(vm_group="zone-a"))
    assert (await vsphere.ensure(web(vm_group="zone-a", host="esx-b1"))).host == "esx-b1"


async def test_partly_automated_drs_places_a_new_vm(vcenter, vsphere):
    drs = vim.cluster.DrsConfigInfo(defaultVmBehavior="partiallyAutomated")
    spec = vim.cluster.ConfigSpecEx(drsConfig=drs)
    await vsphere.call(
        "/dc/host/cluster", "ReconfigureComputeResource_Task", spec=spec, modify=True
    )
    await vsphere.ensure(web(vm_group="zone-b", wait_for="power"))
    assert vcenter.vms()[0].host.startswith("esx-b")


async def test_a_join_keeps_the_fields_of_a_group_that_we_do_not_model(vcenter, vsphere):
    group = vim.cluster.VmGroup(name="theirs", userCreated=True, uniqueID="their-id")
    add = vim.cluster.ConfigSpecEx(groupSpec=[vim.cluster.GroupSpec(operation="add", info=group)])
    await vsphere.call("/dc/host/cluster", "ReconfigureComputeResource_Task", spec=add, modify=True)
    await vsphere.ensure(web(vm_group="theirs", power="off"))
    after_join = (await vsphere.get(VmGroup(name="theirs"))).raw
    assert (len(after_join.vm), after_join.userCreated, after_join.uniqueID) == (
        1,
        True,
        "their-id",
    )


async def test_without_drs_a_zone_needs_a_host_and_a_template_keeps_its_own(vcenter, vsphere):
    off = vim.cluster.ConfigSpecEx(drsConfig=vim.cluster.DrsConfigInfo(enabled=False))
    await vsphere.call("/dc/host/cluster", "ReconfigureComputeResource_Task", spec=off, modify=True)
    with no_writes(vcenter), pytest.raises(InvalidSpec, match="no DRS to choose a host"):
        await vsphere.ensure(web(vm_group="zone-a"))
    anywhere = await vsphere.ensure(web(name="anywhere", power="off"))
    assert (await vsphere.start(anywhere)).host == anywhere.host
    await vsphere.ensure(web(host="esx-b1", is_template=True))
    assert (await vsphere.ensure(named(is_template=False))).host == "esx-b1"
