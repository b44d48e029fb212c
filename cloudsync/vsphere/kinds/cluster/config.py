"""A cluster's groups and rules: reading them, and editing them under the cluster's lock.

An edit replaces a whole item, with no version check, so that concurrent edits of one group would
lose members (Ansible's issue 67087).
"""

import copy
from abc import abstractmethod
from collections.abc import Awaitable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

from pyVmomi import vim

from cloudsync.adapter.engine import LATE_LANDING, Lock, Member, Operation, Rank, Step
from cloudsync.adapter.errors import (
    CloudsyncError,
    Failure,
    InvalidSpec,
    NotFound,
    Verdict,
    missing,
)
from cloudsync.adapter.specs import Change
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.base import spec_class_of
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query, Shape


def _noun(item: Any) -> str:
    spec = spec_class_of(item)
    return spec._noun if spec else "different kind of rule"


@dataclass(frozen=True)
class Cluster:
    """One read. A host outside any cluster has one too, without groups or rules."""

    ref: Ref
    name: str
    own: Properties
    hosts: Sequence[Ref]
    groups: dict[str, Any]
    rules: Sequence[Any]
    busy_with: Sequence[Properties]
    lacks_drs: bool
    """DRS is off or manual. A clone that names no host then gets a random one (API reference)."""

    @classmethod
    def build(cls, own: Properties, found: Found) -> Self:
        config, busy = own.get("configurationEx"), tasks.unfinished(own, found)
        drs = getattr(config, "drsConfig", None)
        return cls(
            own.ref,
            unescape(own["name"]),
            own,
            own.get("host") or (),
            {group.name: group for group in getattr(config, "group", ())},
            getattr(config, "rule", ()),
            [task for task in busy if "reconfigure" in task.get("info.descriptionId", "").lower()],
            drs is not None and (drs.enabled is False or drs.defaultVmBehavior == "manual"),
        )

    @property
    def pool(self) -> Ref:
        """Its root pool, on which a login that edits groups needs no rights."""
        return self.own["resourcePool"]

    @cached_property
    def vm_ids(self) -> dict[str, frozenset[str]]:
        """The members of each VM group."""
        groups = self.every(vim.cluster.VmGroup)
        return {group.name: frozenset(vm._moId for vm in group.vm) for group in groups}

    def every(self, kind: Any) -> list[Any]:
        return [each for each in (*self.groups.values(), *self.rules) if isinstance(each, kind)]

    def item(self, kind: Any, name: str) -> Any:
        """The group or rule of this kind and name, or `None`."""
        is_group = issubclass(kind, vim.cluster.GroupInfo)
        named = [e for e in (self.groups.values() if is_group else self.rules) if e.name == name]
        if len(named) > 1:
            raise InvalidSpec(f"cluster {self.name} has {len(named)} rules named {name!r}")
        if named and not isinstance(named[0], kind):
            nouns = f"{_noun(named[0])}, not a {_noun(kind())}"
            raise InvalidSpec(f"{name!r} in cluster {self.name} is a {nouns}")
        return next(iter(named), None)

    def require(self, kind: Any, name: str) -> Any:
        if (item := self.item(kind, name)) is None:
            known = listing(each.name for each in self.every(kind))
            raise missing(
                f"there is no {_noun(kind())} {name!r} in cluster {self.name}, "
                f"which has {known or 'none'}",
                name=name,
            )
        return item

    def has_member(self, group: str, vm: Ref) -> bool:
        self.require(vim.cluster.VmGroup, group)
        return vm._moId in self.vm_ids[group]

    def groups_of(self, vm: Ref) -> list[str]:
        return [name for name, members in self.vm_ids.items() if vm._moId in members]

    def rules_using(self, group: str) -> list[Any]:
        return [
            rule
            for rule in self.every(vim.cluster.VmHostRuleInfo)
            if group in (rule.vmGroupName, rule.affineHostGroupName, rule.antiAffineHostGroupName)
        ]

    def allowed_hosts(self, group: str, *, preferred: bool = False) -> set[Ref]:
        """Where the mandatory rules, or with `preferred` all rules, let a group's VMs run."""
        hosts = set(self.hosts)
        for rule in self.rules_using(group):
            if rule.enabled and (rule.mandatory or preferred):
                if wanted := self.groups.get(rule.affineHostGroupName):
                    hosts &= set(wanted.host)
                if avoided := self.groups.get(rule.antiAffineHostGroupName):
                    hosts -= set(avoided.host)
        return hosts

    def rival_group(self, vm: Ref, wanted: str) -> str | None:
        """A group of the VM's that keeps it off every host which `wanted` would allow."""
        for name in self.groups_of(vm):
            if self.allowed_hosts(name).isdisjoint(self.allowed_hosts(wanted)):
                return name
        return None


_PATHS = ("name", "resourcePool", "host", "configurationEx", "recentTask")
SHAPE = Shape(
    "the groups and rules of a cluster",
    Query({vim.ComputeResource: _PATHS, vim.Task: tasks.SUMMARY}, [tasks.RECENT]),
    Cluster.build,
)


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


@dataclass(frozen=True, slots=True)
class ClusterEditor:
    session: VSphereSession
    op: Operation
    ref: Ref

    async def lock(self) -> Lock:
        path, label = f"{self.ref._moId}/groups", f"the groups of cluster {self.ref._moId}"
        return await self.session.lock_on(self.op, path, label, Rank.SHARED_PARENT)

    def read(self) -> Awaitable[Cluster]:
        return self.session.reader.require(self.op, SHAPE, self.ref)

    async def settled(self, cluster: Cluster) -> Cluster:
        """An edit made from a read during another would undo that other one."""
        while cluster.busy_with:
            for task in cluster.busy_with:
                await tasks.wait_out(self.session.watcher, self.op, task.ref, "a cluster edit")
            cluster = await self.read()
        return cluster

    async def send(self, draft: Draft) -> None:
        # `modify=False` would reset all that the spec leaves out (API reference).
        spec = draft.finish()
        arguments = {"spec": spec, "modify": True}
        what, method = "edit the cluster", "ReconfigureComputeResource_Task"
        try:
            await self.session.invoke(self.op, what, method, self.ref, arguments)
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

    async def settled(self, state: Cluster) -> Cluster | None:
        return self.within(await self.editor.settled(state))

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
        # Another tool's edit can undo ours, so it may have to be made several times.
        step = Step(name, send, changes, attempts=10, look_for=LATE_LANDING)
        return replace(step, creates=True, shows_within=10) if name == "create" else step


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
