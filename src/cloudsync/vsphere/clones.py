"""Keeping a lost or forgotten clone from being made twice.

A running clone cannot be found by name, and its task does not say what it will be called. So any
clone of the same source, by the same user, that this client cannot account for may be the one
that we want: from a reply that was lost, or from a run that crashed.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LookAgain
from cloudsync.core.retry import retrying
from cloudsync.vsphere import tasks
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.reading import Reader
from cloudsync.vsphere.watcher import Watcher
from cloudsync.vsphere.wire import Wire


@dataclass(frozen=True)
class CloneLimits:
    per_host: int
    per_datastore: int | None


@dataclass(frozen=True)
class Order:
    """One clone request, and the source's host and the target datastore that it burdens."""

    source: Ref
    arguments: dict[str, Any]
    host: Ref | None
    datastore: Ref | None


class _Places:
    """So many clones at once for each host, or for each datastore, in order of arrival."""

    def __init__(self, what: str, limit: int | None) -> None:
        self._what = what
        self._limit = limit
        self._free: dict[Ref, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(limit or 0)
        )

    @asynccontextmanager
    async def take(self, op: Operation, where: Ref | None) -> AsyncIterator[None]:
        if where is None or self._limit is None:
            yield
            return
        free = self._free[where]
        what = f"one of the {self._limit} places for clones {self._what} {where._moId}"
        with op.waiting("blocked" if free.locked() else "reply", what):
            await free.acquire()
        try:
            yield
        finally:
            free.release()


class Clones:
    """All of one client's clones."""

    def __init__(self, wire: Wire, reader: Reader, watcher: Watcher, limits: CloneLimits) -> None:
        self._wire = wire
        self._reader = reader
        self._watcher = watcher
        self._hosts = _Places("from host", limits.per_host)
        self._datastores = _Places("to datastore", limits.per_datastore)
        self._unanswered: set[asyncio.Future[Ref]] = set()
        self._ours: set[Ref] = set()

    async def run(self, op: Operation, order: Order) -> Ref | None:
        """Wait for a place, send the request, and follow its task to the new VM."""
        async with self._hosts.take(op, order.host), self._datastores.take(op, order.datastore):
            answer: asyncio.Future[Ref] = asyncio.Future()
            self._unanswered.add(answer)
            task = None
            try:
                task = await self._wire.send(
                    op, "CloneVM_Task", order.source, order.arguments, writes=True
                )
            finally:
                self._unanswered.remove(answer)
                answer.set_result(task)
            self._ours.add(task)
            try:
                return await tasks.finish(self._watcher, op, task, "clone")
            finally:
                self._ours.discard(task)

    async def wait_for_unexplained(self, op: Operation, source: Ref) -> bool:
        """Whether there were any. Those that start later cannot be the one that we look for."""
        in_progress = await self._reader.require(op, tasks.IN_PROGRESS, source)
        user = (await retrying(op, lambda: self._wire.login(op))).user.lower()
        suspects = [
            task.ref
            for task in filter(tasks.is_clone, in_progress)
            if getattr(task.get("info.reason"), "userName", user).lower() == user
            and task.ref not in self._ours
        ]
        if suspects and self._unanswered:
            with op.waiting("reply", "the replies to this client's other clone requests"):
                answers, _ = await asyncio.wait(self._unanswered)
            suspects = [each for each in suspects if each not in {a.result() for a in answers}]
        for suspect in suspects:
            await tasks.wait_out(self._watcher, op, suspect, "a clone that may be this VM")
        return bool(suspects)


class Cloning:
    """One call's attempts to clone one VM."""

    def __init__(self, clones: Clones, op: Operation) -> None:
        self._clones = clones
        self._op = op
        self.may_be_running = True

    async def attempt(self, order: Order) -> Ref | None:
        if self.may_be_running:
            self.may_be_running = False
            if await self._clones.wait_for_unexplained(self._op, order.source):
                raise LookAgain
        try:
            return await self._clones.run(self._op, order)
        except Failure as failure:
            self.may_be_running = failure.verdict is Verdict.UNKNOWN
            raise
