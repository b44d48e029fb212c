"""Virtual machines: their guests, their power, and creates that fail."""

import asyncio

import pytest
from azure.core import MatchConditions
from azure.core.exceptions import HttpResponseError
from azure.mgmt.compute.aio import ComputeManagementClient

from cloudsync.testing.azure.wire import merged
from tests.testing.azure.arm import PASSWORD, SUBNET, interface, machine

NIC, VM = "networkInterfaces/vm", "virtualMachines/vm"
WINDOWS = {"storageProfile": {"imageReference": {"offer": "WindowsServer"}}}
KEY = {"path": "/home/ops/.ssh/authorized_keys", "keyData": "ssh-ed25519 AAAA"}


def guest(**profile):
    return {"osProfile": profile}


def keys(*public_keys):
    ssh = {"publicKeys": list(public_keys)}
    return guest(linuxConfiguration={"disablePasswordAuthentication": True, "ssh": ssh})


async def body_with(arm, changes):
    await arm.create(NIC, interface(arm.ref(SUBNET)))
    return merged(machine(arm.ref(NIC)), {"properties": changes})


async def statuses(arm):
    return [status["code"] for status in (await arm.get(f"{VM}/instanceView")).body["statuses"]]


async def test_bad_creates_name_their_parameter_and_leave_nothing(arm):
    for changes, target in [
        (guest(adminUsername="root"), "adminUsername"),
        (guest(adminPassword="lowercase1"), "adminPassword"),
        (guest(adminPassword=None), "adminPassword"),
        (guest(customData="#cloud-config"), "customData"),
        (guest(windowsConfiguration={}), "windowsConfiguration"),
        (WINDOWS | guest(computerName="sixteen-letters-"), "computerName"),
        (WINDOWS | keys(KEY), "linuxConfiguration"),
        (keys(), "linuxConfiguration"),
        (keys(KEY | {"path": "/root/keys"}), "linuxConfiguration.ssh.publicKeys.path"),
        ({"hardwareProfile": {"vmSize": "large"}}, "vmSize"),
        ({"storageProfile": {"imageReference": {"sku": None}}}, "imageReference.sku"),
        ({"storageProfile": {"osDisk": {"createOption": "Attach"}}}, "osDisk.managedDisk.id"),
    ]:
        refused = await arm.put(VM, await body_with(arm, changes))
        assert (refused.code, refused.body["error"]["target"]) == ("InvalidParameter", target)
    assert not any("Compute" in resource_id for resource_id in arm.sim.resources())


async def test_secrets_are_kept_and_never_shown(arm):
    accepted = await arm.put(VM, await body_with(arm, WINDOWS | guest(customData="c2VjcmV0")))
    await arm.outcome(accepted)
    read = await arm.create(VM, (await arm.get(VM)).body)
    assert read.properties["storageProfile"]["osDisk"]["osType"] == "Windows"
    shown = repr([accepted.body, read.body, *(r.arguments for r in arm.sim.requests)])
    assert PASSWORD not in shown
    assert "c2VjcmV0" not in shown
    assert arm.sim.secrets(arm.id(VM)) == {"adminPassword": PASSWORD, "customData": "c2VjcmV0"}


@pytest.mark.parametrize("method", ["PUT", "PATCH"])
async def test_what_cannot_change_after_the_create(arm, method):
    body = await body_with(arm, keys(KEY)) | {"zones": ["1"]}
    before = await arm.create(VM, body)
    for changes, target in [
        (guest(computerName="other"), "osProfile.computerName"),
        (guest(adminUsername="other"), "osProfile.adminUsername"),
        (guest(customData="AAAA"), "osProfile.customData"),
        (keys(KEY, KEY), "osProfile.linuxConfiguration.ssh.publicKeys"),
        ({"storageProfile": {"imageReference": {"sku": "22"}}}, "imageReference.sku"),
        ({"storageProfile": {"osDisk": {"name": "other"}}}, "osDisk.name"),
        (None, "zones"),
    ]:
        changed = {"properties": changes} if changes else {"zones": ["2"]}
        refused = await arm.send(method, VM, merged(body, changed) if method == "PUT" else changed)
        assert (refused.status, refused.code) == (409, "PropertyChangeNotAllowed")
        assert refused.message == f"Changing property '{target}' is not allowed."
    assert (await arm.get(VM)).body == before.body


async def test_power_passes_through_its_transitional_states(arm):
    await arm.add_machine()
    for action, during, after in [
        ("powerOff", "stopping", "stopped"),
        ("start", "starting", "running"),
        ("deallocate", "deallocating", "deallocated"),
    ]:
        accepted = await arm.send("POST", f"{VM}/{action}")
        assert await statuses(arm) == ["ProvisioningState/updating", f"PowerState/{during}"]
        await arm.outcome(accepted)
        assert await statuses(arm) == ["ProvisioningState/succeeded", f"PowerState/{after}"]
    for action in ("restart", "powerOff"):
        refused = await arm.send("POST", f"{VM}/{action}")
        assert (refused.status, refused.code) == (409, "OperationNotAllowed")


async def test_a_later_power_action_preempts_an_earlier_one(arm):
    await arm.add_machine()
    earlier = await arm.send("POST", f"{VM}/deallocate")
    await arm.outcome(await arm.send("POST", f"{VM}/start"))
    assert (await arm.outcome(earlier))["error"]["code"] == "OperationPreempted"
    await asyncio.sleep(60)
    assert (await statuses(arm))[-1] == "PowerState/running"


async def test_interfaces_change_only_while_deallocated(arm):
    await arm.add_machine()
    await arm.create("networkInterfaces/b", interface(arm.ref(SUBNET)))
    swap = {"networkProfile": {"networkInterfaces": [arm.ref("networkInterfaces/b")]}}
    assert (await arm.send("PATCH", VM, {"properties": swap})).status == 400
    await arm.outcome(await arm.send("POST", f"{VM}/deallocate"))
    await arm.outcome(await arm.send("PATCH", VM, {"properties": swap}))
    assert (await arm.delete(NIC)).status == 200
    assert (await statuses(arm))[-1] == "PowerState/deallocated"


async def test_a_failed_machine_holds_its_disk_and_reserves_its_interface(arm):
    body = await body_with(arm, {"storageProfile": {"osDisk": {"name": "os"}}})
    arm.sim.fail_next_operation("AllocationFailed", "No room.")
    failed = await arm.outcome(await arm.put(VM, body))
    assert (failed["status"], failed["error"]["code"]) == ("Failed", "AllocationFailed")
    assert await statuses(arm) == ["ProvisioningState/failed/AllocationFailed"]
    assert (await arm.delete("disks/os")).code == "OperationNotAllowed"

    deleting = await arm.delete(VM)
    assert "marked for deletion" in (await arm.put(VM, body)).message
    await arm.outcome(deleting)
    assert (await arm.delete("disks/os")).status == 202
    assert (await arm.delete(NIC)).code == "NicReservedForAnotherVm"
    assert (await arm.put("virtualMachines/other", body)).code == "NicReservedForAnotherVm"
    await asyncio.sleep(180)
    assert (await arm.delete(NIC)).status == 200


async def test_the_same_put_repairs_a_failed_create(arm):
    body = await body_with(arm, {})
    arm.sim.fail_next_operation("AllocationFailed", "No room.")
    await arm.outcome(await arm.put(VM, body))
    await arm.create(VM, body)
    assert await statuses(arm) == ["ProvisioningState/succeeded", "PowerState/running"]
    assert len((await arm.pages("disks"))[0]) == 1


async def test_microsofts_client_creates_resizes_and_deletes(arm):
    sim, body = arm.sim, await body_with(arm, keys(KEY))
    options = {"base_url": sim.url, "connection_verify": str(sim.ca_file)}
    async with ComputeManagementClient(sim.credential, sim.subscription_id, **options) as azure:
        machines = azure.virtual_machines
        created = await (await machines.begin_create_or_update("rg", "vm", body)).result()
        resize = {"properties": {"hardwareProfile": {"vmSize": "Standard_B2s"}}}
        condition = {"etag": created.etag, "match_condition": MatchConditions.IfNotModified}
        resized = await (await machines.begin_update("rg", "vm", resize, **condition)).result()
        assert resized.hardware_profile.vm_size == "Standard_B2s"
        with pytest.raises(HttpResponseError, match="PreconditionFailed"):
            await machines.begin_update("rg", "vm", resize, **condition)

        await (await machines.begin_deallocate("rg", "vm")).result()
        (listed,) = [vm async for vm in machines.list_all(status_only="true")]
        assert listed.instance_view.statuses[-1].code == "PowerState/deallocated"
        name = created.storage_profile.os_disk.name
        growing = await azure.disks.begin_update("rg", name, {"properties": {"diskSizeGB": 64}})
        assert (await growing.result()).disk_size_gb == 64
        await (await machines.begin_delete("rg", "vm")).result()
        assert [disk.disk_state async for disk in azure.disks.list()] == ["Unattached"]
