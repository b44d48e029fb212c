"""Build a network with three guarded subnets in the resource group `cloudsync-example`.

    python examples/azure_network.py [--delete]

Needs AZURE_SUBSCRIPTION_ID and a login, such as `az login`. These resources are free of charge.
"""

import argparse
import asyncio
import logging

from cloudsync import CloudsyncError
from cloudsync.azure import (
    Azure,
    NetworkSecurityGroup,
    ResourceGroup,
    SecurityRule,
    Subnet,
    VirtualNetwork,
)


async def main(arguments: argparse.Namespace) -> None:
    group = ResourceGroup(name="cloudsync-example", location=arguments.location)
    network = VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/16"])
    https = SecurityRule(
        name="https",
        priority=100,
        direction="inbound",
        access="allow",
        protocol="tcp",
        destination_ports=443,
    )
    guard = NetworkSecurityGroup(group=group, name="web", rules=[https])
    subnets = [
        Subnet(network=network, name=f"tier-{n}", prefix=f"10.0.{n}.0/24", security_group=guard)
        for n in range(3)
    ]

    async with Azure.from_env() as azure:
        if arguments.delete:
            await azure.delete(group, cascade=True, timeout="20m")
            return
        await azure.ensure(group)
        await asyncio.gather(azure.ensure(network), azure.ensure(guard))
        for subnet in await asyncio.gather(*map(azure.ensure, subnets)):
            print(subnet.name, subnet.prefix, "created" if subnet.created else "already there")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--location", default="Central US")
    parser.add_argument("--delete", action="store_true", help="delete the group and all it holds")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("cloudsync").setLevel(logging.INFO)
    try:
        asyncio.run(main(parser.parse_args()))
    except CloudsyncError as error:
        raise SystemExit(error) from None
