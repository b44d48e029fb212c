"""Waiting while oned takes a change of a security group or network to its VMs, one at a time."""

from collections.abc import Collection
from typing import Any

from cloudsync.adapter.engine import now
from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.wire import listing
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.finding import Finder
from cloudsync.opennebula.kinds.patience import Patience

_UNLISTED_FOR = 5


def vms_of(state: Document) -> list[int]:
    lists = ("UPDATED", "OUTDATED", "UPDATING", "ERROR")
    return sorted({id for name in lists for id in state.numbers(f"{name}_VMS/ID")})


async def until_applied(
    resource: Finder[Any, Any], state: Document, members: Collection[int], things: str
) -> Document:
    """`members` are its VMs as last seen before our write."""
    last_busy, kind, patience = now(), resource.kind, Patience()

    def judge(seen: Document | None) -> str | None:
        nonlocal last_busy
        if seen is None:
            return patience.while_unseen(f"{kind.label} {state.id}")
        patience.seconds_in("visible")
        if behind := seen.numbers("OUTDATED_VMS/ID") + seen.numbers("UPDATING_VMS/ID"):
            last_busy = now()
            return f"{len(behind)} to go"
        # A VM is on no list for a moment as its turn begins, and for good once it is deleted.
        if set(members) - set(vms_of(seen)) and now() - last_busy < _UNLISTED_FOR:
            return "1 to go"
        if failed := seen.numbers("ERROR_VMS/ID"):
            vms = listing(f"VM {id}" for id in failed)
            raise OperationFailed(f"the {things} are stored, but could not be applied to {vms}")
        return None

    if (last_seen := judge(state)) is None:
        return state
    what = f"the VMs of {kind.label} {state.id} to get its {things}"
    watcher = resource.session.watcher
    done = await watcher.until(resource.op, kind, state, judge, what=what, last_seen=last_seen)
    return done or state
