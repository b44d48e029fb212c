"""Forks inside a hold and a temporary stack: `forking.py HOW`. CLOUDSYNC_LOCKS names the store.

The child says what it could do. The parent then says whether it still has its keys and its stack.
"""

import asyncio
import multiprocessing
import os
import sys

from cloudsync import CloudsyncError, DeadlineExceeded, LockRegistry, Runtime, Stack
from cloudsync.locks.registry import default_registry
from cloudsync.opennebula import OpenNebula, SecurityGroup

URL = os.environ.get("CLOUDSYNC_LOCKS")
EARLY, LATE = f"a{os.getpid()}", f"m{os.getpid()}"  # Other runs may share the default store.


async def is_free(locks, key):
    try:
        async with locks.hold(key, timeout=0.05):
            return True
    except DeadlineExceeded:
        return False


async def child(runtime, inherited):
    async with OpenNebula.from_env(runtime=runtime) as nebula:
        print(
            "child wrote:", (await nebula.ensure(SecurityGroup(name="child"), timeout=30)).created
        )
        async with nebula.runtime.locks.hold(EARLY):
            print("child can take the parent's key:", await is_free(nebula.runtime.locks, LATE))
    try:
        await inherited.get(SecurityGroup(name="child"))
    except CloudsyncError as error:
        print("the parent's client refuses:", "opened before the process forked" in str(error))


def run_child(*arguments):
    asyncio.run(child(*arguments))
    sys.stdout.flush()


async def main(how):
    runtime = Runtime(locks=URL) if how == "the parent's runtime" else None
    async with OpenNebula.from_env(runtime=runtime) as nebula, nebula.runtime.locks.hold(LATE):
        stack = Stack("forking")
        stack.add(nebula, group := SecurityGroup(name="parent"))
        async with stack.temporary():
            process = multiprocessing.get_context("fork").Process(
                target=run_child, args=(runtime, nebula)
            )
            process.start()
            await asyncio.to_thread(process.join)
            print("parent has its stack:", bool(await nebula.get(group)))
        async with LockRegistry(URL) if URL else default_registry() as other:
            print("parent has its key:", not await is_free(other, LATE))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
