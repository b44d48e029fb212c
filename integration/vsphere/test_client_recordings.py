"""The client, on replies of real vCenters. A number is a line of the recording, from zero.

Those clients asked for other properties than ours, by older methods, so the test server puts the
recorded values into replies to `RetrievePropertiesEx`. It makes up the replies that create a
collector and a list view, and the new folder's name. The one exchange that is not served is a
method that we never call.
"""

import asyncio
import copy
import io

import pytest
from pyVmomi import SoapAdapter, VmomiSupport, vim

from cloudsync import AuthenticationFailed
from cloudsync.testing.vsphere.selection import same
from cloudsync.vsphere import Disk, DistributedPortGroup, Folder, Nic, VirtualMachine
from integration.vsphere.recorded import XSI, RecordedVCenter, values_in, xml
from tests.support import sent

LOGIN = 40, 41, 42, 29
"""Versions, service content, login and logout."""
FLEET = 22
VSAN_VM = range(46, 61)


@pytest.fixture(scope="module")
def exchanges(recording):
    return recording("vcenter/exchanges")


@pytest.fixture
async def server(exchanges):
    async with RecordedVCenter(exchanges) as server:
        yield server


@pytest.fixture
async def client(server):
    server.load(*LOGIN)
    async with server.client() as client:
        yield client


def outline(request):
    """Its elements, with their text and the types of references."""
    return [(e.tag, e.get("type"), (e.text or "").strip()) for e in request.iter()]


def assert_sent_as_recorded(server, number):
    recorded = server.exchanges[number]["request"]
    ours = sent(server, recorded["method"])[-1].arguments
    assert outline(ours) == outline(xml(recorded["body"]).find("{*}Body/*"))


@pytest.mark.parametrize(
    ("numbers", "version"),
    [
        ((37, 38, 39), "6.5"),
        ((37, 25, 26), "6.5"),
        ((40, 41, 42), "8.0.2.0"),
        ((40, 27, 28), "8.0.2.0"),
    ],
    ids=["6.5", "6.7", "8.0.3", "9.0.1"],
)
async def test_a_session_from_login_to_logout(server, numbers, version):
    server.load(*numbers, 2, 29)
    async with server.client() as client:
        assert await client.read(vim.Datacenter("datacenter-2"), "name") == {"name": "name-1"}
    assert_sent_as_recorded(server, numbers[1])
    assert_sent_as_recorded(server, 29)
    assert "Cookie" not in server.headers["Login"]
    for method in ("RetrievePropertiesEx", "Logout"):
        assert server.headers[method]["SOAPAction"] == f'"urn:vim25/{version}"'
        assert server.headers[method]["Cookie"] == 'vmware_soap_session="REDACTED"'


async def test_a_wrong_password_is_tried_once(server):
    server.load(37, 32, 33)
    async with server.client() as client:
        with pytest.raises(AuthenticationFailed, match="incorrect user name or password"):
            await client.get(VirtualMachine(id="vm-1"))
    assert len(sent(server, "Login")) == 1


def as_pyvmomi_reads(exchange):
    """Each value by path and id, from VMware's own reader."""
    method = exchange["request"]["method"]
    kind = (
        object if method == "Fetch" else VmomiSupport.GetWsdlMethod("urn:vim25", method).info.result
    )
    reader = SoapAdapter.SoapResponseDeserializer(
        SoapAdapter.SoapStubAdapterBase("vim.version.v8_0_3_0")
    )
    result = reader.Deserialize(io.BytesIO(exchange["reply"]["body"].encode()), kind)
    if method == "Fetch":
        return {(id, path): result for _, id, path, _ in values_in(exchange)}
    return {(each.obj._moId, p.name): p.val for each in result for p in each.propSet}


@pytest.mark.parametrize(
    "number", [1, 2, 3, 4, 9, 15, 16, 17, 19, *range(21, 25), 35, *range(43, 61)]
)
async def test_every_recorded_property_reads_as_in_pyvmomi(server, client, number):
    server.load(number)
    exchange = server.exchanges[number]
    expected = as_pyvmomi_reads(exchange)
    objects = {id: kind for kind, id, _, _ in values_in(exchange)}
    assert objects
    for id, kind in objects.items():
        wanted = {path: value for (owner, path), value in expected.items() if owner == id}
        read = await client.read(VmomiSupport.GuessWsdlType(kind)(id), *wanted)
        assert [path for path in wanted if not same(read[path], wanted[path])] == []


def described(values):
    """A VM as its XML states it. A device's label gives its place, which we work out by keys."""
    devices = {each.findtext("{*}key"): each for each in values["config.hardware.device"]}

    def label(device):
        return device.findtext("{*}deviceInfo/{*}label")

    def target(disk):
        bus, _, number = label(devices[disk.findtext("{*}controllerKey")]).lower().split()
        return f"{bus}{number}:{disk.findtext('{*}unitNumber')}"

    return {
        "name": values["name"].text,
        "power": values["runtime.powerState"].text.removeprefix("powered").lower(),
        "folder": values["parent"].text,
        "is_template": values["config.template"].text == "true",
        "cpus": int(values["config.hardware.numCPU"].text),
        "memory_mb": int(values["config.hardware.memoryMB"].text),
        "annotation": values["config.annotation"].text or "",
        "disks": {
            target(each): (
                int(each.findtext("{*}capacityInBytes")) / 2**30,
                each.findtext("{*}backing/{*}fileName"),
            )
            for each in devices.values()
            if label(each).startswith("Hard disk")
        },
        "nics": {
            int(label(each).split()[-1]) - 1: (
                each.findtext("{*}backing/{*}deviceName"),
                each.findtext("{*}macAddress"),
                each.get(f"{{{XSI}}}type").removeprefix("Virtual").lower(),
            )
            for each in devices.values()
            if label(each).startswith("Network adapter")
        },
    }


def hardware(vm):
    return {
        "disks": {disk.target: (disk.size_gb, disk.file) for disk in vm.disks},
        "nics": {nic.slot: (nic.network, nic.mac, nic.adapter) for nic in vm.nics},
    }


async def test_a_fleets_results_say_what_its_xml_does(server, client):
    server.load(FLEET)
    vms = await asyncio.gather(*(client.get(VirtualMachine(id=id)) for id in server.objects))
    assert (len(vms), sum(vm.is_template for vm in vms)) == (28, 2)
    for vm in vms:
        expected = described(server.objects[vm.id])
        assert {field: getattr(vm, field) for field in expected} | hardware(vm) == expected
    disks = {vm.id: [disk.target for disk in vm.disks] for vm in vms}
    assert (len(disks["vm-42"]), disks["vm-42"][-1]) == (17, "scsi1:1")
    assert sorted(disks["vm-7364"]) == ["nvme0:0", "scsi0:0"]


async def test_a_fleet_matches_the_specs_that_describe_it(server, client):
    server.load(FLEET)
    for id, values in server.objects.items():
        vm = described(values)
        spec = VirtualMachine(
            id=id,
            **{field: vm[field] for field in ("cpus", "memory_mb", "annotation", "is_template")},
            disks=[Disk(target=at, size_gb=size) for at, (size, _) in vm["disks"].items()],
            nics=[Nic(slot=slot, adapter=nic[2]) for slot, nic in vm["nics"].items()],
        )
        assert (await client.diff(spec)).changes == ()
        if not vm["is_template"]:
            (change,) = (await client.diff(VirtualMachine(id=id, cpus=vm["cpus"] * 2))).changes
            cold = vm["power"] == "on" and values["config.cpuHotAddEnabled"].text == "false"
            assert (change.before, change.needs) == (vm["cpus"], "restart" if cold else None)


async def test_a_whole_configuration_with_two_nics(server, client):
    server.load(21, 24)
    vm = await client.get(VirtualMachine(id="vm-22"))
    assert (vm.name, vm.power, vm.cpus, vm.memory_mb) == ("name-5", "on", 2, 4096)
    assert hardware(vm) == {
        "disks": {"scsi0:0": (60, "[name-64] name-5/name-5.vmdk")},
        "nics": {
            0: ("VM Network", "00:50:56:d6:eb:0c", "e1000e"),
            1: ("name-67", "00:50:56:b3:55:f8", "e1000e"),
        },
    }


async def test_a_whole_configuration_with_nvme_and_a_distributed_port(server, client):
    server.load(21, 23)
    # Only its configuration was recorded, so it borrows a name and a power state.
    borrowed = {path: server.objects["vm-22"][path] for path in ("name", "runtime.powerState")}
    server.objects["vm-121946"] |= borrowed
    vm = await client.get(VirtualMachine(id="vm-121946"))
    assert (vm.cpus, vm.memory_mb) == (1, 2048)
    assert hardware(vm) == {
        "disks": {"nvme0:0": (8, "[name-60] name-59/name-59.vmdk")},
        "nics": {0: ("dvportgroup-2719", "00:50:56:d8:c5:a4", "e1000")},
    }


async def test_a_vm_on_vsan_without_a_nic(server, client):
    server.load(*VSAN_VM)
    vm = await client.ensure(VirtualMachine(id="vm-19", cpus=1, memory_mb=128, annotation="text"))
    assert (vm.name, vm.power, vm.folder, vm.pool) == ("name-76", "on", "group-v8", "resgroup-10")
    assert (vm.changes, vm.addresses) == ((), ())  # Its guest lists only DNS servers' addresses.
    file = "[vsanDatastore] e2f25c91-ef66-53ba-d211-948cd3cfedb2/name-76.vmdk"
    assert hardware(vm) == {"disks": {"scsi0:0": (2, file)}, "nics": {}}


async def test_a_folder_is_created_found_and_destroyed(server, client):
    server.load(4, 0, 6, 7, 8, 9)
    # The new folder was never read. Its name and parent are those of the recorded request.
    name = copy.deepcopy(server.objects["group-v3"]["name"])
    name.text = "TestFolder"
    folder = {"name": name, "parent": next(values_in(server.exchanges[3]))[3]}

    def created():
        server.objects["group-v48"] = folder
        server.load(5, 5)

    server.after = {
        "CreateFolder": created,
        "Destroy_Task": lambda: server.objects.pop("group-v48"),
    }
    spec = Folder(parent=Folder(id="group-v3"), name="TestFolder")
    made = await client.ensure(spec)
    assert (made.created, made.id, made.parent) == (True, "group-v48", "group-v3")
    assert await client.delete(spec)
    for number in (0, 5, 6):
        assert_sent_as_recorded(server, number)
    asked_about = [e.arguments.findtext(".//{*}obj") for e in sent(server, "RetrievePropertiesEx")]
    assert (len(sent(server, "Destroy_Task")), "task-469" in asked_about) == (1, True)
    await asyncio.sleep(1)  # The recorded update names no object, but its version still counts.
    assert sent(server, "WaitForUpdatesEx")[-1].arguments.findtext("{*}version") == "1"


@pytest.mark.parametrize(
    ("number", "parent", "name", "found"),
    [
        (11, "group-v3", "TestFolder", "group-v45"),
        (12, "group-n6", "name-2", "group-n49"),
        (13, "group-h4", "name-3", "group-h50"),
        (14, "group-s5", "name-4", "group-s51"),
    ],
)
async def test_a_search(server, client, number, parent, name, found):
    server.load(number)
    child = await client.call("searchIndex", "FindChild", entity=vim.Folder(parent), name=name)
    assert child == vim.Folder(found)
    assert_sent_as_recorded(server, number)


@pytest.mark.parametrize(
    ("numbers", "container", "kind", "members"),
    [
        ((18, 19, 20), vim.Datacenter("datacenter-2"), vim.Network, [12, 13, 14, 15]),
        ((34, 35, 36), vim.Folder("group-d1"), vim.Datacenter, [3]),
    ],
)
async def test_a_view(server, client, numbers, container, kind, members):
    server.load(*numbers)
    view = await client.call(
        "viewManager", "CreateContainerView", container=container, type=[kind], recursive=True
    )
    expected = [kind(f"{kind._wsdlName.lower()}-{number}") for number in members]
    assert list((await client.read(view, "view"))["view"]) == expected
    assert await client.call(view, "DestroyView") is None
    assert_sent_as_recorded(server, numbers[2])


async def test_port_groups_with_a_vlan_and_a_trunk(server, client):
    server.learn(server.exchanges[30])
    groups = [await client.get(DistributedPortGroup(id=f"dvportgroup-{n}")) for n in (11, 9)]
    assert [(each.name, each.switch, each.vlan) for each in groups] == [
        ("name-73", "dvs-8", 2),
        ("name-72", "dvs-8", None),
    ]


async def test_an_address_arrives_in_a_truncated_series_of_updates(server, client):
    server.load(7)
    # The recorded client watched the copy of `runtime` in `summary`, and ours the original.
    server.exchanges = copy.deepcopy(server.exchanges)
    first = server.exchanges[30]
    first["reply"]["body"] = first["reply"]["body"].replace("summary.runtime.", "runtime.")
    server.learn(first)
    del server.objects["vm-48"]["guest.net"]  # So only the poll can tell of it.

    waiting = asyncio.create_task(client.wait(VirtualMachine(id="vm-48"), lambda vm: vm.address))
    await asyncio.sleep(1)
    server.load(30)
    await asyncio.sleep(1)
    assert not waiting.done()
    server.load(31)
    assert (await waiting).addresses == ("192.0.2.113",)
    polls = sent(server, "WaitForUpdatesEx")
    assert [each.arguments.findtext("{*}version") for each in polls[:2]] == ["", "0_1"]
