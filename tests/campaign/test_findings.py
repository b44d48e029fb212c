"""Rare interleavings that the campaign found, pinned, since a seed's story moves with the code."""

import asyncio
import itertools

import pytest

from cloudsync import (
    ConnectionFailed,
    DeadlineExceeded,
    LockRegistry,
    OperationFailed,
    RetryPolicy,
    Runtime,
    opennebula,
    vsphere,
)
from cloudsync.azure import PublicIP, ResourceGroup, RouteTable, Subnet, VirtualNetworkGateway
from cloudsync.engine.operation import Operation
from cloudsync.engine.retry import Retrier
from cloudsync.http.failures import Failure, Verdict
from cloudsync.testing import AzureSimulator, Fault
from tests.opennebula.support import call
from tests.stack.support import stack_of, statuses
from tests.support import now, of


async def test_a_late_shutdown_does_not_stop_a_vm_that_was_started_again(vcenter, runtime):
    vcenter.script_guest(address_after=0.1, route_after=0.1, shutdown_after=1)
    vcenter.add_vm("web", power="on")
    await asyncio.sleep(60)
    vcenter.inject(Fault.land_late(14), when=of("ShutdownGuest"))
    async with vcenter.client(runtime=runtime) as client:
        await client.restart(vsphere.VirtualMachine(name="web"))
        await asyncio.sleep(60)
    assert vcenter.vms()[0].power == "on"


async def test_a_role_that_a_follower_has_yet_to_show_is_no_error(oned, nebula):
    roles = [opennebula.Role(name="web"), opennebula.Role(name="db")]
    group = await nebula.ensure(opennebula.VmGroup(name="group", roles=roles[:1]))
    oned.lag_reads(3)
    await call(oned, "one.vmgroup.roleadd", group.id, 'ROLE=[NAME="db"]')
    result = await nebula.ensure(opennebula.VmGroup(name="group", roles=roles))
    assert list(result.roles) == ["web", "db"]
    assert oned.writes[-1].error


@pytest.mark.parametrize(
    "first", ["a stranger's create", "a stranger's, before our look", "ours, hidden"]
)
async def test_a_late_create_does_not_bring_back_what_was_deleted(runtime, first):
    """Looking finds the effect of another write, while ours is still under way."""
    table = RouteTable(group="group", name="table")
    async with AzureSimulator(time_scale=0.1) as arm, arm.client(runtime=runtime) as azure:
        await azure.ensure(ResourceGroup(name="group", location="westus2"))
        if "hidden" in first:
            arm.hide_next_create(20)
            arm.inject(Fault.drop_after(), when=of("PUT"))
        arm.inject(Fault.land_late(14), when=of("PUT"))
        ours = asyncio.create_task(azure.ensure(table))
        if "stranger" in first:
            await asyncio.sleep(0.1 if "before" in first else 3)
            async with arm.client(runtime=Runtime(locks=LockRegistry())) as stranger:
                await stranger.ensure(table)
        id = (await ours).id
        await azure.delete(table)
        await asyncio.sleep(60)
        assert arm.resource(id) is None


async def test_a_late_clone_does_not_bring_back_what_was_deleted(vcenter, runtime):
    vm = vsphere.VirtualMachine(name="web", template="ubuntu", power="off")
    vcenter.set_task_duration("CloneVM_Task", 2)
    vcenter.inject(Fault.land_late(14), when=of("CloneVM_Task"))
    async with vcenter.client(runtime=runtime) as client:
        await client.ensure(vm)
        await client.delete(vm)
        await asyncio.sleep(60)
    assert "web" not in [each.name for each in vcenter.vms()]


@pytest.mark.parametrize(("clone_seconds", "left"), [(40, []), (600, ["web"])])
async def test_a_clean_up_removes_or_names_a_clone_that_vcenter_forgot(
    vcenter, runtime, clone_seconds, left
):
    vcenter.set_task_duration("CloneVM_Task", clone_seconds)
    asyncio.get_running_loop().call_later(2, vcenter.restart)
    async with vcenter.client(runtime=runtime) as client:
        vm = vsphere.VirtualMachine(name="web", template="ubuntu")
        with pytest.raises(DeadlineExceeded) as caught:
            await client.ensure(vm, timeout=1, cleanup_on_failure=True)
    await asyncio.sleep(700)
    assert [each.name for each in vcenter.vms() if each.name == "web"] == left
    assert ("may be left behind" in str(getattr(caught.value, "__notes__", ""))) == bool(left)


async def test_a_slow_read_does_not_use_up_the_wait_for_a_follower(oned, nebula):
    image = opennebula.Image(name="disk", clone_from="ubuntu")
    vm = opennebula.VirtualMachine(name="vm", cpu=1, memory_mb=64, disks=[image])
    await nebula.ensure(image)
    await nebula.ensure(vm)
    oned.lag_reads(3)
    await nebula.delete(vm)
    oned.inject(Fault.hang(), when=of("one.vmpool.infoset"))
    assert await nebula.delete(image)


@pytest.mark.parametrize("number", range(4))
async def test_a_slow_search_for_users_does_not_use_up_the_wait_for_a_follower(
    oned, nebula, number
):
    ranges = [opennebula.AddressRange(first="10.9.0.1", size=9)]
    network = opennebula.VirtualNetwork(name="lan", bridge="br0", ranges=ranges)
    vm = opennebula.VirtualMachine(name="vm", cpu=1, memory_mb=64, nics=[network])
    await stack_of(nebula, network).apply()
    await nebula.ensure(vm)
    oned.lag_reads(3)
    await nebula.delete(vm)
    searches, is_search = itertools.count(), of("one.secgrouppool.info")
    oned.inject(Fault.hang(), when=lambda request: is_search(request) and next(searches) == number)
    assert statuses(await stack_of(nebula, network).destroy()) == {"lan": "deleted"}


async def test_an_outage_does_not_use_up_the_patience_for_a_refusal():
    refusal = Failure(Verdict.CONFLICT, OperationFailed("canceled", code="Canceled"), patience=60)
    outage = Failure(Verdict.UNKNOWN, ConnectionFailed("away"), retry_after=100)
    retrier = Retrier(Operation("watch", RetryPolicy(), lambda event: None))
    for failure in refusal, outage:
        await retrier.recover(failure)
    began = now()
    with pytest.raises(OperationFailed):  # noqa: PT012
        while True:
            await retrier.recover(refusal)
    assert now() - began == pytest.approx(60)


async def test_a_delete_accepts_that_its_target_goes_while_it_asks_what_it_holds(vcenter, runtime):
    def looks_again(request):
        return "list-tags" in request.operation and len(vcenter.writes) == 2

    category = vsphere.TagCategory(name="role")
    async with vcenter.client(runtime=runtime) as client:
        await client.ensure(category)
        vcenter.inject(Fault.land_late(14), when=lambda request: request.writes)
        vcenter.inject(Fault.hang(), when=looks_again)
        assert await client.delete(category)
    assert sum(request.faulted for request in vcenter.requests) == 2


async def test_a_final_refusal_after_a_lost_write_is_not_hammered(arm, azure, network):
    """The lost write may be what is in the way. Only reads can tell, so only reads are repeated."""
    subnet = await azure.ensure(Subnet(network=network, name="GatewaySubnet", prefix="10.0.0.0/27"))
    address = await azure.ensure(PublicIP(group="rg", name="ip"))
    arm.fail_next_operation("InternalServerError", "This leaves the vnet's subnets failed.")
    with pytest.raises(OperationFailed):
        await azure.ensure(Subnet(network=network, name="other", prefix="10.0.1.0/24"))
    arm.requests.clear()
    arm.inject(Fault.drop_before(), when=of("PUT"))
    with pytest.raises(OperationFailed, match="is in Failed state"):
        await azure.ensure(
            VirtualNetworkGateway(
                group="rg", name="vpn", subnet=subnet, public_ip=address, sku="VpnGw1AZ"
            )
        )
    assert [each.error for each in arm.writes if not each.faulted] == ["RetryableError"] * 2


async def test_a_refusal_that_our_own_lost_write_caused_is_no_error(arm, azure, group):
    arm.hide_next_create(50)
    arm.inject(Fault.drop_after(), when=of("PUT"))
    taken = Fault.reply(409, '{"error": {"code": "NameTaken"}}')
    arm.inject(taken, when=of("PUT"), times=None)
    arm.requests.clear()
    assert (await azure.ensure(RouteTable(group="rg", name="table"))).created
    assert len(arm.writes) == 2
