"""Keeping a lost or forgotten clone from being made twice.

A running clone cannot be found by name, and its task does not say what it will be called. So any
clone of the same source, by the same user, that this client cannot account for may be the one
that we want: from a reply that was lost, or from a run that crashed.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

from pyVmomi import vim

from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LookAgain, Step
from cloudsync.core.results import Change
from cloudsync.core.retry import retrying
from cloudsync.vsphere import tasks
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.inventory import Inventory, escape
from cloudsync.vsphere.watcher import Watcher
from cloudsync.vsphere.wire import Wire


class Clones:
    """All of one client's clones."""

    def __init__(self, wire: Wire, inventory: Inventory, watcher: Watcher) -> None:
        self._wire = wire
        self._inventory = inventory
        self._watcher = watcher
        self._unanswered: set[asyncio.Future[Ref]] = set()
        self._ours: set[Ref] = set()

    async def run(self, op: Operation, source: Ref, **arguments: Any) -> None:
        """Send a clone request and follow its task."""
        answer: asyncio.Future[Ref] = asyncio.Future()
        self._unanswered.add(answer)
        task = None
        try:
            task = await self._wire.write(op, "CloneVM_Task", source, **arguments)
        finally:
            self._unanswered.remove(answer)
            answer.set_result(task)
        self._ours.add(task)
        try:
            await tasks.finish(self._watcher, op, task, "clone")
        finally:
            self._ours.discard(task)

    async def wait_for_unexplained(self, op: Operation, source: Ref) -> bool:
        """Whether there were any. Those that start later cannot be the one that we look for."""
        paths = {vim.VirtualMachine: ["name"], vim.Task: tasks.SUMMARY}
        found = await self._inventory.read_shared(op, source, paths, tasks.RECENT)
        user = (await retrying(op, lambda: self._wire.login(op))).user.lower()
        suspects = [
            task.ref
            for task in filter(tasks.is_clone, tasks.unfinished(found))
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

    def step(
        self, source: Ref, folder: Ref, name: str, pool: Ref, marks: Mapping[str, str]
    ) -> Step:
        extra = [vim.option.OptionValue(key=key, value=value) for key, value in marks.items()]
        spec = vim.vm.CloneSpec(
            location=vim.vm.RelocateSpec(pool=pool),
            config=vim.vm.ConfigSpec(extraConfig=extra),
            powerOn=False,
            template=False,
        )

        async def send() -> None:
            if self.may_be_running:
                self.may_be_running = False
                if await self._clones.wait_for_unexplained(self._op, source):
                    raise LookAgain
            try:
                await self._clones.run(
                    self._op, source, folder=folder, name=escape(name), spec=spec
                )
            except Failure as failure:
                self.may_be_running = failure.verdict is Verdict.UNKNOWN
                raise

        changes = [Change("template", None, source._moId)]
        return Step("clone", send, changes, creates=True, shows_within=30, look_for=2, attempts=1)
