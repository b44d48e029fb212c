"""The client on recorded traffic: disks and VMs."""

import pytest

from cloudsync import OperationFailed
from cloudsync.azure import (
    ManagedDisk,
    NetworkInterface,
    NetworkSecurityGroup,
    PublicIP,
    VirtualMachine,
    VirtualNetwork,
)
from integration.azure.client_replay import path, read_of, replaying, unreadable_nics


def same_as(recorded, ours):
    """Whether we sent all that the recorded client did, apart from a name that is in the URL."""
    if isinstance(recorded, dict):
        return all(key == "name" or same_as(v, ours.get(key)) for key, v in recorded.items())
    return all(map(same_as, recorded, ours)) if isinstance(recorded, list) else recorded == ours


async def test_a_disk_s_life(recording):
    r = recording("azure/disk")
    spec = ManagedDisk(id=path(r[0]), location="westus2", size_gb=500, sku="Standard_LRS")
    async with replaying(r[8], r[0], r[2], r[2], *r[6:]) as (arm, azure):
        made = await azure.ensure(spec)
        assert await azure.delete(made)
    assert (made.size_gb, made.attached_to) == (500, None)
    assert arm.writes[0].arguments | {"name": made.name} == r[0]["request"]


async def test_a_vm_is_created_and_has_its_nic_s_address(recording):
    r = recording("azure/vm")
    spec = VirtualMachine(
        id=path(r[8]),
        location="westus2",
        image="Canonical:UbuntuServer:18.04-LTS:latest",
        size="Standard_D1_v2",
        nics=[path(r[5])],
        hostname="poppy",
        password="REDACTED",
    )
    creating = read_of(spec.id, r[8])
    async with replaying(r[19], *r[8:11], creating, creating, r[11], r[6]) as (arm, azure):
        # The recorded VM has no mark, because cloudsync did not make it.
        made = await azure.ensure(spec, adopt=True)
    assert (made.created, made.os, made.address) == (True, "linux", "10.0.0.4")
    assert same_as(r[8]["request"], arm.writes[0].arguments)


async def test_a_vm_s_power(recording, stand_in):
    r = recording("azure/vm-power")
    vm = VirtualMachine(id=path(r[2]))
    script = r[5], *r[0:3], *r[2:6], *r[5:9], r[12], *r[13:17], r[17], *r[18:20], stand_in(vm.id)
    async with replaying(*script, *unreadable_nics(stand_in, r[2]["body"])) as (_, azure):
        verbs = azure.stop, azure.start, azure.restart, azure.deallocate
        assert [(await verb(vm)).power for verb in verbs] == ["off", "on", "on", "deallocated"]
        assert await azure.delete(vm)


async def test_a_vm_s_stale_etag_leads_to_a_new_read(recording, stand_in):
    r = recording("azure/vm-if-match")
    vm, refusal = VirtualMachine(id=path(r[0])), r[5] | {"method": "DELETE"}
    async with replaying(r[2], refusal, r[4], *r[6:], stand_in(vm.id)) as (arm, azure):
        assert await azure.delete(vm)
    assert len(arm.writes) == 2


@pytest.mark.parametrize("user_stays", [True, False])
@pytest.mark.parametrize(
    ("kind", "refusal", "success", "poll"),
    [
        (ManagedDisk, 0, 8, 14),
        (NetworkInterface, 2, 9, 13),
        (NetworkSecurityGroup, 3, 15, 18),
        (PublicIP, 4, 16, 19),
        (VirtualNetwork, 5, 17, 20),
    ],
)
async def test_what_is_in_use_is_deleted_only_if_its_user_goes(
    recording, stand_in, kind, refusal, success, poll, user_stays
):
    r, any_resource = recording("azure/delete-in-use"), recording("azure/public-ip")[2]
    id, user = path(r[refusal]), path(r[1 if refusal < 3 else 2])
    present = read_of(id, any_resource)
    if user_stays:
        async with replaying(present, r[refusal], read_of(user, any_resource)) as (_, azure):
            with pytest.raises(OperationFailed, match=r[refusal]["body"]["error"]["code"]):
                await azure.delete(kind(id=id))
        return
    script = present, r[refusal], stand_in(user), present, r[success], r[poll], stand_in(id)
    async with replaying(*script) as (_, azure):
        assert await azure.delete(kind(id=id))
