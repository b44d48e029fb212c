"""Give a fleet of OpenNebula VMs a new SSH key, a few at a time, and report on each.

    python examples/rotate_keys.py 'web-*' SSH_KEY.pub [--limit 10]

Needs ONE_XMLRPC, and a login in ~/.one/one_auth or the file that ONE_AUTH names. A VM that fails
stops no other, and a second run changes only those that still have another key.
"""

import argparse
import asyncio
from pathlib import Path

from cloudsync import CloudsyncError, Stack, StackFailed
from cloudsync.opennebula import OpenNebula, VirtualMachine


async def main(arguments: argparse.Namespace) -> int:
    async with OpenNebula.from_env() as nebula:
        names = {vm.id: vm.name async for vm in nebula.list(VirtualMachine, name=arguments.pattern)}
        fleet = [VirtualMachine(id=id, context={"SSH_PUBLIC_KEY": arguments.key}) for id in names]
        stack = Stack("rotate-keys")
        stack.add(nebula, *fleet, create_timeout="5m")
        try:
            result = await stack.apply(limit=arguments.limit)
        except StackFailed as failure:
            result = failure.result
    for name, spec in zip(names.values(), fleet, strict=True):
        outcome = result.outcome(spec)
        print(name, outcome.status, outcome.reason or "")
    return len(result.done) < len(fleet)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", help="the VMs' names, with * and ?")
    parser.add_argument("key", type=lambda path: Path(path).expanduser().read_text())
    parser.add_argument("--limit", type=int, default=10, help="how many at once")
    try:
        raise SystemExit(asyncio.run(main(parser.parse_args())))
    except CloudsyncError as error:
        raise SystemExit(error) from None
