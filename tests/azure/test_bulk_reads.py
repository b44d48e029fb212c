"""A large stack is read from lists and parents, and its plan and apply are as true as without."""

import asyncio
import json

import pytest

from cloudsync import Stack
from cloudsync.azure import (
    PublicIP,
    ResourceGroup,
    Subnet,
    VirtualMachine,
    VirtualMachineExtension,
    VirtualNetwork,
    VirtualNetworkGateway,
)
from cloudsync.testing import AzureSimulator, Fault
from cloudsync.testing.azure import lists
from tests.azure.day_two import GROUP, NET, actions, here, machine, nic, process, stack_of
from tests.azure.support import SCRIPT, but, id_in, subnets, written

IPS = [here(PublicIP, f"ip{n}", tags={"tier": "web"}) for n in range(8)]
VMS = [machine(f"vm{n}", power="on") for n in range(8)]
INDEX = ["resourcegroups", "resources"]  # Only to find what has been dropped from the code.


async def requests_of(arm, call):
    """The last name in the path of each."""
    arm.requests.clear()
    await call
    return sorted(each.target.rpartition("/")[2] for each in arm.requests)


def is_the_list(request):
    return request.target.endswith("/publicIPAddresses")


def statuses(result):
    return {each.name: each.status for each in result.outcomes if each.status != "unchanged"}


async def test_subnets_come_with_their_vnet(arm, azure):
    stack = stack_of(azure, *subnets(NET, 50))
    await stack.apply()
    assert await requests_of(arm, stack.plan()) == ["net", *INDEX, "rg"]
    assert await requests_of(arm, stack.apply()) == ["net", "rg"]


async def test_vms_come_from_lists_with_the_results_that_their_own_urls_give(arm, azure):
    nics = [nic(f"vm{n}", public_ip=ip) for n, ip in enumerate(IPS)]
    vms = [but(vm, nics=[each]) for vm, each in zip(VMS, nics, strict=True)]
    stack = stack_of(azure, *vms)
    await stack.apply()
    await azure.ensure(VirtualMachineExtension(vm=vms[0], name="agent", **SCRIPT))
    own = ["net", "networkInterfaces", "publicIPAddresses", "rg", *["virtualMachines"] * 2]
    assert await requests_of(arm, stack.plan()) == sorted(own + INDEX)
    assert await requests_of(arm, stack.apply()) == own
    result = await stack.apply(plan=await stack.plan())
    assert result[vms[0]].extensions == ("agent",)
    assert result[vms[0]].public_address
    for spec in (*vms, *nics, *IPS):
        assert result[spec] == await azure.get(spec)
    listed = [vm.extensions async for vm in azure.list(VirtualMachine, group=GROUP)]
    assert listed == [("agent",), *[()] * 7]


async def test_many_groups_share_a_list(arm, azure):
    groups = [ResourceGroup(name=f"g{n}", location="centralus") for n in range(8)]
    nets = [VirtualNetwork(group=g, name="net", address_space=["10.0.0.0/16"]) for g in groups]
    stack = stack_of(azure, *(each for net in nets for each in subnets(net, 2)))
    await stack.apply()
    assert await requests_of(arm, stack.apply()) == [*(g.name for g in groups), "virtualNetworks"]


async def test_what_a_stranger_did_shows_and_is_undone(arm, azure):
    stack = stack_of(azure, *VMS, *IPS, *(nets := subnets(NET, 4)[1:]))
    await stack.apply()
    await azure.stop(VMS[1])
    await azure.delete(IPS[2])
    await azure.ensure(but(IPS[3], tags={"tier": "db"}))
    await azure.ensure(but(nets[0], prefix="10.0.99.0/24"))
    assert actions(await stack.plan()) == {
        "VM rg/vm1": "change",
        "public IP rg/ip2": "create",
        "public IP rg/ip3": "change",
        "subnet rg/net/s1": "change",
    }
    assert len(statuses(await stack.apply())) == 4
    assert actions(await stack.plan()) == {}


async def test_what_a_list_lacks_is_not_taken_for_absent(arm, azure):
    await (stack := stack_of(azure, *IPS)).apply()
    arm.inject(Fault.reply(200, b'{"value": []}'), when=is_the_list, times=None)
    assert actions(await stack.plan()) == {}
    assert statuses(await stack.apply()) == {}


async def test_nothing_is_looked_for_in_what_does_not_exist(arm, azure):
    stack = stack_of(azure, *IPS, *VMS, *subnets(NET, 50)[1:])
    read = await requests_of(arm, plan := asyncio.create_task(stack.plan()))
    listed = "disks", "networkInterfaces", "publicIPAddresses", "virtualMachines"
    assert set(read) == {"net", "rg", *listed, *INDEX}
    assert {item.action for item in plan.result().items} == {"create"}


async def test_a_list_that_is_absent_says_nothing_of_its_group(arm, azure):
    await (stack := stack_of(azure, *IPS)).apply()
    await asyncio.sleep(600)
    absent = Fault.reply(404, b'{"error": {"code": "NotFound", "message": "No."}}')
    arm.inject(absent, when=is_the_list, times=None)
    assert actions(await stack.plan()) == {}


async def test_nor_does_a_denial_of_what_this_client_has_just_made(arm, azure):
    await (stack := stack_of(azure, *subnets(NET, 8))).apply()
    absent = Fault.reply(404, b'{"error": {"code": "ResourceNotFound", "message": "No."}}')
    arm.inject(absent, when=lambda request: request.target.endswith("/net"))
    assert actions(await stack.plan()) == {}


@pytest.mark.parametrize("status", [403, 502])
async def test_without_a_list_each_is_read_alone(arm, azure, status):
    await (stack := stack_of(azure, *IPS)).apply()
    await azure.ensure(but(IPS[0], tags={"tier": "db"}))
    code = b"AuthorizationFailed" if status == 403 else b"ProviderError"
    refusal = Fault.reply(status, b'{"error": {"code": "%s", "message": "No."}}' % code)
    arm.inject(refusal, when=is_the_list, times=None)
    assert actions(await stack.plan()) == {"public IP rg/ip0": "change"}
    assert statuses(await stack.apply()) == {"public IP rg/ip0": "changed"}


async def test_statuses_that_say_nothing_of_disks_are_not_enough(arm, azure, monkeypatch):
    await (stack := stack_of(azure, *VMS)).apply()
    whole = lists.instance_view
    monkeypatch.setattr(lists, "instance_view", lambda vm: {"statuses": whole(vm)["statuses"]})
    read = await requests_of(arm, stack.plan())
    assert [name for name in read if name.startswith("vm")] == [vm.name for vm in VMS]


async def test_extra_is_compared_with_the_resource_s_own_reply(arm, azure):
    ips = [but(ip, extra={"properties": {"idleTimeoutInMinutes": 5}}) for ip in IPS]
    await (stack := stack_of(azure, *ips)).apply()
    assert await requests_of(arm, stack.apply()) == [*(ip.name for ip in ips), "rg"]


async def test_a_small_stack_does_not_page_through_a_large_group():
    async with AzureSimulator(page_size=2) as arm, arm.client() as azure:
        await stack_of(azure, *(here(PublicIP, f"a{n}") for n in range(8)), name="other").apply()
        await (stack := stack_of(azure, *IPS)).apply()
        assert (await requests_of(arm, stack.apply())).count("publicIPAddresses") == 1
        assert await requests_of(arm, stack_of(azure, IPS[0]).apply()) == ["ip0"] * 2 + ["rg"] * 2


async def test_pages_are_followed():
    async with AzureSimulator(page_size=12) as arm, arm.client() as azure:
        await (stack := stack_of(azure, *(here(PublicIP, f"a{n}") for n in range(24)))).apply()
        assert await requests_of(arm, stack.apply()) == ["publicIPAddresses"] * 3 + ["rg"]


@pytest.mark.parametrize("seconds", [2, 12])
async def test_a_write_that_is_under_way_when_an_apply_begins_is_not_missed(arm, azure, seconds):
    await (stack := stack_of(azure, *IPS)).apply()
    busy = b'{"error": {"code": "RetryableError", "message": "Busy."}}'
    pause = Fault.reply(429, busy, headers={"Retry-After": str(seconds)})
    arm.inject(pause, when=lambda request: request.writes)
    earlier = asyncio.create_task(azure.ensure(but(IPS[0], tags={"tier": "db"})))
    await asyncio.sleep(0.5)
    assert statuses(await stack.apply()) == {"public IP rg/ip0": "changed"}
    await earlier
    assert arm.resource(id_in(arm, "publicIPAddresses/ip0"))["tags"]["tier"] == "web"


async def test_a_write_is_worked_out_from_a_read_of_its_own(arm, azure):
    await stack_of(azure, *IPS).apply()
    arm.requests.clear()
    await stack_of(azure, but(IPS[0], tags={"tier": "db"}), *IPS[1:]).apply()
    sent = [(each.operation, each.target.rpartition("/")[2]) for each in arm.requests]
    assert sent[: sent.index(("PUT", "ip0"))][-1] == ("GET", "ip0")
    assert written(arm) == ["PUT publicIPAddresses/ip0"]


async def test_what_comes_after_a_change_is_read_again(arm, azure):
    await stack_of(azure, *VMS).apply()
    exposed = but(VMS[0], nics=[nic("vm0", public_ip=IPS[0])])
    result = await stack_of(azure, exposed, *VMS[1:]).apply()
    assert result[exposed].public_address == result[IPS[0]].address


async def test_what_is_only_found_comes_from_the_list_too(arm, azure):
    await stack_of(azure, *(nets := subnets(NET, 8))).apply()
    async with process(arm) as other:
        stack = Stack("tenant")
        stack.add(other, *(Subnet(network=NET, name=s.name) for s in nets), existing=True)
        await other.get(GROUP)
        assert await requests_of(arm, stack.apply()) == ["net"]


async def test_new_vms_share_the_lists_of_a_group_with_many_disks(arm, azure):
    disks = [{"id": f"disk{n}"} for n in range(1000)]
    many = Fault.reply(200, json.dumps({"value": disks}).encode())
    await stack_of(azure, *(vm.nics[0] for vm in VMS)).apply()
    arm.inject(many, when=lambda request: request.target.endswith("/disks"), times=None)

    async def diff_after(seconds, vm):
        await asyncio.sleep(seconds)
        assert (await azure.diff(vm)).creates

    diffs = asyncio.gather(*(diff_after(n, vm) for n, vm in enumerate(VMS)))
    assert (await requests_of(arm, diffs)).count("disks") == 2


async def test_a_vnet_that_another_s_gateway_keeps_busy_is_waited_for(arm, azure):
    inner = Subnet(network=NET, name="GatewaySubnet", prefix="10.0.9.0/27")
    await (stack := stack_of(azure, inner, *IPS)).apply()
    gateway = here(VirtualNetworkGateway, "gw", subnet=inner, public_ip=IPS[0], sku="VpnGw1AZ")
    async with process(arm) as other:
        creating = asyncio.create_task(other.ensure(gateway))
        await asyncio.sleep(60)
        assert statuses(await stack.apply()) == {}
        await creating
