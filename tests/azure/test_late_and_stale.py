"""Writes that land long after their connection dropped, and reads that trail the truth."""

import asyncio
from dataclasses import replace

import pytest

from cloudsync import OperationFailed
from cloudsync.azure import (
    ManagedDisk,
    NatGateway,
    NetworkSecurityGroup,
    PublicIP,
    ResourceGroup,
    Subnet,
)
from cloudsync.testing import AzureSimulator, Fault
from tests.azure.day_two import machine, stack_of
from tests.support import after, apart, now, of
from tests.testing.azure.arm import bare_client

WITHOUT_ETAG = [
    ResourceGroup(name="other", location="westus2"),
    ManagedDisk(group="rg", name="disk", size_gb=8),
]


@pytest.mark.parametrize("spec", WITHOUT_ETAG, ids=["group", "disk"])
@pytest.mark.parametrize("exists", [True, False])
async def test_a_late_write_without_an_etag_undoes_nothing(arm, azure, group, spec, exists):
    if exists:
        await azure.ensure(spec)
    arm.inject(Fault.land_late(14), when=lambda request: request.writes)
    for key in "ab":
        result = await azure.ensure(spec.model_copy(update={"tags": {key: "x"}}))
    await asyncio.sleep(60)
    assert arm.resource(result.id)["tags"] == {"a": "x", "b": "x"}


async def test_a_lost_repair_is_outwaited_though_a_stranger_has_done_part_of_it(arm, azure, group):
    def tagged(key):
        return ManagedDisk(group="rg", name="disk", size_gb=8, tags={key: "x"})

    async def stranger():
        async with arm.client(runtime=apart()) as other:
            await other.ensure(tagged("theirs"))

    arm.fail_next_operation("InternalServerError", "Oops.")
    with pytest.raises(OperationFailed):
        await azure.ensure(tagged("first"))
    arm.inject(Fault.land_late(14), when=of("PUT"))
    _, made = await asyncio.gather(after(0.1, stranger()), azure.ensure(tagged("a")))
    await azure.ensure(tagged("b"))
    await asyncio.sleep(60)
    assert {"a", "b"} <= arm.resource(made.id)["tags"].keys()


async def test_a_delete_that_was_refused_does_not_land_after_all():
    """Nothing changes the address's etag, so that does not stop the lost try."""
    address = PublicIP(group="rg", name="ip")
    gateway = NatGateway(group="rg", name="nat", public_ips=[address])
    async with AzureSimulator(time_scale=0.01) as arm, arm.client() as azure:
        await azure.ensure(ResourceGroup(name="rg", location="westus2"))
        made, _ = await azure.ensure(address), await azure.ensure(gateway)
        arm.inject(Fault.land_late(14), when=of("DELETE"))
        with pytest.raises(OperationFailed, match="PublicIPAddressCannotBeDeleted"):
            await azure.delete(address)
        await azure.delete(gateway)
        await asyncio.sleep(60)
        assert arm.resource(made.id)


async def test_a_late_create_does_not_undo_a_delete(arm, azure, group):
    arm.inject(Fault.land_late(14), when=lambda request: request.writes)
    await azure.delete(made := await azure.ensure(NetworkSecurityGroup(group=group, name="nsg")))
    await asyncio.sleep(60)
    assert arm.resource(made.id) is None


async def test_a_late_delete_spares_a_new_group_of_that_name():
    group = ResourceGroup(name="rg", location="westus2")
    async with AzureSimulator(time_scale=0.01) as arm, arm.client() as azure:
        await azure.ensure(group)
        arm.inject(Fault.land_late(14), when=of("DELETE"))
        await azure.delete(group)
        made = await azure.ensure(group)
        await asyncio.sleep(60)
        assert arm.resources() == [made.id]


async def test_a_late_delete_spares_a_new_vm_whose_etag_counts_from_one_again():
    async with AzureSimulator(time_scale=0.01) as arm, arm.client() as azure:
        await stack_of(azure, machine()).apply()
        await azure.delete(machine())
        await azure.ensure(machine())
        arm.inject(Fault.land_late(14), when=of("DELETE"))
        await azure.delete(machine())
        made = await azure.ensure(machine())
        await asyncio.sleep(60)
        assert arm.resource(made.id)


async def test_a_delete_that_saw_its_group_go_spares_the_one_that_another_makes_next():
    group = ResourceGroup(name="rg", location="westus2")
    async with AzureSimulator(time_scale=0.01) as arm, arm.client() as azure:
        await azure.ensure(group)
        arm.inject(Fault.land_late(1), when=of("DELETE"))
        deleting = asyncio.create_task(azure.delete(group, cascade=True))
        await asyncio.sleep(8)
        async with arm.client(runtime=apart()) as other:
            made = await other.ensure(group)
        assert (made.created, await deleting, arm.resources()) == (True, True, [made.id])


async def test_a_lost_write_with_an_etag_is_sent_again_at_once(arm, azure, network):
    arm.inject(Fault.drop_before(), when=lambda request: request.writes)
    start = now()
    await azure.ensure(network.model_copy(update={"tags": {"a": "x"}}))
    assert now() - start < 5


async def test_a_group_can_go_once_another_has_deleted_what_we_just_made(arm, azure, group):
    made = await azure.ensure(NetworkSecurityGroup(group=group, name="nsg"))
    async with arm.client(runtime=apart()) as other:
        await other.delete(made)
    assert await azure.delete(group)
    assert arm.resources() == []


async def test_a_group_stays_if_what_we_just_made_has_yet_to_show(arm, azure, group):
    arm.hide_next_create(50)
    with pytest.raises(TimeoutError):
        await azure.ensure(NetworkSecurityGroup(group=group, name="nsg"), timeout=0.1)
    await asyncio.sleep(1)
    with pytest.raises(OperationFailed, match="still holds NSG rg/nsg"):
        await azure.delete(group)


async def test_a_slow_read_does_not_count_as_time_spent_looking(arm, azure, group):
    """It shows how things stood when it began, however late its reply comes."""
    arm.inject(Fault.land_late(10), when=lambda request: request.writes)
    decode = arm._decode

    def slow_after_the_write(incoming):
        call, is_slow = decode(incoming), len(arm.writes) == 2 and arm.requests[-1].writes

        async def run():
            reply = await call.run()
            await asyncio.sleep(20 * is_slow)
            return reply

        return replace(call, run=run)

    arm._decode = slow_after_the_write
    await azure.ensure(group.model_copy(update={"tags": {"a": "x"}}))
    assert [request.faulted for request in arm.writes] == [False, True]


@pytest.mark.parametrize("deleting", [True, False])
async def test_a_child_that_only_its_parent_shows_is_not_absent(arm, azure, network, deleting):
    arm.hide_next_create(30)
    async with bare_client(arm) as stranger:
        body = {"properties": {"addressPrefix": "10.0.0.0/24"}}
        await stranger.put("virtualNetworks/net/subnets/s", body)
    subnet = Subnet(network=network, name="s")
    if deleting:
        assert await azure.delete(subnet)
        assert not [id for id in arm.resources() if id.endswith("/subnets/s")]
    else:
        assert (await azure.ensure(subnet)).prefix == "10.0.0.0/24"
