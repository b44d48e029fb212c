"""vmware_guest.yml as a script. The login is in the environment."""

import asyncio
import sys

from cloudsync.vsphere import VirtualMachine, VSphere


async def main(names):
    specs = [VirtualMachine(name=name, template="ubuntu", wait_for="power") for name in names]
    async with VSphere.from_env() as vsphere:
        await asyncio.gather(*map(vsphere.ensure, specs))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
