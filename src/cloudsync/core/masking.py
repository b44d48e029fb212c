"""What to hide of a spec's or a cloud's value, in a `Change` and in a message."""

from collections.abc import Iterator, Mapping
from typing import Any

from cloudsync.core.fields import Hidden, Wrapped
from cloudsync.core.merging import REMOVE, unwrap
from cloudsync.core.specs import Part, Spec
from cloudsync.core.text import MASK, name_of_entry, names_a_secret

_DESCRIBING = frozenset(
    ("id", "name", "type", "identity", "server", "username", "reference", "metadata", "keyVaultUrl")
)
"""Keys that say which secret is meant. An error about it would be useless without their values."""


def masked(path: str, value: Any) -> Any:
    """Plain data, without secret fields and without any text below a key that names a secret.

    `path` is where the value lies, with dots. A reference is shown as its label.
    """
    value = unwrap(value)[0]
    if value is REMOVE:
        return None
    if isinstance(value, Hidden) or (isinstance(value, str | Wrapped) and names_a_secret(path)):
        return MASK
    if isinstance(value, Spec) and Spec._identified(value):
        return value._label()
    if isinstance(value, Part):
        return {name: masked(f"{path}.{name}", each) for name, each in value if each is not None}
    if isinstance(value, Mapping):
        return {key: masked(f"{path}.{name_of_entry(value, key)}", value[key]) for key in value}
    return [masked(path, each) for each in value] if isinstance(value, list | tuple) else value


def to_mask(value: object, *, secret: bool = False) -> Iterator[str]:
    """What no message may quote: its secrets, and those of the specs that it refers to."""
    value = unwrap(value)[0]
    if isinstance(value, str | Wrapped):
        if secret or isinstance(value, Hidden):
            yield value.text if isinstance(value, Wrapped) else str(value)
    elif isinstance(value, Part):
        yield from value._encoded_secrets()
        for each in vars(value).values():
            if each is not None:
                yield from to_mask(each)
    elif isinstance(value, Mapping):
        for key, each in value.items():
            below_one = secret and key not in _DESCRIBING
            yield from to_mask(each, secret=below_one or names_a_secret(name_of_entry(value, key)))
    elif isinstance(value, list | tuple):
        for each in value:
            yield from to_mask(each, secret=secret)
