"""A cluster's DRS groups. An edit replaces a group's whole member list, with no version check."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.core.errors import InvalidSpec, NotFound
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LATE_LANDING, Step, Target
from cloudsync.core.results import Change
from cloudsync.core.text import listing
from cloudsync.locks.keys import Lock, Rank
from cloudsync.vsphere import tasks
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.inventory import unescape
from cloudsync.vsphere.properties import Properties
from cloudsync.vsphere.session import VSphereSession

_PATHS = {
    vim.ClusterComputeResource: ("name", "resourcePool", "configurationEx"),
    vim.Task: tasks.SUMMARY,
}


@dataclass(frozen=True)
class Cluster:
    ref: Ref
    name: str
    pool: Ref
    groups: dict[str, Any]
    rules: Sequence[Any]
    busy_with: Sequence[Properties]

    def vm_group(self, name: str) -> Any:
        """The group, or `None`."""
        group = self.groups.get(name)
        if group is not None and not isinstance(group, vim.cluster.VmGroup):
            raise InvalidSpec(f"{name!r} in cluster {self.name} is a host group, not a VM group")
        return group

    def members(self, name: str) -> list[Ref]:
        if (group := self.vm_group(name)) is None:
            known = [n for n, each in self.groups.items() if isinstance(each, vim.cluster.VmGroup)]
            raise NotFound(
                f"there is no VM group {name!r} in cluster {self.name}, "
                f"which has {listing(known) or 'none'}"
            )
        return list(group.vm)

    def rules_for(self, group: str) -> list[Any]:
        return [rule for rule in self.rules if getattr(rule, "vmGroupName", None) == group]

    def rival_group(self, vm: Ref, wanted: str) -> str | None:
        """A group of the VM's that keeps it off every host which `wanted` would allow."""
        for hosts in self._required_hosts(wanted):
            for name, group in self.groups.items():
                others = self._required_hosts(name) if vm in getattr(group, "vm", ()) else []
                if any(hosts.isdisjoint(each) for each in others):
                    return name
        return None

    def _required_hosts(self, group: str) -> list[set[Ref]]:
        binding = (rule for rule in self.rules_for(group) if rule.enabled and rule.mandatory)
        required = (self.groups.get(rule.affineHostGroupName) for rule in binding)
        return [set(hosts.host) for hosts in required if hosts is not None]


class ClusterEditor:
    def __init__(self, session: VSphereSession, op: Operation, ref: Ref) -> None:
        self._session = session
        self._op = op
        self.ref = ref

    async def lock(self) -> Lock:
        path, label = f"{self.ref._moId}/groups", f"the groups of cluster {self.ref._moId}"
        return await self._session.lock_on(self._op, path, label, Rank.SHARED_PARENT)

    async def read(self) -> Cluster:
        found = await self._session.inventory.read_shared(self._op, self.ref, _PATHS, tasks.RECENT)
        own = found[self.ref].checked()
        groups = {group.name: group for group in own["configurationEx"].group}
        edits = [
            t for t in tasks.unfinished(found) if "reconfigure" in t["info.descriptionId"].lower()
        ]
        return Cluster(
            self.ref,
            unescape(own["name"]),
            own["resourcePool"],
            groups,
            own["configurationEx"].rule,
            edits,
        )

    async def settled(self, cluster: Cluster) -> Cluster:
        """An edit made from a read during another would undo that other one."""
        while cluster.busy_with:
            for task in cluster.busy_with:
                await tasks.wait_out(self._session.watcher, self._op, task.ref, "a cluster edit")
            cluster = await self.read()
        return cluster

    async def edit(self, operation: str, name: str, members: Sequence[Ref] = ()) -> None:
        change = vim.cluster.GroupSpec(operation=operation)
        if operation == "remove":
            change.removeKey = name
        else:
            change.info = vim.cluster.VmGroup(name=name, vm=list(members))
        await self._session.run_task(
            self._op,
            f"{operation} VM group {name}",
            "ReconfigureComputeResource_Task",
            self.ref,
            spec=vim.cluster.ConfigSpecEx(groupSpec=[change]),
            modify=True,  # False would reset all that the spec leaves out.
        )


@dataclass(frozen=True)
class Membership(Target[Cluster]):
    """One VM's place in a group."""

    editor: ClusterEditor
    group: str
    vm: Ref

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        return [await self.editor.lock()]

    async def read(self) -> Cluster:
        return await self.editor.read()

    async def settled(self, state: Cluster) -> Cluster:
        return await self.editor.settled(state)

    async def next_write(self, state: Cluster | None) -> Step | None:
        assert state is not None
        if self.vm in (members := state.members(self.group)):
            return None
        send = partial(self.editor.edit, "edit", self.group, [*members, self.vm])
        return Step(
            "join the VM group",
            send,
            [Change("vm_group", None, self.group)],
            attempts=10,
            look_for=LATE_LANDING,
        )
