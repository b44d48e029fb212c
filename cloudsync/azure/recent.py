"""What this client has just done, which Azure may not show yet."""

from dataclasses import replace
from weakref import WeakValueDictionary

from cloudsync.adapter.engine import Operation, now
from cloudsync.azure.ids import ArmId

REPLICATION_LAG = 60
"""For how long a region of ARM may deny that a new resource exists."""


class Recent:
    def __init__(self) -> None:
        self._created: dict[str, tuple[float, ArmId]] = {}
        self._versions: dict[str, str] = {}
        self._deletes: WeakValueDictionary[str, Operation] = WeakValueDictionary()

    def note_created(self, id: ArmId) -> None:
        self._created.pop(id.key, None)
        self._created[id.key] = now(), id
        while self._created[oldest := next(iter(self._created))][0] < now() - REPLICATION_LAG:
            del self._created[oldest]

    def note_deleted(self, id: ArmId) -> None:
        for each in self.just_created_under(id):
            del self._created[each.key]
        if id.version:
            self._versions[id.type.lower()] = id.version

    def readable(self, id: ArmId) -> ArmId:
        """With the API version by which we deleted one of its type, if we did."""
        return replace(id, version=self._versions.get(id.type.lower()))

    def just_created(self, id: ArmId) -> bool:
        """Whether a 404 for it is more likely a slow replica than the truth."""
        return id.key in self._created and now() - self._created[id.key][0] < REPLICATION_LAG

    def just_created_under(self, id: ArmId) -> list[ArmId]:
        """Those of `id` and its contents that a read or a list may still lack."""
        inside = f"{id.key}/"
        keys = [key for key in self._created if key == id.key or key.startswith(inside)]
        return list(filter(self.just_created, (self._created[key][1] for key in keys)))

    def note_deleting(self, id: ArmId, op: Operation) -> None:
        self._deletes[id.key] = op

    def deleting(self, id: ArmId) -> Operation | None:
        """Our call that is deleting it or its parent, even if it has yet to send anything."""
        calls = (self._deletes.get(each.key) for each in (id, id.top))
        return next((op for op in calls if op and not op.over), None)
