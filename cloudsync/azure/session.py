"""An open Azure client."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from azure.core.credentials_async import AsyncTokenCredential

from cloudsync.adapter.engine import Operation, Runtime, Session, now, retrying
from cloudsync.adapter.errors import InvalidSpec, OperationFailed
from cloudsync.adapter.wire import Endpoint
from cloudsync.azure.credentials import Credential
from cloudsync.azure.ids import ArmId
from cloudsync.azure.recent import Recent
from cloudsync.azure.watcher import Watcher
from cloudsync.azure.wire import Wire

# Shorter than someone else needs to delete a group and make it again in another place.
_LOCATION_LIFETIME = 15


@dataclass(frozen=True)
class Settings:
    subscription_id: str
    default_tags: Mapping[str, str]
    batch_writes: bool


class AzureSession(Session):
    def __init__(
        self,
        runtime: Runtime,
        endpoint: Endpoint,
        settings: Settings,
        credential: Credential,
        own_credential: AsyncTokenCredential | None,
    ) -> None:
        super().__init__(runtime, endpoint, api="Azure Resource Manager", connections=32)
        self.settings = settings
        self.subscription_id = settings.subscription_id
        self.wire = Wire(self, credential)
        self.watcher = Watcher(self, self.wire)
        self.recent = Recent()
        self._own_credential = own_credential
        self._locations: dict[str, tuple[float, str]] = {}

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

    def check_own(self, subscription: str) -> None:
        if subscription.lower() != self.subscription_id.lower():
            raise InvalidSpec(f"it is in subscription {subscription}, not this client's")

    async def location_of(self, op: Operation, group: ArmId) -> str | None:
        """`None` if the group is absent. Many creates in one group share one read."""
        self._locations = {key: each for key, each in self._locations.items() if each[0] > now()}
        if known := self._locations.get(group.key):
            return known[1]
        read = partial(self.wire.read_once, url=self.wire.url_of(group))
        what = f"the location of {group.label}"
        if not (body := await retrying(op, lambda: self.shared.join(op, what, read))):
            return None
        self._locations[group.key] = now() + _LOCATION_LIFETIME, body["location"]
        return str(body["location"])

    def forget(self, id: ArmId) -> None:
        self.recent.note_deleted(id)
        self._locations.pop(id.key, None)
