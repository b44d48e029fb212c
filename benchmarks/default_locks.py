"""What the default lock store adds to the CPU time of an `ensure`, against `memory:`.

    python -m benchmarks.default_locks [--sizes 1000] [--pairs 5] [--clouds azure ...] [--flat-out]

The load is that of `in_flight`, with so many calls at once. The two contestants run at the same
time, on one core and each with a simulator of its own, so that other work on the machine and its
drifting speed affect both alike. `--control` runs `memory:` against itself. It needs Linux.
"""

import argparse
import asyncio
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks import clock, process
from benchmarks.clouds import CLOUDS
from benchmarks.in_flight import FLAT_OUT, STEADY
from benchmarks.server import simulator

FEWEST_CALLS = 300


async def create(cloud, server, size, start):
    async with CLOUDS[cloud](server.login) as (client, spec):
        await client.ensure(spec("first"))  # Logs in, and loads whatever is imported late.
        await asyncio.to_thread(start.wait)
        waves, cpu = -(-FEWEST_CALLS // size), time.process_time()
        for wave in range(waves):
            specs = (spec(f"item-{wave}-{n}") for n in range(size))
            await asyncio.gather(*(client.ensure(x, timeout=clock.real(7200)) for x in specs))
        cpu, descriptors = time.process_time() - cpu, len(os.listdir("/proc/self/fd"))
    if (made := server.report()["resources"]) != waves * size + 1:
        raise SystemExit(f"{cloud} has {made} resources, not {waves * size + 1}")
    return cpu / (waves * size), process.peak_megabytes(), descriptors


def contestant(cloud, pace, size, store, start):
    os.environ["CLOUDSYNC_LOCKS"] = store
    with simulator(cloud, **pace) as server:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        return clock.run(create(cloud, server, size, start), pace["speed"])


def pair(cloud, pace, size, stores):
    spawn = get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(2, mp_context=spawn) as pool:
        start = manager.Barrier(2, timeout=600)
        runs = [pool.submit(contestant, cloud, pace, size, store, start) for store in stores]
        return [run.result() for run in runs]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000])
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--clouds", choices=CLOUDS, nargs="+", default=list(CLOUDS))
    parser.add_argument("--flat-out", action="store_true", help="servers that are hardly a limit")
    parser.add_argument("--control", action="store_true", help="to see the method's own noise")
    arguments = parser.parse_args()
    if min(*arguments.sizes, arguments.pairs) < 1:
        parser.error("--sizes and --pairs must be at least 1")
    stores = "memory:", "memory:" if arguments.control else ""
    for cloud in arguments.clouds:
        pace = (FLAT_OUT if arguments.flat_out else STEADY)[cloud]
        for size in arguments.sizes:
            orders = [(1, -1)[n % 2] for n in range(arguments.pairs)]  # Who is started first.
            pairs = [pair(cloud, pace, size, stores[::order])[::order] for order in orders]
            extra = [ours[0] / memory[0] - 1 for memory, ours in pairs]
            memory, ours = pairs[0]
            print(
                f"{cloud}, {size:,} in flight: {statistics.median(extra):+.1%} CPU "
                f"(from {min(extra):+.1%} to {max(extra):+.1%}) on {memory[0] * 1e3:.1f} ms; "
                f"peak {ours[1]:.0f} MB against {memory[1]:.0f}; "
                f"descriptors {ours[2]} against {memory[2]}",
                flush=True,
            )


if __name__ == "__main__":
    main()
