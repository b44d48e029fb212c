"""Comparing a member with the code: what it needs, and why."""

import asyncio
from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.engine import ensuring
from cloudsync.engine.client import READ_TIMEOUT, call_on
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import plan_for
from cloudsync.fleet.members import Member, Need
from cloudsync.fleet.roster import Roster
from cloudsync.fleet.slots import Zone
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import NEEDS_CONSENT, CloudsyncError, InvalidSpec, NotFound
from cloudsync.foundation.progress import now
from cloudsync.specs.base import spec_of
from cloudsync.stack.graph import Node

_Finding = tuple[list[Change], tuple[str, ...]]
_LOOK_AGAIN_AFTER = 5


def options_for(roster: Roster, index: int, zone: Zone) -> Options:
    note = str(roster.blueprint.note(index, zone))
    return Options(stack=roster.marks, recalls=True, guests={}, note=note)


async def assess(roster: Roster, member: Member, timeout: float = READ_TIMEOUT) -> None:
    """Set its `need`, `changes` and, if its record is lost, its zone."""
    blueprint, note = roster.blueprint, member.note
    if note and not blueprint.is_current(note):
        field = "zone" if blueprint.zone_in(note) not in blueprint.zones else "generation"
        member.need, member.changes = "replace", (_outdated(field, "an earlier one"),)
        return
    findings = {}
    for zone in [member.zone] if note else blueprint.zones:
        work = partial(_compare_until_sure, roster, member, zone)
        findings[zone] = await call_on(blueprint.client, f"diff {member.name}", work, timeout)
    member.zone = min(findings, key=lambda zone: len(findings[zone][0]))
    changes, member.uncompared = findings[member.zone]
    member.changes, member.need = tuple(changes), _need_for(changes)


def _need_for(changes: list[Change]) -> Need | None:
    costs = {change.needs for change in changes}
    if costs & {"replacement", "data loss"}:
        return "replace"
    return "restart" if "restart" in costs else "update" if changes else None


async def _compare_until_sure(
    roster: Roster, member: Member, zone: Zone, session: Any, op: Operation
) -> _Finding:
    """If all else matches, a part that seems absent may only be too new for the cloud to show."""
    sure_at = now() + roster.blueprint.support.denies_new_for
    while True:
        changes, _ = finding = await _compare(roster, member, zone, session, op)
        only_absences = changes and all(each.field.endswith(": exists") for each in changes)
        if not only_absences or now() >= sure_at:
            return finding
        with op.waiting("working", "a part that may be too new to show"):
            await asyncio.sleep(_LOOK_AGAIN_AFTER)


async def _compare(
    roster: Roster, member: Member, zone: Zone, session: Any, op: Operation
) -> _Finding:
    assert member.vm
    nodes, options = (
        roster.blueprint.own(member.index, zone),
        options_for(roster, member.index, zone),
    )
    changes, uncompared = list[Change](), tuple[str, ...]()
    unmatched = {_key(each, each.spec): each for each in (member.vm, *member.parts)}
    for node in nodes:
        prefix = "" if node is nodes[-1] else f"{node.label}: "
        try:
            own, gaps, key = await _diff(node, session, op, options)
        except NotFound as error:  # A successor's create will tell whether that is a mistake.
            own, gaps, key = [_outdated("reference", error.message)], (), None
        if node is nodes[-1] and key != _key(member.vm, member.vm.spec) and not own:
            own = [_outdated("identity", member.name)]
        unmatched.pop(key, None)
        changes += [replace(change, field=prefix + change.field) for change in own]
        uncompared += tuple(prefix + name for name in gaps)
    if _need_for(changes) != "replace":
        changes += [_outdated("resources", each.label) for each in unmatched.values()]
    return changes, uncompared


async def _diff(
    node: Node, session: Any, op: Operation, options: Options
) -> tuple[list[Change], tuple[str, ...], object]:
    """Its changes, what was not compared, and the key of the resource that it was compared with."""
    resource, state = await ensuring.look(session, op, node.spec, options)
    if state is None:
        return [_outdated("exists", False)], (), None
    plan, result = await plan_for(resource, state, options), resource.result(state)
    changes = list(plan.changes)
    if isinstance(plan.refusal, InvalidSpec):
        raise plan.refusal
    if isinstance(plan.refusal, CloudsyncError) and not isinstance(plan.refusal, NEEDS_CONSENT):
        changes.append(_outdated("in place", op.censored(plan.refusal).message))
    return changes, resource.recall.uncompared, _key(node, spec_of(result))


def _key(node: Node, by_id: Any) -> object:
    """A twin has its original's, since an `ensure` of that removes it."""
    return node.support.id_key(by_id, by_id.id)


def _outdated(field: str, before: object) -> Change:
    return Change(field, before, None, needs="replacement")
