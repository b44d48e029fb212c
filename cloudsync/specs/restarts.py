"""The note of a restart that is under way, by which a rerun knows it for its own."""

from collections.abc import Iterable

from cloudsync.foundation.changes import Change


def restarted_for(changes: Iterable[Change]) -> str:
    """A stored format: the names of the spec's fields that need it, with spaces between them."""
    names = {change.field.partition(".")[0] for change in changes if change.needs == "restart"}
    return " ".join(sorted(names))


def gives_any(spec: object, note: str) -> bool:
    return any(getattr(spec, name, None) is not None for name in note.split())
