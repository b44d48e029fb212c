"""Azure's clouds, and the credential that the environment describes."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from azure.core.credentials import TokenCredential
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.pipeline.transport import AioHttpTransport
from azure.identity import aio as identity
from yarl import URL

from cloudsync.adapter.errors import InvalidSetting
from cloudsync.adapter.wire import (
    FilePath,
    flag_setting,
    parse_url,
    proxy_for,
    proxy_login,
    required_setting,
    setting,
)

Credential = AsyncTokenCredential | TokenCredential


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
