"""What a run would do."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from cloudsync.engine.client import Client
from cloudsync.engine.recall import OUT_OF_DATE, Owner
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.text import listing, printable
from cloudsync.specs.base import Spec
from cloudsync.stack import saving
from cloudsync.stack.declarations import AnySpec
from cloudsync.stack.graph import Lookup
from cloudsync.stack.saving import Action

BOOKKEEPING = "record", "owner", "protect"
"""The changes that write only a mark or a record."""

_WORDING: dict[Action, tuple[str, str]] = {
    "none": (" ", "no changes"),
    "create": ("+", "create"),
    "change": ("~", "change"),
    "replace": ("!", "needs replacement"),
    "unknown": ("?", "not yet known"),
    "fail": ("x", "would fail"),
    "dropped": ("-", "dropped from the code; prune=True deletes it"),
    "undeclared": (" ", "in a resource of the stack's, but not in the code"),
}
_OF_A_MEMBER = {"dropped": "delete", "replace": "replace"}
_NOT_OURS = {
    "another stack": "another stack owns it; claim=True takes it over",
    "no stack": "the stack does not own it; claim=True takes it over",
}


@dataclass(frozen=True, kw_only=True)
class PlanItem:
    """One resource. Secrets in its `changes` are masked."""

    name: str
    """Such as `subnet demo/net/frontend`."""
    action: Action
    """What an `undeclared` one is in, the stack has. No record says that it declared that child."""
    changes: tuple[Change, ...] = ()
    """The fields that differ, or for a create those that it sets."""
    unknown: tuple[str, ...] = ()
    """The fields that cannot be compared until something else has been applied."""
    uncompared: tuple[str, ...] = ()
    """What neither the cloud nor the record can vouch for."""
    owner: Owner | None = None
    """`"this stack"`, `"another stack"` or `"no stack"`. `None` if it is absent, `existing` or
    undeclared."""
    takes_along: tuple[str, ...] = ()
    """The names of the resources that must be deleted with it."""
    error: CloudsyncError | None = None
    """What `apply` would raise, whatever its consents."""
    member: str | None = None
    """In a fleet's plan, the member whose own it is. Such an item needs no consent."""
    _spec: Spec | None = field(default=None, repr=False, compare=False)
    _wording: str | None = field(default=None, repr=False, compare=False)
    """In place of the action's own."""
    _incarnation: str | None = field(default=None, repr=False)

    @property
    def spec(self) -> Spec:
        """All the stack's specs for it, merged. For what is not in the code, a spec by id."""
        if self._spec is None:
            raise AttributeError("a saved plan has no specs, since those can hold secrets")
        return self._spec

    @property
    def _changes_nothing_in_sight(self) -> bool:
        """Whether its result will be the same after the run."""
        only_noted = all(change.field in BOOKKEEPING for change in self.changes)
        return self.action in ("none", "change") and only_noted and not self.unknown

    def _describe(self, change: Change) -> str:
        if change == OUT_OF_DATE:
            return "record: cloudsync updates its note of what the code declares"
        if self.action == "create" and not change.before:
            return f"{change.field}: {change.after!r}"
        if self.member and change.needs == "replacement" and change.after is None:
            return f"{change.field}: {change.before}"  # A cause, and no value.
        is_deleted = self.member and self.action == "dropped"
        return str(replace(change, needs=None) if is_deleted else change)

    def __str__(self) -> str:
        sign, wording = _WORDING[self.action]
        wording = _OF_A_MEMBER.get(self.action, wording) if self.member else wording
        but = "" if self.action == "fail" else ", and would fail"
        cause = f"{but}: {self.error.message}" if self.error else ""
        lines = [
            f"{sign} {self.name}: {self._wording or wording}{cause}",
            *map(self._describe, self.changes),
        ]
        lines += [f"{name}: not yet known" for name in self.unknown]
        lines += [f"takes along {listing(self.takes_along)}"] if self.takes_along else []
        lines += [f"not compared: {', '.join(self.uncompared)}"] if self.uncompared else []
        if self.owner in _NOT_OURS and not any(each.field == "owner" for each in self.changes):
            lines.append(_NOT_OURS[self.owner])
        return "\n    ".join(map(printable, lines))


@dataclass(frozen=True, kw_only=True)
class Plan:
    """False if the clouds match the code. `str()` is a diff, and `plan[spec]` is one item."""

    name: str
    """The stack's or the fleet's."""
    items: tuple[PlanItem, ...]
    """One for each spec, each after those that it needs, and then what is not in the code."""
    unsearched: tuple[str, ...] = ()
    """Why the search for dropped resources was incomplete, if it was. Such a plan is true."""
    kind: Literal["stack", "fleet"] = "stack"
    """What it is the plan of."""
    _lookup: Lookup[PlanItem] | None = field(default=None, repr=False, compare=False)
    _code: str = field(default="", repr=False, compare=False)
    """For a saved plan, the seal of the code that it was made from."""

    def __getitem__(self, spec: AnySpec | tuple[Client[Any], AnySpec]) -> PlanItem:
        """One spec's item. If it was added for several clients, write `plan[client, spec]`."""
        if self._lookup is None:
            raise KeyError("a saved plan, or a fleet's, has no specs: look in its items for a name")
        return self._lookup[spec]

    def __bool__(self) -> bool:
        drift = any(item.action not in ("none", "undeclared") for item in self.items)
        return drift or bool(self.unsearched)

    def __str__(self) -> str:
        counts = Counter(
            _OF_A_MEMBER.get(item.action, item.action) if item.member else item.action
            for item in self.items
        )
        same = counts.pop("none", 0)
        summary = [*(f"{n} {action}" for action, n in counts.items()), f"{same} as they should be"]
        notable = (
            str(item)
            for item in self.items
            if item.action != "none" or item.uncompared or item.owner in _NOT_OURS
        )
        gaps = (printable(f"? not searched for dropped resources: {g}") for g in self.unsearched)
        return "\n".join(
            [printable(f"{self.kind} {self.name}: {', '.join(summary)}"), *notable, *gaps]
        )

    def to_json(self) -> str:
        """For review, and for a stack's `apply(plan=...)` elsewhere. It holds no secret."""
        code = saving.seal(self._lookup.graph) if self._lookup else self._code
        return saving.dump(self, code)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Plan":
        """Read what `to_json` wrote. Raises `InvalidSetting` for anything else."""
        saved = saving.load(text)
        items = tuple(PlanItem(**item.as_fields()) for item in saved.items)
        if isinstance(saved, saving.SavedFleet):
            return cls(name=saved.fleet, items=items, unsearched=saved.unsearched, kind="fleet")
        return cls(name=saved.stack, items=items, unsearched=saved.unsearched, _code=saved.code)
