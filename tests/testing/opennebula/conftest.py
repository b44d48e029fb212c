import aiohttp
import pytest

from cloudsync.testing.opennebula import OpenNebulaSimulator
from tests.testing.opennebula.rpc import Caller


@pytest.fixture
async def simulator(request):
    async with OpenNebulaSimulator(**getattr(request, "param", {})) as simulator:
        yield simulator


@pytest.fixture
async def one(simulator):
    async with aiohttp.ClientSession() as http:
        yield Caller(simulator, http)
