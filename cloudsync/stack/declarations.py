"""What the user hands to `Stack.add`.

A `From` whose `pick` gives `None` fails, since a rule without its source would admit everyone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, overload

from cloudsync.engine.client import Client, SpecFor
from cloudsync.foundation.errors import InvalidSpec
from cloudsync.specs.base import Spec, kind_of, label_of
from cloudsync.specs.results import Result
from cloudsync.specs.stand_ins import Late

R = TypeVar("R", bound=Result)
AnySpec = Spec | SpecFor[Any, Result]


class From(Late):
    """A field's value, to be worked out from the results of other specs in the stack.

    `From(vm, lambda vm: vm.address)`, or `From(fleet, lambda vms: [vm.address for vm in vms])`.
    It goes in `values=`, or anywhere inside an Azure spec's `body`, `model` or `extra`.

    Args:
        source: a spec that is in the stack, or a list of them.
        pick: gets its result, or the list of theirs. Returning `None` fails the resource.
    """

    @overload
    def __init__(self, source: SpecFor[Any, R], pick: Callable[[R], object], /) -> None: ...

    @overload
    def __init__(
        self, source: Sequence[SpecFor[Any, R]], pick: Callable[[list[R]], object], /
    ) -> None: ...

    def __init__(self, source: Any, pick: Callable[[Any], object], /) -> None:
        self._single = isinstance(source, Spec)
        self._sources = as_specs("From", [source] if self._single else source)
        if not callable(pick):
            raise InvalidSpec("From takes a function of the result, such as lambda vm: vm.address")
        self._pick = pick

    def __repr__(self) -> str:
        return f"From({', '.join(map(label_of, self._sources))})"

    def _value(self, results: list[Result]) -> object:
        return self._pick(results[0] if self._single else results)


@dataclass(frozen=True, kw_only=True)
class Declaration:
    client: Client[Any]
    spec: Spec
    after: tuple[Spec, ...] = ()
    values: Mapping[str, From] = field(default_factory=dict)
    existing: bool = False
    adopt: bool = False
    claim: bool = False
    protect: bool | None = None
    ignore: frozenset[str] = frozenset()
    was: Spec | None = None
    create_timeout: float | None = None
    delete_timeout: float | None = None


def as_specs(what: str, given: Any) -> tuple[Spec, ...]:
    if isinstance(given, Spec | Result | str) or not hasattr(given, "__iter__"):
        raise InvalidSpec(f"{what} takes a list of specs, got a {type(given).__name__}")
    specs = tuple(given)
    if wrong := [each for each in specs if not isinstance(each, Spec)]:
        raise InvalidSpec(f"{what} takes specs, got a {type(wrong[0]).__name__}")
    return specs


def checked_values(spec: Spec, values: Mapping[str, From]) -> dict[str, From]:
    if not isinstance(values, Mapping):
        raise InvalidSpec("values= maps fields to From(...)")
    for name, value in values.items():
        if name not in type(spec).model_fields:
            raise InvalidSpec(f"values: a {kind_of(spec).noun} has no field {name!r}")
        if name in ("id", *kind_of(spec).identity, *kind_of(spec).scope):
            raise InvalidSpec(f"values: {name} says which resource it is, so it cannot come later")
        if not isinstance(value, From):
            raise InvalidSpec(f"values: {name} must be a From. Put plain values in the spec")
    return dict(values)
