"""An open OpenNebula client."""

import re

from cloudsync.adapter.engine import (
    Admission,
    Lock,
    Operation,
    Runtime,
    Session,
    nameless_cloud_lock,
    retrying,
)
from cloudsync.adapter.errors import InvalidSpec, missing
from cloudsync.adapter.wire import Endpoint, listing
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import ADMINS_GROUP, USER, VISIBLE, VM, ObjectType
from cloudsync.opennebula.wire.passwords import Passwords
from cloudsync.opennebula.wire.protocol import Wire
from cloudsync.opennebula.wire.reading import VmReads
from cloudsync.opennebula.wire.watcher import Watcher

_CONNECTIONS = 6  # All clients share oned's MAX_CONN, by default 15 (OpenNebulaTemplate.cc).
# With some hundred VMs pending, oned and the stock scheduler block on each other's pipes until they
# are restarted, and nobody's VMs are placed any more (seen on 7.4.0 with 200).
_MOST_PENDING = 50
_WAVE = 40


class OpenNebulaSession(Session):
    def __init__(self, runtime: Runtime, endpoint: Endpoint, username: str, password: str) -> None:
        api = "OpenNebula's XML-RPC API"
        super().__init__(runtime, endpoint, api=api, connections=_CONNECTIONS, secrets=[password])
        self.wire = Wire(self, f"{username}:{password}")
        self.vms = VmReads(self.wire)
        self.admission = Admission(
            "the scheduler to place earlier VMs",
            f"this client lets {_MOST_PENDING} VMs be pending at once",
            most=_MOST_PENDING,
            next_wave_at=_MOST_PENDING - _WAVE,
            wave=_WAVE,
        )
        self.watcher = Watcher(self, self.wire, self.vms, self.admission)
        self.passwords = Passwords(self, self.wire)
        self._user: Document | None = None
        self._version: str | None = None

    async def user(self, op: Operation) -> Document:
        """Whoever is logged in."""

        async def attempt(shared: Operation) -> Document:
            return await self.wire.document(shared, "one.user.info", -1)

        if self._user is None:
            self._user = await retrying(op, lambda: self.shared.join(op, "a login", attempt))
        return self._user

    async def version(self, op: Operation) -> str:
        """oned's, such as `7.4.0`."""

        async def attempt(shared: Operation, keys: object) -> str:
            return self._version or str(await self.wire.send(shared, "one.system.version"))

        if self._version is None:
            self._version = await self.wire.rounds.ask(op, "oned's version", None, attempt)
        return self._version

    async def is_admin(self, op: Operation) -> bool:
        return ADMINS_GROUP in (await self.user(op)).numbers("GROUPS/ID")

    async def user_id(self, op: Operation, key: int | str | None = None) -> int:
        """The id of the user with this id or name, or else our own."""
        if isinstance(key, int):
            return key
        me = await self.user(op)
        return me.id if key is None or key == me.name else (await self.find(op, USER, key)).id

    async def read(self, op: Operation, kind: ObjectType, id: int) -> Document | None:
        if kind is VM:
            return await self.vms.by_id(op, id)
        return await self.wire.shared_read(op, kind.method("info"), id)

    async def every(self, op: Operation, kind: ObjectType) -> list[Document]:
        """All that we may see, oldest first, from a listing that calls share."""
        pool = await self.wire.pool(op, *kind.listing(VISIBLE))
        return sorted((each for named in pool.values() for each in named), key=lambda x: x.id)

    async def sole(
        self, op: Operation, kind: ObjectType, key: int | str, *, decrypted: bool = False
    ) -> Document | None:
        """For a kind whose names are unique in the zone. A listing leaves out some of each."""
        if isinstance(key, str):
            if not (named := (await self.wire.pool(op, *kind.listing(VISIBLE))).get(key)):
                return None
            key = named[0].id
        return await self.wire.shared_read(op, kind.method("info"), key, *[True] * decrypted)

    async def name_of(self, op: Operation, kind: ObjectType, id: int) -> int | str:
        """For a plan. What has gone, or is out of our sight, keeps its id."""
        pool = await self.wire.pool(op, *kind.listing(VISIBLE, id, id))
        return next((name for name, named in pool.items() for x in named if x.id == id), id)

    async def find(
        self, op: Operation, kind: ObjectType, key: int | str, *, whose: int = VISIBLE
    ) -> Document:
        """The one object with this id or name."""
        if isinstance(key, int):
            found = await self.read(op, kind, key)
            matches = [found] if found else []
        else:
            matches = (await self.wire.pool(op, *kind.listing(whose))).get(key, [])
        if not matches:
            raise missing(
                f"{kind.label} {key!r} does not exist, or this user cannot see it", name=key
            )
        if len(matches) > 1:
            raise ambiguous(kind, matches)
        return matches[0]

    def lock_on(self, kind: ObjectType, owner: int, name: str) -> Lock:
        return self._lock(f"{kind.prefix}/{owner}/{name}", f"{kind.label} {name}")

    def lock_on_sole(self, kind: ObjectType, name: str, *, exclusive: bool = True) -> Lock:
        """For a kind whose names are unique in the zone."""
        return self._lock(f"{kind.prefix}/{name}", f"{kind.label} {name}", exclusive=exclusive)

    def _lock(self, path: str, label: str, *, exclusive: bool = True) -> Lock:
        address = f"{self.url.host}:{self.url.port}"
        return nameless_cloud_lock("opennebula", address, path, label, exclusive=exclusive)


def ambiguous(kind: ObjectType, matches: list[Document]) -> InvalidSpec:
    newest_first = sorted(matches, key=lambda match: -match.id)
    candidates = listing(f"{match.id} (owner {match.text('UNAME')})" for match in newest_first)
    return InvalidSpec(
        f"several {kind.label}s are named {matches[0].name!r}: {candidates}. Use an id"
    )


def is_older(version: str, release: str) -> bool:
    """A version with no number in it counts as new."""
    return () < _numbers(version) < _numbers(release)


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version[:30])))
