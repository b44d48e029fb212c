"""`cloudsync locks`: who holds what in a lock store."""

import asyncio
import json as json_format
import sys
from dataclasses import asdict, replace
from typing import Annotated

from cyclopts import Parameter

from cloudsync.foundation.errors import CloudsyncError, InvalidSetting
from cloudsync.foundation.explanation import Activity, Explanation
from cloudsync.foundation.settings import setting
from cloudsync.locks.default_store import DefaultStore
from cloudsync.locks.file_store import FileStore
from cloudsync.locks.urls import names_memory, store_at


def locks(url: str | None = None, *, json: Annotated[bool, Parameter(negative=())] = False) -> None:
    """List who holds locks in a store, oldest first, and what each is waiting for.

    In the default store, holders answer within 3 s of being asked, and on Linux a frozen one is
    shown by its pid. In a named folder a new holder can take a second to show, and a frozen one is
    shown as it last wrote. In PostgreSQL a frozen one is shown by its host and pid.

    Args:
        url: file:///dir or postgresql://user@host/database. By default CLOUDSYNC_LOCKS, which
            keeps a password out of the list of processes, or else this user's default store.
        json: print JSON, with every key of each holder.
    """
    try:
        holders = asyncio.run(_holders(url or setting("CLOUDSYNC_LOCKS")))
    except CloudsyncError as error:
        print(f"cloudsync locks: {error}", file=sys.stderr)
        sys.exit(1)
    if json:
        print(json_format.dumps([asdict(holder) for holder in holders], indent=2))
    else:
        print(Explanation(holders) if holders else "No locks are held.")


async def _holders(url: str | None) -> tuple[Activity, ...]:
    if names_memory(url):
        raise InvalidSetting("locks in memory show only in their own program, through explain()")
    store = DefaultStore() if url is None else store_at(url)
    # Opening would make the folder, and a mistyped one would then look like an idle store.
    if isinstance(store, FileStore) and not store.path.exists():
        raise InvalidSetting(f"there is no {store.path}: nothing has used this folder for locks")
    await store.open()
    try:
        holders = [
            replace(
                note.snapshot(),
                holds=tuple(
                    {key.label + ("" if key.exclusive else " (shared)"): 0 for key in note.keys}
                ),
            )
            for note in await store.holders()
        ]
    finally:
        await store.close()
    return tuple(sorted(holders, key=lambda holder: -holder.seconds))
