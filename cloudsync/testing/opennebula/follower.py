"""The front end as a follower in a highly available zone (RequestXRPC.cc).

It answers most reads from its own database and passes everything else to the leader.
"""

import asyncio
import pickle
from collections import deque
from collections.abc import Callable
from typing import Literal

from cloudsync.testing.opennebula.database import Database
from cloudsync.testing.opennebula.errors import Refusal

LostReply = Literal["reset", "timeout"]

# Durations and the telling phrases were observed; the words around them are xmlrpc-c's and curl's.
_CURL = "libcurl failed to execute the HTTP POST transaction, explaining:  "
_UNREACHABLE = f"{_CURL}Failed to connect to leader port 2633: Connection refused"
_ELECTING = "Cannot process request, oned cluster in election mode"
_LOST: dict[LostReply, tuple[float, str]] = {
    "reset": (0, f"{_CURL}Recv failure: Connection reset by peer"),
    "timeout": (10, "RPC call timed out and aborted"),
}
_UNREACHABLE_SECONDS = 5
_ELECTION_SECONDS = 2  # a guess


class Follower:
    def __init__(self, leader: Database, time_scale: float) -> None:
        self.dies_in_next_write: LostReply | None = None
        self._leader = leader
        self._time_scale = time_scale
        self._leader_died = float("-inf")
        self._lag = 0.0
        self._copies: deque[tuple[float, bytes]] = deque()

    def kill_leader(self) -> None:
        self._leader_died = _now()

    async def forward(self, run: Callable[[], int | str], *, writes: bool) -> int | str:
        since = _now() - self._leader_died
        if since < _UNREACHABLE_SECONDS * self._time_scale:
            raise Refusal(_UNREACHABLE)
        if since < (_UNREACHABLE_SECONDS + _ELECTION_SECONDS) * self._time_scale:
            raise Refusal(_ELECTING)
        result = run()
        if writes and self.dies_in_next_write:
            seconds, message = _LOST[self.dies_in_next_write]
            self.dies_in_next_write = None
            self.kill_leader()
            await asyncio.sleep(seconds * self._time_scale)
            raise Refusal(message)
        return result

    def lag(self, seconds: float) -> None:
        self._lag = seconds
        self._copies.clear()
        self.replicate()

    def replicate(self) -> None:
        """Note the leader's present state, to be shown once the lag has passed."""
        if self._lag:
            self._copies.append((_now(), pickle.dumps(self._leader)))
            self._catch_up()

    def database(self) -> Database:
        if not self._lag:
            return self._leader
        self._catch_up()
        copy: Database = pickle.loads(self._copies[0][1])
        return copy

    def _catch_up(self) -> None:
        while len(self._copies) > 1 and self._copies[1][0] + self._lag <= _now():
            self._copies.popleft()


def _now() -> float:
    return asyncio.get_running_loop().time()
