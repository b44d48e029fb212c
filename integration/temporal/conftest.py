"""Temporal's own development server, on loopback. Mark tests that use it `real_time`."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from temporalio.client import Client

from integration.conftest import missing
from integration.ports import reserved_port

BUILT = Path(__file__).parents[2] / ".build/temporal/bin"


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    program = shutil.which("temporal", path=BUILT) or shutil.which("temporal")
    if not program:
        missing("needs the program `temporal`, which scripts/test installs with micromamba")
    home = tmp_path_factory.mktemp("temporal")
    command = [program, "server", "start-dev", "--headless", "--ip=127.0.0.1"]
    # Either of these keeps it from asking its makers for a newer version.
    command += ["--dynamic-config-value=frontend.enableServerVersionCheck=false"]
    env = {"HOME": str(home), "PATH": os.defpath, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with (
        reserved_port() as port,
        (home / "log").open("w") as log,
        subprocess.Popen([*command, f"--port={port}"], env=env, stdout=log, stderr=log) as server,
    ):
        try:
            yield server, f"127.0.0.1:{port}", home / "log"
        finally:
            server.kill()


@pytest.fixture
async def temporal(temporal_server):
    server, address, log = temporal_server
    while server.poll() is None:
        if "Server:" in log.read_text():  # It prints its address once its namespace is there.
            return await Client.connect(address)
        await asyncio.sleep(0.05)
    pytest.fail(f"the Temporal server ended: {log.read_text()}")
