"""Run a VM on a persistent copy of an image, and print its address.

    python examples/opennebula_vm.py IMAGE NETWORK [--ssh-key FILE] [--delete]

Needs ONE_XMLRPC, and a login in ~/.one/one_auth or the file that ONE_AUTH names. Run it again
with another key to rotate it.
"""

import argparse
import asyncio
import logging
from pathlib import Path

from cloudsync import CloudsyncError
from cloudsync.opennebula import Expand, Image, OpenNebula, VirtualMachine


async def main(arguments: argparse.Namespace) -> None:
    disk = Image(name="cloudsync-example", clone_from=arguments.image, persistent=True)
    vm = VirtualMachine(
        name="cloudsync-example",
        vcpu=1,
        memory_mb=1024,
        disks=[disk],
        nics=[arguments.network],
        context={
            "NETWORK": "YES",
            "SET_HOSTNAME": Expand("$NAME"),
            "SSH_PUBLIC_KEY": arguments.ssh_key,  # None leaves the key as it is.
        },
    )

    async with OpenNebula.from_env() as nebula:
        if arguments.delete:
            await nebula.delete(vm)
            await nebula.delete(disk)
            return
        await nebula.ensure(disk)
        result = await nebula.ensure(vm, timeout="15m")
        print(result.name, result.state, result.address)


def id_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=id_or_name)
    parser.add_argument("network", type=id_or_name)
    parser.add_argument("--ssh-key", type=lambda path: Path(path).expanduser().read_text())
    parser.add_argument("--delete", action="store_true", help="delete the VM and its disk")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cloudsync").setLevel(logging.INFO)
    try:
        asyncio.run(main(parser.parse_args()))
    except CloudsyncError as error:
        raise SystemExit(error) from None
