from dataclasses import replace
from pathlib import Path

import pytest

from cloudsync.testing import AzureSimulator
from integration.conftest import missing
from integration.opentofu.tofu import NEEDS, PROGRAM, tofu_for


class _Instant(AzureSimulator):
    """Its work takes no time, and it says so: with no hint, the provider pauses for 10 s."""

    def _answer(self, request):
        answer = super()._answer(request)
        hint = {"Retry-After": "0"} if answer.status < 300 else {}
        return replace(answer, headers={**hint, **answer.headers})


@pytest.fixture
async def arm():
    # The provider writes siblings at once, and gives up if Azure calls one of them busy.
    async with _Instant(time_scale=0, overlap="accept") as arm:
        yield arm


@pytest.fixture
async def tofu(arm, tmp_path):
    if not PROGRAM.exists():
        missing(NEEDS)
    async with tofu_for(arm, tmp_path, Path(__file__).parent.glob("*.tf")) as tofu:
        yield tofu
