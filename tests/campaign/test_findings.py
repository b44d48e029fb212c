"""Rare interleavings that the campaign found, pinned, since a seed's story moves with the code."""

import asyncio

from cloudsync import opennebula, vsphere
from cloudsync.testing import Fault
from tests.opennebula.support import call
from tests.support import of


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
