"""Management locks, which ARM enforces before a provider sees a request."""

from cloudsync.testing.azure.cloud import Cloud
from cloudsync.testing.azure.model import type_of
from cloudsync.testing.azure.wire import ArmError, Json, Request

LOCK = "Microsoft.Authorization/locks"


def check_level(properties: Json) -> None:
    if properties.get("level") not in ("CanNotDelete", "ReadOnly"):  # The code is a guess.
        raise ArmError(400, "InvalidLockLevel", "The level must be CanNotDelete or ReadOnly.")


def refuse_if_locked(request: Request, cloud: Cloud) -> None:
    """A lock covers all that is under its scope, and stops the deletion of what is above it."""
    if type_of(request.path).lower() == LOCK.lower():
        return
    parts, deletes = request.path.split("/"), request.method == "DELETE"
    folders = [f"{'/'.join(parts[:end])}/providers/{LOCK}" for end in range(3, len(parts) + 1, 2)]
    scopes = {
        lock.id.rsplit("/", 4)[0]
        for folder in ([*folders, request.path] if deletes else folders)
        for lock in (record.resource for record in cloud.under(folder))
        if lock.kind.type.lower() == LOCK.lower()
        and (deletes or lock.properties["level"] == "ReadOnly")
    }
    if scopes:
        raise ArmError(
            409,
            "ScopeLocked",
            f"The scope '{request.path}' cannot perform {'delete' if deletes else 'write'} "
            f"operation because following scope(s) are locked: '{','.join(sorted(scopes))}'. "
            "Please remove the lock and try again.",
        )
