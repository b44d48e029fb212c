"""`extra=`: the settings of a typed spec or part that have no field, as ARM's JSON."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self, cast

from pydantic import AfterValidator, Field, model_validator

from cloudsync.adapter.specs import (
    REMOVE,
    At,
    Late,
    Part,
    Spec,
    declared_fields,
    stands_alone,
    unwrap,
)
from cloudsync.azure.kinds.generic.body import Model, refuse_gaps, value_at
from cloudsync.azure.kinds.properties import OneOrMany, Property
from cloudsync.azure.wire.documents import PRIMARY


def _without_gaps(extra: Any) -> Any:
    refuse_gaps(extra)
    return extra


class AzurePart(Part):
    """The base of every Azure spec, and of each part of one."""

    _also_at: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The paths of the fields that declare none, which `extra` must then leave alone."""

    extra: Annotated[Annotated[Model, AfterValidator(_without_gaps)] | None, At()] = Field(
        default=None, repr=False
    )
    """Settings that have no field, as ARM's JSON or Microsoft's model. It merges as a body does."""

    @property
    def _extra(self) -> Mapping[str, Any]:
        """Once validated, it is JSON."""
        return cast(Mapping[str, Any], self.extra or {})

    @model_validator(mode="after")
    def _check_extra(self) -> Self:
        if not self.extra:
            return self
        fields = type(self).model_fields
        for name in ("id", "name", "location", "tags"):
            if name in fields and value_at(self.extra, name) is not None:
                raise ValueError(f"extra: give its {name} as {name}=")
        for name, path in typed_paths(type(self)):
            if getattr(self, name) is not None and _speaks_of(self.extra, path.split(".")):
                raise ValueError(f"extra: {path} is also given as {name}=")
        return self


def typed_paths(kind: type[AzurePart]) -> Iterator[tuple[str, str]]:
    """Each field's name, with each path that it writes."""
    for name, at in declared_fields(kind).items():
        if at.path:
            yield name, at.path
        if isinstance(at, OneOrMany):
            yield name, at.plural
    yield from ((name, path) for name, paths in kind._also_at.items() for path in paths)
    # A field that takes code to write still has its result say where it is read from.
    for name, info in kind._result.model_fields.items() if issubclass(kind, Spec) else ():
        if name in kind.model_fields:
            yield from ((name, at.path) for at in info.metadata if isinstance(at, Property))


def _speaks_of(value: Any, keys: list[str]) -> bool:
    inner, exactly = unwrap(value)
    if inner is None or not keys or exactly or inner is REMOVE or isinstance(inner, Late):
        return inner is not None
    if keys[0] == PRIMARY:
        return isinstance(inner, tuple) and any(_speaks_of(each, keys[1:]) for each in inner)
    return _speaks_of(value_at(inner, keys[0]), keys[1:])


def extras_in(part: Part, prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Its own and those of its parts, each with the start of its changes' names."""
    for name, value in vars(part).items():
        if value is None or isinstance(value, str):
            continue
        if name == "extra" and value:
            yield f"{prefix}extra", value
        elif isinstance(members := unwrap(value)[0], tuple):
            for position, each in enumerate(members):
                if _is_a_part(each):
                    known_as = getattr(each, each._known_by, position)
                    yield from extras_in(each, f"{prefix}{name}.{known_as}.")
        elif _is_a_part(value):
            yield from extras_in(value, f"{prefix}{name}.")


def _is_a_part(value: Any) -> bool:
    return isinstance(value, AzurePart) and not (isinstance(value, Spec) and stands_alone(value))
