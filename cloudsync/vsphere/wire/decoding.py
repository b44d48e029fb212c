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

from lxml import etree
from pyVmomi import Iso8601, VmomiSupport, vmodl
from pyVmomi.VmomiSupport import DataObject, Enum, ManagedMethod, ManagedObject

from cloudsync.adapter.errors import CloudsyncError

Element = etree._Element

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


def reference(kind: Any, id: str) -> Any:
    """pyvmomi's constructor interns the id, and Python 3.12 never frees an interned string."""
    ref = kind.__new__(kind)
    for name, value in (("_moId", id), ("_stub", _NO_CONNECTION), ("_serverGuid", None)):
        object.__setattr__(ref, name, value)
    return ref


def result_of(response: Element, declared: Any) -> Any:
    """The value inside a `<MethodResponse>`."""
    if issubclass(declared, list):
        return declared(value_of(each, declared.Item) for each in response)
    return value_of(response[0], declared) if len(response) else None


def value_of(element: Element, declared: Any) -> Any:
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
        return lambda each: reference(_named(each.get("type")), each.text or "")
    if issubclass(kind, list):
        return lambda each: kind([value_of(item, kind.Item) for item in each])
    if kind is vmodl.LocalizedMethodFault or issubclass(kind, Exception):
        return _fault
    if issubclass(kind, DataObject):
        return _data_reader(kind)
    if kind in (str, object):
        return lambda each: each.text or ""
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
    # Every object has a `dynamicProperty`, which is obsolete and empty. They share that one.
    arrays = [
        (name, type(value))
        for name, value in defaults.items()
        if isinstance(value, list) and name != "dynamicProperty"
    ]
    fields: dict[tuple[str, str | None], tuple[str, _Reader, bool] | None] = {}

    def describe(tag: str, actual: str | None) -> tuple[str, _Reader, bool] | None:
        name = tag.rpartition("}")[2]
        if name not in defaults or name == "dynamicProperty":
            return None
        declared = kind._GetPropertyInfo(name).type
        many = issubclass(declared, list)
        return name, _reader(declared.Item if many else declared, actual), many

    def read(element: Element) -> Any:
        values = defaults.copy()
        for name, array in arrays:
            values[name] = array()
        for child in element:
            key = child.tag, child.get(_XSI_TYPE)
            try:
                field = fields[key]
            except KeyError:
                field = fields[key] = describe(*key)
            if field:
                name, reader, many = field
                if many:
                    values[name].append(reader(child))
                else:
                    values[name] = reader(child)
        data = kind.__new__(kind)
        object.__setattr__(data, "__dict__", values)
        return data

    return read
