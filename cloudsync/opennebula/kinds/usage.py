"""What uses an object, and whether it is about to let go.

An object's list of users comes from a follower, and can still have a VM that the leader has long
released. And oned keeps no account of what templates, networks and rules refer to.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from cloudsync.adapter.engine import Operation, StepAside, now, poll_gap
from cloudsync.adapter.errors import OperationFailed, in_use
from cloudsync.adapter.wire import listing
from cloudsync.opennebula.documents import Document, ids_in
from cloudsync.opennebula.marks import claim
from cloudsync.opennebula.object_types import (
    IMAGE,
    NETWORK,
    READ_LAG,
    SECURITY_GROUP,
    TEMPLATE,
    VISIBLE,
    VM,
    VM_GROUP,
    Kind,
)
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.states import Phase, status
from cloudsync.opennebula.templates import Vector

_TERMINATING = ("SHUTDOWN", "EPILOG", "CLEANUP_DELETE")
_PREFIXES = {IMAGE: "IMAGE", NETWORK: "NETWORK", VM_GROUP: "VMGROUP"}
_REFERRERS = {
    IMAGE: [TEMPLATE],
    NETWORK: [TEMPLATE, SECURITY_GROUP],
    SECURITY_GROUP: [TEMPLATE, NETWORK],
    VM_GROUP: [TEMPLATE],
}


class User(NamedTuple):
    kind: Kind
    id: int
    role: str | None = None

    def __str__(self) -> str:
        return f"{self.role or self.kind.label} {self.id}"


def still_used(users: Sequence[object], what: str = "it") -> OperationFailed:
    return in_use(OperationFailed(f"{what} is still used by {listing(map(str, users))}"))


class Usage:
    def __init__(
        self, session: OpenNebulaSession, op: Operation, kind: Kind, stack: str | None
    ) -> None:
        self._session = session
        self._op = op
        self._noun = kind
        self._stack = stack
        self._began: float | None = None
        self._give_up_at = 0.0

    async def referrers(self, state: Document) -> list[User]:
        """Those that oned would let it be deleted from under."""
        found = []
        for kind in _REFERRERS.get(self._noun, ()):
            pool = await self._session.wire.pool(self._op, *kind.listing(VISIBLE))
            for each in (each for namesakes in pool.values() for each in namesakes):
                # Otherwise a network and its group that has a rule about it would keep each other.
                own_rule = kind is SECURITY_GROUP and self._is_ours(kind, each)
                if self._refers(each, state) and not own_rule:
                    found.append(User(kind, each.id))
        return found

    async def wait_for_leavers(self, state: Document, users: Sequence[User]) -> None:
        """Before a refusal. Raises `StepAside` for as long as there is cause to look again."""
        if self._began is None:
            self._began, self._give_up_at = now(), now() + READ_LAG
        seen_at = now()  # The reads below can take long, and `state` is no newer for it.
        ids = [user.id for user in users if user.kind is VM]
        vms = await self._session.vms.some(self._op, ids, whole=True)
        at_work, leaving = [], []
        for user in users:
            found = vms.get(user.id) if user.kind is VM else await self._own_kin(user)
            if found is None:
                continue
            if self._is_at_work(user.kind, found):
                at_work.append(user)
            elif self._is_ours(user.kind, found) or self._has_let_go(user.kind, found, state):
                leaving.append(user)
        if at_work and len(at_work) + len(leaving) == len(users):
            self._give_up_at = now() + READ_LAG
        if (at_work or leaving) and seen_at < self._give_up_at:
            raise StepAside(partial(self._pause, at_work + leaving, now() - self._began))

    async def _own_kin(self, user: User) -> Document | None:
        """From a listing, which leaves out what we may not see where `info` would refuse."""
        if not self._stack:
            return None
        pool = await self._session.wire.read(
            self._op, *user.kind.listing(VISIBLE, user.id, user.id)
        )
        return pool.members().get(user.id) if pool else None

    async def _pause(self, users: Sequence[User], waited: float) -> None:
        with self._op.waiting("blocked", f"{listing(map(str, users))} to let go of it"):
            await asyncio.sleep(poll_gap(self._op.policy, waited))

    def _is_at_work(self, kind: Kind, found: Document) -> bool:
        """A VM that is being deleted, or a clone that is being copied, lets go when that ends."""
        if kind is VM:
            return status(found).name in _TERMINATING
        return kind is IMAGE and status(found).phase is Phase.BUSY

    def _is_ours(self, kind: Kind, found: Document) -> bool:
        """If it names the object by number, the stack may not know to delete it first."""
        return bool(self._stack and claim(kind, found, self._stack))

    def _has_let_go(self, kind: Kind, found: Document, state: Document) -> bool:
        return kind is VM and (status(found).phase is Phase.GONE or not self._refers(found, state))

    def _refers(self, user: Document, state: Document) -> bool:
        parts = [user.vector("TEMPLATE"), *user.vectors("TEMPLATE/*")]
        if self._noun is SECURITY_GROUP:
            parts += user.vectors("AR_POOL/AR")
            return any(state.id in ids_in(part.get("SECURITY_GROUPS", "")) for part in parts)
        return any(_names(part, _PREFIXES[self._noun], user, state) for part in parts)


def _names(part: Vector, key: str, user: Document, state: Document) -> bool:
    """By id, or by a name among the objects of the owner that it gives, or else of its own."""
    if f"{key}_ID" in part:
        return part[f"{key}_ID"] == str(state.id)
    if part.get(key, part.get(f"{key}_NAME")) != state.name:
        return False
    field = "UNAME" if f"{key}_UNAME" in part and f"{key}_UID" not in part else "UID"
    return part.get(f"{key}_{field}", user.text(field)) == state.text(field)
