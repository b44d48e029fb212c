"""The members of a plan: every write that an object still needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cloudsync.adapter.engine import Step
from cloudsync.adapter.errors import CloudsyncError, needs_replacement
from cloudsync.adapter.specs import Change


@dataclass(frozen=True)
class Write(Step):
    refusal: CloudsyncError | None = None
    """Why it cannot be done. `diff` lists it all the same, and `ensure` raises before any write."""
    queues: bool = False
    """Whether it hands a VM to the scheduler."""
    states: Sequence[str] = ()
    """The states of a VM in which oned takes it, unless it takes it in all."""


def refused(error: CloudsyncError, *changes: Change) -> Write:
    async def send() -> None:
        raise error

    return Write("refused", send, changes, refusal=error)


def immutable(field: str, have: object, want: object) -> Write:
    change = Change(field, have, want)
    return refused(needs_replacement(change), replace(change, needs="replacement"))
