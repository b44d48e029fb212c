"""How a VM that is no plain clone shows where it came from. These are stored formats."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from cloudsync.adapter.specs import in_a_block, mark_for
from cloudsync.vsphere.wire.names import unescape


def interim_name(folder: str, name: str, item: str, stack: str | None) -> str:
    """What a VM from a library item is called until it has its mark."""
    of_item = mark_for("vsphere", "item", item)[3:11]
    return f"{name[:63]}_{of_item}{_seal(folder, name, of_item, stack)}"


def name_to_come(own: Mapping[str, Any], stack: str | None) -> str | None:
    """If a run of this stack gave the VM an interim name, the one that it was to get."""
    found = re.fullmatch(r"(.+)_([0-9a-f]{8})([0-9a-f]{8})", unescape(own["name"]))
    if not (found and stack and (folder := own.get("parent"))):
        return None
    seals = (_seal(folder._moId, found[1], found[2], each) for each in (stack, in_a_block(stack)))
    return found[1] if found[3] in seals else None


def _seal(folder: str, name: str, of_item: str, stack: str | None) -> str:
    return mark_for("vsphere", "new vm", folder, name, of_item, stack or "")[3:11]


class Origin(NamedTuple):
    """What a VM was made from, unless that was a `template`."""

    field: str
    identity: str = ""
    """A package's fingerprint, or a library item's id."""
    text: str = ""
    """A package's path, or its URL without any secret."""

    def __str__(self) -> str:
        return ",".join(self)
