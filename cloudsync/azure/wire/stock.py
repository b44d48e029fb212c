"""Reading a stack's resources in few requests: from providers' lists, and from their parents.

All of it belongs to one run, and nothing is ever written from it. It has only what is there and
has succeeded. A list can lack a new resource (Azure/azure-sdk-for-python#8985), so whatever is
missing, busy or failed is left to its own URL, as is all in a list that cannot be read. Only where
a group's or a parent's own URL says that it does not exist is nothing in it looked for.
"""

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

from yarl import URL

from cloudsync.adapter.engine import Operation, SharedAttempts, Stock, retrying
from cloudsync.adapter.errors import Failure, OperationFailed, Verdict
from cloudsync.azure.ids import ArmId
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import Body, dig, is_success, provisioning_state
from cloudsync.azure.wire.vm_statuses import statuses_url, with_view
from cloudsync.azure.wire.watcher import WORTH_A_LIST

VM_TYPE = "Microsoft.Compute/virtualMachines"

_GROUPS_WORTH_ONE_LIST = 3
# A list can fail for good with a status that says to try again (Azure/azure-rest-api-specs#13843).
_TRIES = 2

_Key = tuple[str, str | None]
"""Each API version shows a resource in its own way."""


@dataclass(eq=False)
class _Source:
    what: str
    url: URL | None
    """Of the next page, while there is one that is worth reading."""
    unseen: dict[str, ArmId]
    take: Callable[[ArmId, Body], None]
    is_a_list: bool = True
    failures: int = 0

    def __post_init__(self) -> None:
        # So a small stack in a large group pays for little of the group.
        self.pages_left = max(1, len(self.unseen) // WORTH_A_LIST)


class AzureStock(Stock):
    """Nothing is read until it is asked for, so each call waits under its own deadline."""

    def __init__(
        self,
        session: AzureSession,
        *,
        listed: Iterable[ArmId],
        inline: Iterable[ArmId],
        alone: Iterable[ArmId],
    ) -> None:
        """A list shows those that are `listed` in full, and a parent those that are `inline`."""
        self._wire, self._recent = session.wire, session.recent
        self._attempts = SharedAttempts(session.tasks, session.new_operation)
        self._is_futile = False
        self._bodies: dict[_Key, Body] = {}
        self._seen: set[_Key] = set()
        self._absent: set[str] = set()
        self._statuses: dict[str, Body] = {}
        self._of_statuses: _Source | None = None
        self._sources = defaultdict[_Key, list[_Source]](list)
        self._children = defaultdict[_Key, dict[str, ArmId]](dict)
        self._parents: dict[_Key, ArmId] = {}
        for id in inline:
            self._children[_key(id.top)][id.key] = id
            self._parents[_key(id)] = id.top
        wanted, unlisted = {_key(id): id for id in listed}, set(map(_key, alone))
        parents = {
            key: id
            for id in self._parents.values()
            if (key := _key(id)) in wanted or key in unlisted or len(self._children[key]) > 1
        }
        self._plan_lists([id for key, id in (parents | wanted).items() if key not in unlisted])
        groups = Counter(id.resource_group for id in wanted.values() if id.path and id.group)
        large = {_key(group): group for group, count in groups.items() if count >= WORTH_A_LIST}
        for key, id in (parents | large).items():
            url = self._wire.url_of(id)
            own = _Source(id.label, url, {id.key: id}, self._take, is_a_list=False)
            self._sources[key].append(own)

    async def read(
        self, op: Operation, id: ArmId, read_alone: Callable[[], Awaitable[Body | None]]
    ) -> Body | None:
        if (body := await self.find(op, id)) is not None or await self._has_no_place(op, id):
            return body
        if body := await read_alone():
            self._keep(id, body)
        return body

    async def find(self, op: Operation, id: ArmId) -> Body | None:
        """`None` says nothing about whether it exists."""
        holder = _key(self._parents.get(_key(id), id))
        sources = self._sources.get(holder, ())
        if sources and self._of_statuses and id.is_a(VM_TYPE):
            await self._exhaust(op, self._of_statuses)
            sources = sources if id.key in self._statuses else ()
        for source in sources:
            if holder not in self._seen:
                await self._exhaust(op, source)
        return self._bodies.get(_key(id))

    async def _has_no_place(self, op: Operation, id: ArmId) -> bool:
        await self.find(op, group := id.resource_group)
        absent = (each for each in (id.top, group) if each.key in self._absent)
        return any(not self._recent.just_created_under(each) for each in absent)

    def _plan_lists(self, ids: Iterable[ArmId]) -> None:
        types = defaultdict[str, dict[str, list[ArmId]]](lambda: defaultdict(list))
        for id in ids:
            types[id.type.lower()][id.collection.lower()].append(id)
        for collections in types.values():
            every = [id for members in collections.values() for id in members]
            first = every[0]
            if first.is_a(VM_TYPE):
                url, unseen = statuses_url(self._wire, first), {id.key: id for id in every}
                self._of_statuses = _Source("VMs' statuses", url, unseen, self._take_status)
            if len(collections) >= _GROUPS_WORTH_ONE_LIST and first is first.top:
                self._plan_list(ArmId(first.subscription, "").child(first.type, "*"), every)
            for members in collections.values():
                self._plan_list(members[0], members)

    def _plan_list(self, sample: ArmId, ids: list[ArmId]) -> None:
        if len(ids) >= WORTH_A_LIST:
            url = self._wire.url_at(sample.collection, sample.api_version)
            take = self._take_vm if sample.is_a(VM_TYPE) else self._take
            source = _Source(f"the list {sample.collection}", url, {i.key: i for i in ids}, take)
            for id in ids:
                self._sources[_key(id)].append(source)

    async def _exhaust(self, op: Operation, source: _Source) -> None:
        if source.url and not self._is_futile:
            attempt = partial(self._read_on, source)
            await retrying(op, partial(self._attempts.join, op, source.what, attempt))

    async def _read_on(self, source: _Source, op: Operation) -> None:
        while source.url:
            page = await self._next_page(source, source.url, op) or {}
            for body in (page.get("value") or ()) if source.is_a_list else [page]:
                if id := source.unseen.pop(str(body.get("id")).lower(), None):
                    source.take(id, body)
            source.pages_left -= 1
            source.url = self._wire.after(page) if source.unseen and source.pages_left else None

    async def _next_page(self, source: _Source, url: URL, op: Operation) -> Body | None:
        try:
            if (page := await self._wire.read_once(op, url)) is None and not source.is_a_list:
                self._absent.update(source.unseen)
            return page
        except Failure as failure:
            source.failures += 1
            is_final = failure.verdict is Verdict.FATAL
            if failure.is_bad_login or not (is_final or source.failures >= _TRIES):
                raise
            # A refusal concerns one list, as for a role that may read and not list. Anything else
            # would meet the next one too.
            self._is_futile |= is_final and not isinstance(failure.error, OperationFailed)
        return None

    def _take_status(self, id: ArmId, status: Body) -> None:
        """Microsoft does not say how much of an instance view this list has."""
        view = dig(status, "properties.instanceView") or {}
        if view.get("statuses") and view.get("disks") and is_success(provisioning_state(status)):
            self._statuses[id.key] = status

    def _take_vm(self, id: ArmId, vm: Body) -> None:
        self._seen.add(_key(id))
        status, vm_id = self._statuses.get(id.key), dig(vm, "properties.vmId")
        if status and dig(status, "properties.vmId") in (None, vm_id):
            self._take(id, with_view(vm, dig(status, "properties.instanceView")))

    def _take(self, id: ArmId, body: Body) -> None:
        self._seen.add(_key(id))
        # Compute's lists put the group in capitals, and a result's id must not depend on the read.
        in_capitals = f"/resourceGroups/{id.group.upper()}/"
        spelt = body["id"].replace(in_capitals, f"/resourceGroups/{id.group}/", 1)
        is_computes = id.provider.lower() == "microsoft.compute"
        if not self._keep(id, body | {"id": spelt} if is_computes else body):
            return
        children = self._children.get(_key(id), {})
        for list_name in {child.path[-1][0] for child in children.values()}:
            for each in dig(body, f"properties.{list_name}") or ():
                if child := children.get(str(each.get("id")).lower()):
                    self._keep(child, each)

    def _keep(self, id: ArmId, body: Body) -> bool:
        if is_sound := is_success(provisioning_state(body)):
            self._bodies[_key(id)] = body
        return is_sound


def _key(id: ArmId) -> _Key:
    return id.key, id.api_version
