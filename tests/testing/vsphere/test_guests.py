import asyncio

import pytest
from pyVmomi import vim


async def report(vm):
    """The guest's addresses, and the gateways of its default routes."""
    guest = await vm.guest
    addresses = [each for nic in guest.net for each in nic.ipConfig.ipAddress]
    routes = [route for stack in guest.ipStack for route in stack.ipRouteConfig.ipRoute]
    return (
        [f"{each.ipAddress}/{each.prefixLength}" for each in addresses],
        [route.gateway.ipAddress for route in routes if route.prefixLength == 0],
    )


IPV4, GATEWAY = ["10.164.93.152/20"], ["10.164.80.1"]
IPV6 = ["2001:db8:a4::100/64", "fe80::250:56ff:fe00:1/64"]


@pytest.mark.parametrize(
    ("script", "at_15", "at_49", "at_51"),
    [
        ({}, ([], []), (IPV4, []), (IPV4, GATEWAY)),
        ({"address_after": 50, "route_after": 20}, ([], []), ([], GATEWAY), (IPV4, GATEWAY)),
        ({"route_after": None}, ([], []), (IPV4, []), (IPV4, [])),
        ({"address_after": None}, ([], []), ([], []), ([], GATEWAY)),
        ({"family": "ipv6"}, ([], []), (IPV6, []), (IPV6, ["fe80::1"])),
        ({"link_local_first": True}, (["169.254.12.7/16"], []), (IPV4, []), (IPV4, GATEWAY)),
        (
            {"address": "172.18.5.20/24"},
            ([], []),
            (["172.18.5.20/24"], []),
            (["172.18.5.20/24"], ["172.18.5.1"]),
        ),
    ],
)
async def test_a_guest_follows_its_script(client, simulator, script, at_15, at_49, at_51):
    simulator.script_guest("web", **script)
    vm = client.vm("web", power="on")
    for pause, expected in [(15, at_15), (34, at_49), (2, at_51)]:
        await asyncio.sleep(pause)
        assert await report(vm) == expected


async def test_a_docker_bridge_comes_first_and_is_no_virtual_nic(client, simulator):
    simulator.script_guest(docker_bridge=True)
    vm = client.vm("web", power="on")
    await asyncio.sleep(60)
    guest = await vm.guest
    assert guest.ipAddress == "172.17.0.1"
    assert [nic.deviceConfigId for nic in guest.net] == [-1, 4000]
    assert guest.ipStack[0].ipRouteConfig.ipRoute[0].gateway.device == "1"
    assert simulator.vms()[0].addresses == ("172.17.0.1", "10.164.93.152")


async def test_each_vm_keeps_an_address_of_its_own(client, simulator):
    first, _ = client.vm("a", power="on"), client.vm("b", power="on")
    await client.finish(first.PowerOff())
    await asyncio.sleep(60)
    assert [vm.addresses for vm in simulator.vms()] == [(), ("10.164.93.153",)]
    await client.finish(first.PowerOn())
    await asyncio.sleep(60)
    assert await report(first) == (IPV4, GATEWAY)


async def test_a_guest_shuts_down_only_once_its_tools_run(client, simulator):
    vm = client.vm("web", power="on")
    with pytest.raises(vim.fault.ToolsUnavailable):
        await vm.ShutdownGuest()
    await asyncio.sleep(15)
    await vm.ShutdownGuest()
    assert simulator.vms()[0].power == "on"
    await asyncio.sleep(11)
    assert simulator.vms()[0].power == "off"


@pytest.mark.parametrize("script", [{"family": "ipx"}, {"address": "10.0.0.5"}])
async def test_a_senseless_script_is_refused(simulator, script):
    with pytest.raises(ValueError, match=next(iter(script))):
        simulator.script_guest(**script)
