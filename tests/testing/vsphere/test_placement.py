import asyncio
from base64 import b64encode

import pytest
from pyVmomi import vim, vmodl

SESSION = "/com/vmware/cis/session"
MODULES = "/vcenter/cluster/modules"


@pytest.fixture
async def rest(client, simulator):
    async def call(verb, path, body=None, **headers):
        url = simulator.url.replace("/sdk", "/rest") + path
        async with client.http.request(verb, url, json=body, headers=headers) as response:
            has_value = response.ok and await response.read()
            return (await response.json())["value"] if has_value else response.status

    basic = b64encode(f"{simulator.username}:{simulator.password}".encode()).decode()
    key = await call("POST", SESSION, Authorization=f"Basic {basic}")
    client.http.headers["vmware-api-session-id"] = key
    return call


async def test_only_a_vm_that_joined_before_power_on_is_sure_of_its_zone(client, simulator):
    early = [client.vm(f"early{number}") for number in range(8)]
    joined = [client.vm(f"joined{number}") for number in range(8)]
    for vm in early:
        await vm.PowerOn()
    await client.finish(client.set_group("zone-b", *early, *joined))
    for vm in joined:
        await client.finish(vm.PowerOn())
    boots = [vm.power_ons[0] for vm in simulator.vms()]
    assert [boot.groups for boot in boots] == [set()] * 8 + [{"zone-b"}] * 8
    assert {boot.host for boot in boots[:8]} & {"esx-a1", "esx-a2"}
    assert {boot.host for boot in boots[8:]} == {"esx-b1", "esx-b2"}


async def test_a_mandatory_rule_blocks_power_on_and_an_optional_one_does_not(client, simulator):
    vm, elsewhere = client.vm("web"), await client.find("/dc/host/cluster/esx-b1")
    await client.finish(client.set_group("zone-a", vm))
    with pytest.raises(vim.fault.NoCompatibleHost):
        await client.finish(vm.PowerOn(elsewhere))
    rule = (await client.cluster.configurationEx).rule[0]
    rule.mandatory = False
    spec = vim.cluster.ConfigSpecEx(rulesSpec=[vim.cluster.RuleSpec(operation="edit", info=rule)])
    await client.finish(client.cluster.ReconfigureEx(spec, True))
    await client.finish(vm.PowerOn(elsewhere))
    assert simulator.vms()[0].host == "esx-b1"


async def test_of_two_group_edits_at_once_the_last_wins(client, simulator):
    first = await client.set_group("zone-a", client.vm("a"))
    await asyncio.sleep(0.5)
    second = await client.set_group("zone-a", client.vm("b"))
    await asyncio.gather(client.finish(first), client.finish(second))
    assert simulator.vm_group("zone-a") == ["b"]


async def test_a_group_edit_that_names_a_deleted_vm_fails(client):
    with pytest.raises(vmodl.fault.ManagedObjectNotFound):
        await client.finish(client.set_group("zone-a", vim.VirtualMachine("vm-0")))


async def test_groups_and_rules_can_be_removed(client):
    key = (await client.cluster.configurationEx).rule[0].key
    spec = vim.cluster.ConfigSpecEx(
        groupSpec=[vim.cluster.GroupSpec(operation="remove", removeKey="zone-a")],
        rulesSpec=[vim.cluster.RuleSpec(operation="remove", removeKey=key)],
    )
    await client.finish(client.cluster.ReconfigureEx(spec, True))
    config = await client.cluster.configurationEx
    assert [group.name for group in config.group] == ["zone-a-hosts", "zone-b-hosts", "zone-b"]
    assert [rule.name for rule in config.rule] == ["zone-b-rule"]


async def test_without_modify_whatever_is_omitted_is_reset(client):
    await client.finish(client.set_group("new", operation="add", modify=False))
    config = await client.cluster.configurationEx
    assert ([group.name for group in config.group], config.rule) == (["new"], [])


async def test_an_anti_affinity_rule_spreads_its_vms(client, simulator):
    vms = [client.vm(name) for name in "abcd"]
    rule = vim.cluster.AntiAffinityRuleSpec(name="apart", enabled=True, vm=vms)
    spec = vim.cluster.ConfigSpecEx(rulesSpec=[vim.cluster.RuleSpec(operation="add", info=rule)])
    await client.finish(client.cluster.ReconfigureEx(spec, True))
    for vm in vms:
        await client.finish(vm.PowerOn())
    assert len({vm.host for vm in simulator.vms()}) == 4


async def test_a_failed_power_on_does_not_keep_its_host(client, simulator):
    vms, host = [client.vm("a"), client.vm("b")], await client.find("/dc/host/cluster/esx-b1")
    rule = vim.cluster.AntiAffinityRuleSpec(name="apart", enabled=True, mandatory=True, vm=vms)
    spec = vim.cluster.ConfigSpecEx(rulesSpec=[vim.cluster.RuleSpec(operation="add", info=rule)])
    await client.finish(client.cluster.ReconfigureEx(spec, True))
    simulator.fail_next_task("PowerOnVM_Task", vim.fault.InvalidState())
    with pytest.raises(vim.fault.InvalidState):
        await client.finish(vms[0].PowerOn(host))
    await client.finish(vms[1].PowerOn(host))
    assert [len(vm.power_ons) for vm in simulator.vms()] == [0, 1]


async def test_a_module_spreads_its_vms_even_if_they_start_together(client, simulator, rest):
    vms = [client.vm(name) for name in "abcd"]
    module = await rest("POST", MODULES, {"spec": {"cluster": client.cluster._moId}})
    add = f"{MODULES}/vm/{module}/members?action=add"
    assert await rest("POST", add, {"vms": [vm._moId for vm in vms]}) == {"success": True}
    assert await rest("POST", add, {"vms": [vms[0]._moId]}) == {"success": False}
    logged = simulator.writes[-1]
    assert (logged.operation, logged.target) == (f"POST /rest{add}", module)
    await asyncio.gather(*(client.finish(vm.PowerOn()) for vm in vms))
    assert len({vm.host for vm in simulator.vms()}) == 4
    assert all(vm.power_ons[0].modules == {module} for vm in simulator.vms())
    await client.finish(vms[0].PowerOff())
    await client.finish(vms[0].Destroy())
    assert simulator.cluster_module(module) == ["b", "c", "d"]


async def test_rest_has_a_session_of_its_own(simulator, rest):
    assert await rest("POST", SESSION, Authorization="Basic d3Jvbmc=") == 401
    assert simulator.open_sessions == 2
    assert await rest("GET", f"{MODULES}/vm/unknown/members") == 404
    simulator.expire_sessions()
    assert await rest("GET", MODULES) == 401
    assert simulator.writes == []
