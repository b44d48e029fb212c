"""What to hide of a whole spec: in a `Change`, and in a message."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from cloudsync.foundation.secrecy import (
    Hidden,
    Wrapped,
    is_harmless,
    logins_in,
    looks_harmless,
    name_of_entry,
    names_a_secret,
    shown,
)
from cloudsync.foundation.text import MASK
from cloudsync.specs.base import Part, Spec, stands_alone
from cloudsync.specs.merging import REMOVE, unwrap

_DESCRIBING = frozenset(
    (
        *("id", "name", "type", "identity", "server", "username", "reference", "metadata"),
        *("keyVaultUrl", "certificateUrl", "certificateStore"),
    )
)
"""Keys that say which secret is meant. An error about it would be useless without their values."""
_SHORTEST_UNKNOWN = 6
"""To mask a shorter text that may be no secret at all would garble messages."""


class Text(NamedTuple):
    """One of a spec's texts, and where it is."""

    value: str
    field: str
    keys: tuple[str, ...] = ()
    """Those that lead to it within a free-form mapping."""
    wrapped: bool = False
    encoded: bool = False
    """It is not in the spec, but is the form in which one of its secrets is sent."""

    @property
    def path(self) -> str:
        return ".".join((self.field, *self.keys))

    @property
    def is_secret(self) -> bool:
        """Whether all of it surely is one."""
        if isinstance(self.value, Hidden):
            return True
        named = [at for at, key in enumerate(self.keys) if names_a_secret(key)]
        if not named:
            return False
        below = self.keys[named[-1] + 1 :]
        if not below or "protected" in self.keys[named[0]].lower():
            return True
        return not (_DESCRIBING.intersection(below) or looks_harmless("", self.value))


def texts_in(value: object, field: str = "", keys: tuple[str, ...] = ()) -> Iterator[Text]:
    """Those of the specs that it refers to as well."""
    value = unwrap(value)[0]
    if isinstance(value, str):
        yield Text(value, field, keys)
    elif isinstance(value, Wrapped):
        yield Text(value.text, field, keys, wrapped=True)
    elif isinstance(value, Part):
        for name, each in vars(value).items():
            if each is not None:
                yield from texts_in(each, name)
        yield from (Text(Hidden(each), "") for each in value._implied_secrets())
        yield from (Text(Hidden(each), "", encoded=True) for each in value._encoded_secrets())
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from texts_in(each, field, (*keys, name_of_entry(value, key)))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from texts_in(each, field, keys)


def secrets_in(value: object) -> Iterator[str]:
    """The texts that surely are secrets, or that have one in a URL."""
    for text in texts_in(value):
        if not text.encoded and (text.is_secret or any(logins_in(text.value))):
            yield str(text.value)


def to_mask(value: object) -> Iterator[str]:
    """What no message may quote: secrets, and what is in a mapping and not known to be harmless."""
    texts = list(texts_in(value))
    names = {text.value for text in texts if not text.keys}
    for text in texts:
        if text.is_secret:
            yield str(text.value) if text.encoded else text.value
        elif text.keys and text.value not in names and _may_be_secret(text):
            yield text.value
        for login in logins_in(text.value):
            yield from (login, login.partition(":")[2])


def _may_be_secret(text: Text) -> bool:
    if len(text.value) < _SHORTEST_UNKNOWN or text.keys[-1] in _DESCRIBING:
        return False
    return not is_harmless(text.path, text.value)


def masked(field: str, value: Any) -> Any:
    """A spec's field as plain data that is fit to show. A reference becomes its label."""
    value = unwrap(value)[0]
    if value is REMOVE:
        return None
    if isinstance(value, Hidden):
        return MASK
    if isinstance(value, Spec) and stands_alone(value):
        return value._label()
    if isinstance(value, Part):
        return {name: masked(name, each) for name, each in value if each is not None}
    if isinstance(value, Mapping):
        return shown(field, as_data(value))
    return [masked(field, each) for each in value] if isinstance(value, list | tuple) else value


def as_data(value: Any) -> Any:
    """A mapping's value without the markers that say how it merges."""
    value = unwrap(value)[0]
    if isinstance(value, Mapping):
        return {key: as_data(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_data, value))
    return None if value is REMOVE else value
