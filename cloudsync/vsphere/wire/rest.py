"""vCenter's REST endpoint, for tags and cluster modules. It has a login of its own."""

import base64
import json
from collections import Counter
from contextlib import suppress
from typing import Any

from cloudsync.adapter.engine import Operation, Rounds, Session
from cloudsync.adapter.errors import (
    AlreadyExists,
    AuthenticationFailed,
    Failure,
    NotFound,
    OperationFailed,
    Verdict,
)
from cloudsync.adapter.wire import Garbled, Reply, Request, limits, parse_json

_SESSION = "com/vmware/cis/session"
_JSON = "application/json"
_FORBIDDEN = 403
_NO_API = (
    "this server has no REST API for tags and cluster modules. It may be a standalone ESXi, or "
    "behind a proxy that passes only /sdk"
)


class Rest:
    def __init__(self, session: Session, rounds: Rounds, username: str, password: str) -> None:
        self._session = session
        self._rounds = rounds
        self._basic = base64.b64encode(f"{username}:{password}".encode()).decode()
        session.secrets.append(self._basic)
        self._token: str | None = None
        self._in_use = Counter[str]()
        self._replaced: set[str] = set()
        """Tokens that may still be live, to be logged out once no request uses them."""

    async def read(self, op: Operation, path: str, method: str = "GET") -> Any:
        """One request for all who ask at about the same time."""
        body: Any = {} if method == "POST" else None
        return await self._rounds.ask(
            op, path, None, lambda shared, _: self.send(shared, method, path, body, writes=False)
        )

    async def send(
        self, op: Operation, method: str, path: str, body: Any = None, *, writes: bool = True
    ) -> Any:
        """One attempt. `path` may end in a query.

        HTTP 403 can mean that the session has ended, so only a new session's is believed.
        """
        await self._end_replaced(op)
        if token := self._token:
            try:
                return await self._send_as(token, op, method, path, body, writes)
            except Failure as failure:
                if failure.error.status != _FORBIDDEN:
                    raise
            if token == self._token:
                self._token = None
                self._replaced.add(token)
            await self._end_replaced(op)
        token = self._token or await self._session.shared.join(op, "a REST login", self._log_in)
        try:
            return await self._send_as(token, op, method, path, body, writes)
        except Failure as failure:
            if (error := failure.error).status != _FORBIDDEN:
                raise
            message = f"the login lacks a privilege for {method} /rest/{path}: {error.message}"
            denied = OperationFailed(message, code=error.code, status=error.status)
            raise Failure(Verdict.FATAL, denied) from None

    async def log_out(self, op: Operation) -> None:
        await self._end_replaced(op)
        if self._token:
            await self._exchange(op, "DELETE", _SESSION, _header(self._token))

    async def _send_as(
        self, token: str, op: Operation, method: str, path: str, body: Any, writes: bool
    ) -> Any:
        self._in_use[token] += 1
        try:
            return await self._exchange(op, method, path, _header(token), body, writes)
        except Failure as failure:
            if failure.verdict is Verdict.LOG_IN and token == self._token:
                self._token = None
            raise
        finally:
            self._in_use -= Counter([token])

    async def _end_replaced(self, op: Operation) -> None:
        idle = self._replaced - self._in_use.keys()
        self._replaced -= idle
        for token in idle:
            with suppress(Failure):  # It has ended already, or will once it is idle.
                await self._exchange(op, "DELETE", _SESSION, _header(token))

    async def _log_in(self, op: Operation) -> str:
        try:
            token = await self._exchange(
                op, "POST", _SESSION, {"Authorization": f"Basic {self._basic}"}
            )
        except Failure as failure:
            if failure.verdict is Verdict.ABSENT:  # It must not pass for the absence of a tag.
                error = OperationFailed(_NO_API, status=failure.error.status)
                raise Failure(Verdict.FATAL, error) from None
            if failure.verdict is Verdict.LOG_IN:
                failure.verdict = Verdict.FATAL
            raise
        self._token = str(token)
        return self._token

    async def _exchange(
        self,
        op: Operation,
        method: str,
        path: str,
        headers: dict[str, str],
        body: Any = None,
        writes: bool = False,
    ) -> Any:
        path, _, query = path.partition("?")
        url = self._session.url.with_path(f"/rest/{path}").with_query(query)
        request = Request(
            what=f"{method} {url.path_qs}",
            method=method,
            url=url,
            headers={"Content-Type": _JSON, "Accept": _JSON, **headers},
            body=None if body is None else json.dumps(body).encode(),
            writes=writes,
        )
        return await self._session.transport.send(op, request, _decode)


def _header(token: str) -> dict[str, str]:
    return {"vmware-api-session-id": token}


def _decode(reply: Reply) -> Any:
    try:
        body = parse_json(reply.body or b"{}")
    except ValueError:
        body = None
    if reply.status in (200, 201, 202, 204) and isinstance(body, dict):
        return body.get("value")
    if reply.status not in (400, 401, 403, 404):
        raise Garbled
    body = body if isinstance(body, dict) else {}
    value = body.get("value")
    code = limits.shortened(body["type"]) if isinstance(body.get("type"), str) else None
    verdict, kind = {
        401: (Verdict.LOG_IN, AuthenticationFailed),
        404: (Verdict.ABSENT, NotFound),
    }.get(reply.status, (Verdict.FATAL, OperationFailed))
    message = _message(value) or "vCenter's REST API refused the request"
    if code and code.endswith("already_exists"):
        error = AlreadyExists(message, code=code, status=reply.status)
        raise Failure(Verdict.CONFLICT, error, patience=10)
    raise Failure(verdict, kind(message, code=code, status=reply.status))


def _message(error: object) -> str:
    messages = error.get("messages") if isinstance(error, dict) else None
    if not isinstance(messages, list):
        return ""
    return " ".join(str(m.get("default_message", "")) for m in messages if isinstance(m, dict))
