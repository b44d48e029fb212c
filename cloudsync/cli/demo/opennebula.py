"""The OpenNebula case."""

import asyncio

from cloudsync import REMOVE
from cloudsync.cli.demo.report import Report
from cloudsync.opennebula import Disk, Expand, Image, Nic, VirtualMachine
from cloudsync.testing import Fault, OpenNebulaSimulator


async def dropped_connection() -> Report:
    report = Report(
        "One dropped connection fails a change that worked (OpenNebula)",
        "A status poll ended in EOF, and the tool reported failure for a VM that was fine.",
    )
    image = Image(name="example-disk", clone_from=300, datastore=100, persistent=True)
    vm = VirtualMachine(
        name="example.com",
        cpu=2,
        vcpu=2,
        memory_mb=4096,
        group="FOOBA",
        graphics={"type": "VNC", "listen": "0.0.0.0"},
        os={"arch": "x86_64", "boot": "disk0"},
        disks=[Disk(image=image, target="sda")],
        nics=[Nic(network=3, model="virtio")],
        context={
            "NETWORK": "YES",
            "SET_HOSTNAME": Expand("$NAME"),
            "SSH_PUBLIC_KEY": "ssh-ed25519 AAAAC3Nza demo",
        },
    )
    unwanted = dict.fromkeys(["SET_HOSTNAME", "SSH_PUBLIC_KEY"], REMOVE)
    removal = VirtualMachine(name="example.com", context=unwanted)
    async with OpenNebulaSimulator() as oned, oned.client(runtime=report.runtime) as nebula:

        def drop_the_reply_to(method: str) -> None:
            oned.inject(Fault.drop_after(), when=lambda request: request.operation == method)

        await nebula.ensure(image)
        drop_the_reply_to("one.vm.allocate")
        await nebula.ensure(vm)
        before = oned.vms()[0]["TEMPLATE"]
        drop_the_reply_to("one.vmpool.infoset")
        result, _ = await asyncio.gather(nebula.ensure(removal), report.explain_after(0.6))

        after, dropped = oned.vms()[0]["TEMPLATE"], sum(each.faulted for each in oned.requests)
        report.check(
            dropped == 2 and len(oned.vms()) == 1 and result.state == "RUNNING",
            f"{dropped} replies were dropped, to the create and to a poll. "
            f"VMs: {len(oned.vms())}, {result.state}",
        )
        gone = sorted(before["CONTEXT"].keys() - after["CONTEXT"].keys())
        report.check(gone == sorted(unwanted), f"Removed from the context: {', '.join(gone)}")
        intact = [name for name in ("OS", "GRAPHICS") if after.get(name) == before[name]]
        report.check(len(intact) == 2, f"Unchanged: {', '.join(intact)}")
        await report.check_rerun(oned, nebula, [image, removal])
    return report
