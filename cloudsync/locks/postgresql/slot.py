"""One key as this process has it and wants it, and the steps from the one to the other.

A stored format: advisory lock `2 * key.digest` is the key, and the next is its turnstile, as in
a lock file. Everyone passes the turnstile first, and whoever must wait stands in it.

PostgreSQL lets one session take a lock twice, so it is taken once, and holders are counted here.
"""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cloudsync.locks.keys import Lock
from cloudsync.locks.postgresql.session import Action, Outcome, Step

if TYPE_CHECKING:
    from cloudsync.locks.postgresql.lease import PostgresLease


@dataclass(eq=False)
class Request:
    lease: "PostgresLease"
    lock: Lock
    patient: bool
    """Whether it stays after a refusal."""
    since: float
    answer: asyncio.Future[bool]


class Slot:
    def __init__(self, digest: int) -> None:
        self.digest = digest
        self.holders: dict[PostgresLease, None] = {}
        self.requests: list[Request] = []
        self._id = 2 * digest
        self._unlock: Action | None = None  # Set while the session has the key.
        self._standing = False
        self._asked: list[Request] = []

    @property
    def untidy(self) -> bool:
        return self._key_unused or self._turnstile_unused

    @property
    def _key_unused(self) -> bool:
        return self._unlock is not None and not self.holders

    @property
    def _turnstile_unused(self) -> bool:
        return self._standing and not any(r.patient and not r.answer.done() for r in self.requests)

    def tidy(self) -> list[Step]:
        """The steps that give back what nobody here needs any more."""
        self.requests = [request for request in self.requests if not request.answer.done()]
        steps = []
        if self._unlock and not self.holders:
            steps.append(Step(self._id, self._unlock))
            self._unlock = None
        if self._turnstile_unused:
            steps.append(Step(self._id + 1, "unlock"))
            self._standing = False
        return steps

    def attempt(self) -> Step | None:
        """Straight after `tidy`: the step that asks for the key. Pass its outcome to `settle`."""
        self._asked = list(self.requests)
        if not self._asked:
            return None
        # The registry grants a key locally first, so only sharers ever meet here.
        action: Action = "lock" if self._asked[0].lock.exclusive else "share"
        if self._unlock:
            action = "none"
        if self._standing:
            return Step(self._id, action)
        return Step(self._id, action, "stand" if any(r.patient for r in self._asked) else "pass")

    def settle(self, step: Step, outcome: Outcome) -> None:
        self._standing |= step.turnstile == "stand" and outcome is not Outcome.TURNED_AWAY
        done = outcome is Outcome.DONE
        if done and step.action != "none":
            self._unlock = "unlock" if step.action == "lock" else "unshare"
        for request in self._asked:
            # One that was cancelled on the way gets nothing, and `tidy` gives its key back.
            if not request.answer.done() and (done or not request.patient):
                if done:
                    self.holders[request.lease] = None
                    request.lease.granted(request.lock)
                request.answer.set_result(done)

    def undo(self, step: Step, error: Exception) -> list[Step]:
        """The steps that undo one which may or may not have been taken."""
        for request in self._asked:
            if not request.answer.done():
                request.answer.set_exception(error)
        steps = [Step(self._id + 1, "unlock")] if step.turnstile == "stand" else []
        if step.action != "none":
            steps.append(Step(self._id, "unlock" if step.action == "lock" else "unshare"))
        return steps

    def forget(self) -> None:
        """The session has ended, and with it all that it had."""
        self.holders.clear()
        self._unlock, self._standing = None, False
