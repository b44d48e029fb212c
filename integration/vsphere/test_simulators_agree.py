"""One stock pyvmomi script sees the same on our simulator as on VMware's."""

import asyncio
import ssl
from base64 import b64encode
from contextlib import contextmanager
from urllib.parse import urlsplit

import aiohttp
import pytest
from pyVim.connect import SmartConnect
from pyVim.task import WaitForTask
from pyVmomi import vim, vmodl

from cloudsync.testing.vsphere import VSphereSimulator
from cloudsync.vsphere import LinuxCustomization

pytestmark = pytest.mark.real_time

Query = vmodl.query.PropertyCollector
SESSION = "/rest/com/vmware/cis/session"
MODULES = "/rest/vcenter/cluster/modules"
UUID = "50123456-789a-4bcd-8ef0-123456789abc"


class Client:
    def __init__(self, service):
        self.content = service.RetrieveContent()
        self.collector = self.content.propertyCollector
        self.find = self.content.searchIndex.FindByInventoryPath
        self.cluster = self.find("/dc/host/cluster")

    def retrieve(self, ref, *paths):
        spec = Query.FilterSpec(
            objectSet=[Query.ObjectSpec(obj=ref)],
            propSet=[Query.PropertySpec(type=type(ref), pathSet=list(paths))],
        )
        return self.collector.RetrievePropertiesEx([spec], Query.RetrieveOptions()).objects[0]

    def read(self, ref, path):
        return self.retrieve(ref, path).propSet[0].val

    def clone(self, name, *, pool=True, **config):
        location = vim.vm.RelocateSpec(pool=self.cluster.resourcePool if pool else None)
        spec = vim.vm.CloneSpec(location=location, config=vim.vm.ConfigSpec(**config))
        return finish(self.find("/dc/vm/ubuntu").Clone(self.find("/dc/vm"), name, spec))

    def edit_group(self, operation, name, *vms):
        group = vim.cluster.VmGroup(name=name, vm=list(vms))
        change = vim.cluster.GroupSpec(operation=operation, info=group)
        finish(self.cluster.ReconfigureEx(vim.cluster.ConfigSpecEx(groupSpec=[change]), True))

    def groups(self):
        return {
            group.name: [member.name for member in getattr(group, "vm", getattr(group, "host", ()))]
            for group in self.cluster.configurationEx.group
        }


@contextmanager
def connect(server):
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    port = urlsplit(server.url).port
    service = SmartConnect(
        host="127.0.0.1", port=port, user=server.username, pwd=server.password, sslContext=context
    )
    try:
        yield Client(service)
    finally:
        service._stub.DropConnections()


def finish(task):
    WaitForTask(task)
    return task.info


def fault_of(action):
    try:
        action()
    except vmodl.MethodFault as fault:
        return fault._wsdlName
    return None


def inventory(client, server):
    template = client.find("/dc/vm/ubuntu")
    devices = template.config.hardware.device
    kinds = vim.vm.device.VirtualDisk, vim.vm.device.VirtualEthernetCard
    view = client.content.viewManager.CreateContainerView(
        client.content.rootFolder, [vim.HostSystem, vim.Datastore, vim.Network], True
    )
    yield sorted(entity.name for entity in view.view)
    yield template.config.template, [sum(isinstance(d, kind) for d in devices) for kind in kinds]
    yield client.groups()
    yield [
        (rule.name, rule.mandatory, rule.vmGroupName, rule.affineHostGroupName)
        for rule in client.cluster.configurationEx.rule
    ]
    folder = client.find("/dc/vm").CreateFolder("a%2fb")
    yield folder.name, client.find("/dc/vm/a%2fb") == folder, client.find("/dc/vm/a/b")
    yield client.content.searchIndex.FindChild(client.find("/dc/vm"), "a%2fb") == folder
    yield fault_of(lambda: client.find("/dc/vm").CreateFolder("a%2fb"))


def life_of_a_vm(client, server):
    yield fault_of(lambda: client.clone("no-pool", pool=False))
    mark = vim.option.OptionValue(key="guestinfo.mark", value="ours")
    info = client.clone("web", instanceUuid=UUID, extraConfig=[mark])
    vm = info.result
    yield info.state, info.entity.name, vm.name, vm.parent.name
    yield client.content.searchIndex.FindByUuid(None, UUID, True, True) == vm
    yield [option.value for option in vm.config.extraConfig if option.key == mark.key]
    finish(vm.Reconfigure(vim.vm.ConfigSpec(numCPUs=4, memoryMB=512, annotation="note")))
    yield vm.config.hardware.numCPU, vm.config.hardware.memoryMB, vm.config.annotation
    for method in (vm.PowerOff, vm.PowerOn, vm.PowerOn, vm.Destroy, vm.PowerOff):
        fault = fault_of(lambda method=method: finish(method()))
        yield fault, client.read(vm, "runtime.powerState")
    finish(vm.Destroy())
    yield client.find("/dc/vm/web"), fault_of(lambda: client.read(vm, "name"))


def custom_attributes(client, server):
    manager, folder = client.content.customFieldsManager, client.find("/dc/vm").CreateFolder("f")
    field = manager.AddCustomFieldDef("mark", vim.Folder)
    for kind in (vim.Folder, None, vim.ResourcePool):
        yield fault_of(lambda kind=kind: manager.AddCustomFieldDef("mark", kind))
    yield [(each.name, each.managedObjectType) for each in client.read(manager, "field")]
    yield fault_of(lambda: manager.SetField(folder, 10**6, "value"))
    manager.SetField(folder, field.key, "value")
    finish(folder.Rename("renamed"))
    yield [(each.key == field.key, each.value) for each in client.read(folder, "customValue")]


def group_edits(client, server):
    a, b = client.clone("a").result, client.clone("b").result
    for operation, name, vm in [
        ("edit", "zone-a", a),
        ("edit", "zone-a", b),
        ("add", "zone-a", a),
        ("edit", "unknown", a),
        ("add", "new", a),
    ]:
        yield fault_of(lambda change=(operation, name, vm): client.edit_group(*change))
        yield client.groups()


def pools_snapshots_and_templates(client, server):
    root, vm = client.cluster.resourcePool, client.clone("web").result
    shares = vim.SharesInfo(level="normal", shares=0)
    for fields in ({}, *[{"reservation": 0, "expandableReservation": True}] * 2):
        part = vim.ResourceAllocationInfo(limit=-1, shares=shares, **fields)
        spec = vim.ResourceConfigSpec(cpuAllocation=part, memoryAllocation=part)
        yield fault_of(lambda spec=spec: root.CreateResourcePool("pool", spec))
    for _ in range(2):
        finish(vm.CreateSnapshot("same", "note", False, False))
    (first,) = vm.snapshot.rootSnapshotList
    (second,) = first.childSnapshotList
    yield second.name, second.description, second.snapshot == vm.snapshot.currentSnapshot
    for method in (vm.MarkAsTemplate, vm.MarkAsTemplate, lambda: vm.MarkAsVirtualMachine(root)):
        yield fault_of(method), vm.config.template


def customization(client, server):
    vm = client.clone("web").result
    for nics in (2, 1, 1):
        spec = LinuxCustomization()._spec("web", dict.fromkeys(range(nics)))
        yield fault_of(lambda spec=spec: finish(vm.Customize(spec)))
        yield bool(vm.config.tools.pendingCustomization)
    finish(vm.PowerOn())
    yield bool(vm.config.tools.pendingCustomization)
    yield fault_of(lambda: finish(vm.Customize(spec))), fault_of(vm.MarkAsTemplate)


def updates(client, server):
    vm = client.clone("web").result
    collector = client.collector.CreatePropertyCollector()
    view = client.content.viewManager.CreateListView([vm])
    members = Query.TraversalSpec(type=vim.view.ListView, path="view")
    spec = Query.FilterSpec(
        objectSet=[Query.ObjectSpec(obj=view, skip=True, selectSet=[members])],
        propSet=[Query.PropertySpec(type=vim.VirtualMachine, pathSet=["runtime.powerState"])],
    )
    collector.CreateFilter(spec, False)
    update = collector.WaitForUpdatesEx("", Query.WaitOptions(maxWaitSeconds=5))
    (entered,) = update.filterSet[0].objectSet
    yield entered.kind, [(change.name, change.op, change.val) for change in entered.changeSet]
    yield collector.WaitForUpdatesEx(update.version, Query.WaitOptions(maxWaitSeconds=0))
    for method in (vm.PowerOn, vm.PowerOff, vm.Destroy):
        finish(method())
        update = collector.WaitForUpdatesEx(update.version, Query.WaitOptions(maxWaitSeconds=5))
        last = update.filterSet[0].objectSet[-1]
        yield last.kind, [(change.name, change.op, change.val) for change in last.changeSet]


def sessions(client, server):
    manager = client.content.sessionManager
    yield fault_of(lambda: manager.Login(server.username, server.password))
    collector = client.collector.CreatePropertyCollector()
    manager.Logout()
    yield fault_of(lambda: client.find("/dc"))
    content = client.retrieve(client.cluster, "name")
    yield list(content.propSet), [(m.path, m.fault._wsdlName) for m in content.missingSet]
    yield fault_of(lambda: manager.Login(server.username, "wrong"))
    yield manager.Login(server.username, server.password).userName
    yield fault_of(collector.CancelWaitForUpdates)


def run(script, server):
    with connect(server) as client:
        return list(script(client, server))


@pytest.fixture
async def ours():
    async with VSphereSimulator(time_scale=0) as simulator:
        yield simulator


@pytest.mark.parametrize(
    "script",
    [
        inventory,
        life_of_a_vm,
        custom_attributes,
        group_edits,
        pools_snapshots_and_templates,
        customization,
        updates,
        sessions,
    ],
)
async def test_soap_agrees(script, ours, vcsim):
    expected = await asyncio.to_thread(run, script, vcsim)
    assert await asyncio.to_thread(run, script, ours) == expected


def cloned(client, server):
    yield client.cluster._moId
    yield client.clone("web").result._moId


class Rest:
    def __init__(self, server):
        pin = aiohttp.Fingerprint(bytes.fromhex(server.thumbprint.replace(":", "")))
        origin = server.url.removesuffix("/sdk")
        self.http = aiohttp.ClientSession(origin, connector=aiohttp.TCPConnector(ssl=pin))
        self.basic = b64encode(f"{server.username}:{server.password}".encode()).decode()

    async def log_in(self):
        headers = {"Authorization": f"Basic {self.basic}"}
        async with self.http.post(SESSION, headers=headers) as response:
            self.http.headers["vmware-api-session-id"] = (await response.json(content_type=None))[
                "value"
            ]

    async def __call__(self, verb, path, body=None):
        async with self.http.request(verb, path, json=body) as response:
            if response.status != 200 or not await response.read():
                return response.status
            return (await response.json(content_type=None))["value"]


async def cluster_modules(server):
    cluster, vm = await asyncio.to_thread(run, cloned, server)
    rest = Rest(server)
    async with rest.http:
        seen = [await rest("GET", MODULES)]
        await rest.log_in()
        seen.append(await rest("POST", MODULES, {"spec": {"cluster": "domain-c0"}}))
        module = await rest("POST", MODULES, {"spec": {"cluster": cluster}})
        listed = await rest("GET", MODULES)
        assert listed == {"summaries": [{"cluster": cluster, "module": module}]}
        members = f"{MODULES}/vm/{module}/members"
        for action, id in [("add", vm), ("add", vm), ("add", "vm-0"), *[("remove", vm)] * 2]:
            seen.append(await rest("POST", f"{members}?action={action}", {"vms": [id]}))
            seen.append((await rest("GET", members))["vms"] == [vm])
        for verb, path in [
            ("DELETE", f"{MODULES}/{module}"),
            ("DELETE", f"{MODULES}/{module}"),
            ("GET", members),
            ("DELETE", SESSION),
            ("GET", MODULES),
        ]:
            seen.append(await rest(verb, path))
    return seen


async def test_cluster_modules_agree(ours, vcsim):
    assert await cluster_modules(ours) == await cluster_modules(vcsim)


def power_on(client, server):
    yield finish(client.find("/dc/vm/web").PowerOn()).state


def guest_network(client, server):
    vm = client.find("/dc/vm/web")
    (nic,), (stack,) = client.read(vm, "guest.net"), client.read(vm, "guest.ipStack")
    yield nic.connected, nic.deviceConfigId in [device.key for device in vm.config.hardware.device]
    yield [(each.ipAddress, each.prefixLength, each.state) for each in nic.ipConfig.ipAddress[:2]]
    defaults = [route for route in stack.ipRouteConfig.ipRoute if route.prefixLength == 0]
    yield [(route.network, route.gateway.ipAddress, route.gateway.device) for route in defaults]


async def test_the_launcher_sets_a_guest_network_like_ours(ours, vcsim):
    ours.script_guest(family="both")
    ours.add_vm("web", power="on")
    await asyncio.to_thread(run, cloned, vcsim)
    await vcsim.set_addresses("web", "10.164.93.152/20", "2001:db8:a4::100/64")
    await vcsim.set_gateways("web", "10.164.80.1", "fe80::1")
    expected = await asyncio.to_thread(run, guest_network, vcsim)
    assert await asyncio.to_thread(run, guest_network, ours) == expected
    with pytest.raises(LookupError, match="nobody"):
        await vcsim.set_gateways("nobody", "10.164.80.1")


async def test_the_launcher_records_membership_at_power_on(vcsim):
    def join_and_reboot(client, server):
        vm = client.find("/dc/vm/web")
        client.edit_group("edit", "zone-b", vm)
        yield finish(vm.PowerOff()), finish(vm.PowerOn())

    cluster, vm = await asyncio.to_thread(run, cloned, vcsim)
    await asyncio.to_thread(run, power_on, vcsim)
    rest = Rest(vcsim)
    async with rest.http:
        await rest.log_in()
        module = await rest("POST", MODULES, {"spec": {"cluster": cluster}})
        await rest("POST", f"{MODULES}/vm/{module}/members?action=add", {"vms": [vm]})
    await asyncio.to_thread(run, join_and_reboot, vcsim)
    assert await vcsim.power_ons("web") == [
        {"groups": [], "modules": []},
        {"groups": ["zone-b"], "modules": [module]},
    ]
