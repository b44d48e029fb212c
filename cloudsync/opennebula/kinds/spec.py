"""What OpenNebula's specs and results have in common."""

import difflib
import re
import warnings
from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, Strict, model_validator

from cloudsync.adapter.engine import Operation, Options, Resource
from cloudsync.adapter.specs import (
    Entries,
    Exactly,
    FrozenMapping,
    Name,
    NameFilter,
    Page,
    Result,
    Spec,
    Text,
    Values,
    reference,
    unwrap,
)
from cloudsync.opennebula import states
from cloudsync.opennebula.documents import Document, names_in
from cloudsync.opennebula.kinds import listing
from cloudsync.opennebula.object_types import Kind
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.templates import INTERNAL, storable

BY_ID_OR_NAME = reference(int, str)

_FORBIDDEN = re.compile(r"""[&|:\\";/'#{}$<>\n\t]""")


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


def _known_state(name: str) -> str:
    """Results call a state that we do not know `STATE <number>` or `LCM_STATE <number>`."""
    if name.upper() not in states.NAMES and "STATE " not in name.upper():
        like = difflib.get_close_matches(name.upper(), states.NAMES) or ["RUNNING", "POWEROFF"]
        message = f"nothing in OpenNebula is in state {name!r}. Did you mean {' or '.join(like)}?"
        warnings.warn(message, stacklevel=1)
    return name


Id = Annotated[int, Strict(), Field(ge=0, lt=2**31)]
Stored = Annotated[Text, AfterValidator(storable)]
Word = Annotated[Name, AfterValidator(storable)]
ListedName = Annotated[Name, AfterValidator(_without_comma)]
IdOrName = Annotated[Id | Name, reference(int, str)]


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


class OpenNebulaSpec(Spec):
    @abstractmethod
    def _bind(
        self, session: OpenNebulaSession, op: Operation, options: Options
    ) -> Resource[Any, Result]: ...


class OwnedResult(Result):
    id: int
    """oned's number for it, which no later object of its kind gets."""
    state: str
    """oned's name for it, such as `RUNNING`. Kinds that have no states are always `READY`."""
    owner: str
    """The owner's user name."""
    group: str
    """Its group's name."""
    permissions: str
    """Octal digits for owner, group and others, such as `"600"`."""
    labels: tuple[str, ...]
    """The members of its attribute `LABELS`."""
    attributes: Mapping[str, str] = Field(repr=False)
    """Those with one plain value. Values under keys that name a secret are masked."""


class Filters(NameFilter):
    owner: IdOrName | None = None
    group: IdOrName | None = None
    label: Name | None = None
    state: Annotated[Name, AfterValidator(_known_state)] | None = None


class OwnedSpec(OpenNebulaSpec):
    """An object with an owner. It is known by its id, or by its name among that owner's."""

    _api: ClassVar[Kind]
    _scope = ("owner",)
    _filters = Filters
    _structured: ClassVar[Collection[str]] = ()
    """The keys that other fields stand for, or that are oned's. `attributes` keeps off them."""
    _in_results: ClassVar[Collection[str]] = ()
    """Those of them that a result's `attributes` has. A spec may repeat them as they are stored."""
    _filled_in: ClassVar[Collection[str]] = ()
    """The attributes that oned adds by itself, and that `Exactly` therefore spares."""
    _shorthands: ClassVar[Mapping[str, str]] = {"labels": "LABELS"}
    """The fields that stand for one attribute each, which may be given either way."""

    id: Id | None = None
    """In place of `name`. It also reaches other users' objects."""
    name: Annotated[Name, AfterValidator(_name)] | None = None
    """At most 128 bytes. oned refuses quotes, slashes, braces and a few more signs."""
    owner: IdOrName | None = None
    """With `name`, whose object is meant: by default your own. With `id`, who is to own it."""
    group: IdOrName | None = None
    """The group that it belongs to. By default its creator's primary one."""
    permissions: Annotated[str, BeforeValidator(_octal)] | None = None
    """Octal digits for owner, group and others, such as `"640"`: use 4, manage 2, admin 1."""
    labels: Values[ListedName] | None = None
    """They replace those that it has. None may have a comma."""
    attributes: Annotated[Entries[Stored], keys()] | None = None
    """Free-form keys in its template, or in a VM's user template."""

    @classmethod
    @abstractmethod
    def _describe(cls, state: Document) -> OwnedResult: ...

    @classmethod
    async def _page(cls, session: Any, op: Any, filters: Any, cursor: Any) -> Page[Any]:
        documents, rest = await listing.page(session, op, cls._api, filters, cursor)
        return Page([cls._describe(each) for each in documents], rest)

    @model_validator(mode="after")
    def _check_common(self) -> Self:
        entries: Mapping[str, Any] = unwrap(self.attributes or {})[0]
        for key in ("NAME", *self._structured):
            if key in entries and key not in self._in_results:
                raise ValueError(f"attributes: {key} cannot be set here")
        for field, key in self._shorthands.items():
            given, text = getattr(self, field), entries.get(key)
            same = names_in(text) if field == "labels" and isinstance(text, str) else text
            if key in entries and given not in (None, same):
                raise ValueError(f"give either {field}= or the attribute {key}, not both")
        return self


def key_of(reference: Any) -> int | str:
    """The id or name behind a validated reference."""
    if isinstance(reference, OwnedSpec):
        return str(reference.name) if reference.id is None else reference.id
    key: int | str = reference
    return key


def refers_to(reference: Any, id: str, name: str) -> bool:
    key = key_of(reference)
    return str(key) == id if isinstance(key, int) else key == name
