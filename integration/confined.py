"""Running another program with none of our environment, and no way out through a proxy."""

import asyncio
import os
import resource
import signal
from contextlib import asynccontextmanager, suppress


async def run_program(*command, folder, env):
    """Its output. It must succeed, and leaves no process behind."""
    process = await asyncio.create_subprocess_exec(
        *command,
        cwd=folder,
        env=env,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        start_new_session=True,
    )
    try:
        output, errors = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # With whatever it started.
        await process.wait()
    assert process.returncode == 0, output.decode()[-3000:] + errors.decode()
    return output.decode()


def children_cpu():
    """The seconds used by all programs that have ended, and by those that they waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@asynccontextmanager
async def proxy_trap():
    """Variables that send what is not for loopback to a proxy, which only notes the attempt."""
    strays = []

    async def note(reader, writer):
        strays.append(await reader.readline())
        writer.close()

    async with await asyncio.start_server(note, "127.0.0.1", 0) as trap:
        proxy = f"http://127.0.0.1:{trap.sockets[0].getsockname()[1]}"
        yield {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "127.0.0.1"}
    assert strays == []
