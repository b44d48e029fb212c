"""From Python 3.12, a program can have each task begin inside `create_task`."""

import asyncio
import sys

import pytest

from cloudsync.events import Started
from tests.stack.three_clouds import build


@pytest.mark.skipif(sys.version_info < (3, 12), reason="there are no eager tasks")
async def test_a_stack_on_every_cloud_comes_and_goes(arm, azure, vsphere, nebula, events):
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    stack = build(azure, vsphere, nebula)
    await stack.apply(timeout="1h")
    assert not await stack.plan()
    await stack.destroy(timeout="1h")
    assert arm.resources() == []
    first_of_each_call = {event.operation_id: event for event in reversed(events)}.values()
    applying = [each for each in first_of_each_call if each.operation.startswith("ensure")]
    assert {type(each) for each in applying} == {Started}
