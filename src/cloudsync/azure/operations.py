"""Following a write that ARM has accepted, in each of the forms that it can take, to its end."""

import asyncio

from yarl import URL

from cloudsync.azure.classifier import classify
from cloudsync.azure.documents import Body, has_failed, is_busy, is_running, provisioning_state
from cloudsync.azure.ids import ArmId
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire import Answer
from cloudsync.core.errors import CloudsyncError, OperationFailed
from cloudsync.core.operation import Operation
from cloudsync.core.pacing import poll_gap
from cloudsync.core.progress import now
from cloudsync.core.retry_after import retry_after


async def finish(
    session: AzureSession, op: Operation, id: ArmId, accepted: Answer, *, deleting: bool
) -> None:
    """Return once the write has succeeded. Raise if it failed, or lost to another."""
    body: Body | None = accepted.body
    if accepted.status == 202 or (not deleting and is_busy(body)):
        if await _monitor(session, op, id, accepted, deleting=deleting):
            return
        body = await session.watcher.until_idle(op, id, kind="working")
    if body and has_failed(body):
        raise OperationFailed(
            f"Azure left it in state {provisioning_state(body)}", request_id=accepted.request_id
        )


async def _monitor(
    session: AzureSession, op: Operation, id: ArmId, accepted: Answer, *, deleting: bool
) -> bool:
    """Whether the operation's own URL showed its end. If not, only the resource can tell."""
    status_link = accepted.headers.get("Azure-AsyncOperation")
    if not (link := status_link or accepted.headers.get("Location")):
        return False
    url, answer = session.wire.follow(link), accepted
    with op.waiting("working", f"Azure to {'delete' if deleting else 'write'} {id.label}") as wait:
        while True:
            pause = retry_after(answer.headers) or poll_gap(op.policy, now() - wait.since)
            # A deleted gateway can answer 404 while it still blocks its subnet.
            if await _pause(session, op, None if deleting else session.wire.url_of(id), pause):
                return True
            try:
                answer = await session.wire.get(op, url)
            except CloudsyncError as error:
                # Polling needs rights on the group, and Azure forgets operations in the end.
                if error.status in (403, 404) or status_link:
                    return False
                raise
            if status_link:
                wait.last_seen = str(answer.body.get("status", "no status"))
            else:
                wait.last_seen = "InProgress" if answer.status == 202 else "Succeeded"
            if wait.last_seen.lower() == "succeeded":
                return True
            if not is_running(wait.last_seen):
                error_body = answer.body.get("error") or {"code": wait.last_seen}
                raise classify(None, error_body, request_id=accepted.request_id, hinted=False)


async def _pause(
    session: AzureSession, op: Operation, resource: URL | None, seconds: float
) -> bool:
    """Wait as the operation asked. True if the resource was seen to succeed in the meantime.

    A gateway's operation asks for up to 160 s between polls. That binds only its own URL.
    """
    due, gap = now() + seconds, op.policy.max_poll_interval
    while resource and due - now() > gap + op.policy.min_poll_interval:
        await asyncio.sleep(gap)
        body = await session.wire.read(op, resource)
        if body and not is_busy(body) and not has_failed(body):
            return True
    await asyncio.sleep(due - now())
    return False
