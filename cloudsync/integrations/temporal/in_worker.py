"""The worker's side: the activities themselves."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from cloudsync.engine.client import Client, base_of_specs
from cloudsync.engine.following import Block
from cloudsync.foundation.errors import CloudsyncError, DeadlineExceeded, InvalidSetting
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.progress import now
from cloudsync.foundation.text import redact
from cloudsync.integrations.temporal import payloads
from cloudsync.integrations.temporal.payloads import Json
from cloudsync.integrations.temporal.secrets import Secrets, check, filled_in, withheld
from cloudsync.specs.base import Spec
from cloudsync.specs.masking import texts_in

_LONGEST_BEAT = 5.0


def activities(
    *clients: Client[Any], secrets: Secrets | None = None
) -> list[Callable[[Json], Awaitable[Any]]]:
    """The activities for `Worker(activities=...)`. Keep the clients open while the worker runs.

    Args:
        clients: at most one for each cloud. A second vCenter gets a task queue of its own.
        secrets: the values for `secret(name)`: a mapping, or an async function of the name.
    """
    if not (secrets is None or isinstance(secrets, Mapping) or callable(secrets)):
        raise InvalidSetting("secrets must be a mapping, or an async function of a secret's name")
    served = _Served(clients, {} if secrets is None else secrets)

    @activity.defn(name=payloads.ENSURE)
    async def ensure(request: Json) -> Any:
        return await served.attempt(request, deleting=False)

    @activity.defn(name=payloads.DELETE)
    async def delete(request: Json) -> Any:
        return await served.attempt(request, deleting=True)

    return [ensure, delete]


class _Served:
    def __init__(self, clients: Sequence[Client[Any]], secrets: Secrets) -> None:
        if not clients or not all(isinstance(client, Client) for client in clients):
            raise InvalidSetting("activities() takes one or more clients, such as Azure.from_env()")
        self._secrets = secrets
        self._kinds: dict[str, tuple[Client[Any], type[Spec]]] = {}
        for client in clients:
            for name, kind in payloads.kinds_of(base_of_specs(client)).items():
                if name in self._kinds:
                    raise InvalidSetting(
                        f"activities() takes one {type(client).__name__} client: "
                        "give the other a worker on a task queue of its own"
                    )
                self._kinds[name] = client, kind

    async def attempt(self, request: Json, *, deleting: bool) -> Any:
        hidden: list[str] = []
        try:
            with Block() as block, _heartbeats(block, hidden):
                request = payloads.checked(request, deleting=deleting)
                deadline = now() + _time_left(request["timeout"])
                client, spec = await self._read(request, deadline)
                hidden += (str(each.value) for each in texts_in(spec) if each.is_secret)
                options = {"timeout": max(0, deadline - now()), **request["options"]}
                if deleting:
                    return await client.delete(spec, **options)
                result = await client.ensure(spec, **options)
                return withheld(result, request["spec"], hidden)
        except Exception as error:
            failure = _failure(error, hidden)
        raise failure  # Out here, because Temporal stores the whole chain of causes.

    async def _read(self, request: Json, deadline: float) -> tuple[Client[Any], Any]:
        if request["kind"] not in self._kinds:
            raise InvalidSetting(
                f"the worker on the task queue {activity.info().task_queue!r} has no client for "
                f"{request['kind']}: pass one to activities()"
            )
        client, kind = self._kinds[request["kind"]]
        check(kind.model_validate(request["spec"]), request["spec"], in_history=True)
        try:
            async with asyncio.timeout_at(deadline) as limit:
                return client, kind.model_validate(await filled_in(request["spec"], self._secrets))
        except TimeoutError:
            if limit.expired():
                raise DeadlineExceeded("timed out while waiting for the worker's secrets") from None
            raise


def _time_left(timeout: float) -> float:
    """Both times are the server's, so this worker's clock does not matter."""
    info = activity.info()
    left = timeout - max(0, (info.started_time - info.scheduled_time).total_seconds())
    if left <= 0:
        cause = (
            f"no worker took it from the task queue {info.task_queue!r}"
            if info.attempt == 1
            else "the earlier attempts failed or lost their worker: see the workers' logs"
        )
        raise DeadlineExceeded(
            f"timed out after {format_seconds(timeout)}, before attempt {info.attempt}; {cause}"
        )
    return left


@contextmanager
def _heartbeats(block: Block, hidden: list[str]) -> Iterator[None]:
    """On a timer and not on events, because a lock wait or a long poll has none."""
    limit = activity.info().heartbeat_timeout
    gap = min(limit.total_seconds() / 4, _LONGEST_BEAT) if limit else _LONGEST_BEAT
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        timer = loop.call_later(gap, beat)
        snapshots = filter(None, (call.snapshot() for call in block.calls.values()))
        activity.heartbeat(*(redact(str(each), hidden) for each in snapshots))

    timer = loop.call_later(gap, beat)
    try:
        yield
    finally:
        timer.cancel()


def _failure(error: Exception, hidden: list[str]) -> ApplicationError:
    """The client has retried all that it could. Only another worker, or a later one, can help."""
    message, kind = redact(str(error), hidden), type(error).__name__
    if not isinstance(error, CloudsyncError):
        place = "".join(traceback.format_tb(error.__traceback__))
        activity.logger.warning("%s%s: %s", place, kind, message)
        return ApplicationError(message, type=kind)
    facts = ("code", "status", "request_id", "operation", "resource_id")
    return ApplicationError(
        message,
        {fact: getattr(error, fact) for fact in facts},
        type=kind,
        # The deadline covers all attempts together.
        non_retryable=not error.retryable or isinstance(error, DeadlineExceeded),
    )
