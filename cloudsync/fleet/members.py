"""What is known of one member, and of the work that it needs."""

from dataclasses import dataclass, field
from typing import Literal

from cloudsync.fleet.slots import Note, Zone
from cloudsync.foundation.changes import Change
from cloudsync.foundation.progress import now
from cloudsync.specs.results import Result
from cloudsync.stack.graph import Node

Need = Literal["start", "update", "restart", "replace"]
Task = Literal["create", "start", "update", "restart", "delete"]


@dataclass(eq=False)
class Member:
    index: int
    zone: Zone
    name: str
    note: Note | None = None
    vm: Node | None = None
    """`None` once the VM has gone. What is left in `parts` is then only debris."""
    parts: dict[Node, float] = field(default_factory=dict)
    """Its other resources, with their layers."""
    has_twin: bool = False
    """Whether a second VM, which a resent create left, was found among its `parts`."""

    result: Result | None = None
    power: str | None = None
    trouble: str | None = None
    """What the cloud says is wrong with it."""
    verdict: bool | None = None
    """Of the caller's `healthy`. `None` if that has yet to answer, or has raised."""
    complaint: str = "it has not been checked"
    sick_since: float | None = None

    need: Need | None = None
    changes: tuple[Change, ...] = ()
    uncompared: tuple[str, ...] = ()
    task: Task | None = None
    is_fresh: bool = False
    """Whether this run made or changed it."""
    given_up: bool = False
    """It has been out of order for too long, and is to be replaced."""

    def see(self, result: Result, trouble: str | None) -> None:
        """During such work as a backup or a migration a VM shows no power, and keeps its last."""
        self.result, self.trouble = result, trouble
        self.power = getattr(result, "power", None) or (None if trouble else self.power)

    @property
    def may_hide_a_vm(self) -> bool:
        """Only its parts were found. A cloud can deny for a while a VM that a crashed run made."""
        return self.vm is None and self.note is not None and self.result is None

    @property
    def takes_a_place(self) -> bool:
        """Whether it counts against `size + surge`."""
        return self.vm is not None or self.has_twin or self.may_hide_a_vm

    @property
    def is_up(self) -> bool:
        return self.vm is not None and self.power == "on" and self.trouble is None

    @property
    def is_healthy(self) -> bool:
        """One that is being drained or restarted no longer counts."""
        return self.is_up and self.verdict is True and self.task in (None, "update")

    @property
    def ailment(self) -> str:
        if self.vm is None or self.result is None:
            return "it does not exist"
        return self.trouble or (self.complaint if self.is_up else f"it is {self.power or 'not on'}")

    def note_health(self) -> None:
        """Sickness counts from the first sure sign of it. A check that raised is none."""
        if self.is_up and self.verdict is not False:
            self.sick_since = None
        elif self.sick_since is None:
            self.sick_since = now()
