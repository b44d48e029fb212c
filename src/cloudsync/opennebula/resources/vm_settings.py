"""Changing a VM's attributes, context, OS and graphics without erasing the rest.

Both calls can append or replace. Only replacing removes a key, and it also removes everything
else that is left out. So we append just what changed when we can, and otherwise send back all
that we read.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from cloudsync.core.errors import InvalidSpec, NeedsReplacement
from cloudsync.core.merging import Exactly, merge_entries
from cloudsync.core.results import Change
from cloudsync.opennebula import context, templates
from cloudsync.opennebula.documents import Document

Wanted = Mapping[str, Any] | Exactly[Mapping[str, Any]] | None

MARK = "CLOUDSYNC_MARK"
# What `updateconf` takes in these sections. It ignores any other key without a word.
OS_KEYS = (
    *("ARCH", "MACHINE", "KERNEL", "INITRD", "BOOTLOADER", "BOOT", "KERNEL_CMD", "ROOT"),
    *("SD_DISK_BUS", "UUID", "FIRMWARE", "FIRMWARE_FORMAT"),
)
GRAPHICS_KEYS = ("TYPE", "LISTEN", "PASSWD", "KEYMAP", "COMMAND")

_REPLACED_SECTIONS = ("OS", "FEATURES", "INPUT", "GRAPHICS", "VIDEO", "RAW", "CPU_MODEL", "CONTEXT")
_GENERATED: dict[str, Callable[[str], bool]] = {
    "CONTEXT": context.is_generated,
    "OS": lambda key: key == "UUID" or key not in OS_KEYS,
    "GRAPHICS": lambda key: key not in GRAPHICS_KEYS,
}
_PASSWORD_LENGTHS = {"VNC": 8, "SPICE": 59}
_REPLACE, _APPEND = 0, 1


@dataclass(frozen=True)
class Edit:
    text: str
    mode: int
    changes: list[Change]


def initial(field: str, wanted: Wanted) -> tuple[dict[str, str], list[Change]]:
    merged, changes = merge_entries(field, {}, wanted)
    return _as_text(merged), changes


def check_section(
    name: str, whole: Mapping[str, str], new: Mapping[str, str], *, has_nics: bool
) -> None:
    """Refuse `new` values that oned would store in another form, and so never match again."""
    if name == "GRAPHICS":
        limit = _PASSWORD_LENGTHS.get(whole.get("TYPE", "").upper())
        if limit and len(new.get("PASSWD", "").encode()) > limit:
            raise InvalidSpec(f"graphics.PASSWD: OpenNebula would cut it to {limit} characters")
    from_nics = name == "CONTEXT" and has_nics and whole.get("NETWORK", "").upper() == "YES"
    if from_nics and (key := next((key for key in new if re.match(r"ETH\d+_", key)), None)):
        raise InvalidSpec(f"context.{key}: with NETWORK=YES, OpenNebula takes it from the NIC")


def edit_attributes(vm: Document, wanted: Wanted) -> Edit | None:
    current = {k: v[0] if len(v) == 1 else v for k, v in vm.template("USER_TEMPLATE").items()}
    merged, changes = merge_entries(
        "attributes", current, wanted, generated=lambda key: key in (MARK, "ERROR", "SCHED_MESSAGE")
    )
    if not changes:
        return None
    mode = _REPLACE if current.keys() - merged.keys() else _APPEND
    sent = merged if mode == _REPLACE else _changed(current, merged)
    template = {key: value if isinstance(value, list) else [value] for key, value in sent.items()}
    return Edit(templates.write(template), mode, changes)


def edit_configuration(vm: Document, wanted: Mapping[str, Wanted]) -> Edit | None:
    """`wanted` holds the spec's mappings under their sections' names."""
    before = {name: vm.vector(f"TEMPLATE/{name}[1]") for name in _REPLACED_SECTIONS}
    after, changes = dict(before), []
    for name, entries in wanted.items():
        merged, more = merge_entries(
            name.lower(), before[name], entries, same=_same(vm, name), generated=_GENERATED[name]
        )
        after[name] = _as_text(merged)
        check_section(
            name,
            after[name],
            _changed(before[name], after[name]),
            has_nics=bool(vm.all("TEMPLATE/NIC")),
        )
        changes += more
    if not changes:
        return None
    if after["CONTEXT"] and not before["CONTEXT"]:
        raise NeedsReplacement("context: OpenNebula cannot add one to a VM that was made without")
    if not any(before[name].keys() - after[name].keys() for name in wanted):
        appended = {name: [_changed(before[name], after[name])] for name in wanted}
        return Edit(templates.write(appended), _APPEND, changes)
    removed = before["CONTEXT"].keys() - after["CONTEXT"].keys()
    if removed and min(removed) > max(after["CONTEXT"], default=""):
        # oned overlooks a removed key that sorts after all that it is sent, and the guest keeps
        # it. Leaving out this one as well gets it to notice, and oned puts it back by itself.
        after["CONTEXT"].pop("DISK_ID", None)
    return Edit(templates.write({name: [after[name]] for name in after}), _REPLACE, changes)


def _same(vm: Document, section: str) -> Callable[[str, Any, Any], bool]:
    if section == "CONTEXT":
        return lambda key, have, want: context.holds(vm, key, have, want)
    return lambda key, have, want: have.upper() == want.upper() if key == "TYPE" else have == want


def _as_text(entries: Mapping[str, Any]) -> dict[str, str]:
    return {key: context.as_text(value) for key, value in entries.items()}


def _changed(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in after.items() if before.get(key) != value}
