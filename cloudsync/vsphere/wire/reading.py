"""Fresh reads of single objects, sent together when many calls make them at once."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Generic, TypeVar

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Rounds, retrying
from cloudsync.adapter.errors import NotFound
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.properties import Found, Properties, Query, retrieve_existing
from cloudsync.vsphere.wire.soap import Wire

T = TypeVar("T")


@dataclass(frozen=True)
class Shape(Generic[T]):
    """What to read of an object, and what to make of it."""

    what: str
    """Describes it, and tells it from every other shape."""
    query: Query
    build: Callable[[Properties, Found], T]
    """Gets the object's own properties, and those of all that was read with it."""


@dataclass(frozen=True)
class _Read(Generic[T]):
    """One reply. Those who read one object together share one value."""

    shape: Shape[T]
    found: Found
    built: dict[str, T] = field(default_factory=dict)

    def value_of(self, ref: Ref) -> T | None:
        id = ref._moId
        if id not in self.built and (own := self.found.get(id)) is not None:
            self.built[id] = self.shape.build(own.checked(), self.found)
        return self.built.get(id)


class Reader:
    def __init__(self, wire: Wire, rounds: Rounds) -> None:
        self._wire = wire
        self._rounds = rounds

    async def get(self, op: Operation, shape: Shape[T], ref: Ref) -> T | None:
        """`None` if it does not exist."""
        read = await self._rounds.ask(op, shape.what, ref, partial(self._fetch, shape))
        return read.value_of(ref)

    async def require(self, op: Operation, shape: Shape[T], ref: Ref) -> T:
        read = await self._rounds.ask(op, shape.what, ref, partial(self._fetch, shape))
        if (value := read.value_of(ref)) is None:
            raise NotFound(f"there is no {ref._wsdlName} {ref._moId}")
        return value

    def values(self, op: Operation, ref: Ref, *paths: str) -> Awaitable[Properties]:
        return self.require(op, _plain_shape(ref.__class__, paths), ref)

    async def each(self, op: Operation, shape: Shape[T], refs: Sequence[Ref]) -> list[T]:
        """Those that still exist, in one read of their own."""
        found = await retrying(op, lambda: retrieve_existing(self._wire, op, refs, shape.query))
        present = (found[ref._moId] for ref in refs if ref._moId in found)
        return [shape.build(own.checked(), found) for own in present]

    async def absent(self, op: Operation, entities: Sequence[Ref]) -> set[str]:
        """The ids of those that no longer exist. One that we may not read still does."""
        query = Query({vim.ManagedEntity: ["name"]})
        found = await retrying(op, lambda: retrieve_existing(self._wire, op, entities, query))
        return {ref._moId for ref in entities} - found.keys()

    async def _fetch(self, shape: Shape[T], op: Operation, refs: list[Ref]) -> _Read[T]:
        return _Read(shape, await retrieve_existing(self._wire, op, refs, shape.query))


@lru_cache(maxsize=64)
def _plain_shape(kind: Any, paths: tuple[str, ...]) -> Shape[Properties]:
    return Shape(f"{', '.join(paths)} of a {kind._wsdlName}", Query({kind: paths}), _own)


def _own(own: Properties, found: Any) -> Properties:
    return own
