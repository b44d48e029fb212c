"""Lists by subscription, by group and under a parent."""

import pytest

from tests.testing.azure.arm import NET, SUBNET, child, interface, resource, with_network


def names(pages):
    return [[item["name"] for item in page] for page in pages]


def everywhere(arm, resource_type):
    return f"/subscriptions/{arm.sim.subscription_id}/providers/Microsoft.{resource_type}"


async def test_pages_by_group_by_subscription_and_under_a_parent():
    async with with_network(page_size=2) as arm:
        await arm.put(f"{arm.group}2", {"location": "westus"})
        await arm.create(f"{arm.group}2/providers/Microsoft.Network/routeTables/z", resource())
        for number, name in enumerate("cbd", 1):
            await arm.create(f"routeTables/{name}", resource())
            await arm.create(f"{NET}/subnets/{name}", child(addressPrefix=f"10.0.{number}.0/24"))
        assert names(await arm.pages("routeTables")) == [["b", "c"], [], ["d"]]
        assert names(await arm.pages(f"{NET}/subnets")) == [["a", "b"], [], ["c", "d"]]
        tables = await arm.pages(everywhere(arm, "Network/routeTables"))
        assert names(tables) == [["b", "c"], [], ["d", "z"]]
        assert names(await arm.pages(arm.group.rpartition("/")[0])) == [["rg", "rg2"]]


@pytest.mark.parametrize("kind", ["virtualNetworkGateways", "localNetworkGateways", "connections"])
async def test_some_kinds_are_listed_only_by_group(arm, kind):
    assert await arm.pages(kind) == [[]]
    assert (await arm.get(everywhere(arm, f"Network/{kind}"))).status == 404


async def test_the_power_of_many_machines_takes_status_only(arm):
    await arm.add_machine()
    machines = everywhere(arm, "Compute/virtualMachines")
    ((full,),) = await arm.pages(machines)
    assert "instanceView" not in full["properties"]
    assert "/resourceGroups/RG/" in full["id"]
    ((status,),) = await arm.pages(f"{machines}?statusOnly=true")
    assert status["properties"]["instanceView"]["statuses"][-1]["code"] == "PowerState/running"
    assert "hardwareProfile" not in status["properties"]
    for scope in (machines, "virtualMachines"):
        assert (await arm.get(f"{scope}?$expand=instanceView")).code == "BadRequest"


async def test_a_new_interface_gets_the_lowest_free_address(arm):
    async def address(name, **configuration):
        nic = await arm.put(
            f"networkInterfaces/{name}", interface(arm.ref(SUBNET), **configuration)
        )
        return nic.properties["ipConfigurations"][0]["properties"]["privateIPAddress"]

    await address("fixed", privateIPAllocationMethod="Static", privateIPAddress="10.0.0.6")
    assert [await address(name) for name in "abca"] == [f"10.0.0.{n}" for n in (4, 5, 7, 4)]
    await arm.delete("networkInterfaces/b")
    assert [await address(name) for name in "de"] == ["10.0.0.5", "10.0.0.8"]
