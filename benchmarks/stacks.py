"""What a stack costs in requests, and how the client's CPU grows with the stack's size.

    python -m benchmarks.stacks [requests] [growth] [--sizes 20 200 2000] [--shapes ...] [--runs 3]

`requests` counts what Azure's simulator gets for a plan with no change and for an apply with
nothing to do, each from a new client. The simulator has 1,000 items in a page.

`growth` takes a stack through a first plan, an apply, a second plan, an apply with nothing to do
and a destroy. Each size has a fresh client process and a fresh simulator in another, and a small
stack goes first, so that no import or login is counted. The sizes take turns, and a figure is the
median of the runs. Making the specs is not counted, and the garbage collector's work is. A ratio
is to the size before, and the one in brackets leaves the collector out.
"""

import argparse
import cProfile
import gc
import os
import statistics
import time
from contextlib import nullcontext

from benchmarks import clock, process
from benchmarks.clouds import CLOUDS, LOCATION
from benchmarks.server import simulator
from cloudsync import Stack

IMAGE = "Canonical:ubuntu-24_04-lts:server:latest"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl benchmark"
# The client keeps to Azure's limits, by which 2,000 creates take minutes. So there the clocks run
# fast. On the other clouds only the server's work is made short.
PACES = {
    "azure": {"speed": 10, "time_scale": 1},
    "vsphere": {"speed": 1, "time_scale": 0.001},
    "opennebula": {"speed": 1, "time_scale": 0.01},
}
STEPS = "first plan", "apply", "plan", "idle apply", "destroy"
TIMEOUT = 86400  # On a fast clock, a busy machine would miss the deadline of a read.


def own(name):
    """Runs side by side would otherwise wait for each other's locks."""
    return f"{name}-{os.getpid()}"


def network(name):
    from cloudsync.azure import ResourceGroup, VirtualNetwork

    group = ResourceGroup(name=own(name), location=LOCATION)
    return VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/8"])


def subnets(name, size, _):
    from cloudsync.azure import Subnet

    net = network(name)
    prefixes = (f"10.{n // 256}.{n % 256}.0/24" for n in range(size))
    return [Subnet(network=net, name=f"s{n}", prefix=each) for n, each in enumerate(prefixes)]


def vms_with_nics(name, size, _):
    from cloudsync.azure import NetworkInterface, Subnet, VirtualMachine

    net = network(name)
    subnet = Subnet(network=net, name="s", prefix="10.0.0.0/16")
    fields = {"image": IMAGE, "size": "Standard_D2s_v5", "ssh_keys": [KEY]}
    nics = (
        NetworkInterface(group=net.group, name=f"n{n}", subnet=subnet) for n in range(size // 2)
    )
    return [VirtualMachine(group=nic.group, name=nic.name, nics=[nic], **fields) for nic in nics]


def vms(name, size, spec):
    return [spec(f"{name}-{n}") for n in range(size)]


SHAPES = {
    "azure-subnets": ("azure", subnets),
    "azure-vms": ("azure", vms_with_nics),
    "vsphere-vms": ("vsphere", vms),
    "opennebula-vms": ("opennebula", vms),
}


def stack_of(client, name, specs):
    stack = Stack(own(name))
    stack.add(client, *specs)
    return stack


async def take(step, stack):
    """It fails unless the step did what its name says, to every resource."""
    if step.endswith("plan"):
        plan = await stack.plan(timeout=TIMEOUT)
        found = {item.action for item in plan.items} | set(plan.unsearched)
    else:
        result = await (stack.destroy if step == "destroy" else stack.apply)(timeout=TIMEOUT)
        found = {outcome.status for outcome in result.outcomes}
    expected = ("create", "created", "none", "unchanged", "deleted")[STEPS.index(step)]
    if found != {expected}:
        raise SystemExit(f"the {step} should have found only {expected!r}, and found {found}")


async def count_requests(server, shape, size):
    counts = {}
    for step in "apply", "plan", "idle apply":
        async with CLOUDS["azure"](server.login) as (client, spec):
            server.report()
            await take(step, stack_of(client, "counted", shape("counted", size, spec)))
            counts[step] = server.report()["requests"]
    return counts


def requests(resources):
    jobs = (
        ("50 subnets", subnets, 50),
        (f"{resources // 2} VMs with NICs", vms_with_nics, resources),
    )
    for title, shape, size in jobs:
        with simulator("azure", **PACES["azure"]) as server:
            counts = clock.run(count_requests(server, shape, size), PACES["azure"]["speed"])
        print(
            f"{title}: {counts['plan']} requests for a plan with no change, "
            f"{counts['idle apply']} for an apply with nothing to do",
            flush=True,
        )


async def live_through(server, shape, size, profile):
    cloud, make = SHAPES[shape]
    async with CLOUDS[cloud](server.login) as (client, spec):
        warm = stack_of(client, "warm", make("warm", 10, spec))
        for step in STEPS:
            await take(step, warm)
        stack, costs = stack_of(client, "measured", make("measured", size, spec)), {}
        for step in STEPS:
            server.report()
            gc.collect()
            started = time.process_time()
            with (
                process.collections() as collecting,
                cProfile.Profile() if profile else nullcontext() as profiler,
            ):
                await take(step, stack)
            cpu = time.process_time() - started
            costs[step] = cpu, cpu - sum(collecting), server.report()["requests"]
            if profiler:
                profiler.dump_stats(f"{profile}.{shape}.{size}.{step.replace(' ', '-')}")
        return costs


def measure(shape, size, profile):
    cloud = SHAPES[shape][0]
    with simulator(cloud, **PACES[cloud]) as server:
        return clock.run(live_through(server, shape, size, profile), PACES[cloud]["speed"])


def growth(shape, sizes, runs, profile):
    rounds = [{n: process.afresh(measure, shape, n, profile) for n in sizes} for _ in range(runs)]
    for step in STEPS:
        cells, before = [], None
        for size in sizes:
            costs = (each[size][step] for each in rounds)
            cpu, uncollected, count = map(statistics.median, zip(*costs, strict=True))
            cells.append(f"{size}: {count:.0f} requests, {cpu:.3f} s")
            if before:
                cells[-1] += f", {cpu / before[0]:.1f} x ({uncollected / before[1]:.1f} x)"
            before = cpu, uncollected
        print(f"{shape}, {step:10}", " | ".join(cells), flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="requests, growth, or both")
    parser.add_argument("--resources", type=int, default=1000, help="for requests: VMs and NICs")
    parser.add_argument("--sizes", type=int, nargs="+", default=[20, 200, 2000], help="for growth")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--profile", metavar="PATH", help="write each step's profile beside this")
    arguments = parser.parse_args()
    parts = arguments.parts or ["requests", "growth"]
    if unknown := set(parts) - {"requests", "growth"}:
        parser.error(f"there is no part called {unknown.pop()}: give requests or growth")
    if "requests" in parts:
        requests(arguments.resources)
    for shape in arguments.shapes if "growth" in parts else ():
        growth(shape, arguments.sizes, arguments.runs, arguments.profile)


if __name__ == "__main__":
    main()
