"""What locks cost, and how soon a dead holder's are free.

    python -m benchmarks.locks [--runs 7]

Contestants take turns, and costs are the best run's CPU time, so that other work on the machine
counts for little. Delays are wall time. PostgreSQL is measured if it is installed.
"""

import argparse
import asyncio
import gc
import signal
import statistics
import tempfile
import time
from pathlib import Path

from cloudsync import LockRegistry
from integration.postgresql.launcher import Postgres, program
from tests.locks.support import Holder, holder_process

ROUNDS = 20_000


async def bare_locks():
    a, b, c = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
    for _ in range(ROUNDS):
        async with a, b, c:
            pass


async def three_keys(locks, rounds=ROUNDS):
    for _ in range(rounds):
        async with locks.hold("a", "b", "c"):
            pass


async def queue(tasks):
    async def visit():
        async with locks.hold("a"):
            await asyncio.sleep(0)

    locks = LockRegistry()
    await asyncio.gather(*(visit() for _ in range(tasks)))


async def best(runs, *contestants):
    times = [[] for _ in contestants]
    for _ in range(runs):
        for contestant, own in zip(contestants, times, strict=True):
            gc.collect()
            started = time.process_time()
            await contestant()
            own.append(time.process_time() - started)
    return [min(own) for own in times]


async def in_memory(runs):
    empty, full = LockRegistry(), LockRegistry()
    bare, ours = await best(runs, bare_locks, lambda: three_keys(empty))
    print(f"three bare locks: {bare / ROUNDS * 1e6:.2f} us")
    print(f"a hold of three keys: {ours / ROUNDS * 1e6:.2f} us, {ours / bare:.1f} x")

    few, many = await best(runs, lambda: queue(1000), lambda: queue(10_000))
    print(f"1,000 tasks on one key: {few * 1e3:.0f} ms")
    print(f"10,000 tasks on one key: {many * 1e3:.0f} ms, {many / few:.1f} x")

    holder = await Holder(full, *(f"other {n}" for n in range(100_000))).holding()
    alone, beside = await best(runs, lambda: three_keys(empty), lambda: three_keys(full))
    print(f"a hold with 100,000 other keys held: {beside / alone:.2f} x one with none")
    await holder.leave()


async def freed_after(locks, url, sent):
    """From the signal until a waiter has the key. It has waited long enough to poll slowly."""
    async with holder_process(url, "a") as holder:
        waiter = await Holder(locks, "a").waiting()
        await asyncio.sleep(5)
        started = time.monotonic()
        holder.send_signal(sent)
        await waiter.entered.wait()
        seconds = time.monotonic() - started
        await waiter.leave()
    return seconds


async def in_store(name, url, runs):
    async with LockRegistry(url) as locks:
        started = time.monotonic()
        await three_keys(locks, 1000)
        print(f"{name}, a hold of three keys: {time.monotonic() - started:.2f} ms")
        delays = [await freed_after(locks, url, signal.SIGKILL) for _ in range(runs)]
        print(
            f"{name}, a killed holder's key is taken after: "
            f"median {statistics.median(delays):.2f} s, longest {max(delays):.2f} s"
        )
        if name == "PostgreSQL":
            seconds = await freed_after(locks, f"{url}lease=6", signal.SIGSTOP)
            print(f"{name}, a frozen holder's, with a lease of 6 s: {seconds:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=7)
    runs = parser.parse_args().runs
    asyncio.run(in_memory(runs))
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(in_store("lock files", Path(folder).as_uri(), runs))
    if program("initdb"):
        with Postgres() as server:
            asyncio.run(in_store("PostgreSQL", server.url(), runs))


if __name__ == "__main__":
    main()
