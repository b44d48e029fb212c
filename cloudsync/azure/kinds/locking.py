"""The lock keys of Azure's resources."""

from collections.abc import Iterable

from cloudsync.adapter.engine import Lock, cloud_lock
from cloudsync.azure.ids import ArmId


def lock_on(id: ArmId, *, exclusive: bool) -> Lock:
    """A subscription's id is unique across Azure's clouds, so the endpoint is no part of a key."""
    return cloud_lock(f"azure:{id.top.key}", id.top.label, exclusive=exclusive)


def locks_for(id: ArmId, *, deleting: bool, using: Iterable[ArmId] = ()) -> list[Lock]:
    """Every key of a write. What it is `using` must not change or vanish meanwhile."""
    if not id.path:
        # Contents share the group's key, to keep it from being deleted. A new tag on the group
        # need not wait for them.
        settings = cloud_lock(f"azure:{id.key}#settings", f"the settings of {id.label}")
        return [lock_on(id, exclusive=deleting), settings]
    shared = [*([id.resource_group] if id.group else []), *using]
    return [lock_on(id, exclusive=True), *(lock_on(each, exclusive=False) for each in shared)]
