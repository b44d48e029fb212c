"""Run a command against an Azure VM that exists only for as long as the command does.

    python examples/throwaway_environment.py RUN_ID SSH_KEY.pub -- COMMAND...

The command finds the VM at $VM_ADDRESS, a private address. Everything is deleted afterwards, also
on a failure or Ctrl-C. After a kill -9, run it again with the same RUN_ID. The VM costs money.
"""

import argparse
import asyncio
import os
from pathlib import Path

from cloudsync import CloudsyncError, Stack
from cloudsync.azure import (
    Azure,
    NetworkInterface,
    ResourceGroup,
    Subnet,
    VirtualMachine,
    VirtualNetwork,
)


async def main(arguments: argparse.Namespace) -> int:
    name = f"cloudsync-ci-{arguments.run_id}"
    group = ResourceGroup(name=name, location=arguments.location)
    network = VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/16"])
    subnet = Subnet(network=network, name="test", prefix="10.0.0.0/24")
    vm = VirtualMachine(
        group=group,
        name="under-test",
        image="Canonical:ubuntu-24_04-lts:server:latest",
        size="Standard_B2s",
        nics=[NetworkInterface(group=group, name="under-test", subnet=subnet)],
        ssh_keys=[arguments.ssh_key],
    )

    async with Azure.from_env() as azure:
        stack = Stack(name)
        stack.add(azure, vm)
        async with stack.temporary(timeout="15m", teardown_timeout="20m") as environment:
            variables = {**os.environ, "VM_ADDRESS": environment[vm].address or ""}
            process = await asyncio.create_subprocess_exec(*arguments.command, env=variables)
            return await process.wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_id")
    parser.add_argument("ssh_key", type=lambda path: Path(path).expanduser().read_text())
    parser.add_argument("command", nargs="+")
    parser.add_argument("--location", default="Central US")
    try:
        raise SystemExit(asyncio.run(main(parser.parse_args())))
    except CloudsyncError as error:
        raise SystemExit(error) from None
