"""Resource pools."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, Strict, model_validator
from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options, Step
from cloudsync.adapter.errors import OperationFailed, not_empty
from cloudsync.adapter.specs import (
    REMOVE,
    Change,
    Flag,
    Name,
    NameFilter,
    Page,
    Removable,
    reference,
    with_raw,
)
from cloudsync.vsphere.kinds.base import VSphereResult, resolve
from cloudsync.vsphere.kinds.entity import Entity, EntitySpec, entity_shape
from cloudsync.vsphere.kinds.inventory.container import Container
from cloudsync.vsphere.kinds.listing import matching, page_of
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref

Amount = Annotated[int, Strict(), Field(ge=0)]
Level = Literal["low", "normal", "high"]

_UNITS = {"cpu": "mhz", "memory": "mb"}
_UNLIMITED = -1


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


class ClusterFilters(NameFilter):
    cluster: Name | None = None


class ResourcePool(EntitySpec):
    """A resource pool. A new one has no limits."""

    _noun = "resource pool"
    _result = ResourcePoolResult
    _filters = ClusterFilters
    _type = vim.ResourcePool
    _shape = entity_shape(vim.ResourcePool, "config", "vm", "resourcePool", "customValue")
    _scope = ("parent", "cluster")

    parent: Annotated["ResourcePool | ResourcePoolResult | str", reference(str)] | None = None
    """With `name`, its identity. The root pool of `cluster` by default."""
    cluster: Name | None = None
    """The only one by default."""
    cpu_reservation_mhz: Amount | None = None
    """The CPU that it is guaranteed, in MHz. 0 for a new pool."""
    cpu_limit_mhz: Removable[Amount] | None = None
    """The most CPU that it may use, in MHz. `REMOVE` lifts the limit."""
    cpu_expandable: Flag | None = None
    """Whether it may reserve more CPU from its parent. True for a new pool."""
    cpu_shares: Level | Amount | None = None
    """Its weight among its siblings when CPU is scarce. `"normal"` for a new pool."""
    memory_reservation_mb: Amount | None = None
    """The memory that it is guaranteed, in MB. 0 for a new pool."""
    memory_limit_mb: Removable[Amount] | None = None
    """The most memory that it may use, in MB. `REMOVE` lifts the limit."""
    memory_expandable: Flag | None = None
    """Whether it may reserve more memory from its parent. True for a new pool."""
    memory_shares: Level | Amount | None = None
    """Its weight among its siblings when memory is scarce. `"normal"` for a new pool."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.parent is not None and self.cluster is not None:
            raise ValueError("give either parent= or cluster=, not both")
        for resource in _UNITS:
            reservation, limit = (getattr(self, field) for field in _fields(resource)[:2])
            if isinstance(limit, int) and (reservation or 0) > limit:
                raise ValueError(f"the {resource} reservation is above its limit")
        return self

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Pool":
        return _Pool(self, session, op, options)

    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref:
        if self.parent is not None:
            return await resolve(session, op, vim.ResourcePool, "parent pool", self.parent)
        cluster = await session.inventory.cluster(op, self.cluster)
        return (await session.reader.values(op, cluster, "resourcePool"))["resourcePool"]

    @classmethod
    async def _page(
        cls,
        session: VSphereSession,
        op: Operation,
        filters: ClusterFilters,
        cursor: Sequence[Ref] | None,
    ) -> Page[ResourcePoolResult]:
        if cursor is None:
            within = filters.cluster and await session.inventory.cluster(op, filters.cluster)
            cursor = await matching(session, op, cls._type, filters, within)
        page = await page_of(session, op, cls._shape, cursor)
        return Page([_result(each) for each in page.members], page.cursor)


PoolReference = Annotated[ResourcePool | ResourcePoolResult | str, reference(str)]


class _Pool(Container[ResourcePoolResult]):
    def contents(self, state: Entity) -> Sequence[Ref]:
        return [*(state.own.get("vm") or ()), *(state.own.get("resourcePool") or ())]

    def create(self, stored_name: str) -> Step:
        changes = [replace(each, before=None) for each in self._changes(_DEFAULTS)]
        config = _config(_DEFAULTS | {each.field: each.after for each in changes})
        changes.insert(0, Change("name", None, self.name_to_create()))
        return self.step(
            "create", "CreateResourcePool", self.parent, changes, name=stored_name, spec=config
        )

    def rename(self, ref: Ref, stored_name: str) -> Step:
        return self.step("name it", "UpdateConfig", ref, name=stored_name)

    def update(self, state: Entity) -> Step | None:
        current = state.own["config"]
        if not (changes := self._changes(_settings(current))):
            return None
        # Only what changes, since a server need not give a pool a version to guard the rest.
        config = _config({each.field: each.after for each in changes})
        config.changeVersion = current.changeVersion
        return self.step("update", "UpdateConfig", state.ref, changes, config=config)

    def _changes(self, current: Mapping[str, Any]) -> list[Change]:
        changes = []
        for field, before in current.items():
            wanted = getattr(self.spec, field)
            if wanted is not None and (after := None if wanted is REMOVE else wanted) != before:
                changes.append(Change(field, before, after))
        return changes

    async def next_removal(self, state: Entity) -> Step:
        if isinstance(state.ref, vim.VirtualApp):  # To vCenter, a kind of pool.
            raise OperationFailed("it is a vApp, whose delete would destroy its VMs too")
        if not isinstance(state.parent, vim.ResourcePool):
            raise OperationFailed("it is a cluster's root pool, which cannot be deleted")
        if (contents := self.contents(state)) and not self.options.cascade:
            raise not_empty(await self.labels_of(contents))
        return await self.remove_twin() or self.step("destroy", "Destroy_Task", state.ref)

    def result(self, state: Entity) -> ResourcePoolResult:
        return _result(state)


def _fields(resource: str) -> tuple[str, ...]:
    unit = _UNITS[resource]
    names = f"reservation_{unit}", f"limit_{unit}", "expandable", "shares"
    return tuple(f"{resource}_{name}" for name in names)


_DEFAULTS: dict[str, Any] = {
    field: value
    for resource in _UNITS
    for field, value in zip(_fields(resource), (0, None, True, "normal"), strict=True)
}


def _settings(config: Any) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for resource in _UNITS:
        have = getattr(config, f"{resource}Allocation")
        limit, shares = None if have.limit == _UNLIMITED else have.limit, have.shares
        share = shares and (shares.shares if shares.level == "custom" else str(shares.level))
        values = have.reservation, limit, have.expandableReservation, share
        settings.update(zip(_fields(resource), values, strict=True))
    return settings


def _config(settings: Mapping[str, Any]) -> Any:
    """What `settings` leaves out is unset, which an update leaves as it is."""
    config = vim.ResourceConfigSpec()
    for resource in _UNITS:
        reservation, limit, expandable, shares = _fields(resource)
        allocation = vim.ResourceAllocationInfo(
            reservation=settings.get(reservation), expandableReservation=settings.get(expandable)
        )
        if limit in settings:
            allocation.limit = _UNLIMITED if settings[limit] is None else settings[limit]
        if isinstance(share := settings.get(shares), int):
            allocation.shares = vim.SharesInfo(level="custom", shares=share)
        elif share:
            allocation.shares = vim.SharesInfo(level=share, shares=0)
        setattr(config, f"{resource}Allocation", allocation)
    return config


def _result(state: Entity) -> ResourcePoolResult:
    return with_raw(
        ResourcePoolResult(
            id=state.ref._moId,
            name=state.name,
            parent=state.parent and state.parent._moId,
            vms=tuple(vm._moId for vm in state.own.get("vm") or ()),
            **_settings(state.own["config"]),
        ),
        state.as_vendor_object,
    )
