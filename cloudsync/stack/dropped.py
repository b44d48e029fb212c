"""Finding what a stack once created and no longer has."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cloudsync.engine.client import Client, call_on
from cloudsync.foundation.errors import AlreadyExists, CloudsyncError
from cloudsync.foundation.tasks import all_of
from cloudsync.foundation.text import listing
from cloudsync.specs.base import kind_of
from cloudsync.specs.marks import in_a_block
from cloudsync.specs.results import Result
from cloudsync.stack.graph import Graph, Node
from cloudsync.stack.sightings import Sighting, look_at


@dataclass
class Dropped:
    """What is the stack's, by a mark or a record, and has no spec in it."""

    layers: dict[Node, float] = field(default_factory=dict)
    seen: dict[Node, Sighting] = field(default_factory=dict)
    parts: dict[Node, Node] = field(default_factory=dict)
    """Each with the resource in the code that looks after it. Only a destroy deletes them."""
    unsearched: list[str] = field(default_factory=list)
    """Why there may be more."""

    def add(self, node: Node, seen: Sighting, layer: float) -> None:
        self.layers[node], self.seen[node] = layer, seen
        node.label = with_name(node, seen.result)

    def named_by(self, users: Iterable[Node]) -> set[Node]:
        """Those that these specs still refer to, by an id or a name, and so still need."""
        if not self.seen:
            return set()
        keys = {key for user in users for key in user.names_used()}
        return {
            node
            for node, seen in self.seen.items()
            if node.support.key(node.spec) in keys
            or keys.intersection(node.support.called(node.spec, seen.result.name))
        }

    def unused_by(self, users: Iterable[Node]) -> dict[Node, float]:
        needed = self.named_by(users)
        return {node: layer for node, layer in self.layers.items() if node not in needed}


async def find_dropped(
    graph: Graph,
    clients: Iterable[Client[Any]],
    stack: str,
    present: Mapping[Node, Result],
    unread: Iterable[Node],
    timeout: float,
    *,
    thorough: bool = False,
) -> Dropped:
    """An `unread` spec could stand for any member of its cloud, so that cloud is not searched.

    A `thorough` search first waits for creates that a crashed run may have left under way.
    """
    dropped, members = Dropped(), {}
    in_doubt = {type(node.client): node for node in unread}

    async def search(client: Any) -> None:
        support, cloud = graph.supports[client], type(client).__name__
        if node := in_doubt.get(type(client)):
            dropped.unsearched.append(f"{cloud}: {node.label} could not be read")
            return
        try:
            if thorough and support.creates_show_late:
                await call_on(client, "wait for creates", support.wait_for_late_creates, timeout)
        except CloudsyncError as error:
            dropped.unsearched.append(f"{cloud}: {error}")
        try:
            found = await _members(graph, client, stack, timeout)
        except CloudsyncError as error:
            dropped.unsearched.append(f"{cloud}: {error}")
            return
        ids = {support.id_key(n.spec, r.id) for n, r in present.items() if n.client is client}
        for spec, layer in found:
            declared = support.keys_are_ids and graph.at(support.key(spec))
            home = None if declared else graph.at(support.parent(spec))
            if home and not home.existing and support.looks_after(home.spec, spec):
                dropped.parts[Node(client, support, spec)] = home
            elif not declared and support.id_key(spec, spec.id) not in ids:
                members[support.key(spec)] = Node(client, support, spec), layer

    await all_of(partial(search, client) for client in clients)
    layers = dict(members.values())
    # Two clients may be for one account, and two accounts may both have an id. The name tells.
    declared = {(n.support.id_key(n.spec, r.id), r.name) for n, r in present.items()}
    for node, seen in (await look_at(layers, stack, timeout)).items():
        if isinstance(seen, CloudsyncError):
            dropped.unsearched.append(f"{type(node.client).__name__}: {seen}")
        elif (
            isinstance(seen, Sighting)
            and (node.support.id_key(node.spec, seen.result.id), seen.result.name) not in declared
        ):
            dropped.add(node, seen, layers[node])
    return dropped


async def refuse_lasting(graph: Graph, stack: str, timeout: float) -> None:
    """A temporary block would change what a lasting run made, and then seem to have removed it."""

    async def search(client: Any) -> None:
        support = graph.supports[client]
        if not (every := await _members(graph, client, stack, timeout)):
            return
        of_blocks = await _members(graph, client, in_a_block(stack), timeout)
        leftovers = {support.key(spec) for spec, _ in of_blocks}
        nodes = [Node(client, support, s) for s, _ in every if support.key(s) not in leftovers]
        # A list can still show what has just been deleted.
        seen = await look_at(nodes, stack, timeout)
        names = [
            with_name(node, found.result) if isinstance(found, Sighting) else node.label
            for node, found in seen.items()
            if found
        ]
        if names:
            raise AlreadyExists(
                f"a lasting stack is called {stack}, and has {listing(names)}. Give the temporary "
                "one another name"
            )

    await all_of(partial(search, client) for client in graph.supports)


async def _members(
    graph: Graph, client: Client[Any], stack: str, timeout: float
) -> Sequence[tuple[Any, int]]:
    work = partial(graph.supports[client].members, stack=stack)
    return await call_on(client, f"list what stack {stack.rstrip()} created", work, timeout)


def with_name(node: Node, result: Result) -> str:
    """Its spec has only an id, by which nobody can tell what a prune is about to delete."""
    if node.label.lower().endswith((f" {result.name}".lower(), f"/{result.name}".lower())):
        return node.label
    return f"{kind_of(node.spec).noun} {result.name} ({result.id})"
