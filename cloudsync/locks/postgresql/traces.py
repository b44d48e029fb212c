"""Traces in the table `cloudsync_writes`, a stored format. Advisory locks outlive no session."""

import logging
import secrets
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

import asyncpg

from cloudsync.foundation.pacing import LATE_LANDING
from cloudsync.locks.postgresql.server import Connection
from cloudsync.locks.traces import STALE_AFTER, Traces, rivals_of

_log = logging.getLogger("cloudsync")

# Unlogged, since the locks do not outlive the server either. Anyone who can connect can take those.
_CREATE = """
CREATE UNLOGGED TABLE cloudsync_writes (
    id int8 NOT NULL, owner int8 NOT NULL, added timestamptz NOT NULL DEFAULT now(),
    found timestamptz);
CREATE INDEX ON cloudsync_writes (id);
GRANT SELECT, INSERT, UPDATE, DELETE ON cloudsync_writes TO PUBLIC
"""
_SWEEP = f"""
DELETE FROM cloudsync_writes WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM cloudsync_writes
    WHERE found < now() - interval '{LATE_LANDING} s' OR added < now() - interval '{STALE_AFTER} s'
    FOR UPDATE SKIP LOCKED))
"""
_STORE = """
WITH removed AS (DELETE FROM cloudsync_writes WHERE owner = $1 AND id = ANY($2::int8[]))
INSERT INTO cloudsync_writes (id, owner, found)
SELECT unnest($3::int8[]), $1, NULL UNION ALL SELECT unnest($4::int8[]), 0, now()
"""
# All of an owner's traces count as found together, so that a rerun waits only once.
_FIND = f"""
WITH met AS (
    SELECT id, owner, found FROM cloudsync_writes
    WHERE id = ANY($2::int8[]) AND owner <> $1 AND added > now() - interval '{STALE_AFTER} s'),
stamped AS (
    UPDATE cloudsync_writes SET found = now() WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM cloudsync_writes
        WHERE found IS NULL AND owner IN (SELECT owner FROM met WHERE found IS NULL)
        FOR UPDATE SKIP LOCKED)))
SELECT id, min(extract(epoch FROM now() - coalesce(found, now())))::float8 FROM met GROUP BY id
"""
_MADE_MEANWHILE = (
    asyncpg.DuplicateTableError,
    asyncpg.DuplicateObjectError,
    asyncpg.UniqueViolationError,
)
_NO_TABLE = (
    asyncpg.InsufficientPrivilegeError,
    asyncpg.InvalidSchemaNameError,
    asyncpg.ReadOnlySQLTransactionError,
)

Query = tuple[Any, ...]
"""A prepared statement and its arguments."""


class PostgresTraces(Traces):
    """The store's rounds carry them to the server: see `unstored` and `search_for`."""

    def __init__(self, server_name: str) -> None:
        super().__init__()
        self._server_name = server_name
        self._owner = 1 + secrets.randbits(62)
        self._counts = Counter[int]()
        self._changed: set[int] = set()
        self._abandoned: set[int] = set()
        self._statements: tuple[Any, Any] | None = None
        self._warned = False

    async def prepare(self, connection: Connection) -> None:
        """For each new session."""
        self._statements = None
        try:
            if not await connection.fetchval("SELECT to_regclass('cloudsync_writes') IS NOT NULL"):
                with suppress(*_MADE_MEANWHILE):
                    await connection.execute(_CREATE)
            await connection.execute(_SWEEP)
            store = await connection.prepare(_STORE, name="cloudsync_store")
            find = await connection.prepare(_FIND, name="cloudsync_find")
            await store.fetch(self._owner, [], [], [])  # Only running it checks the privileges.
        except _NO_TABLE as error:
            if not self._warned:
                message = "%s has no table cloudsync_writes, so a crash looks like a release: %s"
                _log.warning(message, self._server_name, str(error).partition("\n")[0])
            self._warned = True
        else:
            self._statements = store, find

    def add(self, ids: Collection[int]) -> None:
        self._counts.update(ids)
        self._changed.update(ids)

    def remove(self, ids: Collection[int]) -> None:
        for id in ids:
            self._counts[id] -= 1
            if not self._counts[id]:
                del self._counts[id]
                self._changed.add(id)

    def abandon(self, ids: Collection[int]) -> None:
        super().abandon(ids)
        self._abandoned.update(ids)

    @property
    def are_stored(self) -> bool:
        return not (self._statements and (self._changed or self._abandoned))

    def unstored(self) -> Query | None:
        """What brings the table up to date. Pass it to `not_stored` if it fails."""
        changed, abandoned = list(self._changed), list(self._abandoned)
        self._changed, self._abandoned = set(), set()
        if not (self._statements and (changed or abandoned)):
            return None
        present = [id for id in changed if id in self._counts]
        return self._statements[0], self._owner, changed, present, abandoned

    def not_stored(self, query: Query) -> None:
        self._changed.update(query[2])
        self._abandoned.update(query[4])

    def search_for(self, held: Iterable[int]) -> Query | None:
        """For keys just granted, so that any rival trace is a dead holder's. See `found`."""
        rivals = [rival for id in held for rival in rivals_of(id)]
        return (self._statements[1], self._owner, rivals) if self._statements and rivals else None

    def found(self, rows: Sequence[tuple[int, float]]) -> None:
        for id, age in rows:
            if age < LATE_LANDING:
                self._expect_landing([id], LATE_LANDING - max(0, age))
