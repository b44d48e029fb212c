"""For a waiter that puts up with some states only for a while."""

from cloudsync.adapter.engine import now
from cloudsync.adapter.errors import NotFound
from cloudsync.opennebula.object_types import READ_LAG

_UNSEEN = "not visible"


class Patience:
    __slots__ = ("_since", "_state")

    def __init__(self) -> None:
        self._state, self._since = "", 0.0

    def seconds_in(self, state: str) -> float:
        """To be asked at every look."""
        if state != self._state:
            self._state, self._since = state, now()
        return now() - self._since

    def while_unseen(self, what: str) -> str:
        """A follower may lack it as yet, but not for long."""
        if self.seconds_in(_UNSEEN) >= READ_LAG:
            raise NotFound(f"{what} no longer exists, or this user can no longer see it")
        return _UNSEEN
