"""Searching a VM's `snapshot` property, whose names some servers escape once and some twice."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.wire.names import unescape


def every_snapshot(info: Any) -> Iterator[Any]:
    """Parents before their children."""
    pending = list(info.rootSnapshotList) if info else []
    while pending:
        yield (node := pending.pop(0))
        pending += node.childSnapshotList


def find_snapshot(info: Any, *, name: str | None = None, id: str | None = None) -> Any:
    nodes = list(every_snapshot(info))
    # The surest reading wins.
    matches = (
        [node for node in nodes if node.snapshot._moId == id or _readings(node) == [name]]
        or [node for node in nodes if _readings(node)[0] == name]
        or [node for node in nodes if name_of(node) == name]
    )
    if len(matches) > 1:
        ids = listing(f"{node.vm._moId}/{node.snapshot._moId}" for node in matches)
        raise InvalidSpec(f"{len(matches)} snapshots are named {name!r}: {ids}")
    return next(iter(matches), None)


def as_sent(name: str, description: str | None) -> dict[str, str | None]:
    """The arguments that give a new snapshot these."""
    if unescape(name) != name:
        description = (description or "") + _note(name)
    # The server escapes `/` and `\` itself, and some would escape our escapes as well.
    return {"name": name.replace("%", "%25"), "description": description}


def name_of(node: Any) -> str:
    return _readings(node)[-1]


def description_of(node: Any) -> str:
    return str(node.description or "").removesuffix(_note(name_of(node)))


def _readings(node: Any) -> list[str]:
    """Its name unescaped once and twice, or the one of those that its description vouches for."""
    readings = [once := unescape(node.name), unescape(once)]
    return [each for each in readings if (node.description or "").endswith(_note(each))] or readings


def _note(name: str) -> str:
    """A stored format. It tells the name `a%2fb` from an `a/b` that was escaped twice."""
    return f" [cloudsync-name {quote(name, safe='')}]"
