"""Which resources an apply need not read again, if its survey finds nothing to do for them.

An `ensure` reads under its locks, and so after any write that was under way when it began. A survey
takes none. It comes after those writes all the same if the locks were free just before it. Any
write that begins later counts as coming after the apply, as it would once an `ensure` has returned.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from cloudsync.engine.client import call_on
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import bind
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.locks.registry import new_holding
from cloudsync.stack.graph import Node
from cloudsync.stack.survey import Survey

_AT_A_TIME = 100
"""A store can hold only so many locks."""
_PATIENCE = 5
"""A longer write holds up only what needs its lock, as each `ensure` then takes its own."""


async def find_at_rest(survey: Survey, timeout: float) -> set[Node]:
    """Call it before the survey reads anything."""
    found: set[Node] = set()

    async def try_locks(nodes: Sequence[Node], session: Any, op: Operation) -> None:
        with suppress(TimeoutError):
            for start in range(0, len(nodes), _AT_A_TIME):
                async with asyncio.timeout(_PATIENCE):
                    await _take_and_release(some := nodes[start : start + _AT_A_TIME], session, op)
                found.update(some)

    for client, nodes in survey.stocked.items():
        with suppress(CloudsyncError):  # Each one's own turn will tell.
            await call_on(client, "look for writes under way", partial(try_locks, nodes), timeout)
    return found


async def _take_and_release(nodes: Sequence[Node], session: Any, op: Operation) -> None:
    managed = (bind(node.spec, session, op, Options()) for node in nodes if not node.existing)
    locks = [lock for resource in managed for lock in await resource.locks(deleting=False)]
    holding = new_holding(session.runtime.locks, locks, op)
    try:
        await holding.acquire()
    finally:
        holding.release()
