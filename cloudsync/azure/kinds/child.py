"""Subnets, rules and routes: children whose queued writes go out as one write of their parent."""

import asyncio
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Self

from cloudsync.adapter.engine import Member, Step, now, poll_gap
from cloudsync.adapter.errors import CloudsyncError, InvalidSpec, OperationFailed
from cloudsync.azure.kinds.resource import ArmResource, R, S
from cloudsync.azure.wire.documents import Body, dig, has_failed, is_busy
from cloudsync.azure.wire.writing import Writer, if_match, wait_out

_RIGHTS_OR_POLICY = re.compile(r"ScopeLocked|.*Authorization.*|.*Policy.*|.*DenyAssignment.*")


class ChildResource(ArmResource[S, R], Member[Body, Body]):
    _wanted: Body
    _creating: bool
    _has_read = False

    @property
    def batch_key(self) -> Hashable | None:
        return self.id.collection.lower() if self.session.settings.batch_writes else None

    @property
    def member_key(self) -> Hashable:
        return self.id.key

    async def read(self) -> Body | None:
        """A new child's own URL can deny it for a while after its parent has shown it."""
        found, is_first, self._has_read = await super().read(), not self._has_read, True
        if found is None and is_first and self._absence_is_final() and await self._is_listed():
            with self.op.waiting("working", f"{self.id.label} to show") as wait:
                while found is None and await self._is_listed():
                    await asyncio.sleep(poll_gap(self.op.policy, now() - wait.since))
                    found = await super().read()
        return found

    async def plan(self, state: Body | None) -> list[Step | None]:
        draft = self.draft(state)
        self._wanted, self._creating = {"name": self.id.name, **draft.body}, state is None
        return [self.step_to(draft, state)]

    async def read_parent(self) -> Body | None:
        top, wire = self.id.top, self.session.wire
        try:
            while (parent := await wire.read(self.op, wire.url_of(top))) and is_busy(parent):
                await wait_out(self.session, self.op, top, parent)
        except OperationFailed:
            return None
        # Without an etag we could erase a sibling. A failed one would be sent again, unasked.
        sound = parent and not any(map(has_failed, [parent, *self._siblings(parent)]))
        return parent if parent and sound and parent.get("etag") else None

    def within(self, parent: Body) -> Body | None:
        name = self.id.name.lower()
        return next((each for each in self._siblings(parent) if each["name"].lower() == name), None)

    async def send_together(self, parent: Body, members: Sequence[Self]) -> None:
        children = {each["name"].lower(): each for each in self._siblings(parent)}
        children |= {member.id.name.lower(): member._wanted for member in members}
        properties = {**parent["properties"], self._list_name: list(children.values())}
        await Writer(self.session, self.op, self.id.top).send(
            "PUT",
            {**parent, "properties": properties},
            headers=if_match(parent),
            creates=tuple(member.id for member in members if member._creating),
        )

    def to_blame(self, error: CloudsyncError) -> bool:
        if error.status in (401, 403) or _RIGHTS_OR_POLICY.fullmatch(error.code or ""):
            return True  # Everyone is, so all go through their own URLs.
        name, text = self.id.name.lower(), error.message.lower()
        used = [self.id_of(each).key for each in self.spec._uses()]
        mentions = [f"'{name}'", f"{self._list_name.lower()}/{name}", *used]
        return any(re.search(rf"{re.escape(each)}(?![\w-]|\.\w)", text) for each in mentions)

    def _absence_is_final(self) -> bool:
        """It is not for a create, which Azure refuses if the child exists after all."""
        try:
            self.draft(None)
        except InvalidSpec:
            return True
        return self.may_interrupt

    async def _is_listed(self) -> bool:
        wire = self.session.wire
        with suppress(OperationFailed):
            parent = await wire.read(self.op, wire.url_of(self.id.top))
            return bool(parent and self.within(parent))
        return False

    @property
    def _list_name(self) -> str:
        return self.spec._type.rpartition("/")[2]

    def _siblings(self, parent: Body) -> list[Body]:
        return dig(parent, self.spec._path_in_parent()) or []
