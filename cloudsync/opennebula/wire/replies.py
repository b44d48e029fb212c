"""Decoding oned's replies. A long one is parsed in parts, so that the event loop goes on."""

import asyncio
import re
import xmlrpc.client
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from xml.parsers.expat import ExpatError

from lxml import etree

from cloudsync.adapter.errors import ConnectionFailed, Failure, OperationFailed, Verdict
from cloudsync.adapter.wire import Garbled, Reply, limits, parse_xml, parse_xml_gently
from cloudsync.opennebula.wire.classifier import classify
from cloudsync.opennebula.wire.documents import Document

_PART = 2**17
_SUCCEEDED, _HEAD = b"<boolean>1</boolean>", 400
_OPEN, _CLOSE = b"<VM_POOL>", b"</VM_POOL>"
# oned puts all of a template's values in CDATA, so a bare number after these tags is a VM's id.
_NEXT_VM = re.compile(rb"<VM><ID>[0-9]")


class Unparsed(NamedTuple):
    """A long reply that begins as a success."""

    body: bytes


def value_in(reply: Reply) -> Any:
    """The value as oned sent it. A refusal is raised."""
    _envelope(reply)
    return _value(reply.body)


def document_in(reply: Reply) -> Document | Unparsed:
    if reply.status == 200 and len(reply.body) > _PART and _SUCCEEDED in reply.body[:_HEAD]:
        return Unparsed(reply.body)
    return Document.parse(_xml_in(_envelope(reply)) or str(_value(reply.body)).encode())


async def whole(found: Document | Unparsed) -> Document:
    if isinstance(found, Document):
        return found
    with _well_formed():
        xml = _xml_in(await parse_xml_gently(found.body))
        return Document(await parse_xml_gently(xml))


async def each_vm(pool: Document | Unparsed, visit: Callable[[Document], object]) -> None:
    """Go through a pool of VMs without ever having all of it as a tree."""
    if isinstance(pool, Document):
        for vm in pool.members().values():
            visit(vm)
        return
    with _well_formed():
        for part in _parts(_xml_in(await parse_xml_gently(pool.body))):
            await asyncio.sleep(0)
            await each_vm(Document.parse(part), visit)


def _parts(pool: bytes) -> Iterator[bytes]:
    """Smaller pools, cut between two VMs."""
    start, opening, position = 0, b"", _PART
    outside = 0  # A position that is known to be in no CDATA section.
    while pool.startswith(_OPEN) and (found := _NEXT_VM.search(pool, position)):
        cut = found.start()
        if pool.rfind(b"<![CDATA[", outside, cut) > pool.rfind(b"]]>", outside, cut):
            # A user's text that looks like a VM.
            outside = position = pool.find(b"]]>", cut)
            if position < 0:
                break
            continue
        yield opening + pool[start:cut] + _CLOSE
        start, opening, outside, position = cut, _OPEN, cut, cut + _PART
    yield opening + pool[start:]


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except Garbled:
        error = ConnectionFailed("the reply is not well-formed XML-RPC")
        raise Failure(Verdict.UNKNOWN, error) from None


def _envelope(reply: Reply) -> etree._Element:
    if reply.status != 200:
        raise Garbled
    return parse_xml(reply.body)


def _xml_in(envelope: etree._Element) -> bytes:
    """A shortcut for a success: the standard decoder makes a call for each `&lt;` in a pool."""
    values = envelope.findall("params/param/value/array/data/value")
    if len(values) < 2 or values[0].findtext("boolean") != "1":
        return b""
    string = next(values[1].iterfind("string"), values[1])  # XML-RPC lets the tag be left out.
    return etree.tostring(string, method="text", encoding="utf-8", with_tail=False)


def _value(body: bytes) -> Any:
    try:
        answer: Any = xmlrpc.client.loads(body)[0][0]
        succeeded, value, code, *_ = answer
        if not isinstance(answer, list) or succeeded not in (True, False):
            raise Garbled
        if not succeeded:
            raise classify(int(code), str(value))
        return value
    except xmlrpc.client.Fault as fault:
        code = limits.shortened(f"XML-RPC fault {fault.faultCode}")
        raise Failure(Verdict.FATAL, OperationFailed(str(fault.faultString), code=code)) from None
    except (ExpatError, xmlrpc.client.Error, ArithmeticError, LookupError, TypeError, ValueError):
        raise Garbled from None
