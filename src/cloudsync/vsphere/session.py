"""An open vSphere client."""

from typing import TYPE_CHECKING, Any

from pyVmomi import vim

from cloudsync.core.endpoint import Endpoint
from cloudsync.core.operation import Operation
from cloudsync.core.runtime import Runtime
from cloudsync.core.session import Session
from cloudsync.locks.keys import Lock, Rank, cloud_lock
from cloudsync.vsphere import tasks
from cloudsync.vsphere.clones import Clones
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.inventory import Inventory
from cloudsync.vsphere.rest import Rest
from cloudsync.vsphere.watcher import Watcher
from cloudsync.vsphere.wire import Wire

if TYPE_CHECKING:
    from cloudsync.vsphere.resources.placement import FailureDomain


class VSphereSession(Session):
    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        username: str,
        password: str,
        datacenter: str | None,
        failure_domain: "FailureDomain | None",
    ) -> None:
        super().__init__(runtime, endpoint, api="vCenter's API", connections=16, secrets=[password])
        self.default_domain = failure_domain
        self.wire = Wire(self, username, password)
        self.rest = Rest(self, username, password)
        self.inventory = Inventory(self, self.wire, datacenter)
        self.watcher = Watcher(self, self.wire)
        self.clones = Clones(self.wire, self.inventory, self.watcher)

    async def lock_on(
        self, op: Operation, path: str, label: str, rank: Rank = Rank.RESOURCE
    ) -> Lock:
        """Keyed by vCenter's own id, so that two addresses for it agree."""
        vcenter = (await self.wire.content(op)).about.instanceUuid or self.url.host
        return cloud_lock(f"vsphere:{vcenter}/{path}", label, rank=rank)

    async def run_task(
        self, op: Operation, what: str, method: str, this: Ref, **arguments: Any
    ) -> None:
        task = await self.wire.write(op, method, this, **arguments)
        await tasks.finish(self.watcher, op, task, what)

    async def watch_blocker(self, op: Operation, blocker: str) -> None:
        await tasks.wait_out(self.watcher, op, vim.Task(blocker))

    async def log_out(self) -> None:
        op = self.new_operation("log out")
        try:
            await self.wire.log_out(op)
        finally:
            await self.rest.log_out(op)
