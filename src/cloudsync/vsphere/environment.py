"""The variables that Terraform's provider and govc read."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from cloudsync.core.endpoint import parse_url
from cloudsync.core.settings import flag, read_lines, required_setting, setting

_TRUST = {"ca_file", "thumbprint", "verify_tls"}


def options_from_env(given: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments, of which `given` win over the environment."""
    options = {"datacenter": setting("VSPHERE_DATACENTER", "GOVC_DATACENTER")}
    username = password = ""
    if "url" not in given:
        # govc takes user:password@host, and people do not escape either part.
        text = required_setting("VSPHERE_SERVER", "GOVC_URL").strip()
        scheme = next((s for s in ("https://", "http://") if text.lower().startswith(s)), "")
        login, _, host = text[len(scheme) :].rpartition("@")
        username, _, password = login.partition(":")
        options["url"] = scheme + host
    for name, embedded, variables in (
        ("username", username, ("VSPHERE_USER", "VSPHERE_USERNAME", "GOVC_USERNAME")),
        ("password", password, ("VSPHERE_PASSWORD", "GOVC_PASSWORD")),
    ):
        if name not in given:
            options[name] = setting(*variables) or unquote(embedded) or required_setting(*variables)
    options |= given
    return options if _TRUST & given.keys() else options | _trust(str(options["url"]))


def _trust(url: str) -> dict[str, Any]:
    # A GOVC_INSECURE left over from a lab must not turn off checks for VSPHERE_SERVER.
    govc = [] if setting("VSPHERE_SERVER") else ["GOVC_INSECURE"]
    if flag("VSPHERE_ALLOW_UNVERIFIED_SSL", *govc):
        return {"verify_tls": False}
    if thumbprint := setting("VSPHERE_THUMBPRINT") or _known_thumbprint(url):
        return {"thumbprint": thumbprint}
    return {"ca_file": setting("VSPHERE_CA_FILE", "GOVC_TLS_CA_CERTS")}


def _known_thumbprint(url: str) -> str | None:
    target = parse_url(url, "url", scheme="https")
    names = [f"{target.host}:{target.port}", *([target.host] if target.port == 443 else [])]
    for file in filter(None, (setting("GOVC_TLS_KNOWN_HOSTS") or "").split(os.pathsep)):
        path = Path(file).expanduser()
        for line in read_lines(path, "GOVC_TLS_KNOWN_HOSTS") if path.exists() else ():
            host, *rest = line.split()
            if host.lower() in names and rest:
                return rest[0]
    return None
