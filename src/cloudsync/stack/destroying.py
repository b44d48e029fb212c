"""The jobs of a destroy. Each checks the mark under the resource's lock, just before it deletes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from cloudsync.core import write_path
from cloudsync.core.client import WRITE_TIMEOUT
from cloudsync.core.errors import NotFound, OperationFailed
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options
from cloudsync.stack.graph import Graph, Node, in_order
from cloudsync.stack.scheduling import Done, Job
from cloudsync.stack.surveying import Sighting, bind

_FOUND, _EXISTING = NOT_OURS = "the stack did not create it", "it is marked as existing"
_UNMARKED = "it cannot carry a mark, and the stack did not create what it is in. Name it in remove="
_DROPPED = "it was dropped from the code. Pass prune=True"


class Teardown:
    """`first[node]` is what must be dealt with before it."""

    def __init__(self, stack: str) -> None:
        self._stack = stack
        self._first: dict[Node, dict[Node, None]] = {}
        self._then: dict[Node, set[Node]] = defaultdict(set)
        self._acts: dict[Node, Any] = {}
        self._jobs: dict[Node, Job] = {}

    def add_declared(
        self, graph: Graph, seen: Mapping[Node, Sighting | None], named: Collection[Node]
    ) -> None:
        riders: dict[Node, Node] = {}
        for node in graph.nodes:
            self._first[node] = {}
            for need in node.needs:
                self._order(node, need)
            parent = graph.at(node.support.parent(node.spec))
            found = parent and not parent.existing and seen[parent]
            if node.existing:
                self._acts[node] = partial(_leave, seen[node], _EXISTING)
            elif node.support.can_be_marked(node.spec):
                self._acts[node] = partial(self._delete, node, marked=True)
            elif node in named or (found and found.ours):
                self._acts[node] = partial(self._delete, node, marked=False)
                if parent and node not in named and parent.support.cascades(parent.spec):
                    riders[node] = parent
            else:
                self._acts[node] = partial(_leave, seen[node], _UNMARKED)
        for child, parent in riders.items():
            self._send_along(child, parent)

    def add_dropped(self, layers: Mapping[Node, int], *, prune: bool) -> None:
        """No spec says what these use, so they take their place by the layer of their kind."""
        declared = {node: node.support.layer(node.spec) for node in self._first}
        for node in layers:
            self._first[node] = {}
            keep = partial(_say, Done("kept", reason=_DROPPED))
            self._acts[node] = partial(self._delete, node, marked=True) if prune else keep
        for node, layer in layers.items() if prune else ():
            for other, its in (*declared.items(), *layers.items()):
                if its > layer and type(other.support) is type(node.support):
                    self._order(other, node)
        for node, layer in layers.items() if prune else ():
            before = _reach(self._first, node)
            for other, its in declared.items():
                if (
                    its < layer
                    and type(other.support) is type(node.support)
                    and other not in before
                ):
                    self._order(node, other)

    def add_named(self, nodes: Iterable[Node]) -> None:
        """Children that are not in the code. They go first."""
        others = list(self._first)
        for node in nodes:
            self._first[node] = {}
            self._acts[node] = partial(self._delete, node, marked=False)
            for other in others:
                self._order(node, other)

    def jobs(self) -> dict[Node, Job]:
        for node in in_order(self._first):
            timeout = WRITE_TIMEOUT if node.delete_timeout is None else node.delete_timeout
            needs = [self._jobs[each] for each in self._first[node]]
            self._jobs[node] = Job(node, "delete", self._acts[node], timeout, needs)
        return self._jobs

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
        others = [each for each in self._then[child] if each is not parent]
        if any(parent in _reach(self._then, each) for each in others):
            return  # As with two vnets that are peered both ways.
        del self._first[parent][child]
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
            if not error._in_use:
                raise
            return Done("kept", reason=error.message.partition(". Delete those first")[0])
        if spared:
            return Done("kept", spared[0], _FOUND)
        return Done("deleted" if deleted else "absent")


def _reach(edges: Mapping[Node, Iterable[Node]], start: Node) -> set[Node]:
    found, pending = {start}, [start]
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


async def _say(done: Done, session: Any, op: Operation) -> Done:
    return done


async def _leave(seen: Sighting | None, reason: str, session: Any, op: Operation) -> Done:
    return Done("kept", seen.result, reason) if seen else Done("absent")
