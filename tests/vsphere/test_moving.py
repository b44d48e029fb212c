"""`migrate`, `evacuate` and `return_to_service`, judged from the server."""

import asyncio
import itertools
import os
from collections import Counter

import pytest
from pyVmomi import vim, vmodl

from cloudsync import AlreadyExists, InvalidSpec, NotFound, OperationFailed, Reason
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.testing.vsphere.cluster import Cluster
from cloudsync.vsphere import Folder, Host, ResourcePool, Snapshot
from tests.support import apart, no_writes, of, sent
from tests.vsphere.support import add_devices, disk_at, machine, named, web

EXHAUSTIVE = bool(os.environ.get("CLOUDSYNC_EXHAUSTIVE"))


def host(vcenter, name):
    return vcenter._vcenter.cluster.children[name]


def put(vcenter, name, on="esx-a1", *, running=True):
    vm = machine(vcenter, vcenter.add_vm(name))
    vm.run_on(host(vcenter, on))
    if running:
        vm.start(*vm.place(vm.host))
    return vm


def add_rule(vcenter, kind, name, **fields):
    rule = vim.cluster.RuleSpec(operation="add", info=kind(name=name, enabled=True, **fields))
    vcenter._vcenter.cluster.apply(vim.cluster.ConfigSpecEx(rulesSpec=[rule]), modify=True)


def keep_apart(vcenter, *vms, name="apart"):
    add_rule(vcenter, vim.cluster.AntiAffinityRuleSpec, name, vm=[vm.ref for vm in vms])


def zone(vcenter, name, vms, hosts, *, mandatory):
    groups = (
        vim.cluster.VmGroup(name=name, vm=[vm.ref for vm in vms]),
        vim.cluster.HostGroup(name=f"{name}-hosts", host=[host(vcenter, h).ref for h in hosts]),
    )
    edit = [vim.cluster.GroupSpec(operation="add", info=each) for each in groups]
    vcenter._vcenter.cluster.apply(vim.cluster.ConfigSpecEx(groupSpec=edit), modify=True)
    names = {"vmGroupName": name, "affineHostGroupName": f"{name}-hosts"}
    add_rule(vcenter, vim.cluster.VmHostRuleInfo, name, mandatory=mandatory, **names)


def without_drs(vcenter):
    drs = vim.cluster.DrsConfigInfo(enabled=False)
    vcenter._vcenter.cluster.apply(vim.cluster.ConfigSpecEx(drsConfig=drs), modify=True)


def where(vcenter):
    return {vm.name: vm.host for vm in vcenter.vms()}


def most_at_once(vcenter):
    """Gives a list that gets the number of unfinished moves as each new one arrives."""
    seen, tasks = [], vcenter._vcenter.tasks
    submit = tasks.submit

    def counting(entity, method, work, **options):
        task = submit(entity, method, work, **options)
        if method == "RelocateVM_Task":
            seen.append(
                sum(t["info"].descriptionId.endswith(".relocate") for t in tasks.unfinished)
            )
        return task

    tasks.submit = counting
    return seen


async def test_a_vm_moves_everywhere_at_once_and_a_rerun_writes_nothing(vcenter, vsphere):
    vcenter.add_datastore("spare")
    folder, pool = (
        await vsphere.ensure(Folder(name="f")),
        await vsphere.ensure(ResourcePool(name="p")),
    )
    spec = web(host="esx-a1", wait_for="power")
    await vsphere.ensure(spec)
    to = {"host": Host(name="esx-b2"), "datastore": "spare", "pool": pool, "folder": folder}

    moved = await vsphere.migrate(spec, **to)
    (vm,) = vcenter.vms()
    assert (vm.host, vm.pool, vm.folder, vm.power) == ("esx-b2", "p", "/dc/vm/f", "on")
    assert (vm.disks[0][0][:7], len(vm.power_ons)) == ("[spare]", 1)
    assert [change.field for change in moved.changes] == ["host", "datastore", "pool", "folder"]
    with no_writes(vcenter):
        assert (await vsphere.migrate(spec, **to)).changes == ()
        assert not await vsphere.diff(spec.model_copy(update={"folder": folder}))
        with pytest.raises(NotFound):
            await vsphere.migrate(spec, host="esx-a1", folder=folder)
    await vsphere.delete(named(folder=folder))
    assert [file for file in vcenter.disk_files() if "ubuntu" not in file] == []


async def test_a_move_that_cannot_work_is_refused_before_any_write(vcenter, vsphere):
    vcenter.add_datastore("local", hosts=["esx-b1"])
    one, two = put(vcenter, "one"), put(vcenter, "two", "esx-a2")
    keep_apart(vcenter, one, two)
    zone(vcenter, "near", [one], ["esx-a1", "esx-a2", "esx-b1"], mandatory=True)
    host(vcenter, "esx-b1").patch("runtime", inMaintenanceMode=True)
    folder = await vsphere.ensure(Folder(name="f"))
    await vsphere.ensure(Folder(parent=folder, name="one"))
    with no_writes(vcenter):
        for to, error, cause in (
            ({"host": "esx-a2"}, OperationFailed, "apart from VM two.*break_preferences"),
            ({"host": "esx-b2", "break_preferences": True}, OperationFailed, "rule near keeps"),
            ({"host": "esx-b1"}, OperationFailed, "maintenance"),
            ({"datastore": "local"}, OperationFailed, "lacks datastore local"),
            ({"host": "esx-z9"}, NotFound, "no host 'esx-z9'"),
            (
                {"host": "esx-a2", "break_preferences": True, "folder": folder},
                AlreadyExists,
                "name",
            ),
            ({}, InvalidSpec, "needs host="),
        ):
            with pytest.raises(error, match=cause):
                await vsphere.migrate(named("one"), **to)
    await vsphere.migrate(named("one"), host="esx-a2", break_preferences=True)
    assert where(vcenter)["one"] == "esx-a2"


async def test_two_that_must_stay_apart_do_not_both_take_one_host(vcenter, vsphere):
    vms = put(vcenter, "one"), put(vcenter, "two", "esx-a2")
    vcenter._vcenter.cluster.modules["m"] = [vm.id for vm in vms]
    moves = (vsphere.migrate(named(vm["name"]), host="esx-b1") for vm in vms)
    outcomes = await asyncio.gather(*moves, return_exceptions=True)
    assert sum("cluster module m keeps it apart" in str(each) for each in outcomes) == 1
    assert list(where(vcenter).values()).count("esx-b1") == 1


async def test_another_cluster_takes_only_a_vm_that_no_rule_binds(vcenter, vsphere):
    shared = {path: vcenter._vcenter.cluster.properties[path] for path in ("datastore", "network")}
    other = Cluster(vcenter._vcenter._folders["host"], "other", ["esx-c1"], **shared)
    free, bound = put(vcenter, "free"), put(vcenter, "bound")
    zone(vcenter, "near", [bound], ["esx-a1"], mandatory=False)
    with no_writes(vcenter), pytest.raises(OperationFailed, match="free of rule near"):
        await vsphere.migrate(named("bound"), host="esx-c1")
    await vsphere.migrate(named("free"), pool="/dc/host/other/Resources")
    assert (free.host["name"], free["resourcePool"]) == ("esx-c1", other.pool.ref)


async def test_a_borrowed_disk_stays_where_it_is_and_outlives_the_vm(vcenter, vsphere):
    vcenter.add_datastore("spare")
    vm, file = vcenter.add_vm("web"), "[datastore] volumes/data.vmdk"
    store = machine(vcenter, vm)["datastore"][0]
    added = disk_at(
        2, "[second] web/web_1.vmdk", datastore=vcenter._vcenter.add_datastore("second").ref
    )
    add_devices(vcenter, vm, disk_at(1, file, datastore=store), added)
    vcenter._world.directories["[datastore] volumes"] = {file}
    await vsphere.migrate(named(), datastore="spare")
    assert [path[:7] if path != file else path for path, _ in vcenter.vms()[0].disks] == [
        "[spare]",
        file,
        "[spare]",
    ]
    await vsphere.delete(named(), adopt=True)
    assert file in vcenter.disk_files()


async def test_moves_of_disks_go_two_at_a_time_from_one_host(vcenter, vsphere):
    vcenter.add_datastore("spare")
    vms, seen = [put(vcenter, f"vm{n}") for n in range(5)], most_at_once(vcenter)
    await asyncio.gather(*(vsphere.migrate(named(vm["name"]), datastore="spare") for vm in vms))
    assert (len(seen), max(seen)) == (5, 2)


async def test_a_lost_reply_moves_it_once(vcenter, vsphere):
    put(vcenter, "web")
    vcenter.inject(Fault.drop_after(), when=of("RelocateVM_Task"))
    assert (await vsphere.migrate(named(), host="esx-b1")).host == "esx-b1"
    assert len(sent(vcenter, "RelocateVM_Task")) == 1


def crowd(vcenter, count):
    """A host's worth of VMs, with each sort of rule among them. Returns the judge of the rules."""
    vms = [put(vcenter, f"vm{n}", running=n % 10 != 9) for n in range(count)]
    peers = [put(vcenter, f"peer{n}", on) for n, on in enumerate(["esx-a2", "esx-b1", "esx-b2"])]
    keep_apart(vcenter, vms[0], peers[0], peers[1])
    vcenter._vcenter.cluster.modules["m"] = [vms[1].id, peers[1].id, peers[2].id]
    add_rule(vcenter, vim.cluster.AffinityRuleSpec, "together", vm=[vm.ref for vm in vms[2:5]])
    zone(vcenter, "must", vms[4:7], ["esx-a1", "esx-b1"], mandatory=True)
    zone(vcenter, "should", vms[7:10], ["esx-a1", "esx-b2"], mandatory=False)

    def judge():
        now = where(vcenter)
        wanted = ["esx-b2", "esx-a2", *["esx-b1"] * 5, *["esx-b2"] * 3]
        assert [now[vm["name"]] for vm in vms[:10]] == wanted
        source = host(vcenter, "esx-a1")
        assert (source.vms, source["runtime"].inMaintenanceMode) == ({}, True)
        assert all(len(vm.power_ons) == (vm.power == "on") for vm in vcenter.vms())

    return judge


@pytest.mark.parametrize("has_drs", [True, False])
async def test_a_host_is_emptied_within_the_rules_and_comes_back(vcenter, vsphere, has_drs):
    judge, seen = crowd(vcenter, 12), most_at_once(vcenter)
    if not has_drs:
        without_drs(vcenter)
    emptied = await vsphere.evacuate("esx-a1")
    judge()
    assert (emptied.state, emptied.vm_count, max(seen)) == ("maintenance", 0, 8)
    assert len(emptied.changes) == 1 + 12 + 1  # With its state, and the template.
    assert (vcenter.writes[0].operation == "EnterMaintenanceMode_Task") == (not has_drs)
    with no_writes(vcenter):
        assert (await vsphere.evacuate(emptied)).changes == ()
    assert (await vsphere.return_to_service(emptied)).state == "ready"
    assert host(vcenter, "esx-a1").is_open
    with no_writes(vcenter):
        await vsphere.return_to_service("esx-a1")


async def test_every_vm_that_has_nowhere_to_go_is_named_before_anything_moves(vcenter, vsphere):
    vcenter.add_datastore("local", hosts=["esx-a1"])
    await vsphere.ensure(web(name="stopped", host="esx-a1", datastore="local", power="off"))
    await vsphere.ensure(web(name="huge", host="esx-a1", memory_mb=2**19, wait_for="power"))
    put(vcenter, "free")
    zone(vcenter, "pin", [put(vcenter, "pinned")], ["esx-a1"], mandatory=True)
    others = ["esx-a2", "esx-b1", "esx-b2"]
    keep_apart(vcenter, put(vcenter, "spread"), *(put(vcenter, f"on-{h}", h) for h in others))
    modern = put(vcenter, "modern")
    with no_writes(vcenter), pytest.raises(OperationFailed) as caught:
        await vsphere.evacuate("esx-a1")
    assert caught.value.reason is Reason.NO_ROOM
    assert caught.value.subject == "stopped, huge, pinned, spread"
    for cause in ("lacks datastore local", "no room", "rule pin", "apart from", "move_stopped"):
        assert cause in caught.value.message

    for name in ("huge", "pinned"):
        await vsphere.stop(named(name), grace=0)
    for name in others:
        host(vcenter, name).incompatible.add(modern.id)
    evacuate = lambda: vsphere.evacuate("esx-a1", move_stopped=False, break_preferences=True)  # noqa: E731
    with no_writes(vcenter), pytest.raises(OperationFailed, match="VM modern .*CPU features"):
        await evacuate()
    host(vcenter, "esx-b1").incompatible.clear()
    assert (await evacuate()).state == "maintenance"
    assert where(vcenter)["modern"] == "esx-b1"
    assert {vm for vm, on in where(vcenter).items() if on == "esx-a1"} == {
        "stopped",
        "huge",
        "pinned",
    }


async def test_a_vm_with_one_possible_host_gets_its_room_before_those_with_several(
    vcenter, vsphere
):
    vms = [put(vcenter, f"vm{n}") for n in range(3)]
    size = vms[0]["config"].hardware.memoryMB
    for name in ("esx-a2", "esx-b1", "esx-b2"):
        host(vcenter, name).memory_mb = 4096 + size
    zone(vcenter, "near", vms[2:], ["esx-a1", "esx-a2"], mandatory=True)
    await vsphere.evacuate("esx-a1")
    assert where(vcenter)["vm2"] == "esx-a2"
    assert len(set(where(vcenter).values())) == 3


async def test_a_failed_move_is_tried_elsewhere_and_then_named(vcenter, vsphere):
    without_drs(vcenter)
    put(vcenter, "web")
    fault = vmodl.fault.SystemError(reason="x", msg="The vMotion network is down.")
    for _ in range(3):
        vcenter.fail_next_task("RelocateVM_Task", fault)
    with pytest.raises(OperationFailed, match=r"VM web .*vMotion network is down"):
        await vsphere.evacuate("esx-a1", move_stopped=False)
    assert len({r.arguments["spec"].host for r in sent(vcenter, "RelocateVM_Task")}) == 3
    assert (await vsphere.get(Host(name="esx-a1"))).state == "entering maintenance"
    assert (await vsphere.return_to_service("esx-a1")).state == "ready"
    assert host(vcenter, "esx-a1").is_open


async def test_a_vm_that_comes_meanwhile_is_moved_too_and_vcenters_agents_are_not(vcenter, vsphere):
    put(vcenter, "early")
    agent = put(vcenter, "vCLS-1", running=False)
    owner = vim.ext.ManagedByInfo(extensionKey="com.vmware.vim.eam", type="cluster-agent")
    agent.patch("config", managedBy=owner)
    asyncio.get_running_loop().call_later(10, put, vcenter, "late")
    await vsphere.evacuate("esx-a1")
    assert "esx-a1" not in where(vcenter).values()
    moved = {request.target for request in sent(vcenter, "RelocateVM_Task")}
    assert (len(moved), agent.id in moved) == (3, False)


async def test_two_hosts_are_emptied_at_once_without_trading_vms(vcenter, vsphere):
    for n, on in enumerate(["esx-a1", "esx-a2"] * 2):
        put(vcenter, f"vm{n}", on)
    await asyncio.gather(vsphere.evacuate("esx-a1"), vsphere.evacuate("esx-a2"))
    assert set(where(vcenter).values()) == {"esx-b1", "esx-b2"}


async def killed_and_rerun(count, number, *, has_drs, acts, only_writes):
    """Whether the first run lived to send that many requests."""
    async with VSphereSimulator() as vcenter:
        judge, seen, counter = crowd(vcenter, count), most_at_once(vcenter), itertools.count()
        if not has_drs:
            without_drs(vcenter)
        async with vcenter.client(runtime=apart()) as doomed:
            run = asyncio.create_task(doomed.evacuate("esx-a1"))

            def kill(request):
                counts = not run.done() and (request.writes or not only_writes)
                return counts and next(counter) == number and run.cancel()

            vcenter.inject(Fault.hang(acts=acts), when=kill)
            await asyncio.wait([run])
        async with vcenter.client(runtime=apart()) as client:
            await client.evacuate("esx-a1")
        judge()
        acted = (r for r in sent(vcenter, "RelocateVM_Task") if acts or not r.faulted)
        assert set(Counter(request.target for request in acted).values()) == {1}
        assert max(seen) <= 8
        return run.cancelled()


@pytest.mark.parametrize(
    ("number", "has_drs", "acts"),
    [(n, n % 2 == 1, acts) for n in range(52) for acts in (True, False)]
    if EXHAUSTIVE
    else [(20, False, True)],
)
async def test_emptying_a_host_of_50_survives_a_kill_at_any_write(number, has_drs, acts):
    """A kill between two writes leaves what one at the second does, if that is not acted on."""
    assert await killed_and_rerun(50, number, has_drs=has_drs, acts=acts, only_writes=True)


@pytest.mark.timeout(3600)
async def test_emptying_a_host_survives_a_kill_at_any_request():
    for number in itertools.count(3) if EXHAUSTIVE else [70]:
        if not await killed_and_rerun(10, number, has_drs=False, acts=True, only_writes=False):
            break
    assert number >= 70


async def test_a_vm_whose_disks_a_linked_clone_uses_keeps_its_datastore(vcenter, vsphere):
    vcenter.add_datastore("spare")
    await vsphere.ensure(Snapshot(vm=await vsphere.ensure(web(power="off")), name="base"))
    await vsphere.ensure(named("child", template="web", linked_clone=True, power="off"))
    with no_writes(vcenter), pytest.raises(OperationFailed, match="used by VM child"):
        await vsphere.migrate(named(), datastore="spare")


async def test_a_vm_of_the_first_release_is_still_ours_in_another_folder(vcenter, vsphere):
    inside = machine(vcenter, await vsphere.ensure(web(power="off")))
    older = [each for each in inside["config"].extraConfig if each.key != "cloudsync.instance"]
    inside.patch("config", extraConfig=older)
    folder = await vsphere.ensure(Folder(name="f"))
    await vsphere.migrate(named(), folder=folder)
    assert await vsphere.delete(named(folder=folder))


async def test_a_maintenance_whose_task_vcenter_forgot_is_carried_through(vcenter, vsphere):
    emptying = asyncio.create_task(vsphere.evacuate("esx-a1"))
    for _ in range(600):
        if sent(vcenter, "EnterMaintenanceMode_Task"):
            break
        await asyncio.sleep(0.1)
    await asyncio.sleep(0.5)
    vcenter.restart()
    assert (await emptying).state == "maintenance"
    assert len(sent(vcenter, "EnterMaintenanceMode_Task")) == 2


async def test_a_host_that_keeps_refusing_maintenance_is_given_up(vcenter, vsphere):
    host(vcenter, "esx-a1")._is_closing = True
    with pytest.raises(OperationFailed, match="on its way"):
        await vsphere.evacuate("esx-a1")
    assert len(sent(vcenter, "EnterMaintenanceMode_Task")) == 4
