"""What oned gives is read whole, and a spec takes it back."""

import pytest

from cloudsync import REMOVE, Exactly, InvalidSpec, NeedsReplacement
from cloudsync.opennebula import (
    AddressRange,
    Disk,
    Image,
    Nic,
    Role,
    SecurityGroup,
    SecurityRule,
    Template,
    VirtualMachine,
    VirtualNetwork,
    VmGroup,
)
from integration.opennebula.zone import MARKS, RANGE, stored
from tests.support import no_writes

pytestmark = MARKS


async def test_addresses_has_aliases_and_nothing_twice(zone, nebula, ensure, lan):
    same = await ensure(VirtualNetwork(name=zone.name("same"), ranges=[RANGE]))
    id = await nebula.call(
        "one.vm.allocate",
        f"NAME={zone.name('vm')} CPU=0.1 MEMORY=64 NIC=[NETWORK_ID={lan.id},NAME=front] "
        f"NIC=[NETWORK_ID={same.id}] NIC_ALIAS=[NETWORK_ID={lan.id},PARENT=front,IP=192.0.2.20]",
        True,
    )
    vm = await nebula.get(VirtualMachine(id=id))
    assert (vm.address, vm.addresses) == ("192.0.2.10", ("192.0.2.10", "192.0.2.20"))
    assert await zone.leftovers(nebula, VirtualMachine) == [vm]


async def test_every_field_of_a_result_is_taken_back(zone, nebula, ensure, machine, image, lan):
    rules = [
        SecurityRule(direction="inbound", protocol="tcp", ports=[22, "80-90"], network=lan),
        SecurityRule(direction="outbound", protocol="icmp", icmp_type=0, addresses="10.0.0.0/8"),
        SecurityRule(direction="inbound", protocol="icmpv6", icmp_type=1, addresses="fd00::/120"),
        SecurityRule(direction="inbound", protocol="all"),
    ]
    hardware = {
        "disks": [image, Disk(target="vdb", size_mb=8)],
        "nics": [lan, lan],
        "context": {"NETWORK": "YES", "PRICE": "$5"},
        "requirements": 'CLUSTER_ID!="123"',
    }
    more = AddressRange(first="198.51.100.1", size=4)
    for spec in [
        machine(**hardware),
        Template(name=zone.name("t"), vcpu=2, memory_mb=64, **hardware),
        Image(name=zone.name("i"), size_mb=8, format="qcow2", datastore=zone.datastore),
        VirtualNetwork(name=zone.name("n"), ranges=[more], held=[more.first]),
        SecurityGroup(name=zone.name("s"), rules=rules),
        VmGroup(name=zone.name("g"), roles=[Role(name="a"), Role(name="b")], affined=[["a", "b"]]),
    ]:
        kind, result = type(spec), await ensure(spec.model_copy(update={"labels": ["x", "y"]}))
        given = {name: value for name, value in result if name in kind.model_fields}
        del given["id"]
        lists = given.keys() & {"attributes", "context", "disks", "nics", "rules", "roles"}
        with no_writes(zone.server):
            await nebula.ensure(kind(**given))
            await nebula.ensure(kind(**given | {name: Exactly(given[name]) for name in lists}))


async def test_an_attribute_does_not_change_what_a_field_guards(zone, nebula, lan):
    with no_writes(zone.server), pytest.raises(InvalidSpec, match="VN_MAD cannot be set here"):
        await nebula.ensure(VirtualNetwork(id=lan.id, attributes={"VN_MAD": "dummy"}))


async def test_a_results_nic_stands_for_that_very_nic(nebula, ensure, machine, lan):
    vm = await ensure(machine(nics=[lan, Nic(network=lan)]))
    await ensure(machine(nics=Exactly([vm.nics[1]])))
    assert await stored(nebula, "vm", vm.id, "TEMPLATE/NIC/IP") == "192.0.2.11"


async def test_settings_that_only_a_create_takes(zone, nebula, ensure, machine):
    settings = {
        "os": {"arch": "x86_64", "firmware_secure": True},
        "graphics": {"type": "vnc", "port": 25999},
    }
    template, vm = (
        await ensure(Template(name=zone.name("t"), **settings)),
        await ensure(machine(**settings)),
    )
    await ensure(machine(os={"arch": REMOVE}))
    for kind, id in (("template", template.id), ("vm", vm.id)):
        assert await stored(nebula, kind, id, "TEMPLATE/OS/FIRMWARE_SECURE") == "YES"
        assert await stored(nebula, kind, id, "TEMPLATE/GRAPHICS/PORT") == "25999"
    for other in ({"os": {"firmware_secure": "no"}}, {"graphics": {"port": "25998"}}):
        assert (await nebula.diff(machine(**other))).needs_replacement
        with no_writes(zone.server), pytest.raises(NeedsReplacement):
            await nebula.ensure(machine(**other))
    await ensure(machine(graphics=settings["graphics"], power="undeployed"))


async def test_a_limit_on_hosts_is_lifted_only_by_remove(zone, nebula, ensure, machine):
    name = zone.name("g")
    await ensure(VmGroup(name=name, roles=[Role(name="a", hosts=[0])]))
    group = await ensure(VmGroup(name=name, roles=[Role(name="a", hosts=REMOVE)]))
    assert not await stored(nebula, "vmgroup", group.id, "ROLES/ROLE/HOST_AFFINED")
    for spec, kind, path in [
        (machine(power="off"), "vm", "USER_TEMPLATE"),
        (Template(name=zone.name("t")), "template", "TEMPLATE"),
    ]:
        await ensure(spec.model_copy(update={"requirements": "ID=1"}))
        result = await ensure(spec.model_copy(update={"requirements": REMOVE}))
        assert not await stored(nebula, kind, result.id, f"{path}/SCHED_REQUIREMENTS")
