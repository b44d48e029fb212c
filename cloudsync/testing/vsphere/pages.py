"""A page of properties, as XML.

pyvmomi writes every value. Only the wrappers are written here, so that a value which is read
again and again is serialised once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from pyVmomi import vmodl
from pyVmomi.VmomiSupport import ManagedObject

_Query = vmodl.query.PropertyCollector
_MOST_REMEMBERED = 10_000

Serialize = Callable[[str, Any, Any, str], str]
"""From a tag, a value, its declared type and an API version to an element."""


class Content(NamedTuple):
    """An `ObjectContent`."""

    ref: Any
    values: list[tuple[str, Any]]
    missing: list[Any]

    def as_vendor_object(self) -> Any:
        known = [vmodl.DynamicProperty(name=path, val=value) for path, value in self.values]
        return _Query.ObjectContent(obj=self.ref, propSet=known, missingSet=self.missing)


class Page(NamedTuple):
    """A `RetrieveResult`."""

    contents: list[Content]
    token: str | None


class PageWriter:
    def __init__(self, serialize: Serialize) -> None:
        self._serialize = serialize
        self._written: dict[tuple[Any, ...], str] = {}

    def xml(self, page: Page, version: str) -> str:
        parts = [f"<token>{page.token}</token>"] if page.token else []
        for ref, values, missing in page.contents:
            parts += "<objects>", self._element("obj", ref, ManagedObject, version)
            for path, value in values:
                val = self._element("val", value, object, version)
                parts.append(f"<propSet><name>{path}</name>{val}</propSet>")
            for each in missing:
                parts.append(self._serialize("missingSet", each, _Query.MissingProperty, version))
            parts.append("</objects>")
        return f"<returnval>{''.join(parts)}</returnval>"

    def _element(self, tag: str, value: Any, declared: Any, version: str) -> str:
        key = tag, version, _identity(value)
        if (xml := self._written.get(key)) is None:
            if len(self._written) >= _MOST_REMEMBERED:
                self._written.clear()
            xml = self._written[key] = self._serialize(tag, value, declared, version)
        return xml


def _identity(value: Any) -> tuple[Any, ...]:
    """Data objects compare by identity, which will do: a published one is never changed."""
    if isinstance(value, list):
        return type(value), *map(_identity, value)
    return type(value), value._moId if isinstance(value, ManagedObject) else value
