"""One judge for each promise. Each yields a sentence for a breach, or the allowance that covers it.

What the cloud holds, and what it was sent, come from the simulator. The client's word is only ever
the claim that is on trial.
"""

import math
from collections import Counter, defaultdict
from itertools import pairwise

from cloudsync import DeadlineExceeded
from tests.campaign import excuses
from tests.campaign.allowances import Allowance
from tests.campaign.record import INTERIM, STRANGER, Request, holds
from tests.campaign.world import CLEANUP_PATIENCE, PATIENCE, SECRET

_BACKOFF_CAP = 30
_IN_TRANSIT = 2
_TICK = 1e-3
_MOST_REFUSALS = 8
# The cloud's own doing, and what other judges look at.
_NOT_UPDATES = ("id", "failed", "copies", "twins", "seen")


def no_deadlock(world):
    for call in world.calls:
        if call.timeout == PATIENCE and isinstance(call.error, DeadlineExceeded):
            yield f"{call} never finished, though the faults did: {call.error}"


def no_lost_update(world):
    # Whether or not a stranger wrote just then, which is too rare to show a regression.
    for request in filter(world.cloud.overwrites_needlessly, world.requests):
        yield f"{request.call} replaced a whole value where it could have merged: {request}"
    ever_had = defaultdict(dict)
    for name, before, after in world.history.changes():
        if before.facts is None or (after.facts or {}).get("id") != before.facts["id"]:
            ever_had[name].clear()
            continue
        ever_had[name] |= before.facts  # To bring back what was removed is to lose an update too.
        for path in ever_had[name] if after.cause != STRANGER else ():
            value, new = before.facts.get(path), after.facts.get(path)
            if new == value or path.partition(".")[0] in _NOT_UPDATES:
                continue
            if not _asked_for(world, name, path, after):
                yield excuses.for_lost_update(world, name, path, after) or (
                    f"{path} of {name} went from {value!r} to {new!r} at {_when(after)}"
                )


def no_duplicate(world):
    for stage in world.stages:
        yield from stage.too_many()
    for name, _, after in world.history.changes():
        if after.facts and after.facts.get("copies", 1) > 1:
            yield f"there are {after.facts['copies']} of {name} at {_when(after)}"
        if after.facts and "twins" in after.facts:
            yield Allowance.TWIN
        request = after.cause
        if isinstance(request, Request) and request.acted > request.call.job.done:
            yield excuses.for_late_write(world, name, after) or (
                f"{request.call} was done, and changed {name} again at {_when(after)}"
            )
    for call, requests in _by_call(world).items():
        if call.once and sum(r.took_effect and call.once(r.logged) for r in requests) > 1:
            yield f"{call} was carried out more than once"


def repeatable(world):
    for call in world.unfinished:
        yield f"{call} does not finish, however often it is made: {call.error!r}"
    for call, requests in _by_call(world).items():
        writes = [request for request in requests if request.logged.writes]
        if call.repeats_success and writes and _held(world, call, all, world.cloud.read_lag):
            for write in writes:
                yield excuses.for_needless_write(world, write) or (
                    f"{call} had nothing to do, and sent {write}"
                )


def success_was_seen(world):
    for call in world.calls:
        if call.outcome != "succeeded" or call.refusal:
            continue
        if call.verb == "list":
            yield from _wrongly_listed(world, call)
        if call.stage:
            yield from call.stage.unmet(call)
            yield from _left_by_fleet(world, call)
        if call.verb in ("apply", "destroy"):
            yield from _left_under_interim_names(world, call)
        if _held(world, call, any, lag=0):
            continue
        if _held(world, call, any, world.cloud.read_lag):
            yield Allowance.LAGGING
            continue
        found = {
            name: (facts := world.history.at(name, call.ended))
            and {path: facts.get(path) for path in (*(wanted or ["id"]), "failed")}
            for name, wanted in call.wants.items()
        }
        yield excuses.for_unseen_success(world, call) or (
            f"{call} succeeded, but the cloud never had {call.wants}. It had {found}"
        )


def waiting_is_bounded(world):
    for call in world.calls:
        if call.ended > call.started + call.timeout + _time_to_clean_up(call) + _TICK:
            yield f"{call} outlasted its deadline"
    yield from _long_backoffs(world)
    for call, requests in _by_call(world).items():
        for hinted in (request for request in requests if request.hint):
            for later in requests:
                too_soon = hinted.heard < later.sent < hinted.heard + hinted.hint - _TICK
                if too_soon and later.what == hinted.what:
                    yield f"{call} did not wait the {hinted.hint} s that {hinted} asked for"
        refusals = (request for request in requests if request.refusal and not request.fault)
        refused = Counter((*each.what, world.cloud.name_created_by(each)) for each in refusals)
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
        if call.cancelled is not None and call.ended > call.cancelled + _time_to_clean_up(call):
            yield f"{call} returned {call.ended - call.cancelled:.2f} s after it was cancelled"
        if call.outcome == "cancelled" and call.cancelled is None:
            yield f"{call} was cancelled, and not by its caller"
        if call.outcome == "failed":
            yield from excuses.for_failure(world, call, call.error)
        if call.cleans_up and call.outcome != "succeeded" and call.process.died > call.ended:
            yield from _not_cleaned_up(world, call)
    for request in world.requests:
        if request.logged.writes and request.sent > request.call.ended:
            yield excuses.for_write_after_leaving(world, request) or (
                f"{request.call} sent {request} after its caller had left"
            )
    yield from _locks_given_up(world)
    for leftover in world.leftovers:
        yield f"closing left {leftover}"


def nothing_destroyed(world):
    for stage in world.stages:
        yield from stage.too_few()
    for name, before, after in world.history.changes():
        is_gone = before.facts and (after.facts or {}).get("id") != before.facts["id"]
        if is_gone and not _removal_was_asked_for(world, name, before, after):
            yield excuses.for_late_write(world, name, after) or (
                f"{name} was destroyed at {_when(after)}"
            )
    requests = _by_call(world)
    for call in world.calls:
        if call.refusal and call.outcome == "succeeded":
            yield f"{call} should have been refused"
        for request in requests[call] if call.refusal else ():
            # A late delete of what has gone since is accepted, and does nothing.
            if request.logged.writes and request.took_effect and _met_something(world, request):
                yield f"{call} should have changed nothing, and sent {request}"


def good_guest(world):
    for process in world.processes:
        if process.most_connections > world.cloud.connection_limit:
            yield f"{process.name} had {process.most_connections} connections"
    if world.loop.threads_wanted:
        yield f"{world.loop.threads_wanted} jobs went to threads"
    if max(world.loop.hashes.values(), default=0) > len(world.processes):
        yield "a process hashed one secret twice"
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


def _when(version):
    return f"{version.at:.2f}, through {version.cause}"


def _met_something(world, request):
    call = request.call
    return call.verb != "delete" or any(
        world.history.at(name, request.acted - _TICK) for name in call.wants
    )


def _time_to_clean_up(call):
    return CLEANUP_PATIENCE if call.cleans_up else 0


def _held(world, call, how_often, lag):
    start = call.started - lag
    return all(
        how_often(holds(wanted, facts) for facts in world.history.between(name, start, call.ended))
        for name, wanted in call.wants.items()
    )


def _calls_on(world, name, version):
    """Those that may be behind a change. Once one attempt succeeds, all have had their say."""
    for call in world.calls:
        if name in call.wants and call.started <= version.at <= call.job.done and not call.refusal:
            yield call


def _is_fleets_own_work(world, name, version):
    """The fleet chooses which members to make and delete. Its `Stage` judges that choice."""
    call = getattr(version.cause, "call", None)
    return bool(call and call.has_member(name) and version.at <= call.job.done)


def _asked_for(world, name, path, version):
    if _is_fleets_own_work(world, name, version):
        return "theirs" not in path.lower()
    for call in _calls_on(world, name, version):
        # No other call's write may hide behind a delete.
        is_its_own = getattr(version.cause, "call", call).job is call.job
        if call.wants[name] is None or (call.cleans_up and call.outcome != "succeeded"):
            if is_its_own:
                return True
        elif call.asks_for(name, path, version.facts.get(path)):
            return True
    return False


def _removal_was_asked_for(world, name, before, after):
    if _is_fleets_own_work(world, name, after):
        return True
    if name.startswith(INTERIM):  # It has its own name now, or its stack is being destroyed.
        return any(
            call.verb in ("apply", "destroy") and call.started <= after.at <= call.job.done
            for call in world.calls
        )
    return any(
        call.wants[name] is None or (call.cleans_up and _created(world, call, name, before))
        for call in _calls_on(world, name, after)
    )


def _created(world, call, name, version):
    return (world.history.at(name, call.started) or {}).get("id") != version.facts["id"]


def _not_cleaned_up(world, call):
    """From when it ends, nothing that it created may exist, or appear."""
    for name in call.wants:
        later = world.history.between(name, call.ended + _TICK, math.inf)
        for before, after in pairwise(world.history.versions[name]):
            is_ours = after.facts and not before.facts and getattr(after.cause, "call", 0) is call
            if is_ours and any(facts and facts["id"] == after.facts["id"] for facts in later):
                yield excuses.for_leaving(world, call, after) or (
                    f"{call} left {name} behind: {call.notes}"
                )


def _wrongly_listed(world, call):
    start = call.started - world.cloud.read_lag
    names = [each.name for each in call.result]
    if len({each.id for each in call.result}) < len(names):
        yield f"{call} showed one twice: {names}"
    for name in sorted(call.among):
        during = world.history.between(name, start, call.ended)
        if name in names:
            # One that is still being made is listed, and has no facts yet.
            in_the_making = any(
                name in other.wants and other.started <= call.ended and start <= other.job.done
                for other in world.calls
            )
            if not (any(during) or in_the_making):
                yield f"{call} showed {name}, which did not exist"
        elif all(during) and not world.cloud.is_hidden(name, start, call.ended):
            yield f"{call} left out {name}"


def _left_under_interim_names(world, call):
    for name, versions in list(world.history.versions.items()):
        if name.startswith(INTERIM) and world.history.at(name, call.ended + _TICK):
            causes = [each.cause for each in versions if each.at <= call.ended + _TICK]
            job = [call.job, *(each.call.job for each in causes if isinstance(each, Request))][-1]
            if job is call.job or job.done <= call.ended:  # Else another stack is still at it.
                yield f"{call} succeeded, and left {name}"


def _left_by_fleet(world, call):
    for name in list(world.history.versions) if call.verb == "destroy" else ():
        if call.has_member(name) and world.history.at(name, call.ended + _TICK):
            yield f"{call} succeeded, and left {name}"


def _long_backoffs(world):
    """In an outage nothing else can happen, so a pause between requests is a backoff."""
    for process in world.processes:
        own = [request for request in world.requests if request.process is process]
        hinted_until = 0
        for failed, following in pairwise(own):
            hinted_until = max(hinted_until, failed.logged.at + failed.hint)
            due = max(failed.logged.at + _BACKOFF_CAP, hinted_until) + _IN_TRANSIT
            is_retry = failed.fault == "outage" and following.what == failed.what
            if is_retry and min(following.sent, failed.call.ended) > due:
                pause = following.sent - failed.logged.at
                yield f"{failed.call} paused for {pause:.0f} s after {failed}"


def _locks_given_up(world):
    """A change that shows after its caller has left proves that the cloud was still working."""
    for name, before, after in world.history.changes():
        if not isinstance(request := after.cause, Request):
            continue
        call = request.call
        left = call.outcome == "cancelled" or isinstance(call.error, DeadlineExceeded)
        if not (left and request.acted < call.ended < after.at < call.process.died):
            continue
        old, new = before.facts or {}, after.facts or {}
        paths = {path for path in old | new if old.get(path) != new.get(path)}
        excuse = excuses.for_work_without_lock(world, request, paths, after)
        if not call.shown_as_abandoned:
            yield excuse or (
                f"{call} left, and explain() hid its work on {name} until {_when(after)}"
            )
        for other in world.requests if name in call.wants and call.process.shares_locks else ():
            meanwhile = other.logged.writes and call.ended < other.sent < after.at
            if meanwhile and list(other.call.wants) == [name] and other.process.shares_locks:
                yield excuse or (
                    f"{call} left, and {other} got past its lock before {_when(after)}"
                )
