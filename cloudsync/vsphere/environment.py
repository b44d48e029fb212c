"""The variables that Terraform's provider and govc read."""

import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from cloudsync.adapter.wire import flag_setting, parse_url, read_lines, required_setting, setting

_TRUST = {"ca_file", "thumbprint", "verify_tls"}


class _Family(NamedTuple):
    url: str
    username: tuple[str, ...]
    password: str
    insecure: str
    datacenter: str


_TERRAFORM = _Family(
    "VSPHERE_SERVER",
    ("VSPHERE_USER", "VSPHERE_USERNAME"),
    "VSPHERE_PASSWORD",
    "VSPHERE_ALLOW_UNVERIFIED_SSL",
    "VSPHERE_DATACENTER",
)
_GOVC = _Family("GOVC_URL", ("GOVC_USERNAME",), "GOVC_PASSWORD", "GOVC_INSECURE", "GOVC_DATACENTER")


def options_from_env(given: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments, of which `given` win over the environment.

    One family of variables is used, so that a lab's password or lack of trust never reaches
    another server.
    """
    uses_govc = setting(_GOVC.url) or ("url" in given and not setting(_TERRAFORM.password))
    family = _GOVC if uses_govc and not setting(_TERRAFORM.url) else _TERRAFORM
    options = {"datacenter": setting(family.datacenter)}
    username = password = ""
    if "url" not in given:
        # govc takes user:password@host, and people do not escape either part.
        text = required_setting(_TERRAFORM.url, _GOVC.url).strip()
        scheme = next((s for s in ("https://", "http://") if text.lower().startswith(s)), "")
        login, _, host = text[len(scheme) :].rpartition("@")
        username, _, password = login.partition(":")
        options["url"] = scheme + host
    for name, embedded, variables in (
        ("username", username, family.username),
        ("password", password, (family.password,)),
    ):
        if name not in given:
            options[name] = setting(*variables) or unquote(embedded) or required_setting(*variables)
    options |= given
    if _TRUST & given.keys():
        return options
    if "url" not in given and flag_setting(family.insecure):
        return options | {"verify_tls": False}
    if thumbprint := setting("VSPHERE_THUMBPRINT") or _known_thumbprint(str(options["url"])):
        return options | {"thumbprint": thumbprint}
    return options | {"ca_file": setting("VSPHERE_CA_FILE", "GOVC_TLS_CA_CERTS")}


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
