"""From a SOAP reply to pyvmomi's objects.

pyvmomi's own reader checks every field against the schema as it sets it, which would be most of
a fleet's CPU time, and fails on an element that it does not know. This one builds the same
objects from the same type information.
"""

import base64
from collections.abc import Callable
from datetime import datetime
from functools import cache
from typing import Any, NoReturn
from xml.etree.ElementTree import Element

from pyVmomi import Iso8601, VmomiSupport, vmodl
from pyVmomi.VmomiSupport import DataObject, Enum, ManagedMethod, ManagedObject

from cloudsync.core.errors import CloudsyncError

_XSI_TYPE = "{http://www.w3.org/2001/XMLSchema-instance}type"

_Reader = Callable[[Element], Any]


class _NoConnection:
    """Stands where pyvmomi keeps a connection, through which an attribute read would block."""

    def InvokeAccessor(self, *args: object) -> NoReturn:
        raise CloudsyncError(
            "this pyvmomi object is only a reference: pass it to VSphere.call() or VSphere.read()"
        )

    InvokeMethod = InvokeAccessor


_NO_CONNECTION = _NoConnection()


def result_of(response: Element, declared: Any) -> Any:
    """The value inside a `<MethodResponse>`."""
    if issubclass(declared, list):
        return declared(_value(each, declared.Item) for each in response)
    return _value(response[0], declared) if len(response) else None


def _value(element: Element, declared: Any) -> Any:
    return _reader(declared, element.get(_XSI_TYPE))(element)


@cache
def _named(name: str) -> Any:
    name = name.rpartition(":")[2].replace("ManagedObjectReference", "ManagedObject")
    return VmomiSupport.GuessWsdlType(name)


@cache
def _reader(declared: Any, actual: str | None) -> _Reader:
    kind = declared
    if actual and declared not in (type, ManagedMethod, VmomiSupport.PropertyPath):
        try:
            kind = _named(actual)
        except KeyError:  # A subtype that is newer than pyvmomi still has its base's fields.
            if declared is object:
                raise
    if issubclass(kind, ManagedObject):
        return lambda each: _named(each.attrib["type"])(each.text or "", _NO_CONNECTION)
    if issubclass(kind, list):
        return lambda each: kind([_value(item, kind.Item) for item in each])
    if kind is vmodl.LocalizedMethodFault or issubclass(kind, Exception):
        return _fault
    if issubclass(kind, DataObject):
        return _data_reader(kind)
    parse = _parser(kind)
    return lambda each: parse(each.text or "")


def _parser(kind: Any) -> Callable[[str], Any]:
    if issubclass(kind, Enum):
        return lambda text: getattr(kind, text) if text in kind.values else text
    special: dict[Any, Callable[[str], Any]] = {
        bool: lambda text: text.lower() in ("true", "1"),
        datetime: Iso8601.ParseISO8601,
        VmomiSupport.binary: lambda text: kind(base64.b64decode(text)),
        type: lambda text: _named(text) if text else None,
        ManagedMethod: _method,
        object: str,
    }
    return special.get(kind, kind)


def _method(name: str) -> Any:
    try:
        return VmomiSupport.GuessWsdlMethod(name.rpartition(":")[2])
    except KeyError:
        return VmomiSupport.UnknownManagedMethod(name)


def _fault(element: Element) -> Any:
    """A fault inside a result travels in a wrapper that holds its message."""
    inner = element.find("{*}fault")
    if inner is None:
        return None
    try:
        kind = _named(inner.get(_XSI_TYPE, "MethodFault"))
    except KeyError:
        kind = _named("MethodFault")
    fault = _data_reader(kind)(inner)
    fault.msg = element.findtext("{*}localizedMessage")
    return fault


@cache
def _data_reader(kind: Any) -> _Reader:
    defaults = vars(kind())
    arrays = [(name, type(value)) for name, value in defaults.items() if isinstance(value, list)]
    fields: dict[str, tuple[str, Any, bool] | None] = {}

    def describe(tag: str) -> tuple[str, Any, bool] | None:
        name = tag.rpartition("}")[2]
        if name not in defaults:
            return None
        declared = kind._GetPropertyInfo(name).type
        many = issubclass(declared, list)
        return name, declared.Item if many else declared, many

    def read(element: Element) -> Any:
        data = kind.__new__(kind)
        values = vars(data)
        values.update(defaults)
        for name, array in arrays:
            values[name] = array()
        for child in element:
            if child.tag not in fields:
                fields[child.tag] = describe(child.tag)
            if field := fields[child.tag]:
                name, declared, many = field
                value = _reader(declared, child.get(_XSI_TYPE))(child)
                if many:
                    values[name].append(value)
                else:
                    values[name] = value
        return data

    return read
