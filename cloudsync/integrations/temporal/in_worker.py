"""The worker's side: the activities themselves."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from itertools import islice
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from cloudsync.engine.client import Client, base_of_specs
from cloudsync.engine.following import Block
from cloudsync.fleet import Fleet, RolloutHalted
from cloudsync.foundation.errors import CloudsyncError, DeadlineExceeded, InvalidSetting
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.progress import now
from cloudsync.foundation.text import redact
from cloudsync.integrations.temporal import payloads
from cloudsync.integrations.temporal.payloads import Json
from cloudsync.integrations.temporal.runs import Builder, Builders, summary_of
from cloudsync.integrations.temporal.secrets import Secrets, check, filled_in, withheld
from cloudsync.specs.base import Spec
from cloudsync.specs.masking import texts_in
from cloudsync.stack import Stack, StackFailed

_LONGEST_BEAT = 5.0
_MOST_DETAILS = 10


def activities(
    *clients: Client[Any],
    secrets: Secrets | None = None,
    stacks: Mapping[str, Builder[Stack]] | None = None,
    fleets: Mapping[str, Builder[Fleet[Any]]] | None = None,
) -> list[Callable[[Json], Awaitable[Any]]]:
    """The activities for `Worker(activities=...)`. Keep the clients open while the worker runs.

    Args:
        clients: at most one for each cloud. A second vCenter gets a task queue of its own.
        secrets: the values for `secret(name)`: a mapping, or an async function of the name.
        stacks: for `apply_stack`, by name: functions, plain or async, that return a `Stack`.
        fleets: likewise for `apply_fleet`.
    """
    if not (secrets is None or isinstance(secrets, Mapping) or callable(secrets)):
        raise InvalidSetting("secrets must be a mapping, or an async function of a secret's name")
    served = _Served(clients, {} if secrets is None else secrets)
    stack_builders, fleet_builders = Builders(Stack, stacks), Builders(Fleet, fleets)

    @activity.defn(name=payloads.ENSURE)
    async def ensure(request: Json) -> Any:
        return await served.attempt(request, deleting=False)

    @activity.defn(name=payloads.DELETE)
    async def delete(request: Json) -> Any:
        return await served.attempt(request, deleting=True)

    @activity.defn(name=payloads.APPLY_STACK)
    async def apply_stack(request: Json) -> Any:
        return await _attempt_run(payloads.APPLY_STACK, stack_builders, request)

    @activity.defn(name=payloads.APPLY_FLEET)
    async def apply_fleet(request: Json) -> Any:
        return await _attempt_run(payloads.APPLY_FLEET, fleet_builders, request)

    return [ensure, delete, apply_stack, apply_fleet]


async def _attempt_run(name: str, builders: Builders[Any], request: Json) -> Json:
    try:
        with Block() as block, _heartbeats(block, []):
            request = payloads.checked_run(name, request)
            deadline = now() + _time_left(request["timeout"])
            async with _until(deadline, f"the worker's function {request['name']!r}"):
                built = await builders.build(request["name"], request["arguments"])
            left = max(0, deadline - now())
            return summary_of(await built.apply(timeout=left, **request["options"]))
    except CloudsyncError as error:
        failure = _failure(error, [])
    except Exception as error:  # Its text could quote a secret that only the function knows.
        failure = _unexpected(error, "the worker's log says where this was raised")
    raise failure


@asynccontextmanager
async def _until(deadline: float, what: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout_at(deadline) as limit:
            yield
    except TimeoutError:
        if limit.expired():
            raise DeadlineExceeded(f"timed out while waiting for {what}") from None
        raise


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
        async with _until(deadline, "the worker's secrets"):
            return client, kind.model_validate(await filled_in(request["spec"], self._secrets))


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
        activity.heartbeat(
            *(redact(str(each), hidden) for each in islice(snapshots, _MOST_DETAILS))
        )

    timer = loop.call_later(gap, beat)
    try:
        yield
    finally:
        timer.cancel()


def _failure(error: Exception, hidden: list[str]) -> ApplicationError:
    """The client has retried all that it could. Only another worker, or a later one, can help."""
    message, kind = redact(str(error), hidden), type(error).__name__
    if not isinstance(error, CloudsyncError):
        return _unexpected(error, message)
    facts = ("code", "status", "request_id", "operation", "resource_id")
    details = {fact: getattr(error, fact) for fact in facts}
    causes: list[BaseException | None] = [error]
    if isinstance(error, StackFailed):
        details["result"] = summary_of(error.result)
        causes += (each.error for each in error.result.outcomes)
    elif isinstance(error, RolloutHalted):
        details |= {"result": summary_of(error.result), "member": error.member}
        causes.append(cause := error.__cause__)
        if isinstance(cause, StackFailed):  # What the members share.
            causes += (each.error for each in cause.result.outcomes)
    # A deadline covers all attempts together.
    is_late = any(isinstance(each, DeadlineExceeded) for each in causes)
    return ApplicationError(
        message, details, type=kind, non_retryable=is_late or not error.retryable
    )


def _unexpected(error: Exception, message: str) -> ApplicationError:
    place, kind = "".join(traceback.format_tb(error.__traceback__)), type(error).__name__
    activity.logger.warning("%s%s: %s", place, kind, message)
    return ApplicationError(message, type=kind)
