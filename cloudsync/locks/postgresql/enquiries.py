"""Finding out who holds a key, and telling others who ask. Exclusion never depends on this.

`pg_locks` gives a holder's `application_name`: "cloudsync <id> <pid> <host>". The rest it tells
when asked on the channel `cloudsync_<id>`, so that no table and no privilege is needed. This has a
connection of its own: the server never times out a session that is stuck notifying a frozen client.
"""

import asyncio
import base64
import os
import re
import secrets
import socket
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.explanation import Activity
from cloudsync.foundation.progress import now
from cloudsync.locks.notes import HeldKey, Note, by_digest, decode, encode
from cloudsync.locks.postgresql.server import ANSWER_WITHIN, Connection, Server, hang_up

_SOONEST, _REFRESH, _PING = 0.25, 1.0, 30.0
_RECONNECT = 1.0
_SILENT_AFTER = 3.0
_PIECE = 7000  # A notification carries less than 8,000 bytes.

_APPLICATION = re.compile(r"cloudsync ([0-9a-f]{12}) ([0-9]+) (.*)")
_MESSAGE = re.compile(r"(ask|notes) ([0-9a-f]{12}) ([0-9]+)/([0-9]+) (\S*)")
_HOLDERS = """
SELECT id / 2, mode = 'ExclusiveLock', pid, coalesce(application_name, ''),
    coalesce(extract(epoch FROM clock_timestamp() - backend_start), 0)::float8
FROM (
    SELECT classid::int8 << 32 | objid::int8 AS id, mode, pid FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND granted
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
) AS held LEFT JOIN pg_stat_activity USING (pid)
WHERE id % 2 = 0 AND coalesce(id / 2 = ANY($1::int8[]), application_name LIKE 'cloudsync %')
"""
_NOTIFY = "SELECT pg_notify($1, piece) FROM unnest($2::text[]) AS piece"


class _Peer(NamedTuple):
    id: str | None
    """None if it is not cloudsync."""
    outline: Note
    """What the server knows of it."""


class Enquiries:
    def __init__(self, server: Server, ours: Callable[[set[int] | None], list[Note]]) -> None:
        self._server = server
        self._ours = ours
        self._id = ""
        self._connection: Connection | None = None
        self._turn = asyncio.Lock()
        self._wake = asyncio.Event()
        self._wanted: Counter[int] = Counter()
        self._peers: dict[int, list[_Peer]] = {}
        self._answers: dict[str, dict[int, list[Note]]] = {}
        self._answered = asyncio.Event()
        self._questions: dict[str, set[int] | None] = {}
        self._pieces: list[str] = []

    @property
    def application_name(self) -> str:
        self._id = self._id or secrets.token_hex(6)
        return f"cloudsync {self._id} {os.getpid()} {socket.gethostname()}"[:63]

    async def open(self) -> None:
        self._turn, self._wake, self._answered = asyncio.Lock(), asyncio.Event(), asyncio.Event()
        await self._connect()

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await hang_up(connection)

    @contextmanager
    def about(self, digest: int) -> Iterator[Callable[[], list[Note]]]:
        """Keep track of a key's holders for a while. Gives a function that returns them."""
        self._wanted[digest] += 1
        self._wake.set()
        try:
            yield partial(self._holders_of, digest)
        finally:
            self._wanted[digest] -= 1
            if not self._wanted[digest]:
                del self._wanted[digest]
                self._peers.pop(digest, None)

    def knows(self, digest: int) -> bool:
        return digest in self._peers or not self._connection

    async def everyone(self) -> list[Note]:
        with self._server.translating():
            async with self._turn, asyncio.timeout(ANSWER_WITHIN):
                self._answers.clear()
                peers = await self._ask(None)
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENT_AFTER):
                while any(peer.id not in self._answers for peer in peers):
                    self._answered.clear()
                    await self._answered.wait()
        notes = [peer.outline for peer in peers if peer.id not in self._answers]
        for answer in self._answers.values():
            notes += {id(note): note for each in answer.values() for note in each}.values()
        return notes

    async def run(self) -> None:
        while True:
            try:
                with self._server.translating():
                    if not self._connection:
                        await self._connect()
                    await self._serve()
            except CloudsyncError:
                if self._connection:
                    self._connection.terminate()
                self._connection, self._peers = None, {}
                await asyncio.sleep(_RECONNECT)

    async def _connect(self) -> None:
        connection = await self._server.connect()
        try:
            with self._server.translating():
                async with asyncio.timeout(ANSWER_WITHIN):
                    await connection.execute(
                        "SELECT set_config('idle_session_timeout', '0', false),"
                        " set_config('application_name', $1, false)",
                        self.application_name,
                    )
                    await connection.add_listener(f"cloudsync_{self._id}", self._receive)
        except BaseException:
            connection.terminate()
            raise
        connection.add_termination_listener(lambda _: self._wake.set())
        self._connection = connection

    async def _serve(self) -> None:
        looked = now() - _SOONEST
        while self._connection and not self._connection.is_closed():
            self._wake.clear()
            unknown = any(digest not in self._peers for digest in self._wanted)
            due = looked + (_SOONEST if unknown else _REFRESH if self._wanted else _PING)
            if not self._questions and now() < due:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(due):
                        await self._wake.wait()
                continue
            async with self._turn, asyncio.timeout(ANSWER_WITHIN):
                questions, self._questions = self._questions, {}
                for asker, digests in questions.items():
                    await self._send(asker, "notes", encode(self._ours(digests)))
                if now() >= due:
                    await self._look()
                    looked = now()
        raise ConnectionResetError

    async def _look(self) -> None:
        assert self._connection
        if not (wanted := list(self._wanted)):
            self._answers.clear()
            await self._connection.execute("SELECT 1")
            return
        peers = await self._ask(wanted)
        self._peers = {digest: [] for digest in wanted if digest in self._wanted}
        for peer in peers:
            for key in peer.outline.keys:
                self._peers.get(key.digest, []).append(peer)
        ids = {peer.id for peer in peers}
        self._answers = {id: answer for id, answer in self._answers.items() if id in ids}

    async def _ask(self, digests: list[int] | None) -> list[_Peer]:
        """Ask the holders of these keys, or of all, about themselves."""
        if not self._connection:
            raise ConnectionResetError("the connection was closed")
        rows = await self._connection.fetch(_HOLDERS, digests)
        sessions: dict[int, tuple[str, float, list[HeldKey]]] = {}
        for digest, exclusive, backend, application, seconds in rows:
            key = HeldKey(digest, exclusive, f"advisory lock {2 * digest}")
            sessions.setdefault(backend, (application, seconds, []))[2].append(key)
        peers = [_peer(backend, *facts) for backend, facts in sessions.items()]
        for peer in peers:
            if peer.id:
                asked = [str(key.digest) for key in peer.outline.keys] if digests else []
                await self._send(peer.id, "ask", " ".join(asked).encode())
        return peers

    def _holders_of(self, digest: int) -> list[Note]:
        return [
            note
            for peer in self._peers.get(digest, ())
            for note in self._answers.get(peer.id or "", {}).get(digest) or [peer.outline]
        ]

    async def _send(self, to: str, kind: str, body: bytes) -> None:
        assert self._connection
        text = base64.b64encode(zlib.compress(body, 1)).decode()
        parts = [text[start : start + _PIECE] for start in range(0, len(text), _PIECE)]
        pieces = [f"{kind} {self._id} {n}/{len(parts)} {part}" for n, part in enumerate(parts, 1)]
        await self._connection.execute(_NOTIFY, f"cloudsync_{to}", pieces)

    def _receive(self, connection: Connection, pid: int, channel: str, payload: str) -> None:
        """The pieces of a message are one transaction, so they arrive together and in order."""
        if not (message := _MESSAGE.fullmatch(payload)):
            return
        kind, sender, number, count, part = message.groups()
        if number == "1":
            self._pieces = []
        self._pieces.append(part)
        if number != count:
            return
        with suppress(ValueError, zlib.error):
            body = zlib.decompress(base64.b64decode("".join(self._pieces)))
            if kind == "ask":
                self._questions[sender] = set(map(int, body.split())) or None
                self._wake.set()
            else:
                # Another machine's clock means nothing here.
                self._answers[sender] = by_digest(replace(n, at=now()) for n in decode(body))
                self._answered.set()
        self._pieces = []


def _peer(backend: int, application: str, seconds: float, keys: list[HeldKey]) -> _Peer:
    if ours := _APPLICATION.fullmatch(application):
        name = "a process that has not named its call"
        activity = Activity(name=name, seconds=seconds, host=ours[3], pid=int(ours[2]))
    else:
        activity = Activity(name=f"database session {backend} ({application!r})", seconds=seconds)
    return _Peer(ours[1] if ours else None, Note(activity, tuple(keys), now()))
