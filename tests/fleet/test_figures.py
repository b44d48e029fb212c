"""The goals of benchmarks/fleets.py, at a small size."""

import asyncio

import pytest

from benchmarks import fleets
from tests.fleet.sites import SITES, keeping, opened


@pytest.mark.parametrize("cloud", SITES)
async def test_a_rollout_takes_little_more_than_the_cloud_does(cloud):
    took, _ = await fleets.rollout(cloud, 2, 1, 0)
    assert 1 <= took / fleets.least_time(cloud, 2, 1, 0) <= 1.15


@pytest.mark.parametrize("cloud", SITES)
async def test_an_idle_keeper_asks_little_and_notices_soon(cloud):
    async with fleets.filled(cloud, 9) as site:
        cost = await fleets.idle(site, 9, minutes=2)
    assert (0 < cost.requests <= 10, cost.noticed < 60) == (True, True)


async def test_a_long_list_on_azure_is_read_less_often_and_shows_an_eviction():
    async with (
        opened("azure", page_size=1) as site,
        site.process() as client,
        keeping(fleet := site.fleet(client, size=9)),
    ):
        site.server.requests.clear()
        await asyncio.sleep(210)
        assert 0 < len(site.server.requests) / 3.5 < 30
        async with site.process() as azure:
            # Not `deallocate`, which fails if the fleet starts the VM before its last read.
            evicted = (await fleet.members())[0]
            await azure.call("POST", f"{evicted.id}/deallocate", api_version="2024-07-01")
        await asyncio.sleep(60)
        assert [each.is_healthy for each in site.machines()] == [True] * 9
