"""What is in a stack, and what is refused before any request."""

import pytest

from cloudsync import REMOVE, CloudsyncError, Exactly, From, InvalidSetting, InvalidSpec, Stack
from cloudsync.azure import (
    DataDisk,
    GenericResource,
    NetworkInterface,
    PublicIP,
    ResourceGroup,
    SecurityRule,
    Subnet,
    VirtualMachine,
    VirtualNetwork,
)
from cloudsync.vsphere import VmGroup
from tests.azure.support import rule
from tests.stack.support import GROUP, IP, NETWORK, NIC, NSG, RULE, SUBNET, but, stack_of, statuses

VM = VirtualMachine(group=GROUP, name="vm")


async def test_references_are_followed(azure):
    result = await stack_of(azure, NIC).apply()
    assert statuses(result) == dict.fromkeys(["rg", "net", "nsg", "ip", "s", "nic"], "created")
    assert result[NIC].public_ip == result[IP].id


async def test_references_by_name_and_id_give_an_order_too(arm, azure):
    root = f"/subscriptions/{azure.subscription_id}/resourceGroups/RG/providers"
    subnet = f"{root}/Microsoft.Network/virtualNetworks/net/subnets/s"
    body = {"location": "centralus", "properties": {"subnet": {"id": subnet}}}
    specs = [
        GenericResource(id=f"{root}/A.B/things/t", api_version="2020-01-01", body=body),
        NetworkInterface(group="rg", name="nic", subnet=subnet),
        Subnet(id=subnet, prefix="10.0.0.0/24"),
        VirtualNetwork(group="rg", name="net", address_space=["10.0.0.0/16"]),
        GROUP,
    ]
    await stack_of(azure, *specs).apply()
    order = [each.target.rpartition("/")[2] for each in arm.writes]
    assert (order[:3], len(order)) == (["rg", "net", "s"], 5)


async def test_compatible_specs_for_one_resource_become_one_write(arm, azure):
    result = await stack_of(
        azure,
        but(NSG, tags={"a": "1"}, rules=[rule("ssh", 100)]),
        but(NSG, group="RG", location="centralus", tags={"A": "1", "b": "2"}),
        but(NSG, location="Central US", rules=[SecurityRule(name="SSH", destination_ports=22)]),
        but(NSG, rules=[rule("web", 200)]),
    ).apply()
    assert (result[NSG].tags, result[NSG].rules) == ({"a": "1", "b": "2"}, ("ssh", "web"))
    assert (result[NSG].raw.security_rules[0].destination_port_range, len(arm.writes)) == ("22", 2)


@pytest.mark.parametrize(
    ("one", "other", "message"),
    [
        (
            SUBNET,
            but(SUBNET, prefix="10.0.1.0/24"),
            "subnet rg/net/s is in the stack twice.* prefix",
        ),
        (NIC, but(SUBNET, security_group=REMOVE), "differ in security_group"),
        (but(IP, tags={"token": "s3cret"}), but(IP, tags={"TOKEN": "x"}), "in tags.token$"),
        (but(IP, tags=Exactly({})), but(IP, tags={"a": "b"}), "tags.a, which Exactly would remove"),
        (but(NETWORK, address_space=["10.9.0.0/16"]), SUBNET, "differ in address_space"),
        (but(NSG, rules=[rule("a", 100)]), but(NSG, rules=[rule("a", 101)]), "rules.a.priority"),
        (but(NSG, rules=[rule("ssh", 100)]), RULE, "both on its own and in its parent's rules"),
        (but(NSG, rules=Exactly([])), RULE, "would be removed by its parent's rules=Exactly"),
        (but(VM, nics=[NIC]), but(VM, nics=[but(NIC, name="b")]), "differ in nics"),
        (
            but(VM, data_disks=[DataDisk(lun=0, size_gb=4)]),
            but(VM, data_disks=[DataDisk(lun=0, size_gb=8)]),
            "data_disks.0.size_gb",
        ),
        (GROUP, rule("alone", 100), "needs security_group="),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_conflicts(arm, azure, one, other, message):
    stack = stack_of(azure, one, other)
    for run in (stack.plan, stack.apply, stack.destroy):
        with pytest.raises(InvalidSpec, match=message):
            await run()
    assert arm.requests == []


async def test_a_cycle_is_spelt_out(arm, azure):
    stack = stack_of(azure, NIC)
    stack.add(azure, NSG, after=[NIC])
    with pytest.raises(InvalidSpec, match="cycle: .*NIC rg/nic, which needs subnet rg/net/s"):
        await stack.apply()
    assert arm.requests == []


ADDRESS = From(IP, lambda ip: ip.address)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        (VmGroup(name="g"), {}, "its own cloud's specs"),
        ([IP], {}, "add takes specs, got a list"),
        (IP, {"after": GROUP}, "after= takes a list of specs"),
        (IP, {"after": [NIC]}, "after= of public IP rg/ip names NIC rg/nic, which is not in"),
        (RULE, {"values": {"source": ADDRESS}}, "From of rule rg/nsg/ssh names public IP rg/ip"),
        (RULE, {"values": {"sorce": ADDRESS}}, "has no field 'sorce'"),
        (RULE, {"values": {"name": ADDRESS}}, "cannot come later"),
        (RULE, {"values": {"source": "10.0.0.1"}}, "must be a From"),
        (RULE, {"values": {"priority": From(NSG, len)}}, "both now and by a From"),
        (RULE, {"values": {"source": ADDRESS}, "existing": True}, "takes no values"),
        (GROUP, {"existing": True}, "both as existing and to be managed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_declarations(arm, azure, spec, options, message):
    async def run():
        stack = stack_of(azure, GROUP)
        stack.add(azure, spec, **options)
        await stack.apply()

    with pytest.raises(InvalidSpec, match=message):
        await run()
    assert arm.requests == []


async def test_bad_settings(arm, azure):
    for name in ("", " a", "a\n", None):
        with pytest.raises(InvalidSetting, match="a stack's name"):
            Stack(name)
    for limit in (0, True, 1.5):
        with pytest.raises(InvalidSetting, match="limit must be"):
            await stack_of(azure, IP).apply(limit=limit)
    with pytest.raises(InvalidSpec, match="public IP rg/ip goes by its mark"):
        await stack_of(azure, IP).destroy(remove=[IP])
    with pytest.raises(InvalidSpec, match="which the stack would apply"):
        await stack_of(azure, RULE).apply(remove=[RULE])
    with pytest.raises(CloudsyncError, match="not open"):
        await stack_of(arm.client(), PublicIP(group=ResourceGroup(name="a"), name="b")).apply()
    assert arm.requests == []
