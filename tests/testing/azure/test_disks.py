"""Managed disks, alone and on a virtual machine."""

import pytest

from tests.testing.azure.arm import SUBNET, disk, interface, machine

VM = "virtualMachines/vm"
EMPTY = {"lun": 0, "name": "data", "createOption": "Empty", "diskSizeGB": 4}


def attached(arm, name, lun=0):
    return {"lun": lun, "createOption": "Attach", "managedDisk": arm.ref(f"disks/{name}")}


async def set_data_disks(arm, *entries, target=VM):
    storage = {"storageProfile": {"dataDisks": list(entries)}}
    return await arm.send("PATCH", target, {"properties": storage})


async def resize(arm, name, size):
    return await arm.send("PATCH", f"disks/{name}", {"properties": {"diskSizeGB": size}})


async def test_a_disk_only_grows_and_has_its_own_api_versions(arm):
    await arm.create("disks/d", disk(8, tags={"a": "b"}))
    await arm.outcome(await resize(arm, "d", 16))
    assert (await resize(arm, "d", 8)).code == "BadRequest"
    read = await arm.get("disks/d")
    assert (read.properties["diskSizeGB"], read.body["tags"]) == (16, {"a": "b"})
    refused = await arm.get(f"{arm.sim.url}{arm.id('disks/d')}?api-version=2025-04-01")
    assert (refused.status, refused.code) == (400, "NoRegisteredProviderFound")


async def test_a_machine_takes_along_only_the_disks_marked_for_deletion(arm):
    await arm.add_machine(
        zones=["2"], osDisk={"name": "os", "deleteOption": "Delete"}, dataDisks=[EMPTY]
    )
    made = (await arm.get("disks/os")).body
    assert (made["managedBy"], made["zones"]) == (arm.id(VM), ["2"])
    await arm.outcome(await arm.delete(VM))
    assert (await arm.get("disks/os")).status == 404
    assert (await arm.get("disks/data")).properties["diskState"] == "Unattached"


@pytest.mark.parametrize("by_flag", [False, True])
async def test_a_disk_is_held_until_its_detach_has_ended(arm, by_flag):
    await arm.add_machine()
    await arm.create("disks/d", disk())
    entry = attached(arm, "d") | {"deleteOption": "Delete"}
    await arm.outcome(await set_data_disks(arm, entry))
    (shown,) = (await arm.get(VM)).properties["storageProfile"]["dataDisks"]
    assert (shown["name"], shown["diskSizeGB"], shown["toBeDetached"]) == ("d", 4, False)

    detaching = await set_data_disks(arm, *[entry | {"toBeDetached": True}] * by_flag)
    assert (await arm.delete("disks/d")).status == 409
    await arm.outcome(detaching)
    assert (await arm.get(VM)).properties["storageProfile"]["dataDisks"] == []
    assert (await arm.get("disks/d")).properties["diskState"] == "Unattached"


async def test_attachments_that_are_refused(arm):
    await arm.add_machine(dataDisks=[EMPTY])
    await arm.add_machine("other", dataDisks=[EMPTY | {"name": "taken"}])
    await arm.create("disks/free", disk())
    await arm.create("disks/zonal", disk(zones=["1"]))
    for entries, code in [
        ([EMPTY, attached(arm, "taken", 1)], "OperationNotAllowed"),
        ([EMPTY, attached(arm, "absent", 1)], "NotFound"),
        ([EMPTY, attached(arm, "zonal", 1)], "BadRequest"),
        ([EMPTY, attached(arm, "free")], "InvalidParameter"),
        ([EMPTY, attached(arm, "data", 1)], "InvalidParameter"),
        ([attached(arm, "free")], "PropertyChangeNotAllowed"),
        ([EMPTY | {"diskSizeGB": 8}], "ResizeDiskError"),
    ]:
        assert (await set_data_disks(arm, *entries)).code == code


async def test_the_os_disk_changes_only_while_deallocated_when_its_machine_does_not_say(arm):
    async def os_disk():
        entry = (await arm.get(VM)).properties["storageProfile"]["osDisk"]
        return entry.get("diskSizeGB"), entry["managedDisk"].get("storageAccountType")

    await arm.add_machine(osDisk={"name": "os"}, dataDisks=[EMPTY])
    premium = {"sku": {"name": "Premium_LRS"}}
    assert (await resize(arm, "data", 8)).status == 202
    for refused in (
        await resize(arm, "os", 64),
        await resize(arm, "data", 5000),
        await arm.send("PATCH", "disks/data", premium),
    ):
        assert (refused.status, refused.code) == (409, "OperationNotAllowed")

    await arm.outcome(await arm.send("POST", f"{VM}/deallocate"))
    assert await os_disk() == (None, None)
    await arm.outcome(await resize(arm, "os", 64))
    await arm.outcome(await arm.send("PATCH", "disks/os", premium))
    await arm.outcome(await arm.send("POST", f"{VM}/start"))
    assert await os_disk() == (64, "Premium_LRS")


async def test_a_create_fails_on_a_disks_name_that_is_taken_and_spares_that_disk(arm):
    before = await arm.create("disks/os", disk())
    await arm.create("networkInterfaces/nic", interface(arm.ref(SUBNET)))
    body = machine(
        arm.ref("networkInterfaces/nic"), osDisk={"name": "os", "deleteOption": "Delete"}
    )
    assert (await arm.outcome(await arm.put(VM, body)))["error"]["code"] == "ConflictingUserInput"
    assert (await arm.get(VM)).properties["provisioningState"] == "Failed"
    await arm.outcome(await arm.delete(VM))
    assert (await arm.get("disks/os")).body == before.body
