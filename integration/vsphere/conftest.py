"""VMware's own simulator, as a fresh process for each test. Mark such tests `real_time`."""

import asyncio
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from integration.conftest import missing

SOURCE = Path(__file__).parent / "vcsim" / "main.go"
BUILD = Path(__file__).parents[2] / ".build"
GOPATH = Path("/usr/share/gocode")


@dataclass
class Vcsim:
    """How to reach the simulator, and what its API cannot do. `vm` is a name or an id."""

    url: str
    username: str
    password: str
    thumbprint: str
    _process: asyncio.subprocess.Process
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def set_addresses(self, vm, *addresses):
        """Replace `guest.net` with one NIC that has addresses such as "10.164.93.152/20"."""
        await self._ask(do="set_addresses", vm=vm, addresses=addresses)

    async def set_gateways(self, vm, *gateways):
        """Replace `guest.ipStack` with a default route through each gateway."""
        await self._ask(do="set_gateways", vm=vm, gateways=gateways)

    async def power_ons(self, vm):
        """For each PowerOnVM_Task, `{"groups": [...], "modules": [...]}` as it arrived."""
        return await self._ask(do="power_ons", vm=vm)

    async def _ask(self, **command):
        async with self._turn:
            self._process.stdin.write(json.dumps(command).encode() + b"\n")
            answer = await _read_json(self._process)
        if "error" in answer:
            raise LookupError(answer["error"])
        return answer["result"]


async def _read_json(process):
    line = await process.stdout.readline()
    if not line:
        raise RuntimeError(f"vcsim exited with status {await process.wait()}; see its stderr")
    return json.loads(line)


@pytest.fixture(scope="session")
def vcsim_program():
    if not shutil.which("go") or not (GOPATH / "src/github.com/vmware/govmomi").is_dir():
        missing("vcsim needs: apt-get install golang-go golang-github-vmware-govmomi-dev")
    program = BUILD / f"vcsim-{hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]}"
    BUILD.mkdir(exist_ok=True)
    with (BUILD / "vcsim.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # one xdist worker builds, the others wait
        if not program.exists():
            settings = {
                "GO111MODULE": "off",
                "GOPATH": str(GOPATH),
                "GOCACHE": str(BUILD / "go-cache"),
                "CGO_ENABLED": "0",
            }
            unfinished = program.with_suffix(".part")
            command = ["go", "build", "-o", unfinished, SOURCE]
            subprocess.run(command, env=os.environ | settings, check=True)
            unfinished.rename(program)
    return program


@pytest.fixture
async def vcsim(vcsim_program, request):
    if not request.node.get_closest_marker("real_time"):
        pytest.fail("mark this test `real_time`: vcsim is another process", pytrace=False)
    process = await asyncio.create_subprocess_exec(
        vcsim_program, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    try:
        yield Vcsim(**await _read_json(process), _process=process)
    finally:
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), 10)
        except TimeoutError:
            process.kill()
            await process.wait()
            raise
