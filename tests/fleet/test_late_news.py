"""Reads that deny something new, and writes that land late. The fault campaign found these."""

import asyncio

import pytest

from cloudsync import DeadlineExceeded
from cloudsync.testing import Fault
from tests.fleet.sites import opened
from tests.support import no_writes, of


@pytest.fixture
async def site():
    async with opened("azure") as site:
        yield site


def hide(site, ending, seconds):
    for key in [key for key in site.server._cloud.records if key.endswith(ending)]:
        site.server._hide(key, seconds)


@pytest.mark.parametrize("surge", [0, 1])
async def test_a_vm_that_only_its_nic_gives_away_is_still_a_member(site, surge):
    async with site.process() as client:
        await site.fleet(client, size=2).apply()
    for name in ("pool-0", "pool-1"):
        hide(site, f"/virtualmachines/{name}", 15)
    site.judge_every_change()
    async with site.process() as client:
        result = await site.fleet(client, size=2).apply(surge=surge, unavailable=1 - surge)
    assert (len(site.machines()), len(result.members), result.kept) == (2, 2, ())
    assert site.most <= 2 + surge


async def test_a_nic_that_no_list_shows_yet_goes_with_its_member(site):
    async with site.process() as client:
        await site.fleet(client, size=1).apply()
    hide(site, "/networkinterfaces/pool-0", 10)
    async with site.process() as client:
        await site.fleet(client, size=1).destroy()
    assert site.leftovers() == []


@pytest.mark.parametrize("verb", ["apply", "destroy"])
async def test_a_twin_on_hold_does_not_hide_its_member(verb):
    async with opened("opennebula") as site, site.process() as client:
        late = Fault("late", "drop", 12)
        site.server.inject(late, when=lambda request: request.operation == "one.vm.allocate")
        (vm,) = (await site.fleet(client, size=1).apply()).members
        await asyncio.sleep(20)
        assert [each.is_up for each in site.machines()] == [True, False]
        await getattr(site.fleet(client, size=1), verb)()
        assert [each.id for each in site.machines()] == [vm.id] * (verb == "apply")


async def test_a_twin_on_hold_keeps_its_members_place_until_it_has_gone():
    async with opened("opennebula") as site, site.process() as client:
        site.server.inject(Fault("late", "drop", 12), when=of("one.vm.allocate"))
        await site.fleet(client, size=1).apply()
        await asyncio.sleep(20)
        twin = site.machines()[1]
        site.server.inject(
            Fault.land_late(10), when=lambda r: r.writes and r.target == str(twin.id)
        )
        (new,) = (await site.fleet(client, "new", size=1).apply(surge=0, unavailable=1)).members
        assert [each.id for each in site.machines()] == [new.id]
        removal = [each for each in site.server.writes if each.faulted][-1]
        create = [each for each in site.server.writes if each.operation == "one.vm.allocate"][-1]
        assert create.at >= removal.at + 10


async def test_a_member_is_not_replaced_because_azure_denies_a_part_of_it(site):
    async with site.process() as client:
        await site.fleet(client, size=1).apply()
    hide(site, "/networkinterfaces/pool-0", 40)
    async with site.process() as client:
        with no_writes(site.server):
            await site.fleet(client, size=1).apply()


async def test_a_run_that_times_out_in_line_names_the_one_ahead(site):
    async with site.process() as client:
        ahead = asyncio.create_task(site.fleet(client, size=1).apply(), name="ahead")
        await asyncio.sleep(1)
        with pytest.raises(DeadlineExceeded, match=r"waiting .* lock on stack fleet pool.* behind"):
            await site.fleet(client, size=1).apply(timeout=1)
        await ahead


async def test_a_clone_that_vcenter_forgot_is_counted_before_the_run_ends():
    async with opened("vsphere") as site, site.process() as client:
        site.server.set_task_duration("CloneVM_Task", 50)
        fleet = site.fleet(client, size=2)
        await fleet.apply()
        await site.crash(lambda dying: site.fleet(dying, size=3).apply(), among=of("CloneVM_Task"))
        site.server.restart()
        await asyncio.sleep(20)
        await client.delete((await fleet.members())[0])
        result = await fleet.apply()
        assert sorted(vm.name for vm in site.machines()) == [vm.name for vm in result.members]
        assert len(result.members) == 2
