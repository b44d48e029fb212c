"""Pointing `from_env()` at simulators, in an environment that may be set up for real clouds."""

import os
import re
from collections.abc import Mapping

_STEERS_A_CLIENT = re.compile(
    r"(AZURE|VSPHERE|GOVC)_.*|ONE_(XMLRPC|AUTH|CA_FILE|CERT_DIR|DISABLE_SSL_VERIFY)"
)


def changes_for(simulated: Mapping[str, str], *prefixes: str) -> dict[str, str | None]:
    """What to set, and what to unset (`None`), so that real settings do not get in the way."""
    changes: dict[str, str | None] = {
        name: None
        for name in sorted(os.environ)
        if _STEERS_A_CLIENT.fullmatch(name) and name.startswith(prefixes or "")
    }
    if any(name.upper() in ("HTTP_PROXY", "HTTPS_PROXY") for name in os.environ):
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        hosts = ",".join(filter(None, [exempt, "127.0.0.1"]))
        changes |= dict.fromkeys(["NO_PROXY", "no_proxy"], "*" if exempt == "*" else hosts)
    return {**changes, **simulated}
