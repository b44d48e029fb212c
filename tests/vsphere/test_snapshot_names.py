"""Snapshots' names, which some servers escape once more than they should."""

import pytest

from cloudsync import InvalidSpec
from cloudsync.testing.vsphere.inventory import escape, stored_name
from cloudsync.testing.vsphere.snapshots import Snapshot as SimulatedSnapshot
from cloudsync.vsphere import Snapshot
from tests.support import no_writes
from tests.vsphere.support import named, web

# The vSphere client's "11/13/2019" reads back as "11%252f13%252f2019" (stackstorm-vsphere#61).
# That does not show which of the last two a server does.
SERVERS = {
    "as the reference says": stored_name,
    "escapes what it is sent": escape,
    "escapes what it has stored": lambda sent: escape(stored_name(sent)),
}
NAMES = ["2026/12/31", "a\\b", "50%", "x%2fy", "x%252fy", "x/y", "[%5C] /"]


@pytest.fixture(params=SERVERS)
def machine(request, vcenter, monkeypatch):
    store, take = SERVERS[request.param], SimulatedSnapshot.__init__

    def take_as_sent(snapshot, vm, name, *rest):
        take(snapshot, vm, store(vcenter.writes[-1].arguments["name"]), *rest)

    monkeypatch.setattr(SimulatedSnapshot, "__init__", take_as_sent)
    return vcenter._world.objects[vcenter.add_vm("web").id]


async def test_each_name_is_one_snapshot_on_any_server(vcenter, vsphere, machine):
    specs = [Snapshot(vm="web", name=name, description="Mine") for name in NAMES]
    made = [await vsphere.ensure(spec) for spec in specs]
    with no_writes(vcenter):
        assert [(await vsphere.ensure(spec)).id for spec in specs] == [each.id for each in made]
    listed = [(each.name, each.description) async for each in vsphere.list(Snapshot, vm="web")]
    assert listed == [(name, "Mine") for name in NAMES]
    stored = [each.node().description for each in machine.snapshots.all[:4]]
    assert stored == ["Mine", "Mine", "Mine", "Mine [cloudsync-name x%252fy]"]
    for count, spec in enumerate(specs):
        assert [f"{machine.id}/{each.id}" for each in machine.snapshots.all] == [
            each.id for each in made[count:]
        ]
        assert await vsphere.delete(spec)


async def test_a_clone_finds_its_snapshot_on_any_server(vcenter, vsphere, machine):
    await vsphere.ensure(Snapshot(vm="web", name="2026/12/31"))
    await vsphere.ensure(named(cpus=8))
    await vsphere.ensure(web(name="c", template="web", template_snapshot="2026/12/31", power="off"))
    assert [vm.cpus for vm in vcenter.vms()] == [8, 2]


async def test_a_strangers_twice_escaped_name_is_found_by_either_spelling(vcenter, vsphere):
    machine = vcenter._world.objects[vcenter.add_vm("web").id]
    SimulatedSnapshot(machine, "11%252f13", "", False)
    with no_writes(vcenter):
        for name in ("11/13", "11%2f13"):
            assert (await vsphere.ensure(Snapshot(vm="web", name=name))).name == "11/13"
        SimulatedSnapshot(machine, "11%252f13", "", False)
        with pytest.raises(InvalidSpec, match="2 snapshots are named '11/13'"):
            await vsphere.delete(Snapshot(vm="web", name="11/13"))
