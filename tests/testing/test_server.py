import asyncio

import aiohttp
import pytest

from cloudsync.testing import Fault, run_in_virtual_time
from cloudsync.testing.faults import Reply
from cloudsync.testing.server import Call, Simulator


class Counter(Simulator):
    def __init__(self):
        super().__init__(tls=False, time_scale=1)
        self.count = 0

    def env(self):
        return {}

    def _decode(self, incoming):
        async def add():
            self.count += int(incoming.body)
            return Reply(200, f"count is {self.count}".encode())

        return Call("add", incoming.path, True, add)


async def post(server, body="1"):
    async with aiohttp.ClientSession() as session, session.post(server.url, data=body) as response:
        return response.status, await response.text()


@pytest.mark.parametrize(
    ("fault", "error", "count"),
    [
        (Fault.drop_before(), aiohttp.ServerDisconnectedError, 0),
        (Fault.drop_after(), aiohttp.ServerDisconnectedError, 1),
        (Fault.cut_off(), aiohttp.ClientPayloadError, 1),
        (Fault.hang(), TimeoutError, 0),
        (Fault.hang(acts=True), TimeoutError, 1),
    ],
)
async def test_a_fault_strikes_once(fault, error, count):
    async with Counter() as server:
        server.inject(fault)
        with pytest.raises(error):
            await post(server)
        assert server.count == count
        assert await post(server) == (200, f"count is {count + 1}")
        assert [request.faulted for request in server.requests] == [True, False]


async def test_a_late_request_lands_after_its_connection_is_gone():
    async with Counter() as server:
        server.inject(Fault.land_late(30))
        with pytest.raises(aiohttp.ServerDisconnectedError):
            await post(server)
        await asyncio.sleep(29)
        assert server.count == 0
        await asyncio.sleep(2)
        assert server.count == 1


async def test_a_fault_waits_for_the_request_that_it_names():
    async with Counter() as server:
        server.inject(Fault.reply(503, "busy"), when=lambda request: request.number == 1)
        assert [(await post(server))[0] for _ in range(3)] == [200, 503, 200]
        assert server.count == 2


async def test_a_crash_in_a_simulator_fails_the_test():
    with pytest.raises(RuntimeError, match="Counter crashed"):
        async with Counter() as server:
            await post(server, "not a number")


def test_virtual_time_skips_ahead():
    async def a_day():
        await asyncio.sleep(86_400)
        return asyncio.get_running_loop().time()

    assert run_in_virtual_time(a_day()) == 86_400
