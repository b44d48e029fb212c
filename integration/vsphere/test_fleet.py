"""Request counts, and recovery from mishaps, on VMware's own simulator."""

import asyncio
import threading

import pytest

from cloudsync import OperationFailed, Stack
from cloudsync.vsphere import IpSettings, LinuxCustomization, VirtualMachine, VmGroup
from cloudsync.vsphere.wire import inventory
from integration.vsphere.support import until_explained
from tests.support import apart

pytestmark = pytest.mark.real_time

WEB = VirtualMachine(name="web", template="ubuntu")


async def test_two_hundred_vms_take_at_most_five_requests_each_and_no_thread(vcsim):
    specs = [
        VirtualMachine(name=f"vm-{n}", template="ubuntu", vm_group="zone-a", wait_for="power")
        for n in range(200)
    ]
    threads = set(threading.enumerate())
    async with vcsim.client() as vsphere:
        vms = await asyncio.gather(*map(vsphere.ensure, specs))
        assert set(threading.enumerate()) <= threads
        requests = await vcsim.requests()
        members = (await vsphere.get(VmGroup(name="zone-a"))).members
    assert sorted(members) == sorted(vm.id for vm in vms if vm.power == "on")
    assert len(members) == requests["CloneVM_Task"] == 200
    assert requests.total() <= 5 * 200
    assert requests["CreatePropertyCollector"] == requests["Login"] == 1


async def test_listing_a_thousand_vms_takes_at_most_ten_requests(vcsim):
    await vcsim.add_vms(1000)
    async with vcsim.client() as vsphere:
        vms = [vm async for vm in vsphere.list(VirtualMachine)]
    assert (await vcsim.requests()).total() <= 10  # With the login and the logout.
    expected = {f"stock-{n}": ("on", f"10.1.{n // 256}.{n % 256}") for n in range(1000)}
    assert {vm.name: (vm.power, vm.address) for vm in vms} == expected


@pytest.mark.parametrize(
    ("method", "how"),
    [
        ("CloneVM_Task", "lose_reply"),
        ("CloneVM_Task", "503"),
        ("ReconfigureComputeResource_Task", "lose_reply"),
        ("PowerOnVM_Task", "lose_reply"),
        ("RetrievePropertiesEx", "503"),
        ("CreateFilter", "lose_reply"),
    ],
)
async def test_a_mishap_leaves_one_vm_though_vcsim_allows_equal_names(vcsim, method, how):
    await vcsim.mishap(method, how)
    async with vcsim.client() as vsphere:
        await vsphere.ensure(WEB.model_copy(update={"vm_group": "zone-a", "wait_for": "power"}))
        assert [vm.name async for vm in vsphere.list(VirtualMachine)] == ["web"]
    assert await vcsim.power_ons("web") == [{"groups": ["zone-a"], "modules": []}]


@pytest.mark.parametrize("trouble", ["lost reply", "ended session"])
async def test_a_wait_misses_no_change_across(vcsim, trouble):
    async with vcsim.client() as vsphere:
        ensure = asyncio.create_task(vsphere.ensure(WEB, timeout=60))
        await until_explained(vsphere.runtime, "a routable address")
        await vcsim.requests()
        if trouble == "lost reply":
            await vcsim.mishap("WaitForUpdatesEx", "lose_reply")
        else:
            await vcsim.end_sessions()
        # The trouble strikes a later poll, so go on until it has: each change must be seen.
        collectors = 0
        for address in (f"10.0.0.{n}" for n in range(5, 250)):
            await vcsim.set_addresses("web", f"{address}/24")
            await until_explained(vsphere.runtime, f"{address} with no default route")
            if collectors := (await vcsim.requests())["CreatePropertyCollector"]:
                break
        await vcsim.set_gateways("web", "10.0.0.1")
        assert (await ensure).address == address
    assert collectors + (await vcsim.requests())["CreatePropertyCollector"] == 1


async def test_fifty_reads_share_one_login_when_the_session_has_ended(vcsim):
    template = VirtualMachine(name="ubuntu")
    async with vcsim.client() as vsphere:
        found = await vsphere.get(template)
        await vcsim.end_sessions()
        await vcsim.requests()
        again = await asyncio.gather(*(vsphere.get(each) for each in [template, found] * 25))
    assert (set(again), (await vcsim.requests())["Login"]) == ({found}, 1)


async def test_a_watched_vm_that_is_destroyed_ends_only_its_own_wait(vcsim):
    await vcsim.add_vms(2)
    doomed, other = (VirtualMachine(name=f"stock-{n}") for n in range(2))
    async with vcsim.client() as vsphere, vcsim.client(runtime=apart()) as stranger:
        gone = asyncio.create_task(vsphere.wait(doomed, "gone", timeout=60))
        off = asyncio.create_task(vsphere.wait(other, lambda vm: vm.power == "off", timeout=60))
        await until_explained(vsphere.runtime, "it to be gone")
        await stranger.delete(doomed, adopt=True)
        await gone
        assert not off.done()
        await stranger.stop(other)
        assert (await off).power == "off"


@pytest.mark.parametrize("succeeds", [True, False])
async def test_an_old_vcenter_tells_of_a_customizations_end_by_an_event(vcsim, succeeds):
    static = LinuxCustomization(interfaces=[IpSettings(addresses=["10.0.4.31/24"])])
    spec = WEB.model_copy(update={"customization": static, "wait_for": "address"})
    async with vcsim.client() as vsphere:
        ensure = asyncio.create_task(vsphere.ensure(spec, timeout=60))
        await until_explained(vsphere.runtime, "the end of its customization")
        if succeeds:
            await vcsim.finish_customization("web")
            assert (await ensure).address == "10.0.4.31"
        else:
            await vcsim.fail_customization("web")
            with pytest.raises(OperationFailed, match="CustomizationLinuxIdentityFailed"):
                await ensure


async def test_names_among_many_vms_follow_what_others_do(vcsim, monkeypatch):
    monkeypatch.setattr(inventory, "_MANY", 3)
    await vcsim.add_vms(5)
    async with vcsim.client() as vsphere, vcsim.client(runtime=apart()) as stranger:

        async def is_found(name):
            return not (await vsphere.diff(VirtualMachine(name="new", template=name))).refusal

        assert await is_found("stock-0")
        await stranger.call(VirtualMachine(name="stock-0"), "Rename_Task", newName="gold")
        await stranger.delete(VirtualMachine(name="stock-1"), adopt=True)
        await stranger.ensure(VirtualMachine(name="late", template="/dc/vm/ubuntu", power="off"))
        names = "stock-0", "stock-1", "gold", "late"
        assert [await is_found(name) for name in names] == [False, False, True, True]
        stack, theirs = Stack("demo"), Stack("demo")
        stack.add(vsphere, VirtualMachine(name="gold"))
        assert not await stack.plan()
        # No claim: this vcsim tells no collector of a change to an existing VM's extraConfig.
        theirs.add(stranger, VirtualMachine(name="extra", template="/dc/vm/ubuntu", power="off"))
        await theirs.apply()
        assert "VM extra" in str(await stack.plan())
        await vcsim.requests()
        await is_found("gold")
        assert (await vcsim.requests())["WaitForUpdatesEx"]
