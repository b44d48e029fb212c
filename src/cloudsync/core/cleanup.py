"""Removing what a failed or cancelled `ensure` created."""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from cloudsync.core.errors import CloudsyncError
from cloudsync.core.operation import Operation
from cloudsync.core.text import printable

_log = logging.getLogger("cloudsync")


@dataclass(frozen=True)
class Cleanup:
    label: str
    remove: Callable[[Any, Operation], Awaitable[object]]
    timeout: float

    async def after(self, failed: Operation, session: Any, op: Operation) -> None:
        # A create that is still under way must land before it can be deleted, and until it has
        # we cannot tell whether the resource is ours.
        op.resource_id = failed.resource_id
        with op.waiting("working", "the write in progress to end", behind=lambda: [failed]):
            await failed.ended()
        if failed.created:
            await self.remove(session, op)

    def report(self, cause: BaseException, failure: CloudsyncError) -> None:
        """Logged as well, since asyncio shows nobody the notes of a cancellation."""
        id = f" ({failure.resource_id})" if failure.resource_id else ""
        note = printable(f"{self.label}{id} may be left behind: {failure}")
        cause.add_note(note)
        _log.warning("%s", note)
