"""The jobs of an apply."""

from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.engine import read_path, write_path
from cloudsync.engine.client import WRITE_TIMEOUT
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options, ResourcePlan
from cloudsync.engine.resource import bears_mark_of, bind
from cloudsync.foundation.errors import AlreadyExists, NotFound
from cloudsync.specs.marks import in_a_block
from cloudsync.specs.results import Result
from cloudsync.stack.borrowing import Borrowed
from cloudsync.stack.graph import Graph, Node
from cloudsync.stack.scheduling import Done, Job


def jobs_to_apply(graph: Graph, options: Options, borrowed: Borrowed | None) -> dict[Node, Job]:
    jobs: dict[Node, Job] = {}

    async def ensure(node: Node, session: Any, op: Operation) -> Done:
        allowed = replace(options, adopt=node.adopt)
        spec = op.call_back(node.completed, lambda source: result_of(jobs[source]), node.values)
        resource = bind(spec, session, op, allowed)

        def vet(state: Any, plan: ResourcePlan) -> None:
            if borrowed:
                borrowed.note(replace(node, spec=spec), op, resource, state, plan)
            else:
                refuse_leftover(spec, session, op, allowed, state)

        result = await write_path.ensure(session, op, resource, allowed, vet)
        if result.created:
            return Done("created", result)
        return Done("changed" if result.changes else "unchanged", result)

    for node in graph.nodes:
        verb, act = ("get", _read) if node.existing else ("ensure", ensure)
        timeout = WRITE_TIMEOUT if node.create_timeout is None else node.create_timeout
        jobs[node] = Job(node, verb, partial(act, node), timeout, [jobs[n] for n in node.needs])
    return jobs


def refuse_leftover(spec: Any, session: Any, op: Operation, options: Options, state: Any) -> None:
    """A lasting run must not build on what the next temporary block of its name would delete."""
    in_block = replace(options, stack=in_a_block(str(options.stack)))
    if state is not None and bears_mark_of(spec, session, op, in_block, state):
        raise AlreadyExists(
            "a temporary block of this stack's name left it behind. Run destroy(prune=True) first"
        )


def result_of(job: Job) -> Result:
    assert job.outcome
    assert job.outcome.result
    return job.outcome.result


async def _read(node: Node, session: Any, op: Operation) -> Done:
    if result := await read_path.get(session, op, bind(node.spec, session, op, Options())):
        return Done("unchanged", result)
    raise NotFound("it is marked as existing, but does not exist")
