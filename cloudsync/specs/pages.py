"""What a kind gives `list`: its filters, and its members page by page."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Generic, TypeVar

from cloudsync.specs.base import Part
from cloudsync.specs.fields import Name
from cloudsync.specs.results import Result

R_co = TypeVar("R_co", bound=Result, covariant=True)


@dataclass(frozen=True)
class Page(Generic[R_co]):
    members: Sequence[R_co]
    """It can be empty and still have a successor."""
    cursor: Any = None
    """What the kind needs to read the next page, or `None` after the last."""


class NameFilter(Part):
    name: Name | None = None
    """A shell-style pattern."""

    def admits(self, name: str, *, any_case: bool = False) -> bool:
        if self.name is None:
            return True
        if any_case:
            return fnmatchcase(name.lower(), self.name.lower())
        return fnmatchcase(name, self.name)
