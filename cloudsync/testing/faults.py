"""What a network or a front end can do to one request, whichever cloud is behind it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self


@dataclass(frozen=True)
class Reply:
    """An HTTP reply, and the vendor's error code if it is a refusal."""

    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class Fault:
    """A mishap for `inject()` on any simulator. Build one with the class methods."""

    _acts: Literal["never", "now", "late"]
    _answer: Reply | Literal["drop", "cut off", "hang"]
    _delay: float = 0

    @classmethod
    def drop_before(cls) -> Self:
        """Close the connection without acting on the request."""
        return cls("never", "drop")

    @classmethod
    def drop_after(cls) -> Self:
        """Act on the request, then close the connection without a reply."""
        return cls("now", "drop")

    @classmethod
    def cut_off(cls) -> Self:
        """Act on the request, then close the connection halfway through the reply's body."""
        return cls("now", "cut off")

    @classmethod
    def hang(cls, *, acts: bool = False) -> Self:
        """Keep the connection open and never reply."""
        return cls("now" if acts else "never", "hang")

    @classmethod
    def land_late(cls, seconds: float) -> Self:
        """Close the connection at once, and act on the request `seconds` later."""
        return cls("late", "drop", seconds)

    @classmethod
    def reply(
        cls,
        status: int,
        body: str | bytes = b"",
        *,
        headers: Mapping[str, str] | None = None,
        acts: bool = False,
    ) -> Self:
        """Send this reply in place of the real one, as a proxy or an overloaded server might."""
        content = body.encode() if isinstance(body, str) else body
        error = f"HTTP {status}" if status >= 400 else None
        return cls("now" if acts else "never", Reply(status, content, dict(headers or {}), error))
