"""Following a write that ARM has accepted, in each of the forms that it can take, to its end."""

import asyncio
from dataclasses import dataclass

from cloudsync.azure.classifier import classify
from cloudsync.azure.documents import Body, has_failed, is_busy, is_running, provisioning_state
from cloudsync.azure.ids import ArmId
from cloudsync.azure.session import REPLICATION_LAG, AzureSession
from cloudsync.azure.wire import Answer
from cloudsync.core.errors import OperationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.pacing import poll_gap
from cloudsync.core.progress import now
from cloudsync.core.retry import Retrier
from cloudsync.core.retry_after import retry_after

_FAILED_POLLS = 4


async def finish(
    session: AzureSession, op: Operation, id: ArmId, accepted: Answer, *, deleting: bool
) -> None:
    """Return once the write has succeeded. Raise if it failed, or lost to another."""
    body: Body | None = accepted.body
    if accepted.status == 202 or (not deleting and is_busy(body)):
        if await _Monitor(session, op, id, accepted, deleting).saw_success():
            return
        body = await session.watcher.until_idle(op, id, kind="working")
        if body and deleting:
            error = OperationFailed("Azure accepted the delete, but the resource is still there")
            raise Failure(Verdict.UNKNOWN, error, patience=REPLICATION_LAG)
    if body and has_failed(body):
        raise OperationFailed(
            f"Azure left it in state {provisioning_state(body)}", request_id=accepted.request_id
        )


@dataclass
class _Monitor:
    session: AzureSession
    op: Operation
    id: ArmId
    accepted: Answer
    deleting: bool

    async def saw_success(self) -> bool:
        """False if the operation's own URL is of no use, and only the resource can tell."""
        status_link = self.accepted.headers.get("Azure-AsyncOperation")
        if not (link := status_link or self.accepted.headers.get("Location")):
            return False
        what = f"Azure to {'delete' if self.deleting else 'write'} {self.id.label}"
        answer: Answer | None = self.accepted
        with self.op.waiting("working", what) as wait:
            while answer:
                pause = retry_after(answer.headers) or poll_gap(self.op.policy, now() - wait.since)
                if await self._succeeds_within(pause):
                    return True
                if answer := await self._poll(link, final_errors=not status_link):
                    running = "InProgress" if answer.status == 202 else "Succeeded"
                    status = str(answer.body.get("status")) if status_link else running
                    if status.lower() == "succeeded":
                        return True
                    if not is_running(status):
                        error = answer.body.get("error") or {"code": status}
                        raise classify(
                            None, error, request_id=self.accepted.request_id, hinted=False
                        )
                    wait.last_seen = status
        return False

    async def _poll(self, link: str, *, final_errors: bool) -> Answer | None:
        """A `Location` URL ends with the write's own answer, so its refusals are the write's."""
        retrier, wire = Retrier(self.op), self.session.wire
        for _ in range(_FAILED_POLLS):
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
        due, telling = now() + seconds, not self.deleting and is_busy(self.accepted.body)
        while telling and due - now() > policy.max_poll_interval + policy.min_poll_interval:
            await asyncio.sleep(policy.max_poll_interval)
            body = await wire.read(self.op, wire.url_of(self.id))
            if body and not is_busy(body) and not has_failed(body):
                return True
        await asyncio.sleep(due - now())
        return False
