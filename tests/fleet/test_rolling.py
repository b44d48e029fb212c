"""Size, spread and rollouts, judged from the server."""

import asyncio
import itertools

import pytest

from cloudsync import DeadlineExceeded, RolloutHalted
from tests.fleet.sites import on
from tests.support import no_writes, now, stride


def budgets(*clouds):
    """The choice of moves knows no cloud, so each budget is tried on one."""
    cases = [(cloud, *each) for cloud, each in zip(clouds, [(1, 0), (0, 1), (2, 1)], strict=True)]
    return pytest.mark.parametrize(("site", "surge", "unavailable"), cases, indirect=["site"])


def actions(plan):
    return sorted(item.action for item in plan.items if item.action != "none" and "VM" in item.name)


async def test_its_life(site, client):
    fleet = site.fleet(client, size=7)
    with no_writes(site.server):
        assert actions(await fleet.plan()) == ["create"] * 7
    result = await fleet.apply()
    names = [f"pool-{index}" for index in range(7)]
    assert (site.spread(), [vm.name for vm in result.members]) == ([3, 2, 2], names)
    assert str(result).splitlines() == [
        "fleet pool: 7 members, 7 created",
        *(f"  {x}" for x in result.shared),
    ]

    async with site.process() as other:
        with no_writes(site.server):
            assert [vm.name for vm in await site.fleet(other, size=7).members()] == names
            assert not await site.fleet(other, size=7).plan()
            await site.fleet(other, size=7).apply()

    fleet.size = 4
    assert actions(await fleet.plan()) == ["dropped"] * 3
    await fleet.apply()
    assert sorted(site.spread()) == [1, 1, 2]
    assert ((await fleet.destroy()).kept, site.leftovers()) == ((), [])


@budgets("azure", "opennebula", "vsphere")
async def test_a_rollout_keeps_its_bounds(site, client, surge, unavailable):
    await site.fleet(client).apply()
    site.judge_every_change()
    fleet = site.fleet(client, "new")
    assert actions(await fleet.plan()) == ["replace"] * 6
    await fleet.apply(surge=surge, unavailable=unavailable)
    assert (site.images(), site.spread(), len(site.seen)) == (["new"] * 6, [2, 2, 2], 12)
    assert (site.most, site.fewest_healthy) == (6 + surge, 6 - unavailable)
    assert not await fleet.plan()


async def test_a_rerun_keeps_them_after_a_crash_at_each_write(site):
    def roll(client):
        return site.fleet(client, image, 2).apply()

    async with site.process() as client:
        await site.fleet(client, size=2).apply()
    resources = len(site.leftovers())
    site.judge_every_change()
    for at, image in zip(itertools.count(0, stride(2)), itertools.cycle(["new", "old"])):
        if not await site.crash(roll, at):
            break
        async with site.process() as client:
            await roll(client)
        assert (site.images(), site.most, site.fewest_healthy) == ([image] * 2, 3, 2), at
        assert len(site.leftovers()) == resources, at
    assert at >= 4


@budgets("opennebula", "vsphere", "azure")
async def test_a_bad_image_halts_and_the_earlier_code_rolls_back(site, client, surge, unavailable):
    await site.fleet(client).apply()
    before = {each.id for each in site.machines()}
    site.judge_every_change()
    bad = site.fleet(client, "bad", ready_timeout="5m")
    with pytest.raises(
        RolloutHalted, match="not healthy within 5 min: healthy returned False"
    ) as halt:
        await bad.apply(surge=surge, unavailable=unavailable)
    assert halt.value.member in {each.name for each in site.machines() if each.image == "bad"}
    with no_writes(site.server), pytest.raises(RolloutHalted, match="has not been healthy"):
        await bad.apply(surge=surge, unavailable=unavailable)
    assert len(site.seen) - 6 == surge + unavailable
    assert len(before - {each.id for each in site.machines()}) == unavailable

    await site.fleet(client).apply(surge=surge, unavailable=unavailable)
    assert (site.images(), site.spread()) == (["old"] * 6, [2, 2, 2])
    assert (site.most, site.fewest_healthy) == (6 + surge, 6 - unavailable)


@pytest.mark.parametrize("unavailable", [0, 1])
async def test_what_can_change_in_place_does(site, client, unavailable):
    await site.fleet(client, size=3).apply()
    before, drained = {each.id for each in site.machines()}, []
    site.judge_every_change()

    async def drain(vm):
        drained.append(vm.name)

    result = await site.fleet(client, size=3, vm_size=2, drain=drain).apply(unavailable=unavailable)
    assert {(each.id, each.size) for each in site.machines()} == {(id, 2) for id in before}
    if site.restarts_to_resize:
        assert (site.most, site.fewest_healthy >= 3 - unavailable) == (4 - unavailable, True)
        assert sorted(drained) == sorted([*result.changed, *result.deleted])
    else:
        assert (site.most, site.fewest_healthy, drained) == (3, 3, [])


@on("opennebula")
async def test_a_new_generation_renews_all(site, client):
    await site.fleet(client, size=3).apply()
    before = {each.id for each in site.machines()}
    await (fleet := site.fleet(client, size=3, generation="2")).apply()
    assert (len(site.machines()), before & {each.id for each in site.machines()}) == (3, set())
    assert not await fleet.plan()


@on("azure")
async def test_members_move_when_the_zones_change(site, client):
    await site.fleet(client, zones=site.zones[:2]).apply()
    site.judge_every_change()
    await site.fleet(client).apply()
    assert (site.spread(), len(site.seen)) == ([2, 2, 2], 8)
    await site.fleet(client, zones=site.zones[1:]).apply()
    assert (site.spread(), site.most, site.fewest_healthy) == ([0, 3, 3], 7, 6)


@on("vsphere")
async def test_scaling_down_takes_the_sick_first_and_does_not_wait_for_them(site, client):
    await site.fleet(client).apply()

    async def healthy(vm):
        return vm.name != "pool-0" or await asyncio.Event().wait()

    async def drain(vm):
        await asyncio.Event().wait()

    start = now()
    result = await site.fleet(client, size=5, healthy=healthy, drain=drain).apply()
    assert (result.deleted, now() - start < 5 * 60) == (("pool-0",), True)


@on("azure")
async def test_a_sick_member_is_replaced_where_its_code_works(site, client):
    await site.fleet(client, size=3).apply()

    async def healthy(vm):
        return vm.name != "pool-1"

    fleet = site.fleet(client, size=3, healthy=healthy)
    assert "healthy: 'healthy returned False' -> True" in str(await fleet.plan())
    result = await fleet.apply()
    assert (result.created, result.deleted, site.spread()) == (("pool-3",), ("pool-1",), [1, 1, 1])


@on("opennebula")
async def test_a_timeout_says_what_was_awaited(site, client):
    with pytest.raises(
        DeadlineExceeded, match="(?s)of which 0 are.*it to be healthy.*returned False"
    ):
        await site.fleet(client, "bad", size=1).apply(timeout="10m")
