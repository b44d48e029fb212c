"""Waiting while oned takes a change of a security group or network to its VMs, one at a time."""

from collections.abc import Sequence

from cloudsync.adapter.engine import Step, now
from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.wire import listing
from cloudsync.opennebula.kinds.finding import R, S
from cloudsync.opennebula.kinds.resource import OwnedResource
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.watcher import Patience

_UNLISTED_FOR = 5


def vms_of(state: Document) -> list[int]:
    lists = ("UPDATED", "OUTDATED", "UPDATING", "ERROR")
    return sorted({id for name in lists for id in state.numbers(f"{name}_VMS/ID")})


class RolledOut(OwnedResource[S, R]):
    _members: Sequence[int] = ()
    """Its VMs, as last seen before our write."""

    async def plan(self, state: Document | None) -> list[Step]:
        if state and not self.has_written:
            self._members = vms_of(state)
        return await super().plan(state)

    async def until_applied(self, state: Document, things: str) -> Document:
        last_busy, kind, patience = now(), self.kind, Patience()

        def judge(seen: Document | None) -> str | None:
            nonlocal last_busy
            if seen is None:
                return patience.while_unseen(f"{kind.label} {state.id}")
            patience.seconds_in("visible")
            if behind := seen.numbers("OUTDATED_VMS/ID") + seen.numbers("UPDATING_VMS/ID"):
                last_busy = now()
                return f"{len(behind)} to go"
            # A VM is on no list for a moment as oned gets to it, and for good once deleted.
            if set(self._members) - set(vms_of(seen)) and now() - last_busy < _UNLISTED_FOR:
                return "1 to go"
            if failed := seen.numbers("ERROR_VMS/ID"):
                vms = listing(f"VM {id}" for id in failed)
                raise OperationFailed(f"the {things} are stored, but could not be applied to {vms}")
            return None

        if (last_seen := judge(state)) is None:
            return state
        what = f"the VMs of {kind.label} {state.id} to get its {things}"
        watcher = self.session.watcher
        done = await watcher.until(self.op, kind, state, judge, what=what, last_seen=last_seen)
        return done or state
