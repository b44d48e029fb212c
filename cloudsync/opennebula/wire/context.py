"""A VM's context, in which oned expands `$` variables and keeps keys of its own.

oned has no escape for `$`. But it does not expand what a variable stands for, so literal text with
one is *staged*: stored as an attribute, to which the context refers. Scripts go as base64 instead,
which guests understand and which carries any character.
"""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from cloudsync.adapter.specs import (
    REMOVE,
    Exactly,
    FrozenMapping,
    Wrapped,
    refuse_private_key,
    unwrap,
    without_bom,
)
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.templates import INTERNAL, Template, Vector, storable

# Nothing gives back what it has matched, and no search runs past where the next would begin.
_VARIABLE = re.compile(
    r"""\\. | \$(?P<name>\w++)
    (?:\[ \s*+ (?P<key>\w++) \s*+
        (?:, \s*+ (?P<where>\w++) \s*+ = \s*+
            "?+ (?P<equals> (?<=")[^"\]]*+ | [^"\[\]]*+ ) "?+ \s*+
        )?
    \])?""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_ANYTHING = "\0"
_GENERATED = re.compile(
    r"DISK_ID|TARGET|VMID|ONEGATE_ENDPOINT|(ETH|PCI)\d+_\w+|VROUTER_(ID|KEEPALIVED_(ID|PASSWORD))"
)
_IN_OTHER_OBJECTS = ("USER", "NETWORK", "IMAGE", "FILE")
_STAGE = f"{INTERNAL}TEXT_"
# Each script's key, and the key that tells the guest of base64.
_SCRIPTS = {
    "START_SCRIPT": "START_SCRIPT_BASE64",
    "USER_DATA": "USERDATA_ENCODING",
    "USERDATA": "USERDATA_ENCODING",
}
_SEPARATOR = "@^_^"  # oned joins a context with this and "@", expands it, and splits it again.


@dataclass(frozen=True)
class Expand(Wrapped):
    """A context value whose `$` variables oned is to expand, such as `Expand("$NAME")`.

    cloudsync works out the expansion to compare it, so a rerun writes nothing. Variables from other
    objects (`$USER[...]`, `$NETWORK[...]`, `$IMAGE[...]`) match any stored value, and so does an
    expanded `PASSWORD`.
    """

    text: str
    """With variables such as `$NAME`, `$NIC[IP]` or `$USER[SSH_PUBLIC_KEY]`."""

    def __repr__(self) -> str:
        return f"Expand({self.text!r})"


def _read(value: Any) -> str | Expand:
    if isinstance(value, dict) and value.keys() == {"$expand"}:
        value = Expand(value["$expand"])
    text = value.text if isinstance(value, Expand) else value
    if not isinstance(text, str):
        raise ValueError(f"expected a string or Expand(...), got {type(text).__name__}")
    if not isinstance(value, Expand):
        return text
    if "$" in _VARIABLE.sub("", text):
        raise ValueError("in Expand(...), each '$' must start a variable: $NAME or $NIC[IP]")
    return Expand(storable(text))


def _write(value: str | Expand) -> Any:
    return {"$expand": value.text} if isinstance(value, Expand) else value


ContextValue = Annotated[str | Expand, PlainValidator(_read), PlainSerializer(_write)]
"""What plain text may hold depends on its key: see `check`."""


def is_generated(key: str) -> bool:
    return _GENERATED.fullmatch(key) is not None


def holds(vm: Document, key: str, stored: str, wanted: str | Expand) -> bool:
    """Whether writing `wanted` would give what is stored. oned keeps only the expansion."""
    if not isinstance(wanted, Expand):
        return stored == wanted
    if key == "PASSWORD":
        return True  # It is stored encrypted, and we do not know what it expanded to.
    variables = _Variables(vm)
    expected = _VARIABLE.sub(variables.value_of, wanted.text).strip()
    return _has_in_order(stored, expected.split(_ANYTHING))


def _has_in_order(text: str, pieces: list[str]) -> bool:
    """Whether it is these pieces with anything between. A pattern would try every way to cut it."""
    if len(pieces) == 1:
        return text == pieces[0]
    first, *middle, last = pieces
    position, end = len(first), len(text) - len(last)
    for piece in middle:
        if (found := text.find(piece, position, end)) < 0:
            return False
        position = found + len(piece)
    return position <= end and text.startswith(first) and text.endswith(last)


class _Variables:
    """What a VM's own document says that each stands for."""

    def __init__(self, vm: Document) -> None:
        self._plain: Vector = {}
        self._sections: dict[str, list[Vector]] = {}
        for path in ("TEMPLATE", "USER_TEMPLATE"):
            self._plain = {key: v for key, v in vm.vector(path).items() if v} | self._plain
            for section in vm.all(f"{path}/*"):
                self._sections.setdefault(section.tag, []).append(section.vector())
        self._plain |= {key: vm.text(key) for key in ("NAME", "UID", "UNAME", "GID", "GNAME")}

    def value_of(self, variable: re.Match[str]) -> str:
        """`_ANYTHING` if the document cannot tell."""
        if not variable["name"]:
            return variable[0]
        name, key, where = ((variable[part] or "").upper() for part in ("name", "key", "where"))
        if name == "TEMPLATE" or (key and name in (*_IN_OTHER_OBJECTS, "CONTEXT")):
            return _ANYTHING
        if not key:
            return self._plain.get(name, "")
        for vector in self._sections.get(name, ()):
            if not where or vector.get(where) == variable["equals"]:
                return vector.get(key, "")
        return ""


Wanted = Mapping[str, Any] | Exactly[Mapping[str, Any]] | None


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


def unless_held(vm: Document, encoded: Wanted) -> Wanted:
    """Text that a VM's context has already will not be sent, and so need not be staged."""
    entries, exactly = unwrap({} if encoded is None else encoded)
    stored = vm.vector("TEMPLATE/CONTEXT")
    held = {k: None for k, v in entries.items() if isinstance(v, Staged) and stored.get(k) == v}
    return like({**entries, **held}, exactly)


def chosen_in(context: Mapping[str, str]) -> dict[str, str]:
    """A VM's, without what oned put there. `FILES_DS` has become paths, which it would refuse."""
    from_nics = context.get("NETWORK", "").upper() == "YES"
    return {
        key: text
        for key, text in context.items()
        if key != "FILES_DS"
        and (not is_generated(key) or (key.startswith("ETH") and not from_nics))
    }


def as_wanted(stored: Vector, attributes: Vector) -> dict[str, str | Expand]:
    """A template's context as `encode` would have given it."""
    wanted: dict[str, str | Expand] = {}
    for key, text in stored.items():
        if text == f"${_STAGE}{key}" and _STAGE + key in attributes:
            wanted[key] = Staged(attributes[_STAGE + key])
        else:
            wanted[key] = Expand(text) if _altered(text) else text
    return wanted


def unstaged(template: Document) -> tuple[Vector, list[str]]:
    """A template's context with its staged texts put back, and the keys that oned will expand."""
    wanted = as_wanted(template.vector("TEMPLATE/CONTEXT"), template.vector("TEMPLATE"))
    texts = {key: v.text if isinstance(v, Expand) else str(v) for key, v in wanted.items()}
    return texts, [key for key, value in wanted.items() if isinstance(value, Expand)]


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
