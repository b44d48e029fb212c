"""subnets.tf as a stack."""

import os

from cloudsync import Stack
from cloudsync.azure import ResourceGroup, Subnet, VirtualNetwork


def stack(clouds):
    group = ResourceGroup(name=os.environ["GROUP"], location="westeurope")
    network = VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/16"])
    subnets = Stack(group.name)
    for n in range(int(os.environ["SIZE"])):
        subnets.add(
            clouds.azure, Subnet(network=network, name=f"subnet-{n}", prefix=f"10.0.{n}.0/24")
        )
    return subnets
