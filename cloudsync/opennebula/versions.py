"""What older releases of oned lack. Each number is from the source of the releases around it."""

import re
from collections.abc import Iterable

from cloudsync.adapter.errors import OperationFailed

NO_SUCH_METHOD = "XML-RPC fault -506"
_METHODS = {
    "one.vm.attachsg": "6.4",
    "one.vm.detachsg": "6.4",
    "one.vmgroup.roleadd": "6.8",
    "one.vmgroup.roleupdate": "6.8",
    "one.vmgroup.roledelete": "6.8",
    "one.vm.vmgroupadd": "7.4",
    "one.vm.vmgroupdel": "7.4",
}
# Before these, `updateconf` succeeds all the same: it replaces where it was told to append, which
# erases all that was left out, or it ignores the key.
_APPENDS_SINCE = "6.2"
_FIELDS = {"os.FIRMWARE_FORMAT": "7.0.2"}


def hint_for_missing(method: str) -> str:
    return f". It needs OpenNebula {_METHODS[method]} or later" if method in _METHODS else ""


def refusal_of_updateconf(version: str, fields: Iterable[str]) -> OperationFailed | None:
    needs = {"a VM's context, os or graphics": _APPENDS_SINCE}
    needs |= {field: _FIELDS[field] for field in fields if field in _FIELDS}
    for what, since in needs.items():
        if () < _numbers(version) < _numbers(since):
            return OperationFailed(f"changing {what} needs OpenNebula {since}. This is {version}")
    return None


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]{1,9}", version[:30])))
