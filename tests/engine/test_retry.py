"""The core's retries, seen through the Azure client and the requests that reach the server."""

import asyncio
import json
import pickle
from itertools import pairwise

import pytest

from cloudsync import DeadlineExceeded, OperationFailed
from cloudsync.azure import PublicIP, ResourceGroup
from cloudsync.events import Retrying
from cloudsync.testing import Fault
from tests.support import after, now, of

ADDRESS = PublicIP(group="rg", name="ip", location="centralus")


def refusal(status, code, **headers):
    body = json.dumps({"error": {"code": code, "message": "Not now."}})
    return Fault.reply(status, body, headers={k.replace("_", "-"): v for k, v in headers.items()})


def gaps(requests):
    return [round(later.at - earlier.at, 3) for earlier, later in pairwise(requests)]


@pytest.fixture(autouse=True)
async def fresh_log(arm, group):
    arm.requests.clear()


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"Retry_After": "17"}, 17, 17),
        ({"Retry_After": "120"}, 120, 120),
        ({"retry_after_ms": "2500"}, 2.5, 2.5),
        (
            {
                "Retry_After": "Fri, 25 Dec 2026 12:00:40 GMT",
                "Date": "Fri, 25 Dec 2026 12:00:00 GMT",
            },
            40,
            40,
        ),
        ({"Retry_After": "whenever"}, 0.25, 0.5),
    ],
)
@pytest.mark.parametrize("status", [429, 503])
async def test_retry_after_is_a_floor(arm, azure, group, status, headers, least, most):
    arm.inject(refusal(status, "Later", **headers))
    assert await azure.get(group)
    (gap,) = gaps(arm.requests)
    assert least <= gap <= most


async def test_a_hint_past_the_deadline_fails_now(arm, azure):
    arm.inject(refusal(429, "Throttled", Retry_After="600", x_ms_request_id="r-1"), when=of("PUT"))
    start = now()
    with pytest.raises(
        DeadlineExceeded, match="pause of 10 min, and only 5 min are left"
    ) as caught:
        await azure.ensure(ADDRESS, timeout="5m")
    assert now() == start
    assert (caught.value.code, caught.value.status, caught.value.request_id) == (
        "Throttled",
        429,
        "r-1",
    )
    with pytest.raises(DeadlineExceeded, match="pause of 10 min"):
        await azure.get(ADDRESS, timeout="5m")
    assert len(arm.requests) == 2


async def test_a_throttle_slows_every_caller_and_a_busy_resource_only_its_own(arm, azure, group):
    for code, delay in (("SubscriptionRequestsThrottled", 19), ("RetryableError", 0)):
        arm.inject(refusal(429, code, Retry_After="20"))
        refused = asyncio.create_task(azure.get(ADDRESS))
        start = now() + 1
        await after(1, azure.get(group))
        assert now() - start == pytest.approx(delay)
        await refused


async def test_backoff_is_capped_through_a_long_outage(arm, azure, group, events):
    start = now()
    arm.inject(
        Fault.reply(503, "<html>Down</html>"), when=lambda r: r.at < start + 3600, times=None
    )
    assert await azure.get(group, timeout="2h")
    assert max(gaps(arm.requests)) <= 30
    assert len(arm.requests) < 250
    assert now() - start <= 3630
    attempts = [event.attempt for event in events if isinstance(event, Retrying)]
    assert attempts == list(range(1, len(arm.requests)))


async def test_one_deadline_covers_all_retries(arm, azure, group):
    arm.inject(Fault.drop_before(), times=None)
    start = now()
    with pytest.raises(DeadlineExceeded, match=r"last seen: .*the connection dropped"):
        await azure.get(group, timeout=100)
    assert now() - start == pytest.approx(100)


async def test_the_deadline_ends_a_hung_request(arm, azure, group):
    arm.inject(Fault.hang())
    with pytest.raises(DeadlineExceeded, match="waiting 5 s for the reply to GET"):
        await azure.get(group, timeout=5)


LOST = [
    Fault.drop_after(),
    Fault.cut_off(),
    Fault.hang(acts=True),
    Fault.reply(504, '{"error": {"code": "GatewayTimeout"}}', acts=True),
    Fault.reply(502, "<html>Bad gateway</html>", acts=True),
    Fault.reply(200, "<html>Please log in</html>", acts=True),
]


@pytest.mark.parametrize("fault", LOST)
async def test_a_write_whose_reply_is_lost_is_settled_by_looking(arm, azure, fault):
    arm.inject(fault, when=of("PUT"))
    assert (await azure.ensure(ADDRESS)).created
    assert len(arm.writes) == 1


@pytest.mark.parametrize("fault", [*LOST, Fault.reply(200, "")])
async def test_a_read_whose_reply_is_lost_is_sent_again(arm, azure, group, fault):
    arm.inject(fault)
    assert (await azure.get(group)).name == "rg"


async def test_nothing_beneath_us_resends_a_dropped_put(arm, azure):
    arm.inject(Fault.drop_before(), when=of("PUT"))
    await azure.ensure(ADDRESS)
    assert [request.operation for request in arm.requests[:3]] == ["GET", "PUT", "GET"]
    dropped, resent = arm.writes
    assert resent.at - dropped.at >= 15


async def test_a_write_that_never_shows_is_not_repeated_for_ever(arm, azure):
    arm.inject(Fault.reply(200, '{"name": "rg"}'), when=of("PUT"), times=None)
    with pytest.raises(OperationFailed, match=r"still needed \(tags.a: None -> 'b'\)"):
        await azure.ensure(ResourceGroup(name="rg", tags={"a": "b"}))
    assert len(arm.writes) == 3


async def test_a_fatal_refusal_keeps_the_vendors_facts(arm, azure):
    arm.inject(refusal(409, "ScopeLocked", x_ms_request_id="r-2"), when=of("PUT"))
    with pytest.raises(OperationFailed) as caught:
        await azure.ensure(ADDRESS)
    assert str(caught.value) == (
        "ensure public IP rg/ip: Not now. [ScopeLocked, HTTP 409, request id r-2]"
    )
    assert caught.value.resource_id.endswith("/publicIPAddresses/ip")
    assert len(arm.writes) == 1
    assert vars(pickle.loads(pickle.dumps(caught.value))) == vars(caught.value)
