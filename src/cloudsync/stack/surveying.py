"""Reading what is there, and whose it is."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cloudsync.core.errors import CloudsyncError, InvalidSpec, NotFound
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, Resource
from cloudsync.core.results import Result
from cloudsync.core.specs import Spec
from cloudsync.stack.graph import Graph, Node

T = TypeVar("T")


class Sighting(NamedTuple):
    result: Result
    ours: bool


Seen = Sighting | CloudsyncError | None
"""The resource, why it could not be read, or `None` if it is absent."""


@dataclass
class Dropped:
    """What bears the stack's mark and has no spec in it."""

    layers: dict[Node, int] = field(default_factory=dict)
    names: dict[Node, str] = field(default_factory=dict)
    unsearched: list[str] = field(default_factory=list)
    """Why there may be more."""

    def named_by(self, users: Iterable[Node]) -> set[Node]:
        """Those that these specs still refer to, by an id or a name, and so still need."""
        keys = {key for user in users for key in user.names_used()}
        return {
            node
            for node, name in self.names.items()
            if keys & {node.support.key(node.spec), *node.support.called(node.spec, name)}
        }

    def unused_by(self, users: Iterable[Node]) -> dict[Node, int]:
        needed = self.named_by(users)
        return {node: layer for node, layer in self.layers.items() if node not in needed}


def bind(spec: Spec, session: Any, op: Operation, options: Options) -> Resource[Any, Result]:
    op.secrets += spec._secrets()
    resource: Resource[Any, Result] = spec._bind(session, op, options)  # type: ignore[attr-defined]
    return resource


async def all_of(calls: Iterable[Callable[[], Awaitable[T]]]) -> list[T]:
    """Like `gather`, but the first error ends the others, and is raised as it is."""

    async def run(call: Callable[[], Awaitable[T]]) -> T:
        return await call()

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(call), name="cloudsync: stack") for call in calls]
    except ExceptionGroup as errors:
        first = errors.exceptions[0]
    else:
        return [task.result() for task in tasks]
    raise first


async def look_at(nodes: Iterable[Node], stack: str, timeout: float) -> dict[Node, Seen]:
    async def read(node: Node, session: Any, op: Operation) -> Sighting | None:
        resource = bind(node.spec, session, op, Options(stack=stack))
        if (state := await resource.read()) is None:
            return None
        return Sighting(resource.result(state), resource.bears_our_mark(state))

    async def look(node: Node) -> tuple[Node, Seen]:
        try:
            return node, await node.client._call(f"get {node.label}", partial(read, node), timeout)
        except NotFound:  # What it lives in is absent.
            return node, None
        except CloudsyncError as error:
            return node, error

    return dict(await all_of(partial(look, node) for node in nodes))


def refuse_twins(present: Mapping[Node, Result]) -> None:
    """Only the cloud can tell that an id and a name are one resource."""
    first: dict[object, Node] = {}
    for node, result in present.items():
        if node.support.can_be_marked(node.spec):
            key = node.support.account, node.support.id_key(node.spec, result.id)
            if (other := first.setdefault(key, node)) is not node:
                raise InvalidSpec(
                    f"{other.label} and {node.label} are one resource: identify it in one way"
                )


async def find_dropped(
    graph: Graph, stack: str, present: Mapping[Node, Result], unread: Iterable[Node], timeout: float
) -> Dropped:
    """An `unread` spec could stand for any member of its cloud, so that cloud is not searched."""
    dropped, members = Dropped(), {}
    in_doubt = {type(node.client): node for node in unread}

    async def search(client: Any) -> None:
        support, cloud = graph.supports[client], type(client).__name__
        if node := in_doubt.get(type(client)):
            dropped.unsearched.append(f"{cloud}: {node.label} could not be read")
            return
        try:
            work = partial(support.members, stack=stack)
            found = await client._call(f"list what stack {stack} created", work, timeout)
        except CloudsyncError as error:
            dropped.unsearched.append(f"{cloud}: {error}")
            return
        ids = {support.id_key(n.spec, r.id) for n, r in present.items() if n.client is client}
        for spec, layer in found:
            if support.id_key(spec, spec.id) not in ids:
                members[support.key(spec)] = Node(client, support, spec), layer

    await all_of(partial(search, client) for client in graph.supports)
    layers = dict(members.values())
    # Two clients may be for one account, and two accounts may both have an id. The name tells.
    declared = {(n.support.id_key(n.spec, r.id), r.name) for n, r in present.items()}
    for node, seen in (await look_at(layers, stack, timeout)).items():
        if isinstance(seen, CloudsyncError):
            dropped.unsearched.append(f"{type(node.client).__name__}: {seen}")
        elif (
            seen
            and (node.support.id_key(node.spec, seen.result.id), seen.result.name) not in declared
        ):
            dropped.layers[node], dropped.names[node] = layers[node], seen.result.name
    return dropped
