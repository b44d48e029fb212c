"""Making text from users and servers safe to show."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"PASSW|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|(PRIVATE|API|ACCESS|SHARED)[_-]?KEY|USER_?DATA"
    r"|CONNECTION[_-]?STRING"
    r"|(?<![A-Z])(PASS|PWD|SCRIPT)(?![A-Z])",
    re.IGNORECASE,
)
_LISTED = 10


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Mask secrets that a server or a library quoted back, and the login in any URL."""
    text = re.sub(r"(?<=://)[^/\s]+@", f"{MASK}@", text)
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        # Masking every "a" would both garble the message and spell out the secret.
        edge = r"(?<!\w){}(?!\w)" if len(secret) < 8 else "{}"
        text = re.sub(edge.format(re.escape(secret)), MASK, text)
    return text


def names_a_secret(key: str) -> bool:
    """Whether the value under this key of a free-form mapping should be kept out of sight."""
    return _SECRET_NAME.search(key) is not None


def name_of_entry(mapping: Mapping[Any, object], key: object) -> str:
    """Its key, unless the mapping is itself one entry: `{"name": "TOKEN", "value": ...}`."""
    return str(mapping.get("name", key) if key == "value" else key)


def listing(names: Iterable[str]) -> str:
    """Join names for a message, cutting a long list short."""
    every = list(names)
    rest = f" and {len(every) - _LISTED} more" if len(every) > _LISTED else ""
    return ", ".join(every[:_LISTED]) + rest
