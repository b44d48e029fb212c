import pytest

from cloudsync import AuthenticationFailed, From
from cloudsync.azure import NetworkInterface, ResourceGroup, Subnet, VirtualMachine
from cloudsync.testing import Fault
from tests.azure.support import PASSWORD, UBUNTU, rule
from tests.stack.support import GROUP, IP, NETWORK, NIC, NSG, RULE, SUBNET, actions, but, stack_of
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
    stack = guarded(azure, but(NETWORK, tags={"env": "prod"}), NIC)
    await stack.apply()
    plan = await stack.plan()
    assert (bool(plan), str(plan)) == (False, "stack demo: 7 as they should be")

    await azure.ensure(but(NETWORK, tags={"env": "test"}))
    await azure.ensure(but(RULE, source="*"))
    await azure.ensure(rule("theirs", 200, security_group=NSG))
    address = (await azure.get(IP)).address
    changed = guarded(azure, but(NETWORK, tags={"env": "prod"}), but(SUBNET, delegations=[]))
    changed.add(azure, but(NSG, location="westus"))
    with no_writes(arm):
        plan = await changed.plan()
    assert str(plan).splitlines() == [
        "stack demo: 2 change, 1 replace, 1 dropped, 1 undeclared, 3 as they should be",
        "~ vnet rg/net: change",
        "    tags.env: 'test' -> 'prod'",
        "! NSG rg/nsg: needs replacement",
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
