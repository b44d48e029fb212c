"""ARM's, Network's and Compute's request limits."""

import asyncio

import pytest

from tests.testing.azure.arm import resource, with_network

TABLE, VM = "routeTables/t", "virtualMachines/vm"
LEFT = "x-ms-ratelimit-remaining"


async def test_reads_are_throttled_after_250_and_refill_at_25_a_second(arm):
    await asyncio.sleep(10)
    answers = [await arm.get(arm.group) for _ in range(251)]
    assert [answer.status for answer in answers] == [200] * 250 + [429]
    assert answers[0].headers[f"{LEFT}-subscription-reads"] == "249"
    assert answers[0].headers[f"{LEFT}-subscription-global-reads"] == "3749"
    assert answers[-1].code == "SubscriptionRequestsThrottled"
    assert answers[-1].headers[f"{LEFT}-subscription-reads"] == "0"
    assert (await arm.put(TABLE, resource())).status == 201
    await asyncio.sleep(int(answers[-1].headers["Retry-After"]))
    assert [(await arm.get(arm.group)).status for _ in range(26)] == [200] * 25 + [429]


async def test_network_takes_1000_writes_and_deletes_in_any_five_minutes(arm):
    await asyncio.sleep(300)
    for _ in range(5):
        assert {(await arm.delete(TABLE)).status for _ in range(200)} == {204}
        await asyncio.sleep(20)
    refused = await arm.put(TABLE, resource())
    assert (refused.status, refused.code) == (429, "RetryableError")
    assert refused.detail["code"] == "RetryableErrorDueToTooManyCalls"
    assert refused.headers["Retry-After"] == "200"
    assert refused.headers[f"{LEFT}-subscription-writes"] == "199"
    assert (await arm.get(TABLE)).status == 404

    await asyncio.sleep(199)
    assert (await arm.put(TABLE, resource())).status == 429
    await asyncio.sleep(1)
    assert {(await arm.delete(TABLE)).status for _ in range(200)} == {204}
    assert (await arm.put(TABLE, resource())).headers["Retry-After"] == "20"


async def test_a_machines_bucket_follows_the_example_in_microsofts_docs(arm):
    await arm.add_machine()
    await arm.add_machine("other")
    throttled = []
    for requests in (8, 0, 13, 5):
        await asyncio.sleep(60)
        answers = [await arm.send("POST", f"{VM}/start") for _ in range(requests)]
        throttled.append(sum(answer.status == 429 for answer in answers))
    assert throttled == [0, 0, 1, 1]
    refused = answers[-1]
    assert (refused.code, refused.detail["code"]) == ("OperationNotAllowed", "TooManyRequests")
    assert (refused.detail["target"], refused.headers["Retry-After"]) == ("UpdateVMResource", "60")
    assert (await arm.send("POST", "virtualMachines/other/start")).status == 202
    assert (await arm.send("POST", f"{VM}/deallocate")).status == 202


@pytest.mark.parametrize(
    ("method", "path", "left"),
    [
        (
            "GET",
            f"{VM}/instanceView",
            ["LowCostGetSubscriptionMaximum;23999", "LowCostGetResource;35"],
        ),
        ("GET", "virtualMachines", ["HighCostGetSubscriptionMaximum;899"]),
        ("PATCH", VM, ["UpdateVMSubscriptionMaximum;1499", "UpdateVMResource;11"]),
        ("POST", f"{VM}/deallocate", ["DeleteVMSubscriptionMaximum;1499", "DeleteVMResource;11"]),
        ("DELETE", VM, ["DeleteVMSubscriptionMaximum;1499", "DeleteVMResource;11"]),
        ("PUT", "disks/d", ["CreateUpdateDisks3Min;999", "CreateUpdateDisks30Min;7999"]),
    ],
)
async def test_compute_says_what_is_left_of_each_policy(arm, method, path, left):
    await arm.add_machine()
    await asyncio.sleep(60)
    header = (await arm.send(method, path, resource())).headers[f"{LEFT}-resource"]
    assert header.split(",") == [f"Microsoft.Compute/{entry}" for entry in left]


async def test_the_subscriptions_bucket_refuses_too(arm):
    for _ in range(4):
        await asyncio.sleep(10)
        assert {(await arm.get("virtualMachines")).status for _ in range(225)} == {200}
    assert (await arm.get("virtualMachines")).detail["target"] == "HighCostGetSubscriptionMaximum"


async def test_time_scale_speeds_the_throttles_refill():
    async with with_network(time_scale=0.01) as arm:
        answers = [await arm.get(arm.group) for _ in range(251)]
        assert answers[-1].status == 429
        assert "Retry-After" not in answers[-1].headers
        await asyncio.sleep(0.1)
        assert (await arm.get(arm.group)).headers[f"{LEFT}-subscription-reads"] == "249"
