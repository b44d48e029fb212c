"""The one way in for a server's XML. Vendors' parsers get only what has passed through here."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager

from lxml import etree

from cloudsync.core import limits
from cloudsync.core.transport import Garbled

# A pool of some thousand VMs is one text, which is past lxml's default limits.
_PARSER = etree.XMLParser(
    resolve_entities=False, huge_tree=True, remove_comments=True, remove_pis=True, collect_ids=False
)
_CHUNK = 2**17
_PROLOG = re.compile(rb"(\xef\xbb\xbf)?(<\?xml\s[^<>?]*+\?>)?\s*+")
_OTHER_ENCODING = re.compile(
    rb"""encoding\s*+=\s*+["'](?!utf-?8["']|(us-)?ascii|iso[-_]?8859|latin|(windows-|cp)125)""",
    re.IGNORECASE,
)
"""One in which markup can hide from a count of its bytes, such as UTF-7."""
_ROOT = re.compile(rb"<[A-Za-z_][^\0]")
_DTD = re.compile(rb"<!DOCTYPE\s++(?!(?i:html))")
_TOO_DEEP = etree.XPath(f"boolean({'/*' * (limits.NESTING + 1)})")


def parse(body: bytes) -> etree._Element:
    with _guarded(body):
        return _shallow(etree.fromstring(body, _PARSER))


async def parse_gently(body: bytes) -> etree._Element:
    """As `parse`, letting other tasks run meanwhile."""
    parser = _PARSER.copy()
    with _guarded(body):
        for start in range(0, len(body), _CHUNK):
            if start:
                await asyncio.sleep(0)
            parser.feed(body[start : start + _CHUNK])
        return _shallow(parser.close())


@contextmanager
def _guarded(body: bytes) -> Iterator[None]:
    """Only a DTD can declare entities, and it has to come before the root, so nothing may.

    lxml's options are not enough: it expands entities in attributes whatever they say.
    """
    prolog = _PROLOG.match(body)
    start = prolog.end() if prolog else 0
    if _DTD.match(body, start):
        raise limits.refused("has a DTD, which cloudsync never reads")
    if not _ROOT.match(body, start):
        raise Garbled
    if _OTHER_ENCODING.search(body, 0, start):
        raise limits.refused("declares an encoding that cloudsync does not read")
    if len(body) > 2 * limits.NODES and _most_nodes(body) > limits.NODES:
        raise limits.too_many_nodes()
    try:
        yield
    except etree.LxmlError as error:
        if "Excessive depth" in str(error):
            raise limits.nested_too_deep() from None
        raise Garbled from None


def _most_nodes(body: bytes) -> int:
    """Without parsing it. An attribute is two nodes, its name and its value."""
    count = body.count
    elements = count(b"<") - count(b"</")
    texts = count(b">") - count(b"><") - 1
    attributes = count(b"=")
    return elements + texts + (attributes and min(2 * attributes, count(b'"') + count(b"'")))


def _shallow(root: etree._Element) -> etree._Element:
    if _TOO_DEEP(root):
        raise limits.nested_too_deep()
    return root
