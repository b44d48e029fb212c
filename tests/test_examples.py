"""The examples and the demo, run as a user runs them: in a process of their own."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from cloudsync.testing import AzureSimulator, OpenNebulaSimulator, VSphereSimulator
from tests.support import no_writes

pytestmark = pytest.mark.real_time

EXAMPLES = Path(__file__).parents[1] / "examples"
FAST = 0.001


async def python(*arguments, env):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, env=os.environ | env, stdout=pipe, stderr=pipe
    )
    output, errors = await process.communicate()
    return process.returncode, output.decode(), errors.decode()


async def run_twice_and_delete(simulator, script, *arguments):
    command = "-X", "dev", EXAMPLES / script, *arguments
    status, output, errors = await python(*command, env=simulator.env())
    assert status == 0, errors
    assert "Unclosed" not in errors
    assert "ResourceWarning" not in errors
    with no_writes(simulator):
        assert (await python(*command, env=simulator.env()))[0] == 0
    assert (await python(*command, "--delete", env=simulator.env()))[0] == 0
    return output.splitlines()


async def test_azure():
    async with AzureSimulator(time_scale=FAST) as arm:
        lines = await run_twice_and_delete(arm, "azure_network.py")
        assert lines == [f"tier-{n} 10.0.{n}.0/24 created" for n in range(3)]
        assert arm.resources() == []


async def test_vsphere():
    async with VSphereSimulator(time_scale=FAST) as vcenter:
        lines = await run_twice_and_delete(
            vcenter, "vsphere_fleet.py", "ubuntu", "--vm-group", "zone-b"
        )
        assert [" 10.164.93." in line and " on esx-b" in line for line in lines] == [True] * 3
        assert (vcenter.vms(), vcenter.open_sessions) == ([], 0)


async def test_opennebula(tmp_path):
    (tmp_path / "key.pub").write_text("ssh-ed25519 AAAA me\n")
    async with OpenNebulaSimulator(time_scale=FAST) as oned:
        arguments = "ubuntu", "3", "--ssh-key", tmp_path / "key.pub"
        lines = await run_twice_and_delete(oned, "opennebula_vm.py", *arguments)
        assert lines == ["cloudsync-example RUNNING 10.0.0.10"]
        assert ([vm["STATE"] for vm in oned.vms()], len(oned.images())) == (["6"], 1)


async def test_a_missing_setting_is_one_line():
    status, _, errors = await python(EXAMPLES / "azure_network.py", env={})
    assert (status, errors) == (1, "set AZURE_SUBSCRIPTION_ID in the environment\n")


async def test_the_demo():
    status, output, errors = await python("-m", "cloudsync", "demo", env={"COLUMNS": "300"})
    assert (status, errors) == (0, "")
    assert "The clouds are simulated" in output
    assert "for gateway demo/vpn (last seen: Updating)" in output
    assert "17 of 17 checks held" in output
