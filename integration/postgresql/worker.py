"""`worker.py URL JOURNAL SEED`: 50 tasks take random key sets until stdin closes.

Each line goes to the journal in one appending write, so the journal's order is the true order.
"""

import asyncio
import itertools
import os
import random
import sys
from contextlib import suppress

from cloudsync import LockLost, LockRegistry

TASKS = 50
KEYS = [f"k{n:03}" for n in range(300)]


async def main(url, journal, seed):
    numbers = itertools.count()

    def record(*words):
        os.write(journal, f"{os.getpid()} {' '.join(map(str, words))}\n".encode())

    async def visit(rng, choices):
        keys = rng.sample(choices, rng.randint(1, min(3, len(choices))))
        shared = [key for key in keys if rng.random() < 0.3]
        own = [key for key in keys if key not in shared]
        later, number = choices[choices.index(max(keys)) + 1 :], next(numbers)
        try:
            async with locks.hold(*own, shared=shared):
                record("enter", number, ",".join(own), ",".join(shared))
                try:
                    if later and rng.random() < 0.1:
                        await visit(rng, later)
                    await asyncio.sleep(rng.random() / 20)
                finally:
                    record("leave", number)
        except (LockLost, asyncio.CancelledError):  # The latter if an outer hold reports it.
            record("told", number)
            raise

    async def work(rng):
        while not stdin.at_eof():
            with suppress(LockLost):
                await visit(rng, KEYS)
            await asyncio.sleep(rng.random() / 5)

    stdin = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    async with LockRegistry(url) as locks:
        await asyncio.gather(*(work(random.Random(f"{seed} {n}")) for n in range(TASKS)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND), sys.argv[3]))
