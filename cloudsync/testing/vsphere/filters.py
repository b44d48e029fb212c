"""A property filter: what has changed since it last reported."""

from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any

from pyVmomi import vmodl

from cloudsync.testing.vsphere.objects import Managed, not_found, soap
from cloudsync.testing.vsphere.selection import Selection, read, same

if TYPE_CHECKING:
    from cloudsync.testing.vsphere.sessions import Session

_Query = vmodl.query.PropertyCollector


class Filter(Managed):
    """Compares only objects that announced a change, so that a large inventory stays cheap."""

    def __init__(self, session: "Session", spec: Any, wake: Callable[[], None]) -> None:
        self._selection = Selection(spec, session.find)
        if self._selection.missing and not spec.reportMissingObjectsInResults:
            raise not_found(self._selection.missing[0])
        super().__init__(session.world, _Query.Filter(session.new_id()), session.objects, spec=spec)
        self._find = session.find
        self._wake = wake
        self.world.listeners[self] = self._notice
        self.start_over()

    @soap("DestroyPropertyFilter")
    def destroy_filter(self) -> None:
        self.remove()

    def start_over(self) -> None:
        self._reported: dict[Managed, dict[str, Any]] = {}
        self._reported_missing: set[str] = set()
        self._dirty: OrderedDict[Managed, None] = OrderedDict()
        self._must_select = True

    @property
    def has_more(self) -> bool:
        return bool(self._dirty)

    def take(self, limit: int) -> Any:
        """A `FilterUpdate` on at most `limit` objects, or `None` if there is nothing to say."""
        missing = self._select() if self._must_select else []
        updates: list[Any] = []
        while self._dirty and len(updates) < limit:
            source, _ = self._dirty.popitem(last=False)
            updates.extend(self._compare(source))
        if not updates and not missing:
            return None
        return _Query.FilterUpdate(filter=self.ref, objectSet=updates, missingSet=missing)

    def _notice(self, source: Managed, changed: Collection[str]) -> None:
        lost = source.gone and source in self._selection.reached
        if lost or any((source, name) in self._selection.followed for name in changed):
            self._must_select = True
            self._wake()
        if source in self._reported:
            self._dirty[source] = None
            self._wake()

    def _select(self) -> list[Any]:
        """Find who enters and leaves. Returns the newly missing starting objects."""
        self._must_select = False
        self._selection = Selection(self["spec"], self._find)
        selected = self._selection.objects
        self._dirty.update({new: None for new in selected if new not in self._reported})
        self._dirty.update({old: None for old in self._reported if old not in selected})
        if not self["spec"].reportMissingObjectsInResults:
            return []
        missing = [r for r in self._selection.missing if r._moId not in self._reported_missing]
        self._reported_missing.update(ref._moId for ref in missing)
        return [_Query.MissingObject(obj=ref, fault=not_found(ref)) for ref in missing]

    def _compare(self, source: Managed) -> Iterator[Any]:
        old = self._reported.pop(source, None)
        if source not in self._selection.objects:
            if old is not None:
                yield _Query.ObjectUpdate(kind="leave", obj=source.ref)
            return
        new = {path: read(source, path) for path in self._selection.objects[source]}
        self._reported[source] = new
        changes = [
            _Query.Change(name=path, op="assign", val=value)
            for path, value in new.items()
            if old is None or not same(old[path], value)
        ]
        if old is None or changes:
            kind = "enter" if old is None else "modify"
            yield _Query.ObjectUpdate(kind=kind, obj=source.ref, changeSet=changes)
