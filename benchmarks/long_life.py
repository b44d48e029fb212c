"""Whether one client's memory stays flat over many operations.

    python -m benchmarks.long_life [--operations 100000] [--clouds azure vsphere opennebula]

Fifty tasks each create a resource under a new name, ensure it again, get it and delete it, over
and over. After each tenth of the work they pause, garbage is collected and memory is read. The
simulator is in another process. It needs Linux.
"""

import argparse
import asyncio
import gc
import sys
import time

from benchmarks import clock, process
from benchmarks.clouds import CLOUDS
from benchmarks.server import simulator

TASKS, STEPS, OPERATIONS_PER_LIFE = 50, 10, 4
# Fast clocks shorten the waits for Azure's limits, and the gaps between polls.
SPEED = {"azure": 200, "vsphere": 10, "opennebula": 10}


async def churn(cloud, server, lives):
    async with CLOUDS[cloud](server.login) as (client, spec):
        timeout = clock.real(600)

        async def work(names):
            for each in map(spec, names):
                await client.ensure(each, timeout=timeout)
                await client.ensure(each, timeout=timeout)
                if await client.get(each, timeout=timeout) is None:
                    raise RuntimeError(f"{each.name} was not made")
                await client.delete(each, timeout=timeout)

        blocks, started = [], time.perf_counter()
        for step in range(1, STEPS + 1):
            names = iter([f"item-{step}-{number}" for number in range(lives)])
            await asyncio.gather(*(work(names) for _ in range(TASKS)))
            if left := server.report()["resources"]:
                raise SystemExit(f"{cloud} still has {left} resources")
            gc.collect()
            blocks.append(sys.getallocatedblocks())
            print(
                f"{cloud}, {step * lives * OPERATIONS_PER_LIFE:7,} operations: "
                f"{process.megabytes():.1f} MB, {blocks[-1]:,} blocks, "
                f"{time.perf_counter() - started:.0f} s",
                flush=True,
            )
    half = STEPS // 2
    growth = (blocks[-1] - blocks[-1 - half]) / (half * lives * OPERATIONS_PER_LIFE)
    print(f"{cloud}: {growth:+.3f} blocks for each operation of the second half", flush=True)


def measure(cloud, lives):
    with simulator(cloud, speed=SPEED[cloud], time_scale=0.001) as server:
        clock.run(churn(cloud, server, lives), SPEED[cloud])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--operations", type=int, default=100_000)
    parser.add_argument("--clouds", choices=CLOUDS, nargs="+", default=list(CLOUDS))
    arguments = parser.parse_args()
    if (lives := arguments.operations // (STEPS * OPERATIONS_PER_LIFE)) < 1:
        parser.error(f"--operations must be at least {STEPS * OPERATIONS_PER_LIFE}")
    for cloud in arguments.clouds:
        process.afresh(measure, cloud, lives)


if __name__ == "__main__":
    main()
