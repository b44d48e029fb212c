"""Combining two specs for one resource, if neither says what the other denies."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cloudsync.engine.stacking import StackSupport
from cloudsync.foundation.errors import InvalidSpec
from cloudsync.specs.base import Part, Spec, kind_of, label_of, name_in_list, stands_alone
from cloudsync.specs.fields import FrozenMapping
from cloudsync.specs.merging import Exactly, unwrap

P = TypeVar("P", bound=Part)
Alike = Callable[[str, Any, Any], bool]


class _Conflict(Exception):
    """Carries the field's path, and not the values, which may be secrets."""


def combine(support: StackSupport[Any], first: Spec, second: Spec) -> Spec:
    def alike(field: str, one: Any, other: Any) -> bool:
        return bool(support.canonical(first, field, one) == support.canonical(first, field, other))

    try:
        if kind_of(first) is not kind_of(second):
            raise _Conflict("kind")
        return _parts("", first, second, alike, skip=("id", *kind_of(first).identity))
    except _Conflict as conflict:
        message = f"{label_of(first)} is in the stack twice, and the two differ in {conflict}"
        raise InvalidSpec(message) from None


def _parts(path: str, first: P, second: P, alike: Alike, skip: tuple[str, ...] = ()) -> P:
    update = {
        field: _values(f"{path}{field}", getattr(first, field), value, alike)
        for field, value in second
        if field not in skip and value is not None and value is not getattr(first, field)
    }
    return first.model_copy(update=update) if update else first


def _values(path: str, first: Any, second: Any, alike: Alike) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if alike(path.rpartition(".")[2], first, second):
        return first
    (one, one_exact), (other, other_exact) = unwrap(first), unwrap(second)
    keyed = _keyed(one), _keyed(other)
    if keyed[0] is None or keyed[1] is None or type(one) is not type(other):
        raise _Conflict(path)
    merged = dict(keyed[0])
    for key, (name, value) in keyed[1].items():
        name, known = merged.get(key, (name, None))
        if known is not None and isinstance(one, tuple):
            merged[key] = name, _parts(f"{path}.{name}.", known, value, alike, skip=("name",))
        else:
            merged[key] = name, _values(f"{path}.{name}", known, value, alike)
    for exact, own in zip((one_exact, other_exact), keyed, strict=True):
        extra = [name for key, (name, _) in merged.items() if key not in (own or {})]
        if exact and extra:
            raise _Conflict(f"{path}.{extra[0]}, which Exactly would remove")
    members = dict(merged.values())
    value = FrozenMapping(members) if isinstance(one, Mapping) else tuple(members.values())
    return Exactly(value) if one_exact or other_exact else value


def _keyed(value: Any) -> dict[str, tuple[Any, Any]] | None:
    """A mapping's entries or a list's named children, each with its name as it is spelt."""
    if isinstance(value, Mapping):
        return {key.lower(): (key, each) for key, each in value.items()}
    if not isinstance(value, tuple):
        return None
    names = [_child_name(each) for each in value]
    if None in names:
        return None
    return {str(name).lower(): (name, each) for name, each in zip(names, value, strict=True)}


def _child_name(child: Any) -> Any:
    # A spec with a whole identity is a reference, and a list of references replaces.
    refers = isinstance(child, Spec) and stands_alone(child)
    if refers or not isinstance(child, Part):
        return None
    return name_in_list(child)
