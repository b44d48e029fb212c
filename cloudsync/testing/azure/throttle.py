"""Request limits, from Microsoft's "request limits and throttling" pages for ARM and Compute.

A request passes ARM's limit first and then its provider's. The layer that refuses it does not
count it, which is a guess.
"""

import json
import math
from collections.abc import Callable
from functools import partial

from cloudsync.testing.azure.cloud import Cloud
from cloudsync.testing.azure.meters import Bucket, Meter, Window
from cloudsync.testing.azure.model import COMPUTE, root_key
from cloudsync.testing.azure.wire import ArmError, Request, retryable

_REMAINING = "x-ms-ratelimit-remaining"
_ARM = {"read": (250, 25), "write": (200, 10), "delete": (200, 10)}  # Size, and refill a second.
_ALL_PRINCIPALS = 15
_NETWORK = {"read": 10_000, "write": 1000}  # In five minutes.
# What each of Compute's buckets gains a minute, for one VM and for a subscription in one region.
# A bucket holds three times that.
_COMPUTE = {
    "PutVM": (4, 500),
    "UpdateVM": (4, 500),
    "DeleteVM": (4, 500),
    "LowCostGet": (12, 8000),
    "HighCostGet": (0, 300),
    "GetOperation": (15, 5000),
}
# From recorded headers. The other limits on disks are wider than ARM's.
_DISK_WRITES = {"CreateUpdateDisks3Min": (1000, 180), "CreateUpdateDisks30Min": (8000, 1800)}


class Throttle:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._clock = cloud.clock
        self._meters: dict[tuple[str, str], Meter] = {}

    def charge(self, request: Request, headers: dict[str, str]) -> None:
        """Count a request or refuse it. Either way, add to `headers` what is left."""
        if not self._clock.scale:
            return
        now = self._clock.now() / self._clock.scale
        sort = {"GET": "read", "HEAD": "read", "DELETE": "delete"}.get(request.method, "write")
        self._charge_arm(sort, now, headers)
        provider, *parts = request.path.lower().rpartition("/providers/")[2].split("/")
        if provider == "microsoft.network":
            self._charge_network("read" if sort == "read" else "write", now)
        elif provider == "microsoft.compute" and (meters := self._compute_meters(request, parts)):
            self._charge_compute(meters, now, headers)

    def _meter(self, name: str, scope: str, make: Callable[[], Meter]) -> Meter:
        if (name, scope) not in self._meters:
            self._meters[name, scope] = make()
        return self._meters[name, scope]

    def _charge_arm(self, sort: str, now: float, headers: dict[str, str]) -> None:
        size, rate = _ARM[sort]
        own = self._meter(sort, "principal", partial(Bucket, size, 1, 1 / rate))
        wide = partial(Bucket, size * _ALL_PRINCIPALS, _ALL_PRINCIPALS, 1 / rate)
        meters = {f"{sort}s": own, f"global-{sort}s": self._meter(sort, "all", wide)}
        refusing = _take(meters, now)
        for name, meter in meters.items():
            headers[f"{_REMAINING}-subscription-{name}"] = str(meter.left(now))
        if refusing:
            wait = math.ceil(own.wait(now))
            raise ArmError(
                429,
                "SubscriptionRequestsThrottled",
                f"Number of {sort} requests for subscription '{self._cloud.subscription_id}' "
                f"exceeded the limit of '{size}' for time interval '00:00:{size // rate}'. "
                f"Please try again after '{self._clock.whole_seconds(wait)}' seconds.",
                headers=self._clock.retry_after(wait),
            )

    def _charge_network(self, sort: str, now: float) -> None:
        """No header tells how much of this limit is left."""
        window = self._meter(sort, "network", partial(Window, _NETWORK[sort], 300))
        if _take({sort: window}, now):
            wait = math.ceil(window.wait(now))
            raise retryable(
                "RetryableErrorDueToTooManyCalls",
                f"Subscription {self._cloud.subscription_id} was used to perform too many calls "
                "within last 5 minutes. The number of calls exceeds Microsoft.Network throttling "
                f"limit. The call can be retried in {self._clock.whole_seconds(wait)} seconds.",
                self._clock.retry_after(wait),
            )

    def _compute_meters(self, request: Request, parts: list[str]) -> dict[str, Meter]:
        subject = root_key(request.path)
        if record := self._cloud.records.get(subject):
            region = record.location
        else:
            body = request.content if isinstance(request.content, dict) else {}
            region = str(body.get("location", "")).replace(" ", "").lower()
        match request.method, parts:
            case "GET", ["locations", region, "operations", subject]:
                policy = "GetOperation"  # Recorded headers show a bucket for each operation.
            case "GET", ["virtualmachines"]:
                policy = "HighCostGet"
            case _ if not region:
                return {}  # ARM answers for what does not exist.
            case "PUT" | "PATCH", ["disks", _]:
                return {
                    name: self._meter(name, region, partial(Window, *limit))
                    for name, limit in _DISK_WRITES.items()
                }
            case "PUT", ["virtualmachines", _]:
                policy = "PutVM"
            case ("DELETE", ["virtualmachines", _]) | (
                "POST",
                ["virtualmachines", _, "deallocate"],
            ):
                policy = "DeleteVM"
            case method, ["virtualmachines", *_]:
                policy = "LowCostGet" if method in ("GET", "HEAD") else "UpdateVM"
            case _:
                return {}
        each, together = _COMPUTE[policy]
        levels = [("SubscriptionMaximum", region, together), ("Resource", subject, each)]
        return {
            policy + level: self._meter(policy + level, scope, partial(Bucket, 3 * gain, gain, 60))
            for level, scope, gain in levels
            if gain
        }

    def _charge_compute(
        self, meters: dict[str, Meter], now: float, headers: dict[str, str]
    ) -> None:
        refusing = _take(meters, now)
        headers[f"{_REMAINING}-resource"] = ",".join(
            f"{COMPUTE}/{name};{meter.left(now)}" for name, meter in meters.items()
        )
        if refusing:
            meter = meters[refusing]
            facts = {"operationGroup": refusing, "allowedRequestCount": meter.size}
            raise ArmError(
                429,
                "OperationNotAllowed",
                "The server rejected the request because too many requests have been received for "
                "this subscription.",
                [{"code": "TooManyRequests", "target": refusing, "message": json.dumps(facts)}],
                headers=self._clock.retry_after(math.ceil(meter.wait(now))),
            )


def _take(meters: dict[str, Meter], now: float) -> str | None:
    """Count a request on every meter, or name the spent one that is the last to recover."""
    if spent := [name for name, meter in meters.items() if not meter.left(now)]:
        return max(spent, key=lambda name: meters[name].wait(now))
    for meter in meters.values():
        meter.take(now)
    return None
