"""An open Azure client, and what it has just done that Azure may not show yet."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakValueDictionary

from azure.core.credentials_async import AsyncTokenCredential

from cloudsync.adapter.engine import Operation, Runtime, Session, now, retrying
from cloudsync.adapter.errors import InvalidSpec, OperationFailed
from cloudsync.adapter.wire import Endpoint
from cloudsync.azure.ids import TENANT, ArmId
from cloudsync.azure.wire.disk_lists import DiskLists
from cloudsync.azure.wire.login import Credential
from cloudsync.azure.wire.lookout import Lookout
from cloudsync.azure.wire.protocol import Wire
from cloudsync.azure.wire.vm_statuses import VmStatuses
from cloudsync.azure.wire.watcher import Watcher

REPLICATION_LAG = 60
"""For how long ARM may deny that a new resource exists (terraform-provider-azurerm#18268)."""
# Shorter than someone else needs to delete a group and make it again in another place.
_LOCATION_LIFETIME = 15
_REMEMBERED = 10_000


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
        self.lookout = Lookout(self, self.wire)
        self.vm_statuses = VmStatuses(self, self.wire)
        self.disk_lists = DiskLists(self, self.wire)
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
        if subscription.lower() not in (self.subscription_id.lower(), TENANT):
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


class Recent:
    """This client's creates and deletes."""

    def __init__(self) -> None:
        self._created: dict[str, tuple[float, ArmId]] = {}
        self._inside: dict[str, dict[str, None]] = {}
        """By a key, those of `_created` that are it or lie in it."""
        self._versions: dict[str, str] = {}
        self._deletes: WeakValueDictionary[str, Operation] = WeakValueDictionary()
        self._unkept: dict[str, frozenset[str]] = {}
        self.first_reads: dict[str, float] = {}
        """By type, the seconds after which a short create is worth reading, going by the last."""

    def note_unkept(self, id: ArmId, tokens: frozenset[str]) -> None:
        """For a resource that has nowhere to keep a record."""
        self._unkept.pop(id.key, None)
        if tokens:
            self._unkept[id.key] = tokens
        if len(self._unkept) > _REMEMBERED:
            del self._unkept[next(iter(self._unkept))]

    def unkept(self, id: ArmId) -> frozenset[str]:
        return self._unkept.get(id.key, frozenset())

    def note_created(self, id: ArmId) -> None:
        self._forget_created(id.key)
        self._created[id.key] = now(), id
        for around in _with_prefixes(id.key):
            self._inside.setdefault(around, {})[id.key] = None
        while self._created[oldest := next(iter(self._created))][0] < now() - REPLICATION_LAG:
            self._forget_created(oldest)

    def _forget_created(self, key: str) -> None:
        for around in _with_prefixes(key) if self._created.pop(key, None) else ():
            del self._inside[around][key]
            if not self._inside[around]:
                del self._inside[around]

    def note_deleted(self, id: ArmId) -> None:
        self._unkept.pop(id.key, None)
        for each in self.just_created_under(id):
            self._forget_created(each.key)
        if id.version:
            self._versions[id.type.lower()] = id.version

    def readable(self, id: ArmId) -> ArmId:
        """With the API version by which we deleted one of its type, if we did."""
        return replace(id, version=self._versions.get(id.type.lower()))

    def just_created(self, id: ArmId) -> bool:
        """Whether a 404 for it is more likely a slow replica than the truth."""
        return id.key in self._created and now() - self._created[id.key][0] < REPLICATION_LAG

    def just_created_under(self, id: ArmId) -> list[ArmId]:
        """Those of `id` and its contents that a read or a list may still lack."""
        keys = self._inside.get(id.key, ())
        return list(filter(self.just_created, (self._created[key][1] for key in keys)))

    def note_deleting(self, id: ArmId, op: Operation) -> None:
        self._deletes[id.key] = op

    def being_deleted(self, type: str) -> list[ArmId]:
        return [id for id in map(ArmId.find, list(self._deletes)) if id and id.is_a(type)]

    def deleting(self, id: ArmId) -> Operation | None:
        """Our call that is deleting it or its parent, even if it has yet to send anything."""
        calls = (self._deletes.get(each.key) for each in (id, id.top))
        return next((op for op in calls if op and not op.over), None)


def _with_prefixes(key: str) -> Iterator[str]:
    """Itself and all that it could lie in. An id is made of pairs, such as a type and a name."""
    while key:
        yield key
        key = key.rpartition("/")[0].rpartition("/")[0]
