"""The vSphere cases."""

import asyncio

from cloudsync.cli.demo.report import Report, clock
from cloudsync.foundation.explanation import format_seconds
from cloudsync.testing import VSphereSimulator
from cloudsync.vsphere import FailureDomain, VirtualMachine


async def late_route() -> Report:
    report = Report(
        "The default route comes after the address (vSphere)",
        "The route was tested only when the address changed, so a healthy VM timed out.",
    )
    orders = {"address-first": (20, 50), "route-first": (50, 20)}
    specs = [VirtualMachine(name=name, template="ubuntu") for name in orders]
    async with VSphereSimulator() as vcenter, vcenter.client(runtime=report.runtime) as vsphere:

        async def boot(spec: VirtualMachine) -> None:
            address, route = orders[str(spec.name)]
            vcenter.script_guest(spec.name, address_after=address, route_after=route)
            vm = await vsphere.ensure(spec, timeout="5m")
            actual = next(each for each in vcenter.vms() if each.id == vm.id)
            waited = clock() - actual.power_ons[0].at
            report.check(
                vm.address in actual.addresses and 50 <= waited < 55,
                f"Address reported {address} s after boot and route at {route} s: "
                f"got {vm.address}, {format_seconds(waited)} after asking for power",
            )

        await asyncio.gather(*map(boot, specs), report.explain_after(80))
        await report.check_rerun(vcenter, vsphere, specs)
    return report


async def right_zone() -> Report:
    report = Report(
        "Powered on in the wrong zone (vSphere)",
        "A VM booted before it had joined its zone's VM group, on another zone's host.",
    )
    zones = {f"node-{n:02}": "ab"[n % 2] for n in range(20)}
    default, other = (FailureDomain(vm_group=f"zone-{zone}") for zone in "ab")
    async with (
        VSphereSimulator() as vcenter,
        vcenter.client(runtime=report.runtime, failure_domain=default) as vsphere,
    ):
        module = await vsphere.create_cluster_module()
        specs = [
            VirtualMachine(
                name=name,
                template="ubuntu",
                failure_domain=other if zone == "b" else None,
                cluster_module=module,
            )
            for name, zone in zones.items()
        ]
        await asyncio.gather(*map(vsphere.ensure, specs), report.explain_after(47))
        boots = [(zones[vm.name], vm.power_ons[0]) for vm in vcenter.vms()]
        placed = sum(f"zone-{zone}" in on.groups and module.id in on.modules for zone, on in boots)
        at_home = sum(on.host.startswith(f"esx-{zone}") for zone, on in boots)
        report.check(placed == 20, f"{placed} of 20 were in their group and module at power-on")
        report.check(at_home == 20, f"{at_home} of 20 booted on a host of their own zone")
        await report.check_rerun(vcenter, vsphere, specs)
    return report
