"""Clone three VMs from a template, and print their addresses.

    python examples/vsphere_fleet.py TEMPLATE [--folder F] [--cluster C] [--vm-group G] [--delete]

Needs VSPHERE_SERVER, VSPHERE_USER and VSPHERE_PASSWORD, or govc's variables. The template needs
VMware Tools and a network with DHCP. Stop it at any moment: running it again finishes the job.
"""

import argparse
import asyncio
import logging

from cloudsync import CloudsyncError
from cloudsync.vsphere import VirtualMachine, VSphere


async def main(arguments: argparse.Namespace) -> None:
    fleet = [
        VirtualMachine(
            name=f"cloudsync-example-{n}",
            template=arguments.template,
            folder=arguments.folder,
            cluster=arguments.cluster,
            vm_group=arguments.vm_group,
        )
        for n in range(3)
    ]

    async with VSphere.from_env() as vsphere:
        if arguments.delete:
            await asyncio.gather(*map(vsphere.delete, fleet))
            return
        for vm in await asyncio.gather(*(vsphere.ensure(spec, timeout="30m") for spec in fleet)):
            print(vm.name, vm.address, "on", vm.host)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("template", help="a name or an inventory path")
    for option in ("--folder", "--cluster", "--vm-group"):
        parser.add_argument(option)
    parser.add_argument("--delete", action="store_true", help="delete the three VMs")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cloudsync").setLevel(logging.INFO)
    try:
        asyncio.run(main(parser.parse_args()))
    except CloudsyncError as error:
        raise SystemExit(error) from None
