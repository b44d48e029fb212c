"""Following a write that ARM has accepted, in each of the forms that it can take, to its end.

The forms, and their order of preference, are in Microsoft's page `async-operations.md`.
"""

import asyncio
from itertools import count

from yarl import URL

from cloudsync.adapter.engine import Operation, Retrier, now, poll_gap
from cloudsync.adapter.errors import Failure, OperationFailed, OutcomeUnknown, Verdict, retry_after
from cloudsync.azure.ids import ArmId
from cloudsync.azure.session import REPLICATION_LAG, AzureSession
from cloudsync.azure.wire.classifier import classify
from cloudsync.azure.wire.documents import (
    Body,
    dig,
    has_failed,
    is_busy,
    is_running,
    is_success,
    provisioning_state,
)
from cloudsync.azure.wire.lookout import Watch
from cloudsync.azure.wire.protocol import Answer

_FAILED_POLLS = 4
_EARLY_POLLS_PENALTY = 10
"""The seconds that Microsoft.Network asks for once a poll has come too early (the recordings)."""
_SHORT_CREATE = 3
"""The most seconds that one slow create can teach us to wait for the next."""
_A_LITTLE_SOONER = 0.9
"""Or we would never learn that creates have become faster."""
_STATUS_LINK = "Azure-AsyncOperation"


class Sighting(Answer):
    """A read of the resource itself, which showed that its write has succeeded."""


class Accepted:
    """A write that ARM has taken on. Thousands may be waiting, so it keeps little of the reply."""

    def __init__(
        self, session: AzureSession, op: Operation, id: ArmId | None, method: str, reply: Answer
    ) -> None:
        self._session = session
        self._op = op
        self._id = id
        self._method = method
        self._request_id = reply.request_id
        known = id is not None and not id.version  # One of our kinds, and not the caller's own.
        self._outcome = None if _goes_on(reply, method, known=known) else reply
        self._made_it_busy = known and method in ("PUT", "PATCH") and is_busy(reply.body)
        self._hint = retry_after(reply.headers)
        self._watch: Watch | None = None

        status, location = reply.headers.get(_STATUS_LINK), reply.headers.get("Location")
        self._has_status = bool(status)
        self._monitor = session.wire.follow(link) if (link := status or location) else None
        self._own_action = method == "POST" and not known
        self._result_link = location if status and self._own_action else None

    async def finish(self, *, brief: bool = False) -> Answer | None:
        """Return once it has succeeded. Raise if it failed, or lost to another write.

        The result is its final answer, if it had one: its reply, or what its monitor led to.

        Args:
            brief: It is a create that takes only seconds.
        """
        if self._outcome:
            if self._method != "POST":
                self._check_state(self._outcome.body)
            return self._outcome
        try:
            has_ended = await self._watch_monitor(brief)
        finally:
            if self._watch:
                self._session.lookout.remove(self._watch)
        if not has_ended:
            await self._watch_resource()
            return None
        # An action's result is at its `Location`, even if its status was somewhere else.
        if self._result_link:
            url = self._session.wire.follow(self._result_link)
            return await self._poll(url, final_errors=False) or self._outcome
        return self._outcome

    async def _watch_monitor(self, brief: bool) -> bool:
        """False if the operation's own URL is of no use, and only the resource can tell."""
        verb = {"DELETE": "delete", "POST": "act on"}.get(self._method, "write")
        what = f"Azure to {verb} {self._id.label if self._id else 'the subscription'}"
        if not self._monitor:
            return False
        with self._op.waiting("working", what) as wait:
            pause = self._hint or self._op.policy.min_poll_interval
            looks = brief and self._made_it_busy and pause <= _EARLY_POLLS_PENALTY
            waiting = self._is_made_soon if looks else self._succeeds_within
            while not await waiting(pause, wait.since):
                status = await self._ask_monitor()
                if not (status and is_running(status)):
                    return bool(status)
                wait.last_seen, waiting = status, self._succeeds_within
                pause = self._hint or poll_gap(self._op.policy, now() - wait.since)
        return True

    async def _is_made_soon(self, pause: float, since: float) -> bool:
        """A new resource has to be read in the end, so a read that finds it ready saves a poll."""
        assert self._id
        first_reads, type = self._session.recent.first_reads, self._id.type
        await asyncio.sleep(waited := max(pause, first_reads.get(type, 0)))
        while (body := await self._look()) and is_busy(body):
            if now() + (pause := 2 * pause) > since + _EARLY_POLLS_PENALTY:
                break
            await asyncio.sleep(pause)
            waited += pause
        if self._outcome:
            first_reads[type] = _A_LITTLE_SOONER * min(waited, _SHORT_CREATE)
        return self._outcome is not None

    async def _ask_monitor(self) -> str | None:
        """The operation's status, or `None` if its monitor does not say. Raises if it failed."""
        if not self._monitor:
            return None
        polled = await self._poll(self._monitor, final_errors=not self._has_status)
        if polled is None:
            return None
        status = polled.body.get("status") if self._has_status else None
        if not status and polled.status == 202:
            status = "InProgress"
        elif not self._has_status:
            status = "Succeeded"
        if not status:
            return None
        if is_running(status := str(status)):
            self._hint = retry_after(polled.headers)
            if not self._has_status and (moved := polled.headers.get("Location")):
                self._monitor = self._session.wire.follow(moved)
        elif not is_success(status):
            error = polled.body.get("error") or {"code": status}
            raise classify(None, error, request_id=self._request_id)
        elif self._own_action or not self._has_status:
            self._outcome = polled
        return status

    async def _poll(self, url: URL, *, final_errors: bool) -> Answer | None:
        """A `Location` URL ends with the write's own answer, so its refusals are the write's."""
        retrier = Retrier(self._op)
        for _ in range(_FAILED_POLLS) if self._resource_can_tell else count():
            try:
                return await self._session.wire.send(self._op, "GET", url)
            except Failure as caught:
                failure = caught
            # Polling needs rights on the group, and Azure forgets operations in the end.
            unreadable = failure.error.status in (403, 404) or not final_errors
            if failure.verdict in (Verdict.FATAL, Verdict.ABSENT) and unreadable:
                return None
            await retrier.recover(failure)
        return None

    async def _succeeds_within(self, seconds: float, since: float) -> bool:
        """Wait as the operation asked, looking at the resource meanwhile if that is long.

        A gateway's operation asks for up to 160 s between polls, which binds only its own URL.
        """
        policy = self._op.policy
        due, gap = now() + seconds, policy.max_poll_interval
        margin = gap + policy.min_poll_interval
        if not self._watch and self._id and self._made_it_busy and seconds > margin:
            self._watch = self._session.lookout.add(self._id, since)
        if not (watch := self._watch):
            await asyncio.sleep(seconds)
            return False
        while due - now() > margin:
            is_idle = await watch.shows_idle_within(gap)
            if (is_idle or watch.seen_busy_at < now() - gap) and await self._shows_success():
                return True
        if await watch.shows_idle_within(due - now()) and await self._shows_success():
            return True
        await asyncio.sleep(due - now())
        return False

    async def _shows_success(self) -> bool:
        """An idle resource proves nothing unless our write was seen to make it busy.

        Nor does an absent one: a deleted gateway can answer 404 while it still blocks its subnet.
        """
        if self._made_it_busy:
            await self._look()
        return self._outcome is not None

    async def _look(self) -> Body | None:
        assert self._id
        body = await self._session.wire.read(self._op, self._session.wire.url_of(self._id))
        if body and is_success(provisioning_state(body)):
            self._outcome = Sighting(200, {}, body)
        return body

    @property
    def _resource_can_tell(self) -> bool:
        """We cannot know what a caller's own action does to a resource."""
        return self._id is not None and not self._own_action

    async def _watch_resource(self) -> None:
        if not (self._id and self._resource_can_tell):
            raise OutcomeUnknown(
                "Azure accepted the request, but its operation cannot be read",
                request_id=self._request_id,
            )
        found = await self._session.watcher.until_idle(self._op, self._id, kind="working")
        if found and self._method == "DELETE":
            error = OperationFailed("Azure accepted the delete, but the resource is still there")
            raise Failure(Verdict.UNKNOWN, error, patience=REPLICATION_LAG)
        if found and has_failed(found):
            await self._ask_monitor()  # Only it knows why, and it may be back by now.
        self._check_state(found)

    def _check_state(self, body: Body | None) -> None:
        if body and has_failed(body):
            raise OperationFailed(
                f"Azure left it in state {provisioning_state(body)}", request_id=self._request_id
            )


def _goes_on(reply: Answer, method: str, *, known: bool) -> bool:
    """Neither the status nor the headers alone tell. A finished write can have a monitor."""
    if reply.status == 202 or method == "DELETE":
        return reply.status == 202
    # Only of the kinds that we know do we know that `Succeeded` in a reply is final.
    final = known and dig(reply.body, "properties.provisioningState")
    return is_busy(reply.body) or (_STATUS_LINK in reply.headers and not final)
