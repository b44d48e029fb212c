"""DRS VM groups."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pydantic import Field
from pyVmomi import vim

from cloudsync.core.errors import NotFound, OperationFailed
from cloudsync.core.fields import Name, reference
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LATE_LANDING, Options, Resource, Step, not_empty
from cloudsync.core.results import Change
from cloudsync.core.text import listing
from cloudsync.locks.keys import Lock
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.resources.cluster import Cluster, ClusterEditor
from cloudsync.vsphere.resources.spec import ID_PATTERN, EntityName, VSphereResult, VSphereSpec
from cloudsync.vsphere.session import VSphereSession


class VmGroupResult(VSphereResult):
    """Its `id` is the cluster's id and the group's name, as in `domain-c8/zone-a`."""

    members: tuple[str, ...]
    """The VMs' ids."""


class VmGroup(VSphereSpec):
    """A VM group of a cluster. VMs join it through their own `vm_group`."""

    _kind = "VM group"
    _result = VmGroupResult

    id: Annotated[Name, Field(pattern=f"{ID_PATTERN}/.")] | None = None
    cluster: Name | None = None
    """A name or an inventory path. The only cluster by default."""
    name: EntityName | None = None

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_VmGroup":
        return _VmGroup(self, session, op, options)

    def _group_name(self) -> str:
        return self.id.partition("/")[2] if self.id else str(self.name)

    async def _cluster(self, session: VSphereSession, op: Operation) -> Ref:
        if self.id:
            return vim.ClusterComputeResource(self.id.partition("/")[0])
        return await session.inventory.cluster(op, self.cluster)


VmGroupReference = Annotated[VmGroup | VmGroupResult | str, reference(str)]


class _VmGroup(Resource[Cluster, VmGroupResult]):
    """Its state is the whole cluster's, or `None` if the group is not in it."""

    def __init__(
        self, spec: VmGroup, session: VSphereSession, op: Operation, options: Options
    ) -> None:
        self._spec = spec
        self._session = session
        self._op = op
        self._options = options
        self._name = spec._group_name()
        self._editor: ClusterEditor | None = None

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        try:
            return [await (await self._edit()).lock()]
        except NotFound:
            if deleting:
                return []
            raise

    async def read(self) -> Cluster | None:
        try:
            return self._if_present(await (await self._edit()).read())
        except NotFound:
            return None

    async def settled(self, state: Cluster) -> Cluster | None:
        return self._if_present(await (await self._edit()).settled(state))

    async def next_write(self, state: Cluster | None) -> Step | None:
        if state is not None:
            return None
        send = partial((await self._edit()).edit, "add", self._name)
        changes = [Change("name", None, self._name)]
        return Step("create", send, changes, creates=True, look_for=LATE_LANDING, shows_within=10)

    async def next_removal(self, state: Cluster) -> Step:
        if rules := [rule.name for rule in state.rules_for(self._name)]:
            raise OperationFailed(f"it is used by the rule {listing(rules)}")
        if (members := state.members(self._name)) and not self._options.cascade:
            raise not_empty([f"VM {vm._moId}" for vm in members])
        return Step("delete", partial((await self._edit()).edit, "remove", self._name))

    def result(self, state: Cluster) -> VmGroupResult:
        members = tuple(vm._moId for vm in state.members(self._name))
        result = VmGroupResult(
            id=f"{state.ref._moId}/{self._name}", name=self._name, members=members
        )
        group = state.vm_group(self._name)
        return result._with_raw(lambda: group)

    async def _edit(self) -> ClusterEditor:
        if self._editor is None:
            cluster = await self._spec._cluster(self._session, self._op)
            self._editor = ClusterEditor(self._session, self._op, cluster)
        return self._editor

    def _if_present(self, cluster: Cluster) -> Cluster | None:
        return cluster if cluster.vm_group(self._name) is not None else None
