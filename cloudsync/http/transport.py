"""One HTTP attempt, with an honest account of whether it was sent. Nothing here retries."""

import asyncio
import logging
import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import aiohttp
from yarl import URL

from cloudsync.foundation import limits
from cloudsync.foundation.errors import (
    AuthenticationFailed,
    CloudsyncError,
    ConnectionFailed,
    Reason,
    rewrite_texts,
)
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.pacing import RetryPolicy
from cloudsync.foundation.progress import now
from cloudsync.foundation.text import MASK, printable
from cloudsync.http.budgets import Budget
from cloudsync.http.endpoint import Endpoint, proxy_login
from cloudsync.http.failures import Failure, Verdict, retry_after
from cloudsync.http.first_contact import FirstContact
from cloudsync.http.sender import Sender
from cloudsync.http.sources import Content
from cloudsync.http.uploads import Upload, Vouched

T = TypeVar("T")

_CREDENTIAL = re.compile(r"authorization|cookie|session|token|secret|key", re.IGNORECASE)
_CREDENTIAL_WORD = re.compile(r'[^\s",;=]{8,}+(?!=")')
"""Without a scheme, such as `Bearer`, and without a cookie's name."""

_KEPT_FOR_SHORT_REQUESTS = 2
"""The connections that uploads and other long writes leave free."""

_log = logging.getLogger("cloudsync.http")


@dataclass(kw_only=True, slots=True)
class Request:
    what: str
    """What to call it in logs and explanations."""
    method: str
    url: URL
    headers: Mapping[str, str] = field(repr=False)
    body: bytes | Upload | None = field(default=None, repr=False)
    writes: bool = False
    long_poll: float = 0
    """How long the server may hold it open. Unless it `writes`, it has a connection of its own."""
    budgets: Sequence[Budget] = ()
    """The server's limits that it counts against. All requests name them in one order."""
    when_sent: Callable[[], object] | None = None
    thumbprint: str | None = None
    """For a URL on another server, that of its certificate, as our own server gave it."""

    def without_credentials(self, message: str) -> str:
        """Tokens and cookies come and go, so only a request knows which its refusal can quote."""
        message = limits.shortened(message)
        for name, value in self.headers.items():
            for word in _CREDENTIAL_WORD.findall(value) if _CREDENTIAL.search(name) else ():
                message = message.replace(word, MASK)
        return message


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)

    @property
    def cookies(self) -> dict[str, str]:
        """The `name=value` pairs that it sets, by name and exactly as they were sent."""
        lines = (value for name, value in self.headers.items() if name.lower() == "set-cookie")
        return {line.partition("=")[0]: line.partition(";")[0] for line in lines}


class Garbled(Exception):
    """A decoder's word that the reply is not in its protocol, as with a proxy's HTML page."""


class _Dropped(Exception):
    """A dropped connection, in a form that aiohttp will not answer by resending the request."""


async def _never_resend(
    request: aiohttp.ClientRequest, handler: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    try:
        return await handler(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
        raise _Dropped from None


async def _read_within_limit(response: aiohttp.ClientResponse) -> bytes | None:
    """Counted as it arrives, because a length can be left out, and a body can be compressed."""
    if (response.content_length or 0) > limits.REPLY_BYTES:
        return None
    chunks, size = [], 0
    while chunk := await response.content.readany():
        if (size := size + len(chunk)) > limits.REPLY_BYTES:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


class Transport:
    """A client's connection pool, and the pause that a throttle imposes on all who use it."""

    def __init__(
        self, endpoint: Endpoint, policy: RetryPolicy, *, api: str, connections: int
    ) -> None:
        self._endpoint = endpoint
        self._policy = policy
        self._api = api
        self._server = str(endpoint.url.origin())
        if endpoint.proxy:
            self._server += f" through the proxy {endpoint.proxy.origin()}"
        self._proxy_login = proxy_login(endpoint.proxy)
        # Our own limit in place of the pool's, so that time in the queue is not request time.
        self._slots = asyncio.Semaphore(connections)
        self._lasting_writes = asyncio.Semaphore(max(1, connections - _KEPT_FOR_SHORT_REQUESTS))
        self._contact = FirstContact(policy.first_contact_timeout)
        self._throttle: tuple[float, CloudsyncError] | None = None
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=endpoint.tls),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "cloudsync"},
            middlewares=(_never_resend,),
        )

    async def close(self) -> None:
        await self._http.close()

    def send(
        self, op: Sender, request: Request, decode: Callable[[Reply], T]
    ) -> Coroutine[Any, Any, T]:
        """Raise `Failure` unless `decode`, which raises the cloud's own failures, is content."""
        if isinstance(request.body, Upload) or (request.long_poll and request.writes):
            return self._send_lasting(op, request, decode)
        return self._send(
            op, request, decode, asyncio.Semaphore() if request.long_poll else self._slots
        )

    async def _send_lasting(self, op: Sender, request: Request, decode: Callable[[Reply], T]) -> T:
        with op.waiting("reply", f"a free connection for {request.what}"):
            await self._lasting_writes.acquire()
        try:
            return await self._send(op, request, decode, self._slots)
        finally:
            self._lasting_writes.release()

    async def _send(
        self, op: Sender, request: Request, decode: Callable[[Reply], T], slot: asyncio.Semaphore
    ) -> T:
        await self._take_turn(op, request, slot)
        try:
            limit = min(self._contact.allowance(op), self._policy.request_timeout)
            if request.writes:
                op.about_to_write()
            for budget in request.budgets:
                budget.spend()
            if request.when_sent:
                request.when_sent()
            with op.waiting("reply", f"the reply to {request.what}"):
                reply = await self._exchange(request, limit + request.long_poll)
        finally:
            slot.release()
        try:
            if isinstance(reply, Failure):
                raise reply
            return self._decoded(op, request, reply, decode)
        finally:
            del reply  # Its traceback has this frame, and that cycle would outlive the call.

    def _decoded(
        self, op: Sender, request: Request, reply: Reply, decode: Callable[[Reply], T]
    ) -> T:
        if _log.isEnabledFor(logging.DEBUG):
            _log.debug("%s", printable(f"{op.name}: {request.what}: HTTP {reply.status}"))
        try:
            decoded = decode(reply)
        except Garbled:
            failure = self._foreign_reply(reply)
        except Failure as refusal:
            failure, self._contact.answered = refusal, True
            rewrite_texts(failure.error, request.without_credentials)
            if request.writes and failure.verdict is Verdict.UNKNOWN and failure.patience == 0:
                failure.patience = None  # The reply is no use, so only a look can settle it.
        else:
            self._contact.answered = True
            if request.writes:
                op.write_accepted()
            return decoded
        failure.retry_after = retry_after(reply.headers) or failure.retry_after
        if failure.verdict is Verdict.THROTTLED:
            until = now() + (failure.retry_after or self._policy.initial_backoff)
            if not self._throttle or until > self._throttle[0]:
                self._throttle = until, op.censored(failure.error)
        try:
            raise failure
        finally:
            del failure  # As in `_send`.

    async def upload(
        self,
        op: Sender,
        request: Request,
        content: Content,
        decode: Callable[[Reply], T],
        note_sent: Callable[[int], object] = int,
    ) -> T:
        """As `send`, with `content` as the body. Unlike other writes, it ends if the caller leaves.

        After any failure the server may have a part of it, which is for the step to remove.
        """
        body = Upload(op, content, self._policy.request_timeout, note_sent)
        send = partial(self.send, op, replace(request, body=body), decode)
        return await body.watch(send, f"{request.what} at {self._server_of(request)}")

    async def _take_turn(self, op: Sender, request: Request, slot: asyncio.Semaphore) -> None:
        """Return with `slot` acquired, no throttle in force, and room under every budget."""
        while True:
            while self._throttle and (pause := self._throttled_for()):
                refusal = self._throttle[1]
                op.accept_pause(pause, refusal)
                with op.waiting("throttle", "a throttle to lift", last_seen=str(refusal)):
                    await asyncio.sleep(pause)
            turns = 0
            try:
                while turns < len(request.budgets):
                    await request.budgets[turns].take_turn(op)
                    turns += 1
                if slot.locked():
                    with op.waiting("reply", f"a free connection for {request.what}"):
                        await slot.acquire()
                else:
                    await slot.acquire()
            finally:
                for budget in reversed(request.budgets[:turns]):
                    budget.end_turn()
            if not self._throttled_for():
                return
            slot.release()

    def _throttled_for(self) -> float:
        return max(0, round(self._throttle[0] - now(), 6)) if self._throttle else 0

    async def _exchange(self, request: Request, limit: float) -> Reply | Failure:
        """Failures are returned, not chained: aiohttp's errors carry the request's headers."""
        connect = min(limit / 2, self._policy.first_contact_timeout)
        total = None if isinstance(request.body, Upload) else limit
        timeout = aiohttp.ClientTimeout(total=total, connect=connect, ceil_threshold=limit + 1)
        proxy, login = self._endpoint.proxy, self._proxy_login
        tunnelled = request.url.scheme == "https"
        try:
            async with self._http.request(
                request.method,
                request.url,
                headers={**request.headers, **({} if tunnelled else login)},
                data=request.body,
                proxy=proxy and proxy.origin(),
                proxy_headers=dict(login) if tunnelled else None,
                ssl=Vouched(request.thumbprint) if request.thumbprint else True,
                timeout=timeout,
                allow_redirects=False,
            ) as response:
                if response.status == 407:
                    return self._denied(407, "the proxy")
                if (body := await _read_within_limit(response)) is None:
                    return self._too_large(request)
                return Reply(response.status, response.headers, body)
        except (aiohttp.ClientError, OSError, _Dropped) as error:
            if isinstance(error, aiohttp.ClientHttpProxyError) and error.status == 407:
                return self._denied(407, "the proxy")
            return self._no_reply(error, request, limit)

    def _no_reply(self, error: Exception, request: Request, limit: float) -> Failure:
        verdict, cause = Verdict.RETRY, "could not connect in time"
        match error:
            case aiohttp.ClientConnectorCertificateError():
                reason = getattr(error.certificate_error, "verify_message", "verification failed")
                return self._untrusted(request, f"{reason}. Pass its authority as ca_file=")
            case aiohttp.ServerFingerprintMismatch():
                return self._untrusted(request, f"its thumbprint is {error.got.hex(':').upper()}")
            case aiohttp.ClientHttpProxyError():
                cause = f"the proxy answered HTTP {error.status}"
            case aiohttp.ClientConnectorError():
                cause = f"could not connect ({error.os_error.strerror or 'no reason given'})"
            case aiohttp.ConnectionTimeoutError():
                pass
            case TimeoutError():
                verdict, cause = Verdict.UNKNOWN, f"no reply within {format_seconds(limit)}"
            case aiohttp.ClientPayloadError():
                verdict, cause = Verdict.UNKNOWN, "the reply was cut off"
                self._contact.answered = True
            case _:
                verdict, cause = Verdict.UNKNOWN, "the connection dropped"
        message = f"{request.what} at {self._server_of(request)}: {cause}"
        return self._contact.failure(verdict, ConnectionFailed(message))

    def _too_large(self, request: Request) -> Failure:
        size = f"{limits.REPLY_BYTES // 2**20} MiB"
        error = ConnectionFailed(f"{request.what} at {self._server}: the reply is over {size}")
        return Failure(Verdict.UNKNOWN if request.writes else Verdict.FATAL, error)

    def _server_of(self, request: Request) -> str:
        return self._server.replace(str(self._endpoint.url.origin()), str(request.url.origin()), 1)

    def _untrusted(self, request: Request, reason: str) -> Failure:
        message = f"the certificate of {self._server_of(request)} is not trusted: {reason}"
        return Failure(Verdict.FATAL, ConnectionFailed(message, reason=Reason.UNTRUSTED))

    def _denied(self, status: int, who: str) -> Failure:
        message = f"{self._server}: {who} refused the credentials"
        return Failure(Verdict.FATAL, AuthenticationFailed(message, status=status))

    def _foreign_reply(self, reply: Reply) -> Failure:
        """Judge by HTTP alone a reply that did not come from the API itself."""
        status = reply.status
        if status in (401, 403):
            return self._denied(status, "the server, or a front end before it,")
        error = ConnectionFailed(
            f"the reply from {self._server} is not from {self._api}", status=status
        )
        if status in (408, 429) or status >= 500:
            error = ConnectionFailed(f"{self._server} cannot serve the request", status=status)
            # Without TLS a proxy answers in its own name, even for a host that does not exist.
            if not (self._endpoint.proxy and self._endpoint.url.scheme == "http"):
                self._contact.answered = True
        elif status >= 300:
            return Failure(Verdict.FATAL, error)
        return self._contact.failure(Verdict.THROTTLED if status == 429 else Verdict.UNKNOWN, error)
