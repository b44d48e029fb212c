import asyncio

import pytest
from pyVmomi import vim, vmodl

from cloudsync.testing.vsphere import filters

Query = vmodl.query.PropertyCollector


class Watch:
    """A private collector with a filter on a list view."""

    @classmethod
    async def start(cls, client, vms, *paths):
        self = cls()
        self.collector = await client.collector.CreatePropertyCollector()
        self.view = await client.content.viewManager.CreateListView(vms)
        await self.collector.CreateFilter(client.spec(self.view, *paths), False)
        self.version = ""
        return self

    async def poll(self, version=None, seconds=600, **options):
        """Each update as (kind, object, changes)."""
        options = Query.WaitOptions(maxWaitSeconds=seconds, **options)
        update = await self.collector.WaitForUpdatesEx(version or self.version, options)
        if update is None:
            return None
        self.version, self.truncated = update.version, update.truncated
        return [
            (each.kind, each.obj, {change.name: change.val for change in each.changeSet})
            for changed in update.filterSet
            for each in changed.objectSet
        ]


async def test_pages_come_unasked_and_a_token_works_once(client):
    for number in range(149):
        client.vm(f"vm{number}")
    views = client.content.viewManager
    view = await views.CreateContainerView(client.content.rootFolder, [vim.VirtualMachine], True)
    spec = client.spec(view, "name")
    first = await client.collector.RetrievePropertiesEx([spec], Query.RetrieveOptions())
    last = await client.collector.ContinueRetrievePropertiesEx(first.token)
    assert (len(first.objects), len(last.objects), last.token) == (100, 50, None)
    with pytest.raises(vmodl.fault.InvalidArgument):
        await client.collector.ContinueRetrievePropertiesEx(first.token)


async def test_a_traversal_can_refer_to_itself(client):
    inner = await (await client.folder.CreateFolder("outer")).CreateFolder("inner")
    again = Query.SelectionSpec(name="up")
    up = Query.TraversalSpec(name="up", type=vim.ManagedEntity, path="parent", selectSet=[again])
    spec = Query.FilterSpec(
        objectSet=[Query.ObjectSpec(obj=inner, skip=True, selectSet=[up])],
        propSet=[Query.PropertySpec(type=vim.Folder, pathSet=["name"])],
    )
    contents = await client.collector.RetrieveContents([spec])
    assert [content.propSet[0].val for content in contents] == ["outer", "vm", "Datacenters"]


@pytest.mark.parametrize("path", ["nonsense", "guest.net.macAddress", "runtime.host.name"])
async def test_a_path_stops_at_arrays_and_references(client, path):
    with pytest.raises(vmodl.query.InvalidProperty):
        await client.collector.RetrieveContents([client.spec(client.template, path)])


async def test_a_missing_object_fails_a_read_or_filter_unless_it_is_to_be_reported(client):
    gone = vim.VirtualMachine("vm-0")
    with pytest.raises(vmodl.fault.ManagedObjectNotFound):
        await client.collector.RetrieveContents([client.spec(gone, "name")])
    with pytest.raises(vmodl.fault.ManagedObjectNotFound):
        await client.collector.CreateFilter(client.spec(gone, "name"), False)

    spec = client.spec(gone, "name", reportMissingObjectsInResults=True)
    assert await client.collector.RetrievePropertiesEx([spec], Query.RetrieveOptions()) is None
    await client.collector.CreateFilter(spec, False)
    update = await client.collector.WaitForUpdatesEx("")
    assert [missing.obj for missing in update.filterSet[0].missingSet] == [gone]
    await client.vm("unrelated").Destroy()
    patient = Query.WaitOptions(maxWaitSeconds=60)
    assert await client.collector.WaitForUpdatesEx(update.version, patient) is None


async def test_an_object_enters_changes_and_leaves(client):
    vm = client.vm("web", power="on")
    watch = await Watch.start(client, [vm], "guest.ipAddress")
    assert await watch.poll() == [("enter", vm, {"guest.ipAddress": None})]
    assert await watch.poll() == [("modify", vm, {"guest.ipAddress": "10.164.93.152"})]
    await vm.PowerOff()
    assert await watch.poll() == [("modify", vm, {"guest.ipAddress": None})]
    await vm.Destroy()
    assert await watch.poll() == [("leave", vm, {})]
    assert await watch.view.view == []


async def test_changing_a_list_view_wakes_the_poll(client):
    old, new, gone = client.vm("old"), client.vm("new"), vim.VirtualMachine("vm-0")
    watch = await Watch.start(client, [old], "name")
    await watch.poll()
    poll = asyncio.create_task(watch.poll())
    await asyncio.sleep(1)
    assert await watch.view.Modify(add=[new, gone], remove=[old]) == [gone]
    assert await poll == [("enter", new, {"name": "new"}), ("leave", old, {})]


async def test_a_container_view_follows_the_inventory(client):
    view = await client.content.viewManager.CreateContainerView(client.cluster, [], True)
    await client.collector.CreateFilter(client.spec(view, "name"), False)
    version = (await client.collector.WaitForUpdatesEx("")).version
    await client.clone("web")
    (entered,) = (await client.collector.WaitForUpdatesEx(version)).filterSet[0].objectSet
    assert (entered.kind, entered.changeSet[0].val) == ("enter", "web")


@pytest.mark.parametrize("seconds", [0, 30])
async def test_a_poll_with_no_news_ends_empty_and_keeps_its_version(client, seconds):
    vm = client.vm("web")
    watch = await Watch.start(client, [vm], "runtime.powerState")
    assert await watch.poll(seconds=seconds)
    start = asyncio.get_running_loop().time()
    assert await watch.poll(seconds=seconds) is None
    assert asyncio.get_running_loop().time() - start == seconds
    await vm.PowerOn()
    assert await watch.poll() == [("modify", vm, {"runtime.powerState": "poweredOn"})]


async def test_only_the_last_version_can_be_sent_again(client):
    vm = client.vm("web")
    watch = await Watch.start(client, [vm], "runtime.powerState")
    await watch.poll()
    first = watch.version
    await vm.PowerOn()
    assert await watch.poll() == await watch.poll(first) != []
    await vm.PowerOff()
    await watch.poll()
    with pytest.raises(vmodl.query.InvalidCollectorVersion):
        await watch.poll(first)
    with pytest.raises(vmodl.query.InvalidCollectorVersion):
        await client.collector.WaitForUpdatesEx(watch.version)
    watch.version = ""
    assert await watch.poll() == [("enter", vm, {"runtime.powerState": "poweredOff"})]


async def test_a_truncated_version_works_once(client):
    watch = await Watch.start(client, [client.vm(name) for name in "abc"], "name")
    assert (len(await watch.poll(maxObjectUpdates=2)), watch.truncated) == (2, True)
    paused = watch.version
    assert (len(await watch.poll()), watch.truncated) == (1, None)
    with pytest.raises(vmodl.query.InvalidCollectorVersion):
        await watch.poll(paused)


@pytest.mark.parametrize("method", ["CancelWaitForUpdates", "DestroyPropertyCollector"])
async def test_a_poll_can_be_ended(client, method):
    watch = await Watch.start(client, [], "name")
    poll = asyncio.create_task(watch.poll())
    await asyncio.sleep(1)
    await getattr(watch.collector, method)()
    with pytest.raises(vmodl.fault.RequestCanceled):
        await poll


async def test_one_change_among_a_thousand_vms_reads_only_that_vm(client, monkeypatch):
    vms = [client.vm(f"vm{number}") for number in range(1000)]
    watch = await Watch.start(client, vms, "runtime.powerState")
    assert [len(await watch.poll()) for _ in range(10)] == [100] * 10
    assert not watch.truncated
    seen, read = set(), filters.read
    monkeypatch.setattr(filters, "read", lambda vm, path: seen.add(vm.ref) or read(vm, path))
    await vms[500].PowerOn()
    assert await watch.poll() == [("modify", vms[500], {"runtime.powerState": "poweredOn"})]
    assert seen == {vms[500]}
