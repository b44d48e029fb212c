"""The evidence that each allowance needs. Without it, these give `None` and the breach stands."""

from itertools import pairwise

from cloudsync import (
    AuthenticationFailed,
    ConnectionFailed,
    DeadlineExceeded,
    OperationFailed,
    OutcomeUnknown,
    RolloutHalted,
    StackFailed,
)
from tests.campaign.allowances import Allowance
from tests.campaign.record import STRANGER, Request, holds

_FIRST_CONTACT = 10
_LOOK = 15
_TICK = 0.01


def for_lost_update(world, name, path, version):
    """Without a version check only a lock protects, and a stranger takes none."""
    request = version.cause
    if not isinstance(request, Request):
        return None
    if request.call.asks_for(name, path, version.facts.get(path)):
        return for_late_write(world, name, version)
    if world.cloud.has_version_check(version.facts, path):
        return None
    if _was_hidden(world, name, request.call):
        return Allowance.DENIED_OVERWRITTEN
    versions = world.history.versions[name]
    written = [
        after
        for before, after in pairwise(versions[: versions.index(version)])
        if (before.facts or {}).get(path) != (after.facts or {}).get(path)
    ][-1]
    if written.at < _earliest_read(world, request):
        return None
    if written.cause == STRANGER:
        return Allowance.STRANGERS_WRITE_LOST
    return _for_mistaken_look(world, name, request)


def for_late_write(world, name, version):
    request = version.cause
    if not isinstance(request, Request):
        return None
    if _is_twin(world, version):
        return Allowance.TWIN
    return _for_mistaken_look(world, name, request)


def for_needless_write(world, request):
    if world.cloud.removes_twin(request):
        return Allowance.TWIN
    denied = any(_was_hidden(world, name, request.call) for name in request.call.wants)
    return Allowance.REFUSED_CREATE if denied and not request.took_effect else None


def for_unseen_success(world, call):
    for name in call.wants if call.verb in ("delete", "destroy") else ():
        versions = [each for each in world.history.versions[name] if each.at <= call.ended]
        births = [after for before, after in pairwise(versions) if after.facts and not before.facts]
        if not (versions[-1].facts and births):
            continue
        # A client knows what it has just created, and must not believe a 404 for that.
        cause = births[-1].cause
        its_own = isinstance(cause, Request) and cause.process is call.process and not cause.fault
        if _was_hidden(world, name, call) and not (its_own or world.cloud.shows_in_parent(name)):
            return Allowance.DENIED
    return None


def for_work_without_lock(world, request, paths, version):
    if world.cloud.is_boot(request, paths):
        return Allowance.BOOT
    outlasts_the_look = version.at > request.acted + _LOOK
    return (
        Allowance.FORGOTTEN
        if outlasts_the_look and world.cloud.forgot(request, version.at)
        else None
    )


def for_write_after_leaving(world, request):
    return Allowance.UPLOAD_DISCARDED if world.cloud.discards_an_upload(request) else None


def for_leaving(world, call, birth):
    """A clean-up may give up if it says so, and if a write of its call went wrong."""
    removals = [
        version.at
        for name in call.wants
        for version in world.history.versions[name]
        if version.facts is None and getattr(version.cause, "call", None) is call
    ]
    if birth.at > min([call.ended, *removals]) and _is_twin(world, birth):
        return Allowance.TWIN
    writes = [r for r in world.requests if r.call is call and r.logged.writes]
    had_trouble = any(r.fault or r.refusal for r in writes) or world.cloud.PLANNED in call.notes
    had_trouble |= world.upsets_between(call.started, call.ended, "failover") > 0
    return Allowance.LEFT_BEHIND if had_trouble and "may be left behind" in call.notes else None


def for_failure(world, call, error):
    """Yields nothing if the promises demand this error, and otherwise an allowance or a breach."""
    own = [r for r in world.requests if r.process is call.process and r.sent <= call.ended]
    match error:
        case StackFailed():
            for each in error.result.outcomes:
                yield from for_failure(world, call, each.error) if each.error else ()
        case RolloutHalted() if error.__cause__:
            yield from for_failure(world, call, error.__cause__)
        case DeadlineExceeded():
            pass  # The first and sixth judges see to these.
        case OperationFailed() if _something_failed(world, call, error):
            pass
        case ConnectionFailed() if _never_answered(world, call, own):
            yield Allowance.NEVER_ANSWERED
        case AuthenticationFailed() if _logins_ended(world, call, own):
            yield Allowance.LOGINS
        case OutcomeUnknown() if world.cloud.may_be_unknown(
            call, [r for r in own if r.call is call]
        ):
            yield Allowance.UNKNOWN
        case _:
            yield f"{call} failed through no fault of its own: {error!r}"


def _was_hidden(world, name, call):
    return world.cloud.is_hidden(name, call.started, call.ended)


def _is_twin(world, version):
    request, facts = version.cause, version.facts or {}
    on_hold = "twins" in facts or facts.get("seen.state") == "HOLD"
    return on_hold and request.fault == "late" and world.cloud.makes_twin(request)


def _earliest_read(world, request):
    """The read behind a write comes after the call began, and after the last write of its sort."""
    earlier = [r.sent for r in world.requests if r.what == request.what and r.sent < request.sent]
    return max([request.call.started, *earlier]) - world.cloud.read_lag


def _for_mistaken_look(world, name, request):
    """Its only try was lost, and the look found the same change by one whom it could not see."""
    call, lag = request.call, world.cloud.read_lag
    tries = [r for r in world.requests if r.call is call and r.what == request.what]
    if name not in call.wants or request.acted <= call.ended or tries != [request]:
        return None
    mistaken = _was_hidden(world, name, call) or any(
        isinstance(after.cause, Request)
        and (lag or after.cause.is_lockless_at(after.at))
        and call.started - lag <= after.at < request.acted
        and holds(call.wants[name], after.facts) > holds(call.wants[name], before.facts)
        for before, after in pairwise(world.history.versions[name])
    )
    return Allowance.MISTAKEN_LOOK if mistaken else None


def _never_answered(world, call, requests):
    """A page of HTML that comes as a success is some other server's."""
    # From its first call, whose request may have been cancelled before it arrived.
    first = min(each.started for each in world.calls if each.process is call.process)
    due = first + _FIRST_CONTACT - _TICK
    # The other parts of a stack go on, and may be answered later.
    gave_up = max(due, call.started) if call.verb in ("apply", "destroy") else call.ended
    return call.ended > due and not any(
        r.heard < gave_up and (r.fault, r.logged.status) != ("HTML", 200) for r in requests
    )


def _logins_ended(world, call, requests):
    refused = any(r.heard >= call.started and world.cloud.refuses_login(r) for r in requests)
    return refused and world.upsets_between(0, call.ended, "expired_login", "failover") >= 3


def _something_failed(world, call, error):
    """Its own resource has, or one that the cloud says it needs."""
    named = [name for name in world.history.versions if f"/{name} " in str(error)]
    named += filter(call.has_member, world.history.versions)
    return world.cloud.PLANNED in str(error) or any(
        facts and "failed" in facts
        for name in [*call.wants, *named]
        for facts in world.history.between(name, call.started, call.ended)
    )
