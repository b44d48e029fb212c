"""Looking into a generic body, whose keys have any case and whose values may be in `Exactly`."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from cloudsync.adapter.specs import Exactly, unwrap

_REFERENCE = re.compile(r"(?i:id)|.*[a-z0-9](Id|ID)s?")


def at(body: Any, path: str) -> Any:
    """The value at a dotted path, or `None` if any part of it is missing."""
    for key in path.lower().split("."):
        if not isinstance(body := unwrap(body)[0], Mapping):
            return None
        body = next((value for name, value in body.items() if name.lower() == key), None)
    return body


def members_at(body: Any, path: str) -> tuple[Any, ...]:
    members = unwrap(at(body, path))[0]
    return tuple(members) if isinstance(members, list | tuple) else ()


def names_at(body: Any, path: str) -> list[str]:
    return [str(at(member, "name")) for member in members_at(body, path)]


def replaced(body: Any, path: str, change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied at a path that exists. Each `Exactly` stays where it is."""
    inner, exactly = unwrap(body)
    if path:
        key, _, rest = path.lower().partition(".")
        inner = {k: replaced(v, rest, change) if k.lower() == key else v for k, v in inner.items()}
    else:
        inner = change(inner)
    return Exactly(inner) if exactly else inner


def refuse_gaps(value: Any, path: str = "", *, merges: bool = True) -> None:
    """Refuse a `None` that cannot mean "leave this alone", since the write would go without it.

    That is one in the place of a reference, and any in a list that is written whole.
    """
    value = unwrap(value)[0]
    if value is None and _REFERENCE.fullmatch(path.rpartition(".")[2]):
        raise ValueError(
            f"{path} is None. A spec that was given by name has no id: use its result's. "
            "To leave the field alone, leave it out"
        )
    if value is None and not merges:
        raise ValueError(
            f"{path} is None, which leaves nothing alone in a list whose members have no name. "
            "Give a value, or leave it out"
        )
    if isinstance(value, Mapping):
        for key, each in value.items():
            refuse_gaps(each, f"{path}.{key}".lstrip("."), merges=merges)
    elif isinstance(value, tuple):
        named = all(isinstance(at(each, "name"), str) for each in value)
        for position, each in enumerate(value):
            refuse_gaps(each, f"{path}.{position}", merges=merges and named)
