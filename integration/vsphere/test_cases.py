"""Cases 1 and 5 on VMware's own simulator."""

import asyncio

import pytest

from cloudsync import AuthenticationFailed, ConnectionFailed, Runtime
from cloudsync.events import WaitBegan, Writing
from cloudsync.vsphere import FailureDomain, ResourcePool, VirtualMachine, VmGroup
from cloudsync.vsphere.session import VSphereSession
from integration.vsphere.support import until_explained
from tests.support import apart

pytestmark = pytest.mark.real_time


@pytest.mark.parametrize("address_first", [True, False])
@pytest.mark.parametrize(
    ("address", "gateway"), [("10.164.93.152/20", "10.164.80.1"), ("2001:db8::98/64", "fe80::1")]
)
async def test_the_address_is_returned_in_both_orders(vcsim, address, gateway, address_first):
    events = asyncio.Queue()
    spec = VirtualMachine(name="web", template="ubuntu")
    bare = address.partition("/")[0]
    async with vcsim.client(runtime=Runtime(on_event=events.put_nowait)) as vsphere:
        ensure = asyncio.create_task(vsphere.ensure(spec, timeout=60))
        await until_explained(vsphere.runtime, "a routable address")
        if address_first:
            await vcsim.set_addresses("web", address)
            await until_explained(vsphere.runtime, f"{bare} with no default route")
            await vcsim.set_gateways("web", gateway)
        else:
            await vcsim.set_gateways("web", gateway)
            assert (await vsphere.get(spec)).address is None
            assert not ensure.done()
            await vcsim.set_addresses("web", address)
        assert (await ensure).address == bare

        while not events.empty():
            events.get_nowait()
        again = await vsphere.ensure(spec)
        assert (again.address, again.changes) == (bare, ())
        later = [events.get_nowait() for _ in range(events.qsize())]
        assert not any(isinstance(event, Writing | WaitBegan) for event in later)


async def test_twenty_vms_are_in_their_group_and_module_before_they_are_on(vcsim):
    events = []
    default = FailureDomain(cluster="cluster", vm_group="zone-a")
    runtime = Runtime(on_event=events.append)
    async with vcsim.client(failure_domain=default, runtime=runtime) as vsphere:
        module = await vsphere.create_cluster_module("cluster")
        specs = [
            VirtualMachine(
                name=f"vm-{n}",
                template="/dc/vm/ubuntu",
                vm_group="zone-b" if n % 2 else None,
                cluster_module=module,
                wait_for="power",
            )
            for n in range(20)
        ]
        vms = await asyncio.gather(*(vsphere.ensure(spec, timeout=120) for spec in specs))

        for n, vm in enumerate(vms):
            assert (vm.power, vm.created, vm.host.startswith("esx-")) == ("on", True, True)
            placed = {"groups": [f"zone-{'ab'[n % 2]}"], "modules": [module.id]}
            assert await vcsim.power_ons(vm.id) == [placed]
        for zone, members in (("zone-a", vms[0::2]), ("zone-b", vms[1::2])):
            group = await vsphere.get(VmGroup(cluster="cluster", name=zone))
            assert sorted(group.members) == sorted(vm.id for vm in members)

        events.clear()
        await asyncio.gather(*map(vsphere.ensure, specs))
        assert [event for event in events if isinstance(event, Writing)] == []
        assert all(await asyncio.gather(*map(vsphere.delete, specs)))
        assert not any(await asyncio.gather(*map(vsphere.get, specs)))


async def test_a_name_with_special_characters_and_a_group_s_life(vcsim):
    group = VmGroup(name="a <b> & c")
    spec = VirtualMachine(name="50% a/b\\c <&>", template="ubuntu", vm_group=group, power="off")
    async with vcsim.client() as vsphere:
        assert (await vsphere.ensure(group)).created
        vm = await vsphere.ensure(spec)
        assert (vm.name, vm.power) == (spec.name, "off")
        assert (await vsphere.get(group)).members == (vm.id,)
        assert await vsphere.delete(group, cascade=True)
        assert await vsphere.get(group) is None


@pytest.mark.parametrize(
    ("wrong", "error"),
    [({"password": "wrong"}, AuthenticationFailed), ({"thumbprint": "00" * 32}, ConnectionFailed)],
)
async def test_a_wrong_password_or_thumbprint_is_refused(vcsim, wrong, error):
    async with vcsim.client(**wrong) as vsphere:
        with pytest.raises(error):
            await vsphere.get(VirtualMachine(name="web"))


async def test_a_host_enters_and_leaves_maintenance(vcsim):
    async with vcsim.client() as vsphere:
        host, *_ = (await vsphere.read("/dc/host/cluster", "host"))["host"]
        path = "runtime.inMaintenanceMode"
        await vsphere.call(host, "EnterMaintenanceMode_Task", timeout=600)
        assert await vsphere.read(host, path) == {path: True}
        await vsphere.call(host, "ExitMaintenanceMode_Task", {"timeout": 0}, timeout="1m")
        assert await vsphere.read(host, path) == {path: False}


async def test_a_pools_update_spares_what_another_tool_has_just_changed(vcsim, monkeypatch):
    async with vcsim.client(runtime=apart()) as stranger, vcsim.client() as vsphere:
        pool = await vsphere.ensure(ResourcePool(name="p"))
        invoke = VSphereSession.invoke

        async def after_the_stranger(*arguments):
            monkeypatch.setattr(VSphereSession, "invoke", invoke)
            await stranger.ensure(ResourcePool(name="p", memory_reservation_mb=512))
            return await invoke(*arguments)

        monkeypatch.setattr(VSphereSession, "invoke", after_the_stranger)
        await vsphere.ensure(ResourcePool(name="p", cpu_limit_mhz=900))
        config = (await vsphere.read(pool, "config"))["config"]
        assert (config.cpuAllocation.limit, config.memoryAllocation.reservation) == (900, 512)
