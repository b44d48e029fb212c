"""Zones that have no room."""

import asyncio
import itertools

import pytest
from pyVmomi import vim

from cloudsync import Fleet, Reason, RolloutHalted
from cloudsync.testing.opennebula.vm import Host
from cloudsync.vsphere.wire.classifier import classify
from tests.fleet.sites import SITES, keeping, on, opened
from tests.support import now


def names_on_the_server(site):
    """Of the VMs, and of all else that was made for a member."""
    names = (getattr(each, "name", each).rpartition("/")[2] for each in site.leftovers())
    return {"-".join(name.split("_")[0].split("-")[:2]) for name in names if "pool-" in name}


async def test_the_other_zones_take_its_share_until_it_has_room(site, client):
    site.full.add(full := site.zones[0])
    result = await (fleet := site.fleet(client, size=3)).apply()
    assert (sorted(site.spread()), site.spread()[0]) == ([0, 1, 2], 0)
    assert (result.uneven, result.full) == (True, (full,))
    assert f"uneven, since there was no room in {full}" in str(result)
    assert names_on_the_server(site) == {vm.name for vm in result.members}

    again = await fleet.apply(unavailable=1)
    assert (again.full, again.created, again.deleted) == ((full,), (), ())

    site.full.clear()
    site.judge_every_change()
    assert not (await fleet.apply()).uneven
    assert (site.spread(), site.most, site.fewest_healthy) == ([1, 1, 1], 4, 3)


async def test_a_rollout_goes_round_it_and_halts_if_all_are_full(site, client):
    await site.fleet(client, size=3).apply()
    site.judge_every_change()
    site.full.update(site.zones)
    with pytest.raises(RolloutHalted, match="no room for 3 more in .*(Full|PENDING)") as halt:
        await (fleet := site.fleet(client, "new", size=3)).apply()
    assert (halt.value.reason, set(halt.value.result.full)) == (Reason.NO_ROOM, set(site.zones))
    assert (site.images(), len(names_on_the_server(site))) == (["old"] * 3, 3)

    site.full -= set(site.zones[1:])
    assert (await fleet.apply()).full == site.zones[:1]
    assert (site.images(), site.spread()[0]) == (["new"] * 3, 0)
    assert (site.most, site.fewest_healthy) == (4, 3)


@pytest.mark.parametrize("cloud", SITES)
async def test_a_rerun_cleans_up_after_a_crash_at_each_write(cloud):
    def apply(client):
        return site.fleet(client, size=1, zones=site.zones[:2]).apply()

    for at in itertools.count():
        async with opened(cloud) as site:
            site.full.add(site.zones[0])
            await site.crash(apply, at)
            has_moved_on, start = site.spread()[1], now()
            async with site.process() as client:
                result = await apply(client)
            assert (site.spread(), now() - start < 10 * 60) == ([0, 1, 0], True), at
            assert names_on_the_server(site) == {result.members[0].name}, at
        if has_moved_on:
            break
    assert at > 2


@on("azure")
async def test_a_keeper_moves_an_evicted_member_that_cannot_start(site, client):
    async with keeping(fleet := site.fleet(client, size=2)), site.process() as azure:
        site.full.add(site.zones[0])
        await azure.deallocate((await fleet.members())[0])
        await asyncio.sleep(400)
        assert (site.spread(), len(names_on_the_server(site))) == ([0, 1, 1], 2)
        assert all(each.is_healthy for each in site.machines())


@on("opennebula")
async def test_a_host_that_is_full_counts_as_such_a_zone(site, client):
    def member(slot):
        return site.member(slot, "old", 1).model_copy(update={"host": slot.zone})

    site.server._db.all(Host)[0].memory_mb = 0
    result = await Fleet("pool", client, size=2, member=member, zones=["host0", "host1"]).apply()
    assert (result.full, [each.zone for each in site.machines()]) == (("host0",), ["host1"] * 2)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (vim.fault.NoDiskSpace(datastore="datastore"), Reason.NO_ROOM),
        (
            vim.fault.NoCompatibleHost(error=[vim.fault.InsufficientHostCapacityFault()]),
            Reason.NO_ROOM,
        ),
        (vim.fault.NoCompatibleHost(), None),
    ],
)
def test_which_of_vcenters_faults_mean_no_room(fault, reason):
    assert classify(fault).error.reason is reason


@on("opennebula")
async def test_a_halt_has_the_error_that_a_start_failed_with(site, client):
    site.full.update(site.zones)
    with pytest.raises(TimeoutError):  # It leaves a VM that waits for the scheduler.
        await asyncio.wait_for(site.fleet(client, size=1).apply(), 5)
    site.full.clear()
    site.server.fail_next_action("boot", message="It broke.")
    with pytest.raises(RolloutHalted, match="has not been healthy") as halt:
        await site.fleet(client, size=1).apply()
    assert "It broke." in str(halt.value.__cause__)
