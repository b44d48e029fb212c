"""What a temporary block does outside what bears its mark, so that it can take that back."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cloudsync.engine import write_path
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options, ResourcePlan
from cloudsync.engine.resource import Resource, bind, plan_for
from cloudsync.engine.stacking import Key
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import AlreadyExists, InvalidSpec, NotFound
from cloudsync.specs.base import Spec, spec_of
from cloudsync.specs.merging import REMOVE, unwrap
from cloudsync.specs.results import Result
from cloudsync.stack.graph import Node
from cloudsync.stack.scheduling import Done, Job


@dataclass
class _Edit:
    """A resource that the block only found, and added to."""

    node: Node
    found: Result
    added: dict[str, Any]
    """What takes back each value that it did not have before, by field, such as `tags.run`."""


@dataclass
class Borrowed:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """The block has the stack's key already, so its runs only wait for each other."""
    _own: set[Key] = field(default_factory=set)
    _children: dict[Key, tuple[Node, Operation]] = field(default_factory=dict)
    _edits: dict[Key, _Edit] = field(default_factory=dict)

    @property
    def children(self) -> dict[Key, Node]:
        """Those that it made inside what is not its own, where they can carry no mark."""
        return {key: node for key, (node, op) in self._children.items() if _may_have_written(op)}

    def note(
        self,
        node: Node,
        op: Operation,
        resource: Resource[Any, Any],
        state: Any,
        plan: ResourcePlan,
    ) -> None:
        """Under the lock and before the write, so that one with no known outcome is covered too."""
        support, key = node.support, node.support.key(node.spec)
        if state is not None and resource.bears_our_mark(state):
            self._own.add(key)
        made = key in self._own or support.parent(node.spec) in self._own
        if made or plan.refusal or op.writes.may_have_created or self._made(key):
            return
        if state is None:
            if not support.can_be_marked(node.spec):
                self._children[key] = node, op
            return
        found = resource.result(state)
        added = dict(self._edits[key].added) if key in self._edits else {}
        for change in plan.changes:
            if child := support.inline_child(node.spec, found, change):
                self._children[support.key(child)] = Node(node.client, support, child), op
            elif change.field in added:
                continue
            elif _without(node.spec, found, absence := _absence_before(change)):
                added |= absence
            else:
                # To put an old value back can fail, or undo the work of a block that overlaps.
                raise AlreadyExists(
                    f"the block did not create it, and could not undo its change to {change.field}."
                    " Make that change outside the block, or add the resource with existing=True"
                )
        if added:
            self._edits[key] = _Edit(node, found, added)

    def jobs_to_restore(self, timeout: float) -> dict[Node, Job]:
        edits = {replace(edit.node): edit for edit in self._edits.values()}
        return {n: Job(n, "restore", partial(_restore, e), timeout, []) for n, e in edits.items()}

    def _made(self, key: Key) -> bool:
        return key in self._children and self._children[key][1].writes.may_have_created


def _may_have_written(op: Operation) -> bool:
    return bool(op.abandoned or op.writes.sent or op.writes.may_have_created)


async def _restore(edit: _Edit, session: Any, op: Operation) -> Done:
    """A field that no longer has the block's value was never written, or is now someone else's."""
    ours = bind(edit.node.spec, session, op, Options(adopt=True))
    try:
        state = await ours.read()
    except NotFound:  # What it lived in has gone.
        state = None
    if state is None:
        return Done("absent")
    moved_on = {change.field for change in (await plan_for(ours, state, Options())).changes}
    added = {name: value for name, value in edit.added.items() if name not in moved_on}
    undoing = _without(edit.node.spec, edit.found, added) or spec_of(edit.found)
    resource = bind(undoing, session, op, Options())
    result = await write_path.ensure(session, op, resource, vet=_refuse_to_create)
    return Done("changed" if result.changes else "unchanged", result)


def _refuse_to_create(state: object, plan: ResourcePlan) -> None:
    if state is None:
        raise NotFound("it was deleted meanwhile")


def _absence_before(change: Change) -> dict[str, Any]:
    """Empty if the change replaces a value."""
    if change.before is None:
        return {change.field: REMOVE}
    return {change.field: change.before} if change.before in ("", (), []) else {}


def _without(spec: Spec, found: Result, added: Mapping[str, Any]) -> Spec | None:
    """The spec that takes these back, unless there are none or one cannot be."""
    update: dict[str, Any] = {}
    for path, absent in added.items():
        name, _, key = path.partition(".")
        if key and not isinstance(unwrap(getattr(spec, name, None))[0], Mapping):
            return None
        update[name] = {**update.get(name, {}), key: absent} if key else absent
    try:
        return spec_of(found).model_copy(update=update) if update else None
    except InvalidSpec:
        return None
