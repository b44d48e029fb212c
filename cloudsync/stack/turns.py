"""Keeping two runs of one stack apart."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from cloudsync.engine.client import WRITE_TIMEOUT
from cloudsync.foundation.errors import LockOrderError
from cloudsync.locks.caller_hold import CallerHold
from cloudsync.locks.keys import Key, Lock, Rank
from cloudsync.locks.registry import LockRegistry, place_of
from cloudsync.stack.scheduling import Schedule


@asynccontextmanager
async def turn(
    stack: str, registries: Iterable[LockRegistry], schedule: Schedule
) -> AsyncIterator[None]:
    """Hold the stack's key in each lock store that its clients use."""
    lock = Lock(Key(Rank.STACK, stack), True, f"stack {stack}")
    async with AsyncExitStack() as held:
        for _, locks in sorted({place_of(each): each for each in registries}.items()):
            patience = min(WRITE_TIMEOUT, schedule.time_left)
            try:
                await held.enter_async_context(CallerHold(locks, [lock], patience))
            except LockOrderError as error:
                raise LockOrderError(
                    f"stack {stack} cannot run inside a stack whose name is the same "
                    f"or sorts later, since two such runs could deadlock ({error.message})"
                ) from None
        yield
