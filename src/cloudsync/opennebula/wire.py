"""oned's XML-RPC. Only the standard library's codec is used, since its transport resends."""

import re
import xmlrpc.client
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from xml.parsers.expat import ExpatError

from lxml import etree

from cloudsync.core import limits, safe_xml
from cloudsync.core.errors import OperationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.retry import retrying
from cloudsync.core.session import Session
from cloudsync.core.transport import Garbled, Reply, Request
from cloudsync.opennebula.classifier import classify
from cloudsync.opennebula.documents import Document

T = TypeVar("T")

_READ = re.compile(
    r"one\.(\w+\.(info\w*|monitoring|accounting|showback)|system\.(version|config)|zone\.raftstatus)"
)


def is_read(method: str) -> bool:
    return _READ.fullmatch(method) is not None


class Wire:
    def __init__(self, session: Session, credential: str) -> None:
        self._session = session
        self._credential = credential

    async def send(self, op: Operation, method: str, *params: Any) -> Any:
        """One attempt. Reads give a `Document`, and writes an id."""
        return await self._send(op, method, params, parse=is_read(method))

    async def send_raw(self, op: Operation, method: str, *params: Any) -> Any:
        """One attempt, which gives the value as oned sent it."""
        return await self._send(op, method, params, parse=False)

    async def _send(self, op: Operation, method: str, params: Sequence[Any], *, parse: bool) -> Any:
        request = Request(
            what=method,
            method="POST",
            url=self._session.url,
            headers={"Content-Type": "text/xml"},
            body=xmlrpc.client.dumps((self._credential, *params), method).encode(),
            writes=not is_read(method),
        )
        return await self._session.transport.send(op, request, lambda r: _decode(r, parse))

    async def try_read(self, op: Operation, method: str, *params: object) -> Document | None:
        """One attempt, which gives `None` for an object that does not exist."""
        try:
            document: Document = await self.send(op, method, *params)
        except Failure as failure:
            if failure.verdict is Verdict.ABSENT:
                return None
            raise
        return document

    async def read(self, op: Operation, method: str, *params: object) -> Document | None:
        return await retrying(op, partial(self.try_read, op, method, *params))

    async def shared_read(self, op: Operation, method: str, *params: object) -> Document | None:
        """As `read`, with one request for all who ask at about the same time."""
        return await self._shared(op, method, params, lambda document: document)

    async def pool(self, op: Operation, method: str, *params: object) -> dict[str, list[Document]]:
        """A pool's members by name, from one listing for all who ask at about the same time."""
        return await self._shared(op, method, params, _by_name)

    async def _shared(
        self,
        op: Operation,
        method: str,
        params: Sequence[object],
        digest: Callable[[Document | None], T],
    ) -> T:
        async def attempt(shared: Operation) -> T:
            return digest(await self.try_read(shared, method, *params))

        what = f"{method}{list(params)}"
        return await retrying(op, lambda: self._session.shared.join(op, what, attempt, fresh=True))


def _by_name(pool: Document | None) -> dict[str, list[Document]]:
    members: dict[str, list[Document]] = {}
    for member in pool.members().values() if pool else ():
        members.setdefault(member.name, []).append(member)
    return members


def _document_in(response: etree._Element) -> str | None:
    """A shortcut for a success: the standard decoder makes a call for each `&lt;` in a pool."""
    values = response.findall("params/param/value/array/data/value")
    succeeded = len(values) > 1 and values[0].findtext("boolean") == "1"
    return values[1].findtext("string") if succeeded else None


def _decode(reply: Reply, is_document: bool) -> Any:
    if reply.status != 200:
        raise Garbled
    response = safe_xml.parse(reply.body)
    try:
        if is_document and (text := _document_in(response)):
            return Document.parse(text)
        answer: Any = xmlrpc.client.loads(reply.body)[0][0]
        succeeded, value, code, *_ = answer
        if not isinstance(answer, list) or succeeded not in (True, False):
            raise Garbled
        if not succeeded:
            raise classify(int(code), str(value))
        return Document.parse(str(value)) if is_document else value
    except xmlrpc.client.Fault as fault:
        code = limits.shortened(f"XML-RPC fault {fault.faultCode}")
        raise Failure(Verdict.FATAL, OperationFailed(str(fault.faultString), code=code)) from None
    except (ExpatError, xmlrpc.client.Error, ArithmeticError, LookupError, TypeError, ValueError):
        raise Garbled from None
