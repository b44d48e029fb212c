"""vCenter's REST endpoint, for tags, libraries and cluster modules. It has a login of its own."""

import base64
import json
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

from yarl import URL

from cloudsync.adapter.engine import Operation, Rounds, Session
from cloudsync.adapter.errors import (
    Failure,
    OperationFailed,
    Verdict,
)
from cloudsync.adapter.wire import Content, Request
from cloudsync.vsphere.wire import rest_replies
from cloudsync.vsphere.wire.soap import Wire
from cloudsync.vsphere.wire.transfers import transferred

_SESSION = "com/vmware/cis/session"
_JSON = "application/json"
_FORBIDDEN = 403
_WHAT = "the REST API, with its tags, content libraries and cluster modules,"
_NO_API = "this server has no REST API. It may be behind a proxy that passes only /sdk"
_ALWAYS_THERE = ("com/vmware/cis/", "vcenter/cluster/modules")
"""Other services can be switched off for good, and answer HTTP 503 in their own name."""


class Rest:
    def __init__(
        self, session: Session, wire: Wire, rounds: Rounds, username: str, password: str
    ) -> None:
        self._session = session
        self._wire = wire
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
        self,
        op: Operation,
        method: str,
        path: str,
        body: Any = None,
        *,
        writes: bool = True,
        long_poll: float = 0,
    ) -> Any:
        """One attempt. `path` lies under `/rest/`, unless it is a whole one, and may have a query.

        HTTP 403 can mean that the session has ended, so only a new session's is believed. Nor is an
        ended session a failure, which would cost a library all that has been uploaded.
        """
        await self._end_replaced(op)
        if token := self._token:
            try:
                return await self._send_as(token, op, method, path, body, writes, long_poll)
            except Failure as failure:
                if failure.error.status != _FORBIDDEN and failure.verdict is not Verdict.LOG_IN:
                    raise
            if token == self._token:
                self._token = None
                self._replaced.add(token)
            await self._end_replaced(op)
        token = self._token or await self._session.shared.join(op, "a REST login", self._log_in)
        try:
            return await self._send_as(token, op, method, path, body, writes, long_poll)
        except Failure as failure:
            if (error := failure.error).status != _FORBIDDEN:
                raise
            message = (
                f"the login lacks a privilege for {method} {self._url(path).path}: {error.message}"
            )
            denied = OperationFailed(message, code=error.code, status=error.status)
            raise Failure(Verdict.FATAL, denied) from None

    async def upload(self, op: Operation, uri: str, content: Content) -> None:
        """vCenter's URI has its own name for itself, which need not be the one that we trust."""
        url = self._url(URL(uri).raw_path_qs)
        what, token = f"the upload of {content.name}", self._token or ""
        request = Request(what=what, method="PUT", url=url, headers=_header(token), writes=True)
        await self._session.transport.upload(op, request, content, partial(transferred, what))

    async def log_out(self, op: Operation) -> None:
        await self._end_replaced(op)
        if self._token:
            await self._exchange(op, "DELETE", _SESSION, _header(self._token))

    async def _send_as(
        self,
        token: str,
        op: Operation,
        method: str,
        path: str,
        body: Any,
        writes: bool,
        long_poll: float,
    ) -> Any:
        self._in_use[token] += 1
        try:
            return await self._exchange(op, method, path, _header(token), body, writes, long_poll)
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
            if failure.error.status in (400, 404, 405, 501):
                await self._wire.require_vcenter(op, _WHAT)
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
        long_poll: float = 0,
    ) -> Any:
        url = self._url(path)
        request = Request(
            what=f"{method} {url.path_qs}",
            method=method,
            url=url,
            headers={"Content-Type": _JSON, "Accept": _JSON, **headers},
            body=None if body is None else json.dumps(body).encode(),
            writes=writes,
            long_poll=long_poll,
        )
        decode = partial(
            rest_replies.decode,
            is_wrapped=url.path.startswith("/rest/"),
            is_patient=path.startswith(_ALWAYS_THERE),
        )
        return await self._session.transport.send(op, request, decode)

    def _url(self, path: str) -> URL:
        return URL(f"{self._session.url.origin()}{path if path[0] == '/' else f'/rest/{path}'}")


def _header(token: str) -> dict[str, str]:
    return {"vmware-api-session-id": token}
