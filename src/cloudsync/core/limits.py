"""Sizes far above real use, past which input is refused instead of filling the memory."""

import json
from contextlib import suppress
from typing import Any

from cloudsync.core.errors import ConnectionFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.text import CUT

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


def refused(reason: str) -> Failure:
    """Asking again would not help, but a write with such a reply may have been carried out."""
    return Failure(Verdict.UNKNOWN, ConnectionFailed(f"the reply {reason}"), patience=0)


def nested_too_deep() -> Failure:
    return refused(f"is nested more than {NESTING} deep")


def too_many_nodes() -> Failure:
    return refused(f"has more than {NODES:,} nodes")


def parse_json(body: bytes) -> Any:
    if len(body) > JSON_BYTES:
        raise refused(f"is over {JSON_BYTES // 2**20} MiB")
    # One of these comes before every key and value but the first.
    if len(body) > NODES and sum(map(body.count, b"[{,:")) >= NODES:
        raise too_many_nodes()
    with suppress(RecursionError):
        content = json.loads(body)
        if body.count(b"[") + body.count(b"{") <= NESTING or not too_deep(content):
            return content
    raise nested_too_deep()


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
