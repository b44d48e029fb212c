"""Clone a fleet from a template into zones, and print each VM's address.

    python examples/vsphere_fleet.py TEMPLATE [--count 3] [--vm-group G]... [--cpus N] [--delete]

Run it again with another --cpus, and it resizes the VMs one at a time.

Needs VSPHERE_SERVER, VSPHERE_USER and VSPHERE_PASSWORD, or govc's variables. The template needs
VMware Tools and a network with DHCP. Stop it at any moment: running it again finishes the job.
"""

import argparse
import asyncio
import itertools
import logging

from cloudsync import CloudsyncError
from cloudsync.vsphere import VirtualMachine, VSphere


async def main(arguments: argparse.Namespace) -> None:
    zones = itertools.cycle(arguments.vm_group or [None])
    fleet = [
        VirtualMachine(
            name=f"cloudsync-example-{n}",
            template=arguments.template,
            folder=arguments.folder,
            cluster=arguments.cluster,
            vm_group=next(zones),
            cpus=arguments.cpus,
        )
        for n in range(arguments.count)
    ]

    async with VSphere.from_env() as vsphere:
        if arguments.delete:
            await asyncio.gather(*map(vsphere.delete, fleet))
            return
        for spec, diff in zip(fleet, await asyncio.gather(*map(vsphere.diff, fleet)), strict=True):
            if diff and not diff.creates:
                await vsphere.ensure(spec, allow_restart=True, timeout="30m")
        for vm in await asyncio.gather(*(vsphere.ensure(spec, timeout="30m") for spec in fleet)):
            print(vm.name, vm.address, "on", vm.host, "with", vm.cpus, "CPUs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("template", help="a name or an inventory path")
    parser.add_argument("--count", type=int, default=3)
    parser.add_argument("--cpus", type=int, help="the template's by default")
    parser.add_argument("--vm-group", action="append", help="repeat it to spread over zones")
    parser.add_argument("--folder")
    parser.add_argument("--cluster")
    parser.add_argument("--delete", action="store_true", help="delete the VMs")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cloudsync").setLevel(logging.INFO)
    try:
        asyncio.run(main(parser.parse_args()))
    except CloudsyncError as error:
        raise SystemExit(error) from None
