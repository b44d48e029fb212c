"""The wait for a write whose sender has gone, in virtual time. `crashing.py` kills real ones."""

import asyncio
import logging
import time
from contextlib import AsyncExitStack

import pytest

from cloudsync import LockRegistry, Runtime, Stack
from cloudsync.locks.holding import WriteInFlight
from cloudsync.opennebula import SecurityGroup, SecurityRule
from cloudsync.testing import Fault
from tests.locks.support import use
from tests.support import now, of


def allowing(port):
    rule = SecurityRule(direction="inbound", protocol="tcp", ports=[port])
    return SecurityGroup(name="shared", rules=[rule])


@pytest.fixture(params=["one registry", "lock files"])
def pair(request, registries):
    return [LockRegistry()] * 2 if request.param == "one registry" else registries[:2]


async def close_during(oned, locks, method, work):
    """The write lands 10 s after its client was closed."""
    oned.inject(Fault.land_late(10), when=of(method))
    async with oned.client(runtime=Runtime(locks=locks)) as nebula:
        call = asyncio.create_task(work(nebula))
        await asyncio.sleep(1)
    await asyncio.gather(call, return_exceptions=True)


async def test_a_closed_clients_write_does_not_undo_the_next_holders(oned, pair):
    async with oned.client(runtime=Runtime(locks=pair[1])) as nebula:
        await nebula.ensure(allowing(1))
        await close_during(oned, pair[0], "one.secgroup.update", lambda x: x.ensure(allowing(2)))
        began = now()
        await nebula.ensure(allowing(3))
        assert 14 < now() - began < 16
        await asyncio.sleep(60)
        began = now()
        assert len((await nebula.ensure(allowing(4))).rules) == 4
        assert now() - began < 1


async def test_a_destroy_sees_what_an_abandoned_apply_creates_late(oned, pair):
    def stack_on(nebula):
        (stack := Stack("demo")).add(nebula, allowing(1))
        return stack

    await close_during(oned, pair[0], "one.secgroup.allocate", lambda x: stack_on(x).apply())
    async with oned.client(runtime=Runtime(locks=pair[1])) as nebula:
        await stack_on(nebula).destroy()
        await asyncio.sleep(60)
        assert await nebula.get(allowing(1)) is None


async def test_so_does_one_after_a_cancelled_apply_whose_client_lives_on(oned, pair):
    rule = allowing(1)
    async with AsyncExitStack() as clients:
        first, second = [
            await clients.enter_async_context(oned.client(runtime=Runtime(locks=each)))
            for each in pair
        ]
        (cancelled := Stack("demo")).add(first, rule)
        (emptied := Stack("demo")).add(second)
        oned.inject(Fault.land_late(10), when=of("one.secgroup.allocate"))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(cancelled.apply(), 1)
        await emptied.destroy(prune=True)
        await asyncio.sleep(60)
        assert await second.get(rule) is None


async def die_holding(url, *keys, **options):
    """Closing a store leaves in its files what a kill would."""
    async with AsyncExitStack() as stack:
        locks = await stack.enter_async_context(LockRegistry(url))
        await stack.enter_async_context(locks.hold(*keys, **options))
        WriteInFlight().trace()


@pytest.mark.parametrize(
    ("dead", "next", "waits"),
    [("own", "own", 15), ("own", "share", 15), ("share", "own", 15), ("share", "share", 0)],
)
async def test_the_wait_is_for_those_whom_the_dead_excluded(tmp_path, dead, next, waits):
    how = {"own": (["a"], {}), "share": ([], {"shared": ["a"]})}
    await die_holding(tmp_path.as_uri(), *how[dead][0], **how[dead][1])
    async with LockRegistry(tmp_path.as_uri()) as locks:
        began = now()
        assert await use(locks, *how[next][0], **how[next][1]) - began == pytest.approx(
            waits, abs=1
        )


async def test_an_old_crash_holds_nobody_up_and_gives_up_its_seat(tmp_path, monkeypatch):
    await die_holding(tmp_path.as_uri(), "a")
    later = time.time() + 3601
    monkeypatch.setattr("cloudsync.locks.file_traces.time.time", lambda: later)
    async with LockRegistry(tmp_path.as_uri()) as locks:
        began = now()
        assert await use(locks, "a") == began
    assert not any((tmp_path / "cloudsync.writes").read_bytes()[:256])


async def test_locks_work_without_the_file_of_traces_and_say_so(tmp_path, caplog):
    (tmp_path / "cloudsync.writes").mkdir()
    with caplog.at_level(logging.WARNING):
        await die_holding(tmp_path.as_uri(), "a")
    assert "a crash will look like a release" in caplog.text
