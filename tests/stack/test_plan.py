import pytest

from cloudsync import AuthenticationFailed, From
from cloudsync import opennebula as one
from cloudsync import vsphere as vs
from cloudsync.azure import NetworkInterface, ResourceGroup, Subnet, VirtualMachine
from cloudsync.testing import Fault
from tests.azure.support import PASSWORD, UBUNTU, rule
from tests.stack.support import (
    GROUP,
    IP,
    NETWORK,
    NIC,
    NSG,
    RULE,
    SUBNET,
    actions,
    but,
    stack_of,
    statuses,
)
from tests.support import no_writes


def guarded(azure, *specs):
    stack = stack_of(azure, IP, *specs)
    stack.add(azure, RULE, values={"source": From(IP, lambda ip: ip.address)})
    return stack


async def test_a_plan_for_an_empty_cloud(arm, azure):
    vm = VirtualMachine(
        group=GROUP, name="vm", image=UBUNTU, size="S", nics=[NIC], password=PASSWORD
    )
    stack = guarded(azure, vm)
    stack.add(azure, Subnet(network=NETWORK, name="b"), values={"prefix": From(NETWORK, str)})
    with no_writes(arm):
        plan = await stack.plan()
    assert list(actions(plan).values()) == ["create"] * 9
    assert (plan[RULE].unknown, plan[Subnet(network=NETWORK, name="b")].unknown) == (
        ("source",),
        ("prefix",),
    )
    assert "source" not in [change.field for change in plan[RULE].changes]
    assert PASSWORD not in f"{plan} {plan!r}"


async def test_a_plan_is_the_drift_check(arm, azure):
    stack = guarded(azure, but(NETWORK, tags={"env": "prod"}), NIC, spare := but(NSG, name="spare"))
    await stack.apply()
    plan = await stack.plan()
    assert (bool(plan), str(plan)) == (False, "stack demo: 8 as they should be")

    await azure.ensure(but(NETWORK, tags={"env": "test"}))
    await azure.ensure(but(RULE, source="*"))
    await azure.ensure(rule("theirs", 200, security_group=NSG))
    address = (await azure.get(IP)).address
    changed = guarded(azure, but(NETWORK, tags={"env": "prod"}), but(SUBNET, delegations=[]))
    changed.add(azure, but(spare, location="westus"))
    with no_writes(arm):
        plan = await changed.plan()
    assert str(plan).splitlines() == [
        "stack demo: 2 change, 1 replace, 1 dropped, 1 undeclared, 4 as they should be",
        "~ vnet rg/net: change",
        "    tags.env: 'test' -> 'prod'",
        "! NSG rg/spare: needs replacement",
        "    location: 'centralus' -> 'westus' (needs a replacement)",
        "~ rule rg/nsg/ssh: change",
        f"    source: ['*'] -> ['{address}']",
        "- NIC rg/nic: dropped from the code; prune=True deletes it",
        "  rule rg/nsg/theirs: in a resource of the stack's, but not in the code",
    ]


async def test_a_value_from_what_will_change_is_not_yet_known(azure):
    await guarded(azure).apply()
    plan = await guarded(azure, but(IP, dns_label="abc")).plan()
    assert actions(plan) == {"ip": "change", "ssh": "unknown"}
    assert str(plan[RULE]) == "? rule rg/nsg/ssh: not yet known\n    source: not yet known"


async def test_what_would_fail_is_in_the_plan_and_a_failed_login_is_raised(arm, azure):
    stack = stack_of(azure, ResourceGroup(name="nowhere"), NetworkInterface(group=GROUP, name="n"))
    stack.add(azure, NETWORK, existing=True)
    plan = await stack.plan()
    assert actions(plan) == {"net": "fail", "nowhere": "fail", "n": "fail", "rg": "create"}
    assert "would fail: it does not exist, and creating it needs location=" in str(plan)
    arm.inject(Fault.reply(401, '{"error": {"code": "Wrong"}}'), times=None)
    with pytest.raises(AuthenticationFailed):
        await stack.plan()


@pytest.mark.parametrize(("image", "action"), [("web", "create"), ("web-old", "fail")])
async def test_only_what_is_to_come_excuses_a_missing_reference(nebula, image, action):
    coming = one.Image(name="web", clone_from=300)
    vm = one.VirtualMachine(name="a", cpu=1, memory_mb=64, disks=[image])
    stack = stack_of(nebula, coming)
    stack.add(nebula, vm, after=[coming])
    assert (await stack.plan())[vm].action == action


async def test_a_reference_to_what_is_to_come_hides_no_other_change(vsphere):
    vm = vs.VirtualMachine(name="a", template="ubuntu", power="off")
    await stack_of(vsphere, vm).apply()
    edited = but(vm, cpus=8, nics=[vs.Nic(slot=1, network=vs.DistributedPortGroup(name="net"))])
    stack = stack_of(vsphere, edited)
    item = (plan := await stack.plan())[edited]
    assert ("cpus: 2 -> 8" in map(str, item.changes), item.unknown) == (True, ("nics",))
    await stack.apply(plan=plan)
    assert not await stack.plan()


@pytest.mark.parametrize("spelling", ["name", "path", "spec"])
async def test_a_change_that_refers_to_what_is_to_come_is_not_yet_known(vsphere, spelling):
    vm = vs.VirtualMachine(name="a", template="ubuntu", power="off")
    await vsphere.ensure(vm)
    net, group = vs.DistributedPortGroup(name="net"), vs.VmGroup(name="g")
    tag = vs.Tag(category=vs.TagCategory(name="c"), name="t")
    network = {"name": "net", "path": "/dc/network/net", "spec": net}[spelling]
    for wish in (
        {"nics": [vs.Nic(network=network)]},
        {"vm_group": group if spelling == "spec" else "g"},
        {"tags": [tag if spelling == "spec" else "t"]},
    ):
        plan = await stack_of(vsphere, but(vm, **wish), net, group, tag).plan()
        assert plan[vm].action == "unknown"
    wrong = but(vm, nics=[vs.Nic(network="network")], vm_group=group)
    assert (await stack_of(vsphere, wrong).plan())[vm].action == "fail"


async def test_a_claim_names_the_subnets_that_the_code_lacks(azure):
    await azure.ensure(GROUP)
    await azure.ensure(NETWORK)
    await azure.ensure(but(SUBNET, security_group=None))
    assert "s" not in actions(await stack_of(azure, NETWORK).plan())
    assert actions(await stack_of(azure, NETWORK, claim=True).plan())["s"] == "undeclared"


async def test_a_reviewed_apply_names_what_it_did_not_prune(azure):
    await stack_of(azure, NETWORK, but(SUBNET, security_group=None)).apply()
    stack = stack_of(azure, NETWORK)
    result = await stack.apply(plan=(plan := await stack.plan()))
    assert [each.name for each in result.kept] == ["subnet rg/net/s"]
    assert "subnet rg/net/s: kept: " in str(result)
    assert "prune=True" in str(result)
    assert statuses(await stack.apply(plan=plan, prune=True))["s"] == "deleted"


async def test_a_change_of_the_record_is_explained(azure):
    await stack_of(azure, NETWORK).apply()
    plan = await stack_of(azure, NETWORK, but(SUBNET, security_group=None)).plan()
    assert "record: cloudsync updates its note of what the code declares" in str(plan)
