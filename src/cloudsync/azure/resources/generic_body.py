"""A generic resource's body: JSON that may hold `REMOVE`, `Exactly` and secrets."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, SecretStr

from cloudsync.azure.resources.draft import folded
from cloudsync.core.fields import FrozenMapping, Hidden
from cloudsync.core.merging import REMOVE, Exactly, unwrap
from cloudsync.core.results import Change
from cloudsync.core.text import MASK, names_a_secret


def frozen(value: Any, hide: bool = False) -> Any:
    """Check and freeze it, and read the markers' serialised forms."""
    if isinstance(value, SecretStr):
        return Hidden(value.get_secret_value())
    if isinstance(value, Mapping):
        if value == {"$remove": True}:
            return REMOVE
        if value.keys() == {"$exactly"}:
            return frozen(Exactly(value["$exactly"]), hide)
        if value.keys() == {"$secret"}:
            return frozen(value["$secret"], hide=True)
        if not all(isinstance(key, str) for key in value):
            raise ValueError("JSON's keys are text")
        return FrozenMapping({key: frozen(each, hide) for key, each in value.items()})
    if isinstance(value, Exactly) and isinstance(value.value, Mapping | list | tuple):
        return Exactly(frozen(value.value, hide))
    if isinstance(value, list | tuple):
        return tuple(frozen(each, hide) for each in value)
    if isinstance(value, str):
        return Hidden(value) if hide else value
    finite = isinstance(value, float) and math.isfinite(value)
    if value is None or value is REMOVE or isinstance(value, int) or finite:
        return value
    raise ValueError(f"JSON has no place for this {type(value).__name__}")


def _serialised(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _serialised(each) for key, each in value.items()}
    if isinstance(value, tuple):
        return list(map(_serialised, value))
    if isinstance(value, Exactly):
        return {"$exactly": _serialised(value.value)}
    if isinstance(value, Hidden):
        return {"$secret": str(value)}
    return {"$remove": True} if value is REMOVE else value


def _document(value: Any) -> Any:
    if not isinstance(value := frozen(value), Mapping):
        raise ValueError("expected a mapping, such as {'location': ..., 'properties': {...}}")
    return value


Document = Annotated[Mapping[str, Any], PlainValidator(_document), PlainSerializer(_serialised)]


class Merger:
    """Merges a body into what Azure returned, and notes what that changes."""

    def __init__(self, changes: list[Change], write_only: Iterable[str]) -> None:
        self._changes = changes
        self._write_only = set(map(str.lower, write_only))

    def merge(self, path: str, current: Any, wanted: Any) -> Any:
        """The value to write. `None` stands for none."""
        inner, exactly = unwrap(wanted)
        if wanted is None:
            return current
        if path.lower() in self._write_only or isinstance(wanted, Hidden):
            return _plain(wanted)
        if isinstance(inner, Mapping):
            have = current if isinstance(current, dict) else {}
            merged = self._merge_keys(path, have, inner, exactly)
            if current is None and not inner and "./" in path:  # An id as a key, as of an identity.
                self._changes.append(Change(path, None, {}))
            return merged if merged or have or not inner else current
        if isinstance(inner, tuple) and (inner or current) and _all_named(inner, current or []):
            return self._merge_children(path, current or [], inner, exactly)
        if not self._holds(path, current, wanted):
            self._changes.append(Change(path, self._shown(path, current), self._shown(path, inner)))
            return _plain(wanted)
        if isinstance(inner, tuple) and current:  # Its members may hold what Azure never returns.
            return [self.merge(path, *pair) for pair in zip(current, inner, strict=True)]
        return current

    def _merge_keys(
        self, path: str, current: dict[str, Any], wanted: Mapping[str, Any], exactly: bool
    ) -> dict[str, Any]:
        spelling = {key.lower(): key for key in current}
        targets = {spelling.get(key.lower(), key): value for key, value in wanted.items()}
        if exactly:
            targets = dict.fromkeys(current, REMOVE) | targets
        merged = dict(current)
        for key, value in targets.items():
            merged[key] = self.merge(f"{path}.{key}".lstrip("."), current.get(key), value)
            if merged[key] is None:
                del merged[key]
        return merged

    def _merge_children(
        self, path: str, current: list[Any], wanted: tuple[Any, ...], exactly: bool
    ) -> list[Any]:
        have, want = ({each["name"]: each for each in group} for group in (current, wanted))
        return list(self._merge_keys(path, have, want, exactly).values())

    def _holds(self, path: str, current: Any, wanted: Any) -> bool:
        inner = unwrap(wanted)[0]
        if isinstance(inner, tuple):
            have = current or []
            alike = isinstance(have, list) and len(have) == len(inner)
            return alike and all(self._holds(path, *pair) for pair in zip(have, inner, strict=True))
        if isinstance(inner, Mapping):
            found: list[Change] = []  # Azure adds fields of its own, so `==` would not do.
            Merger(found, self._write_only).merge(path, current, wanted)
            return not found
        if isinstance(wanted, str) and (wanted.startswith("/") or path.endswith(".name")):
            return isinstance(current, str) and folded(current) == folded(wanted)
        return isinstance(wanted, Hidden) or current == (None if wanted is REMOVE else wanted)

    def _shown(self, path: str, value: Any) -> Any:
        value = unwrap(value)[0]
        if value is None or value is REMOVE:
            return None
        secret = isinstance(value, str) and names_a_secret(path.rpartition(".")[2])
        if secret or isinstance(value, Hidden) or path.lower() in self._write_only:
            return MASK
        if isinstance(value, Mapping):
            return {key: self._shown(f"{path}.{key}", each) for key, each in value.items()}
        return [self._shown(path, e) for e in value] if isinstance(value, list | tuple) else value


def _all_named(wanted: tuple[Any, ...], current: Any) -> bool:
    return isinstance(current, list) and all(
        isinstance(each, Mapping) and isinstance(each.get("name"), str)
        for each in (*wanted, *current)
    )


def _plain(value: Any) -> Any:
    value = unwrap(value)[0]
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items() if each not in (None, REMOVE)}
    if isinstance(value, tuple):
        return list(map(_plain, value))
    return None if value is REMOVE else value
