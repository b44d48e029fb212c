"""What a cloud's classifier says about a failed request."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import TypeVar

from cloudsync.foundation.errors import AuthenticationFailed, CloudsyncError

A = TypeVar("A")
T = TypeVar("T")


class Verdict(Enum):
    RETRY = auto()
    """The server did not act. Try again after a pause."""
    THROTTLED = auto()
    """As `RETRY`, but every caller on this client pauses."""
    BUSY = auto()
    """Other work is in the way. Watch the blocker if one was named."""
    CONFLICT = auto()
    """Our read is out of date. Read again."""
    LOG_IN = auto()
    """The session or token is spent. The next request gets a new one."""
    UNKNOWN = auto()
    """The server may have acted. A read is sent again; a write is settled by looking."""
    ABSENT = auto()
    """The target does not exist."""
    FATAL = auto()


@dataclass(eq=False)
class Failure(Exception):
    """Raised by one attempt and caught by the core. Callers only ever see its `error`."""

    verdict: Verdict
    error: CloudsyncError
    blocker: str | None = None
    """The cloud's id for the operation or resource that is in the way."""
    patience: float | None = None
    """For how many seconds this failure may recur before it is final."""
    retry_after: float | None = None
    over: bool = False
    """Whatever came of the write, the cloud has finished with it, so it cannot land late."""
    step_aside: bool = False
    """Our locks do not cover what is in the way, so wait for it without them."""

    @property
    def is_bad_login(self) -> bool:
        return self.verdict is Verdict.FATAL and isinstance(self.error, AuthenticationFailed)


def unless_absent(decode: Callable[[A], T], reply: A) -> T | None:
    """To a read, "it does not exist" is an answer like any other."""
    try:
        return decode(reply)
    except Failure as failure:
        if failure.verdict is Verdict.ABSENT:
            return None
        raise


_NUMBER = re.compile(r"[0-9]{1,12}(\.[0-9]+)?")


def retry_after(headers: Mapping[str, str]) -> float | None:
    """Seconds from the first well-formed hint in `headers`, which must ignore case."""
    hint = headers.get("Retry-After", "").strip()
    if _NUMBER.fullmatch(hint):
        return float(hint)
    if hint and (moment := _date(hint)):
        # Against the server's own clock where possible, because ours may be off.
        sent = _date(headers.get("Date", "")) or datetime.now(UTC)
        return max(0.0, (moment - sent).total_seconds())
    for name in ("retry-after-ms", "x-ms-retry-after-ms"):
        if _NUMBER.fullmatch(hint := headers.get(name, "").strip()):
            return float(hint) / 1000
    return None


def _date(text: str) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
