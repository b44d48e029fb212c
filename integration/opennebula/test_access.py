"""A NIC admits what its spec says and no more, and is never taken for its neighbour."""

import pytest

from cloudsync import Exactly, InvalidSpec, NeedsRestart, OperationFailed
from cloudsync.opennebula import (
    Nic,
    SecurityGroup,
    SecurityRule,
    Template,
    VirtualMachine,
    VirtualNetwork,
)
from cloudsync.testing import Fault
from integration.opennebula.zone import MARKS, RANGE, document, stored
from tests.support import no_writes, of

pytestmark = MARKS


@pytest.fixture
async def groups(zone, nebula):
    async def admitting(port):
        rule = SecurityRule(direction="inbound", protocol="tcp", ports=[port])
        return (await nebula.ensure(SecurityGroup(name=zone.name(str(port)), rules=[rule]))).id

    return [await admitting(port) for port in (22, 443, 5432)]


async def groups_of(nebula, vm):
    """Of each NIC, by its address."""
    nics = (await document(nebula, "vm", vm.id)).findall("TEMPLATE/NIC")
    return {
        x.findtext("IP"): {int(id) for id in x.findtext("SECURITY_GROUPS").split(",")} for x in nics
    }


async def admitted(nebula, vm):
    rules = (await document(nebula, "vm", vm.id)).findall("TEMPLATE/SECURITY_GROUP_RULE")
    return {rule.findtext("RANGE") or "all" for rule in rules}


def verbs(zone):
    return [
        each.arguments[0] if each.operation == "one.vm.action" else each.operation.split(".")[2]
        for each in zone.server.writes
        if each.operation.startswith("one.vm.") and each.operation != "one.vm.update"
    ]


async def test_no_ports_is_not_all_ports(zone, nebula):
    with pytest.raises(InvalidSpec, match=r"ports.*empty"):
        await nebula.ensure(
            SecurityGroup(
                name=zone.name("web"),
                rules=[SecurityRule(direction="inbound", protocol="tcp", ports=[])],
            )
        )
    assert await zone.leftovers(nebula, SecurityGroup) == []


async def test_no_groups_is_not_all_traffic(zone, nebula, lan):
    with no_writes(zone.server), pytest.raises(InvalidSpec, match="admits everything"):
        await nebula.ensure(VirtualNetwork(id=lan.id, security_groups=[]))
    with pytest.raises(InvalidSpec, match="admits everything"):
        Nic(network=lan, security_groups=[])


async def test_a_new_network_has_a_driver_that_enforces_groups(nebula, lan):
    assert await stored(nebula, "vn", lan.id, "VN_MAD") == "fw"


@pytest.mark.parametrize("said_by", ["the VM", "its template"])
async def test_the_built_in_group_is_off_before_the_vm_boots(
    zone, nebula, ensure, machine, lan, groups, said_by
):
    nics = [lan, Nic(network=lan, security_groups=[groups[1]])]
    if said_by == "the VM":
        vm = await ensure(machine(nics=nics))
    else:
        vm = await ensure(machine(template=await ensure(Template(name=zone.name("t"), nics=nics))))
    assert list((await groups_of(nebula, vm)).values()) == [{0}, {groups[1]}]
    assert verbs(zone)[-2:] in (["detachsg", "deploy"], ["detachsg", "release"])


async def test_a_tenant_takes_it_off_too(zone, nebula, ensure, machine, lan, tenant):
    await nebula.ensure(VirtualNetwork(id=lan.id, permissions="644"))
    rule = SecurityRule(direction="inbound", protocol="tcp", ports=[443])
    own = await ensure(SecurityGroup(name=zone.name("own"), rules=[rule]), tenant[1])
    nics = [Nic(network=lan.id, security_groups=[own])]
    vm = await ensure(machine(host=None, nics=nics), tenant[1])
    assert await admitted(nebula, vm) == {"443"}


async def test_a_create_that_was_cut_short_does_not_boot_open(zone, nebula, machine, lan, groups):
    spec = machine(nics=[Nic(network=lan, security_groups=[groups[1]])])
    zone.server.inject(Fault.reply(400, "no"), when=of("one.vm.detachsg"))
    with pytest.raises(Exception, match="400"):
        await nebula.ensure(spec)
    assert await admitted(nebula, await nebula.start(spec.name)) == {"443"}


async def test_groups_are_exchanged_in_place(zone, nebula, ensure, machine, lan, groups):
    old, new, policy = groups
    await nebula.ensure(VirtualNetwork(id=lan.id, security_groups=[0, policy]))
    vm = await ensure(machine(nics=[Nic(network=lan, security_groups=[old])]))
    await ensure(machine(nics=[Nic(network=lan, security_groups=[new])]))
    assert await groups_of(nebula, vm) == {RANGE.first: {new, policy}}
    assert await admitted(nebula, vm) == {"443", "5432"}
    assert verbs(zone)[-2:] == ["attachsg", "detachsg"]
    await ensure(machine(nics=[Nic(network=lan, security_groups=[0])]))
    assert await groups_of(nebula, vm) == {RANGE.first: {0, policy}}


async def test_a_templates_groups_are_exchanged(zone, nebula, ensure, lan, groups):
    for group in groups[:2]:
        nics = [Nic(network=lan, security_groups=[group])]
        template = await ensure(Template(name=zone.name("t"), nics=nics))
    assert await stored(nebula, "template", template.id, "TEMPLATE/NIC/SECURITY_GROUPS") == str(
        group
    )


async def test_a_group_that_the_host_did_not_apply_is_a_failure(
    nebula, machine, lan, groups, failing
):
    vm = await nebula.ensure(machine(nics=[Nic(network=lan, security_groups=[groups[0]])]))
    new = machine(nics=[Nic(network=lan, security_groups=[groups[1]])])
    async with failing("firewall"):
        with pytest.raises(OperationFailed, match=f"did not apply security group {groups[1]}"):
            await nebula.ensure(new)
    await nebula.ensure(new)
    assert await admitted(nebula, vm) == {"443"}


async def test_a_running_guest_never_has_a_new_nic_open(zone, nebula, ensure, machine, lan, groups):
    vm = await ensure(machine())
    spec = VirtualMachine(id=vm.id, nics=[Nic(network=lan, security_groups=[groups[1]])])
    with no_writes(zone.server), pytest.raises(NeedsRestart, match="admits everything"):
        await nebula.ensure(spec)
    assert (await ensure(spec, allow_restart=True)).state == "RUNNING"
    assert verbs(zone)[-4:] == ["poweroff", "attachnic", "detachsg", "resume"]
    assert await admitted(nebula, vm) == {"443"}

    await nebula.ensure(VirtualNetwork(id=lan.id, security_groups=[groups[2]]))
    more = [*spec.nics, Nic(network=lan, security_groups=[groups[0]])]
    await ensure(VirtualMachine(id=vm.id, nics=more))
    assert verbs(zone)[-2:] == ["resume", "attachnic"]


async def test_nics_on_one_network_are_told_apart_by_their_groups(
    zone, nebula, ensure, machine, lan, groups
):
    admin, web, other = (Nic(network=lan, security_groups=[id]) for id in groups)
    vm = await ensure(machine(nics=[admin, web]))
    with no_writes(zone.server):
        await nebula.ensure(machine(nics=[web, admin]))
        await nebula.ensure(machine(nics=Exactly([lan, admin])))
        for nics in (Exactly([lan]), [other], Exactly([other])):
            with pytest.raises(InvalidSpec, match=r"192\.0\.2\.10 or 192\.0\.2\.11.*address="):
                await nebula.ensure(machine(nics=nics))
    await ensure(machine(nics=[web, other]))
    assert await groups_of(nebula, vm) == {"192.0.2.10": {groups[2]}, "192.0.2.11": {groups[1]}}
    await ensure(machine(nics=Exactly([web])))
    assert await groups_of(nebula, vm) == {"192.0.2.11": {groups[1]}}


async def test_so_are_a_templates(zone, nebula, ensure, lan, groups):
    admin, web = (Nic(network=lan, security_groups=[id]) for id in groups[:2])
    name = zone.name("t")
    await ensure(Template(name=name, nics=[admin, web.model_copy(update={"model": "virtio"})]))
    with no_writes(zone.server):
        await nebula.ensure(Template(name=name, nics=[web, admin]))
    template = await ensure(Template(name=name, nics=Exactly([web])))
    assert await stored(nebula, "template", template.id, "TEMPLATE/NIC/MODEL") == "virtio"
