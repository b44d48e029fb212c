"""Cluster modules: soft anti-affinity groups that have an id and no name."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cloudsync.adapter.engine import LATE_LANDING, Lock, Operation, Options, Resource, Step
from cloudsync.adapter.errors import NotFound, OutcomeUnknown, not_empty
from cloudsync.adapter.specs import Page, reference, with_raw
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds import guests
from cloudsync.vsphere.kinds.base import ClusterFilters, VSphereResult, VSphereSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref

_MODULES = "vcenter/cluster/modules"


class ClusterModuleResult(VSphereResult):
    """Its `name` repeats its `id`."""

    cluster: str
    """The cluster's id."""
    members: tuple[str, ...]
    """The VMs' ids."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return {"id": self.id}

    if TYPE_CHECKING:

        def to_spec(self) -> "ClusterModule": ...


class ClusterModule(VSphereSpec):
    """An existing cluster module. `VSphere.create_cluster_module` makes one and gives its id.

    VMs join it through their own `cluster_module`. Deleting it with `cascade=True` leaves them as
    they are. A stack owns a module only by `claim=True`.
    """

    _noun = "cluster module"
    _result = ClusterModuleResult
    _identity = ()
    _filters = ClusterFilters

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "Module":
        return Module(session, op, self.id, options.cascade, in_stack=bool(options.stack))

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: ClusterFilters, cursor: None
    ) -> Page[ClusterModuleResult]:
        cluster = filters.cluster and await session.inventory.cluster(op, filters.cluster)
        modules = await modules_in(session, op, cluster)
        return Page([module for module in modules if filters.admits(module.name)])


ClusterModuleReference = Annotated[
    ClusterModule | ClusterModuleResult | str, reference(str, fields=lambda id: {"id": id})
]


@dataclass
class Module(Resource[ClusterModuleResult, ClusterModuleResult]):
    session: VSphereSession
    op: Operation
    id: str | None
    cascade: bool = False
    in_stack: bool = False
    _home: str | None = None
    """Its cluster's id, which never changes."""

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        if not deleting:  # vCenter adds and removes members one by one, so no update can be lost.
            return []
        return [await self.session.members_lock(self.op, str(self.id), exclusive=True)]

    async def read(self) -> ClusterModuleResult | None:
        if self.id is None:
            return None
        if self._home is None:
            self._home = (await _clusters_by_module(self.session, self.op)).get(self.id)
        return await _read(self.session, self.op, self.id, self._home) if self._home else None

    async def plan(self, state: ClusterModuleResult | None) -> list[Step]:
        if state is None:
            raise self.missing()
        return []

    async def occupants(self, state: ClusterModuleResult, gone: Collection[str]) -> dict[str, str]:
        return {id: f"VM {id}" for id in state.members if id not in gone}

    async def is_protected(self, state: ClusterModuleResult) -> bool:
        """A stack has read its records by now."""
        if self.in_stack:
            return False
        spec = ClusterModule(id=state.id)
        return bool(await guests.protecting(self.session, self.op, spec, state.id))

    async def next_removal(self, state: ClusterModuleResult) -> Step:
        if state.members and not self.cascade:
            raise not_empty([f"VM {id}" for id in state.members])
        path = f"{_MODULES}/{self.id}"
        send = partial(self.session.rest.send, self.op, "DELETE", path)
        return Step("delete", send, look_for=LATE_LANDING)

    def result(self, state: ClusterModuleResult) -> ClusterModuleResult:
        return state

    def missing(self) -> NotFound:
        return NotFound(f"there is no cluster module {self.id}: see create_cluster_module()")

    async def change(self, action: str, vm: Ref) -> None:
        """Only the next read tells: the reply is also `false` for a member (seen on vcsim)."""
        path = f"{_MODULES}/vm/{self.id}/members?action={action}"
        send = partial(self.session.rest.send, self.op, "POST", path, {"vms": [vm._moId]})
        await (self.session.join(self.op, str(self.id), send) if action == "add" else send())


async def modules_in(
    session: VSphereSession, op: Operation, cluster: Ref | None
) -> list[ClusterModuleResult]:
    found = [
        await _read(session, op, id, its_cluster)
        for id, its_cluster in (await _clusters_by_module(session, op)).items()
        if cluster is None or cluster._moId == its_cluster
    ]
    return [module for module in found if module]


async def _clusters_by_module(session: VSphereSession, op: Operation) -> dict[str, str]:
    listed = await session.rest.read(op, _MODULES)
    return {each["module"]: each["cluster"] for each in (listed or {}).get("summaries") or ()}


async def _read(
    session: VSphereSession, op: Operation, id: str, cluster: str
) -> ClusterModuleResult | None:
    try:
        members = await session.rest.read(op, f"{_MODULES}/vm/{id}/members")
    except NotFound:
        return None
    vms = tuple((members or {}).get("vms") or ())
    result = ClusterModuleResult(id=id, name=id, cluster=cluster, members=vms)
    return with_raw(result, lambda: {"cluster": cluster, "module": id})


class NewModule(Module):
    def __init__(self, session: VSphereSession, op: Operation, cluster: str | None) -> None:
        super().__init__(session, op, None)
        self._cluster = cluster
        self._before: set[str] | None = None

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        await self.session.wire.require_vcenter(self.op, "a cluster module")
        self._cluster_id = (await self.session.inventory.cluster(self.op, self._cluster))._moId
        label = f"the modules of cluster {self._cluster_id}"
        return [await self.session.lock_on(self.op, f"{self._cluster_id}/modules", label)]

    async def plan(self, state: ClusterModuleResult | None) -> list[Step]:
        if state is not None:
            return []
        clusters = await _clusters_by_module(self.session, self.op)
        modules = {id for id, cluster in clusters.items() if cluster == self._cluster_id}
        if self._before is None:
            self._before = modules
        elif new := modules - self._before:
            # Nothing marks a module as ours, and sharing a stranger's would spread their VMs too.
            raise OutcomeUnknown(
                f"the reply was lost, and the module may be {listing(sorted(new))}"
            )
        once = partial(Step, creates=True, look_for=LATE_LANDING, shows_within=10, attempts=1)
        return [once("create", self._create)]

    async def _create(self) -> None:
        body = {"spec": {"cluster": self._cluster_id}}
        self.id = await self.session.rest.send(self.op, "POST", _MODULES, body)
        self.op.concerns(self.id)
