"""What the store asks of a server, and which servers it refuses."""

import asyncio
import logging
import traceback

import pytest

from cloudsync import (
    AuthenticationFailed,
    ConnectionFailed,
    DeadlineExceeded,
    InvalidSetting,
    LockLost,
    LockRegistry,
)
from integration.conftest import missing
from integration.postgresql.launcher import PgBouncer, program
from integration.postgresql.relay import relayed
from tests.locks.support import Holder, explained, until, use

pytestmark = pytest.mark.real_time

LOCKS = """
SELECT classid::int8 << 32 | objid::int8, mode FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 1
"""
DEPLOY = 2 * 0x5F8C7EBC642420A  # The first 15 hex digits of `printf caller:deploy | sha256sum`.


async def held(database):
    return {tuple(row) for row in await database.fetch(LOCKS)}


async def test_the_stored_format(url, database):
    async def writer_stands_in_the_turnstile():
        return await held(database) == {(DEPLOY, "ShareLock"), (DEPLOY + 1, "ExclusiveLock")}

    async with LockRegistry(url) as one, LockRegistry(url) as two:
        async with one.hold("deploy"):
            assert await held(database) == {(DEPLOY, "ExclusiveLock")}
        reader = await Holder(one, shared=["deploy"]).holding()
        writer = Holder(two, "deploy")
        await until(writer_stands_in_the_turnstile)
        await reader.leave()
        await (await writer.holding()).leave()
        assert await held(database) == set()


async def test_another_tool_s_advisory_lock_excludes_and_is_named(url, database):
    await database.execute(f"SET application_name = 'psql'; SELECT pg_advisory_lock({DEPLOY})")
    async with LockRegistry(url) as locks:
        waiter = await Holder(locks, "deploy").waiting()
        await until(lambda: f"session {database.get_server_pid()} ('psql')" in explained(locks))
        await database.close()
        await (await waiter.holding()).leave()


async def test_1000_keys_held_and_1000_awaited_use_two_connections_each(url, database):
    async def connections():
        query = "SELECT count(*) FROM pg_stat_activity WHERE datname = 'locks' AND pid <> $1"
        return await database.fetchval(query, database.get_server_pid())

    async def count_is(expected):
        return await connections() == expected

    async def all_wait():
        return len(await held(database)) == 2000

    await until(lambda: count_is(0))
    async with LockRegistry(url) as one, LockRegistry(url) as two:
        holders = [Holder(one, str(n)) for n in range(1000)]
        await until(lambda: all(each.entered.is_set() for each in holders))
        assert len(await held(database)) == 1000
        waiters = asyncio.gather(*(use(two, str(n)) for n in range(1000)))
        await until(all_wait)
        assert await connections() == 4
        await until(lambda: explained(two).count("behind [hold(") == 1000)
        await asyncio.gather(waiters, *(each.leave() for each in holders))
        assert not await held(database)
    await until(lambda: count_is(0))


async def test_a_full_lock_table_fails_only_those_who_ask(url, database):
    async with LockRegistry(url) as locks:
        holder = await Holder(locks, "deploy").holding()
        filling = "SELECT count(pg_try_advisory_lock(1, n)) FROM generate_series(1, 1000000) n"
        with pytest.raises(Exception, match="out of shared memory"):
            await database.execute(filling)
        await database.execute("SELECT pg_advisory_unlock(1, n) FROM generate_series(1, 5) n")
        outcomes = await asyncio.gather(
            *(use(locks, str(n)) for n in range(50)), return_exceptions=True
        )
        assert all(isinstance(each, LockLost) for each in outcomes)
        assert "max_locks_per_transaction" in str(outcomes[0])
        await use(locks, "another")
        await database.execute("SELECT pg_advisory_unlock_all()")
        assert await held(database) == {(DEPLOY, "ExclusiveLock")}
        await holder.leave()


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("@", "x@", AuthenticationFailed, "password authentication failed"),
        ("/locks", "/other", InvalidSetting, 'database "other" does not exist'),
        ("?", "?sslmode=maybe", InvalidSetting, "sslmode"),
        ("?", "?sslmode=require", ConnectionFailed, "SSL"),
        ("?", "?leese=3", InvalidSetting, "leese"),
        ("?", "?statement_timeout=soon", InvalidSetting, "statement_timeout"),
        ("?", "?sslmode=verify-ca&sslrootcert=/no/ca.pem", InvalidSetting, "sslrootcert, '/no/ca"),
    ],
)
async def test_failures_name_their_cause_and_never_the_password(
    postgres, url, old, new, error, message, caplog
):
    caplog.set_level(logging.DEBUG)
    locks = LockRegistry(url.replace(old, new))
    with pytest.raises(error, match=message) as caught:
        await locks.__aenter__()
    shown = [*traceback.format_exception(caught.value), caplog.text, repr(vars(locks))]
    assert postgres.password not in "".join(shown)


async def test_a_server_that_never_answers_fails_the_opening(postgres):
    async with relayed(postgres, "connect_timeout=0.2") as (url, flowing):
        flowing.clear()
        with pytest.raises(ConnectionFailed, match="no answer within 0.2 s"):
            await LockRegistry(url).__aenter__()


async def test_a_standby_is_refused(postgres, url):
    with postgres.stopped():
        (marker := postgres.folder / "data/standby.signal").touch()
    try:
        with pytest.raises(InvalidSetting, match="is a standby"):
            await LockRegistry(url).__aenter__()
    finally:
        with postgres.stopped():
            marker.unlink()


@pytest.mark.parametrize("mode", ["session", "transaction", "statement"])
async def test_a_pooler_is_refused_unless_it_is_declared_and_in_session_mode(postgres, url, mode):
    if not program("pgbouncer"):
        missing("PgBouncer is not installed: apt-get install pgbouncer")
    with PgBouncer(postgres, mode) as pooler:
        with pytest.raises(InvalidSetting, match="behind a connection pooler"):
            await LockRegistry(pooler.url()).__aenter__()
        pooled = LockRegistry(pooler.url("pooler=session"))
        if mode != "session":
            with pytest.raises(InvalidSetting, match="not in session mode"):
                await pooled.__aenter__()
            return
        async with LockRegistry(url) as direct:
            for _ in range(2):  # The second time, on sessions that the pooler has recycled.
                async with pooled:
                    holder = await Holder(pooled, "a").holding()
                    with pytest.raises(DeadlineExceeded):
                        await use(direct, "a", timeout=0)
                with pytest.raises(LockLost, match="closed"):
                    await holder.task
                await use(direct, "a", timeout=60)
