"""One zone for the lifecycle suite: the simulator, or a real one for those who opt in.

The variables begin with `CLOUDSYNC_OPENNEBULA_`:

- `URL` opts in, and `AUTH` is a file with an administrator's `user:password`.
- `HOST`: deploy there, in place of waiting for the scheduler.
- `DATASTORE`: where images go, by default `default`.
- `IMAGE_PATH`: a system image's file or URL. By default the image is empty.
- `TENANT_AUTH`: a file with the login of a user in the group `users`, for the tests of rights.
- `DUMMY_ACTIONS`: the dummy driver's folder of results, for the tests of driver failures.
"""

import os
import secrets
import xmlrpc.client
from pathlib import Path

import pytest
from lxml import etree

from cloudsync import RetryPolicy, Runtime
from cloudsync.opennebula import AddressRange, OpenNebula
from cloudsync.opennebula.wire.protocol import is_read
from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Simulator


def setting(name, default=None):
    return os.environ.get(f"CLOUDSYNC_OPENNEBULA_{name}", default)


REAL = bool(setting("URL"))
MARKS = [pytest.mark.real_time, pytest.mark.timeout(1800)] if REAL else []
RANGE = AddressRange(first="192.0.2.10", size=20)


async def document(nebula, kind, id):
    """Read without the client's own reading of documents."""
    return etree.fromstring((await nebula.call(f"one.{kind}.info", id)).encode())


async def stored(nebula, kind, id, path):
    return (await document(nebula, kind, id)).findtext(path)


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
        if not setting(variable):
            pytest.skip(f"CLOUDSYNC_OPENNEBULA_{variable} names no file with user:password")
        return Path(setting(variable)).expanduser().read_text().strip().split(":", 1)

    def client(self, variable="AUTH", simulated="oneadmin"):
        username, password = self.login(variable, simulated)
        runtime = Runtime(retry=RetryPolicy(min_poll_interval=0.2 if self.real else 2))
        return OpenNebula(
            url=self.server.url, username=username, password=password, proxy="", runtime=runtime
        )

    async def leftovers(self, nebula, kind):
        return [each async for each in nebula.list(kind, name=f"{self.prefix}*")]
