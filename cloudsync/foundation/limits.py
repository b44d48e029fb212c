"""Sizes far above real use, past which input is refused instead of filling the memory."""

from typing import Any

from cloudsync.foundation.errors import ConnectionFailed
from cloudsync.foundation.text import CUT

REPLY_BYTES = 128 * 2**20
JSON_BYTES = 32 * 2**20
NESTING = 100
NODES = 3_000_000
"""In one reply. Once parsed, a few bytes of markup can take fifty times their size."""
PAGES = 10_000
MESSAGE_LENGTH = 16_000
NAME_LENGTH = 8_000
TEXT_LENGTH = 16 * 2**20
FILE_BYTES = 2**20


def too_many_pages() -> ConnectionFailed:
    return ConnectionFailed(f"the list has not ended after {PAGES:,} pages")


def too_deep(value: object) -> bool:
    """Whether dicts and lists nest beyond what recursive code should meet."""
    level: list[Any] = [value]
    for _ in range(NESTING + 1):
        if not (level := [each for each in level if isinstance(each, dict | list | tuple)]):
            return False
        level = [m for each in level for m in (each.values() if isinstance(each, dict) else each)]
    return True


def shortened(message: str) -> str:
    """Cut at a space, where `redact` can tell the first part of a secret."""
    if len(message) <= MESSAGE_LENGTH:
        return message
    return message[:MESSAGE_LENGTH].rpartition(" ")[0] + CUT
