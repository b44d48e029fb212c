"""A VM's context, in which oned expands `$` variables and keeps keys of its own."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from cloudsync.adapter.specs import Wrapped
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.templates import Vector, storable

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
_GENERATED = re.compile(r"DISK_ID|TARGET|VMID|ONEGATE_ENDPOINT|(ETH|PCI)\d+_\w+")
_IN_OTHER_OBJECTS = ("USER", "NETWORK", "IMAGE", "FILE")


@dataclass(frozen=True)
class Expand(Wrapped):
    """A context value whose `$` variables oned is to expand, such as `Expand("$NAME")`."""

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
"""What plain text may hold depends on its key: see `literals.check`."""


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
