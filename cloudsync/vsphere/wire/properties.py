"""Fresh reads of objects' properties, sent together when many calls make them at once."""

import zlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Generic, NoReturn, TypeVar

from lxml import etree
from pyVmomi import vim, vmodl
from pyVmomi.VmomiSupport import ManagedObject

from cloudsync.adapter.engine import Operation, Rounds, retrying
from cloudsync.adapter.errors import Failure, NotFound, OperationFailed, Verdict
from cloudsync.adapter.specs import Page
from cloudsync.adapter.wire import limits, parse_xml
from cloudsync.vsphere.wire.classifier import classify
from cloudsync.vsphere.wire.codec import Codec, Ref
from cloudsync.vsphere.wire.decoding import Element, value_of
from cloudsync.vsphere.wire.encoding import Rendered, render, unchecked
from cloudsync.vsphere.wire.rounds import map_gently
from cloudsync.vsphere.wire.soap import Wire

T = TypeVar("T")

PAGE = 300
"""Objects in one read of a listing or a search."""

_Collector = vmodl.query.PropertyCollector
_OPTIONS = _Collector.RetrieveOptions(maxObjects=1000)
_WHY_UNSET = {"config.distributedVirtualSwitch": "the login lacks System.Read on its switch"}
_USUAL_CAUSES = "the login may lack System.Read there, or vCenter may have lost touch with it"


@dataclass(frozen=True)
class Query:
    """What to read, of whichever objects."""

    paths: Mapping[Any, Sequence[str]]
    """The properties to read, for each type of object."""
    follow: Sequence[tuple[Any, str]] = ()
    """Properties of the start objects whose references are to be read as well."""
    pack: Any = ()
    """The type of object whose properties are also wanted as `Properties.packed`."""
    _xml: dict[str, tuple[str, str]] = field(default_factory=dict, init=False, compare=False)

    def filter_spec(
        self, codec: Codec, starts: Iterable[Ref], *, skip: bool = False, must_exist: bool = False
    ) -> Any:
        """Paths that are newer than the server are left out, and so read as unset."""
        if codec.version not in self._xml:
            self._xml[codec.version] = self._wanted(codec), self._hops(codec.version)
        wanted, hops = self._xml[codec.version]
        rest = render("skip", skip, bool, codec.version) + hops
        objects = (render("obj", ref, ManagedObject, codec.version) for ref in starts)
        return unchecked(
            _Collector.FilterSpec,
            propSet=Rendered(wanted),
            objectSet=Rendered("".join(f"<objectSet>{obj}{rest}</objectSet>" for obj in objects)),
            reportMissingObjectsInResults=not must_exist,
        )

    def _wanted(self, codec: Codec) -> str:
        kind = _Collector.PropertySpec
        specs = (
            unchecked(kind, type=type, pathSet=[path for path in all if codec.knows(type, path)])
            for type, all in self.paths.items()
        )
        return "".join(render("propSet", spec, kind, codec.version) for spec in specs)

    def _hops(self, version: str) -> str:
        hops = (
            unchecked(_Collector.TraversalSpec, type=type, path=path, skip=False)
            for type, path in self.follow
        )
        return "".join(render("selectSet", hop, _Collector.SelectionSpec, version) for hop in hops)


class Properties(dict[str, Any]):
    """One object's properties by path. An unset one is left out; an unreadable one is an error."""

    __slots__ = ("fault", "packed", "ref")

    def __init__(self, ref: Ref) -> None:
        self.ref = ref
        self.fault: Any = None
        self.packed = b""
        """For `unpack`. The garbage collector passes over bytes, so a fleet's results keep this."""

    def __missing__(self, path: str) -> NoReturn:
        raise self.unset(path)

    def unset(self, path: str) -> OperationFailed:
        """For a property that we cannot do without."""
        cause = _WHY_UNSET.get(path, _USUAL_CAUSES)
        return OperationFailed(f"{self.ref._wsdlName} {self.ref._moId} shows no {path}: {cause}")

    def checked(self) -> "Properties":
        if self.fault is not None:
            raise classify(self.fault).error
        return self


Found = dict[str, Properties]
"""By id: pyvmomi formats a reference anew for every hash."""


def refuse_if_logged_out(missing: Iterable[Any]) -> None:
    """With an expired session a read succeeds, and says so only beside each property (vcsim)."""
    for each in missing:
        if isinstance(each.fault, vim.fault.NotAuthenticated):
            raise classify(each.fault)


async def retrieve(wire: Wire, op: Operation, spec: Any, *, pack: Any = ()) -> Found:
    """One attempt, through all pages. Objects that no longer exist are left out."""
    login = await wire.login(op)
    collector = login.content.propertyCollector
    found: Found = {}

    async def collect(response: Element) -> str | None:
        """Returns the next page's token."""
        contents = response.iterfind("*/{*}objects")
        for properties in await map_gently(partial(_properties, pack=pack), contents):
            if not isinstance(properties.fault, vmodl.fault.ManagedObjectNotFound):
                found[properties.ref._moId] = properties
        return response.findtext("*/{*}token")

    method, arguments = "RetrievePropertiesEx", {"specSet": [spec], "options": _OPTIONS}
    # A token is good for one use in one session, so after any failure the read starts again.
    for _ in range(limits.PAGES):
        token = await wire.send(op, method, collector, arguments, read=collect, login=login)
        if not token:
            return found
        method, arguments = "ContinueRetrievePropertiesEx", {"token": token}
    raise limits.too_many_pages()


def _properties(content: Element, *, pack: Any = ()) -> Properties:
    """From an `ObjectContent`, whose wrappers would be half of all the objects in a reply."""
    properties, missing = Properties(None), []
    for child in content:
        if (tag := child.tag).endswith("propSet"):
            if len(pair := list(child)) > 1:
                properties[pair[-2].text or ""] = value_of(pair[-1], object)
        elif tag.endswith("missingSet"):
            missing.append(value_of(child, _Collector.MissingProperty))
        elif tag.endswith("obj"):
            properties.ref = value_of(child, ManagedObject)
    refuse_if_logged_out(missing)
    properties.fault = missing[0].fault if missing else None
    if isinstance(properties.ref, pack):
        properties.packed = zlib.compress(etree.tostring(content, with_tail=False), level=1)
    return properties


def unpack(packed: bytes) -> Properties:
    return _properties(parse_xml(zlib.decompress(packed)))


async def retrieve_existing(
    wire: Wire, op: Operation, refs: Iterable[Ref], query: Query, *, skip: bool = False
) -> Found:
    """One attempt. If a deleted object faults the whole read, it is dropped and the rest read."""
    remaining = {ref._moId: ref for ref in refs}
    while remaining:
        spec = query.filter_spec((await wire.login(op)).codec, remaining.values(), skip=skip)
        try:
            return await retrieve(wire, op, spec, pack=query.pack)
        except Failure as failure:
            if failure.verdict is not Verdict.ABSENT:
                raise
            if not remaining.pop(failure.blocker, None):
                raise vanished(failure) from None
    return {}


def vanished(failure: Failure) -> Failure:
    """Something else was deleted in the middle of our read. That says nothing about our target."""
    return Failure(Verdict.CONFLICT, failure.error, patience=30)


def as_object_content(ref: Ref, values: Mapping[str, Any]) -> Any:
    known = [vmodl.DynamicProperty(name=k, val=v) for k, v in values.items() if v is not None]
    return _Collector.ObjectContent(obj=ref, propSet=known)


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
        return self.require(op, plain_shape(ref.__class__, paths), ref)

    async def each(self, op: Operation, shape: Shape[T], refs: Sequence[Ref]) -> list[T]:
        """Those that still exist, in one read of their own."""
        found = await retrying(op, lambda: retrieve_existing(self._wire, op, refs, shape.query))
        present = (found[ref._moId] for ref in refs if ref._moId in found)
        return [shape.build(own.checked(), found) for own in present]

    async def page(self, op: Operation, shape: Shape[Any], refs: Sequence[Ref]) -> Page[Any]:
        """The rest of `refs` is the cursor: a server's token works once, and in one session."""
        return Page(await self.each(op, shape, refs[:PAGE]), refs[PAGE:] or None)

    async def absent(self, op: Operation, entities: Sequence[Ref]) -> set[str]:
        """The ids of those that no longer exist. One that we may not read still does."""
        query = Query({vim.ManagedEntity: ["name"]})
        found = await retrying(op, lambda: retrieve_existing(self._wire, op, entities, query))
        return {ref._moId for ref in entities} - found.keys()

    async def _fetch(self, shape: Shape[T], op: Operation, refs: list[Ref]) -> _Read[T]:
        return _Read(shape, await retrieve_existing(self._wire, op, refs, shape.query))


@lru_cache(maxsize=64)
def plain_shape(kind: Any, paths: tuple[str, ...]) -> Shape[Properties]:
    what = f"{', '.join(paths)} of a {kind._wsdlName}"
    return Shape(what, Query({kind: paths}), lambda own, found: own)
