"""What a run would do."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from cloudsync.engine.client import Client
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.text import printable
from cloudsync.specs.base import Spec
from cloudsync.stack.declarations import AnySpec
from cloudsync.stack.graph import Lookup

Action = Literal["none", "create", "change", "replace", "unknown", "fail", "dropped", "undeclared"]

_WORDING: dict[Action, tuple[str, str]] = {
    "create": ("+", "create"),
    "change": ("~", "change"),
    "replace": ("!", "needs replacement"),
    "unknown": ("?", "not yet known"),
    "fail": ("!", "would fail"),
    "dropped": ("-", "dropped from the code; prune=True deletes it"),
    "undeclared": (" ", "in a resource of the stack's, but not in the code"),
}


@dataclass(frozen=True, kw_only=True)
class PlanItem:
    """One resource. Secrets in its `changes` are masked."""

    name: str
    """Such as `subnet demo/net/frontend`."""
    spec: Spec = field(repr=False)
    """All the stack's specs for it, merged. For what is not in the code, a spec by id."""
    action: Action
    """`apply` refuses a `replace`. An `undeclared` child has no mark, so may be anyone's."""
    changes: tuple[Change, ...] = ()
    """The fields that differ, or for a create those that it sets."""
    unknown: tuple[str, ...] = ()
    """The fields that cannot be compared until something else has been applied."""
    error: CloudsyncError | None = None
    """For a `fail`, what `apply` would raise."""

    def __str__(self) -> str:
        sign, wording = _WORDING.get(self.action, (" ", "no changes"))
        cause = f": {self.error.message}" if self.error else ""
        lines = [f"{sign} {self.name}: {wording}{cause}", *map(str, self.changes)]
        lines += [f"{name}: not yet known" for name in self.unknown]
        return "\n    ".join(map(printable, lines))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """False if the clouds match the code. `str()` is a diff, and `plan[spec]` is one item."""

    name: str
    """The stack's."""
    items: tuple[PlanItem, ...]
    """One for each spec, each after those that it needs, and then what is not in the code."""
    unsearched: tuple[str, ...] = ()
    """Why the search for dropped resources was incomplete, if it was. Such a plan is true."""
    _lookup: Lookup[PlanItem] = field(repr=False, compare=False)

    def __getitem__(self, spec: AnySpec | tuple[Client[Any], AnySpec]) -> PlanItem:
        """One spec's item. If it was added for several clients, write `plan[client, spec]`."""
        return self._lookup[spec]

    def __bool__(self) -> bool:
        drift = any(item.action not in ("none", "undeclared") for item in self.items)
        return drift or bool(self.unsearched)

    def __str__(self) -> str:
        counts = Counter(item.action for item in self.items)
        same = counts.pop("none", 0)
        summary = [*(f"{n} {action}" for action, n in counts.items()), f"{same} as they should be"]
        notable = (str(item) for item in self.items if item.action != "none")
        gaps = (printable(f"? not searched for dropped resources: {g}") for g in self.unsearched)
        return "\n".join([printable(f"stack {self.name}: {', '.join(summary)}"), *notable, *gaps])
