"""Where tokens come from, and keeping a fresh one."""

import asyncio
import inspect
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp
from azure.core.credentials import TokenCredential
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import ServiceRequestError, ServiceResponseError
from azure.identity import aio as identity
from yarl import URL

from cloudsync.core.endpoint import FilePath, parse_url, proxy_for
from cloudsync.core.errors import AuthenticationFailed, ConnectionFailed, InvalidSetting
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.first_contact import FirstContact
from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.session import Session
from cloudsync.core.settings import flag, required_setting, setting
from cloudsync.core.text import redact

Credential = AsyncTokenCredential | TokenCredential

_PUBLIC = "management.azure.com"
_ENDPOINT_OF_AUTHORITY = {
    "login.microsoftonline.us": "management.usgovcloudapi.net",
    "login.chinacloudapi.cn": "management.chinacloudapi.cn",
}
_SCOPE_OF_ENDPOINT = {
    "management.usgovcloudapi.net": "https://management.core.usgovcloudapi.net/.default",
    "management.chinacloudapi.cn": "https://management.core.chinacloudapi.cn/.default",
}
_REFRESH_MARGIN = 300


def _authority() -> URL:
    host = setting("AZURE_AUTHORITY_HOST") or "login.microsoftonline.com"
    return parse_url(host, "AZURE_AUTHORITY_HOST", scheme="https")


def endpoint_from_env() -> str:
    named = setting("AZURE_RESOURCE_MANAGER_URL")
    return named or _ENDPOINT_OF_AUTHORITY.get(_authority().host or "", _PUBLIC)


def credential_from_env(
    *, ca_file: FilePath | None, verify_tls: bool, proxy: str | None
) -> Callable[[], AsyncTokenCredential]:
    """Check the environment now, and return what makes the credential when the client opens."""
    via = proxy_for(_authority(), proxy)
    options: dict[str, Any] = {
        "authority": str(_authority()).rstrip("/"),
        "retry_total": 0,
        "connection_verify": str(Path(ca_file).expanduser()) if ca_file else verify_tls,
        "use_env_settings": False,
        "proxies": {"https": str(via)} if via else None,
    }
    secret, certificate = setting("AZURE_CLIENT_SECRET"), setting("AZURE_CLIENT_CERTIFICATE_PATH")
    # A service principal that is named stands alone: the chain would answer a mistake in its
    # variables by quietly acting as whoever is logged in to the CLI.
    if not (secret or certificate):
        return lambda: identity.DefaultAzureCredential(**options)
    who = required_setting("AZURE_TENANT_ID").strip(), required_setting("AZURE_CLIENT_ID").strip()

    def build() -> AsyncTokenCredential:
        try:
            if secret:
                return identity.ClientSecretCredential(*who, secret, **options)
            return identity.CertificateCredential(
                *who,
                str(Path(certificate or "").expanduser()),
                password=setting("AZURE_CLIENT_CERTIFICATE_PASSWORD"),
                send_certificate_chain=flag("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN"),
                **options,
            )
        except (OSError, ValueError, TypeError) as error:
            cause = str(error)
        raise InvalidSetting(f"the service principal in the AZURE_* variables is unusable: {cause}")

    return build


class Tokens:
    def __init__(self, session: Session, credential: Credential) -> None:
        self._session = session
        self._credential = credential
        self._scope = _SCOPE_OF_ENDPOINT.get(session.url.host or "", f"https://{_PUBLIC}/.default")
        self._contact = FirstContact(session.policy.first_contact_timeout)
        self._token: str | None = None
        self._refresh_at = 0.0

    async def get(self, op: Operation) -> str:
        if self._token and now() < self._refresh_at:
            return self._token
        limit = min(self._contact.allowance(op), op.policy.request_timeout)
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
            self._token = str(token.token)
            lifetime = token.expires_on - time.time()
            self._refresh_at = now() + max(lifetime - _REFRESH_MARGIN, lifetime / 2)
            return self._token
        raise failure

    async def _ask(self) -> Any:
        get_token: Callable[[str], Any] = self._credential.get_token
        if inspect.iscoroutinefunction(get_token):
            return await get_token(self._scope)
        token = await asyncio.to_thread(get_token, self._scope)
        return await token if inspect.isawaitable(token) else token

    def _classify(self, error: Exception) -> Failure:
        secrets = [setting("AZURE_CLIENT_SECRET") or ""]
        cause = redact(" ".join(str(error).split()), secrets) or "no answer in time"
        status = getattr(error, "status_code", None) or 0
        if isinstance(
            inner := getattr(error, "inner_exception", None), aiohttp.ClientHttpProxyError
        ):
            cause = f"the proxy answered HTTP {inner.status}"
            if inner.status == 407:
                return Failure(Verdict.FATAL, AuthenticationFailed(cause, status=407))
        passing = ServiceRequestError | ServiceResponseError | TimeoutError | ConnectionError
        if isinstance(error, passing) or status == 429 or status >= 500:
            unreachable = ConnectionFailed(f"could not get an access token: {cause}")
            return self._contact.failure(Verdict.RETRY, unreachable)
        return Failure(Verdict.FATAL, AuthenticationFailed(cause, status=status or None))
