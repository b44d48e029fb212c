"""The work on one member: creating, changing and deleting it."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from cloudsync.engine import ensuring, write_path
from cloudsync.engine.client import WRITE_TIMEOUT, call_on
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import bind
from cloudsync.fleet.assessing import options_for
from cloudsync.fleet.callbacks import CallbackFailed
from cloudsync.fleet.members import Member
from cloudsync.fleet.roster import CHECK_TIMEOUT, Roster
from cloudsync.foundation.errors import NotFound, OperationFailed, Reason
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.progress import now
from cloudsync.foundation.tasks import all_of
from cloudsync.specs.base import spec_of
from cloudsync.stack.graph import Node

T = TypeVar("T")

_LONGEST_GAP = 10
_DENIED_FOR = 60
"""How long a cloud's reads may deny a new VM."""


class NeverHealthy(Exception):
    """Its text says what was last seen."""


@dataclass(frozen=True, kw_only=True)
class Deadlines:
    ready: float
    drain: float


class Worker:
    def __init__(self, roster: Roster, deadlines: Deadlines) -> None:
        self._roster = roster
        self._client = roster.blueprint.client
        self._deadlines = deadlines
        self.kept: list[str] = []
        self.calls: dict[Operation, None] = {}
        """Those under way."""

    async def bring_up(
        self, member: Member, *, allow_restart: bool, only_start: bool = False
    ) -> None:
        """Ensure its resources, and wait for it to be healthy, all under one deadline."""
        roster, deadline = self._roster, now() + self._deadlines.ready
        options = options_for(roster, member.index, member.zone)
        options = replace(options, allow_restart=allow_restart, needs_room_now=True)
        if only_start:
            assert member.vm
            spec = roster.blueprint.running(member.vm.spec, member.index, member.zone)
            nodes = [replace(member.vm, spec=spec)]
            options = Options(needs_room_now=True)
        else:
            nodes = roster.blueprint.own(member.index, member.zone)
        roster.unwatch(member)
        try:
            for node in nodes:
                work = partial(ensuring.ensure, spec=node.spec, options=options)
                name, left = f"ensure {node.label}", max(0, deadline - now())
                result = await self._call(name, work, left)
                roster.know(member, node, result)
            member.vm = Node(node.client, node.support, spec_of(result))
            member.vm.label = node.label
            member.see(result, None)
            member.verdict = None
        finally:
            if member.result:
                roster.watch(member)
        check = partial(self._await_health, member, deadline)
        await self._call(f"check {member.name}", check, WRITE_TIMEOUT + self._deadlines.ready)

    async def drain(self, member: Member, *, is_healthy: bool) -> None:
        """A sick member gets a moment, and goes whatever comes of it."""
        callbacks, result = self._roster.callbacks, member.result
        if not (callbacks.drain and result and member.vm and member.power == "on"):
            return
        drain, timeout = callbacks.drain, self._deadlines.drain
        timeout = timeout if is_healthy else min(timeout, CHECK_TIMEOUT)

        async def work(session: Any, op: Operation) -> None:
            with op.waiting("working", "drain to return"):
                await callbacks.run("drain", drain, result, timeout)

        with suppress(*() if is_healthy else (CallbackFailed,)):
            await self._call(f"drain {member.name}", work, WRITE_TIMEOUT + timeout)

    async def delete(self, member: Member) -> None:
        roster = self._roster
        if may_hide_a_vm := member.may_hide_a_vm:
            await self._look_for_late_vm(member)
            if member.vm is not None:
                return
        if member.vm is not None:
            if not await self._delete(member.vm):
                raise OperationFailed(self.kept[-1])
            member.vm = None
            roster.unwatch(member)
            roster.changed.set()  # Its place may be free, though its index is not yet.
        await self._look_for_late_parts(member)
        by_layer = sorted(member.parts, key=lambda node: -member.parts[node])
        for _, nodes in itertools.groupby(by_layer, member.parts.__getitem__):
            went = await all_of(partial(self._delete, node) for node in list(nodes))
            if may_hide_a_vm and not all(went):  # Its own VM may be what needs them.
                await self._look_for_late_vm(member, _DENIED_FOR)
                if member.vm is not None:
                    labels = tuple(f"{node.label} stays" for node in member.parts)
                    self.kept = [each for each in self.kept if not each.startswith(labels)]
                    return
        roster.forget(member)

    def _call(
        self, name: str, work: Callable[[Any, Operation], Awaitable[T]], timeout: float
    ) -> Awaitable[T]:
        async def listed(session: Any, op: Operation) -> T:
            self.calls[op], op.is_urgent = None, True
            try:
                return await work(session, op)
            finally:
                del self.calls[op]

        return call_on(self._client, name, listed, timeout)

    async def _look_for_late_vm(self, member: Member, patience: float = 0) -> None:
        """A list can lag, and so show what a crashed run made for a VM but not that VM."""
        blueprint, deadline = self._roster.blueprint, now() + patience
        while member.zone in blueprint.zones:
            await self._roster.take_in(blueprint.own(member.index, member.zone)[-1], 0)
            if member.vm is not None or now() >= deadline:
                return
            await asyncio.sleep(_LONGEST_GAP)

    async def _look_for_late_parts(self, member: Member) -> None:
        """Likewise it can show a VM, and not yet what was made for it."""
        blueprint = self._roster.blueprint
        if member.index >= 0 and member.zone in blueprint.zones:
            known = {node.support.key(node.spec) for node in member.parts}
            for layer, node in enumerate(blueprint.own(member.index, member.zone)[:-1]):
                if node.support.key(node.spec) not in known:
                    await self._roster.take_in(node, layer)

    async def _delete(self, node: Node) -> bool:
        """False if something else needs it."""

        async def work(session: Any, op: Operation) -> bool:
            options = Options(stack=self._roster.marks, cascade=node.support.cascades(node.spec))
            resource = bind(node.spec, session, op, options)

            async def is_ours(state: Any) -> bool:
                return resource.bears_our_mark(state)

            try:
                await write_path.delete(session, op, resource, is_ours)
            except NotFound:  # What it lived in has gone.
                pass
            except OperationFailed as error:
                if error.reason not in (Reason.IN_USE, Reason.NOT_EMPTY):
                    raise
                self.kept.append(f"{node.label} stays: {op.redact(error.message)}")
                return False
            return True

        return await self._call(f"delete {node.label}", work, WRITE_TIMEOUT)

    async def _await_health(
        self, member: Member, deadline: float, session: Any, op: Operation
    ) -> None:
        with op.waiting("working", "it to be healthy") as wait:
            while True:
                failure = await self._roster.check_one(member) if member.is_up else None
                if failure and failure.error:
                    raise failure
                if member.is_up and member.verdict:
                    return
                wait.last_seen = member.ailment
                if member.vm is None or now() >= deadline:
                    limit = format_seconds(self._deadlines.ready)
                    raise NeverHealthy(f"it was not healthy within {limit}: {member.ailment}")
                gap = max(op.policy.min_poll_interval, min(_LONGEST_GAP, (now() - wait.since) / 10))
                await asyncio.sleep(min(gap, deadline - now()))
