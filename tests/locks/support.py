import asyncio
import inspect
import os
import re
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path

from cloudsync import Runtime
from tests.support import now


async def use(locks, *keys, at=0, lasting=0, **options):
    """Ask at time `at`, hold for `lasting`, and return when the keys were granted."""
    await asyncio.sleep(at)
    async with locks.hold(*keys, **options):
        granted = now()
        await asyncio.sleep(lasting)
    return granted


async def churn(locks, *keys, until, at=0, lasting, **options):
    """Take the keys again the moment that they are given back."""
    await asyncio.sleep(at)
    while now() < until:
        await use(locks, *keys, lasting=lasting, **options)


async def until(condition):
    """For what another process or a server does in its own time. Returns the true value."""
    async with asyncio.timeout(120):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.01)


def explained(locks):
    return str(Runtime(locks=locks).explain())


class Holder:
    """A task that takes keys, and keeps them until it is told to leave."""

    def __init__(self, locks, *keys, name=None, **options):
        self.locks, self.entered, self._leave = locks, asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run(keys, options), name=name)

    async def _run(self, keys, options):
        async with self.locks.hold(*keys, **options):
            self.entered.set()
            await self._leave.wait()

    async def holding(self):
        await until(lambda: self.entered.is_set() or (self.task.done() and self.task.result()))
        return self

    async def waiting(self):
        """Return once it has been refused."""
        refused = re.compile(rf"^hold\(.*\) in task {self.task.get_name()}: waiting [^[]* lock on ")
        lines = lambda: explained(self.locks).splitlines()  # noqa: E731
        await until(lambda: self.entered.is_set() or any(map(refused.match, lines())))
        assert not self.entered.is_set()
        return self

    async def leave(self):
        self._leave.set()
        await self.task


@asynccontextmanager
async def holder_process(url, *keys):
    """Enters once the process holds the first key."""
    script, pipe = Path(__file__).with_name("holder.py"), asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, script, url, *keys, stdin=pipe, stdout=pipe
    )
    try:
        assert await process.stdout.readline() == f"holds {keys[0]}\n".encode()
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        process.stdin.close()
        await process.communicate()


def environment(*settings):
    """Ours with no lock store named, and then these."""
    env = {name: value for name, value in os.environ.items() if name != "CLOUDSYNC_LOCKS"}
    for each in settings:
        env |= each
    return {name: str(value) for name, value in env.items() if value is not None}


def started_in_four_ways(folder):
    """What a shell, cron, a service and `env -i` might say about where files go."""
    names = "HOME", "TMPDIR", "XDG_RUNTIME_DIR", "XDG_CACHE_HOME", "USER", "LOGNAME"
    (elsewhere := folder / "elsewhere").mkdir()
    return [{}, *(dict.fromkeys(names, value) for value in (elsewhere, "/proc/none", None))]


async def write_together(cloud, group, jobs):
    """Run `writer.py` for each environment and its items. All begin once all are ready."""
    script, pipe = Path(__file__).with_name("writer.py"), asyncio.subprocess.PIPE
    processes = [
        await asyncio.create_subprocess_exec(
            sys.executable, script, cloud, group, *items, env=env, stdin=pipe, stdout=pipe
        )
        for env, items in jobs
    ]
    try:
        assert {(await each.stdout.readline()).strip() for each in processes} == {b"ready"}
        await asyncio.gather(*(each.communicate(b"\n") for each in processes))
        assert {each.returncode for each in processes} == {0}
    finally:
        for each in processes:
            with suppress(ProcessLookupError):
                each.kill()
            await each.wait()


def slow_next_write(server):
    """It takes effect half a second late, so it undoes what any other writer does meanwhile."""
    decode = server._decode

    def decode_slowly(incoming):
        if not (call := decode(incoming)).writes:
            return call
        server._decode = decode

        async def run():
            await asyncio.sleep(0.5)
            return await call.run()

        return replace(call, run=run)

    server._decode = decode_slowly
