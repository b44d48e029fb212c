"""Where a stack's mark goes on the kinds that have no `extraConfig`. These are stored formats."""

import re

from cloudsync.adapter.specs import mark_for

ATTRIBUTE = "cloudsync.mark"
"""The custom attribute of folders and resource pools."""

_IN_TEXT = re.compile(r" ?\[cloudsync-mark (v\d+:[^\]\s]+)\]")


def mark(kind: str, parent: str, name: str, stack: str) -> str:
    """`parent` is an id, and empty for a tag category."""
    return mark_for("vsphere", kind, parent, name, stack=stack)


def in_description(description: str | None) -> str | None:
    found = _IN_TEXT.search(description or "")
    return found[1] if found else None


def without_mark(description: str | None) -> str:
    return _IN_TEXT.sub("", description or "")


def with_mark(description: str | None, mark: str | None) -> str:
    return " ".join(filter(None, [description, mark and f"[cloudsync-mark {mark}]"]))


def check_description(description: str) -> str:
    if in_description(description):
        raise ValueError("it holds a [cloudsync-mark ...], which only cloudsync writes")
    return description
