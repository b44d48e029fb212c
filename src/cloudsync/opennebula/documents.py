"""Reading the XML documents that oned returns."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from lxml import etree

from cloudsync.core import safe_xml
from cloudsync.core.errors import CloudsyncError
from cloudsync.opennebula.templates import Template, Vector


@dataclass(frozen=True)
class Document:
    element: etree._Element

    @classmethod
    def parse(cls, text: str) -> Self:
        return cls(safe_xml.parse(text.encode()))

    @property
    def id(self) -> int:
        return self.number("ID")

    @property
    def name(self) -> str:
        return self.text("NAME")

    def text(self, path: str) -> str:
        return self.element.findtext(path) or ""

    def number(self, path: str) -> int:
        return int(self.text(path) or 0)

    def all(self, path: str) -> list["Document"]:
        return [Document(element) for element in self.element.iterfind(path)]

    def numbers(self, path: str) -> list[int]:
        return [int(element.text or 0) for element in self.element.iterfind(path)]

    def vectors(self, path: str) -> list[Vector]:
        return [each.vector() for each in self.all(path)]

    def members(self) -> dict[int, "Document"]:
        """A pool's, by id. The pools of users and groups also hold quotas, which have no name."""
        return {member.id: member for member in self.all("*[ID][NAME]")}

    def vector(self, path: str = ".") -> Vector:
        """The keys and values directly under `path`; empty if there is no such section."""
        return {child.tag: child.text or "" for child in self.element.iterfind(f"{path}/*")}

    def template(self, path: str) -> Template:
        """All of a template, in a form that can be written back."""
        template: Template = {}
        for child in self.element.iterfind(f"{path}/*"):
            value = Document(child).vector() if len(child) else child.text or ""
            template.setdefault(child.tag, []).append(value)
        return template

    def xml(self) -> bytes:
        return etree.tostring(self.element)


def ids_in(text: str) -> set[int]:
    """The members of a list such as `0,100`."""
    return {int(part) for part in text.split(",") if part.strip().isdecimal()}


def id_list(ids: Iterable[int]) -> str:
    return ",".join(map(str, sorted(ids)))


def vendor_object(xml: bytes) -> Any:
    from pyone import bindings  # It pulls in gRPC, so only for those who ask.

    try:
        return bindings.parseString(xml)
    except Exception as error:  # Its errors have no common base, and quote the document.
        kind = type(error).__name__
    raise CloudsyncError(f"pyone cannot read the document that oned sent ({kind})")
