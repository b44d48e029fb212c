"""Case 5: a VM must be in its zone's group, and its module, before it is ever on."""

import asyncio

import pytest

from cloudsync import InvalidSpec, NotFound
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.vsphere import FailureDomain, VirtualMachine
from tests.support import apart, no_writes, sent

ZONE_A = FailureDomain(cluster="cluster", vm_group="zone-a")
ZONE_B = FailureDomain(cluster="cluster", vm_group="zone-b")


def assert_placed(vm, zone, module):
    (power_on,) = vm.power_ons
    assert (set(power_on.groups), set(power_on.modules)) == ({f"zone-{zone}"}, {module})
    assert vm.host.startswith(f"esx-{zone}")


async def test_twenty_at_once_are_placed_before_they_are_on(vcenter):
    async with vcenter.client(failure_domain=ZONE_A) as vsphere:
        module = await vsphere.create_cluster_module("cluster")
        own = [{}, {"failure_domain": ZONE_B}, {}, {"vm_group": "zone-b"}]
        specs = [
            VirtualMachine(
                name=f"vm-{n}", template="ubuntu", cluster_module=module.id, **own[n % 4]
            )
            for n in range(20)
        ]
        results = await asyncio.gather(*map(vsphere.ensure, specs))

        vms = {vm.name: vm for vm in vcenter.vms()}
        assert len(vcenter.vms()) == 20
        for n, result in enumerate(results):
            assert_placed(vms[result.name], "ab"[n % 2], module.id)
            assert result.host == vms[result.name].host
        assert [len(vcenter.vm_group(name)) for name in ("zone-a", "zone-b")] == [10, 10]
        assert len(vcenter.cluster_module(module.id)) == 20
        assert [request.error for request in vcenter.writes if request.error] == []
        # One for each wave of eight clones. More would be repairs: one edit undid another.
        assert len(sent(vcenter, "ReconfigureComputeResource_Task")) == 3
        with no_writes(vcenter):
            await asyncio.gather(*map(vsphere.ensure, specs))


@pytest.mark.parametrize(
    ("placement", "error", "message"),
    [
        ({"vm_group": "zone-c"}, NotFound, "no VM group 'zone-c'.*has zone-a, zone-b"),
        ({"vm_group": "zone-a-hosts"}, InvalidSpec, "is a host group"),
        ({"failure_domain": FailureDomain(cluster="other")}, NotFound, "no cluster 'other'"),
        ({"cluster_module": "52a1b2"}, NotFound, "no cluster module 52a1b2"),
    ],
)
async def test_a_domain_that_cannot_be_settled_creates_nothing(
    vcenter, vsphere, placement, error, message
):
    with no_writes(vcenter), pytest.raises(error, match=message):
        await vsphere.ensure(VirtualMachine(name="vm", template="ubuntu", **placement))


async def place_one(vcenter, prepare):
    module = vcenter.add_cluster_module()
    spec = VirtualMachine(name="vm", template="ubuntu", cluster_module=module)
    await prepare(spec)
    async with vcenter.client(runtime=apart(), failure_domain=ZONE_B) as vsphere:
        assert (await vsphere.ensure(spec)).address
    (vm,) = vcenter.vms()
    assert_placed(vm, "b", module)
    assert "cloudsync.unfinished" not in vm.extra_config


def distinct_moments(mishap, requests):
    """The requests at which this mishap differs from every other one in the sweep."""
    if mishap == "drop_after":  # Dropping a mere read after it ran is dropping it before.
        return [r for r in requests if not r.operation.startswith(("GET ", "Retrieve", "Find"))]
    if mishap == "crash":  # A rerun meets only what has been written, and the time.
        moments, written = {}, 0
        for request in requests:
            written += request.writes
            moments.setdefault((request.at, written), request)
        return list(moments.values())
    return requests


@pytest.mark.parametrize("mishap", ["drop_before", "drop_after", "cut_off", "crash"])
async def test_a_mishap_at_each_request_in_turn_leaves_one_well_placed_vm(mishap):
    async with VSphereSimulator() as vcenter:
        await place_one(vcenter, lambda spec: asyncio.sleep(0))
        requests = distinct_moments(mishap, vcenter.requests[:-2])  # Without the logouts.
    assert sum(request.writes for request in requests) == 5

    async def strike(number):
        async def inject(spec):
            vcenter.inject(getattr(Fault, mishap)(), when=lambda request: request.number == number)

        async def crash(spec):
            async with vcenter.client(runtime=apart(), failure_domain=ZONE_B) as doomed:
                run = asyncio.create_task(doomed.ensure(spec))
                vcenter.inject(
                    Fault.hang(acts=True), when=lambda r: r.number == number and run.cancel()
                )
                await asyncio.wait([run])

        async with VSphereSimulator() as vcenter:
            await place_one(vcenter, crash if mishap == "crash" else inject)
            assert vcenter.requests[number].faulted
            # Our simulator would refuse a twin by its name, so count the clones that were begun.
            clones = sent(vcenter, "CloneVM_Task")
            assert sum(not (each.faulted and mishap == "drop_before") for each in clones) == 1

    await asyncio.gather(*(strike(request.number) for request in requests))
