"""Where a VM belongs: settled before it is created, and joined before it is powered on."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from cloudsync.core import write_path
from cloudsync.core.errors import InvalidSpec
from cloudsync.core.fields import Name
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, Step, needs_replacement
from cloudsync.core.results import Change
from cloudsync.core.specs import Part
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.resources.cluster import Cluster, ClusterEditor, Membership
from cloudsync.vsphere.resources.cluster_module import ClusterModule, Module
from cloudsync.vsphere.resources.vm_group import VmGroup, VmGroupReference
from cloudsync.vsphere.session import VSphereSession


class FailureDomain(Part):
    """A zone: a cluster, and the VM group that a VM-host rule ties to that zone's hosts."""

    cluster: Name | None = None
    vm_group: VmGroupReference | None = None


@dataclass(frozen=True)
class Placement:
    session: VSphereSession
    op: Operation
    editor: ClusterEditor
    group: str | None
    module: str | None

    @classmethod
    async def settle(
        cls,
        session: VSphereSession,
        op: Operation,
        *,
        clusters: list[str | None],
        group: Any,
        module: Any,
        current: Ref | None,
    ) -> Self:
        """Everything that names a cluster must agree. If nothing does, it is the current one."""
        named = [
            await session.inventory.cluster(op, each) for each in dict.fromkeys(clusters) if each
        ]
        if isinstance(group, VmGroup):
            if group.id or group.cluster:
                named.append(await group._cluster(session, op))
            group = group._group_name()
        if len(set(named)) > 1:
            raise InvalidSpec("its cluster, failure domain and VM group name different clusters")
        cluster = next(iter(named), current) or await session.inventory.cluster(op, None)
        module = module.id if isinstance(module, ClusterModule) else module
        return cls(session, op, ClusterEditor(session, op, cluster), group, module)

    async def check(self) -> Cluster:
        """Raise unless a new VM could take its place."""
        cluster = await self.editor.read()
        if self.group:
            cluster.members(self.group)
        await self._module_members()
        return cluster

    async def next_join(self, vm: Ref) -> Step | None:
        """Both are read before either is joined, so that a bad one changes nothing."""
        in_module = await self._module_members()
        if self.group and vm not in (cluster := await self.editor.read()).members(self.group):
            if rival := cluster.rival_group(vm, self.group):
                raise needs_replacement(Change("vm_group", rival, self.group))
            membership = Membership(self.editor, self.group, vm)
            send = partial(write_path.converge, self.session, self.op, membership)
            return Step("join the VM group", send, [Change("vm_group", None, self.group)])
        if self.module and vm._moId not in in_module:
            changes = [Change("cluster_module", None, self.module)]
            return Step("join the cluster module", partial(self._module().add, vm), changes)
        return None

    def _module(self) -> Module:
        return Module(self.session, self.op, self.module, Options())

    async def _module_members(self) -> tuple[str, ...]:
        if not self.module:
            return ()
        if (module := await self._module().read()) is None:
            raise self._module().missing()
        if module.cluster != self.editor.ref._moId:
            raise InvalidSpec(f"cluster module {module.id} belongs to another cluster")
        return module.members
