"""The simulated cloud's time: the loop's clock, stretched by `time_scale`."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(2026, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Clock:
    scale: float
    later: Callable[[float, Callable[[], object]], None]

    def now(self) -> float:
        return asyncio.get_running_loop().time()

    def timestamp(self) -> str:
        return (_EPOCH + timedelta(seconds=self.now())).isoformat()

    def whole_seconds(self, seconds: int) -> int:
        return int(seconds * self.scale)

    def retry_after(self, seconds: int) -> dict[str, str]:
        scaled = self.whole_seconds(seconds)
        return {"Retry-After": str(scaled)} if scaled else {}
