"""Reading the XML documents that oned returns."""

from collections.abc import Iterable
from typing import Any, Self

from lxml import etree

from cloudsync.adapter.errors import CloudsyncError
from cloudsync.adapter.wire import parse_xml
from cloudsync.opennebula.wire.templates import Template, Vector


class Document:
    """An element of a reply. Paths are ElementTree's."""

    __slots__ = ("_content", "_texts", "tag")

    def __init__(self, element: etree._Element) -> None:
        self.tag = element.tag
        self._content: etree._Element | bytes = element
        self._texts: dict[str, str] = {}

    @classmethod
    def parse(cls, xml: bytes) -> Self:
        return cls(parse_xml(xml))

    def pack(self) -> None:
        """Before a long wait. A tree takes ten times its text, and keeps its siblings alive.

        What `text` has given stays at hand. Anything else parses the document again.
        """
        self._content = self.xml()

    @property
    def _element(self) -> etree._Element:
        if isinstance(self._content, bytes):
            self._content = parse_xml(self._content)
        return self._content

    @property
    def id(self) -> int:
        return self.number("ID")

    @property
    def name(self) -> str:
        return self.text("NAME")

    def text(self, path: str) -> str:
        if (text := self._texts.get(path)) is None:
            text = self._texts[path] = self._element.findtext(path) or ""
        return text

    def number(self, path: str) -> int:
        return int(self.text(path) or 0)

    def all(self, path: str) -> list["Document"]:
        return [Document(element) for element in self._element.iterfind(path)]

    def numbers(self, path: str) -> list[int]:
        return [int(element.text or 0) for element in self._element.iterfind(path)]

    def vectors(self, path: str) -> list[Vector]:
        return [each.vector() for each in self.all(path)]

    def members(self) -> dict[int, "Document"]:
        """A pool's, by id. The pools of users and groups also hold quotas, which have no name."""
        return {member.id: member for member in self.all("*[ID][NAME]")}

    def vector(self, path: str = ".") -> Vector:
        """The keys and values directly under `path`; empty if there is no such section."""
        return {child.tag: child.text or "" for child in self._element.iterfind(f"{path}/*")}

    def template(self, path: str) -> Template:
        """All of a template, in a form that can be written back."""
        template: Template = {}
        for child in self._element.iterfind(f"{path}/*"):
            value = Document(child).vector() if len(child) else child.text or ""
            template.setdefault(child.tag, []).append(value)
        return template

    def xml(self) -> bytes:
        if isinstance(self._content, bytes):
            return self._content
        # In ASCII, a key such as CAFÉ would become a tag that cannot be parsed.
        return etree.tostring(self._content, encoding="utf-8", with_tail=False)


def ids_in(text: str) -> set[int]:
    """The members of a list such as `0,100`."""
    return {int(part) for part in text.split(",") if part.strip().isdecimal()}


def names_in(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def name_list(names: Iterable[str]) -> str:
    return ",".join(dict.fromkeys(names))


def id_list(ids: Iterable[int]) -> str:
    return ",".join(map(str, sorted(ids)))


def vendor_object(xml: bytes) -> Any:
    from pyone import bindings  # It imports gRPC, which is slow, so only `raw` pays for it.

    try:
        return bindings.parseString(xml)
    except Exception as error:  # Its errors have no common base, and quote the document.
        kind = type(error).__name__
    raise CloudsyncError(f"pyone cannot read the document that oned sent ({kind})")
