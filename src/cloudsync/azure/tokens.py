"""Keeping a fresh access token for all of a client's calls."""

import asyncio
import inspect
import time
from collections.abc import Callable
from typing import Any

import aiohttp
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.identity import aio as identity

from cloudsync.azure.credentials import Credential, scope_for
from cloudsync.core.errors import AuthenticationFailed, ConnectionFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.first_contact import FirstContact
from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.session import Session
from cloudsync.core.settings import setting
from cloudsync.core.text import redact

_REFRESH_MARGIN = 300
_RETRY_REFRESH = 30
_PASSING = (
    ServiceRequestError | ServiceResponseError | HttpResponseError | TimeoutError | ConnectionError
)


class Tokens:
    def __init__(self, session: Session, credential: Credential) -> None:
        self._session = session
        self._credential = credential
        self._contact = FirstContact(session.policy.first_contact_timeout)
        self._token: str | None = None
        self._refresh_at = self._expires_at = 0.0

    async def get(self, op: Operation) -> str:
        if self._token and now() < self._refresh_at:
            return self._token
        limit = min(self._contact.allowance(op), op.policy.request_timeout)
        if not isinstance(
            self._credential, identity.ClientSecretCredential | identity.CertificateCredential
        ):
            limit = op.policy.request_timeout  # It may start a CLI, or wait for a person.
        return await self._session.shared.join(op, "an access token", lambda _: self._fetch(limit))

    def rejected(self, token: str) -> None:
        if token == self._token:
            self._token = None

    async def _fetch(self, limit: float) -> str:
        try:
            async with asyncio.timeout(limit):
                token = await self._ask()
        except Exception as error:
            # Not chained: azure-identity's errors carry the request, and so the client secret.
            failure = self._classify(error)
        else:
            self._contact.answered = True
            self._token, lifetime = str(token.token), token.expires_on - time.time()
            self._expires_at = now() + lifetime
            self._refresh_at = now() + max(lifetime - _REFRESH_MARGIN, lifetime / 2)
            return self._token
        if self._token and now() + _RETRY_REFRESH < self._expires_at:
            self._refresh_at = now() + _RETRY_REFRESH
            return self._token
        raise failure

    async def _ask(self) -> Any:
        get_token: Callable[[str], Any] = self._credential.get_token
        if inspect.iscoroutinefunction(get_token):
            return await get_token(scope_for(self._session.url))
        token = await asyncio.to_thread(get_token, scope_for(self._session.url))
        return await token if inspect.isawaitable(token) else token

    def _classify(self, error: Exception) -> Failure:
        secrets = [setting("AZURE_CLIENT_SECRET") or ""]
        cause = redact(" ".join(str(error).split()), secrets) or "no answer in time"
        status = getattr(error, "status_code", None) or 0
        if isinstance(
            inner := getattr(error, "inner_exception", None), aiohttp.ClientHttpProxyError
        ):
            cause, status = f"the proxy answered HTTP {inner.status}", inner.status
        refused = status in (400, 401, 403, 407) or (not status and "AADSTS" in cause)
        # A chain reports even a dropped connection as a failed login. If it has worked before,
        # that is the likelier cause.
        vague = isinstance(error, ClientAuthenticationError) and not status
        if refused or not (self._contact.answered if vague else isinstance(error, _PASSING)):
            return Failure(Verdict.FATAL, AuthenticationFailed(cause, status=status or None))
        unreachable = ConnectionFailed(f"could not get an access token: {cause}")
        failure = self._contact.failure(Verdict.RETRY, unreachable)
        failure.patience = _REFRESH_MARGIN if vague else failure.patience
        return failure
