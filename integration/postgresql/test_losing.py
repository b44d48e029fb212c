"""Holders that freeze or are cut off, and a server that goes away."""

import asyncio
import signal
import time
from contextlib import suppress

import pytest

from cloudsync import (
    ConnectionFailed,
    DeadlineExceeded,
    LockLost,
    LockRegistry,
    RetryPolicy,
    Runtime,
)
from cloudsync.azure import ResourceGroup
from cloudsync.locks.holding import confirm_locks, verify_locks
from cloudsync.testing import AzureSimulator, Fault
from integration.postgresql.relay import relayed
from tests.locks.support import Holder, explained, holder_process, until, use
from tests.support import of

pytestmark = pytest.mark.real_time

END_SESSIONS = """
SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
WHERE application_name LIKE 'cloudsync %' AND pid IN (SELECT pid FROM pg_locks)
"""


@pytest.fixture(autouse=True)
def short_leases(monkeypatch):
    monkeypatch.setattr("cloudsync.locks.postgresql.server._SHORTEST_LEASE", 0)


async def test_a_block_is_interrupted_and_the_registry_recovers(url, database):
    async with LockRegistry(url) as locks:
        with pytest.raises(LockLost, match="lost the lock on 'a' in postgresql://127"):  # noqa: PT012
            async with locks.hold("a"), locks.hold("b"):
                await database.execute(END_SESSIONS.replace(", 60000", ""))
                await asyncio.Event().wait()
        assert not asyncio.current_task().cancelling()
        await use(locks, "a", "b", timeout=60)


async def test_a_block_that_swallows_the_interruption_is_still_told(url, database):
    async def stubborn():
        async with locks.hold("a"):
            with pytest.raises(asyncio.CancelledError):
                await asyncio.Event().wait()

    async with LockRegistry(url) as locks:
        task = asyncio.create_task(stubborn())
        await until(lambda: "holds 'a'" in explained(locks))
        await database.execute(END_SESSIONS)
        with pytest.raises(LockLost):
            await task


async def test_a_call_that_loses_its_locks_starts_no_write(url, database):
    runtime = Runtime(locks=url, retry=RetryPolicy(initial_backoff=0.01, max_backoff=0.01))
    async with AzureSimulator() as arm, arm.client(runtime=runtime) as azure:
        arm.inject(Fault.drop_before(), when=lambda _: runtime.locks._store._session, times=None)
        call = asyncio.create_task(azure.ensure(ResourceGroup(name="rg", location="Central US")))
        await until(lambda: "; holds " in str(runtime.explain()))
        await database.execute(END_SESSIONS)
        with pytest.raises(LockLost):
            await call
        assert arm.writes == []


async def test_a_call_starts_no_write_after_a_silent_cut(postgres, url, database):
    """The server has freed its lock and another has it, but nothing has told the call so."""
    spec = ResourceGroup(name="rg", location="Central US")
    async with relayed(postgres, "lease=1h") as (far_url, flowing), AzureSimulator() as arm:
        runtime = Runtime(locks=far_url, retry=RetryPolicy(initial_backoff=0.01, max_backoff=0.01))
        async with (
            arm.client(runtime=runtime) as far,
            arm.client(runtime=Runtime(locks=url)) as near,
        ):
            reads_fail = True
            arm.inject(Fault.drop_before(), when=lambda r: reads_fail and of("GET")(r), times=None)
            call = asyncio.create_task(far.ensure(spec))
            await until(lambda: "; holds " in str(runtime.explain()))
            flowing.clear()
            await database.execute(END_SESSIONS)
            reads_fail = False
            await until(lambda: call.done() or "to confirm the locks" in str(runtime.explain()))
            assert arm.writes == []
            assert (await near.ensure(spec)).created
            flowing.set()
            with pytest.raises(LockLost, match="lost the lock on resource group rg"):
                await call
            assert len(arm.writes) == 1


async def test_a_frozen_holder_loses_its_keys_and_is_told_when_it_thaws(postgres, url):
    async with LockRegistry(url) as locks, holder_process(postgres.url("lease=1"), "a") as holder:
        holder.send_signal(signal.SIGSTOP)
        await use(locks, "a", timeout=60)
        holder.send_signal(signal.SIGCONT)
        assert b"lost the lock on 'a'" in await holder.stdout.readline()


async def test_a_frozen_holder_is_still_named(url):
    async with LockRegistry(url) as locks, holder_process(url, "a") as holder:
        holder.send_signal(signal.SIGSTOP)
        waiter = await Holder(locks, "a").waiting()
        await until(lambda: f"(pid {holder.pid})" in explained(locks))
        holder.kill()
        await (await waiter.holding()).leave()


async def keeps(locks, key, *, lasting=0):
    """False after a loss, which a stalled machine may rightly cause. So ask `until` it holds."""
    with suppress(LockLost):
        return await use(locks, key, lasting=lasting)
    return False


async def test_a_live_holder_outlasts_its_lease(postgres):
    async with LockRegistry(postgres.url("lease=0.5")) as locks:
        await until(lambda: keeps(locks, "a", lasting=0.6))


async def test_a_holder_that_is_cut_off_gives_up_before_the_server_does(postgres, url):
    async with (
        relayed(postgres, "lease=0.5") as (far_url, flowing),
        LockRegistry(far_url) as far,
        LockRegistry(url) as near,
    ):
        cut = asyncio.Event()

        async def take_over():
            await cut.wait()
            await use(near, "a")

        rival = asyncio.create_task(take_over())
        with pytest.raises(LockLost, match=r"no exchange with it for 0\.4 s"):  # noqa: PT012
            async with far.hold("a"):
                flowing.clear()
                cut.set()
                await asyncio.shield(rival)
                pytest.fail("both had the key")
        await rival
        flowing.set()


async def test_a_blocked_loop_may_not_write_before_it_has_heard_anything(postgres):
    async with LockRegistry(postgres.url("lease=0.5")) as locks:
        with pytest.raises(LockLost, match="event loop blocked"):  # noqa: PT012
            async with locks.hold("a"):
                time.sleep(0.4)  # noqa: ASYNC251
                verify_locks()
                pytest.fail("a write would have started")
        await until(lambda: keeps(locks, "a"))


@pytest.mark.parametrize("asks_early", [False, True])
async def test_a_loss_that_was_not_reported_is_found_by_asking(postgres, database, asks_early):
    async with relayed(postgres) as (url, flowing), LockRegistry(url) as locks:
        with pytest.raises(LockLost):  # noqa: PT012
            async with locks.hold("a"):
                flowing.clear()
                await database.execute(END_SESSIONS)
                verify_locks()
                flowing.set()
                if asks_early:
                    await confirm_locks()
                    pytest.fail("a write would have started")


async def test_keys_lost_while_waiting_for_others_are_taken_again(url, monkeypatch):
    monkeypatch.setattr("cloudsync.locks.table.MIN_PATIENCE", 600)
    async with LockRegistry(url) as one, LockRegistry(url) as two:
        first = await Holder(one, "b").holding()
        wide = await Holder(two, "a", "b").waiting()
        two._store._session.lose("a test")
        await first.leave()
        await wide.holding()
        with pytest.raises(DeadlineExceeded):
            await use(one, "a", timeout=0)
        await wide.leave()


async def test_while_the_server_is_down_nothing_goes_ahead_and_waiters_outlast_it(postgres, url):
    async with LockRegistry(url) as locks:
        holder = await Holder(locks, "a").holding()
        with postgres.stopped():
            with pytest.raises(LockLost):
                await holder.task
            with pytest.raises(DeadlineExceeded, match="last seen: cannot use the lock store"):
                await use(locks, "b", timeout=0)
            with pytest.raises(ConnectionFailed):
                await LockRegistry(url).__aenter__()
            waiter = await Holder(locks, "b").waiting()
        await (await waiter.holding()).leave()


async def test_a_silent_server_holds_up_neither_a_cancellation_nor_a_close(postgres, monkeypatch):
    monkeypatch.setattr("cloudsync.locks.postgresql.server._CLOSE_WITHIN", 0.05)
    async with relayed(postgres, "lease=1h") as (url, flowing):
        async with LockRegistry(url) as locks:
            flowing.clear()
            cancelled, closed = Holder(locks, "a"), Holder(locks, "b")
            await until(lambda: explained(locks).count("the lock store to answer") == 2)
            cancelled.task.cancel()
            await asyncio.wait([cancelled.task])
        with pytest.raises(LockLost, match="closed"):
            await closed.task
        assert not [task for task in asyncio.all_tasks() if "cloudsync" in task.get_name()]
