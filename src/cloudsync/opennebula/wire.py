"""oned's XML-RPC. Only the standard library's codec is used, since its transport resends."""

import xmlrpc.client
from typing import Any
from xml.parsers.expat import ExpatError

from lxml import etree

from cloudsync.core.errors import OperationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.retry import retrying
from cloudsync.core.session import Session
from cloudsync.core.transport import Garbled, Reply, Request
from cloudsync.opennebula.classifier import classify
from cloudsync.opennebula.documents import Document


class Wire:
    def __init__(self, session: Session, credential: str) -> None:
        self._session = session
        self._credential = credential

    async def send(self, op: Operation, method: str, *params: Any) -> Any:
        """One attempt. Reads give a `Document`, and writes an id."""
        reads = ".info" in method
        request = Request(
            what=method,
            method="POST",
            url=self._session.url,
            headers={"Content-Type": "text/xml"},
            body=xmlrpc.client.dumps((self._credential, *params), method).encode(),
            writes=not reads,
        )
        return await self._session.transport.send(op, request, lambda r: _decode(r, reads))

    async def read(self, op: Operation, method: str, *params: object) -> Document | None:
        async def attempt() -> Document | None:
            try:
                document: Document = await self.send(op, method, *params)
            except Failure as failure:
                if failure.verdict is Verdict.ABSENT:
                    return None
                raise
            return document

        return await retrying(op, attempt)

    async def pool(self, op: Operation, method: str, *params: object) -> dict[str, list[Document]]:
        """A pool's members by name, from one listing for all who ask at about the same time."""

        async def attempt(shared: Operation) -> dict[str, list[Document]]:
            members: dict[str, list[Document]] = {}
            for member in (await self.send(shared, method, *params)).all("*[ID][NAME]"):
                members.setdefault(member.name, []).append(member)
            return members

        what = f"{method}{list(params)}"
        return await retrying(op, lambda: self._session.shared.join(op, what, attempt, fresh=True))


def _decode(reply: Reply, is_document: bool) -> Any:
    if reply.status != 200:
        raise Garbled
    try:
        answer: Any = xmlrpc.client.loads(reply.body)[0][0]
        succeeded, value, code, *_ = answer
        if not succeeded:
            raise classify(int(code), str(value))
        return Document.parse(str(value)) if is_document else value
    except xmlrpc.client.Fault as fault:
        error = OperationFailed(fault.faultString, code=f"XML-RPC fault {fault.faultCode}")
        raise Failure(Verdict.FATAL, error) from None
    except (
        ExpatError,
        xmlrpc.client.Error,
        etree.XMLSyntaxError,
        LookupError,
        TypeError,
        ValueError,
    ):
        raise Garbled from None
