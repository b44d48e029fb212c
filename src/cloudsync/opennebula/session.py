"""An open OpenNebula client."""

from cloudsync.core.endpoint import Endpoint
from cloudsync.core.errors import InvalidSpec, NotFound
from cloudsync.core.operation import Operation
from cloudsync.core.retry import retrying
from cloudsync.core.runtime import Runtime
from cloudsync.core.session import Session
from cloudsync.core.text import listing
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import Kind
from cloudsync.opennebula.watcher import Watcher
from cloudsync.opennebula.wire import Wire

_CONNECTIONS = 6  # oned has 15 slots by default, for all of its clients together.


class OpenNebulaSession(Session):
    def __init__(self, runtime: Runtime, endpoint: Endpoint, username: str, password: str) -> None:
        api = "OpenNebula's XML-RPC API"
        super().__init__(runtime, endpoint, api=api, connections=_CONNECTIONS, secrets=[password])
        self.wire = Wire(self, f"{username}:{password}")
        self.watcher = Watcher(self, self.wire)
        self._user_id: int | None = None

    async def user_id(self, op: Operation) -> int:
        async def attempt(shared: Operation) -> Document:
            user: Document = await self.wire.send(shared, "one.user.info", -1)
            return user

        if self._user_id is None:
            self._user_id = (
                await retrying(op, lambda: self.shared.join(op, "a login", attempt))
            ).id
        return self._user_id

    async def find(self, op: Operation, kind: Kind, key: int | str, *, whose: int) -> Document:
        """The one object with this id or name."""
        if isinstance(key, int):
            found = await self.wire.read(op, kind.method("info"), key)
            matches = [found] if found else []
        else:
            matches = (await self.wire.pool(op, *kind.listing(whose))).get(key, [])
        if not matches:
            raise NotFound(f"{kind.label} {key!r} does not exist, or this user cannot see it")
        if len(matches) > 1:
            raise ambiguous(kind, matches)
        return matches[0]


def ambiguous(kind: Kind, matches: list[Document]) -> InvalidSpec:
    candidates = listing(f"{match.id} (owner {match.text('UNAME')})" for match in matches)
    return InvalidSpec(
        f"several {kind.label}s are named {matches[0].name!r}: {candidates}. Use an id"
    )
