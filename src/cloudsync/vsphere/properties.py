"""Reading properties through the session's property collector."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyVmomi import vim, vmodl

from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.retry import retrying
from cloudsync.vsphere.classifier import classify
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.wire import Wire

_Collector = vmodl.query.PropertyCollector

Paths = Mapping[Any, Sequence[str]]
"""The properties to read, for each type of object."""


class Properties(dict[str, Any]):
    """One object's properties by path. An unset one is left out; an unreadable one is an error."""

    def __init__(self, ref: Ref) -> None:
        super().__init__()
        self.ref = ref
        self.fault: Any = None

    def checked(self) -> "Properties":
        if self.fault is not None:
            raise classify(self.fault).error
        return self


def filter_spec(
    starts: Iterable[Ref],
    paths: Paths,
    follow: Sequence[tuple[Any, str]] = (),
    *,
    skip: bool = False,
) -> Any:
    """`follow` names properties of the start objects whose references are to be read as well."""
    hops = [_Collector.TraversalSpec(type=type, path=path, skip=False) for type, path in follow]
    return _Collector.FilterSpec(
        objectSet=[_Collector.ObjectSpec(obj=ref, skip=skip, selectSet=hops) for ref in starts],
        propSet=[_Collector.PropertySpec(type=type, pathSet=list(p)) for type, p in paths.items()],
    )


def refuse_if_logged_out(missing: Iterable[Any]) -> None:
    """With an expired session a read succeeds, and says so only beside each property."""
    for each in missing:
        if isinstance(each.fault, vim.fault.NotAuthenticated):
            raise classify(each.fault)


async def retrieve(wire: Wire, op: Operation, spec: Any) -> dict[Ref, Properties]:
    """One attempt, through all pages. Objects that no longer exist are left out."""
    collector = (await wire.login(op)).content.propertyCollector
    found: dict[Ref, Properties] = {}

    def collect(page: Any) -> None:
        for content in page.objects if page else ():
            refuse_if_logged_out(content.missingSet)
            properties = Properties(content.obj)
            properties.update({each.name: each.val for each in content.propSet})
            properties.fault = next((each.fault for each in content.missingSet), None)
            if not isinstance(properties.fault, vmodl.fault.ManagedObjectNotFound):
                found[content.obj] = properties

    arguments = {"specSet": [spec], "options": _Collector.RetrieveOptions()}
    page = await wire.send(op, "RetrievePropertiesEx", collector, arguments, check=collect)
    while page and page.token:
        arguments = {"token": page.token}
        page = await wire.send(
            op, "ContinueRetrievePropertiesEx", collector, arguments, check=collect
        )
    return found


async def retrieve_existing(
    wire: Wire,
    op: Operation,
    refs: Iterable[Ref],
    paths: Paths,
    follow: Sequence[tuple[Any, str]] = (),
) -> dict[Ref, Properties]:
    """One attempt. A deleted object faults the whole read, so it is dropped and the rest read."""
    remaining = {ref._moId: ref for ref in refs}
    while remaining:
        try:
            return await retrieve(wire, op, filter_spec(remaining.values(), paths, follow))
        except Failure as failure:
            if failure.verdict is not Verdict.ABSENT:
                raise
            if not remaining.pop(failure.blocker, None):
                raise vanished(failure) from None
    return {}


async def read(
    wire: Wire, op: Operation, ref: Ref, paths: Paths, follow: Sequence[tuple[Any, str]] = ()
) -> dict[Ref, Properties]:
    return await retrying(op, lambda: retrieve_existing(wire, op, [ref], paths, follow))


def vanished(failure: Failure) -> Failure:
    """Something else was deleted in the middle of our read. That says nothing about our target."""
    return Failure(Verdict.CONFLICT, failure.error, patience=30)
