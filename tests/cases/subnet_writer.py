"""One process of case 3: 20 tasks that each add a subnet to one vnet, and half of them a tag."""

import asyncio
import sys

from cloudsync import RetryPolicy, Runtime
from cloudsync.azure import Azure, Subnet, VirtualNetwork


async def main(process):
    # The simulator runs hundreds of times faster than Azure here, and so must the polls.
    hasty = RetryPolicy(min_poll_interval=0.01, initial_backoff=0.01, max_backoff=0.2)
    network = VirtualNetwork(group="rg", name="net")

    async def add(task):
        name = f"p{process}-t{task}"
        await azure.ensure(
            Subnet(network=network, name=name, prefix=f"10.0.{process * 20 + task}.0/24")
        )
        await azure.ensure(
            VirtualNetwork(group="rg", name="net", tags={name: "yes"} if task < 10 else {})
        )

    async with Azure.from_env(runtime=Runtime(retry=hasty)) as azure:
        print("ready", flush=True)
        sys.stdin.readline()
        await asyncio.gather(*map(add, range(20)))


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
