"""vms.tf as a stack."""

import os

from cloudsync import Stack
from cloudsync.azure import NetworkInterface, ResourceGroup, Subnet, VirtualMachine, VirtualNetwork

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl me@here"


def stack(clouds):
    group = ResourceGroup(name=os.environ["GROUP"], location="westeurope")
    network = VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/16"])
    subnet = Subnet(network=network, name="subnet", prefix="10.0.0.0/24")
    vms = Stack(group.name)
    for n in range(int(os.environ["SIZE"])):
        vm = VirtualMachine(
            group=group,
            name=f"vm-{n}",
            size="Standard_D2s_v5",
            image="Canonical:ubuntu-24_04-lts:server:latest",
            os_disk_sku="Premium_LRS",
            ssh_keys=[KEY],
            nics=[NetworkInterface(group=group, name=f"nic-{n}", subnet=subnet)],
        )
        vms.add(clouds.azure, vm)
    return vms
