"""ARM's HTTP and JSON."""

import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import MethodType
from typing import Any, TypeVar
from urllib.parse import quote

from yarl import URL

from cloudsync.adapter.engine import Operation, Session, retrying
from cloudsync.adapter.errors import Failure, Verdict, retry_after, unless_absent
from cloudsync.adapter.wire import Bucket, Garbled, Receipt, Reply, Request, limits, parse_json
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire.classifier import classify
from cloudsync.azure.wire.documents import Body
from cloudsync.azure.wire.limits import Charge, Limits
from cloudsync.azure.wire.login import Credential, Tokens, claims_demanded

T = TypeVar("T")

_ORIGIN = re.compile(r"([a-z]+:)?//[^/?]*", re.IGNORECASE)
_PLAIN_IN_PATH = "/!$&'()*+,;=:@"


@dataclass(frozen=True, slots=True)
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


@dataclass(slots=True)
class _Attempt:
    """One request, from joining the queue to its reply."""

    op: Operation
    tokens: Tokens
    charge: Charge
    path: str
    headers: dict[str, str] = field(repr=False)
    token: str = field(init=False, repr=False)
    receipts: Mapping[Bucket, Receipt] = field(init=False)

    def leave(self) -> None:
        """A request can queue for longer than a token lasts, so it gets one only now."""
        self.token, self.receipts = self.tokens.latest, self.charge.receipts()
        self.headers["Authorization"] = f"Bearer {self.token}"

    def answer(self, reply: Reply) -> Answer:
        self.charge.learn(reply.headers, self.receipts)
        try:
            return _decode(reply)
        except Failure as failure:
            if failure.verdict is Verdict.LOG_IN:
                self.tokens.rejected(self.op, self.token, claims_demanded(reply.headers))
            if failure.error.code == "SubscriptionNotFound" and self._is_about_another(failure):
                raise Failure(Verdict.ABSENT, failure.error) from None
            raise

    def _is_about_another(self, failure: Failure) -> bool:
        """Service Bus has subscriptions too, and uses ARM's code for one that is absent."""
        azures, _, below = self.path.lower().removeprefix("/subscriptions/").partition("/")
        is_azures = f"subscription '{azures}'" in failure.error.message.lower()
        return "/subscriptions/" in below and not is_azures

    def body(self, reply: Reply) -> Body | None:
        answer = unless_absent(self.answer, reply)
        if answer and not answer.body:
            raise Garbled
        return answer.body if answer else None


class Wire:
    """Its requests return the transport's own awaitable, as thousands of them may be waiting."""

    def __init__(self, session: Session, credential: Credential) -> None:
        self._session = session
        self._origin = str(session.url.origin())
        self._tokens = Tokens(session, credential)
        self._limits = Limits()

    def url_of(self, id: ArmId, below: str = "", *, api_version: str | None = None) -> URL:
        return self.url_at(f"{id}/{below}" if below else str(id), api_version or id.api_version)

    def url_at(self, path: str, api_version: str | None) -> URL:
        return _url(self._origin, path, api_version or "")

    def follow(self, link: str) -> URL:
        """A link from a reply, on our own endpoint: the token goes to no other.

        Its escapes stay as they are, for some links are signed. Some come with bare spaces and `#`.
        """
        tail = link[origin.end() :] if (origin := _ORIGIN.match(link)) else link
        tail = quote(tail.lstrip("/"), f"{_PLAIN_IN_PATH}?%", errors="replace")
        return URL(f"{self._origin}/{tail}", encoded=True)

    def send(
        self,
        op: Operation,
        method: str,
        url: URL,
        *,
        body: Any = None,
        headers: Mapping[str, str] | None = None,
    ) -> Awaitable[Answer]:
        """One attempt."""
        return self._attempt(op, method, url, body, headers or {}, _Attempt.answer)

    def read_once(self, op: Operation, url: URL) -> Awaitable[Body | None]:
        """What is at `url`, or `None` if it, its parent or its group does not exist."""
        return self._attempt(op, "GET", url, None, {}, _Attempt.body)

    def read(self, op: Operation, url: URL) -> Awaitable[Body | None]:
        return retrying(op, partial(self.read_once, op, url))

    async def pages(
        self, op: Operation, url: URL | None, on_page: Callable[[], None] | None = None
    ) -> AsyncIterator[Body]:
        """Every member of a collection. A page can be empty and still have a successor."""
        for _ in range(limits.PAGES):
            if not (url and (page := await self.read(op, url))):
                return
            if on_page:
                on_page()
            for member in page.get("value") or ():
                yield member
            url = self.after(page)
        raise limits.too_many_pages()

    def after(self, page: Body) -> URL | None:
        return self.follow(page["nextLink"]) if page.get("nextLink") else None

    def _attempt(
        self,
        op: Operation,
        method: str,
        url: URL,
        body: Any,
        headers: Mapping[str, str],
        decode: Callable[[_Attempt, Reply], T],
    ) -> Awaitable[T]:
        headers = {"Accept": "application/json", "Content-Type": "application/json", **headers}
        charge = self._limits.charge(method, url.path)
        attempt = _Attempt(op, self._tokens, charge, url.path, headers)
        request = Request(
            what=f"{method} {url.path.rpartition('/providers/')[2]}",
            method=method,
            url=url,
            headers=headers,
            body=None if body is None else json.dumps(body).encode(),
            writes=method != "GET",
            budgets=attempt.charge.budgets,
            when_sent=attempt.leave,
        )
        send = self._session.transport.send if self._tokens.serves(op) else self._log_in_and_send
        return send(op, request, MethodType(decode, attempt))

    async def _log_in_and_send(
        self, op: Operation, request: Request, decode: Callable[[Reply], T]
    ) -> T:
        await self._tokens.renew(op)
        return await self._session.transport.send(op, request, decode)


@lru_cache(maxsize=128)  # A write is between two reads of the same URL.
def _url(origin: str, path: str, api_version: str) -> URL:
    tail = f"{quote(path, _PLAIN_IN_PATH)}?api-version={quote(api_version)}"
    return URL(origin + tail, encoded=True)


def _decode(reply: Reply) -> Answer:
    try:
        answer = Answer(reply.status, reply.headers, parse_json(reply.body.strip() or b"null"))
    except ValueError:
        # An action may answer with text or XML. A proxy's page lacks ARM's headers.
        answer = Answer(reply.status, reply.headers, reply.body.decode(errors="replace"))
        if not answer.request_id or "json" in reply.headers.get("Content-Type", ""):
            raise Garbled from None
    if 200 <= reply.status < 300:
        return answer
    error = answer.body.get("error", answer.body)
    if isinstance(error, dict):  # App Service's begin with capitals.
        error = {key.lower(): value for key, value in error.items()}
    # SQL and Synapse can answer 404 with no code, and others 405. The request's id shows that it
    # is no proxy's.
    has_code = isinstance(error, dict) and error.get("code")
    if not (has_code or (reply.status in (404, 405) and answer.request_id)):
        raise Garbled
    raise classify(
        reply.status,
        error,
        request_id=answer.request_id,
        hinted=retry_after(reply.headers) is not None,
        challenged=reply.status == 401 and claims_demanded(reply.headers) is not None,
    )
