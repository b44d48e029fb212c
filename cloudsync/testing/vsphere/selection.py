"""What a property filter spec selects: which objects, and which of their properties."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from pyVmomi import vmodl
from pyVmomi.VmomiSupport import DataObject, Enum, ManagedObject

from cloudsync.testing.vsphere.objects import Managed, invalid_argument

Finder = Callable[[Any], Managed | None]


@functools.cache
def _declared_type(kind: Any, path: str) -> Any:
    """A path follows declared types, and stops at arrays and references."""
    for depth, name in enumerate(path.split(".")):
        try:
            if depth and not issubclass(kind, DataObject):
                raise AttributeError(name)
            kind = kind._GetPropertyInfo(name).type
        except AttributeError:
            raise vmodl.query.InvalidProperty(name=path, msg=f"Invalid property {path}") from None
    return kind


@functools.cache
def _route(owner: Any, path: str) -> tuple[str, list[str], Any]:
    """A path's names, and the type that its value needs if a plain one would not do."""
    kind = _declared_type(owner, path)
    first, *rest = path.split(".")
    return first, rest, kind if issubclass(kind, (list, Enum, int)) else None


def read(source: Managed, path: str) -> Any:
    """A property's value, typed for the wire; `None` if it is unset or not modelled."""
    first, rest, wire_type = _route(source.ref.__class__, path)
    value = source[first]
    for name in rest:
        value = getattr(value, name, None)
    return wire_type(value) if wire_type and value is not None else value


def same(old: Any, new: Any) -> bool:
    """Equality by value, which pyvmomi's data objects lack."""
    if old is new:
        return True
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(same, old, new))
    if type(old) is not type(new):
        return False
    if isinstance(old, DataObject):
        return all(same(value, getattr(new, name)) for name, value in vars(old).items())
    return bool(old == new)


class Selection:
    """One evaluation of a `FilterSpec`."""

    def __init__(self, spec: Any, find: Finder) -> None:
        self.objects: dict[Managed, list[str]] = {}
        """Each selected object with the paths that were asked of it."""
        self.missing: list[Any] = []
        """The starting objects that do not exist."""
        self.reached: set[Managed] = set()
        """Every object that the traversal came to, selected or not."""
        self.followed: set[tuple[Managed, str]] = set()
        """The properties that the traversal read: only these can change its result."""
        self._spec = spec
        self._find = find
        self._named: dict[str, Any] = {}
        self._paths: dict[type, list[str] | None] = {}
        self._visited: set[tuple[Managed, int]] = set()
        for wanted in spec.propSet:
            for path in wanted.pathSet:
                _declared_type(wanted.type, path)
        for start in spec.objectSet:
            self._collect_names(start.selectSet)
        for start in spec.objectSet:
            if found := find(start.obj):
                self._visit(found, start)
            else:
                self.missing.append(start.obj)

    def _collect_names(self, steps: Iterable[Any]) -> None:
        for step in steps:
            if isinstance(step, vmodl.query.PropertyCollector.TraversalSpec):
                _declared_type(step.type, step.path)
                self._named[step.name] = step
                self._collect_names(step.selectSet)

    def _visit(self, source: Managed, arrival: Any) -> None:
        self.reached.add(source)
        if not arrival.skip and (paths := self._paths_of(source)) is not None:
            self.objects[source] = paths
        for step in arrival.selectSet:
            if not isinstance(step, vmodl.query.PropertyCollector.TraversalSpec):
                if step.name not in self._named:
                    raise invalid_argument("selectSet.name")
                step = self._named[step.name]
            if isinstance(source.ref, step.type) and (source, id(step)) not in self._visited:
                self._visited.add((source, id(step)))
                self._follow(source, step)

    def _follow(self, source: Managed, step: Any) -> None:
        self.followed.add((source, step.path.partition(".")[0]))
        value = read(source, step.path)
        for ref in value if isinstance(value, list) else [value]:
            if isinstance(ref, ManagedObject) and (found := self._find(ref)):
                self._visit(found, step)

    def _paths_of(self, source: Managed) -> list[str] | None:
        kind = type(source.ref)
        if kind not in self._paths:
            specs = [wanted for wanted in self._spec.propSet if issubclass(kind, wanted.type)]
            paths = (p for s in specs for p in (source.properties if s.all else s.pathSet))
            self._paths[kind] = list(dict.fromkeys(paths)) if specs else None
        return self._paths[kind]
