import asyncio

from rich.console import Console

from cloudsync import Stack
from cloudsync.azure import (
    NetworkInterface,
    PublicIP,
    Subnet,
    VirtualNetwork,
    VirtualNetworkGateway,
)
from cloudsync.engine.following import Block
from cloudsync.integrations.progress_frame import frame_of
from tests.support import after, now


def gateway_specs(network):
    subnet = Subnet(network=network, name="GatewaySubnet", prefix="10.0.1.0/24")
    address = PublicIP(group="rg", name="vpn-ip")
    gateway = VirtualNetworkGateway(
        group="rg", name="vpn", subnet=subnet, public_ip=address, sku="Basic"
    )
    return subnet, address, gateway


async def behind_a_gateway(azure, network, *, nics=1):
    """Returns what creates a gateway, and 10 s later some NICs in its network."""
    *needed, gateway = gateway_specs(network)
    subnet = Subnet(network=network, name="front", prefix="10.0.2.0/24")
    for spec in (*needed, subnet):
        await azure.ensure(spec)
    specs = [NetworkInterface(group="rg", name=f"nic{n or ''}", subnet=subnet) for n in range(nics)]

    async def calls():
        later = (after(10, azure.ensure(spec)) for spec in specs)
        await asyncio.gather(azure.ensure(gateway), *later)

    return calls


def stack_with_a_failure(azure):
    """The network's group is missing, so its subnet is skipped."""
    network = VirtualNetwork(group="nowhere", name="net", address_space=["10.0.0.0/16"])
    stack = Stack("site")
    stack.add(azure, network, Subnet(network=network, name="s", prefix="10.0.0.0/24"))
    return stack


async def screen(seconds, *work, rows=10):
    """The lines that the live display has that long after the work began."""
    with Block() as block:
        tasks = [asyncio.create_task(each) for each in work]
        await asyncio.sleep(seconds)
        frame = frame_of(block.calls.values(), block.started, now(), rows=rows)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    console = Console(width=300, color_system=None)
    with console.capture() as captured:
        console.print(frame)
    return [line.rstrip() for line in captured.get().splitlines()]
