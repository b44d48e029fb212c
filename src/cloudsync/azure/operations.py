"""Following a write that ARM has accepted, in each of the forms that it can take, to its end."""

import asyncio
from dataclasses import dataclass
from itertools import count

from cloudsync.azure.classifier import classify
from cloudsync.azure.documents import Body, dig, has_failed, is_busy, is_running, provisioning_state
from cloudsync.azure.ids import ArmId
from cloudsync.azure.recent import REPLICATION_LAG
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire import Answer
from cloudsync.core.errors import OperationFailed, OutcomeUnknown
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.pacing import poll_gap
from cloudsync.core.progress import now
from cloudsync.core.retry import Retrier
from cloudsync.core.retry_after import retry_after

_FAILED_POLLS = 4
_STATUS_LINK = "Azure-AsyncOperation"


async def finish(
    session: AzureSession, op: Operation, id: ArmId | None, accepted: Answer, method: str
) -> Answer | None:
    """Return once the write has succeeded. Raise if it failed, or lost to another.

    The result is the write's last word, if it had one: its reply, or what its monitor led to.
    """
    deleting, body = method == "DELETE", accepted.body
    if not _goes_on(id, accepted, deleting):
        if method != "POST":
            _check_state(body, accepted)
        return accepted
    monitor = _Monitor(session, op, id, accepted, method)
    if await monitor.saw_success():
        return await monitor.result()
    if id is None or not _resource_can_tell(id, method):
        raise OutcomeUnknown(
            "Azure accepted the request, but its operation cannot be read",
            request_id=accepted.request_id,
        )
    found = await session.watcher.until_idle(op, id, kind="working")
    if found and deleting:
        error = OperationFailed("Azure accepted the delete, but the resource is still there")
        raise Failure(Verdict.UNKNOWN, error, patience=REPLICATION_LAG)
    _check_state(found, accepted)
    return None


def _resource_can_tell(id: ArmId | None, method: str) -> bool:
    """We cannot know what a caller's own action does to a resource."""
    return id is not None and not (method == "POST" and id.version)


def _goes_on(id: ArmId | None, accepted: Answer, deleting: bool) -> bool:
    """Neither the status nor the headers alone tell. A finished write can have a monitor."""
    if accepted.status == 202 or deleting:
        return accepted.status == 202
    # Only of the kinds that we know do we know that `Succeeded` in a reply is final.
    final = id and not id.version and dig(accepted.body, "properties.provisioningState")
    return is_busy(accepted.body) or (_STATUS_LINK in accepted.headers and not final)


def _check_state(body: Body | None, accepted: Answer) -> None:
    if body and has_failed(body):
        raise OperationFailed(
            f"Azure left it in state {provisioning_state(body)}", request_id=accepted.request_id
        )


@dataclass
class _Monitor:
    session: AzureSession
    op: Operation
    id: ArmId | None
    accepted: Answer
    method: str
    _last: Answer | None = None

    async def saw_success(self) -> bool:
        """False if the operation's own URL is of no use, and only the resource can tell."""
        status_link = self.accepted.headers.get(_STATUS_LINK)
        if not (link := status_link or self.accepted.headers.get("Location")):
            return False
        verb = {"DELETE": "delete", "POST": "act on"}.get(self.method, "write")
        what = f"Azure to {verb} {self.id.label if self.id else 'the subscription'}"
        answer: Answer | None = self.accepted
        with self.op.waiting("working", what) as wait:
            while answer:
                pause = retry_after(answer.headers) or poll_gap(self.op.policy, now() - wait.since)
                if await self._succeeds_within(pause):
                    return True
                if answer := await self._poll(link, final_errors=not status_link):
                    running = "InProgress" if answer.status == 202 else "Succeeded"
                    status = str(answer.body.get("status")) if status_link else running
                    if status.lower() in ("succeeded", "completed"):
                        self._last = answer
                        return True
                    if not is_running(status):
                        error = answer.body.get("error") or {"code": status}
                        raise classify(
                            None, error, request_id=self.accepted.request_id, hinted=False
                        )
                    wait.last_seen = status
        return False

    async def result(self) -> Answer | None:
        """A raw action's result is at its `Location`, even if its status was somewhere else."""
        headers = self.accepted.headers
        if _STATUS_LINK not in headers:
            return self._last
        if self.method != "POST" or (self.id and not self.id.version):
            return None
        link = headers.get("Location")
        return (link and await self._poll(link, final_errors=False)) or self._last

    async def _poll(self, link: str, *, final_errors: bool) -> Answer | None:
        """A `Location` URL ends with the write's own answer, so its refusals are the write's."""
        retrier, wire = Retrier(self.op), self.session.wire
        for _ in range(_FAILED_POLLS) if _resource_can_tell(self.id, self.method) else count():
            try:
                return await wire.send(self.op, "GET", wire.follow(link))
            except Failure as caught:
                failure = caught
            # Polling needs rights on the group, and Azure forgets operations in the end.
            unreadable = failure.error.status in (403, 404) or not final_errors
            if failure.verdict in (Verdict.FATAL, Verdict.ABSENT) and unreadable:
                return None
            await retrier.recover(failure)
        return None

    async def _succeeds_within(self, seconds: float) -> bool:
        """Wait as the operation asked, looking at the resource meanwhile if that is long.

        A gateway's operation asks for up to 160 s between polls, which binds only its own URL. But
        an idle resource proves nothing unless our write was seen to make it busy, and a deleted
        gateway can answer 404 while it still blocks its subnet.
        """
        policy, wire = self.op.policy, self.session.wire
        due, margin = now() + seconds, policy.max_poll_interval + policy.min_poll_interval
        telling = self.method in ("PUT", "PATCH") and is_busy(self.accepted.body)
        while telling and self.id and not self.id.version and due - now() > margin:
            await asyncio.sleep(policy.max_poll_interval)
            body = await wire.read(self.op, wire.url_of(self.id))
            if body and not is_busy(body) and not has_failed(body):
                return True
        await asyncio.sleep(due - now())
        return False
