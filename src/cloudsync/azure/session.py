"""An open Azure client."""

from contextlib import suppress

from azure.core.credentials_async import AsyncTokenCredential

from cloudsync.azure.credentials import Credential
from cloudsync.azure.ids import ArmId
from cloudsync.azure.watcher import Watcher
from cloudsync.azure.wire import Wire
from cloudsync.core.endpoint import Endpoint
from cloudsync.core.errors import OperationFailed
from cloudsync.core.operation import Operation
from cloudsync.core.progress import now
from cloudsync.core.runtime import Runtime
from cloudsync.core.session import Session

REPLICATION_LAG = 60
"""For how long a region of ARM may deny that a new resource exists."""


class AzureSession(Session):
    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        subscription_id: str,
        credential: Credential,
        own_credential: AsyncTokenCredential | None,
    ) -> None:
        super().__init__(runtime, endpoint, api="Azure Resource Manager", connections=32)
        self.subscription_id = subscription_id
        self.wire = Wire(self, credential)
        self.watcher = Watcher(self, self.wire)
        self._own_credential = own_credential
        self._created: dict[str, tuple[float, ArmId]] = {}

    async def watch_blocker(self, op: Operation, blocker: str) -> None:
        # We may lack the right to read the blocker. Then backing off is all that we can do.
        with suppress(OperationFailed, ValueError):
            if "/operations/" in blocker.lower():
                await self.watcher.until_ended(op, blocker)
            elif (id := ArmId.parse(blocker)).api_version:
                await self.watcher.until_idle(op, id)

    async def log_out(self) -> None:
        if self._own_credential:
            await self._own_credential.close()

    def note_created(self, id: ArmId) -> None:
        self._created.pop(id.key, None)
        self._created[id.key] = now(), id
        while self._created[oldest := next(iter(self._created))][0] < now() - REPLICATION_LAG:
            del self._created[oldest]

    def note_deleted(self, id: ArmId) -> None:
        for each in self.just_created_under(id):
            del self._created[each.key]

    def just_created(self, id: ArmId) -> bool:
        """Whether a 404 for it is more likely a slow replica than the truth."""
        return id.key in self._created and now() - self._created[id.key][0] < REPLICATION_LAG

    def just_created_under(self, id: ArmId) -> list[ArmId]:
        """Those of `id` and its contents that a read or a list may still lack."""
        under = (
            each for key, (_, each) in self._created.items() if f"{key}/".startswith(f"{id.key}/")
        )
        return list(filter(self.just_created, under))
