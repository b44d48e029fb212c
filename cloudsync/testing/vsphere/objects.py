"""Managed objects: their properties, their methods, and who hears of a change."""

import asyncio
import itertools
import random
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from types import FunctionType, MethodType
from typing import Any, TypeVar

from pyVmomi import vim, vmodl

EPOCH = datetime(2025, 1, 1, tzinfo=UTC)
_COMPUTED = FunctionType, MethodType

Timer = Callable[[float, Callable[[], object]], None]
Listener = Callable[["Managed", Collection[str]], None]
_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_Kind = TypeVar("_Kind", bound="Managed")

HANDLERS: dict[str, str] = {}
"""The name of the Python method behind each SOAP method."""
WRITES: set[str] = set()
"""The SOAP methods that change the inventory."""


def soap(method: str, *, writes: bool = False) -> Callable[[_Handler], _Handler]:
    """Serve a SOAP method. The handler gets its parameters in the WSDL's order."""

    def register(handler: _Handler) -> _Handler:
        HANDLERS[method] = handler.__name__
        if writes:
            WRITES.add(method)
        return handler

    return register


def now() -> datetime:
    return EPOCH + timedelta(seconds=asyncio.get_running_loop().time())


def replace(data: Any, /, **fields: Any) -> Any:
    """A changed copy of a data object. Published values are never changed in place, so that a
    filter can remember what it last reported without copying it."""
    changed = data.__new__(type(data))
    vars(changed).update(vars(data))
    for name, value in fields.items():
        setattr(changed, name, value)
    return changed


def not_found(ref: Any) -> Any:
    return vmodl.fault.ManagedObjectNotFound(
        obj=ref, msg=f"The object {ref} has already been deleted or has not been completely created"
    )


def invalid_argument(name: str) -> Any:
    return vmodl.fault.InvalidArgument(
        invalidProperty=name, msg=f"A specified parameter was not correct: {name}"
    )


def concurrent_access() -> Any:
    return vim.fault.ConcurrentAccess(
        msg="Cannot complete operation due to concurrent modification by another operation."
    )


class World:
    """What the objects of one vCenter share."""

    def __init__(self, *, seed: int, time_scale: float, schedule: Timer) -> None:
        self.objects: dict[str, Managed] = {}
        self.listeners: dict[Managed, Listener] = {}
        self.directories: dict[str, set[str]] = {}
        """The paths of the VMs' configuration files and disks, without snapshots' deltas."""
        self.instance_uuids: set[str] = set()
        """All that a VM has ever had, so that a new one needs no search of thousands of VMs."""
        self.factory: Any = None
        """What makes a VM that is no clone."""
        self.caller: Any = None
        """The session whose method was called last."""
        self.random = random.Random(seed)
        self._time_scale = time_scale
        self._schedule = schedule
        self._waiting: defaultdict[float, deque[Callable[[], object]]] = defaultdict(deque)
        self._serial = itertools.count(1)

    def after(self, seconds: float, action: Callable[[], object]) -> None:
        """Equal delays end in the order they began, which asyncio's timers do not promise."""
        self._waiting[seconds].append(action)
        self._schedule(seconds, lambda: self._waiting[seconds].popleft()())

    def after_scaled(self, seconds: float, action: Callable[[], object]) -> None:
        self.after(seconds * self._time_scale, action)

    def new_id(self, prefix: str) -> str:
        return f"{prefix}{next(self._serial)}"

    def new_uuid(self) -> str:
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def get(self, ref: Any, kind: type[_Kind]) -> _Kind:
        found = self.objects.get(ref._moId)
        if not isinstance(found, kind):
            raise not_found(ref)
        return found

    def all(self, kind: type[_Kind]) -> list[_Kind]:
        return [found for found in self.objects.values() if isinstance(found, kind)]


class Managed:
    """A managed object. A property's value may be a function that computes it."""

    def __init__(
        self, world: World, ref: Any, home: dict[str, "Managed"] | None = None, /, **properties: Any
    ) -> None:
        self.world = world
        self.ref = ref
        self.id: str = ref._moId
        self.properties = properties
        self.gone = False
        self._home = world.objects if home is None else home
        self._home[self.id] = self

    def __getitem__(self, name: str) -> Any:
        value = self.properties.get(name)
        return value() if isinstance(value, _COMPUTED) else value

    def patch(self, name: str, /, **fields: Any) -> None:
        """Change some fields of the data object in a property."""
        self.assign(name, replace(self[name], **fields))

    def assign(self, name: str, value: Any) -> None:
        self.properties[name] = value
        self.announce(name)

    def announce(self, *changed: str) -> None:
        for listener in list(self.world.listeners.values()):
            listener(self, changed)

    def remove(self) -> None:
        if not self.gone:
            self.gone = True
            del self._home[self.id]
            self.world.listeners.pop(self, None)
            self.announce()
