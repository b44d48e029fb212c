import pytest

from tests.testing.azure.arm import with_network


@pytest.fixture
async def arm():
    async with with_network() as arm:
        yield arm
