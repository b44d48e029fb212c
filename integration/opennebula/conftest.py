"""One zone for the lifecycle suite: the simulator, and also a real one for those who opt in.

docs/opennebula.md lists the variables.
"""

import os
import secrets
import xmlrpc.client
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest

from cloudsync import RetryPolicy, Runtime
from cloudsync.opennebula import (
    Image,
    OpenNebula,
    SecurityGroup,
    Template,
    VirtualMachine,
    VirtualNetwork,
    VmGroup,
)
from cloudsync.opennebula.wire import is_read
from cloudsync.testing import OpenNebulaSimulator
from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Simulator

IN_ORDER_OF_REMOVAL = (VirtualMachine, Template, VmGroup, Image, VirtualNetwork, SecurityGroup)
# The simulator's names for actions, and the dummy driver's.
DRIVER_ACTIONS = {
    "attach": ("attach_disk", "attach_nic"),
    "detach": ("detach_disk", "detach_nic"),
    "resize": ("resize", "resize_disk"),
    "shutdown": ("shutdown", "cancel"),
    "boot": ("deploy",),
    "firewall": ("update_sg",),
}


def setting(name, default=None):
    return os.environ.get(f"CLOUDSYNC_OPENNEBULA_{name}", default)


def pytest_generate_tests(metafunc):
    """A test that also asks for `tenant` or `failing` runs for real only if those are set up."""
    if "zone" not in metafunc.fixturenames:
        return
    needs = {"zone": "URL", "tenant": "TENANT_AUTH", "failing": "DUMMY_ACTIONS"}
    real = all(setting(name) for fixture, name in needs.items() if fixture in metafunc.fixturenames)
    marks = [pytest.mark.real_time, pytest.mark.timeout(1800)]
    zones = ["simulator", *([pytest.param("real", marks=marks)] if real else [])]
    metafunc.parametrize("zone", zones, indirect=True)


class Relay(Simulator):
    """Passes calls on to a real oned, so that they can be counted and disturbed as well."""

    _path = "/RPC2"

    def __init__(self, url, http):
        super().__init__(tls=False, time_scale=1)
        self._target, self._http = url, http

    def env(self):
        return {}

    def _decode(self, incoming):
        (_, *params), method = xmlrpc.client.loads(incoming.body)

        async def run():
            headers = {"Content-Type": "text/xml"}
            async with self._http.post(self._target, data=incoming.body, headers=headers) as reply:
                return Reply(reply.status, await reply.read(), {"Connection": "close"})

        return Call(method, "", not is_read(method), run, params)


class Zone:
    def __init__(self, server, real):
        self.server, self.real = server, real
        self.prefix = f"cloudsync-test-{secrets.token_hex(3)}-"
        self.datastore = setting("DATASTORE", "default") if real else "default"
        self.host = setting("HOST") if real else "host0"
        self.image_path = setting("IMAGE_PATH") if real else "/var/tmp/linux.qcow2"

    def name(self, name):
        return self.prefix + name

    def login(self, variable, simulated):
        if not self.real:
            return simulated, self.server.password
        return Path(setting(variable)).expanduser().read_text().strip().split(":", 1)

    def client(self, variable="AUTH", simulated="oneadmin"):
        username, password = self.login(variable, simulated)
        runtime = Runtime(retry=RetryPolicy(min_poll_interval=0.2 if self.real else 2))
        return OpenNebula(
            url=self.server.url, username=username, password=password, proxy="", runtime=runtime
        )

    async def leftovers(self, nebula, kind):
        return [each async for each in nebula.list(kind, name=f"{self.prefix}*")]


@pytest.fixture
async def zone(request):
    if request.param == "simulator":
        async with OpenNebulaSimulator() as simulator:
            yield Zone(simulator, real=False)
    else:
        async with aiohttp.ClientSession() as http, Relay(setting("URL"), http) as relay:
            yield Zone(relay, real=True)


@pytest.fixture
async def nebula(zone):
    """An administrator's client. All that bears this test's prefix is deleted afterwards."""
    async with zone.client() as nebula:
        yield nebula
        for kind in IN_ORDER_OF_REMOVAL:
            for each in reversed(await zone.leftovers(nebula, kind)):
                await nebula.delete(each, cascade=True, timeout="10m")
            assert await zone.leftovers(nebula, kind) == []


@pytest.fixture
async def tenant(zone, nebula):
    """The name and client of a user who is no administrator."""
    async with zone.client("TENANT_AUTH", "alice") as client:
        yield zone.login("TENANT_AUTH", "alice")[0], client


@pytest.fixture
def failing(zone):
    """Makes a driver action fail, which a real zone can do only on its dummy drivers."""

    @asynccontextmanager
    async def failing(action):
        files = [Path(setting("DUMMY_ACTIONS"), x) for x in DRIVER_ACTIONS[action] if zone.real]
        if not zone.real:
            zone.server.fail_next_action(action)
        try:
            for file in files:
                file.write_text("failure 1\n")
            yield
        finally:
            for file in files:
                file.unlink()

    return failing
