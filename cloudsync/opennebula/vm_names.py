"""Which VMs have which name, since oned cannot be asked for a name."""

import math

from cloudsync.adapter.engine import Operation, now
from cloudsync.opennebula.documents import Document, id_list
from cloudsync.opennebula.object_types import VM
from cloudsync.opennebula.states import Phase, status
from cloudsync.opennebula.wire import Wire

_TRUSTED_FOR = 30
# A leader that died can hold its last few ids under other names than its successor gave them.
_IDS_BEHIND, _IDS_AHEAD = 100, 1000


class VmNames:
    """The names in one listing, such as that of our own VMs.

    Ids only count up, so the VMs after the newest that we know are all that can have been made
    since. Only a whole listing shows an old VM that somebody has renamed or handed over.
    And a listing is the follower's own, so to insist is also to ask the leader for the next ids.
    """

    def __init__(self, wire: Wire, whose: int) -> None:
        self._wire = wire
        self._whose = whose
        self._ids: dict[str, dict[int, None]] = {}  # Sets would burden the garbage collector.
        self._newest = -1
        self._listed_at = self._insisted_at = -math.inf

    def ids(self, name: str) -> list[int]:
        return sorted(self._ids.get(name, ()))

    @property
    def has_just_insisted(self) -> bool:
        """A second for each hundred VMs keeps many misses from listing a large pool for each."""
        return now() - self._insisted_at < min(len(self._ids) // 100, _TRUSTED_FOR)

    async def refresh(self, op: Operation, *, insist: bool) -> None:
        """One attempt. If it fails, what was known stays."""
        began, insist = now(), insist and not self.has_just_insisted
        whole = insist or began - self._listed_at > _TRUSTED_FOR
        found: dict[int, str | None] = {}

        def note(vm: Document) -> None:
            found[vm.id] = None if status(vm).phase is Phase.GONE else vm.name

        known = -1 if whole else self._newest
        await self._wire.each_vm(op, note, *VM.listing(self._whose, -1 if whole else known + 1))
        newest = max(found, default=known)
        if insist:
            ahead = id_list(range(max(0, newest - _IDS_BEHIND), newest + 1 + _IDS_AHEAD))
            await self._wire.each_vm(op, note, "one.vmpool.infoset", ahead, False)
            self._insisted_at = now()
        if whole:
            self._ids, self._listed_at = {}, began
        self._newest = newest
        for id, name in found.items():
            if name is not None:
                self._ids.setdefault(name, {})[id] = None
