"""Request limits, from Microsoft's "request limits and throttling" pages for ARM and Compute."""

import math
from dataclasses import dataclass

from cloudsync.testing.azure.clock import Clock
from cloudsync.testing.azure.model import root_key
from cloudsync.testing.azure.wire import ArmError, Request

# Each is a bucket's size, and the seconds in which an empty one refills.
_ARM = {"read": (250, 10), "write": (200, 20), "delete": (200, 20)}
_NETWORK = {"read": (10_000, 300), "write": (1000, 300)}  # Documented as windows of five minutes.
_EACH_VM = {"read": (36, 180), "write": (12, 180), "delete": (12, 180)}
_VM_POLICIES = {"read": "GetVMResource", "write": "PutVMResource", "delete": "DeleteVMResource"}


@dataclass
class _Bucket:
    tokens: float
    at: float


class Throttle:
    def __init__(self, clock: Clock, subscription_id: str) -> None:
        self._clock = clock
        self._subscription_id = subscription_id
        self._buckets: dict[tuple[str, str], _Bucket] = {}

    def charge(self, request: Request) -> dict[str, str]:
        """Count a request. Return the headers that say what is left, or refuse it."""
        path = request.path.lower()
        sort = {"GET": "read", "HEAD": "read", "DELETE": "delete"}.get(request.method, "write")
        left, wait = self._take(("arm", sort), *_ARM[sort])
        headers = {f"x-ms-ratelimit-remaining-subscription-{sort}s": str(left)}
        code, (limit, period) = "SubscriptionRequestsThrottled", _ARM[sort]
        # The code of a provider's own throttle is a guess.
        if not wait and "/providers/microsoft.network/" in path:
            sort = "read" if sort == "read" else "write"
            code, (limit, period) = "TooManyRequests", _NETWORK[sort]
            _, wait = self._take(("network", sort), limit, period)
        elif not wait and "/providers/microsoft.compute/virtualmachines/" in path:
            code, (limit, period) = "TooManyRequests", _EACH_VM[sort]
            left, wait = self._take((root_key(path), sort), limit, period)
            policy = f"Microsoft.Compute/{_VM_POLICIES[sort]}"
            headers["x-ms-ratelimit-remaining-resource"] = f"{policy};{left}"
        if not wait:
            return headers
        raise ArmError(
            429,
            code,
            f"Number of {sort} requests for subscription '{self._subscription_id}' exceeded the "
            f"limit of '{limit}' for time interval '00:{period // 60:02}:{period % 60:02}'. "
            f"Please try again after '{self._clock.whole_seconds(wait)}' seconds.",
            headers=headers | self._clock.retry_after(wait),
        )

    def _take(self, key: tuple[str, str], size: int, period: int) -> tuple[int, int]:
        """The tokens that are left and, if there was none to take, the seconds until one is."""
        now, scale, rate = self._clock.now(), self._clock.scale, size / period
        bucket = self._buckets.setdefault(key, _Bucket(size, now))
        refill = (now - bucket.at) / scale * rate if scale else size
        # Rounded, so that a client that waits exactly as long as it was told to finds a token.
        bucket.tokens, bucket.at = round(min(size, bucket.tokens + refill), 6), now
        if bucket.tokens < 1:
            return 0, math.ceil((1 - bucket.tokens) / rate)
        bucket.tokens -= 1
        return int(bucket.tokens), 0
