"""The one way in for a server's XML and JSON. Vendors' parsers get only what passed here.

Nodes are XML's elements, texts and attributes (two each), or JSON's keys and values. They and the
size are counted from the markup, before anything is parsed. Nesting is checked afterwards. Going by
recorded entries, a pool of 10,000 OpenNebula VMs has about 1,000,000 nodes at most.

A DTD is refused so that no entity is expanded and no file or URL is loaded. So is an encoding that
could hide markup from the count, such as UTF-7. Both hold for the documents inside OpenNebula's
replies, and for what `call` and `raw` return. A write whose reply is refused counts as lost.
"""

import asyncio
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lxml import etree

from cloudsync.foundation import limits
from cloudsync.foundation.errors import ConnectionFailed
from cloudsync.http.failures import Failure, Verdict
from cloudsync.http.transport import Garbled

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


def parse_xml(body: bytes) -> etree._Element:
    with _guarded(body):
        root = etree.fromstring(body, _PARSER)
        # All but the innermost element have an end tag.
        return _shallow(root) if body.count(b"</") >= limits.NESTING else root


async def parse_xml_gently(body: bytes) -> etree._Element:
    """As `parse_xml`, letting other tasks run meanwhile."""
    if len(body) <= _CHUNK:
        return parse_xml(body)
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
        raise refused_reply("has a DTD, which cloudsync never reads")
    if not _ROOT.match(body, start):
        raise Garbled
    if _OTHER_ENCODING.search(body, 0, start):
        raise refused_reply("declares an encoding that cloudsync does not read")
    if len(body) > 2 * limits.NODES and _most_nodes(body) > limits.NODES:
        raise _too_many_nodes()
    try:
        yield
    except etree.LxmlError as error:
        if "Excessive depth" in str(error):
            raise _nested_too_deep() from None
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
        raise _nested_too_deep()
    return root


def refused_reply(reason: str) -> Failure:
    """Asking again would not help, but a write with such a reply may have been carried out."""
    return Failure(Verdict.UNKNOWN, ConnectionFailed(f"the reply {reason}"), patience=0)


def _nested_too_deep() -> Failure:
    return refused_reply(f"is nested more than {limits.NESTING} deep")


def _too_many_nodes() -> Failure:
    return refused_reply(f"has more than {limits.NODES:,} nodes")


def parse_json(body: bytes) -> Any:
    if len(body) > limits.JSON_BYTES:
        raise refused_reply(f"is over {limits.JSON_BYTES // 2**20} MiB")
    # One of these comes before every key and value but the first.
    if len(body) > limits.NODES and sum(map(body.count, b"[{,:")) >= limits.NODES:
        raise _too_many_nodes()
    with suppress(RecursionError):
        content = json.loads(body)
        if body.count(b"[") + body.count(b"{") <= limits.NESTING or not limits.too_deep(content):
            return content
    raise _nested_too_deep()
