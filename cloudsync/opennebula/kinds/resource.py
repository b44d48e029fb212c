"""The writes that all owned objects have. A kind adds its own."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from cloudsync.adapter.engine import LATE_LANDING, Step
from cloudsync.adapter.errors import (
    Failure,
    NeedsReplacement,
    NeedsRestart,
    NotFound,
    OperationFailed,
    Reason,
)
from cloudsync.adapter.specs import Change, secrets_in
from cloudsync.opennebula import templates, versions
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import unusable_images
from cloudsync.opennebula.kinds.describing import RIGHTS, permissions_of
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.finding import Finder, R, S
from cloudsync.opennebula.kinds.spec import refers_to
from cloudsync.opennebula.kinds.usage import Usage, User, still_used
from cloudsync.opennebula.kinds.writes import Write
from cloudsync.opennebula.marks import MARK, mark_on
from cloudsync.opennebula.object_types import GROUP, READ_LAG, USER
from cloudsync.opennebula.states import Phase, status, summary

ONLY_ONCE: dict[str, Any] = {"repeatable": False, "look_for": 30, "attempts": 1}
"""For a write that makes a duplicate when it is sent twice."""

_UNCHANGED = -1


class OwnedResource(Finder[S, R]):
    @abstractmethod
    async def create(self, name: str) -> Step: ...

    @abstractmethod
    async def writes_for(self, state: Document) -> Iterable[Write | None]:
        """All of its own writes that are still needed, in order."""

    def is_created_bare(self) -> bool:
        """Whether its create takes no template, and so cannot write a mark."""
        return False

    def users(self, state: Document) -> Sequence[User]:
        """What oned lists as using it."""
        return ()

    def removal(self, state: Document) -> Step:
        """For when nothing uses it."""
        return self.step("delete", "delete", state.id)

    def refusal_to_delete(self, users: Sequence[User]) -> OperationFailed:
        return still_used(users)

    def remove_twin(self, twin: Document) -> Write:
        return self.step(f"remove the twin {twin.id}", "delete", twin.id)

    async def next_removal(self, state: Document) -> Step:
        if self.twin:
            return self.remove_twin(self.twin)
        users = list(self.users(state))
        if self.options.stack:
            users += await self._usage.referrers(state)
        if users:
            await self._usage.wait_for_leavers(state, users)
            raise self.refusal_to_delete(users)
        return self.removal(state)

    async def next_write(self, state: Document | None) -> Step | None:
        """Everything is checked before the first write, so that a bad spec changes nothing."""
        if state is None:
            return await self._creation()
        writes = await self._whole_plan(state)
        for write in writes:
            if isinstance(write.refusal, NeedsReplacement | NeedsRestart):
                raise write.refusal  # It can say more than `permit` would.
        self.options.permit(change for write in writes for change in write.changes)
        if refusal := next((write.refusal for write in writes if write.refusal), None):
            if isinstance(refusal, OperationFailed) and refusal.reason is Reason.IN_USE:
                await self._usage.wait_for_leavers(state, self.users(state))
            raise refusal
        return self.pick(state, writes)

    def pick(self, state: Document, writes: Sequence[Write]) -> Write | None:
        return next(iter(writes), None)

    async def differences(self, state: Document | None) -> Sequence[Change]:
        steps = [await self._creation()] if state is None else await self._whole_plan(state)
        changes = [change for step in steps for change in step.changes]
        if state is not None and steps and not changes:
            return [Change("pending", None, steps[0].name)]
        return changes

    def step(
        self, name: str, verb: str, *params: object, changes: Sequence[Change] = (), **options: Any
    ) -> Write:
        """One call, and the wait for whatever work it starts."""

        async def send() -> None:
            id = await self.send(verb if "." in verb else self.kind.method(verb), *params)
            if options.get("creates"):
                self.op.concerns(str(id))
            await self.after(verb, id if options.get("creates") else self.id)

        options.setdefault("look_for", LATE_LANDING)
        return Write(name, send, changes, shows_within=READ_LAG, **options)

    async def send(self, method: str, *params: object) -> Any:
        self.has_written = True
        try:
            return await self.session.wire.send(self.op, method, *params)
        except Failure as failure:
            state, error = self._last_read, failure.error
            # oned can quote what it has from before, which need not be in this call's spec.
            places = ("TEMPLATE/CONTEXT", self.kind.attributes_at)
            self.op.hide(secrets_in(state and [state.vector(path) for path in places]))
            # Only administrators are told that a lock is the reason.
            if error.code == "AUTHORIZATION" and state and state.all("LOCK"):
                error.message += f" It has a lock, which {self.kind.method('unlock')} removes."
            elif error.code == versions.NO_SUCH_METHOD:
                error.message += versions.hint_for_missing(method)
            elif ids := unusable_images.blamed_in(error.message):
                error.message += await unusable_images.account(self.session, self.op, ids)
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

    def draft(self, state: Document | None) -> Draft:
        """The template that is stored, or an empty one, with the spec's attributes and labels."""
        draft = Draft(state.template(self.kind.attributes_at) if state else {})
        draft.merge_attributes(self.spec)
        return draft

    async def allocate(self, name: str, draft: Draft, *params: object) -> Write:
        if self.options.stack:
            draft.put(MARK, [await self.mark(str(self.spec.name))])
        text = templates.write({"NAME": [name], **draft.after})
        return self.step("create", "allocate", text, *params, changes=draft.changes, creates=True)

    def update(self, state: Document, draft: Draft) -> Write | None:
        if not (edit := templates.update(draft.before, draft.after)):
            return None
        return self.step("update", "update", state.id, *edit, changes=draft.changes)

    def note(self, state: Document, name: str, key: str, value: str, **options: Any) -> Write:
        """Set one attribute for our own use."""
        text = templates.write({key: [value]})
        return self.step(name, "update", state.id, text, templates.APPEND, **options)

    async def hand_over(self, state: Document) -> list[Write]:
        spec, changes, owner, group = self.spec, [], _UNCHANGED, _UNCHANGED
        if spec.owner is not None and await self.owner() != state.number("UID"):
            user = await self.resolve(USER, spec.owner)
            owner, changes = user.id, [Change("owner", state.text("UNAME"), user.name)]
        if spec.group is not None and not refers_to(spec.group, *map(state.text, ("GID", "GNAME"))):
            found = await self.resolve(GROUP, spec.group)
            group = found.id
            changes.append(Change("group", state.text("GNAME"), found.name))
        chown = self.step("chown", "chown", state.id, owner, group, changes=changes)
        writes = [chown] if changes else []
        if spec.name is not None and state.name in await self.interim_names(spec.name):
            mark, renaming = await self.mark(spec.name), [Change("name", state.name, spec.name)]
            if self.bears_our_mark(state) and mark_on(self.kind, state) != mark:
                writes.insert(0, self.note(state, "mark it", MARK, mark))
            writes.append(self.step("rename", "rename", state.id, spec.name, changes=renaming))
        return [self.remove_twin(self.twin), *writes] if self.twin else writes

    @cached_property
    def _usage(self) -> Usage:
        return Usage(self.session, self.op, self.kind, self.options.stack)

    async def _creation(self) -> Step:
        if self.spec.name is None:
            raise NotFound(f"there is no {self.kind.label} {self.spec.id}")
        for kind, reference in ((USER, self.spec.owner), (GROUP, self.spec.group)):
            if reference is not None:
                await self.resolve(kind, reference)
        interim = await self.interim_names(self.spec.name)
        needs_one = self.is_created_bare() or await self.is_for_another()
        return await self.create(interim[0] if interim and needs_one else self.spec.name)

    async def _whole_plan(self, state: Document) -> list[Write]:
        # Permissions go last, because they can take away our own right to do the rest.
        writes = [*await self.hand_over(state), *await self.writes_for(state), self._chmod(state)]
        return [write for write in writes if write]

    def _chmod(self, state: Document) -> Write | None:
        have, want = permissions_of(state), self.spec.permissions
        if want is None or want == have:
            return None
        # Naming an admin bit needs the admin right, even if it stays as it is.
        bits = [
            _UNCHANGED if int(old) & worth == int(new) & worth else int(bool(int(new) & worth))
            for old, new in zip(have, want, strict=True)
            for worth in RIGHTS.values()
        ]
        changes = [Change("permissions", have, want)]
        return self.step("chmod", "chmod", state.id, *bits, changes=changes)
