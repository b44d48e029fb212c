"""The Azure client."""

import re
from typing import Any, Self

from cloudsync.azure.credentials import Credential, credential_from_env, endpoint_from_env
from cloudsync.azure.resources.spec import AzureSpec
from cloudsync.azure.session import AzureSession
from cloudsync.core.client import Client
from cloudsync.core.endpoint import Endpoint, FilePath, parse_url
from cloudsync.core.errors import InvalidSetting
from cloudsync.core.runtime import Runtime
from cloudsync.core.settings import required_setting, required_text, setting

_GUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Azure(Client[AzureSession]):
    """A client for one subscription. Open it with `async with`, and share it between tasks.

    Args:
        credential: any azure-identity credential, which stays yours to close. By default the
            service principal in the `AZURE_*` variables, or else `DefaultAzureCredential`.
        endpoint: Resource Manager's address, for a sovereign cloud.
        ca_file: trust this certificate authority in place of the system's.
        verify_tls: `False` accepts any certificate.
        proxy: an HTTP proxy's URL, or `""` for none. By default `HTTPS_PROXY` and `NO_PROXY`.
    """

    _specs = AzureSpec

    def __init__(
        self,
        *,
        subscription_id: str,
        credential: Credential | None = None,
        endpoint: str = "https://management.azure.com",
        ca_file: FilePath | None = None,
        verify_tls: bool = True,
        proxy: str | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        super().__init__(runtime)
        self._subscription_id = required_text(subscription_id, "subscription_id").strip()
        if not _GUID.fullmatch(self._subscription_id):
            raise InvalidSetting("subscription_id must be a GUID, not a subscription's name")
        url = parse_url(endpoint, "endpoint", scheme="https")
        if url.scheme != "https":
            raise InvalidSetting("endpoint must use https, because every request carries a token")
        self._endpoint = Endpoint.build(url, ca_file=ca_file, verify_tls=verify_tls, proxy=proxy)
        self._credential = credential
        if credential is None:
            self._make_credential = credential_from_env(
                url, ca_file=ca_file, verify_tls=verify_tls, proxy=proxy
            )
        elif not hasattr(credential, "get_token"):
            raise InvalidSetting("credential must be an azure-identity credential")

    @classmethod
    def from_env(cls, **options: Any) -> Self:
        """A client for `AZURE_SUBSCRIPTION_ID`, with azure-identity's variables for the login.

        `AZURE_RESOURCE_MANAGER_URL` and `AZURE_CA_FILE` set `endpoint` and `ca_file`. `options`
        are the constructor's, and win over the environment.
        """
        if "subscription_id" not in options:
            options["subscription_id"] = required_setting("AZURE_SUBSCRIPTION_ID")
        if options.get("verify_tls", True):
            options.setdefault("ca_file", setting("AZURE_CA_FILE"))
        return cls(**{"endpoint": endpoint_from_env(), **options})

    def __repr__(self) -> str:
        return f"Azure(subscription_id={self._subscription_id!r})"

    def _open(self, runtime: Runtime) -> AzureSession:
        if self._credential is not None:
            credential, own = self._credential, None
        else:
            credential = own = self._make_credential()
        return AzureSession(runtime, self._endpoint, self._subscription_id, credential, own)
