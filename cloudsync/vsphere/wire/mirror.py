"""A few properties of thousands of VMs, which after the first look cost one request.

Each look asks a private collector what has changed since the last. With `maxWaitSeconds=0` vCenter
works that out there and then (API reference, `WaitOptions`), so the answer is as fresh as a read.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from pyVmomi import vim, vmodl
from pyVmomi.VmomiSupport import ManagedObject

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import Failure, Verdict
from cloudsync.adapter.wire import limits
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.decoding import Element, value_of
from cloudsync.vsphere.wire.names import unescape
from cloudsync.vsphere.wire.properties import PAGE, Found, Properties, Query, refuse_if_logged_out
from cloudsync.vsphere.wire.rounds import map_gently
from cloudsync.vsphere.wire.soap import Login, Wire

_Collector = vmodl.query.PropertyCollector
_SHORT_PAGE = 1000
"""VMs in one reply, with a single property each."""

Kept = Mapping[str, Callable[[Any], Any]]
"""For each path, what to keep of its value."""


class _OutOfStep(Exception):
    """The collector said something after which the mirror cannot be trusted."""


class Mirror:
    """Of the VMs in one container, for one login. One look at a time."""

    def __init__(self, wire: Wire, login: Login, container: Ref, kept: Kept) -> None:
        self.login = login
        self._wire = wire
        self.container = container
        self.kept = kept
        self._collector: Ref = None
        self._view: Ref = None
        self._version = ""
        self._found: Found = {}
        self._ids_by_name: dict[str, tuple[str, ...]] = {}

    def meant_by(self, reference: str | None) -> Found:
        """Those with this name or id, or else all. A `fault` says that some could not be read."""
        if reference is None:
            return self._found
        ids = *self._ids_by_name.get(reference, ()), reference
        return {id: self._found[id] for id in ids if id in self._found}

    async def look(self, op: Operation) -> bool:
        """One attempt to catch up. If that fails it is of no more use, and has cleaned up."""
        try:
            if not self._collector:
                await self._create(op)
            await self._catch_up(op)
        except (Failure, _OutOfStep) as trouble:
            await self._destroy(op)
            is_final = (Verdict.FATAL, Verdict.ABSENT)
            if isinstance(trouble, Failure) and trouble.verdict not in is_final:
                raise
            return False
        return True

    async def _create(self, op: Operation) -> None:
        content = self.login.content
        self._collector = await self._call(op, "CreatePropertyCollector", content.propertyCollector)
        scope = {"container": self.container, "type": [vim.VirtualMachine], "recursive": True}
        self._view = await self._call(op, "CreateContainerView", content.viewManager, **scope)
        query = Query({vim.VirtualMachine: list(self.kept)}, [(vim.view.ContainerView, "view")])
        spec = query.filter_spec(self.login.codec, [self._view], skip=True)
        await self._call(op, "CreateFilter", self._collector, spec=spec, partialUpdates=False)

    async def _destroy(self, op: Operation) -> None:
        with suppress(Failure):  # They die with the session in any case.
            if self._collector:
                await self._call(op, "DestroyPropertyCollector", self._collector)
            if self._view:
                await self._call(op, "DestroyView", self._view)

    async def _catch_up(self, op: Operation) -> None:
        size = PAGE if len(self.kept) > 1 else _SHORT_PAGE
        one_look = _Collector.WaitOptions(maxWaitSeconds=0, maxObjectUpdates=size)
        for _ in range(limits.PAGES):
            arguments = {"version": self._version, "options": one_look}
            has_more = await self._wire.send(
                op,
                "WaitForUpdatesEx",
                self._collector,
                arguments,
                read=self._apply,
                login=self.login,
            )
            if not self._version:  # A first reply with nothing in it must not pass for none.
                raise _OutOfStep
            if not has_more:
                return
        raise limits.too_many_pages()

    async def _apply(self, response: Element) -> bool:
        """Returns whether more is to come."""
        if response.find("*/{*}filterSet/{*}missingSet") is not None:  # The view is lost.
            raise _OutOfStep
        await map_gently(self._update, response.iterfind("*/{*}filterSet/{*}objectSet"))
        self._version = response.findtext("*/{*}version") or self._version
        return response.findtext("*/{*}truncated") in ("true", "1")

    def _update(self, update: Element) -> None:
        (obj,) = update.iterfind("{*}obj")
        ref, kind = value_of(obj, ManagedObject), update.findtext("{*}kind")
        if (before := self._found.get(ref._moId)) and "name" in before:
            name = unescape(before["name"])
            if others := tuple(id for id in self._ids_by_name.pop(name) if id != ref._moId):
                self._ids_by_name[name] = others
        if kind == "leave":
            self._found.pop(ref._moId, None)
            return
        if kind == "enter":
            self._found[ref._moId] = Properties(ref)
        if (own := self._found.get(ref._moId)) is None:
            raise _OutOfStep
        for change in update.iterfind("{*}changeSet"):
            path, value = change.findtext("{*}name") or "", change.find("{*}val")
            if path not in self.kept:  # A part of a property, which we did not ask for.
                raise _OutOfStep
            own.pop(path, None)
            if value is not None and (kept := self.kept[path](value_of(value, object))):
                own[path] = kept
        missing = [
            value_of(each, _Collector.MissingProperty) for each in update.iterfind("{*}missingSet")
        ]
        refuse_if_logged_out(missing)
        for each in missing:
            own.pop(each.path, None)
            own.fault = each.fault
        if "name" in own:
            name = unescape(own["name"])
            self._ids_by_name[name] = *self._ids_by_name.get(name, ()), ref._moId

    async def _call(self, op: Operation, method: str, this: Ref, **arguments: Any) -> Any:
        return await self._wire.send(op, method, this, arguments, login=self.login)
