"""One process that adds to a list which others add to: `writer.py CLOUD GROUP ITEM...`.

It says when it is ready, and begins at the next line of input. It also runs on the first release.
"""

import asyncio
import sys

from cloudsync import RetryPolicy, Runtime


async def main(cloud, group, *items):
    runtime = Runtime(retry=RetryPolicy(min_poll_interval=0.01))
    if cloud == "opennebula":
        from cloudsync.opennebula import OpenNebula, SecurityGroup, SecurityRule

        client = OpenNebula.from_env(runtime=runtime)
        rules = [SecurityRule(direction="inbound", protocol="tcp", ports=[int(x)]) for x in items]
        specs = [SecurityGroup(name=group, rules=[rule]) for rule in rules]
    else:
        from cloudsync.vsphere import VirtualMachine, VSphere

        client = VSphere.from_env(runtime=runtime)
        specs = [VirtualMachine(name=name, vm_group=group) for name in items]
    async with client:
        await client.get(specs[0])
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        for spec in specs:
            await client.ensure(spec, adopt=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
