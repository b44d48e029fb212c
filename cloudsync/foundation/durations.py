"""Reading the spans of time that users type."""

import re
import reprlib
import sys
from datetime import timedelta

from cloudsync.foundation.errors import InvalidSetting

Duration = float | timedelta | str

_UNITS = {"d": 86_400, "h": 3_600, "min": 60, "ms": 0.001, "m": 60, "s": 1}
_LONGEST = 100
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_PART = re.compile(rf"({_NUMBER}) *({'|'.join(_UNITS)}) *")


def to_seconds(duration: Duration, name: str = "timeout") -> float:
    """Seconds from a number, a `timedelta` or text such as `"1h30m"`."""
    seconds: float | None = None
    if isinstance(duration, timedelta):
        seconds = duration.total_seconds()
    elif isinstance(duration, str) and len(duration) <= _LONGEST:
        seconds = _parse(duration.strip().lower())
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        seconds = min(duration, sys.float_info.max) if isinstance(duration, int) else duration
    if seconds is None or not seconds >= 0:  # Written this way round to catch NaN.
        raise InvalidSetting(
            f"{name} must be seconds, a timedelta or text such as '1h30m', and not negative; "
            f"got {reprlib.repr(duration)}"
        )
    return float(seconds)


def _parse(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART.pattern})+", text):
        return None
    return sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text))
