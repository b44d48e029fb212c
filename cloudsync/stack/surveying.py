"""Reading what is there, and whose it is."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cloudsync.engine.client import call_on
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import bind
from cloudsync.foundation.errors import CloudsyncError, InvalidSpec, NotFound
from cloudsync.specs.results import Result
from cloudsync.stack.graph import Node

T = TypeVar("T")


class Sighting(NamedTuple):
    result: Result
    ours: bool


Seen = Sighting | CloudsyncError | None
"""The resource, why it could not be read, or `None` if it is absent."""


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
            return node, await call_on(
                node.client, f"get {node.label}", partial(read, node), timeout
            )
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
