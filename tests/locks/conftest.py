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


@pytest.fixture
def own_folders(tmp_path, monkeypatch):
    """No store is named, and the default one is in this list of folders, which a test may edit."""
    folders = [tmp_path / place / "cloudsync" for place in ("shm", "tmp", "home")]
    for folder in folders:
        folder.parent.mkdir()
    monkeypatch.delenv("CLOUDSYNC_LOCKS")
    monkeypatch.setattr("cloudsync.locks.own_folders.candidates", lambda: folders)
    return folders
