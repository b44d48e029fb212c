"""What a run of a fleet did."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.text import listing, printable
from cloudsync.specs.results import Result

R = TypeVar("R", bound=Result)


@dataclass(frozen=True, kw_only=True)
class FleetResult(Generic[R]):
    """The fleet as a run left it. Members are named as their VMs are."""

    name: str
    """The fleet's."""
    members: tuple[R, ...] = field(repr=False)
    """Their VMs, by index."""
    spread: Mapping[Any, int]
    """How many members each zone has."""
    full: tuple[Any, ...] = ()
    """The zones that had no room for another."""
    created: tuple[str, ...] = ()
    """The members that it made, in order."""
    changed: tuple[str, ...] = ()
    """Those that it changed in place, or started."""
    deleted: tuple[str, ...] = ()
    """Those that it deleted. A name can come back, for a later member."""
    kept: tuple[str, ...] = ()
    """Each resource that should have gone and had to stay, with the reason."""
    shared: tuple[str, ...] = ()
    """What it did to shared resources, such as `image web-2: created`."""

    @property
    def uneven(self) -> bool:
        """Whether two zones differ by more than one member."""
        return max(self.spread.values(), default=0) - min(self.spread.values(), default=0) > 1

    def __str__(self) -> str:
        done = {"created": self.created, "changed": self.changed, "deleted": self.deleted}
        counts = [f"{len(names)} {verb}" for verb, names in done.items() if names]
        lines = [f"fleet {self.name}: {', '.join([f'{len(self.members)} members', *counts])}"]
        if self.uneven:
            spread = ", ".join(f"{count} in {zone}" for zone, count in self.spread.items())
            why = f", since there was no room in {listing(list(map(str, self.full)))}"
            lines.append(f"the spread is uneven{why if self.full else ''}: {spread}")
        return "\n  ".join(map(printable, (*lines, *self.shared, *self.kept)))


class RolloutHalted(CloudsyncError):
    """A member or a shared resource failed, and nothing further was begun. The rest keep serving.

    For shared resources, `__cause__` is a `StackFailed` that has the outcome of each.
    """

    member: str | None = None
    """Its name, unless the cause lies in no one member."""
    result: FleetResult[Any]
    """The fleet as it is now."""

    @property
    def retryable(self) -> bool:
        return isinstance(self.__cause__, CloudsyncError) and self.__cause__.retryable
