"""Getting literal text into a context, past the expansion of `$` variables.

oned has no escape for `$`. But it does not expand what a variable stands for, so such a text is
*staged*: stored as an attribute, to which the context refers. Scripts go as base64 instead, which
guests understand and which carries any character.
"""

import base64
from collections.abc import Mapping
from typing import Any

from cloudsync.adapter.specs import (
    REMOVE,
    Exactly,
    FrozenMapping,
    refuse_private_key,
    unwrap,
    without_bom,
)
from cloudsync.opennebula.context import Expand
from cloudsync.opennebula.templates import INTERNAL, Template, storable

Wanted = Mapping[str, Any] | Exactly[Mapping[str, Any]] | None

_STAGE = f"{INTERNAL}TEXT_"
# Each script's key, and the key that tells the guest of base64.
_SCRIPTS = {
    "START_SCRIPT": "START_SCRIPT_BASE64",
    "USER_DATA": "USERDATA_ENCODING",
    "USERDATA": "USERDATA_ENCODING",
}
_SEPARATOR = "@^_^"  # oned joins a context with this and "@", expands it, and splits it again.


class Staged(str):
    __slots__ = ()


def check(wanted: Any) -> Any:
    """Validates a context whose keys are in upper case."""
    entries, exactly = unwrap(wanted)
    checked = {}
    for key, value in entries.items():
        try:
            checked[key] = _checked(key, value, _is_script(key, entries))
        except ValueError as problem:
            raise ValueError(f"{key}: {problem}") from None
    return like(FrozenMapping(checked), exactly)


def encode(wanted: Wanted) -> Wanted:
    """The context to store, so that the guest gets `wanted`."""
    if wanted is None:
        return None
    entries, exactly = unwrap(wanted)
    encoded: dict[str, Any] = {}
    for key, value in entries.items():
        if _is_script(key, entries):
            # Two keys share one encoding, which the one that is being removed must not decide.
            script = _script(key, value)
            encoded |= {k: v for k, v in script.items() if isinstance(v, str) or k not in encoded}
        else:
            encoded[key] = Staged(value) if isinstance(value, str) and _altered(value) else value
    return like(encoded, exactly)


def stage(attributes: Template, encoded: Wanted) -> Template:
    """`attributes` with the texts that the context refers to, and none that it has dropped."""
    entries, exactly = unwrap({} if encoded is None else encoded)

    def dropped(key: str) -> bool:
        return entries.get(key, REMOVE if exactly else None) is not None

    kept = {
        key: values
        for key, values in attributes.items()
        if not (key.startswith(_STAGE) and dropped(key.removeprefix(_STAGE)))
    }
    return kept | {_STAGE + key: [str(v)] for key, v in entries.items() if isinstance(v, Staged)}


def as_sent(key: str, value: str | Expand) -> str:
    if isinstance(value, Expand):
        return value.text
    return f"${_STAGE}{key}" if isinstance(value, Staged) else value


def like(entries: Mapping[str, Any], exactly: bool) -> Wanted:
    return Exactly(entries) if exactly else entries


def _checked(key: str, value: Any, is_script: bool) -> Any:
    if isinstance(value, str):
        value = without_bom(refuse_private_key(value) if key == "SSH_PUBLIC_KEY" else value)
    if isinstance(value, str) and is_script:
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise ValueError("text cannot contain half of a surrogate pair")
        return value
    value = type(value)(storable(value)) if isinstance(value, str) else value
    text = value.text if isinstance(value, Expand) else value
    if isinstance(text, str) and _SEPARATOR in text:
        raise ValueError(f"OpenNebula would cut the text at {_SEPARATOR!r}. Encode it as base64")
    if key == "PASSWORD" and isinstance(value, str) and _altered(value):
        # Staging would leave a copy in the clear of what oned takes care to encrypt.
        raise ValueError(
            "OpenNebula would alter a '$' or a final backslash. Use CRYPTED_PASSWORD_BASE64 or "
            "PASSWORD_BASE64"
        )
    return value


def _is_script(key: str, entries: Mapping[str, Any]) -> bool:
    """Not if the spec also has the other key: its author has then seen to the encoding."""
    return key in _SCRIPTS and _SCRIPTS[key] not in entries


def _script(key: str, value: Any) -> dict[str, Any]:
    other = _SCRIPTS[key]
    if value is None:
        return {key: None, other: None}
    if not isinstance(value, str) or _is_plain(value):
        return {key: value, other: REMOVE}
    encoded = base64.b64encode(value.encode()).decode()
    return (
        {key: REMOVE, other: encoded} if key == "START_SCRIPT" else {key: encoded, other: "base64"}
    )


def _altered(text: str) -> bool:
    return "$" in text or text.endswith("\\")


def _is_plain(text: str) -> bool:
    try:
        return storable(text) == text and not _altered(text) and _SEPARATOR not in text
    except ValueError:
        return False
