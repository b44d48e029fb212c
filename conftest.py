import asyncio
import gc
import os
import re

import pytest
from hypothesis import settings

from cloudsync.foundation.pacing import jitter
from cloudsync.testing.virtual_time import new_virtual_loop

# The vendors' models are very many objects, which the default would scan again and again.
gc.set_threshold(50_000, 20, 20)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_CLOUD_SETTING = re.compile(r"(AZURE|VSPHERE|GOVC|ONE)_.*|CLOUDSYNC_LOCKS|.*_PROXY", re.IGNORECASE)


def pytest_asyncio_loop_factories(config, item):
    """Async tests and their fixtures run in virtual time, unless they talk to another process."""
    if item.get_closest_marker("real_time"):
        return {"real": asyncio.new_event_loop}
    return {"virtual": new_virtual_loop}


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch):
    """A developer's own credentials, proxies and locks must never reach a test."""
    for name in list(os.environ):
        if _CLOUD_SETTING.fullmatch(name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CLOUDSYNC_LOCKS", "memory:")


@pytest.fixture(autouse=True)
def repeatable_jitter():
    jitter.seed(0)
