"""The plugin as users get it: through its entry point, in a project with no settings of ours."""

import os
import subprocess
import sys

import pytest

USERS_TESTS = """
import asyncio, os, time
import pytest
from cloudsync import opennebula

pytestmark = pytest.mark.{plugin}

@pytest.fixture
def anyio_backend():
    return "asyncio"

async def test_three_clouds(
    cloudsync_azure, cloudsync_vsphere, cloudsync_opennebula, cloudsync_events,
    cloudsync_virtual_time,
):
    from cloudsync import azure, vsphere

    assert asyncio.get_running_loop().time() > time.monotonic() / 2, "the clock went back"
    await cloudsync_azure.ensure(azure.ResourceGroup(name="g", location="Central US"))
    await cloudsync_vsphere.ensure(vsphere.VirtualMachine(name="a", template="ubuntu"))
    await cloudsync_opennebula.ensure(opennebula.VirtualMachine(name="a", cpu=1, memory_mb=1))
    assert len(set(event.operation_id for event in cloudsync_events)) >= 3
    await asyncio.sleep(86_400)

async def test_from_env_and_faults(
    cloudsync_virtual_time, cloudsync_opennebula_simulator, cloudsync_faults
):
    oned = cloudsync_opennebula_simulator
    oned.inject(cloudsync_faults.drop_after(), when=lambda request: request.writes)
    async with opennebula.OpenNebula.from_env() as client:
        await client.ensure(opennebula.VirtualMachine(name="a", cpu=1, memory_mb=1))
    assert oned.writes[0].faulted
    assert len(oned.vms()) == 1
    assert "ONE_CERT_DIR" not in os.environ
    assert os.environ["CLOUDSYNC_LOCKS"] == "memory:"

@pytest.mark.cloudsync_simulator("opennebula", tls=True)
async def test_options(cloudsync_opennebula_simulator):
    assert os.environ["ONE_XMLRPC"].startswith("https://127.0.0.1")

async def test_other_tests_are_left_alone():
    assert "ONE_XMLRPC" not in os.environ
    assert os.environ["ONE_CERT_DIR"] == "the real one's"
    began = time.monotonic()
    await asyncio.sleep(0.05)
    assert time.monotonic() - began > 0.04
"""


@pytest.mark.parametrize(
    ("plugin", "loaded_first", "only", "count"),
    [
        ("asyncio", "anyio", "", 4),
        ("anyio", "anyio", "not three", 3),
        ("anyio", "asyncio", "not three", 3),
    ],
)
def test_the_fixtures_in_a_users_project(tmp_path, plugin, loaded_first, only, count):
    (tmp_path / "test_mine.py").write_text(USERS_TESTS.format(plugin=plugin))
    (tmp_path / "pytest.ini").write_text("[pytest]\nasyncio_default_fixture_loop_scope=function\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env["ONE_CERT_DIR"] = "the real one's"
    del env["CLOUDSYNC_LOCKS"]
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "--timeout=150"]
    command += ["-p", loaded_first, "-k", only]
    run = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (run.returncode, f"{count} passed" in run.stdout) == (0, True), run.stdout + run.stderr


def test_loading_it_loads_no_server_client_or_sdk():
    script = "import sys, cloudsync.testing.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"aiohttp", "asyncpg", "azure", "looptime", "lxml", "pyVmomi", "rich", "trustme"}
    assert heavy.intersection(loaded) == set()
