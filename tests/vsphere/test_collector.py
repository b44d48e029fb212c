"""The property collector, rule by rule: versions, pages, updates, and objects that vanish."""

import asyncio

import pytest
from pyVmomi import vim, vmodl

from cloudsync import DeadlineExceeded, NotFound, OperationFailed
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.vsphere import VirtualMachine
from tests.support import after, apart, now, of, sent
from tests.vsphere.support import WEB, Collector, answer, at, just_before, named, refusal

POLL = "WaitForUpdatesEx"
READY_AT = pytest.approx(45.1 + 3.1 + 50)  # The clone, the power-on, and the guest's route.


def polls_after(seconds):
    return lambda request: request.operation == POLL and request.at >= seconds


def update(vm, *changes, kind="modify", truncated=None, missing=()):
    changed = Collector.ObjectUpdate(
        kind=kind,
        obj=vim.VirtualMachine(vm.id),
        changeSet=[Collector.Change(**change) for change in changes],
        missingSet=list(missing),
    )
    filtered = Collector.FilterUpdate(filter=Collector.Filter("f"), objectSet=[changed])
    return answer(POLL, Collector.UpdateSet(version="x", filterSet=[filtered], truncated=truncated))


@pytest.fixture
async def running(vcenter):
    """A VM with an address. A poll that is struck at `polls_after(61)` comes 30 s into a wait."""
    vm = vcenter.add_vm("web", power="on")
    await asyncio.sleep(60)
    return vm


async def test_one_private_collector_and_one_poll_serve_all_tasks_and_guests(vcenter, vsphere):
    specs = [VirtualMachine(name=f"vm-{n}", template="ubuntu") for n in range(12)]
    await asyncio.gather(*map(vsphere.ensure, specs))
    (made,), polls = sent(vcenter, "CreateFilter"), sent(vcenter, POLL)
    assert (
        len(sent(vcenter, "CreatePropertyCollector")) == len(sent(vcenter, "CreateListView")) == 1
    )
    assert {poll.target for poll in polls} == {made.target} != {"propertyCollector"}
    # Each goes on from the version before it, so no two were open at once.
    assert not any(poll.error for poll in polls)
    assert [poll.arguments["version"] for poll in polls].count("") == 1
    assert {poll.arguments["options"].maxWaitSeconds for poll in polls} == {30}
    spec = made.arguments["spec"]
    assert (made.arguments["partialUpdates"], spec.reportMissingObjectsInResults) == (False, True)
    paths = {path for each in spec.propSet for path in each.pathSet}
    assert paths.isdisjoint({"info", "guest", "config", "summary", "runtime"})


async def test_the_poll_does_not_queue_behind_other_requests(vcenter, vsphere):
    def stall_every_connection():
        vcenter.inject(Fault.hang(), when=of("FindByInventoryPath"), times=8)
        stalled.extend(asyncio.create_task(vsphere.get(named(folder=f"/{n}"))) for n in range(8))

    stalled = []
    at(60, stall_every_connection)
    await vsphere.ensure(WEB)
    assert now() == READY_AT
    assert await asyncio.gather(*stalled) == [None] * 8


async def test_an_empty_reply_keeps_the_version_even_if_it_comes_early(vcenter, vsphere):
    vcenter.inject(answer(POLL, None), when=polls_after(60), times=3)
    await vsphere.ensure(WEB)
    struck = [poll for poll in sent(vcenter, POLL) if poll.at >= 60][:4]
    assert len({poll.arguments["version"] for poll in struck}) == 1
    assert struck[3].at - struck[0].at == pytest.approx(1.5)  # It does not spin.
    assert (now(), len(sent(vcenter, "CreatePropertyCollector"))) == (READY_AT, 1)


@pytest.mark.parametrize(
    "mishap",
    [
        Fault.drop_after(),
        Fault.cut_off(),
        Fault.reply(503),
        Fault.reply(200, "<html>a proxy's page</html>", acts=True),
        refusal(vmodl.query.InvalidCollectorVersion()),
        refusal(vmodl.fault.RequestCanceled()),
        refusal(vmodl.fault.ManagedObjectNotFound(obj=Collector("session[1]2"))),
    ],
    ids=["lost", "cut off", "503", "HTML", "stale version", "cancelled", "collector gone"],
)
async def test_a_new_collector_finds_the_change_that_the_old_one_lost(vcenter, vsphere, mishap):
    vcenter.script_guest(address_after=5, route_after=40)
    vcenter.inject(mishap, when=polls_after(80))  # The poll that would bring the route.
    assert (await vsphere.ensure(WEB, timeout=200)).address
    first, second = sent(vcenter, "CreateFilter")
    assert (
        next(p for p in sent(vcenter, POLL) if p.target == second.target).arguments["version"] == ""
    )
    assert sent(vcenter, "DestroyPropertyCollector")[0].target == first.target
    assert now() < 89  # The route came at 88.2.


async def test_a_truncated_series_is_judged_only_at_its_end(vcenter, vsphere, running):
    off = {"name": "runtime.powerState", "op": "assign", "val": "poweredOff"}
    vcenter.inject(update(running, off, truncated=True), when=polls_after(61))
    vcenter.inject(update(running, off | {"val": "poweredOn"}), when=polls_after(61))
    with pytest.raises(DeadlineExceeded):
        await vsphere.wait(WEB, lambda vm: vm.power == "off", timeout=100)
    assert [poll.at for poll in sent(vcenter, POLL) if poll.faulted] == [90, 90]


async def test_a_lost_reply_in_a_truncated_series_loses_no_vm():
    async with VSphereSimulator(page_size=2) as vcenter, vcenter.client() as vsphere:
        specs = [VirtualMachine(name=f"vm-{n}", template="ubuntu") for n in range(6)]
        vcenter.inject(Fault.drop_after(), when=polls_after(98))
        await asyncio.gather(*(vsphere.ensure(spec, timeout=100) for spec in specs))
        assert any(poll.faulted for poll in sent(vcenter, POLL))


@pytest.mark.parametrize("op", ["assign", "remove", "indirectRemove"])
async def test_a_change_without_a_value_unsets_one_property(vcenter, vsphere, running, op):
    vcenter.inject(update(running, {"name": "guest.net", "op": op}), when=polls_after(61))
    vm = await vsphere.wait(WEB, lambda vm: vm.address is None, timeout=100)
    assert (vm.power, now()) == ("on", 90)


async def test_a_value_that_is_sent_again_changes_nothing(vcenter, vsphere, running):
    same = {"name": "runtime.powerState", "op": "assign", "val": "poweredOn"}
    vcenter.inject(update(running, same), when=polls_after(61))
    with pytest.raises(DeadlineExceeded, match="address='10.164.93.152'"):
        await vsphere.wait(WEB, lambda vm: vm.address is None, timeout=100)


async def test_leaving_the_view_is_not_being_deleted(vcenter, vsphere, running):
    vcenter.inject(update(running, kind="leave"), when=polls_after(61))
    with pytest.raises(DeadlineExceeded):
        await vsphere.wait(WEB, "gone", timeout=100)
    assert any(poll.faulted for poll in sent(vcenter, POLL))


async def test_an_unreadable_property_in_an_update_is_not_unset(vcenter, vsphere, running):
    missing = Collector.MissingProperty(path="guest.net", fault=vmodl.fault.SystemError(reason="x"))
    unset = {"name": "guest.net", "op": "assign"}
    vcenter.inject(update(running, unset, missing=[missing]), when=polls_after(61))
    with pytest.raises(DeadlineExceeded):
        await vsphere.wait(WEB, lambda vm: vm.address is None, timeout=100)


async def test_an_unreadable_property_in_a_read_is_an_error(vcenter, vsphere, running):
    denied = vim.fault.NoPermission(privilegeId="System.Read", msg="Permission denied.")
    content = Collector.ObjectContent(
        obj=vim.VirtualMachine(running.id),
        missingSet=[Collector.MissingProperty(path="guest.net", fault=denied)],
    )
    page = answer("RetrievePropertiesEx", Collector.RetrieveResult(objects=[content]))
    vcenter.inject(page, when=of("RetrievePropertiesEx"))
    with pytest.raises(OperationFailed, match=r"privilege System.Read\) \[NoPermission"):
        await vsphere.get(VirtualMachine(id=running.id))


async def test_a_view_that_the_filter_reports_missing_is_made_again(vcenter, vsphere, running):
    def lose_the_view():
        view = vim.view.ListView(sent(vcenter, "ModifyListView")[0].target)
        gone = Collector.MissingObject(obj=view, fault=vmodl.fault.ManagedObjectNotFound(obj=view))
        filtered = Collector.FilterUpdate(filter=Collector.Filter("f"), missingSet=[gone])
        version = sent(vcenter, POLL)[-1].arguments["version"]
        lost = Collector.UpdateSet(version=version, filterSet=[filtered])
        vcenter.inject(answer(POLL, lost), when=of(POLL))

    at(10, lose_the_view)
    await asyncio.gather(vsphere.wait(WEB, "gone"), after(50, vsphere.delete(named(), adopt=True)))
    assert len(sent(vcenter, "CreateListView")) == 2


@pytest.mark.parametrize("moment", ["before it is added", "before the poll sees it enter"])
async def test_a_vm_deleted_as_a_wait_begins_fails_only_that_wait(vcenter, vsphere, moment):
    doomed, _ = vcenter.add_vm("doomed"), vcenter.add_vm("other")
    remove = vcenter._world.objects[doomed.id].remove
    if moment == "before it is added":
        just_before(vcenter, "ModifyListView", remove)
    else:  # The first poll is held up, and the VM goes after the watcher's own read.
        vcenter.inject(answer(POLL, None), when=of(POLL))
        at(0.2, remove)
    lost, kept = (
        asyncio.create_task(vsphere.wait(named(name), lambda vm: vm.power == "on", timeout=60))
        for name in ("doomed", "other")
    )
    with pytest.raises(NotFound, match="deleted before the condition held"):
        await lost
    assert now() <= 2
    await vsphere.start(named("other"))
    assert (await kept).power == "on"


@pytest.mark.parametrize("mishap", [Fault.drop_before(), Fault.drop_after()])
async def test_a_read_starts_again_when_a_page_is_lost(mishap):
    async with VSphereSimulator(page_size=2) as vcenter, vcenter.client() as vsphere:
        names = [vcenter.add_vm(f"vm-{n}").name for n in range(5)]
        vcenter.inject(mishap, when=of("ContinueRetrievePropertiesEx"))
        assert [vm.name async for vm in vsphere.list(VirtualMachine)] == names
        tokens = [r.arguments["token"] for r in sent(vcenter, "ContinueRetrievePropertiesEx")]
        assert len(tokens) == len(set(tokens)) > 1


async def test_a_vm_deleted_during_the_search_for_a_template_is_passed_over(vcenter, vsphere):
    def reads_every_name(request):
        wanted = request.arguments.get("specSet", [None])[0] if request.arguments else None
        return wanted and [(p.type, *p.pathSet) for p in wanted.propSet] == [
            (type(gone.obj), "name")
        ]

    gone = vmodl.fault.ManagedObjectNotFound(obj=vim.VirtualMachine("vm-99"))
    vcenter.inject(refusal(gone), when=reads_every_name)
    assert (await vsphere.ensure(WEB)).created
    assert sum(request.faulted for request in vcenter.requests) == 1


async def test_a_wait_sees_changes_that_the_poll_does_not_carry(vcenter, vsphere):
    vcenter.add_vm("web")
    async with vcenter.client(runtime=apart()) as stranger:
        vm, _ = await asyncio.gather(
            vsphere.wait(WEB, lambda vm: vm.cpus == 8),
            after(100, stranger.ensure(named(cpus=8))),
        )
    assert (vm.cpus, now()) == (8, pytest.approx(102.1))


async def test_an_idle_client_gives_up_its_collector(vcenter, vsphere):
    await vsphere.ensure(WEB)
    await asyncio.sleep(60)
    assert [request.operation for request in vcenter.requests[-2:]] == [
        "DestroyPropertyCollector",
        "DestroyView",
    ]
