from contextlib import AsyncExitStack

import pytest

from cloudsync import LockRegistry


@pytest.fixture(params=["memory", "file"])
async def locks(request, tmp_path):
    async with LockRegistry(tmp_path.as_uri() if request.param == "file" else None) as registry:
        yield registry
        assert registry._table.idle


@pytest.fixture
async def registries(tmp_path):
    """Three registries that know each other only through one folder, as processes would."""
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(LockRegistry(tmp_path.as_uri())) for _ in range(3)]
