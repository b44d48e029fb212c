"""ARM's HTTP and JSON."""

import json
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any

from yarl import URL

from cloudsync.azure.classifier import classify
from cloudsync.azure.credentials import Credential
from cloudsync.azure.documents import Body
from cloudsync.azure.ids import ArmId
from cloudsync.azure.limits import Limits
from cloudsync.azure.tokens import Tokens
from cloudsync.core import limits
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.retry import retrying
from cloudsync.core.retry_after import retry_after
from cloudsync.core.session import Session
from cloudsync.core.transport import Garbled, Reply, Request


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    content: Any
    """Its JSON, or `None` if it has none."""

    @property
    def body(self) -> Body:
        return self.content if isinstance(self.content, dict) else {}

    @property
    def request_id(self) -> str | None:
        return self.headers.get("x-ms-request-id") or self.headers.get(
            "x-ms-correlation-request-id"
        )


class Wire:
    def __init__(self, session: Session, credential: Credential) -> None:
        self._session = session
        self._tokens = Tokens(session, credential)
        self._limits = Limits()

    def url_of(self, id: ArmId, below: str = "", *, api_version: str | None = None) -> URL:
        return self.url_at(f"{id}/{below}" if below else str(id), api_version or id.api_version)

    def url_at(self, path: str, api_version: str | None) -> URL:
        return self._session.url.with_path(path).with_query({"api-version": api_version or ""})

    def follow(self, link: str) -> URL:
        """A link from a reply, unchanged but for its host: the token goes only to our endpoint."""
        tail = URL(link, encoded=True).raw_path_qs.lstrip("/")
        return URL(f"{self._session.url.origin()}/{tail}", encoded=True)

    async def send(
        self,
        op: Operation,
        method: str,
        url: URL,
        *,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
        needs_body: bool = False,
    ) -> Answer:
        """One attempt."""
        token = await self._tokens.get(op)
        charge = self._limits.charge(method, url.path)
        request = Request(
            what=f"{method} {url.path.rpartition('/providers/')[2]}",
            method=method,
            url=url,
            headers={
                "Authorization": f"Bearer {token}",
                "Accept": "application/json",
                "Content-Type": "application/json",
                **(headers or {}),
            },
            body=None if body is None else json.dumps(body).encode(),
            writes=method != "GET",
            budgets=charge.budgets,
            when_sent=charge.sent,
        )

        def decode(reply: Reply) -> Answer:
            charge.learn(reply.headers)
            return _decode(reply, needs_body)

        try:
            return await self._session.transport.send(op, request, decode)
        except Failure as failure:
            if failure.verdict is Verdict.LOG_IN:
                self._tokens.rejected(token)
            raise

    async def read_once(self, op: Operation, url: URL) -> Body | None:
        """What is at `url`, or `None` if it, its parent or its group does not exist."""
        try:
            return (await self.send(op, "GET", url, needs_body=True)).body
        except Failure as failure:
            if failure.verdict is Verdict.ABSENT:
                return None
            raise

    async def read(self, op: Operation, url: URL) -> Body | None:
        return await retrying(op, lambda: self.read_once(op, url))

    async def pages(self, op: Operation, url: URL | None) -> AsyncIterator[Body]:
        """Every member of a collection. A page can be empty and still have a successor."""
        for _ in range(limits.PAGES):
            if not (url and (page := await self.read(op, url))):
                return
            for member in page.get("value") or ():
                yield member
            url = self.after(page)
        raise limits.too_many_pages()

    def after(self, page: Body) -> URL | None:
        return self.follow(page["nextLink"]) if page.get("nextLink") else None


def _decode(reply: Reply, needs_body: bool) -> Answer:
    try:
        answer = Answer(
            reply.status, reply.headers, limits.parse_json(reply.body.strip() or b"null")
        )
    except ValueError:
        # An action may answer with text or XML. A proxy's page lacks ARM's headers.
        answer = Answer(reply.status, reply.headers, reply.body.decode(errors="replace"))
        if not answer.request_id or "json" in reply.headers.get("Content-Type", ""):
            raise Garbled from None
    if needs_body and not answer.body:
        raise Garbled
    if 200 <= reply.status < 300:
        return answer
    error = answer.body.get("error", answer.body)
    if isinstance(error, dict):  # App Service's begin with capitals.
        error = {key.lower(): value for key, value in error.items()}
    if not (isinstance(error, dict) and error.get("code")):
        raise Garbled
    hinted = retry_after(reply.headers) is not None
    raise classify(reply.status, error, request_id=answer.request_id, hinted=hinted)
