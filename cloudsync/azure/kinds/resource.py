"""Reading, writing and deleting any ARM resource. It goes by what the kind declares."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Judge,
    Lock,
    Operation,
    Options,
    Step,
    cloud_lock,
    now,
    poll,
)
from cloudsync.adapter.errors import OperationFailed, not_empty
from cloudsync.adapter.specs import (
    Change,
    Entry,
    Holdings,
    bears,
    bears_exactly,
    folded,
    kind_of,
    parse_record,
    with_raw,
)
from cloudsync.azure.ids import ArmId, id_of
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.free_form import R as R
from cloudsync.azure.kinds.free_form import S as S
from cloudsync.azure.kinds.free_form import WithFreeForm
from cloudsync.azure.kinds.generic.entries import ExtraEntries
from cloudsync.azure.kinds.obstacles import Obstacles
from cloudsync.azure.kinds.properties import occupying, properties_of, read_properties
from cloudsync.azure.kinds.protection import Protectors, has_protected_rule, speaks_for
from cloudsync.azure.kinds.spec import BY_TYPE, NestableSpec, kinds_within
from cloudsync.azure.kinds.tags import (
    PROTECTS,
    free_tags,
    mark_of,
    mark_on,
    record_in,
    room_in,
    tag_on,
    with_record,
)
from cloudsync.azure.session import REPLICATION_LAG, AzureSession
from cloudsync.azure.wire.documents import (
    Body,
    dig,
    etag_of,
    has_failed,
    is_busy,
    provisioning_state,
    users_of,
)
from cloudsync.azure.wire.operations import Sighting
from cloudsync.azure.wire.stock import AzureStock
from cloudsync.azure.wire.writing import Writer, if_match, wait_out

_STUCK_AFTER = 10 * 60


class ArmResource(WithFreeForm[S, R]):
    def __init__(self, spec: S, session: AzureSession, op: Operation, options: Options) -> None:
        super().__init__(spec, session, op, options)
        self.id = spec._arm_id().within(session.subscription_id)
        self.writer = Writer(session, op, self.id)
        self.may_interrupt = False
        """Whether to go ahead if other work on it seems stuck, as a delete may be the cure."""
        self._stuck_at: float | None = None
        self._just_written: Body | None = None
        op.concerns(str(self.id))
        session.check_own(self.id.subscription)

    async def contents(self, body: Body) -> Sequence[ArmId]:
        """What would be deleted with it, apart from the rules or routes that its spec lists."""
        found = []
        for kind in kinds_within(self.id):
            listed = self.spec._listed(kind)[0] if issubclass(kind, NestableSpec) else set()
            children = dig(body, kind._path_in_parent()) or ()
            others = (each for each in children if each["name"].lower() not in listed)
            field, own = kind._listed_in or "", self.recorded_entries(body)
            found += [c["id"] for c in others if Entry(field, c["name"].lower()).token not in own]
        return list(map(ArmId.parse, found))

    async def results(self, bodies: Sequence[Body]) -> Sequence[R]:
        """For a page of a list of its kind."""
        return [self.result(body) for body in bodies]

    @property
    def mark(self) -> str | None:
        """What a create leaves on it."""
        return self.options.stack and mark_of(self.id, self.options.stack)

    def bears_our_mark(self, state: Body) -> bool:
        return bears_exactly(mark_on(state), self.mark or mark_of(self.id, None))

    def mark_on(self, state: Body) -> str | None:
        return str(found) if bears(found := mark_on(state), mark_of(self.id, None)) else None

    def record_on(self, state: Body) -> str | None:
        """A disk starts with its VM's tags, and a copy made by hand with its source's."""
        return None if mark_on(state) and not self.mark_on(state) else record_in(state)

    def room_for_record(self, state: Body | None) -> int:
        if not (self.spec._has_tags() or (state and record_in(state))):
            return 0
        guests = (self.options.guests or {}).values()
        protects = any(each and each.protected for each in guests) or tag_on(state or {}, PROTECTS)
        return room_in(self.free_tags(state) - bool(protects))

    def free_tags(self, state: Body | None) -> int:
        return free_tags(self.id, state, self.spec._tags(), self.session.settings.default_tags)

    def record_step(self, state: Body, text: str, *, claiming: bool) -> Step:
        tags = self.with_record(state, text, claiming=claiming)["tags"]
        send = partial(self.writer.retag, state, dict.fromkeys(state.get("tags") or ()) | tags)
        return Step("write the record", send, look_for=_time_to_land(state))

    def with_record(self, body: Body, text: str, *, claiming: bool) -> Body:
        return with_record(body, text, self.mark if claiming else None)

    async def is_protected(self, state: Body) -> bool:
        """Also if a record that is not its own says so, or a cascade would take what is."""
        if await super().is_protected(state):
            return True
        protectors, is_child = Protectors(self.session, self.op), self.id != self.id.top
        if is_child and speaks_for(self.id.top, await self.parent_body() or {}, self.id):
            return True
        if self.options.cascade and not self.id.path:
            holds_some = any([True async for _ in protectors.in_group(self.id)])
            return holds_some or await protectors.are_elsewhere(self.id)
        if has_protected_rule(self.id, state):
            return True
        # A stack has read the records of its own children.
        is_stray = is_child and not self.options.stack
        children = any(dig(state, kind._path_in_parent()) for kind in kinds_within(self.id))
        return (is_stray or children) and await protectors.are_elsewhere(self.id)

    async def parent_body(self) -> Body | None:
        wire, top = self.session.wire, self.id.top
        with suppress(OperationFailed):
            return await wire.read(self.op, wire.url_of(top)) if top.api_version else None
        return None

    async def holdings(self, state: Body | None) -> Holdings:
        declared, held, notable = list[Entry](), list[Entry](), dict[Entry, str]()
        draft = Draft(None, self.session.settings)
        draft.body = state or {}
        for name, at in properties_of(type(self.spec)).items():
            given, there = at.entries(draft, getattr(self.spec, name))
            declared += [Entry(name, key) for key in given]
            held += [Entry(name, key) for key in there]
            labels = at.notable(draft.body, getattr(self.spec, name))
            notable |= {Entry(name, key): label for key, label in labels.items()}
        extra = ExtraEntries(self.id, self.spec, self.session.settings)
        return Holdings([*declared, *extra.declared(state)], [*held, *extra.held(state)], notable)

    def recorded_entries(self, state: Body) -> frozenset[str]:
        """The tokens of those that this call's stack has declared, for when there is no recall."""
        record = self.options.stack and self.bears_our_mark(state) and self.record_on(state)
        return ((parsed := parse_record(record or None)) and parsed.entries) or frozenset()

    def trouble(self, state: Body) -> Change | None:
        return _repair(state) if has_failed(state) else None

    async def check_replacement(self, state: Body) -> list[Step | None]:
        steps, obstacles = await self.plan(None), self.obstacles
        if staying := [id for id in await self.contents(state) if not await self.leaves(id)]:
            held = not_empty([id.label for id in staying])
            held.message = f"it still holds {held.subject}"
            raise held
        obstacles.refuse_users(await self.users(state))
        await obstacles.refuse_locks()
        await self.check_successor(state, await obstacles.referents(self.spec))
        return steps

    @property
    def obstacles(self) -> Obstacles:
        return Obstacles(self.session, self.op, self.options, self.id)

    async def leaves(self, content: ArmId) -> bool:
        """Whether it is gone by the time of a replacement."""
        return content.key in map(folded, self.options.leaving)

    async def users(self, state: Body) -> list[str]:
        return users_of(state)

    async def check_successor(self, state: Body, referents: Mapping[str, Body]) -> None:
        """Raise if it could not be created anew with these, which its spec refers to."""

    async def locks(self, *, deleting: bool) -> list[Lock]:
        if deleting:
            self.session.recent.note_deleting(self.id, self.op)
            self.may_interrupt = True
        locks = locks_for(self.id, deleting=deleting, using=map(self.id_of, self.spec._uses()))
        for name, link in occupying(BY_TYPE.get(self.id.type.lower(), type(self.spec))).items():
            if other := self.spec._linked(name, link) or link.read(await self.read() or {}):
                locks.append(lock_on(self.id_of(other), exclusive=True))
        return locks

    @property
    def stock(self) -> AzureStock | None:
        return cast(AzureStock | None, self.options.stock)

    async def read(self) -> Body | None:
        stock = self.stock
        return await (stock.read(self.op, self.id, self.read_alone) if stock else self.read_alone())

    async def read_alone(self) -> Body | None:
        written, self._just_written = self._just_written, None
        return written or await self.session.wire.read(self.op, self.session.wire.url_of(self.id))

    async def settled(self, state: Body) -> Body | None:
        # A PUT now would cancel the write in progress (CanceledAndSupersededDueToAnotherOperation).
        if not is_busy(state):
            return state
        found: Body | None = state
        if self.may_interrupt and provisioning_state(state) != "Deleting":
            self._stuck_at = self._stuck_at or now() + _STUCK_AFTER
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._stuck_at):
                while found and is_busy(found):
                    idle = await wait_out(self.session, self.op, self.id, found)
                    found = idle and await self.read()
        return found

    def draft(self, state: Body | None) -> Draft:
        draft = Draft(state, self.session.settings, self.mark if state is None else None)
        draft.dropped, draft.undeclared = partial(self.dropped, state=state), self.recall.undeclared
        self.edit_with_extra(draft, state)
        return draft

    def dropped(self, field: str, state: Body | None) -> set[str]:
        return self.recall.dropped(field)

    async def plan(self, state: Body | None) -> list[Step | None]:
        return [self.step_to(self.draft(state), state)]

    def step_to(self, draft: Draft, state: Body | None) -> Step | None:
        record, stored = self.recall.final_text, (state and self.record_on(state)) or ""
        if records := record is not None and (record != stored or self.recall.claiming):
            draft.body = self.with_record(draft.body, record or "", claiming=self.recall.claiming)
        step = partial(Step, look_for=_time_to_land(state), refusal=draft.refusal, records=records)
        put = partial(self._put, draft.body, state)
        self.note_plan(draft)
        if state is None:
            return step("create", put, draft.changes, creates=True, shows_within=REPLICATION_LAG)
        if has_failed(state):
            return step("repair", put, [*draft.changes, _repair(state)], attempts=1)
        only_tags = all(change.field.startswith("tags.") for change in draft.changes)
        patches = self.spec._patches or (("tags",) if only_tags and self.is_slow_to_put else ())
        patches = () if any(map(_is_extra, draft.changes)) else patches
        send = partial(self.patch, draft.body, state, patches) if patches else put
        return step("update", send, draft.changes) if draft.changes else None

    @property
    def is_slow_to_put(self) -> bool:
        return self.spec._slow_to_put

    async def next_removal(self, state: Body) -> Step:
        send = partial(self._delete, state)
        step = partial(Step, look_for=_time_to_land(state), shows_within=REPLICATION_LAG)
        return step("delete", send, conclusive=True)

    async def wait_for_late_create(self) -> bool:
        def judge(body: Body | None) -> str | None:
            return "absent" if body is None and self.session.recent.just_created(self.id) else None

        return bool(judge(None) and await poll(self.op, self.read, judge, what="it to show"))

    def watch(
        self, state: Body, judge: Judge[Body | None], *, what: str, last_seen: str | None
    ) -> Awaitable[Body | None] | None:
        if not self.spec._listed_in_full:
            return None
        return self.session.watcher.until(self.op, self.id, judge, what=what, last_seen=last_seen)

    def incarnation(self, state: Body) -> object:
        guids = (dig(state, f"properties.{key}") for key in ("resourceGuid", "vmId", "uniqueId"))
        return next(filter(None, guids), None)

    def result(self, state: Body) -> R:
        kind = kind_of(self.spec)
        details: Body = {**self.details(state), "not_kept": tuple(self.recall.unkept.tokens)}
        result = kind.result(**read_properties(kind, state), **details)
        return with_raw(cast(R, result), partial(_raw, self.id.provider, self.raw_model, state))

    @property
    def raw_model(self) -> str | None:
        return self.spec._model

    def details(self, body: Body) -> dict[str, Any]:
        """The fields of its result that have no declared path."""
        return {"id": body["id"], "name": body["name"]}

    async def occupants(self, state: Body, gone: Collection[str]) -> dict[str, str]:
        inside = {str(id).lower(): id.label for id in await self.contents(state)}
        return {id: label for id, label in inside.items() if id not in gone}

    async def is_gone(self, listed: ArmId) -> bool:
        """A list can still show what has gone. In doubt it is there."""
        with suppress(OperationFailed):
            wire = self.session.wire
            return (
                bool(listed.api_version) and await wire.read(self.op, wire.url_of(listed)) is None
            )
        return False

    def id_of(self, reference: Any) -> ArmId:
        return id_of(reference).within(self.session.subscription_id)

    async def patch(self, body: Body, current: Body, paths: Iterable[str]) -> None:
        patch = Draft(None, self.session.settings)
        for path in paths:
            if dig(body, path) != dig(current, path):
                patch.put(path, dig(body, path))
        await self.writer.send("PATCH", patch.body, headers=if_match(current))

    async def _put(self, body: Body, current: Body | None) -> None:
        await self.writer.make_way()
        if "group" in self.spec._identity and "location" not in body:
            body["location"] = await self.writer.default_location()
        condition = {"If-None-Match": "*"} if current is None else if_match(current)
        answer = await self.writer.send(
            "PUT",
            body,
            headers=condition if self.id.path else {},
            creates=(self.id,) if current is None else (),
            brief=current is None and self.spec._made_in_seconds and self.id is self.id.top,
            on_reply=self._note_reply if self.free_form and current else None,
        )
        # A child's next read may be one of its parent, which would leave this to go stale.
        sighted = isinstance(answer, Sighting) and self.id is self.id.top
        if (sighted or self.spec._answers_in_full) and answer and "id" in answer.body:
            self._just_written = answer.body

    async def _delete(self, current: Body) -> None:
        await self.writer.make_way()
        if not self.options.cascade and (contents := await self.contents(current)):
            for id in contents:
                self.writer.let_go_first(id)
            raise not_empty([id.label for id in contents])
        await self.writer.delete(current)


def binding(
    result: type[R], resource: type[ArmResource[Any, Any]] = ArmResource
) -> Callable[[Any, AzureSession, Operation, Options], ArmResource[Any, R]]:
    """The `_bind` of a kind that needs no resource of its own. `result` is for type checkers."""
    return lambda spec, session, op, options: resource(spec, session, op, options)


def _raw(provider: str, model: str | None, body: Body) -> Any:
    if model is None:
        return body
    # Importing Microsoft's models takes half a second, so it waits until `raw` is asked for.
    package = f"azure.mgmt.{provider.lower().removeprefix('microsoft.')}.models"
    return getattr(importlib.import_module(package), model)(dict(body))


def _is_extra(change: Change) -> bool:
    """A PATCH takes only some of a type's settings."""
    return ".extra." in f".{change.field}"


def _repair(state: Body) -> Change:
    return Change("provisioning_state", provisioning_state(state), "Succeeded")


def _time_to_land(state: Body | None) -> float:
    """Only `If-Match` makes a late write harmless. A late create could undo a delete.

    A VM's etag is a counter, which a later VM of the same name goes through again.
    """
    etag = etag_of(state) if state else None
    return 0 if etag and not etag.strip('"').isdigit() else LATE_LANDING


def lock_on(id: ArmId, *, exclusive: bool) -> Lock:
    """A subscription's id is unique across Azure's clouds, so the endpoint is no part of a key."""
    return cloud_lock(f"azure:{id.top.key}", id.top.label, exclusive=exclusive)


def locks_for(id: ArmId, *, deleting: bool, using: Iterable[ArmId] = ()) -> list[Lock]:
    """Every key of a write. What it is `using` must not change or vanish meanwhile."""
    if not id.path:
        # Contents share the group's key, to keep it from being deleted. A new tag on the group
        # need not wait for them.
        settings = cloud_lock(f"azure:{id.key}#settings", f"the settings of {id.label}")
        return [lock_on(id, exclusive=deleting), settings]
    shared = [*([id.resource_group] if id.group else []), *using]
    return [lock_on(id, exclusive=True), *(lock_on(each, exclusive=False) for each in shared)]
