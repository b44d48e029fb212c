"""Reading, writing and deleting any ARM resource. A kind adds its fields and its result."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from cloudsync.azure import operations
from cloudsync.azure.documents import Body, dig, has_failed, is_busy, provisioning_state
from cloudsync.azure.ids import ArmId
from cloudsync.azure.resources.draft import Draft
from cloudsync.azure.resources.spec import AzureResult, AzureSpec, id_of
from cloudsync.azure.resources.waiting import wait_out
from cloudsync.azure.session import REPLICATION_LAG, AzureSession
from cloudsync.core.errors import InvalidSpec, NotFound, OperationFailed
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.merging import REMOVE
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LookAgain, Options, Resource, Step, not_empty
from cloudsync.core.results import Change
from cloudsync.locks.keys import Lock, cloud_lock

S = TypeVar("S", bound=AzureSpec)
R = TypeVar("R", bound=AzureResult)

_GHOST_PATIENCE = 15 * 60


def lock_on(id: ArmId, *, exclusive: bool) -> Lock:
    """A subscription's id is unique across Azure's clouds, so the endpoint is no part of a key."""
    return cloud_lock(f"azure:{id.top.key}", id.top.label, exclusive=exclusive)


class ArmResource(Resource[Body, R], Generic[S, R]):
    model: ClassVar[str | None] = None
    """The class in `azure.mgmt.network.models` that `raw` is."""

    def __init__(self, spec: S, session: AzureSession, op: Operation, options: Options) -> None:
        self.spec = spec
        self.session = session
        self.op = op
        self.options = options
        self.id = spec._arm_id().within(session.subscription_id)
        op.resource_id = str(self.id)
        if self.id.subscription.lower() != session.subscription_id.lower():
            raise InvalidSpec(f"it is in subscription {self.id.subscription}, not this client's")

    @abstractmethod
    def edit(self, draft: Draft) -> None:
        """Apply the spec's own fields. Location and tags are seen to already."""

    @abstractmethod
    def describe(self, body: Body) -> R: ...

    def references(self) -> Iterable[Any]:
        """What must not change or vanish during a write. `None` and `REMOVE` are skipped."""
        return ()

    async def contents(self, body: Body) -> Sequence[str]:
        """What would be deleted with it."""
        return ()

    async def locks(self, *, deleting: bool) -> list[Lock]:
        used = [self.id_of(r) for r in self.references() if r is not None and r is not REMOVE]
        shared = [self.id.resource_group, *used]
        return [lock_on(self.id, exclusive=True), *(lock_on(id, exclusive=False) for id in shared)]

    async def read(self) -> Body | None:
        return await self.session.wire.read(self.op, self.session.wire.url_of(self.id))

    async def settled(self, state: Body) -> Body | None:
        # A PUT now would cancel the write in progress, whoever sent it.
        return await wait_out(self.session, self.op, self.id, state) if is_busy(state) else state

    async def next_write(self, state: Body | None) -> Step | None:
        draft = Draft(state, self.session.subscription_id)
        draft.set("location", "location", getattr(self.spec, "location", None), _place, fixed=True)
        tags = draft.entries("tags", draft.get("tags") or {}, getattr(self.spec, "tags", None))
        if tags is not None:
            draft.put("tags", tags)
        self.edit(draft)
        send = partial(self._put, draft.body, state)
        if state is None:
            return Step("create", send, draft.changes, creates=True, shows_within=REPLICATION_LAG)
        if has_failed(state):
            repair = Change("provisioning_state", provisioning_state(state), "Succeeded")
            return Step("repair", send, [*draft.changes, repair], attempts=1)
        return Step("update", send, draft.changes) if draft.changes else None

    async def next_removal(self, state: Body) -> Step:
        send = partial(self._delete, state)
        return Step("delete", send, shows_within=REPLICATION_LAG, conclusive=True)

    def incarnation(self, state: Body) -> object:
        return dig(state, "properties.resourceGuid")

    def result(self, state: Body) -> R:
        return self.describe(state)._with_raw(partial(_vendor_model, self.model, state))

    def id_of(self, reference: Any) -> ArmId:
        return id_of(reference).within(self.session.subscription_id)

    async def _put(self, body: Body, current: Body | None) -> None:
        await self._make_way()
        if self.id.path and self.id == self.id.top and "location" not in body:
            body["location"] = (await self._read_parent(self.id.resource_group))["location"]
        condition = {"If-None-Match": "*"} if current is None else _if_match(current)
        try:
            await self._send("PUT", body, condition if self.id.path else {})
        except Failure as failure:
            if isinstance(failure.error, NotFound):
                missing = (
                    ArmId.parse(failure.blocker) if failure.blocker else self.id.resource_group
                )
                if self.session.just_created(missing):
                    raise Failure(Verdict.RETRY, failure.error) from None
            raise
        if current is None:
            self.session.note_created(self.id)

    async def _delete(self, current: Body) -> None:
        await self._make_way()
        if not self.options.cascade and (contents := await self.contents(current)):
            raise not_empty(contents)
        self.session.note_deleted(self.id)
        try:
            await self._send("DELETE", None, _if_match(current))
        except Failure as failure:
            if failure.verdict is Verdict.FATAL and failure.blocker:
                await self._outlast_user(failure, failure.blocker)
            raise

    async def _send(self, method: str, body: Body | None, headers: dict[str, str]) -> None:
        wire = self.session.wire
        answer = await wire.send(self.op, method, wire.url_of(self.id), body=body, headers=headers)
        await operations.finish(self.session, self.op, self.id, answer, deleting=method == "DELETE")

    async def _make_way(self) -> None:
        """A child's write can cancel a write of its parent, so let that one finish first."""
        if self.id == self.id.top:
            return
        try:
            parent = await self._read_parent(self.id.top)
        except OperationFailed as error:
            if error.status == 403:  # A role can cover a subnet and not its vnet.
                return
            raise
        if is_busy(parent):
            await wait_out(self.session, self.op, self.id.top, parent)
            raise LookAgain

    async def _read_parent(self, id: ArmId) -> Body:
        if body := await self.session.wire.read(self.op, self.session.wire.url_of(id)):
            return body
        verdict = Verdict.RETRY if self.session.just_created(id) else Verdict.ABSENT
        raise Failure(verdict, NotFound(f"{id.label} does not exist"))

    async def _outlast_user(self, refusal: Failure, user_id: str) -> None:
        """Our target is in use. That is final, unless its user is on the way out."""
        with suppress(OperationFailed, ValueError):
            if not (user := ArmId.parse(user_id).top).api_version:
                return
            body = await self.session.wire.read(self.op, self.session.wire.url_of(user))
            if body is None:  # It answers 404 a while before it lets go.
                raise Failure(Verdict.BUSY, refusal.error, patience=_GHOST_PATIENCE)
            if provisioning_state(body) == "Deleting":
                raise Failure(Verdict.BUSY, refusal.error, blocker=str(user))


def basics(body: Body) -> dict[str, Any]:
    """The fields of every top-level resource's result."""
    tags = dig(body, "tags") or {}
    return {"id": body["id"], "name": body["name"], "location": body["location"], "tags": tags}


def _if_match(current: Body) -> dict[str, str]:
    return {"If-Match": current["etag"]} if current.get("etag") else {}


def _place(location: str) -> str:
    return location.replace(" ", "").lower()


def _vendor_model(name: str | None, body: Body) -> Any:
    if name is None:
        return body
    from azure.mgmt.network import models  # Half a second, so only for those who ask.

    return getattr(models, name)(body)
