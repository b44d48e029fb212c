"""What a temporary block does outside what bears its mark, so that it can take that back."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from cloudsync.engine import write_path
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import bind, plan_for
from cloudsync.engine.stacking import Key
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import AlreadyExists, InvalidSpec, NotFound
from cloudsync.specs.base import Spec, spec_of
from cloudsync.specs.merging import REMOVE, Exactly, unwrap
from cloudsync.specs.results import Result
from cloudsync.stack.graph import Node
from cloudsync.stack.scheduling import Done, Job


@dataclass
class _Edit:
    """A resource that the block only found, and changed."""

    node: Node
    found: Result
    changes: dict[str, Change] = field(default_factory=dict)
    """By field, each with the value from before the block."""


@dataclass
class Borrowed:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    """The block has the stack's key already, so its runs only wait for each other."""
    children: dict[Key, Node] = field(default_factory=dict)
    """Those that it made inside what is not its own, where they can carry no mark."""
    _own: set[Key] = field(default_factory=set)
    _edits: dict[Key, _Edit] = field(default_factory=dict)

    async def note(self, node: Node, session: Any, op: Operation, options: Options) -> None:
        """Before the `ensure`, so that a write whose outcome is never heard of is covered too."""
        support, key = node.support, node.support.key(node.spec)
        if key in self._own or support.parent(node.spec) in self._own:
            return
        resource = bind(node.spec, session, op, options)
        state = await resource.read()
        if state is None or resource.bears_our_mark(state):
            self._own.add(key)
            if state is None and not support.can_be_marked(node.spec):
                self.children[key] = node
            return
        found, edits = resource.result(state), []
        for change in (await plan_for(resource, state, options)).changes:
            if child := support.inline_child(node.spec, found, change):
                self.children[support.key(child)] = Node(node.client, support, child)
            elif not change.needs:  # The ensure refuses those in its own words.
                _undoing(node.spec, found, [change])
                edits.append(change)
        for change in edits:
            self._edits.setdefault(key, _Edit(node, found)).changes.setdefault(change.field, change)

    def jobs_to_restore(self, timeout: float) -> dict[Node, Job]:
        edits = {replace(edit.node): edit for edit in self._edits.values()}
        return {n: Job(n, "restore", partial(_restore, e), timeout, []) for n, e in edits.items()}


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
    changes = [change for change in edit.changes.values() if change.field not in moved_on]
    resource = bind(_undoing(edit.node.spec, edit.found, changes), session, op, Options())
    result = await write_path.ensure(session, op, resource, vet=_refuse_to_create)
    return Done("changed" if result.changes else "unchanged", result)


def _refuse_to_create(state: object) -> None:
    if state is None:
        raise NotFound("it was deleted meanwhile")


def _undoing(spec: Spec, found: Result, changes: Sequence[Change]) -> Spec:
    """The spec that puts back what these changes replace."""
    undone = spec_of(found)
    for change in changes:
        name, _, key = change.field.partition(".")
        given = unwrap(getattr(spec, name, None))[0]
        value = REMOVE if change.before is None else change.before
        if key and isinstance(given, Mapping):
            restored = _with(undone, name, {**(getattr(undone, name) or {}), key: value})
        elif key or given is None or _with(undone, name, Exactly(())):
            restored = None  # A list that merges would keep what the block adds to it.
        else:
            restored = _with(undone, name, value)
        if restored is None:
            raise AlreadyExists(
                f"the block did not create it, and could not undo its change to {change.field}. "
                "Make that change outside the block, or add the resource with existing=True"
            )
        undone = restored
    return undone


def _with(spec: Spec, name: str, value: object) -> Spec | None:
    """`None` if the field does not take the value, as when that is the mask of a secret."""
    try:
        return spec.model_copy(update={name: value})
    except InvalidSpec:
        return None
