"""The plan of any owned object. It is complete for a kind whose fields all have a `Key`."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

from cloudsync.adapter.engine import LATE_LANDING, Step, now, refused
from cloudsync.adapter.errors import Failure, NotFound, OperationFailed, needs_replacement
from cloudsync.adapter.specs import Change, Entry, Holdings, kind_of, require, secrets_in, token_of
from cloudsync.adapter.wire import listing
from cloudsync.opennebula.kinds import entries
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.extra import only
from cloudsync.opennebula.kinds.finding import R, S
from cloudsync.opennebula.kinds.locking import Locking
from cloudsync.opennebula.kinds.marks import MARK, notes
from cloudsync.opennebula.kinds.naming import with_names
from cloudsync.opennebula.kinds.spec import LOCK_LEVELS, RIGHTS, permissions_of, refers_to
from cloudsync.opennebula.kinds.usage import User, still_used
from cloudsync.opennebula.wire import templates
from cloudsync.opennebula.wire.classifier import NO_SUCH_METHOD, hint_for_missing
from cloudsync.opennebula.wire.context import Wanted
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import GROUP, READ_LAG, USER
from cloudsync.opennebula.wire.states import Phase, status, summary
from cloudsync.opennebula.wire.templates import Template, Vector

ONLY_ONCE: dict[str, Any] = {"repeatable": False, "look_for": 30, "attempts": 1}
"""For a write that makes a duplicate when it is sent twice."""

_UNCHANGED = -1


@dataclass(frozen=True)
class Call(Step):
    states: Sequence[str] = ()
    """The states of a VM in which oned takes it, unless it takes it in all."""
    in_the_way: Sequence[User] = ()
    """The users that are the whole reason for its refusal."""

    def unless_used(self, users: Sequence[User], what: str) -> Self:
        return replace(self, refusal=still_used(users, what), in_the_way=users) if users else self

    def then(self, wait: Callable[[], Awaitable[object]]) -> Self:
        async def send() -> None:
            await self.send()
            await wait()

        return replace(self, send=send)


def cannot_change(field: str, have: object, want: object) -> Step:
    change = Change(field, have, want, needs="replacement")
    return refused(needs_replacement(change), change)


class OwnedResource(Locking[S, R]):
    beside_attributes: ClassVar[Sequence[str]] = ()
    """The fields whose dropped entries take other writes than `update`."""

    async def own_holdings(self, state: Document | None) -> Holdings:
        """The entries that only its kind has."""
        return Holdings()

    async def inherited(self, state: Document) -> Template:
        """What it would have been made with, had the spec said nothing."""
        return {}

    async def holdings(self, state: Document | None) -> Holdings:
        own, declared, held = (
            await self.own_holdings(state),
            entries.declared_in(self.spec),
            set[Entry](),
        )
        if state:
            attributes = self.free_form_in(state)
            held = entries.held_in(self.spec, attributes)
            if held - declared:
                inherited = await self.inherited(state)
                held &= declared | entries.held_in(self.spec, attributes, inherited)
        lock = self.lock_holdings(state)
        declared, held = {*declared, *lock.declared}, {*held, *lock.held}
        every = own._replace(declared={*own.declared, *declared}, held={*own.held, *held})
        return entries.by_their_fields(self.spec, every, self.recorded(state))

    def free_form_in(self, state: Document) -> Template:
        return state.template(self.kind.attributes_at)

    async def free_form(self, state: Document | None) -> dict[str, Wanted]:
        """By field, what to merge."""
        fallback = await self.inherited(state) if state and self.recall.dropped_entries else {}
        return entries.free_form_of(self.spec, self.recall, fallback)

    def trouble(self, state: Document) -> Change | None:
        is_ready = status(state).phase is Phase.STABLE
        return None if is_ready else Change("state", summary(state), "READY")

    def record_step(self, state: Document, text: str, *, claiming: bool) -> Step:
        # One call can write two, and the second must not pass for a resend of the first.
        name = f"write the record {token_of(text)}"
        return self.write_notes(state, name, self.notes_to_write(state, text, claiming=claiming))

    def write_notes(self, state: Document, name: str, notes: Vector) -> Call:
        text = templates.write({key: [value] for key, value in notes.items()})
        return self.step(name, "update", state.id, text, templates.APPEND)

    async def check_replacement(self, state: Document) -> Iterable[Step | None]:
        if users := await self.staying([*self.users(state), *await self.unlisted_users(state)]):
            raise still_used(users)
        holdings, recorded = await self.holdings(state), self.recorded(state)
        others = [
            name
            for entry, name in holdings.notable.items()
            if entry not in holdings.declared and entry.token not in recorded
        ]
        if others and holdings.are_contents and self.options.stack:
            raise OperationFailed(f"it holds {listing(others)}, which the stack never declared")
        return await self.plan(None)

    async def add_to(self, draft: Draft, state: Document | None) -> None:
        """Lay the fields that have no `Key` over its template."""

    async def create(self, name: str) -> Step:
        return await self.allocate(name, await self.draft(None))

    async def steps_for(self, state: Document, draft: Draft) -> Iterable[Step | None]:
        """What is still needed apart from its owner, group and permissions, in order."""
        return [self.update(state, draft)]

    def removal(self, state: Document) -> Step:
        """For when nothing uses it."""
        return self.step("delete", "delete", state.id)

    def refusal_to_delete(self, users: Sequence[User]) -> OperationFailed:
        return still_used(users)

    def remove_twin(self, twin: Document) -> Step:
        return self.step(f"remove the twin {twin.id}", "delete", twin.id)

    async def next_removal(self, state: Document) -> Step:
        if self.twin:
            return self.remove_twin(self.twin)
        seen_at, users = now(), list(self.users(state))
        if self.options.stack or self.options.replacing:
            users += await self.unlisted_users(state)
        if not users:
            return self.removal(state)
        if wait := await self.wait_for_leavers(state, seen_at, users):
            return wait
        raise self.refusal_to_delete(users)

    async def plan(self, state: Document | None) -> list[Step]:
        return await with_names(await self._steps(state), self.name_of)

    async def _steps(self, state: Document | None) -> list[Step]:
        if state is None:
            return [await self._creation()]
        seen_at = now()
        handing_over, draft = await self.hand_over(state), await self.draft(state)
        fixed = [cannot_change(each.field, each.before, each.after) for each in draft.immutable]
        # Permissions go last, because they can take away our own right to do the rest.
        wanted = [*handing_over, *fixed, *await self.steps_for(state, draft), self._chmod(state)]
        steps = [step for step in (*wanted, self._lock(state)) if step]
        # A refusal is not final while all who cause it are on their way out.
        blocked = [step for step in steps if isinstance(step, Call) and step.in_the_way]
        users = list(dict.fromkeys(user for step in blocked for user in step.in_the_way))
        if users and (wait := await self.wait_for_leavers(state, seen_at, users, all_of_them=True)):
            return [wait, *(replace(x, refusal=None) if x in blocked else x for x in steps)]
        return steps

    def change(self, field: str, have: object, want: object = None) -> Change | None:
        """Compare a field as it is declared. `want` is the spec's value, or else its wire form."""
        want = getattr(self.spec, field) if want is None else want
        return kind_of(self.spec).fields[field].change(field, have, want)

    def step(
        self, name: str, verb: str, *params: object, changes: Sequence[Change] = (), **options: Any
    ) -> Call:
        """One call, and the wait for whatever work it starts."""
        send = _Sending(self, verb, params, bool(options.get("creates")))
        options.setdefault("look_for", LATE_LANDING)
        return Call(name, send, changes, shows_within=READ_LAG, **options)

    async def carry_out(self, verb: str, params: Sequence[object], *, creates: bool) -> None:
        write = partial(self.send, verb if "." in verb else self.kind.method(verb), *params)
        is_for_its_lock = verb in ("lock", "unlock")
        self._level = None if is_for_its_lock else self._level
        id = await (write() if is_for_its_lock else self.despite_its_lock(write))
        if creates:
            self.op.concerns(str(id))
        await self.after(verb, id if creates else self.id)

    async def send(self, method: str, *params: object) -> Any:
        self.has_written = True
        try:
            return await self.session.wire.send(self.op, method, *params)
        except Failure as failure:
            state, error = self._last_read, failure.error
            # oned can quote what it has from before, which need not be in this call's spec.
            places = ("TEMPLATE/CONTEXT", self.kind.attributes_at)
            self.op.hide(secrets_in(state and [state.template(path) for path in places]))
            # Only administrators are told that a lock is the reason.
            if error.code == "AUTHORIZATION" and state and state.all("LOCK"):
                error.message += f" It has a lock, which {self.kind.method('unlock')} removes."
            elif error.code == NO_SUCH_METHOD:
                error.message += hint_for_missing(method)
            raise

    async def after(self, verb: str, id: int | None) -> None:
        """Keep the lock while oned's drivers are at work."""
        found = await self.read_id(id) if id is not None else None
        if found and status(found).phase is Phase.BUSY:
            found = await self.session.watcher.until_idle(self.op, self.kind, found)
            if found and status(found).phase is Phase.FAILED:
                raise self.failed(found)

    def failed(self, state: Document) -> OperationFailed:
        message = f"{self.kind.label} {state.id} is in state {summary(state)}"
        return OperationFailed(message, code=status(state).name)

    async def draft(self, state: Document | None, inherited: Template | None = None) -> Draft:
        """The spec over its stored template, or for a create over what it `inherited`, if any."""
        draft = Draft(state.template(self.kind.attributes_at) if state else {})
        fallback = await self.inherited(state) if state and self.recall.dropped_entries else {}
        # A section that a create sends replaces the template's, and so must have its keys too.
        named = self.spec._sections_in(inherited or {}).keys() & self.spec._free_form().keys()
        draft.after |= {key: values for key, values in (inherited or {}).items() if key in named}
        moved = self.spec._moved if state else ()
        for field, wanted in (await self.free_form(state)).items():
            draft.merge_attributes(self.spec, only(wanted, lambda key, _: key not in moved), field)
        if inherited:
            draft.before, draft.after = inherited, inherited | draft.after
        draft.merge_plain(self.spec, state)
        entries.drop_plain(draft, self.recall, fallback)
        await self.add_to(draft, state)
        return draft

    async def sign(self, draft: Draft) -> None:
        """Give a create its mark and record."""
        mark, record = await self.mark(str(self.spec.name)), self.recall.text
        for key, value in (notes(mark, record) if record else {MARK: mark}).items():
            draft.put(key, [value])

    async def allocate(self, name: str, draft: Draft, *params: object) -> Call:
        if self.options.stack or self.recall.text:
            await self.sign(draft)
        text = templates.write({"NAME": [name], **draft.after})
        return self.step("create", "allocate", text, *params, changes=draft.changes, creates=True)

    def update(self, state: Document, draft: Draft, **options: Any) -> Call | None:
        """It takes the record along."""
        recall = self.recall
        if not templates.update(draft.before, draft.after):
            return None
        more_to_drop = any(map(recall.dropped, ("lock", *self.beside_attributes)))
        record = recall.text if more_to_drop else recall.final_text
        notes = self.notes_to_write(state, record, claiming=recall.claiming)
        options.setdefault("records", True)
        noted: Template = {key: [value] for key, value in notes.items() if options["records"]}
        edit = templates.update(draft.before, draft.after | noted) or ()
        return self.step("update", "update", state.id, *edit, changes=draft.changes, **options)

    def note(self, state: Document, name: str, key: str, value: str, **options: Any) -> Call:
        """Set one attribute for our own use."""
        text = templates.write({key: [value]})
        return self.step(name, "update", state.id, text, templates.APPEND, **options)

    async def hand_over(self, state: Document) -> list[Step]:
        spec, changes, owner, group = self.spec, [], _UNCHANGED, _UNCHANGED
        moves = spec.owner is not None or self.options.was
        if moves and await self.owner() != state.number("UID"):
            user = await self.resolve(USER, await self.owner())
            owner, changes = user.id, [Change("owner", state.text("UNAME"), user.name)]
        if spec.group is not None and not refers_to(spec.group, *map(state.text, ("GID", "GNAME"))):
            found = await self.resolve(GROUP, spec.group)
            group = found.id
            changes.append(Change("group", state.text("GNAME"), found.name))
        chown = self.step("chown", "chown", state.id, owner, group, changes=changes)
        writes: list[Step] = [chown] if changes else []
        if spec.name not in (None, state.name):
            renaming = [Change("name", state.name, spec.name)]
            writes.append(self.step("rename", "rename", state.id, spec.name, changes=renaming))
        # A record that is about to be written takes the mark along.
        is_unchanged = self.recall.text in (None, self.record_on(state) or "")
        if is_unchanged and not self.recall.claiming and (notes := self.notes_to_write(state)):
            writes.insert(0, self.write_notes(state, "mark it", notes))
        return [self.remove_twin(self.twin), *writes] if self.twin else writes

    async def _creation(self) -> Step:
        """Its changes include what later steps will set, since only a read can work those out."""
        spec, later = self.spec, []
        if spec.name is None:
            raise NotFound(f"there is no {self.kind.label} {spec.id}")
        require(spec)
        for field, kind in (("owner", USER), ("group", GROUP)):
            if (reference := getattr(spec, field)) is not None:
                later.append(Change(field, None, (await self.resolve(kind, reference)).name))
        name, interim = spec.name, await self.interim_names(spec.name)
        if interim and (self.is_created_bare() or await self.is_for_another()):
            name = interim[0]
        step = await self.create(name)
        changes = [*step.changes, *later, self.change("permissions", None), self.lock_change(None)]
        return replace(step, changes=[change for change in changes if change], covers_rest=True)

    def _lock(self, state: Document) -> Call | None:
        if not (change := self.lock_change(state)):
            return None
        if change.after is None:
            return self.step("unlock", "unlock", state.id, changes=[change])
        # To put back what this call has lifted is no change.
        level, changes = (
            LOCK_LEVELS.index(change.after) + 1,
            [change] * (self._level != change.after),
        )
        return self.step("lock", "lock", state.id, level, changes=changes)

    def _chmod(self, state: Document) -> Call | None:
        have = self.spec.permissions and permissions_of(state)
        if not (change := self.change("permissions", have)):
            return None
        # Naming an admin bit needs the admin right, even if it stays as it is.
        bits = [
            _UNCHANGED if int(old) & worth == int(new) & worth else int(bool(int(new) & worth))
            for old, new in zip(change.before, change.after, strict=True)
            for worth in RIGHTS.values()
        ]
        return self.step("chmod", "chmod", state.id, *bits, changes=[change])


AnyResource = OwnedResource[Any, Any]


@dataclass(slots=True)
class _Sending:
    """Two objects where a closure is eight, for when thousands of calls are waiting."""

    resource: OwnedResource[Any, Any]
    verb: str
    params: Sequence[object]
    creates: bool

    def __call__(self) -> Awaitable[None]:
        return self.resource.carry_out(self.verb, self.params, creates=self.creates)
