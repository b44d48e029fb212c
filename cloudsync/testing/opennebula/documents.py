"""Info documents: nested dicts in which a list is a repeated element."""

from collections.abc import Iterable
from typing import Any
from xml.sax.saxutils import escape

from cloudsync.testing.opennebula.template import Template

Document = dict[str, Any]

_REPEATABLE = {"DISK", "NIC", "SECURITY_GROUP_RULE", "SNAPSHOT"}


def to_xml(tag: str, value: object, *, cdata: bool = False) -> str:
    if isinstance(value, list):
        return "".join(to_xml(tag, item, cdata=cdata) for item in value)
    if isinstance(value, dict):
        cdata = cdata or isinstance(value, Template)
        items = sorted(value.items()) if cdata else value.items()
        content = "".join(to_xml(key, item, cdata=cdata) for key, item in items)
    else:
        content = f"<![CDATA[{value}]]>" if cdata else escape(str(value))
    return f"<{tag}>{content}</{tag}>"


def to_plain(value: object) -> Any:
    """A copy made of dicts, lists and strings."""
    if isinstance(value, Template):
        return {
            key: to_plain(values if key in _REPEATABLE or len(values) > 1 else values[0])
            for key, values in sorted(value.items())
            if values
        }
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    return str(value)


def ids(numbers: Iterable[int]) -> Document:
    return {"ID": sorted(numbers)}


def empty(*tags: str) -> Document:
    return {tag: {} for tag in tags}


def progress_lists(vms: dict[int, str]) -> Document:
    """How far a change has come with each VM of a security group or network."""
    return {
        f"{state}_VMS": ids(vm for vm, its_state in vms.items() if its_state == state)
        for state in ("UPDATED", "OUTDATED", "UPDATING", "ERROR")
    }
