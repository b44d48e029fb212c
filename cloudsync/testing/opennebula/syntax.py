"""The two template syntaxes, `KEY="value"` and XML, quirks included."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from cloudsync.testing.opennebula.errors import Refusal
from cloudsync.testing.opennebula.template import Template, Vector

# The tokens of template_parser.l, which skips any character that starts none of them.
_TOKEN = re.compile(
    r"""
    \#.*\n | (?P<VARIABLE>\w+) | (?P<EQUAL_EMPTY>=[ \t]*\n) | (?P<EQUAL>=[ \t]*)
    | (?P<COMMA>,) | (?P<CBRACKET>\])
    """,
    re.VERBOSE | re.ASCII,
)
# A backslash escapes only a quote, so a value that ends in one swallows its closing quote.
_VALUE = re.compile(r'(?P<open>\[)|"(?P<quoted>(?:\\"|[^"])*)"|(?P<bare>[^=\# \t\n,\[\]]+)')
_LINE = re.compile(r".*")


def parse(text: str) -> Template:
    return _parse_xml(text) if text.startswith("<") else _Parser(text).template()


def _clean(value: str) -> str:
    return value.replace("\r\n", "\n").strip(" \t\r\n")


def _parse_xml(text: str) -> Template:
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError:
        raise Refusal("Parse error: XML Template malformed.") from None
    template = Template()
    for element in root:
        if len(element):
            vector = {child.tag.upper(): _clean(child.text) for child in element if child.text}
            template.add(element.tag.upper(), vector)
        elif element.text:
            template.add(element.tag.upper(), _clean(element.text))
    return template


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._tokens = self._scan()
        self._kind, self._value = next(self._tokens)

    def template(self) -> Template:
        template = Template()
        while self._kind != "$end":
            key = self._expect("VARIABLE").upper()
            if self._accept("EQUAL_EMPTY"):
                template.add(key, "")
                continue
            self._expect("EQUAL", "EQUAL or EQUAL_EMPTY")
            template.add(key, self._vector() if self._accept("OBRACKET") else self._string())
        return template

    def _vector(self) -> Vector:
        vector: Vector = {}
        while not self._accept("CBRACKET"):
            if vector:
                self._expect("COMMA", "COMMA or CBRACKET")
            key = self._expect("VARIABLE", "CBRACKET or VARIABLE").upper()
            self._expect("EQUAL")
            vector.setdefault(key, self._string())
        return vector

    def _string(self) -> str:
        return _clean(self._expect("STRING").replace('\\"', '"'))

    def _accept(self, kind: str) -> bool:
        if self._kind != kind:
            return False
        self._kind, self._value = next(self._tokens)
        return True

    def _expect(self, kind: str, wanted: str = "") -> str:
        value = self._value
        if not self._accept(kind):
            line = self._text.count("\n", 0, self._position)
            raise Refusal(
                f"Parse error: syntax error, unexpected {self._kind}, expecting {wanted or kind} "
                f"at line {line}, columns {self._position}:{self._position + 1}"
            )
        return value

    def _scan(self) -> Iterator[tuple[str, str]]:
        while token := _TOKEN.search(self._text, self._position):
            self._position = token.end()
            if token.lastgroup:
                yield token.lastgroup, token[0]
            if token.lastgroup == "EQUAL" and (value := _VALUE.match(self._text, token.end())):
                line = _LINE.match(self._text, token.end())
                if line and "]]>" in line[0] and line.end() >= value.end():
                    raise Refusal("Parse error.")
                self._position = value.end()
                yield "OBRACKET" if value["open"] else "STRING", value[value.lastgroup or 0]
        yield "$end", ""
