"""Histories that the first release wrote, in `histories/`, still replay."""

import uuid
from pathlib import Path

import pytest
from temporalio.client import WorkflowFailureError, WorkflowHistory
from temporalio.worker import Replayer

from cloudsync.testing import OpenNebulaSimulator
from integration.temporal.worker import worker
from integration.temporal.workflows import WithContext

pytestmark = pytest.mark.real_time

HISTORIES = Path(__file__).parent / "histories"


async def replay(history):
    return await Replayer(workflows=[WithContext], debug_mode=True).replay_workflow(history)


@pytest.mark.parametrize("name", ["accepted", "refused"])
async def test_its_verdict_on_a_secret_stands(name):
    """It accepted a URL with a login and an `Expand` script, and refused a plain password."""
    text = (HISTORIES / f"{name}.json").read_text()
    assert (await replay(WorkflowHistory.from_json(name, text))).replay_failure is None


async def test_a_new_run_is_refused_what_it_accepted_and_replays_too(temporal):
    queue, context = str(uuid.uuid4()), {"DATABASE_URL": "postgres://app:hunter2@db/app"}
    async with OpenNebulaSimulator() as oned, oned.client() as nebula:
        async with worker(temporal, queue, nebula):
            handle = await temporal.start_workflow(
                WithContext.run, args=(context, False), id=queue, task_queue=queue
            )
            with pytest.raises(WorkflowFailureError) as caught:
                await handle.result()
        assert oned.writes == []
    assert "context.DATABASE_URL: this value would be stored" in caught.value.cause.message
    assert (await replay(await handle.fetch_history())).replay_failure is None
