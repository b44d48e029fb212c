"""What it costs one client to have many creates in flight, and how that grows with their number.

    python -m benchmarks.in_flight [--sizes 1000 10000] [--clouds azure ...] [--flat-out]

Each size has a fresh client process and a fresh simulator in another. All calls start together.
The first burst ends when a heartbeat of 10 ms first comes on time. Delays are in real time, and a
stall counts once for each beat that it covers. The first size runs before and after each other one.
It needs Linux.
"""

import argparse
import asyncio
import cProfile
import math
import time
from contextlib import nullcontext
from functools import partial

from benchmarks import clock, process
from benchmarks.clouds import CLOUDS
from benchmarks.server import simulator

BEAT = 0.01
# Azure's limits, which the client keeps to, allow 10,000 creates in 50 minutes. So there both
# clocks run fast. On the other clouds only the server's work is made short.
STEADY = {  # About 30 creates a second.
    "azure": {"speed": 10, "time_scale": 1},
    "vsphere": {"speed": 1, "time_scale": 0.005},
    "opennebula": {"speed": 1, "time_scale": 0.01, "latency": 0.09},
}
FLAT_OUT = {
    "azure": {"speed": 40, "time_scale": 1},
    "vsphere": {"speed": 1, "time_scale": 0.001},
    "opennebula": {"speed": 1, "time_scale": 0.01},
}


async def beat():
    """How late it is, and how much of that our own work can account for, on a busy machine."""
    due, cpu = time.perf_counter() + BEAT, time.process_time()
    await asyncio.sleep(clock.real(BEAT))
    late = max(0, time.perf_counter() - due)
    return late, min(late, time.process_time() - cpu)


def summary(lateness):
    delays = sorted(
        late - missed * BEAT for late in lateness for missed in range(1 + int(late / BEAT))
    )
    p99 = delays[math.ceil(len(delays) * 0.99) - 1]
    return f"p99 {p99 * 1e3:.0f} ms, longest {delays[-1] * 1e3:.0f} ms"


async def create_all(cloud, server, size, profile):
    own_sockets = process.sockets()
    async with CLOUDS[cloud](server.login) as (client, spec):
        await client.ensure(spec("first"))  # Logs in, and loads whatever is imported late.
        server.report()
        idle, beats, threads, sockets = process.megabytes(), [], 0, 0
        profiler = cProfile.Profile() if profile else nullcontext()
        with profiler, process.collections() as collections:
            wall, cpu, timeout = time.perf_counter(), time.process_time(), clock.real(7200)
            calls = asyncio.gather(
                *(client.ensure(spec(f"item-{n}"), timeout=timeout) for n in range(size))
            )
            while (await beat())[0] > BEAT:
                pass
            burst, look_at = time.perf_counter() - wall, 0
            while not (calls.done() and beats):
                if time.perf_counter() > look_at:
                    threads = max(threads, process.threads())
                    sockets = max(sockets, process.sockets())
                    look_at = time.perf_counter() + 0.5
                beats.append(await beat())
            await calls
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        report = server.report()
    if profile:
        profiler.dump_stats(f"{profile}-{cloud}-{size}.prof")
    if report["resources"] != size + 1:
        raise SystemExit(f"{cloud} has {report['resources']} resources, not {size + 1}")
    lateness, our_own = zip(*beats, strict=True)
    print(
        f"{cloud}, {size:,} in flight: {cpu:.2f} s of CPU in {wall:.1f} s; "
        f"peak {process.peak_megabytes():.0f} MB, from {idle:.0f}; "
        f"threads {threads}; connections {sockets - own_sockets}\n"
        f"  first burst {burst:.2f} s; then the loop's delay: {summary(lateness)}; "
        f"in our own CPU time: {summary(our_own)}\n"
        f"  garbage collector: {sum(collections):.2f} s of that CPU, "
        f"longest {max(collections, default=0) * 1e3:.0f} ms, "
        f"{sum(each > 0.05 for each in collections)} over 50 ms\n"
        f"  simulator: {report['cpu']:.1f} s of CPU, {report['requests'] / size:.2f} requests "
        f"for each, {report['throttled']} throttled",
        flush=True,
    )
    return cpu


def measure(cloud, pace, profile, size):
    with simulator(cloud, **pace) as server:
        return clock.run(create_all(cloud, server, size, profile), pace["speed"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--clouds", choices=CLOUDS, nargs="+", default=list(CLOUDS))
    parser.add_argument("--flat-out", action="store_true", help="servers that are hardly a limit")
    parser.add_argument("--profile", metavar="PREFIX", help="save the client's cProfile data")
    arguments = parser.parse_args()
    first, *others = arguments.sizes
    if min(arguments.sizes) < 1:
        parser.error("--sizes must be at least 1")
    for cloud in arguments.clouds:
        pace = (FLAT_OUT if arguments.flat_out else STEADY)[cloud]
        cpu_for = partial(process.afresh, measure, cloud, pace, arguments.profile)
        before = cpu_for(first)
        for size in others:
            # A machine's speed drifts, and one short run is a poor sample of a long one's.
            cpu, after = cpu_for(size), cpu_for(first)
            print(
                f"{cloud}: {size:,} take {2 * cpu / (before + after):.1f} x the CPU of {first:,} "
                f"({cpu / before:.1f} x the run before, {cpu / after:.1f} x the run after)",
                flush=True,
            )
            before = after


if __name__ == "__main__":
    main()
