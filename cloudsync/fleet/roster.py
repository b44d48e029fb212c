"""Who the members are, going by their marks, and how each is doing."""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from cloudsync.engine import read_path
from cloudsync.engine.client import READ_TIMEOUT, WRITE_TIMEOUT, call_on, stack_support_of, watch_on
from cloudsync.engine.following import looking_around
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import Resource, bind
from cloudsync.engine.stacking import Key, StackSupport
from cloudsync.fleet.callbacks import CallbackFailed, Callbacks
from cloudsync.fleet.members import Member
from cloudsync.fleet.slots import Blueprint, parse_note
from cloudsync.foundation.errors import CloudsyncError, NotFound, Reason
from cloudsync.foundation.tasks import all_of
from cloudsync.specs.base import kind_of, spec_of
from cloudsync.specs.record import parse_record
from cloudsync.specs.results import Result
from cloudsync.stack.dropped import with_name
from cloudsync.stack.graph import Node
from cloudsync.stack.sightings import Sighting, look_at

_log = logging.getLogger("cloudsync")

CHECK_TIMEOUT = 60
CHECK_EVERY = 30
_SETTLING = 60
"""How long to wait for work on a member that a crashed run may have begun, such as its delete."""


class Roster:
    def __init__(self, blueprint: Blueprint, marks: str, callbacks: Callbacks) -> None:
        self.blueprint = blueprint
        self.marks = marks
        self.members: dict[int, Member] = {}
        self.changed = asyncio.Event()
        """Set whenever a member's state does."""
        self.check_failure: tuple[Member, CallbackFailed] | None = None
        """Why the last round of `healthy` cannot be trusted, if it cannot."""
        self.callbacks = callbacks
        self._client = blueprint.client
        self._known: dict[Key, Member] = {}
        self._watchers: dict[Member, asyncio.Task[None]] = {}
        self._tasks: asyncio.TaskGroup | None = None

    @property
    def vms(self) -> list[Member]:
        """Those that have one, by index."""
        return [m for _, m in sorted(self.members.items()) if m.vm is not None and m.result]

    async def refresh(self, timeout: float = READ_TIMEOUT) -> list[Member]:
        """Read what bears the fleet's mark and is not known yet. It returns the new members."""
        client, support = self._client, self.blueprint.support
        work = partial(support.members, stack=self.marks)
        with looking_around():
            listed = await call_on(
                client, f"list what fleet {self.blueprint.name} has", work, timeout
            )
        found = {
            _id_of(support, spec): (Node(client, support, spec), float(n)) for spec, n in listed
        }
        # Another process may have deleted or remade one, ahead of our watch or of the cloud's list.
        for member in [each for each in self.members.values() if each.task is None]:
            key = _id_of(support, member.vm.spec) if member.vm and member.result else None
            if key not in found:
                self.forget(member)
                own = {**member.parts, **({member.vm: 0} if member.vm else {})}
                found = {_id_of(support, n.spec): (n, layer) for n, layer in own.items()} | found
        self._known = {key: m for key, m in self._known.items() if self.members.get(m.index) is m}
        new = [each for key, each in found.items() if key not in self._known]
        before = set(self.vms)
        await all_of(partial(self.take_in, node, layer, timeout) for node, layer in new)
        return [member for member in self.vms if member not in before]

    async def take_in(self, node: Node, layer: float, timeout: float = READ_TIMEOUT) -> None:
        """Add it to its member, if it exists and is the fleet's."""
        with looking_around(), suppress(NotFound):  # What it lives in may be absent.
            work = partial(self._read, node, layer)
            await call_on(self._client, f"get {node.label}", work, timeout)

    async def is_ours(self, node: Node) -> bool | None:
        """`None` if it is absent."""
        with looking_around():
            seen = (await look_at([node], self.marks, WRITE_TIMEOUT))[node]
        if isinstance(seen, CloudsyncError):
            raise seen
        return seen.ours if isinstance(seen, Sighting) else None

    def check_client(self) -> None:
        """Raise if it has been closed."""
        stack_support_of(self._client)

    def know(self, member: Member, node: Node, result: Result) -> None:
        self._known[_id_of(node.support, spec_of(result))] = member

    def see(self, member: Member, resource: Resource[Any, Result], state: Any) -> None:
        before = member.vm, member.power, member.trouble
        if state is None:
            member.vm = None
        else:
            trouble = resource.trouble(state)
            text = f"its {trouble.field} is {trouble.before}" if trouble else None
            member.see(resource.result(state), text)
        if before != (member.vm, member.power, member.trouble):
            member.note_health()
            self.changed.set()

    def forget(self, member: Member) -> None:
        self.unwatch(member)
        if self.members.get(member.index) is member:
            del self.members[member.index]

    async def check(self, members: Iterable[Member]) -> None:
        """One round of the caller's `healthy`."""
        asked = [member for member in members if member.is_up]
        answers = await all_of(partial(self.check_one, member) for member in asked)
        failures = [pair for pair in zip(asked, answers, strict=True) if pair[1]]
        raised = [(member, why) for member, why in failures if why and why.error]
        # One that hangs for some is a sign of their sickness. For all, it is its own fault.
        all_hung = [(m, why) for m, why in failures if why] if len(failures) == len(asked) else []
        for member, _ in all_hung:
            member.verdict = None
            member.note_health()
        self.check_failure = next(iter(raised or all_hung), None)
        self.changed.set()

    async def check_one(self, member: Member) -> CallbackFailed | None:
        healthy, failure, result = self.callbacks.healthy, None, member.result
        assert result
        verdict: bool | None = True
        if healthy:
            try:
                verdict = bool(await self.callbacks.run("healthy", healthy, result, CHECK_TIMEOUT))
            except CallbackFailed as caught:
                verdict, failure = None if caught.error else False, caught
        member.verdict = verdict
        member.complaint = failure.reason if failure else "healthy returned False"
        member.note_health()
        return failure

    @asynccontextmanager
    async def watching(self) -> AsyncIterator[None]:
        """For the block, follow each member on the cloud's shared watcher, and check it."""
        failure = None
        async with asyncio.TaskGroup() as self._tasks:
            checking = self._tasks.create_task(self._keep_checking(), name="cloudsync: fleet")
            try:
                yield
            except Exception as error:  # Raised outside, or the group would wrap it.
                failure = error
            finally:
                self._tasks = None
                for task in (checking, *self._watchers.values()):
                    task.cancel()
        if failure:
            raise failure

    def watch(self, member: Member) -> None:
        self.unwatch(member)
        if self._tasks:
            self._watchers[member] = self._tasks.create_task(
                self._keep_watching(member), name="cloudsync: fleet"
            )

    def unwatch(self, member: Member) -> None:
        if watcher := self._watchers.pop(member, None):
            watcher.cancel()

    async def _read(self, node: Node, layer: float, session: Any, op: Operation) -> None:
        is_vm = kind_of(node.spec) is self.blueprint.kind
        spec = self.blueprint.running(node.spec) if is_vm else node.spec
        resource = bind(spec, session, op, Options(stack=self.marks))
        if (state := await resource.read()) is None or not resource.bears_our_mark(state):
            return
        is_busy = is_vm
        if is_vm:
            with suppress(TimeoutError):
                async with asyncio.timeout(_SETTLING):
                    await resource.settled(state)
                is_busy = False
            if (state := await resource.observe()) is None:
                return
        result, record = resource.result(state), parse_record(resource.record_on(state))
        if _id_of(node.support, spec_of(result)) in self._known:
            return
        note = parse_note(record.note) if record else None
        if (index := note.number if note else self.blueprint.index_in(result.name)) is None:
            index = -1  # It is the fleet's, and no member's: debris.
        if (member := self.members.get(index)) is None:
            member = self.members[index] = Member(index, None, f"{self.blueprint.name}-{index}")
        found = Node(node.client, node.support, spec_of(result))
        found.label = with_name(found, result)
        self.know(member, found, result)
        if note and (member.note is None or is_vm):
            member.note, member.zone = note, self.blueprint.zone_in(note)
        member.has_twin |= is_vm and member.vm is not None
        runs = getattr(result, "power", None) == "on"
        if member.vm and member.result and member.power != "on" and runs:
            member.parts[member.vm], member.vm = layer, None  # That was only its twin.
        if not is_vm or member.vm is not None or index < 0:
            member.parts[found] = layer
            return
        member.vm, member.name = found, result.name
        spec = self.blueprint.running(node.spec, index, member.zone)
        self.see(member, bind(spec, session, op, Options(stack=self.marks)), state)
        if is_busy:
            member.trouble = "the cloud is still at work on it"
            member.note_health()
        self.watch(member)

    async def _keep_checking(self) -> None:
        while True:
            await asyncio.sleep(CHECK_EVERY)
            idle = [member for member in self.members.values() if member.task is None]
            if self.callbacks.healthy or any(each.verdict is None for each in idle):
                await self.check(idle)

    async def _keep_watching(self, member: Member) -> None:
        while member.vm is not None:
            try:
                work = partial(self._follow, member)
                await watch_on(self._client, f"watch {member.name}", work, math.inf)
            except CloudsyncError as error:
                if error.reason is Reason.CLIENT_CLOSED:
                    self.changed.set()
                    return
                _log.warning("%s", error)
                await asyncio.sleep(CHECK_EVERY)

    async def _follow(self, member: Member, session: Any, op: Operation) -> None:
        assert member.result
        spec = self.blueprint.running(spec_of(member.result), member.index, member.zone)
        resource = bind(spec, session, op, Options(stack=self.marks))
        if member.trouble and (state := await resource.read()) is not None:
            await resource.settled(state)
        await read_path.follow(op, resource, partial(self.see, member, resource))


def _id_of(support: StackSupport[Any], spec: Any) -> Key:
    """A spec by name, of a member that is being made, has none yet.

    It is not `id_key`, for which the twin that a resent create left is the same as its original.
    """
    return support.key(spec) if spec.id is None else (kind_of(spec).noun, str(spec.id).lower())
