"""The workflow's side. Everything here is deterministic."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from cloudsync.engine.client import SpecFor, flag, write_timeout
from cloudsync.engine.ensuring import checked_ignore
from cloudsync.foundation.durations import Duration
from cloudsync.foundation.errors import CloudsyncError, InvalidSetting
from cloudsync.integrations.temporal import payloads, secrets
from cloudsync.integrations.temporal.payloads import Json
from cloudsync.specs.base import kind_of, spec_of
from cloudsync.specs.results import Result

R = TypeVar("R", bound=Result)

_HEARTBEAT_TIMEOUT = timedelta(seconds=30)
# Our deadline must strike before Temporal's, because only ours can say what was awaited.
_GRACE_SECONDS = 60
_LONGEST_SECONDS = 10 * 365 * 86_400


async def ensure(
    spec: SpecFor[Any, R],
    *,
    timeout: Duration | None = None,
    adopt: bool = False,
    allow_restart: bool = False,
    allow_data_loss: bool = False,
    replace: bool = False,
    ignore: Iterable[str] = (),
    secrets_in_history: bool = False,
    **activity_options: Any,
) -> R:
    """In a workflow, run a client's `ensure` as an activity, and return its result.

    The result has no `raw`, and its `created` and `changes` tell only of the last attempt. Any data
    converter works.

    - **Deadline.** `timeout` includes the time in the task queue and in the `secrets` function.
      `schedule_to_close_timeout` is a minute longer, so that the error can say what was awaited.
    - **Heartbeats** come at least every 5 s, with the call's line of `explain()`.
      `heartbeat_timeout` is 30 s, which is how long a dead worker goes unnoticed.
    - **Cancellation** arrives with the reply to a heartbeat, which Temporal's SDK holds back for up
      to 80% of `heartbeat_timeout`, unless the worker's `max_heartbeat_throttle_interval` is less.
      The workflow waits until the activity has stopped. Nothing is rolled back.
    - **Errors** have `code`, `status`, `request_id`, `operation` and `resource_id` in `details[0]`.
      A call that is refused before it is scheduled raises the `ApplicationError` itself.
    - **Retried** until the deadline are `LockLost`, a client that closed under the call, any
      exception that is not cloudsync's, and `ConnectionFailed` unless it is for an untrusted
      certificate, a redirect or a 4xx. No other error is, not even `OutcomeUnknown`.

    Args:
        timeout: one deadline for all attempts together. Two hours by default.
        secrets_in_history: let secret fields hold their values in place of `secret(...)`.
        activity_options: for `workflow.execute_activity`, such as `task_queue`.
    """
    consents = {"allow_restart": allow_restart, "allow_data_loss": allow_data_loss}
    options = {"adopt": adopt, **consents, "replace": replace, "ignore": ignore}
    given: Any = spec_of(spec) if isinstance(spec, Result) else spec
    document = await _execute(
        payloads.ENSURE, given, timeout, options, secrets_in_history, activity_options
    )
    return cast(R, kind_of(given).result.model_validate(document))


async def delete(
    spec: SpecFor[Any, Result] | Result,
    *,
    timeout: Duration | None = None,
    cascade: bool = False,
    adopt: bool = False,
    secrets_in_history: bool = False,
    **activity_options: Any,
) -> bool:
    """In a workflow, run a client's `delete` as an activity. The options are as for `ensure`."""
    options = {"cascade": cascade, "adopt": adopt}
    given = spec_of(spec) if isinstance(spec, Result) else spec
    return bool(
        await _execute(
            payloads.DELETE, given, timeout, options, secrets_in_history, activity_options
        )
    )


async def apply_stack(
    name: str,
    arguments: Json | None = None,
    *,
    timeout: Duration | None = None,
    limit: int | None = None,
    prune: bool = False,
    replace: bool = False,
    allow_restart: bool = False,
    allow_data_loss: bool = False,
    secrets_in_history: bool = False,
    **activity_options: Any,
) -> Json:
    """In a workflow, apply a stack as one activity, and return its outcomes as plain JSON.

    It returns `stack`, `unsearched` and `outcomes`, each with a `name`, `status`, `reason`, `id`
    and `address`. `StackFailed` has that as `result` in its details, and is retried only if each of
    its causes would be. Heartbeats have up to ten lines of `explain()`.

    The worker's function is called for each attempt, and looks up its own secrets. If it raises,
    the history gets only the exception's type, and the worker's log gets the place.

    Args:
        name: of a function in the worker's `activities(stacks=...)`.
        arguments: its keywords, as plain JSON. They are stored in the history.
        timeout: one deadline for all attempts together. A day by default.
        secrets_in_history: let an argument such as `password` through.
        activity_options: as for `ensure`.
    """
    consents = {"allow_restart": allow_restart, "allow_data_loss": allow_data_loss}
    options = {"prune": prune, "replace": replace, **consents}
    limited = options if limit is None else {**options, "limit": limit}
    request = {"name": name, "arguments": arguments, "timeout": timeout, "options": limited}
    return await _apply(payloads.APPLY_STACK, request, secrets_in_history, activity_options)


async def apply_fleet(
    name: str,
    arguments: Json | None = None,
    *,
    timeout: Duration | None = None,
    surge: int = 1,
    unavailable: int = 0,
    prune: bool = False,
    secrets_in_history: bool = False,
    **activity_options: Any,
) -> Json:
    """Like `apply_stack`, for a function in `activities(fleets=...)`. It returns the members.

    The JSON has `fleet`, `spread`, `full`, `created`, `changed`, `deleted`, `kept` and `members`,
    each with a `name`, `id` and `address`. `RolloutHalted` also has the `member` in its details.
    After a lost worker, the next goes on within the same `surge` and `unavailable`.
    """
    options = {"surge": surge, "unavailable": unavailable, "prune": prune}
    request = {"name": name, "arguments": arguments, "timeout": timeout, "options": options}
    return await _apply(payloads.APPLY_FLEET, request, secrets_in_history, activity_options)


def request_for(
    spec: Any,
    timeout: Duration | None,
    options: Mapping[str, Any],
    secrets_in_history: bool,
    replays_first_release: Callable[[], bool] | None = None,
) -> Json:
    kind, document = payloads.name_of(spec), payloads.dump_spec(spec)
    in_history = flag("secrets_in_history", secrets_in_history)
    secrets.check(spec, document, in_history=in_history, replaying=replays_first_release)
    # Only those that are set, so that a worker of an earlier release can take the request.
    chosen: Json = {n: True for n, value in options.items() if n != "ignore" and flag(n, value)}
    if ignored := sorted(checked_ignore(spec, options.get("ignore", ()))):
        chosen["ignore"] = ignored
    return {
        "kind": kind,
        "spec": document,
        "timeout": min(write_timeout(timeout), _LONGEST_SECONDS),
        "options": chosen,
        "secrets_in_history": in_history,
    }


def _replays_first_release() -> bool:
    """An id for each workflow task, because Temporal gives one answer for an id in a whole run."""
    return not workflow.patched(f"cloudsync-secrets-{workflow.info().get_current_history_length()}")


async def _execute(
    activity: str,
    spec: Any,
    timeout: Duration | None,
    options: Mapping[str, Any],
    secrets_in_history: bool,
    activity_options: dict[str, Any],
) -> Any:
    with _refusing():
        request = request_for(spec, timeout, options, secrets_in_history, _replays_first_release)
    return await _schedule(activity, request, activity_options)


async def _apply(
    activity: str, given: Json, secrets_in_history: bool, activity_options: dict[str, Any]
) -> Json:
    with _refusing():
        arguments = {} if given["arguments"] is None else given["arguments"]
        request = payloads.checked_run(activity, given | {"arguments": arguments})
        request["timeout"] = min(request["timeout"], _LONGEST_SECONDS)
        in_history = flag("secrets_in_history", secrets_in_history)
        secrets.check_arguments(arguments, in_history=in_history)
    return cast(Json, await _schedule(activity, request, activity_options))


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except CloudsyncError as error:
        # Temporal answers any other exception by running the workflow's task again, for ever.
        raise ApplicationError(str(error), type=type(error).__name__, non_retryable=True) from None


async def _schedule(activity: str, request: Json, activity_options: dict[str, Any]) -> Any:
    with _refusing():
        if unknown := activity_options.keys() - workflow.ActivityConfig.__annotations__.keys():
            raise InvalidSetting(f"{min(unknown)} is not an option here, nor one of an activity")
    defaults = {
        "schedule_to_close_timeout": timedelta(seconds=request["timeout"] + _GRACE_SECONDS),
        "heartbeat_timeout": _HEARTBEAT_TIMEOUT,
        # Otherwise a workflow's compensating delete could overtake the ensure that it undoes.
        "cancellation_type": workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    }
    chosen: dict[str, Any] = defaults | activity_options
    return await workflow.execute_activity(activity, request, **chosen)
