"""What all OpenNebula specs have in common: an id, or a name among the user's own objects."""

import re
from abc import abstractmethod
from collections.abc import Collection
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, Strict, model_validator

from cloudsync.core.fields import FrozenMapping, Name, Text, reference
from cloudsync.core.merging import Exactly, unwrap
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, Resource
from cloudsync.core.results import Result
from cloudsync.core.specs import Spec
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.templates import storable

BY_ID_OR_NAME = reference(int, str)

_FORBIDDEN = re.compile(r"""[&|:\\";/'#{}$<>\n\t]""")


def _name(name: str) -> str:
    if found := _FORBIDDEN.search(name):
        raise ValueError(f"OpenNebula does not allow {found[0]!r} in a name")
    if len(name.encode()) > 128:
        raise ValueError("OpenNebula allows at most 128 bytes in a name")
    return storable(name)


Id = Annotated[int, Strict(), Field(ge=0, lt=2**31)]
Stored = Annotated[Text, AfterValidator(storable)]
IdOrName = Annotated[Id | Name, reference(int, str)]


def keys(*, allowed: Collection[str] = (), reserved: Collection[str] = ()) -> AfterValidator:
    """Upper-cases a mapping's keys, as oned will, and refuses those that it would ignore."""

    def check(wanted: Any) -> Any:
        entries, exactly = unwrap(wanted)
        upper = FrozenMapping({key.upper(): value for key, value in entries.items()})
        for key in upper:
            if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", key):
                raise ValueError(f"a key must be made of letters, digits and '_', got {key!r}")
            if key in reserved:
                raise ValueError(f"{key} cannot be set here")
            if allowed and key not in allowed:
                raise ValueError(f"unknown key {key!r}: use one of {', '.join(allowed)}")
        return Exactly(upper) if exactly else upper

    return AfterValidator(check)


class OpenNebulaResult(Result):
    id: int
    state: str
    """oned's name for it, such as `RUNNING` or `READY`."""


class OpenNebulaSpec(Spec):
    id: Id | None = None
    """In place of `name`. It also reaches other users' objects."""
    name: Annotated[Name, AfterValidator(_name)] | None = None

    @abstractmethod
    def _bind(
        self, session: OpenNebulaSession, op: Operation, options: Options
    ) -> Resource[Any, OpenNebulaResult]: ...

    @model_validator(mode="after")
    def _check_one_identity(self) -> Self:
        if self.id is not None and self.name is not None:
            raise ValueError("give either id= or name=, not both")
        return self


def key_of(reference: Any) -> int | str:
    """The id or name behind a validated reference."""
    if isinstance(reference, OpenNebulaSpec):
        return str(reference.name) if reference.id is None else reference.id
    key: int | str = reference
    return key


def refers_to(reference: Any, id: str, name: str) -> bool:
    key = key_of(reference)
    return str(key) == id if isinstance(key, int) else key == name
