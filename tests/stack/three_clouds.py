"""A stack on all three clouds. Run as a script, it applies or destroys it through `from_env()`."""

import asyncio
import sys

from cloudsync import From, RetryPolicy, Runtime, Stack
from cloudsync import azure as az
from cloudsync import opennebula as one
from cloudsync import vsphere as vs

GROUP = az.ResourceGroup(name="shop", location="westus")
NSG = az.NetworkSecurityGroup(group=GROUP, name="guard")
RULE = az.SecurityRule(
    security_group=NSG, name="web", priority=100, direction="inbound", access="allow", protocol="*"
)
FOLDER = vs.Folder(name="shop")
TAG = vs.Tag(category=vs.TagCategory(name="role"), name="web")
WEB = vs.VirtualMachine(name="web", template="ubuntu", folder=FOLDER, tags=[TAG], vm_group="zone-a")
IMAGE = one.Image(name="disk", clone_from="ubuntu", persistent=True)
LAN = one.VirtualNetwork(
    name="lan", bridge="br0", ranges=[one.AddressRange(first="10.9.0.1", size=9)]
)
WORKER = one.VirtualMachine(name="worker", cpu=1, memory_mb=512, disks=[IMAGE], nics=[LAN])


def build(azure, vsphere, nebula):
    stack = Stack("shop")
    stack.add(vsphere, WEB)
    stack.add(azure, RULE, values={"source": From(WEB, lambda vm: vm.address)})
    stack.add(nebula, WORKER, values={"context": From(WEB, lambda vm: {"WEB": vm.address})})
    return stack


async def main(verb):
    runtime = Runtime(retry=RetryPolicy(min_poll_interval=0.02))
    async with (
        az.Azure.from_env(runtime=runtime) as azure,
        vs.VSphere.from_env(runtime=runtime) as vsphere,
        one.OpenNebula.from_env(runtime=runtime) as nebula,
    ):
        await getattr(build(azure, vsphere, nebula), verb)()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
