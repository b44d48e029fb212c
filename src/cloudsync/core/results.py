"""What `ensure` and `get` return."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, PrivateAttr


@dataclass(frozen=True)
class Change:
    """One field that `ensure` changed. `None` stands for absent, and secrets are masked."""

    field: str
    before: Any
    after: Any

    def __str__(self) -> str:
        return f"{self.field}: {self.before!r} -> {self.after!r}"


class _Raw:
    """Builds the vendor's object when first asked, and stays out of comparisons and pickles."""

    def __init__(self, build: Callable[[], Any] | None = None) -> None:
        self._build = build

    @cached_property
    def value(self) -> Any:
        return self._build() if self._build else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Raw)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()


class Result(BaseModel):
    """A resource as it was last seen. Any result can stand as a reference in a spec."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: Any
    name: str
    created: bool = False
    """Whether this call made the resource."""
    changes: tuple[Change, ...] = ()
    """What this call wrote. Empty if everything was already as asked."""

    _raw: _Raw = PrivateAttr(default_factory=_Raw)

    def __hash__(self) -> int:
        return hash((type(self), self.id))

    @property
    def raw(self) -> Any:
        """The vendor's own object. It can hold secrets, and is `None` after serialisation."""
        return self._raw.value

    def _with_raw(self, build: Callable[[], Any]) -> Self:
        self._raw = _Raw(build)
        return self
