"""Keep a fleet of VMs from one template at a size and an SSH key, with a result for each.

    python examples/opennebula_fleet.py IMAGE NETWORK --count 10 --ssh-key FILE [--memory-mb 2048]

Needs ONE_XMLRPC, and a login in ~/.one/one_auth or the file that ONE_AUTH names. Run it again with
another key or size to change all of the VMs, with --plan to see what that would do, or with
--delete.
"""

import argparse
import asyncio
from pathlib import Path

from cloudsync import CloudsyncError
from cloudsync.opennebula import (
    Expand,
    Nic,
    OpenNebula,
    SecurityGroup,
    SecurityRule,
    Template,
    VirtualMachine,
)

NAME = "cloudsync-fleet"
AT_ONCE = 50  # The stock scheduler can hang if hundreds of VMs are pending together.


async def main(arguments: argparse.Namespace) -> bool:
    firewall = SecurityGroup(
        name=NAME,
        rules=[
            SecurityRule(direction="inbound", protocol="tcp", ports=[22]),
            SecurityRule(direction="outbound", protocol="all"),
        ],
    )
    template = Template(
        name=NAME,
        vcpu=1,
        disks=[arguments.image],
        nics=[Nic(network=arguments.network, security_groups=[firewall])],
        context={"NETWORK": "YES", "SET_HOSTNAME": Expand("$NAME")},
    )
    fleet = [
        VirtualMachine(
            name=f"{NAME}-{number}",
            template=template,
            memory_mb=arguments.memory_mb,
            labels=[NAME],
            context={"SSH_PUBLIC_KEY": arguments.ssh_key},  # None leaves the key as it is.
        )
        for number in range(arguments.count)
    ]
    limit = asyncio.Semaphore(AT_ONCE)

    async def converge(spec: VirtualMachine) -> bool:
        try:
            async with limit:
                vm = await nebula.ensure(spec, allow_restart=True, timeout="30m")
        except CloudsyncError as error:
            print(error)
            return False
        changed = ", ".join(change.field for change in vm.changes) or "unchanged"
        print(vm.name, vm.state, vm.address, "created" if vm.created else changed)
        return True

    async with OpenNebula.from_env() as nebula:
        if arguments.delete:
            await asyncio.gather(*map(nebula.delete, fleet))
            await nebula.delete(template)
            await nebula.delete(firewall)
        elif arguments.plan:
            async for vm in nebula.list(VirtualMachine, label=NAME):
                for spec in (each for each in fleet if each.name == vm.name):
                    print(vm.name, await nebula.diff(spec))
        else:
            await nebula.ensure(firewall)
            await nebula.ensure(template)
            return all(await asyncio.gather(*map(converge, fleet)))
    return True


def id_or_name(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("image", type=id_or_name)
    parser.add_argument("network", type=id_or_name)
    parser.add_argument("--count", type=int, default=3)
    parser.add_argument("--memory-mb", type=int, default=1024)
    parser.add_argument("--ssh-key", type=lambda path: Path(path).expanduser().read_text())
    parser.add_argument("--plan", action="store_true", help="show how its VMs would change")
    parser.add_argument("--delete", action="store_true", help="delete all that it made")
    try:
        raise SystemExit(0 if asyncio.run(main(parser.parse_args())) else 1)
    except CloudsyncError as error:
        raise SystemExit(error) from None
