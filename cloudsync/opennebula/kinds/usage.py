"""What uses an object, and whether it is about to let go.

An object's list of users comes from a follower, and can still have a VM that the leader has long
released. And oned keeps no account of what templates, networks and rules refer to.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import ClassVar, NamedTuple

from cloudsync.adapter.engine import Step, StepAside, now, poll_gap
from cloudsync.adapter.errors import OperationFailed, in_use
from cloudsync.adapter.wire import listing
from cloudsync.opennebula.kinds.finding import R, S
from cloudsync.opennebula.kinds.marks import claim
from cloudsync.opennebula.kinds.owning import Owning
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import (
    IMAGE,
    NETWORK,
    READ_LAG,
    ROUTER,
    SECURITY_GROUP,
    VM,
    ObjectType,
)
from cloudsync.opennebula.wire.states import Phase, status
from cloudsync.opennebula.wire.templates import Vector

_TERMINATING = ("SHUTDOWN", "EPILOG", "CLEANUP_DELETE")


class User(NamedTuple):
    kind: ObjectType
    id: int
    role: str | None = None

    def __str__(self) -> str:
        return f"{self.role or self.kind.label} {self.id}"


def still_used(users: Sequence[object], what: str = "it") -> OperationFailed:
    return in_use(OperationFailed(f"{what} is still used by {listing(map(str, users))}"))


class Usage(Owning[S, R]):
    referrers: ClassVar[Sequence[ObjectType]] = ()
    """The types of object that can refer to it without keeping oned from deleting it."""
    referred_to_as: ClassVar[str] = ""
    """How the keys that do so begin: `IMAGE` for `IMAGE_ID`, `IMAGE_UNAME` and so on."""
    _began: float | None = None
    _give_up_at = 0.0

    def users(self, state: Document) -> Sequence[User]:
        """What oned lists as using it."""
        return ()

    def is_referred_to(self, state: Document, user: Document) -> bool:
        parts = [user.vector("TEMPLATE"), *user.vectors("TEMPLATE/*")]
        return any(_names(part, self.referred_to_as, user, state) for part in parts)

    async def unlisted_users(self, state: Document) -> list[User]:
        return [
            User(kind, each.id)
            for kind in self.referrers
            for each in await self.visible(kind)
            if self.is_referred_to(state, each)
            and not (
                self._is_in_our_stack(kind, each) and self._need_not_go_first(kind, each, state)
            )
        ]

    def _need_not_go_first(self, kind: ObjectType, ours: Document, state: Document) -> bool:
        """A network and a group can refer to each other, and must not keep each other."""
        if (
            kind is SECURITY_GROUP or self.options.replacing
        ):  # The run then points it to the new one.
            return True
        return kind is NETWORK and ours.id in state.numbers("TEMPLATE/RULE/NETWORK_ID")

    async def staying(self, users: Sequence[User]) -> list[User]:
        """Those that will still be there when it is replaced."""
        stay = []
        for user in users:
            found = (await self.visible(user.kind, user.id)) if user.kind is not VM else []
            if user.kind is VM:
                found = list((await self.session.vms.some(self.op, [user.id], whole=True)).values())
            ids = [id for vm in found for id in vm.numbers("TEMPLATE/VROUTER_ID")]
            routers = [each for id in ids for each in await self.visible(ROUTER, id)]
            goes_along = any(self._is_leaving(ROUTER, each) for each in routers)
            if not (goes_along or any(self._is_leaving(user.kind, each) for each in found)):
                stay.append(user)
        return stay

    def _is_leaving(self, kind: ObjectType, found: Document) -> bool:
        # Each kind counts its ids from 0, so the number alone may be that of a stranger's.
        is_planned = found.id in self.options.leaving and self._is_in_our_stack(kind, found)
        return is_planned or _is_at_work(kind, found) or status(found).phase is Phase.GONE

    async def wait_for_leavers(
        self, state: Document, seen_at: float, users: Sequence[User], *, all_of_them: bool = False
    ) -> Step | None:
        """A step that pauses with no lock held, for as long as some of them may yet let go.

        It goes by when `state` was seen: the reads since can take long, and make it no newer.
        """
        if self._began is None:
            self._began, self._give_up_at = now(), now() + READ_LAG
        ids = [user.id for user in users if user.kind is VM]
        vms = await self.session.vms.some(self.op, ids, whole=True)
        at_work, leaving = [], []
        for user in users:
            found = vms.get(user.id) if user.kind is VM else await self._read_in_a_stack(user)
            if found and _is_at_work(user.kind, found):
                at_work.append(user)
            elif found and self._may_let_go(user.kind, found, state):
                leaving.append(user)
        everyone = len(at_work) + len(leaving) == len(users)
        if at_work and everyone:
            self._give_up_at = now() + READ_LAG
        if (at_work or leaving) and (everyone or not all_of_them) and seen_at < self._give_up_at:
            pause = partial(self._pause, at_work + leaving, now() - self._began)
            return waiting("wait for its users to let go", pause)
        return None

    async def _read_in_a_stack(self, user: User) -> Document | None:
        """From a listing, which leaves out what we may not see where `info` would refuse."""
        if not self.options.stack:
            return None
        return (await self.session.wire.members(self.op, user.kind, [user.id])).get(user.id)

    async def _pause(self, users: Sequence[User], waited: float) -> None:
        with self.op.waiting("blocked", f"{listing(map(str, users))} to let go of it"):
            await asyncio.sleep(poll_gap(self.op.policy, waited))

    def _is_in_our_stack(self, kind: ObjectType, found: Document) -> bool:
        return bool(self.options.stack and claim(kind, found, self.options.stack))

    def _may_let_go(self, kind: ObjectType, found: Document, state: Document) -> bool:
        # If it names the object by number, the stack may not know to deal with it first.
        if self.verb != "read" and self._is_in_our_stack(kind, found):
            return True
        gone = status(found).phase is Phase.GONE
        return kind is VM and (gone or not self.is_referred_to(state, found))


def waiting(name: str, wait: Callable[[], Awaitable[object]]) -> Step:
    """A step that writes nothing: it waits with no lock held, and the call then starts over."""

    async def send() -> None:
        raise StepAside(wait)

    return Step(name, send)


def _is_at_work(kind: ObjectType, found: Document) -> bool:
    """A VM that is being deleted, or a clone that is being copied, lets go when that ends."""
    if kind is VM:
        return status(found).name in _TERMINATING
    return kind is IMAGE and status(found).phase is Phase.BUSY


def _names(part: Vector, key: str, user: Document, state: Document) -> bool:
    """By id, or by a name among the objects of the owner that it gives, or else of its own."""
    if f"{key}_ID" in part:
        return part[f"{key}_ID"] == str(state.id)
    if part.get(key, part.get(f"{key}_NAME")) != state.name:
        return False
    field = "UNAME" if f"{key}_UNAME" in part and f"{key}_UID" not in part else "UID"
    return part.get(f"{key}_{field}", user.text(field)) == state.text(field)
