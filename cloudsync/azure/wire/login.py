"""Logging in: the credential that the environment describes, and a fresh token from it."""

import asyncio
import base64
import inspect
import math
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import aiohttp
from azure.core.credentials import TokenCredential
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import (
    ClientAuthenticationError,
    HttpResponseError,
    ServiceRequestError,
    ServiceResponseError,
)
from azure.core.pipeline.transport import AioHttpTransport
from azure.identity import aio as identity
from yarl import URL

from cloudsync.adapter.engine import Operation, Session, now
from cloudsync.adapter.errors import (
    AuthenticationFailed,
    ConnectionFailed,
    Failure,
    InvalidSetting,
    Reason,
    Verdict,
)
from cloudsync.adapter.wire import (
    FilePath,
    FirstContact,
    flag_setting,
    parse_url,
    proxy_for,
    proxy_login,
    redact,
    required_setting,
    setting,
)

Credential = AsyncTokenCredential | TokenCredential

_REFRESH_MARGIN = 300
_RETRY_REFRESH = 30
_CLAIMS = re.compile(r'\bclaims="([\w+/=-]+)"', re.ASCII)
_PASSING = (
    ServiceRequestError | ServiceResponseError | HttpResponseError | TimeoutError | ConnectionError
)


class _Cloud(NamedTuple):
    endpoint: str
    authority: str
    audience: str


_PUBLIC = _Cloud("management.azure.com", "login.microsoftonline.com", "management.azure.com")
_SOVEREIGN = [
    _Cloud(
        "management.usgovcloudapi.net",
        "login.microsoftonline.us",
        "management.core.usgovcloudapi.net",
    ),
    _Cloud("management.chinacloudapi.cn", "login.chinacloudapi.cn", "management.chinacloudapi.cn"),
]


def _cloud_of(url: URL) -> _Cloud:
    return next(
        (each for each in _SOVEREIGN if url.host in (each.endpoint, each.authority)), _PUBLIC
    )


def _authority(default: _Cloud) -> URL:
    host = setting("AZURE_AUTHORITY_HOST") or default.authority
    return parse_url(host, "AZURE_AUTHORITY_HOST", scheme="https")


def scope_for(endpoint: URL) -> str:
    return f"https://{_cloud_of(endpoint).audience}/.default"


def endpoint_from_env() -> str:
    return setting("AZURE_RESOURCE_MANAGER_URL") or _cloud_of(_authority(_PUBLIC)).endpoint


class _Proxied(AioHttpTransport):  # type: ignore[misc]
    """Keeps the proxy's login out of its URL, which azure-identity logs when a request fails."""

    def __init__(self, proxy: URL | None, verify: str | bool) -> None:
        super().__init__(use_env_settings=False, connection_verify=verify)
        self._proxy = proxy

    async def send(self, request: Any, **options: Any) -> Any:
        # A managed identity's endpoint is plain HTTP, and must be reached directly.
        if self._proxy and request.url.startswith("https:"):
            options["proxy"] = str(self._proxy.origin())
            options["proxy_headers"] = proxy_login(self._proxy)
        return await super().send(request, **options)


def credential_from_env(
    endpoint: URL, *, ca_file: FilePath | None, verify_tls: bool, proxy: str | None
) -> Callable[[], AsyncTokenCredential]:
    """Check the environment now, and return what makes the credential when the client opens."""
    authority = _authority(_cloud_of(endpoint))
    via, verify = (
        proxy_for(authority, proxy),
        str(Path(ca_file).expanduser()) if ca_file else verify_tls,
    )

    def options() -> dict[str, Any]:
        return {"authority": str(authority).rstrip("/"), "transport": _Proxied(via, verify)}

    secret, certificate = setting("AZURE_CLIENT_SECRET"), setting("AZURE_CLIENT_CERTIFICATE_PATH")
    # A service principal that is named stands alone: the chain would answer a mistake in its
    # variables by quietly acting as whoever is logged in to the CLI.
    if not (secret or certificate):
        # It keeps its own retries. A managed identity needs them, and a chain's error hides
        # whether another try could help.
        return lambda: identity.DefaultAzureCredential(**options())
    who = required_setting("AZURE_TENANT_ID").strip(), required_setting("AZURE_CLIENT_ID").strip()

    def build() -> AsyncTokenCredential:
        try:
            if secret:
                return identity.ClientSecretCredential(*who, secret, retry_total=0, **options())
            return identity.CertificateCredential(
                *who,
                str(Path(certificate or "").expanduser()),
                password=setting("AZURE_CLIENT_CERTIFICATE_PASSWORD"),
                send_certificate_chain=flag_setting("AZURE_CLIENT_SEND_CERTIFICATE_CHAIN"),
                retry_total=0,
                **options(),
            )
        except (OSError, ValueError, TypeError) as error:
            cause = str(error)
        raise InvalidSetting(f"the service principal in the AZURE_* variables is unusable: {cause}")

    return build


def claims_demanded(headers: Mapping[str, str]) -> str | None:
    """What a 401 says that the next token must prove, such as a login with MFA, as JSON."""
    challenge = headers.get("WWW-Authenticate", "")
    if "insufficient_claims" not in challenge or not (found := _CLAIMS.search(challenge)):
        return None
    try:
        return base64.urlsafe_b64decode(found[1] + "==").decode() or None
    except ValueError:
        return None


class Tokens:
    def __init__(self, session: Session, credential: Credential) -> None:
        self._session = session
        self._credential = credential
        self._contact = FirstContact(session.policy.first_contact_timeout)
        self.latest = ""
        self._refresh_at = self._expires_at = -math.inf
        self._challenges: WeakKeyDictionary[Operation, tuple[str, str]] = WeakKeyDictionary()
        """The token that fell short, and the claims. Reads go on with it, so this is per call."""

    def serves(self, op: Operation) -> bool:
        """Whether the latest token will do for this call."""
        return now() < self._refresh_at and not (self._challenges and op in self._challenges)

    async def renew(self, op: Operation) -> None:
        token, claims = self._challenges.pop(op, ("", ""))
        if token != self.latest:
            claims = ""
        if not claims and self.serves(op):
            return
        limit = min(self._contact.allowance(op), op.policy.request_timeout)
        if not isinstance(
            self._credential, identity.ClientSecretCredential | identity.CertificateCredential
        ):
            limit = op.policy.request_timeout  # It may start a CLI, or wait for a person.
        what = "a stronger access token" if claims else "an access token"
        await self._session.shared.join(op, what, lambda _: self._fetch(limit, claims))

    def rejected(self, op: Operation, token: str, claims: str | None) -> None:
        if claims:
            self._challenges[op] = token, claims
        elif token == self.latest:
            self._refresh_at = self._expires_at = -math.inf

    async def _fetch(self, limit: float, claims: str) -> None:
        try:
            async with asyncio.timeout(limit):
                token = await self._ask({"claims": claims} if claims else {})
        except Exception as error:
            # Not chained: azure-identity's errors carry the request, and so the client secret.
            failure = self._classify(error, challenged=bool(claims))
        else:
            self._contact.answered = True
            self.latest, lifetime = str(token.token), token.expires_on - time.time()
            self._expires_at = now() + lifetime
            self._refresh_at = now() + max(lifetime - _REFRESH_MARGIN, lifetime / 2)
            return
        if claims or now() + _RETRY_REFRESH >= self._expires_at:
            raise failure
        self._refresh_at = now() + _RETRY_REFRESH

    async def _ask(self, options: Mapping[str, str]) -> Any:
        get_token: Callable[..., Any] = self._credential.get_token
        scope = scope_for(self._session.url)
        if inspect.iscoroutinefunction(get_token):
            return await get_token(scope, **options)
        token = await asyncio.to_thread(get_token, scope, **options)
        return await token if inspect.isawaitable(token) else token

    def _classify(self, error: Exception, *, challenged: bool) -> Failure:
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
        if challenged:
            # The CLI's credential cannot meet a challenge, and its error names the login that can.
            cause, refused = f"Azure wants a new login, as with MFA: {cause}", refused or vague
        if refused or not (self._contact.answered if vague else isinstance(error, _PASSING)):
            return Failure(Verdict.FATAL, AuthenticationFailed(cause, status=status or None))
        # azure-identity passes on only the text of OpenSSL's error.
        reason = Reason.UNTRUSTED if "CERTIFICATE_VERIFY_FAILED" in cause else None
        unreachable = ConnectionFailed(f"could not get an access token: {cause}", reason=reason)
        failure = self._contact.failure(Verdict.RETRY, unreachable)
        failure.patience = _REFRESH_MARGIN if vague else failure.patience
        return failure
