"""Where a client connects, whom it trusts there, and through which proxy."""

import base64
import ipaddress
import os
import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.request import getproxies_environment

import aiohttp
from yarl import URL

from cloudsync.foundation.errors import InvalidSetting
from cloudsync.foundation.settings import required_text

FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class Endpoint:
    url: URL
    tls: ssl.SSLContext | aiohttp.Fingerprint | bool
    proxy: URL | None = field(repr=False)

    @classmethod
    def build(
        cls,
        url: URL,
        *,
        ca_file: FilePath | None,
        verify_tls: bool,
        proxy: str | None,
        thumbprint: str | None = None,
    ) -> Self:
        if not isinstance(verify_tls, bool):
            raise InvalidSetting(f"verify_tls must be True or False, got {verify_tls!r}")
        if sum([ca_file is not None, thumbprint is not None, not verify_tls]) > 1:
            raise InvalidSetting("give only one of ca_file, thumbprint and verify_tls=False")
        tls: ssl.SSLContext | aiohttp.Fingerprint | bool = verify_tls
        if thumbprint is not None:
            tls = _pin(thumbprint)
        elif ca_file is not None:
            tls = _trust(Path(ca_file).expanduser())
        if url.scheme != "https" and not isinstance(tls, bool):
            raise InvalidSetting(f"a certificate is to be checked, but {url} does not use TLS")
        return cls(url, tls, proxy_for(url, proxy))


def parse_url(text: str, name: str, *, scheme: str, path: str = "/", login: bool = False) -> URL:
    """Complete what users type, such as a bare host. Errors never quote it: it may hold a login."""
    if not isinstance(text, str):
        raise InvalidSetting(f"{name} must be a string, got {type(text).__name__}")
    text = text.strip()
    if text.startswith(("'", '"')) and text.endswith(text[0]):
        raise InvalidSetting(f"{name} has quotation marks around it: remove them")
    try:
        url = URL(text if "://" in text else f"{scheme}://{text}")
        host = re.fullmatch(r"""[^\s"'<>]+""", url.host or "")
        valid = url.scheme in ("http", "https") and url.port and host
    except ValueError:
        valid = False
    if not valid:
        raise InvalidSetting(f"{name} is not a host name or an http(s) URL")
    # An unescaped character in a password makes a part of it pass for the host.
    if login and "@" in url.raw_path_qs + url.raw_fragment:
        raise InvalidSetting(f"{name} is malformed. Percent-encode any of @ / ? # in its password")
    if (url.user or url.password) and not login:
        raise InvalidSetting(f"{name} must not contain credentials: pass them separately")
    return url.with_path(path) if url.path in ("/", f"{path}/") else url


def proxy_for(url: URL, explicit: str | None) -> URL | None:
    """`proxy=` if given, where `""` means none; else the environment's choice for this URL."""
    name = "proxy"
    if explicit is None:
        settings = getproxies_environment()
        if _is_this_machine(url.host or "") or _exempt(url, settings.get("no", "")):
            return None
        explicit, name = settings.get(url.scheme), f"{url.scheme.upper()}_PROXY"
    if not explicit:
        return None
    return parse_url(required_text(explicit, name), name, scheme="http", login=True)


def proxy_login(proxy: URL | None) -> dict[str, str]:
    """The header for the login in a proxy's URL, if it has one."""
    if not (proxy and (proxy.user or proxy.password)):
        return {}
    login = f"{proxy.user or ''}:{proxy.password or ''}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}


def _is_this_machine(host: str) -> bool:
    """A proxy would reach its own loopback instead, and see any password sent without TLS."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _exempt(url: URL, no_proxy: str) -> bool:
    """Like curl and Go, and unlike the standard library, this understands CIDR ranges."""
    host = (url.host or "").lower()
    for entry in no_proxy.lower().replace(",", " ").split():
        with suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
        domain = entry.removesuffix(f":{url.port}").lstrip("*.").strip("[]")
        if entry == "*" or (domain and f".{host}".endswith(f".{domain}")):
            return True
    return False


def _pin(thumbprint: str) -> aiohttp.Fingerprint:
    digits = re.sub(r"[:\s]", "", str(thumbprint))
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digits):
        sha1 = ", and this one has the length of SHA-1" if len(digits) == 40 else ""
        raise InvalidSetting(f"thumbprint must be a SHA-256 digest of 64 hex digits{sha1}")
    return aiohttp.Fingerprint(bytes.fromhex(digits))


def _trust(path: Path) -> ssl.SSLContext:
    try:
        if path.is_dir():
            return ssl.create_default_context(capath=path)
        return ssl.create_default_context(cafile=path)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise InvalidSetting(f"cannot use the CA file {path}: {cause}") from error
