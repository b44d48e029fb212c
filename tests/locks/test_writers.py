"""Writers that must exclude each other, judged by what the server ends up with."""

import asyncio

import pytest

from cloudsync import DeadlineExceeded, Runtime
from cloudsync.opennebula import OpenNebula, SecurityGroup, SecurityRule
from cloudsync.testing import Fault, OpenNebulaSimulator, VSphereSimulator
from cloudsync.vsphere import Folder, VmGroup
from tests.locks.support import environment, slow_next_write, started_in_four_ways, write_together
from tests.support import after, of


@pytest.mark.real_time
async def test_four_processes_with_no_settings_lose_no_member_of_a_vm_group(tmp_path):
    names = [[f"vm-{process}-{n}" for n in range(30)] for process in range(4)]
    async with VSphereSimulator(time_scale=0.002) as vcenter, vcenter.client() as vsphere:
        everyone = [vcenter.add_vm(name).name for batch in names for name in batch]
        await vsphere.ensure(VmGroup(name="shared"))
        envs = [environment(each, vcenter.env()) for each in started_in_four_ways(tmp_path)]
        await write_together("vsphere", "shared", zip(envs, names, strict=True))
        assert sorted(vcenter.vm_group("shared")) == sorted(everyone)


@pytest.mark.real_time
async def test_threads_with_no_settings_lose_no_rule(own_folders):
    async def add(ports):
        async with OpenNebula(**login) as nebula:
            for port in ports:
                rule = SecurityRule(direction="inbound", protocol="tcp", ports=[port])
                await nebula.ensure(SecurityGroup(name="shared", rules=[rule]))

    async with OpenNebulaSimulator() as oned, oned.client() as nebula:
        login = {"url": oned.url, "username": oned.username, "password": oned.password}
        await nebula.ensure(group := SecurityGroup(name="shared"))
        slow_next_write(oned)
        batches = [range(first, first + 10) for first in (10, 20, 30)]
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, add(each)) for each in batches))
        ports = {int(rule["RANGE"]) for rule in (await nebula.get(group)).rules}
        assert ports == set(range(10, 40))


async def test_a_host_with_no_instance_uuid_is_one_host_by_any_address(vcenter, vsphere):
    await vsphere.get(folder := Folder(name="shared"))
    about = vsphere._session.wire._login.content.about
    other_address = vcenter.url.replace("127.0.0.1", "localhost")
    async with vcenter.client(url=other_address, verify_tls=False, runtime=Runtime()) as other:
        await other.get(folder)
        # As on a standalone ESXi: see `AboutInfo.instanceUuid` in the vSphere API reference.
        about.instanceUuid = other._session.wire._login.content.about.instanceUuid = None
        vcenter.inject(Fault.hang(), when=of("CreateFolder"))
        first = asyncio.create_task(vsphere.ensure(folder))
        with pytest.raises(DeadlineExceeded, match="for the lock on folder shared, behind"):
            await after(1, other.ensure(folder, timeout=10))
        await first
