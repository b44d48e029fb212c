"""Another process with keys: `holder.py URL KEY...` nests a hold of each, until stdin closes."""

import asyncio
import sys
from contextlib import AsyncExitStack

from cloudsync import LockLost, LockRegistry


async def main(url, *keys):
    asyncio.current_task().set_name("job")
    stdin = asyncio.StreamReader()
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(stdin), sys.stdin)
    try:
        async with LockRegistry(url) as locks, AsyncExitStack() as stack:
            for key in keys:
                await stack.enter_async_context(locks.hold(key))
                print("holds", key, flush=True)
            await stdin.read()
    except LockLost as error:
        print(error, flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
