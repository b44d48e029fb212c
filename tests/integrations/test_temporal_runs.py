"""The activities for stacks and fleets, called directly."""

import asyncio

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from cloudsync import Fleet, InvalidSetting, InvalidSpec, Stack
from cloudsync.integrations.temporal import activities, secret
from cloudsync.integrations.temporal.secrets import check_arguments
from cloudsync.opennebula import Disk, Image, VirtualMachine
from cloudsync.testing import Fault
from tests.fleet.sites import opened
from tests.support import of


@pytest.fixture
async def site():
    async with opened("opennebula") as site:
        yield site


@pytest.fixture
async def apply(site):
    def leaks():
        raise KeyError("hunter2"[::-1])

    async with site.process() as client:
        fleets = {
            "pool": lambda image: site.fleet(client, image, size=2),
            "stack": lambda: Stack("s"),
            "hangs": asyncio.Event().wait,
            "leaks": leaks,
        }
        *_, apply_fleet = activities(client, fleets=fleets)
        yield lambda **request: ActivityEnvironment().run(apply_fleet, request)


async def failure_of(attempt):
    with pytest.raises(ApplicationError) as caught:
        await attempt
    assert caught.value.__cause__ is caught.value.__context__ is None
    return caught.value


async def test_a_halt_is_final_and_says_where_things_stand(apply):
    assert len((await apply(name="pool", arguments={"image": "old"}))["created"]) == 2
    error = await failure_of(apply(name="pool", arguments={"image": "bad"}))
    (details,) = error.details
    assert (error.type, error.non_retryable, details["member"]) == ("RolloutHalted", True, "pool-2")
    assert len(details["result"]["members"]) == 3


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({}, '"name"'),
        ({"name": "nope"}, "no 'nope' in activities(fleets=...)"),
        ({"name": "pool", "arguments": {"imgae": "old"}}, "do not fit 'pool'"),
        ({"name": "pool", "arguments": {"image": b"old"}}, "plain JSON"),
        ({"name": "pool", "options": {"replace": True}}, "any of prune, surge"),
        ({"name": "pool", "arguments": {"image": "old"}, "options": {"surge": 0}}, "surge=0"),
        ({"name": "stack"}, "must return a Fleet"),
        ({"name": "hangs", "timeout": 60}, "waiting for the worker's function 'hangs'"),
    ],
)
async def test_a_mistake_is_final_and_changes_nothing(site, apply, request_, cause):
    error = await failure_of(apply(**request_))
    assert (cause in error.message, error.non_retryable, site.machines()) == (True, True, [])


async def test_only_the_type_of_a_functions_error_is_told(apply, caplog):
    error = await failure_of(apply(name="leaks"))
    assert (error.type, error.non_retryable, "in leaks" in caplog.text) == ("KeyError", False, True)
    assert "2retnuh" not in error.message + caplog.text


@pytest.mark.parametrize(
    "arguments", [{"db": {"password": "x"}}, {"urls": ("https://me:x@host",)}, {"a": secret("db")}]
)
def test_arguments_hold_no_secret(arguments):
    with pytest.raises(InvalidSpec, match="look the secret up"):
        check_arguments(arguments, in_history=False)


async def test_a_stack_is_no_function(site):
    with pytest.raises(InvalidSetting, match="stacks must map names to functions"):
        activities(site.server.client(), stacks={"s": Stack("s")})


async def test_a_shared_resource_s_deadline_is_final_too(site):
    def member(slot):
        image = Image(name="base", path="https://images.example/base", datastore="default")
        return VirtualMachine(name=slot.name, cpu=1, memory_mb=128, disks=[Disk(image=image)])

    site.server.inject(Fault.reply(429), when=of("one.image.allocate"), times=None)
    async with site.process() as client:
        fleets = {"pool": lambda: Fleet("pool", client, size=1, member=member)}
        *_, apply_fleet = activities(client, fleets=fleets)
        error = await failure_of(ActivityEnvironment().run(apply_fleet, {"name": "pool"}))
    assert (error.type, error.non_retryable) == ("RolloutHalted", True)
    assert "timed out" in error.message
