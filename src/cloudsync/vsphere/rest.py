"""vCenter's REST endpoint, which has a login of its own. Cluster modules exist only there."""

import base64
import json
from typing import Any

from cloudsync.core.errors import AuthenticationFailed, NotFound, OperationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.retry import retrying
from cloudsync.core.session import Session
from cloudsync.core.transport import Garbled, Reply, Request

_SESSION = "com/vmware/cis/session"


class Rest:
    def __init__(self, session: Session, username: str, password: str) -> None:
        self._session = session
        self._basic = base64.b64encode(f"{username}:{password}".encode()).decode()
        self._token: str | None = None

    async def read(self, op: Operation, path: str) -> Any:
        """One request for all who ask at about the same time."""

        async def attempt(shared: Operation) -> Any:
            return await self.send(shared, "GET", path)

        return await retrying(op, lambda: self._session.shared.join(op, path, attempt, fresh=True))

    async def send(
        self, op: Operation, method: str, path: str, body: Any = None, *, action: str | None = None
    ) -> Any:
        """One attempt."""
        token = self._token or await self._session.shared.join(op, "a REST login", self._log_in)
        try:
            return await self._exchange(op, method, path, _header(token), body, action)
        except Failure as failure:
            if failure.verdict is Verdict.LOG_IN and token == self._token:
                self._token = None
            raise

    async def log_out(self, op: Operation) -> None:
        if self._token:
            await self._exchange(op, "DELETE", _SESSION, _header(self._token))

    async def _log_in(self, op: Operation) -> str:
        try:
            token = await self._exchange(
                op, "POST", _SESSION, {"Authorization": f"Basic {self._basic}"}
            )
        except Failure as failure:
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
        action: str | None = None,
    ) -> Any:
        url = self._session.url.with_path(f"/rest/{path}")
        request = Request(
            what=f"{method} {url.path}",
            method=method,
            url=url.with_query(action=action) if action else url,
            headers={"Content-Type": "application/json", **headers},
            body=None if body is None else json.dumps(body).encode(),
            writes=method != "GET" and path != _SESSION,
        )
        return await self._session.transport.send(op, request, _decode)


def _header(token: str) -> dict[str, str]:
    return {"vmware-api-session-id": token}


def _decode(reply: Reply) -> Any:
    try:
        body = json.loads(reply.body or "{}")
    except ValueError:
        body = None
    if reply.status == 200 and isinstance(body, dict):
        return body.get("value")
    if reply.status not in (400, 401, 403, 404):
        raise Garbled
    body = body if isinstance(body, dict) else {}
    value = body.get("value")
    messages = value.get("messages") or () if isinstance(value, dict) else ()
    message = " ".join(str(each.get("default_message", "")) for each in messages)
    verdict, kind = {
        401: (Verdict.LOG_IN, AuthenticationFailed),
        404: (Verdict.ABSENT, NotFound),
    }.get(reply.status, (Verdict.FATAL, OperationFailed))
    message = message or "vCenter's REST API refused the request"
    raise Failure(verdict, kind(message, code=body.get("type"), status=reply.status))
