"""Sending the writes that queue on one parent as one.

Each takes a seat before it asks for its locks. Whoever gets the parent's lock *leads*: it reads
the parent, works out every seated write from that read, sends them together, and hands each
*rider* its state from the read that follows. A rider keeps waiting for the lock all the while. So
if anything goes wrong, it simply has its turn, and the write path starts from a fresh read.
"""

import asyncio
import contextvars
from abc import abstractmethod
from collections.abc import AsyncIterator, Hashable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from cloudsync.engine.plan import Step
from cloudsync.engine.resource import State, Target
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.locks.keys import Lock

if TYPE_CHECKING:
    from cloudsync.engine.write_path import Run

Parent = TypeVar("Parent")


class Member(Target[State], Generic[State, Parent]):
    """A target that can be written through its parent, whose exclusive lock it must name.

    The leader calls its `next_write`, so that must only compare: no request, and no wait.
    """

    @property
    @abstractmethod
    def batch_key(self) -> Hashable | None:
        """Equal for members that can share a write. `None` to be written alone."""

    @property
    @abstractmethod
    def member_key(self) -> Hashable:
        """Equal for writes to the same member, which must take turns."""

    @abstractmethod
    async def read_parent(self) -> Parent | None:
        """The parent, once nothing is in progress on it. `None` sends everyone on alone."""

    @abstractmethod
    def within(self, parent: Parent) -> State | None:
        """What `read` would have returned, taken from the parent."""

    @abstractmethod
    async def send_together(self, parent: Parent, members: Sequence[Self]) -> None:
        """One write for what `next_write` has just found for each. `self` is among them."""

    def to_blame(self, error: CloudsyncError) -> bool:
        """Whether the failure of a shared write may be this member's, which then goes alone.

        If nobody is, the members try again in two halves.
        """
        return False


@dataclass(eq=False)
class Seat:
    run: "Run[Any]"
    member: Member[Any, Any]
    locks: Sequence[Lock]
    queue: dict["Seat", None]
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    """The caller's, which knows the holds around the call."""
    cohort: object = None
    """Only seats of one cohort share a write."""
    step: Step | None = None
    """What it needs, by the leader's last read."""
    served: bool = False
    _interrupt: asyncio.Timeout | None = None

    def companions(self) -> list["Seat"]:
        """Those who could ride with this seat, one for each member."""
        riders = {self.member.member_key: self}
        for seat in self.queue:
            if seat.cohort is self.cohort and not seat.served and not seat.run.op.over:
                riders.setdefault(seat.member.member_key, seat)
        return list(riders.values())[1:]

    def go_alone(self) -> None:
        self.cohort = object()

    def serve(self) -> None:
        """End its wait: the leader has seen that it needs nothing more."""
        self.served = True
        if self._interrupt:
            self._interrupt.reschedule(0)


class Seats:
    """A client's queued members, by parent."""

    def __init__(self) -> None:
        self._queues: dict[Hashable, dict[Seat, None]] = {}

    @asynccontextmanager
    async def take(
        self, run: "Run[Any]", member: Member[Any, Any], locks: Sequence[Lock]
    ) -> AsyncIterator[Seat]:
        """The block is cut short if a leader serves the seat."""
        key = member.batch_key
        seat = Seat(run, member, locks, self._queues.setdefault(key, {}))
        seat.queue[seat] = None
        try:
            async with asyncio.timeout(None) as seat._interrupt:
                yield seat
        except TimeoutError:
            if not seat.served:
                raise
        finally:
            del seat.queue[seat]
            if not seat.queue:
                del self._queues[key]
