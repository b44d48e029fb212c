"""Resource pools."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import model_validator
from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import OperationFailed, not_empty
from cloudsync.adapter.specs import At, Change, Flag, Removable, reference
from cloudsync.vsphere.kinds import extra
from cloudsync.vsphere.kinds.allocation import Amount, Level, Limit, Shares, check_limits
from cloudsync.vsphere.kinds.base import ClusterFilters, Setting, VSphereResult, resolve
from cloudsync.vsphere.kinds.entity import Entity
from cloudsync.vsphere.kinds.infrastructure.cluster import ClusterName
from cloudsync.vsphere.kinds.inventory.container import Container, ContainerSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref

_Grows, _Least = partial(Setting, default=True), partial(Setting, default=0)

_OURS = dict.fromkeys(("entity", "changeVersion", "lastModified"), "vCenter sets it")
_Extra = Annotated[
    Mapping[str, object], extra.in_form_of(vim.ResourceConfigSpec, _OURS), extra.AS_JSON
]


class ResourcePoolResult(VSphereResult):
    """A resource pool. Its `id` is the managed object's, such as `resgroup-9`."""

    parent: str | None
    """The id of its parent pool, or for a cluster's root pool the cluster's."""
    vms: tuple[str, ...]
    """The ids of the VMs directly in it."""
    cpu_reservation_mhz: int | None
    """The CPU that it is guaranteed, in MHz."""
    cpu_limit_mhz: int | None
    """The most CPU that it may use, in MHz. `None` is no limit."""
    cpu_expandable: bool | None
    """Whether it may reserve more CPU from its parent."""
    cpu_shares: Level | int | None
    """Its weight when CPU is scarce: a level, or a custom number."""
    memory_reservation_mb: int | None
    """The memory that it is guaranteed, in MB."""
    memory_limit_mb: int | None
    """The most memory that it may use, in MB. `None` is no limit."""
    memory_expandable: bool | None
    """Whether it may reserve more memory from its parent."""
    memory_shares: Level | int | None
    """Its weight when memory is scarce: a level, or a custom number."""

    if TYPE_CHECKING:

        def to_spec(self) -> "ResourcePool": ...


class ResourcePool(ContainerSpec):
    """A resource pool. A new one has no limits.

    Deleting it with `cascade=True` deletes the pools in it, and moves their VMs and its own to the
    parent pool. A vApp is never deleted.
    """

    _noun = "resource pool"
    _result = ResourcePoolResult
    _filters = ClusterFilters
    _type = vim.ResourcePool
    _paths = ("config", "vm", "resourcePool", "customValue")
    _root = "Resources"
    _contents = ("vm", "resourcePool")
    _cascades_to = (vim.ResourcePool,)
    _renaming = "UpdateConfig", "name"
    _scope = ("parent", "cluster")

    parent: Annotated["ResourcePool | ResourcePoolResult | str", reference(str)] | None = None
    """With `name`, its identity. The root pool of `cluster` by default."""
    cluster: ClusterName | None = None
    """The only one by default."""
    cpu_reservation_mhz: Annotated[Amount | None, _Least("cpuAllocation.reservation")] = None
    """The CPU that it is guaranteed, in MHz. 0 for a new pool."""
    cpu_limit_mhz: Annotated[Removable[Amount] | None, Limit("cpuAllocation.limit")] = None
    """The most CPU that it may use, in MHz. `REMOVE` lifts the limit."""
    cpu_expandable: Annotated[Flag | None, _Grows("cpuAllocation.expandableReservation")] = None
    """Whether it may reserve more CPU from its parent. True for a new pool."""
    cpu_shares: Annotated[Level | Amount | None, Shares("cpuAllocation.shares")] = None
    """Its weight among its siblings when CPU is scarce. `"normal"` for a new pool."""
    memory_reservation_mb: Annotated[Amount | None, _Least("memoryAllocation.reservation")] = None
    """The memory that it is guaranteed, in MB. 0 for a new pool."""
    memory_limit_mb: Annotated[Removable[Amount] | None, Limit("memoryAllocation.limit")] = None
    """The most memory that it may use, in MB. `REMOVE` lifts the limit."""
    memory_expandable: Annotated[Flag | None, _Grows("memoryAllocation.expandableReservation")] = (
        None
    )
    """Whether it may reserve more memory from its parent. True for a new pool."""
    memory_shares: Annotated[Level | Amount | None, Shares("memoryAllocation.shares")] = None
    """Its weight among its siblings when memory is scarce. `"normal"` for a new pool."""
    extra: Annotated[_Extra | None, At()] = None
    """The rest of a `ResourceConfigSpec`, such as `scaleDescendantsShares`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        self._check_extra()
        if self.parent is not None and self.cluster is not None:
            raise ValueError("give either parent= or cluster=, not both")
        check_limits(self)
        return self

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Pool":
        return _Pool(self, session, op, options)

    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref:
        if self.parent is not None:
            return await resolve(session, op, vim.ResourcePool, "parent pool", self.parent)
        cluster = await session.inventory.cluster(op, self.cluster)
        return (await session.reader.values(op, cluster, "resourcePool"))["resourcePool"]

    @classmethod
    def _describe(cls, own: Mapping[str, Any]) -> dict[str, Any]:
        vms = tuple(vm._moId for vm in own.get("vm") or ())
        return {"vms": vms, **cls._read_settings(own["config"])}


PoolReference = Annotated[ResourcePool | ResourcePoolResult | str, reference(str)]


class _Pool(Container[ResourcePoolResult]):
    def create(self, stored_name: str, changes: Sequence[Change]) -> Step:
        config = extra.overlaid(self.spec._write_settings(_config()), self.spec.extra or {})
        arguments = {"name": stored_name, "spec": config}
        return self.step("create", "CreateResourcePool", self.parent, changes, **arguments)

    def move(self, state: Entity, changes: Sequence[Change]) -> Step:
        return self.step("move", "MoveIntoResourcePool", self.parent, changes, list=[state.ref])

    async def plan_update(self, state: Entity) -> list[Step]:
        steps, current = await super().plan_update(state), state.own["config"]
        changes = self.spec._changes(self.spec._read_settings(current))
        more = extra.differences("extra", current, self.spec.extra, running=False)
        if changes or more:
            # Only what changes, since a server need not give a pool a version to guard the rest:
            # govmomi's capture of an ESXi has none.
            config = self.spec._write_settings(_config(current.changeVersion), changes)
            config, changes = (
                extra.overlaid(config, self.spec.extra if more else {}),
                changes + more,
            )
            steps.append(self.step("update", "UpdateConfig", state.ref, changes, config=config))
        return steps

    async def next_removal(self, state: Entity) -> Step:
        if isinstance(state.ref, vim.VirtualApp):  # To vCenter, a kind of pool.
            raise OperationFailed("it is a vApp, whose delete would destroy its VMs too")
        if not isinstance(state.parent, vim.ResourcePool):
            raise OperationFailed("it is a cluster's root pool, which cannot be deleted")
        if (contents := self.contents(state)) and not self.options.cascade:
            raise not_empty(await self.labels_of(contents))
        return await self.remove_twin() or self.step("destroy", "Destroy_Task", state.ref)


def _config(version: str | None = None) -> Any:
    """With all settings unset, which an update leaves as they are."""
    cpu, memory = vim.ResourceAllocationInfo(), vim.ResourceAllocationInfo()
    return vim.ResourceConfigSpec(cpuAllocation=cpu, memoryAllocation=memory, changeVersion=version)
