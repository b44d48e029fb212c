"""An open vSphere client."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from pyVmomi import vim

from cloudsync.adapter.engine import (
    Lock,
    Operation,
    Rank,
    Runtime,
    Session,
    cloud_lock,
    nameless_cloud_lock,
    new_holding,
    retrying,
    uninterrupted,
)
from cloudsync.adapter.errors import CloudsyncError, Failure
from cloudsync.adapter.wire import Endpoint
from cloudsync.vsphere.kinds.vm.addresses import AddressFilter
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.clones import CloneLimits, Clones
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.decoding import reference
from cloudsync.vsphere.wire.inventory import Inventory
from cloudsync.vsphere.wire.libraries import Libraries
from cloudsync.vsphere.wire.moves import Moves
from cloudsync.vsphere.wire.policies import Policies
from cloudsync.vsphere.wire.properties import Reader
from cloudsync.vsphere.wire.rest import Rest
from cloudsync.vsphere.wire.rounds import VSphereRounds
from cloudsync.vsphere.wire.soap import Wire
from cloudsync.vsphere.wire.tagging import Tagging
from cloudsync.vsphere.wire.watcher import Watcher

if TYPE_CHECKING:
    from cloudsync.vsphere.kinds.vm.placement import FailureDomain

_CLEAN_UP_SECONDS = 60

_log = logging.getLogger("cloudsync")


@dataclass(frozen=True, kw_only=True)
class Settings:
    username: str
    password: str = field(repr=False)
    datacenter: str | None
    failure_domain: "FailureDomain | None"
    address_filter: AddressFilter | None
    clone_limits: CloneLimits


class VSphereSession(Session):
    def __init__(self, runtime: Runtime, endpoint: Endpoint, settings: Settings) -> None:
        super().__init__(
            runtime, endpoint, api="vCenter's API", connections=8, secrets=[settings.password]
        )
        self.settings = settings
        rounds = VSphereRounds(self)
        self.wire = Wire(self, settings.username, settings.password)
        self.rest = Rest(self, self.wire, rounds, settings.username, settings.password)
        self.tagging = Tagging(self.wire, self.rest, rounds)
        self.libraries = Libraries(self.rest)
        self.reader = Reader(self.wire, rounds)
        self.inventory = Inventory(self.wire, rounds, self.reader, settings.datacenter)
        self.policies = Policies(self.wire, rounds)
        self.watcher = Watcher(self, self.wire)
        self.moves = Moves()
        self.clones = Clones(self.wire, self.reader, self.watcher, settings.clone_limits)

    async def lock_on(
        self,
        op: Operation,
        path: str,
        label: str,
        rank: Rank = Rank.RESOURCE,
        *,
        exclusive: bool = True,
    ) -> Lock:
        """Keyed by vCenter's own id, so that two addresses for it agree. ESXi has none."""
        if vcenter := (await self.wire.content(op)).about.instanceUuid:
            return cloud_lock(f"vsphere:{vcenter}/{path}", label, rank=rank, exclusive=exclusive)
        host = str(self.url.host)
        return nameless_cloud_lock("vsphere", host, path, label, rank=rank, exclusive=exclusive)

    async def members_lock(self, op: Operation, path: str, *, exclusive: bool) -> Lock:
        """Keeps VMs from joining a tag or module between its delete's look and its write."""
        label = f"the members of {path}"
        return await self.lock_on(
            op, f"{path.lower()}#members", label, Rank.SHARED_PARENT, exclusive=exclusive
        )

    async def join(self, op: Operation, path: str, send: Callable[[], Awaitable[object]]) -> None:
        """Send the write by which a VM joins what `members_lock` guards."""
        lock = await self.members_lock(op, path, exclusive=False)
        holding = new_holding(self.runtime.locks, [lock], op)
        try:
            await holding.acquire()
            await send()
        finally:
            holding.release()

    async def invoke(
        self, op: Operation, what: str, method: str, this: Ref, arguments: dict[str, Any]
    ) -> Any:
        """Send a write once, and return its result. If it starts a task, that is the task's."""
        result = await self.wire.send(op, method, this, arguments, writes=True)
        if isinstance(result, vim.Task):
            return await tasks.finish(self.watcher, op, result, what)
        return result

    async def query(
        self, op: Operation, what: str, method: str, this: Ref, arguments: dict[str, Any]
    ) -> Any:
        """The result of a task that is safe to repeat, with as many attempts as it takes."""

        async def attempt() -> Any:
            task = await self.wire.send(op, method, this, arguments)
            return await tasks.finish(self.watcher, op, task, what)

        return await retrying(op, attempt)

    async def clean_up(
        self, op: Operation, what: str, remove: Callable[[Operation], Awaitable[object]]
    ) -> None:
        """`remove` gets a call of its own, since the caller may have left or closed the client."""

        async def attempt() -> None:
            try:
                async with asyncio.timeout(_CLEAN_UP_SECONDS):
                    await remove(self.new_operation(f"clean up after {op.name}"))
            except (CloudsyncError, Failure, TimeoutError):
                _log.warning("%r may have left behind %r", op.name, what)

        with op.waiting("working", "what it leaves to be removed"):
            await uninterrupted(attempt())

    async def watch_blocker(self, op: Operation, blocker: str) -> None:
        await tasks.wait_out(self.watcher, op, reference(vim.Task, blocker))

    async def log_out(self) -> None:
        op = self.new_operation("log out")
        try:
            await self.wire.log_out(op)
        finally:
            await self.rest.log_out(op)
