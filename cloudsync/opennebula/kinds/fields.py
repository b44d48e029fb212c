"""The types of specs' fields, and how a plain one says where oned keeps it."""

import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, Strict

from cloudsync.adapter.specs import (
    At,
    Exactly,
    FrozenMapping,
    Name,
    Part,
    Text,
    declared_fields,
    reference,
    unwrap,
)
from cloudsync.opennebula.wire.objects import ObjectType
from cloudsync.opennebula.wire.templates import INTERNAL, storable

BY_ID_OR_NAME = reference(int, str)

_FORBIDDEN = re.compile(r"""[&|:\\";/'#{}$<>\n\t]""")  # PoolObjectSQL.cc


def _name(name: str) -> str:
    if found := _FORBIDDEN.search(name):
        raise ValueError(f"OpenNebula does not allow {found[0]!r} in a name")
    if len(name.encode()) > 128:
        raise ValueError("OpenNebula allows at most 128 bytes in a name")
    return storable(name)


def _without_comma(text: str) -> str:
    if "," in text:
        raise ValueError(f"OpenNebula would split {text!r} at the comma")
    return storable(text)


def _octal(text: object) -> object:
    if not (isinstance(text, str) and re.fullmatch(r"[0-7]{3}", text)):
        raise ValueError(f"expected three octal digits such as '640', got {text!r}")
    return text


Id = Annotated[int, Strict(), Field(ge=0, lt=2**31)]
Stored = Annotated[Text, AfterValidator(storable)]
Word = Annotated[Name, AfterValidator(storable)]
ListedName = Annotated[Name, AfterValidator(_without_comma)]
IdOrName = Annotated[Id | Name, BY_ID_OR_NAME]
ObjectName = Annotated[Name, AfterValidator(_name)]
Permissions = Annotated[str, BeforeValidator(_octal)]


def not_empty_since(reason: str) -> AfterValidator:
    """For a limit that oned takes as no limit when it is empty, as a computed one can be."""

    def check(value: Any) -> Any:
        if not value:
            raise ValueError(f"it is empty, and {reason}")
        return value

    return AfterValidator(check)


ANY_HOST = not_empty_since("that would allow any host. If that is meant, give REMOVE")


def keys(*, allowed: Collection[str] = (), ignored: Collection[str] = ()) -> AfterValidator:
    """Upper-cases a mapping's keys, as oned will, and refuses those that it would not know.

    The `ignored` ones are oned's to set, and a result has them.
    """

    def check(wanted: Any) -> Any:
        entries, exactly = unwrap(wanted)
        upper = FrozenMapping(
            {k.upper(): v for k, v in entries.items() if k.upper() not in ignored}
        )
        for key in upper:
            if not re.fullmatch(r"[A-Z_][A-Z0-9_]*", key):
                raise ValueError(f"a key must be made of letters, digits and '_', got {key!r}")
            if key.startswith(INTERNAL):
                raise ValueError(f"{key} cannot be set here")
            if allowed and key not in allowed:
                raise ValueError(f"unknown key {key!r}: use one of {', '.join(allowed)}")
        return Exactly(upper) if exactly else upper

    return AfterValidator(check)


@dataclass(frozen=True, kw_only=True)
class Key(At):
    """A field that is one value in oned's templates, such as `Key("BRIDGE")`.

    A bare path is among the attributes, which `update` writes. Any other is from the root of the
    object's document, such as `"./SIZE"`. A create sends either under the path's last part.
    """

    path: str = field(kw_only=False)
    read: Callable[[str], Any] = str
    write: Callable[[Any], str] = str
    shorthand: bool = False
    """Whether a spec may set it through `attributes` instead."""

    @property
    def key(self) -> str:
        return self.path.rpartition("/")[2]

    def place(self, api: ObjectType) -> str:
        return self.path if "/" in self.path else f"{api.attributes_at}/{self.path}"

    def is_attribute(self, api: ObjectType) -> bool:
        return self.place(api) == f"{api.attributes_at}/{self.key}"

    def value(self, text: str | None) -> Any:
        return self.read(text) if text else None


@cache
def plain_fields(part: type[Part]) -> Mapping[str, Key]:
    return {name: at for name, at in declared_fields(part).items() if isinstance(at, Key)}


def number_in(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number.is_integer() else number if math.isfinite(number) else None


def count_in(text: str) -> int | None:
    return None if (number := number_in(text)) is None else int(number)


def shrinks(old: int | None, new: int) -> bool:
    return new < (old or 0)
