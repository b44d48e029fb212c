"""oned's XML-RPC. Only the standard library's codec is used, since its transport resends."""

import re
import xmlrpc.client
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeVar

from cloudsync.adapter.engine import Operation, Session, retrying
from cloudsync.adapter.errors import unless_absent
from cloudsync.adapter.wire import Reply, Request
from cloudsync.opennebula.wire import replies
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import VISIBLE, ObjectType
from cloudsync.opennebula.wire.rounds import OpenNebulaRounds

T = TypeVar("T")

_READ = re.compile(
    r"one\.(\w+\.(info\w*|monitoring|accounting|showback)|system\.(version|config)|zone\.raftstatus)"
)
_HEADERS = {"Content-Type": "text/xml"}
_document_unless_absent = partial(unless_absent, replies.document_in)


def is_read(method: str) -> bool:
    return _READ.fullmatch(method) is not None


class Wire:
    def __init__(self, session: Session, credential: str) -> None:
        self._session = session
        self._credential = credential
        self.rounds = OpenNebulaRounds(session)

    def send(self, op: Operation, method: str, *params: object) -> Awaitable[Any]:
        """One attempt, which gives the value as oned sent it."""
        return self._send(op, method, params, replies.value_in)

    async def document(self, op: Operation, method: str, *params: object) -> Document:
        """One attempt at a read."""
        return await replies.whole(await self._send(op, method, params, replies.document_in))

    async def each_vm(
        self, op: Operation, visit: Callable[[Document], object], method: str, *params: object
    ) -> None:
        """One attempt at a pool of VMs. If it fails, some may have been visited already."""
        await replies.each_vm(await self._send(op, method, params, replies.document_in), visit)

    async def read_once(self, op: Operation, method: str, *params: object) -> Document | None:
        """One attempt, which gives `None` for an object that does not exist."""
        found = await self._send(op, method, params, _document_unless_absent)
        return None if found is None else await replies.whole(found)

    def read(self, op: Operation, method: str, *params: object) -> Awaitable[Document | None]:
        return retrying(op, partial(self.read_once, op, method, *params))

    async def members(
        self, op: Operation, kind: ObjectType, ids: Collection[int] = (-1,), whose: int = VISIBLE
    ) -> dict[int, Document]:
        """A pool's from the lowest to the highest of these ids. It omits what we may not see."""
        pool = await self.read(op, *kind.listing(whose, min(ids), max(ids)))
        return pool.members() if pool else {}

    def shared_read(
        self, op: Operation, method: str, *params: object
    ) -> Awaitable[Document | None]:
        """As `read`, with one request for all who ask at about the same time."""
        return self._shared(op, method, params, lambda document: document)

    def pool(
        self, op: Operation, method: str, *params: object
    ) -> Awaitable[dict[str, list[Document]]]:
        """A pool's members by name, from one listing for all who ask at about the same time."""
        return self._shared(op, method, params, _by_name)

    def _shared(
        self,
        op: Operation,
        method: str,
        params: Sequence[object],
        digest: Callable[[Document | None], T],
    ) -> Awaitable[T]:
        async def attempt(shared: Operation, keys: object) -> T:
            return digest(await self.read_once(shared, method, *params))

        return self.rounds.ask(op, f"{method}{list(params)}", None, attempt)

    def _send(
        self, op: Operation, method: str, params: Sequence[Any], decode: Callable[[Reply], T]
    ) -> Awaitable[T]:
        request = Request(
            what=method,
            method="POST",
            url=self._session.url,
            headers=_HEADERS,
            body=xmlrpc.client.dumps((self._credential, *params), method).encode(),
            writes=not is_read(method),
        )
        return self._session.transport.send(op, request, decode)


def _by_name(pool: Document | None) -> dict[str, list[Document]]:
    members: dict[str, list[Document]] = {}
    for member in pool.members().values() if pool else ():
        members.setdefault(member.name, []).append(member)
    return members
