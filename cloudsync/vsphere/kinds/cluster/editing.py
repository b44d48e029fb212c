"""Editing a cluster's groups and rules. An edit replaces a whole item, with no version check.

So concurrent edits of one group lose members (Ansible's issue 67087).
"""

import copy
from abc import abstractmethod
from collections.abc import Awaitable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from pyVmomi import vim

from cloudsync.adapter.engine import LATE_LANDING, Lock, Member, Operation, Rank, Step
from cloudsync.adapter.errors import CloudsyncError, Failure, NotFound, Verdict
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.kinds.cluster.state import SHAPE, Cluster
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref


class Draft:
    """One edit of a cluster, to which any number of calls add."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._members: dict[str, dict[str, Ref]] = {}
        self._spec = vim.cluster.ConfigSpecEx()

    def members(self, group: str) -> dict[str, Ref]:
        """A VM group's members by id, to be changed in place."""
        if group not in self._members:
            self._members[group] = {vm._moId: vm for vm in self._cluster.groups[group].vm}
        return self._members[group]

    def change(self, operation: str, item: Any) -> None:
        """Add, edit or remove a group or a rule."""
        if isinstance(item, vim.cluster.GroupInfo):
            kind, changes, key = vim.cluster.GroupSpec, self._spec.groupSpec, item.name
        else:
            kind, changes, key = vim.cluster.RuleSpec, self._spec.rulesSpec, item.key
        subject = {"removeKey": key} if operation == "remove" else {"info": item}
        changes.append(kind(operation=operation, **subject))

    def finish(self) -> Any:
        for name, members in self._members.items():
            group = copy.copy(self._cluster.groups[name])
            group.vm = list(members.values())
            self.change("edit", group)
        return self._spec


class ClusterEditor:
    def __init__(self, session: VSphereSession, op: Operation, ref: Ref) -> None:
        self._session = session
        self._op = op
        self.ref = ref

    async def lock(self) -> Lock:
        path, label = f"{self.ref._moId}/groups", f"the groups of cluster {self.ref._moId}"
        return await self._session.lock_on(self._op, path, label, Rank.SHARED_PARENT)

    def read(self) -> Awaitable[Cluster]:
        return self._session.reader.require(self._op, SHAPE, self.ref)

    async def settled(self, cluster: Cluster) -> Cluster:
        """An edit made from a read during another would undo that other one."""
        while cluster.busy_with:
            for task in cluster.busy_with:
                await tasks.wait_out(self._session.watcher, self._op, task.ref, "a cluster edit")
            cluster = await self.read()
        return cluster

    async def send(self, draft: Draft) -> None:
        # `modify=False` would reset all that the spec leaves out (API reference).
        spec = draft.finish()
        arguments = {"spec": spec, "modify": True}
        what, method = "edit the cluster", "ReconfigureComputeResource_Task"
        try:
            await self._session.invoke(self._op, what, method, self.ref, arguments)
        except Failure as failure:
            # The same fault means a bad item, or one that was added or removed since our read.
            only_edits = all(e.operation == "edit" for e in (*spec.groupSpec, *spec.rulesSpec))
            if failure.error.code != "InvalidArgument" or only_edits:
                raise
            raise Failure(Verdict.CONFLICT, failure.error, patience=10) from None


class ClusterEdit(Member[Cluster, Cluster]):
    """A change that can share one edit with all the others that are queued on its cluster."""

    editor: ClusterEditor

    @abstractmethod
    def contribute(self, draft: Draft) -> None:
        """Add what `plan` has just found."""

    @property
    def batch_key(self) -> Hashable | None:
        return "cluster", self.editor.ref._moId

    async def read_parent(self) -> Cluster | None:
        try:
            return await self.editor.settled(await self.editor.read())
        except NotFound:
            return None

    async def send_together(self, parent: Cluster, members: Sequence[Self]) -> None:
        draft = Draft(parent)
        for member in members:
            member.contribute(draft)
        await self.editor.send(draft)

    def step(self, name: str, cluster: Cluster, changes: Sequence[Change]) -> Step:
        send = partial(self.send_together, cluster, [self])
        creates = name == "create"
        # Another tool's edit can undo ours, so it may have to be made several times.
        return Step(
            name,
            send,
            changes,
            creates=creates,
            attempts=10,
            look_for=LATE_LANDING,
            shows_within=10 * creates,
        )


@dataclass(frozen=True)
class Membership(ClusterEdit):
    """One VM's place in one group."""

    editor: ClusterEditor
    group: str
    vm: Ref
    wanted: bool

    @property
    def member_key(self) -> Hashable:
        return self.group, self.vm._moId

    @property
    def name(self) -> str:
        return f"{'join' if self.wanted else 'leave'} the VM group"

    @property
    def changes(self) -> list[Change]:
        before, after = (None, self.group) if self.wanted else (self.group, None)
        return [Change("vm_group", before, after)]

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        return [await self.editor.lock()]

    async def read(self) -> Cluster:
        return await self.editor.read()

    async def settled(self, state: Cluster) -> Cluster:
        return await self.editor.settled(state)

    def within(self, parent: Cluster) -> Cluster:
        return parent

    async def plan(self, state: Cluster | None) -> list[Step]:
        assert state is not None
        done = state.has_member(self.group, self.vm) == self.wanted
        return [] if done else [self.step(self.name, state, self.changes)]

    def contribute(self, draft: Draft) -> None:
        if self.wanted:
            draft.members(self.group)[self.vm._moId] = self.vm
        else:
            del draft.members(self.group)[self.vm._moId]

    def to_blame(self, error: CloudsyncError) -> bool:
        return f":{self.vm._moId}'" in error.message  # As in 'vim.VirtualMachine:vm-7'.
