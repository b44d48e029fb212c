"""Reading what is there, and whose it is."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cloudsync.core.client import READ_TIMEOUT
from cloudsync.core.errors import NotFound
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, Resource
from cloudsync.core.results import Result
from cloudsync.core.specs import Spec
from cloudsync.stack.graph import Graph, Node

T = TypeVar("T")


class Sighting(NamedTuple):
    result: Result
    ours: bool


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


async def look(node: Node, stack: str, time_left: float) -> Sighting | None:
    async def work(session: Any, op: Operation) -> Sighting | None:
        resource = bind(node.spec, session, op, Options(stack=stack))
        try:
            state = await resource.read()
        except NotFound:  # What it lives in is absent.
            return None
        return (
            None
            if state is None
            else Sighting(resource.result(state), resource.bears_our_mark(state))
        )

    return await node.client._call(f"get {node.label}", work, min(READ_TIMEOUT, time_left))


async def marked(graph: Graph, stack: str, time_left: float) -> dict[Node, int]:
    """All that bears the stack's mark, with its layer."""

    async def of(client: Any) -> dict[Node, int]:
        support, name = graph.supports[client], f"list what stack {stack} created"
        work = partial(support.members, stack=stack)
        members = await client._call(name, work, min(READ_TIMEOUT, time_left))
        return {Node(client, support, spec): layer for spec, layer in members}

    found = await all_of(partial(of, client) for client in graph.supports)
    distinct = {
        node.support.key(node.spec): (node, n) for each in found for node, n in each.items()
    }
    return dict(distinct.values())


def dropped(members: Mapping[Node, int], declared: Mapping[Node, Result]) -> dict[Node, int]:
    """Those members that no spec in the stack stands for."""
    known = {node.support.id_key(node.spec, result.id) for node, result in declared.items()}
    return {
        node: layer
        for node, layer in members.items()
        if node.support.id_key(node.spec, dict(node.spec)["id"]) not in known
    }
