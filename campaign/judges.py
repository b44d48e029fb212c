"""One judge for each promise. Each yields a sentence for every breach that it finds.

What the cloud holds, and what it was sent, come from the simulator. The client's word is only ever
the claim that is on trial.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from campaign.record import STRANGER, Request, fits, holds
from campaign.world import PATIENCE, SECRET
from cloudsync import (
    AuthenticationFailed,
    ConnectionFailed,
    DeadlineExceeded,
    OperationFailed,
    OutcomeUnknown,
    StackFailed,
)

_BACKOFF_CAP = 30
_IN_TRANSIT = 2
_TICK = 1e-3
_MOST_REFUSALS = 8
# The cloud's own doing, and what other judges look at.
_NOT_UPDATES = ("id", "failed", "copies", "twins", "seen.")


def no_deadlock(world):
    for call in world.calls:
        if call.timeout == PATIENCE and isinstance(call.error, DeadlineExceeded):
            yield f"{call} never finished, though the faults did: {call.error}"


def no_lost_update(world):
    ever_had = defaultdict(dict)
    for name, before, after in world.history.changes():
        if before.facts is None or (after.facts or {}).get("id") != before.facts["id"]:
            ever_had[name].clear()
            continue
        ever_had[name] |= before.facts  # To bring back what was removed is to lose an update too.
        for path in ever_had[name] if after.cause != STRANGER else ():
            value, new = before.facts.get(path), after.facts.get(path)
            if new == value or path.startswith(_NOT_UPDATES):
                continue
            if _asked_for(world, name, path, after):
                continue
            if excuse := _excuse(world, name, path, after):
                world.counts[f"excused: {excuse}"] += 1
            else:
                yield f"{path} of {name} went from {value!r} to {new!r} at {_when(after)}"


def no_duplicate(world):
    for name, _, after in world.history.changes():
        if after.facts and after.facts.get("copies", 1) > 1:
            yield f"there are {after.facts['copies']} of {name} at {_when(after)}"
        if not isinstance(request := after.cause, Request) or world.cloud.may_land_late(request):
            continue
        is_late = request.call.outcome == "succeeded" and request.acted > request.call.ended
        if is_late and not _saw_anothers_effect(world, name, request):
            yield f"{request.call} had succeeded, and changed {name} again at {_when(after)}"
    for call, requests in _by_call(world).items():
        if call.once and sum(r.took_effect and call.once(r.logged) for r in requests) > 1:
            yield f"{call} was carried out more than once"


def repeatable(world):
    for call in world.unfinished:
        yield f"{call} does not finish, however often it is made: {call.error!r}"
    for call, requests in _by_call(world).items():
        writes = [r for r in requests if r.logged.writes and not world.cloud.may_write_again(r)]
        if call.repeats_success and writes and _held(world, call, all):
            yield f"{call} had nothing to do, and sent {writes[0]}"


def success_was_seen(world):
    for call in world.calls:
        if call.outcome == "succeeded" and not call.refusal and not _held(world, call, any):
            if call.verb == "delete" and any(world.cloud.denied(name, call) for name in call.wants):
                world.counts["excused: a delete believed a stale 404"] += 1
                continue
            if call.verb == "destroy" and _a_dead_clients_create_landed(world, call):
                continue  # It then keeps the group, and says so.
            found = {
                name: (facts := world.history.between(name, call.ended, call.ended)[-1])
                and {path: facts.get(path) for path in (*(wanted or ["id"]), "failed")}
                for name, wanted in call.wants.items()
            }
            yield f"{call} succeeded, but the cloud never had {call.wants}. It had {found}"


def waiting_is_bounded(world):
    for call in world.calls:
        if call.ended > call.started + call.timeout + _TICK:
            yield f"{call} outlasted its deadline"
    yield from _long_backoffs(world)
    for call, requests in _by_call(world).items():
        for hinted in (request for request in requests if request.hint):
            for later in requests:
                too_soon = hinted.heard < later.sent < hinted.heard + hinted.hint - _TICK
                if too_soon and _what(later) == _what(hinted):
                    yield f"{call} did not wait the {hinted.hint} s that {hinted} asked for"
        refused = Counter(_what(r) for r in requests if r.refusal)
        for (writes, *what), count in refused.items():
            if writes and count > _MOST_REFUSALS:
                yield f"{call} hammered: {what} was refused {count} times"


def waiting_is_explained(world):
    for call, explanation in world.unexplained:
        yield f"{call} was waiting, and explain() said only: {explanation}"
    for call in world.calls:
        # One that fails early, because of a Retry-After, has the pause to name and no wait.
        if isinstance(call.error, DeadlineExceeded) and "asks for a pause" not in str(call.error):
            explained = any(each.waits for each in call.error.explanation.activities)
            if not (explained and "waiting" in str(call.error)):
                yield f"{call} timed out without saying what it waited for: {call.error}"


def cancellation_is_honest(world):
    for call in world.calls:
        if call.cancelled is not None and call.ended > call.cancelled:
            yield f"{call} returned {call.ended - call.cancelled:.2f} s after it was cancelled"
        if call.outcome == "cancelled" and call.cancelled is None:
            yield f"{call} was cancelled, and not by its caller"
        if call.outcome == "failed" and not _had_cause_to_fail(world, call, call.error):
            yield f"{call} failed through no fault of its own: {call.error!r}"
    for request in world.requests:
        if request.logged.writes and request.sent > request.call.ended:
            yield f"{request.call} sent {request} after its caller had left"
    yield from _locks_given_up(world)
    for leftover in world.leftovers:
        yield f"closing left {leftover}"


def nothing_destroyed(world):
    for name, before, after in world.history.changes():
        if before.facts and (after.facts or {}).get("id") != before.facts["id"]:
            deletes = [c for c in _calls_on(world, name, after) if c.wants[name] is None]
            if not deletes:
                yield f"{name} was destroyed at {_when(after)}"
    requests = _by_call(world)
    for call in world.calls:
        if call.refusal and call.outcome == "succeeded":
            yield f"{call} should have been refused"
        for request in requests[call] if call.refusal else ():
            if request.logged.writes and request.took_effect:
                yield f"{call} should have changed nothing, and sent {request}"


def good_guest(world):
    for process in world.processes:
        if process.most_connections > world.cloud.connection_limit:
            yield f"{process.name} had {process.most_connections} connections"
    if world.loop.threads_wanted:
        yield f"{world.loop.threads_wanted} jobs went to threads"
    yield from world.disturbances
    errors = [call.error for call in world.calls if call.error]
    for shown in [*errors, *world.shown]:
        if SECRET in (text := repr(shown)) or world.cloud.login_secret in text:
            yield f"a secret is shown in {text}"


JUDGES = (
    *(no_deadlock, no_lost_update, no_duplicate, repeatable, success_was_seen),
    *(waiting_is_bounded, waiting_is_explained, cancellation_is_honest, nothing_destroyed),
    good_guest,
)


def _by_call(world):
    requests = defaultdict(list)
    for request in world.requests:
        requests[request.call].append(request)
    return requests


def _what(request):
    return request.logged.writes, request.logged.operation, request.logged.target


def _when(version):
    return f"{version.at:.2f}, through {version.cause}"


def _held(world, call, how_often):
    start = call.started - world.cloud.read_lag
    return all(
        how_often(holds(wanted, facts) for facts in world.history.between(name, start, call.ended))
        for name, wanted in call.wants.items()
    )


def _calls_on(world, name, version):
    """Those that may be behind a change. One that has succeeded has had its say."""
    for call in world.calls:
        done = call.outcome == "succeeded" and call.ended < version.at
        if name in call.wants and call.started <= version.at and not (done or call.refusal):
            yield call


def _asked_for(world, name, path, version):
    for call in _calls_on(world, name, version):
        wanted = call.wants[name]
        if wanted is None or path.startswith(call.touches):
            return True
        if path in wanted and fits(wanted[path], version.facts.get(path)):
            return True
    return False


def _excuse(world, name, path, version):
    """The second promise's own exception: without a version check, only a lock protects.

    A process that has crashed holds none, so what it had sent by then is a stranger's write.
    """
    request = version.cause
    if not isinstance(request, Request) or world.cloud.has_version_check(version.facts, path):
        return None
    versions = world.history.versions[name]
    written = [
        after
        for before, after in pairwise(versions[: versions.index(version)])
        if (before.facts or {}).get(path) != (after.facts or {}).get(path)
    ][-1]
    if _saw_anothers_effect(world, name, request):
        return "a late write, after the same from a crashed client"
    if request.process.died <= min(written.at, request.call.ended):
        return "lost to a crashed client's write"
    if written.at < request.call.started - world.cloud.read_lag:
        return None
    if written.cause == STRANGER:
        return "a stranger's write lost"
    return "a crashed client's write lost" if written.cause.call.outcome == "crashed" else None


def _saw_anothers_effect(world, name, request):
    """Looking cannot tell a lost write from the same one that a crashed client left under way."""
    call = request.call
    return request.acted > call.ended and any(
        isinstance(after.cause, Request)
        and after.cause.call.outcome == "crashed"
        and call.started - world.cloud.read_lag <= after.at <= call.ended
        and holds(call.wants[name], after.facts) > holds(call.wants[name], before.facts)
        for before, after in pairwise(world.history.versions[name] if name in call.wants else ())
    )


def _a_dead_clients_create_landed(world, call):
    return any(
        name in call.wants
        and before.facts is None
        and call.started <= after.at <= call.ended
        and isinstance(after.cause, Request)
        and after.cause.process.dead
        for name, before, after in world.history.changes()
    )


def _long_backoffs(world):
    """In an outage nothing else can happen, so a pause between requests is a backoff."""
    for process in world.processes:
        own = [request for request in world.requests if request.process is process]
        hinted_until = 0
        for failed, following in pairwise(own):
            hinted_until = max(hinted_until, failed.logged.at + failed.hint)
            due = max(failed.logged.at + _BACKOFF_CAP, hinted_until) + _IN_TRANSIT
            is_retry = failed.fault == "outage" and _what(following) == _what(failed)
            if is_retry and min(following.sent, failed.call.ended) > due:
                pause = following.sent - failed.logged.at
                yield f"{failed.call} paused for {pause:.0f} s after {failed}"


def _locks_given_up(world):
    """A change that shows after its caller has left proves that the cloud was still working."""
    for name, _, after in world.history.changes():
        if not (isinstance(request := after.cause, Request) and world.cloud.is_awaited(request)):
            continue
        call = request.call
        left = call.outcome == "cancelled" or isinstance(call.error, DeadlineExceeded)
        if not (left and request.acted < call.ended < after.at < call.process.died):
            continue
        if not call.shown_as_abandoned:
            yield f"{call} left, and explain() hid its work on {name} until {_when(after)}"
        for other in world.requests if name in call.wants and call.process.shares_locks else ():
            meanwhile = other.logged.writes and call.ended < other.sent < after.at
            if meanwhile and list(other.call.wants) == [name] and other.process.shares_locks:
                yield f"{call} left, and {other} got past its lock before {_when(after)}"


def _had_cause_to_fail(world, call, error):
    own = [request for request in world.requests if request.process is call.process]
    match error:
        case StackFailed():
            errors = [each.error for each in error.result.outcomes if each.error]
            return all(_had_cause_to_fail(world, call, each) for each in errors)
        case DeadlineExceeded():
            return True  # The first and sixth judges see to these.
        case ConnectionFailed():
            return not any(r.heard < call.ended and not r.fault for r in own)
        case AuthenticationFailed():
            # Three refusals in a row are taken to be about the credentials.
            return world.upsets_between(0, call.ended, "expired_login", "failover") >= 3
        case OutcomeUnknown():
            return world.cloud.may_be_unknown(call, [r for r in own if r.call is call])
        case OperationFailed():
            # Its own resource has failed, or one that the cloud says it needs.
            named = [name for name in world.history.versions if f"/{name} " in str(error)]
            return world.cloud.PLANNED in str(error) or any(
                facts and "failed" in facts
                for name in [*call.wants, *named]
                for facts in world.history.between(name, call.started, call.ended)
            )
    return False
