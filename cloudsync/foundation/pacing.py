"""How long to pause between tries and between polls."""

import random
from dataclasses import dataclass, fields

from cloudsync.foundation.errors import InvalidSetting

LATE_LANDING = 15
"""How long we wait for a lost write that has no version check, before the next is sent.

If the first landed after the second, it would undo whatever was written in between.
"""

# Our own generator, so that we neither disturb nor depend on the application's seed.
jitter = random.Random()


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """Pacing, in seconds. There is no limit on attempts: a call's `timeout` is the only bound.

    Each pause after a failure is 50 to 100% of its backoff. A server's `Retry-After`, as seconds, a
    date or milliseconds, is the least that its request waits. If that would outlast the deadline,
    the call fails at once. The gap between polls is a quarter of the time waited so far.

    If the reply to a create was lost, or to another write whose effect does not show at the first
    look, a call without a version check keeps its lock and returns only once 15 s have passed.
    """

    initial_backoff: float = 0.5
    """The longest pause after a first failure. It doubles with each further one."""
    max_backoff: float = 30
    """The cap on that pause. Only a server's `Retry-After` can make a pause longer."""
    min_poll_interval: float = 0.5
    """The gap between looks at work that has just begun."""
    max_poll_interval: float = 15
    """The gap between looks at long work, and so the most by which its end is noticed late."""
    request_timeout: float = 90
    """How long one request may take. Azure itself gives up on a request after 60."""
    first_contact_timeout: float = 10
    """How long to keep trying a server that has never answered this client."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
                raise InvalidSetting(f"{field.name} must be a positive number, got {value!r}")


def backoff(policy: RetryPolicy, failures: int) -> float:
    ceiling = min(policy.max_backoff, policy.initial_backoff * 2.0 ** min(failures - 1, 64))
    return ceiling * jitter.uniform(0.5, 1)


def poll_gap(policy: RetryPolicy, waited: float) -> float:
    """A quarter of the time waited so far: short work is seen soon, long work is cheap to watch."""
    return min(policy.max_poll_interval, max(policy.min_poll_interval, waited / 4))
