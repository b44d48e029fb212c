"""The jobs of a destroy. Each checks the mark under the resource's lock, just before it deletes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.engine import write_path
from cloudsync.engine.client import WRITE_TIMEOUT
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import bind
from cloudsync.foundation.errors import CloudsyncError, NotFound, OperationFailed, Reason
from cloudsync.stack.dropped import Dropped
from cloudsync.stack.graph import Graph, Node, in_order
from cloudsync.stack.scheduling import Done, Job
from cloudsync.stack.surveying import Seen, Sighting

_FOUND, _EXISTING = "the stack did not create it", "it is marked as existing"
_UNMARKED = "it cannot carry a mark, and the stack did not create what it is in. Name it in remove="
_DROPPED = "it was dropped from the code. Pass prune=True"
_NEEDED = "something that is marked as existing needs it"


class Teardown:
    def __init__(self, stack: str) -> None:
        self._stack = stack
        self._first: dict[Node, dict[Node, None]] = {}
        """For each node, what must be dealt with before it."""
        self._then: dict[Node, set[Node]] = defaultdict(set)
        self._acts: dict[Node, Any] = {}
        self._jobs: dict[Node, Job] = {}
        self._spared: set[Node] = set()
        self._loose: dict[Node, float] = {}
        """The layers of those to be deleted that are not in the code."""

    def add_declared(
        self, graph: Graph, seen: Mapping[Node, Seen], named: Collection[Node]
    ) -> None:
        """`seen` has those that `to_survey` chose."""
        self._spared = _used_by(graph, [n for n in graph.nodes if n.existing and seen[n]])
        taken_along: dict[Node, Node] = {}
        for node in graph.nodes:
            self._first[node], own = {}, seen.get(node)
            for need in node.needs:
                self._order(node, need)
            parent = graph.at(node.support.parent(node.spec))
            home = seen.get(parent) if parent and parent not in self._spared else None
            if node.existing or node in self._spared:
                self._acts[node] = partial(
                    _leave, own, _EXISTING if node.existing else _NEEDED, foreign=node.existing
                )
            elif node.support.can_be_marked(node.spec) or (isinstance(own, Sighting) and own.ours):
                self._acts[node] = partial(self._delete, node, marked=True)
            elif node in named or (isinstance(home, Sighting) and home.ours):
                self._acts[node] = partial(self._delete, node, marked=False)
                if parent and node not in named and parent.support.cascades(parent.spec):
                    taken_along[node] = parent
            else:
                unread = home if isinstance(home, CloudsyncError) else own
                self._acts[node] = partial(_leave, unread, _UNMARKED)
        for child, parent in taken_along.items():
            self._send_along(child, parent)

    def add_dropped(self, dropped: Dropped, *, prune: bool, staying: Iterable[Node] = ()) -> None:
        """What the specs that are `staying` still refer to is not dropped at all."""
        needed = dropped.named_by(self._spared)
        for node, layer in dropped.unused_by(staying).items():
            self._first[node] = {}
            if prune and node not in needed:
                self._acts[node] = partial(self._delete, node, marked=True)
                self._loose[node] = layer
            else:
                reason = _NEEDED if node in needed else _DROPPED
                self._acts[node] = partial(_say, Done("kept", reason=reason))

    def add_named(self, nodes: Iterable[Node]) -> None:
        """Children that are not in the code. Each goes just before its parent's layer."""
        for node in nodes:
            self._first[node] = {}
            self._acts[node] = partial(self._delete, node, marked=False)
            self._loose[node] = node.support.layer(node.spec) + 0.5

    def jobs(self) -> dict[Node, Job]:
        self._order_by_layer()
        for node in in_order(self._first):
            timeout = WRITE_TIMEOUT if node.delete_timeout is None else node.delete_timeout
            needs = [self._jobs[each] for each in self._first[node]]
            self._jobs[node] = Job(node, "delete", self._acts.get(node), timeout, needs)
        return self._jobs

    def _order_by_layer(self) -> None:
        """No spec says what the loose ones use, so they take their place by their kind's layer."""
        layers = {
            node: self._loose.get(node, node.support.layer(node.spec)) for node in self._first
        }
        levels: dict[tuple[type, float], list[Node]] = defaultdict(list)
        for node, layer in self._loose.items():
            levels[type(node.support), layer].append(node)
        for (cloud, layer), level in levels.items():
            start = self._milestone(level[0])
            for other, its in layers.items():
                if its > layer and type(other.support) is cloud:
                    self._order(other, start)
            for node in level:
                self._order(start, node)
        for (cloud, layer), level in levels.items():
            end, earlier = self._milestone(level[0]), _reach(self._first, level)
            for node in level:
                self._order(node, end)
            for other, its in layers.items():
                if its < layer and type(other.support) is cloud and other not in earlier:
                    self._order(end, other)

    def _milestone(self, beside: Node) -> Node:
        """A node with nothing to do, so that many wait for many without an edge for each pair."""
        node = replace(beside)
        node.label = "the deletes that come before it"
        self._first[node] = {}
        return node

    def _order(self, earlier: Node, later: Node) -> None:
        self._first[later][earlier] = None
        self._then[earlier].add(later)

    def _send_along(self, child: Node, parent: Node) -> None:
        """Let the parent's delete take the child, and so put the child after it.

        That is one write, and if a stranger's use of the parent stops it, the child is spared too.
        """
        if child.ordered_after:
            return  # It may name what is about to go, as a rule names a VM's address.
        users = [each for each in self._first[child] if each is not parent]
        if parent in _reach(self._then, self._then[child] - {parent}):
            return  # As with two vnets that are peered both ways.
        self._first[parent].pop(child, None)
        self._then[child].discard(parent)
        for user in users:
            self._order(user, parent)
        self._order(parent, child)
        self._acts[child] = partial(self._follow, parent)

    async def _follow(self, parent: Node, session: Any, op: Operation) -> Done:
        outcome = self._jobs[parent].outcome
        assert outcome
        if outcome.status == "kept":
            return Done("kept", reason=f"{parent.label} stays")
        return Done(outcome.status)

    async def _delete(self, node: Node, session: Any, op: Operation, *, marked: bool) -> Done:
        options = Options(stack=self._stack, cascade=node.support.cascades(node.spec))
        resource, spared = bind(node.spec, session, op, options), []

        def is_ours(state: Any) -> bool:
            if marked and not resource.bears_our_mark(state):
                spared.append(resource.result(state))
            return not spared

        try:
            deleted = await write_path.delete(session, op, resource, is_ours)
        except NotFound:  # What it lived in has gone.
            return Done("absent")
        except OperationFailed as error:
            if error.reason is Reason.NOT_EMPTY:
                return Done("kept", reason=op.redact(f"it still holds {error.subject}"))
            if error.reason is Reason.IN_USE:
                return Done("kept", reason=op.redact(error.message))
            raise
        if spared:
            return Done("kept", spared[0], _FOUND, foreign=True)
        return Done("deleted" if deleted else "absent")


def to_survey(graph: Graph) -> list[Node]:
    """Those that must be read before the first delete. Each delete reads again, under its lock.

    That second read is enough for one that goes by its own mark, is known by its key, and decides
    no other's fate.
    """
    unmarked = {node for node in graph.nodes if not node.support.can_be_marked(node.spec)}
    parents = {graph.at(node.support.parent(node.spec)) for node in unmarked}
    needed = unmarked | parents | _used_by(graph, [node for node in graph.nodes if node.existing])
    return [node for node in graph.nodes if node in needed or not node.support.keys_are_ids]


def _used_by(graph: Graph, users: Iterable[Node]) -> set[Node]:
    """They themselves, and all that they refer to, directly or not."""
    uses = {node: set(node.uses) for node in graph.nodes}
    return _reach(uses, users)


def _reach(edges: Mapping[Node, Iterable[Node]], starts: Iterable[Node]) -> set[Node]:
    pending = list(found := set(starts))
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


async def _say(done: Done, session: Any, op: Operation) -> Done:
    return done


async def _leave(
    seen: Seen, reason: str, session: Any, op: Operation, foreign: bool = False
) -> Done:
    if isinstance(seen, CloudsyncError):
        raise seen
    return Done("kept", seen.result, reason, foreign) if seen else Done("absent")
