"""The jobs of an apply."""

from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.core import read_path, write_path
from cloudsync.core.client import WRITE_TIMEOUT
from cloudsync.core.errors import NotFound
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options, bind
from cloudsync.core.results import Result
from cloudsync.stack.graph import Graph, Node
from cloudsync.stack.scheduling import Done, Job


def jobs_to_apply(graph: Graph, options: Options) -> dict[Node, Job]:
    jobs: dict[Node, Job] = {}

    async def ensure(node: Node, session: Any, op: Operation) -> Done:
        allowed = replace(options, adopt=node.adopt)
        spec = op.call_back(node.completed, lambda source: result_of(jobs[source]), node.values)
        resource = bind(spec, session, op, allowed)
        result = await write_path.ensure(session, op, resource, allowed)
        if result.created:
            return Done("created", result)
        return Done("changed" if result.changes else "unchanged", result)

    for node in graph.nodes:
        verb, act = ("get", _read) if node.existing else ("ensure", ensure)
        timeout = WRITE_TIMEOUT if node.create_timeout is None else node.create_timeout
        jobs[node] = Job(node, verb, partial(act, node), timeout, [jobs[n] for n in node.needs])
    return jobs


def result_of(job: Job) -> Result:
    assert job.outcome
    assert job.outcome.result
    return job.outcome.result


async def _read(node: Node, session: Any, op: Operation) -> Done:
    if result := await read_path.get(session, op, bind(node.spec, session, op, Options())):
        return Done("unchanged", result)
    raise NotFound("it is marked as existing, but does not exist")
