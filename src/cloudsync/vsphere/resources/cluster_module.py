"""Cluster modules: soft anti-affinity groups that have an id and no name."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from cloudsync.core.errors import NotFound, OutcomeUnknown
from cloudsync.core.fields import reference
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LATE_LANDING, Options, Resource, Step, not_empty
from cloudsync.core.text import listing
from cloudsync.locks.keys import Lock
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.resources.spec import VSphereResult, VSphereSpec
from cloudsync.vsphere.session import VSphereSession

_MODULES = "vcenter/cluster/modules"


class ClusterModuleResult(VSphereResult):
    """Its `name` repeats its `id`."""

    cluster: str
    """The cluster's id."""
    members: tuple[str, ...]
    """The VMs' ids."""


class ClusterModule(VSphereSpec):
    """An existing cluster module. `VSphere.create_cluster_module` makes one and gives its id."""

    _kind = "cluster module"
    _result = ClusterModuleResult
    _identity = ()

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "Module":
        return Module(session, op, self.id, options)


ClusterModuleReference = Annotated[
    ClusterModule | ClusterModuleResult | str, reference(str, fields=lambda id: {"id": id})
]


class Module(Resource[ClusterModuleResult, ClusterModuleResult]):
    def __init__(
        self, session: VSphereSession, op: Operation, id: str | None, options: Options
    ) -> None:
        self._session = session
        self._op = op
        self._id = id
        self._options = options

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        return []  # vCenter adds and removes members one by one, so no update can be lost.

    async def read(self) -> ClusterModuleResult | None:
        if (
            self._id is None
            or (cluster := (await self._clusters_by_module()).get(self._id)) is None
        ):
            return None
        try:
            members = await self._session.rest.read(self._op, f"{_MODULES}/vm/{self._id}/members")
        except NotFound:
            return None
        vms = tuple((members or {}).get("vms") or ())
        return ClusterModuleResult(id=self._id, name=self._id, cluster=cluster, members=vms)

    async def next_write(self, state: ClusterModuleResult | None) -> Step | None:
        if state is None:
            raise self.missing()
        return None

    async def next_removal(self, state: ClusterModuleResult) -> Step:
        if state.members and not self._options.cascade:
            raise not_empty([f"VM {id}" for id in state.members])
        path = f"{_MODULES}/{self._id}"
        return Step("delete", partial(self._session.rest.send, self._op, "DELETE", path))

    def result(self, state: ClusterModuleResult) -> ClusterModuleResult:
        return state._with_raw(lambda: {"cluster": state.cluster, "module": state.id})

    def missing(self) -> NotFound:
        return NotFound(f"there is no cluster module {self._id}: see create_cluster_module()")

    async def add(self, vm: Ref) -> None:
        """The reply is no guide, since it says `false` also for a member. The next read is."""
        path = f"{_MODULES}/vm/{self._id}/members"
        await self._session.rest.send(self._op, "POST", path, {"vms": [vm._moId]}, action="add")

    async def _clusters_by_module(self) -> dict[str, str]:
        listed = await self._session.rest.read(self._op, _MODULES)
        return {each["module"]: each["cluster"] for each in (listed or {}).get("summaries") or ()}


class NewModule(Module):
    def __init__(self, session: VSphereSession, op: Operation, cluster: str | None) -> None:
        super().__init__(session, op, None, Options())
        self._cluster = cluster
        self._before: set[str] | None = None

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        self._cluster_id = (await self._session.inventory.cluster(self._op, self._cluster))._moId
        label = f"the modules of cluster {self._cluster_id}"
        return [await self._session.lock_on(self._op, f"{self._cluster_id}/modules", label)]

    async def next_write(self, state: ClusterModuleResult | None) -> Step | None:
        if state is not None:
            return None
        modules = {
            m for m, c in (await self._clusters_by_module()).items() if c == self._cluster_id
        }
        if self._before is None:
            self._before = modules
        elif new := modules - self._before:
            # Nothing marks a module as ours, and sharing a stranger's would spread their VMs too.
            raise OutcomeUnknown(
                f"the reply was lost, and the module may be {listing(sorted(new))}"
            )
        return Step(
            "create", self._create, creates=True, look_for=LATE_LANDING, shows_within=10, attempts=1
        )

    async def _create(self) -> None:
        body = {"spec": {"cluster": self._cluster_id}}
        self._id = self._op.resource_id = await self._session.rest.send(
            self._op, "POST", _MODULES, body
        )
