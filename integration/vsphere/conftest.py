"""VMware's own simulator, as a fresh process for each test. Mark such tests `real_time`."""

import pytest

from integration.conftest import missing
from integration.vsphere import launcher


@pytest.fixture(scope="session")
def vcsim_program():
    if not launcher.can_build():
        missing(launcher.NEEDS)
    return launcher.build()


@pytest.fixture
async def vcsim(vcsim_program, request):
    if not request.node.get_closest_marker("real_time"):
        pytest.fail("mark this test `real_time`: vcsim is another process", pytrace=False)
    async with launcher.launch(vcsim_program) as server:
        yield server
