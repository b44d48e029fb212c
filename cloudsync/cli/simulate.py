"""`cloudsync simulate`: the three simulators, for programs in other processes."""

import asyncio
import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.settings import setting
from cloudsync.foundation.text import printable
from cloudsync.testing import AzureSimulator, OpenNebulaSimulator, VSphereSimulator
from cloudsync.testing.environment import changes_for


async def run(command: Sequence[str], time_scale: float) -> int:
    if os.name != "posix":
        raise CloudsyncError("cloudsync simulate needs a POSIX system, such as Linux or macOS")
    async with (
        AzureSimulator(time_scale=time_scale) as arm,
        VSphereSimulator(time_scale=time_scale) as vcenter,
        OpenNebulaSimulator(time_scale=time_scale) as oned,
    ):
        changes = changes_for(arm.env() | vcenter.env() | oned.env())
        with TemporaryDirectory(prefix="cloudsync-locks-") as folder:
            # In the default store, these programs would hold up real ones that use the same names.
            if not setting("CLOUDSYNC_LOCKS"):
                changes["CLOUDSYNC_LOCKS"] = Path(folder).as_uri()
            return await (_run_command(command, changes) if command else _serve(changes))


async def _serve(changes: Mapping[str, str | None]) -> int:
    stop = asyncio.Event()
    for number in _stops():
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    lines = [
        f"unset {shlex.quote(name)}" if value is None else f"export {name}={shlex.quote(value)}"
        for name, value in changes.items()
    ]
    print("\n".join(lines), flush=True)
    print(
        "Azure, vSphere and OpenNebula are simulated on 127.0.0.1. Run the lines above in "
        "another shell.\nCtrl-C stops them, and they forget everything.",
        file=sys.stderr,
    )
    await stop.wait()
    return 0


async def _run_command(command: Sequence[str], changes: Mapping[str, str | None]) -> int:
    env = {name: value for name, value in {**os.environ, **changes}.items() if value is not None}
    try:
        process = await asyncio.create_subprocess_exec(*command, env=env)
    except OSError as error:
        print(printable(f"cannot run {command[0]}: {error.strerror}"), file=sys.stderr)
        return 127

    def pass_on(number: int) -> None:
        # A terminal sends Ctrl-C to the command too, and a second one would cut its clean-up short.
        if process.returncode is None and not (number == signal.SIGINT and _in_foreground()):
            process.send_signal(number)

    for number in _stops():
        asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    status = await process.wait()
    return 128 - status if status < 0 else status


def _stops() -> tuple[signal.Signals, ...]:
    return signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
