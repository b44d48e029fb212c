"""Making text from users and servers safe to show."""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable
from urllib.parse import quote, quote_plus

MASK = "***"
CUT = " ..."
"""Stands for the rest of a message that was too long."""

_LISTED = 10
_TELLING = 64
_PLAIN_RUN = re.compile(r"[A-Za-z0-9]+")
_ESCAPES: tuple[Callable[[str], str], ...] = (
    lambda text: printable(text),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: text.replace('"', '\\"'),
    lambda text: html.escape(text, quote=False),
    lambda text: html.escape(text).replace("&#x27;", "&apos;"),
    html.escape,
    lambda text: quote(text, safe="", errors="replace"),
    lambda text: quote_plus(text, errors="replace"),
)


def printable(text: str) -> str:
    """Escape control characters, so that a name cannot forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def redact(text: str, secrets: Iterable[str]) -> str:
    """Mask secrets that a server or a library quoted back, and the login in any URL."""
    found = {spelling for secret in secrets if secret for spelling in _spellings(secret, text)}
    spellings = sorted(found, key=lambda each: (-len(each), each))
    if spellings and CUT in text:
        *cut, last = text.split(CUT)
        text = CUT.join([*(_without_a_beginning(each, spellings) for each in cut), last])
    for secret in spellings:
        if len(secret) >= 8:
            text = text.replace(secret, MASK)
        elif secret in text:
            # Masking every "a" would both garble the message and spell out the secret.
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, text)
    # Last, or a secret that holds such a URL would no longer be found.
    return re.sub(r"(?<=://)[^/\s]+@", f"{MASK}@", text)


def _spellings(secret: str, text: str) -> set[str]:
    """A server may quote our request as it came, and formats nest, as a template does in XML."""
    secret = secret[: len(text) + 1]
    encoded = base64.b64encode(secret.encode(errors="replace")).decode()
    # No escape changes letters and digits, so most texts are cleared without this work.
    runs = _PLAIN_RUN.findall(secret, 0, _TELLING)
    if not all(run in text for run in (runs[:1] if CUT in text else runs)):
        return {encoded}
    found = {secret}
    for _ in range(2):
        found |= {escape(each) for each in found for escape in _ESCAPES}
    return found | {encoded}


def _without_a_beginning(text: str, secrets: Iterable[str]) -> str:
    """A text that was cut at a space can end with the first words of a secret."""
    start = len(text)
    for secret in secrets:
        at = text.find(word := secret.partition(" ")[0] or " ")
        while 0 <= at < start and not secret.startswith(f"{text[at:]} "):
            at = text.find(word, at + 1)
        start = min(start, at) if at >= 0 else start
    return text[:start] + MASK * (start < len(text))


def listing(names: Iterable[str]) -> str:
    """Join names for a message, cutting a long list short."""
    every = list(names)
    rest = f" and {len(every) - _LISTED} more" if len(every) > _LISTED else ""
    return ", ".join(every[:_LISTED]) + rest
