"""How fast a fleet rolls, whether its bounds survive crashes, and what an idle keeper costs.

    python -m benchmarks.fleets [--parts rollout crashes keeper] [--clouds azure vsphere opennebula]

It runs in simulated time, with the simulator in the same process. The bounds are judged from the
server's state after each of its writes and timers.

A VM that is being made or deleted is a member and is not healthy, which gives the least time. The
cloud's seconds are the create and delete on Azure; the clone, power-on, default route, power-off
and destroy on vSphere; and the scheduler's delay of 10 s, prolog, boot, shutdown and epilog on
OpenNebula. Each killed process dies as the first write lands that none has died at.

The keeper's requests are counted over ten minutes with the default settings. The week has 1,000
idle members, no `healthy`, and `max_poll_interval` at an hour so that it runs in minutes. Its
blocks include the simulator's, and one a day of the benchmark's own.
"""

import argparse
import asyncio
import gc
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass

from cloudsync import RetryPolicy, Slot
from cloudsync.foundation.progress import now
from cloudsync.testing import run_in_virtual_time
from cloudsync.testing.azure.kinds.interfaces import NETWORK_INTERFACE
from cloudsync.testing.azure.kinds.machines import VIRTUAL_MACHINE
from cloudsync.testing.opennebula import drivers, scheduler
from cloudsync.testing.vsphere import guest, tasks
from tests.fleet.sites import SITES, opened

BUDGETS = (1, 0), (3, 2)
HOUR, DAY = 3600, 86400

# What the cloud must do, one thing after another, to make a member and to delete one.
STEPS = {
    "azure": [
        NETWORK_INTERFACE.create.seconds,
        VIRTUAL_MACHINE.create.seconds,
        VIRTUAL_MACHINE.delete.seconds,
    ],
    "vsphere": [
        *(tasks._KINDS[f"{each}_Task"][1] for each in ("CloneVM", "PowerOnVM")),
        guest.Script.route_after,
        *(tasks._KINDS[f"{each}_Task"][1] for each in ("PowerOffVM", "Destroy")),
    ],
    "opennebula": [
        scheduler._FIRST_RUN_SECONDS,
        *(drivers._SECONDS[each] for each in ("prolog", "boot", "shutdown", "epilog")),
    ],
}


def least_time(cloud, size, surge, unavailable):
    """A VM that is being made or deleted is a member and is not healthy, so few can be at once."""
    return size * sum(STEPS[cloud]) / (surge + unavailable)


@asynccontextmanager
async def filled(cloud, size):
    async with opened(cloud) as site:
        async with site.process() as client:
            await site.fleet(client, size=size, healthy=None, ready_timeout="3h").apply()
        yield site


def bounds(site, image, size, surge, unavailable):
    seen = f"at most {site.most} members and at least {site.fewest_healthy} healthy"
    if site.most > size + surge or site.fewest_healthy < size - unavailable:
        raise AssertionError(f"a bound was broken: {seen}")
    if site.images() != [image] * size or max(site.spread()) - min(site.spread()) > 1:
        raise AssertionError(f"it ended with {site.images()}, spread as {site.spread()}")
    return seen


async def rollout(cloud, size, surge, unavailable):
    """The seconds that it took, and the bounds that the server saw."""
    async with filled(cloud, size) as site, site.process() as client:
        site.judge_every_change()
        start = now()
        await site.fleet(client, "new", size).apply(surge=surge, unavailable=unavailable)
        return now() - start, bounds(site, "new", size, surge, unavailable)


async def crashes(cloud, size):
    """Each process dies as the first write lands that none has died at, so every write is a last.

    Its very first would not do: a rerun deletes the NIC that a crash has left, and makes it again.
    """
    fatal = set()

    def is_new(write):
        known = len(fatal)
        fatal.add((write.operation, write.target, repr(write.arguments), len(site.seen)))
        return len(fatal) > known

    async with filled(cloud, size) as site:
        site.judge_every_change()
        deaths = 0
        while await site.crash(
            lambda client: site.fleet(client, "new", size).apply(), among=is_new
        ):
            if (deaths := deaths + 1) > 20 * size:
                raise AssertionError("the reruns get nowhere")
            site.server.requests.clear()
        return deaths, bounds(site, "new", size, 1, 0)


@dataclass
class Idle:
    requests: float
    """Each minute, on average."""
    lists: float
    """Those of them that count against Compute's limit on lists."""
    noticed: float
    """The seconds from when a member has gone from the server, to the keeper's first write."""


@asynccontextmanager
async def kept(site, size, retry, **options):
    async with site.process(retry=retry) as client:
        keeper = asyncio.create_task(site.fleet(client, size=size, **options).keep())
        try:
            await asyncio.sleep(10 * 60)  # It first reads every member.
            yield
            if keeper.done():
                keeper.result()
        finally:
            keeper.cancel()
            await asyncio.wait([keeper])


async def idle(site, size, minutes=10):
    async def healthy(vm):
        return True

    log = site.server.requests
    async with kept(site, size, RetryPolicy(), healthy=healthy):
        log.clear()
        await asyncio.sleep(minutes * 60)
        requests, lists = len(log), sum(each.target.endswith("/virtualMachines") for each in log)
        victim = site.machines()[size // 2]
        gone_at = []
        site.server.on_change = lambda: site.machines(victim.name) or gone_at.append(now())
        async with site.process() as stranger:
            await stranger.delete(site.member(slot_of(victim), "old", 1))
        site.server.on_change = lambda: None
        await asyncio.sleep(5 * 60)
        first_write = min(each.at for each in site.server.writes if each.at >= gone_at[0])
        if sum(each.is_healthy for each in site.machines()) != size:
            raise AssertionError("the member was not made again")
    return Idle(requests / minutes, lists / minutes, first_write - gone_at[0])


def slot_of(machine):
    return Slot(name=machine.name, zone=machine.zone, index=int(machine.name.split("-")[1]))


async def memory(site, size, days):
    """The process's allocated blocks after each day. It polls hourly, or this would take hours."""
    blocks = []
    async with kept(site, size, RetryPolicy(max_poll_interval=HOUR), healthy=None):
        for _ in range(days):
            await asyncio.sleep(DAY)
            site.server.requests.clear()
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    return blocks


async def measure(cloud, arguments):
    def say(text):
        print(f"{cloud}: {text}", flush=True)

    size = arguments.rolled
    for surge, unavailable in BUDGETS * ("rollout" in arguments.parts):
        took, seen = await rollout(cloud, size, surge, unavailable)
        least = least_time(cloud, size, surge, unavailable)
        times = f"{took:.0f} s, {took / least:.3f} x the least of {least:.0f} s"
        say(f"surge={surge}, unavailable={unavailable}: {times}; {seen}")
    if "crashes" in arguments.parts:
        deaths, seen = await crashes(cloud, size)
        say(f"{deaths} processes killed; {seen}")
    if "keeper" in arguments.parts:
        async with filled(cloud, arguments.kept) as site:
            cost = await idle(site, arguments.kept)
            rates = f"{cost.requests:.1f} requests a minute, {cost.lists:.1f} of them lists of VMs"
            say(f"{rates}; a deleted member was being made again after {cost.noticed:.0f} s")
            blocks = await memory(site, arguments.kept, arguments.days)
            say(f"blocks after each day: {' '.join(f'{each:,}' for each in blocks)}")


def main():
    parts = ["rollout", "crashes", "keeper"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--parts", choices=parts, nargs="+", default=parts)
    parser.add_argument("--clouds", choices=SITES, nargs="+", default=list(SITES))
    parser.add_argument("--rolled", type=int, default=30, help="the members of a rollout")
    parser.add_argument("--kept", type=int, default=1000, help="the members of a keeper")
    parser.add_argument("--days", type=int, default=7)
    arguments = parser.parse_args()
    for cloud in arguments.clouds:
        run_in_virtual_time(measure(cloud, arguments))


if __name__ == "__main__":
    main()
