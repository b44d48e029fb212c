"""Finding objects by inventory path, unique name or id."""

import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, TypeVar

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Rounds
from cloudsync.adapter.errors import (
    Failure,
    InvalidSetting,
    InvalidSpec,
    NotFound,
    Reason,
    Verdict,
    missing,
)
from cloudsync.adapter.specs import NameFilter
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.wire import properties
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.mirror import Kept, Mirror
from cloudsync.vsphere.wire.names import escape, unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query, Reader
from cloudsync.vsphere.wire.rounds import map_gently
from cloudsync.vsphere.wire.soap import Login, Wire

T = TypeVar("T")

_CHILDREN = {
    vim.Folder: "childEntity",
    vim.ResourcePool: "resourcePool",
    vim.DistributedVirtualSwitch: "portgroup",
}
_OF_VCENTER = vim.ClusterComputeResource, vim.DistributedVirtualSwitch, vim.StoragePod
# A folder can hold thousands, so for this many names or fewer it is cheaper to ask for each.
_FEW = 4
_LISTED_FOR_ONE = 50
"""In a folder known to be large, asking for one name costs as much as listing so many."""
_KEPT_VIEWS = 32
_MANY = 300
"""More VMs than this are worth the three requests that a mirror takes to set up."""
_NAME: Kept = {"name": str}
_MARKS = "the mark of every VM"
_MEMBERS = Query({vim.view.ContainerView: ["view"]})


class Names(dict[str, list[Ref]]):
    """Objects by name."""

    @cached_property
    def by_id(self) -> dict[str, dict[Ref, str]]:
        return {ref._moId: {ref: name} for name, refs in self.items() for ref in refs}


@dataclass
class Near:
    """An object in whose datacenter bare names are to be looked up.

    The first lookup replaces it with that datacenter, so that a call climbs the tree only once.
    """

    ref: Ref


class Inventory:
    def __init__(self, wire: Wire, rounds: Rounds, reader: Reader, datacenter: str | None) -> None:
        self._wire = wire
        self._rounds = rounds
        self._reader = reader
        self._datacenter = datacenter
        self._reading = Counter[str]()
        """How many reads are using each scope's view."""
        self._vm_folders: dict[str, Ref] = {}
        """By datacenter, which keeps one for life."""
        self._mirrors: dict[str, Mirror] = {}
        self._has_few_vms: dict[str, bool] = {}
        """By datacenter or root folder, when they were last counted."""
        self._folder_sizes: dict[str, int] = {}
        """Of the large ones, when they were last listed."""

    async def find(
        self, op: Operation, type: Any, what: str, reference: Any, near: Near | None = None
    ) -> Ref:
        """The object with a path, a name or an id; with `None`, the only one of its type."""
        if reference is not None and reference.startswith("/"):
            found = await self._at_path(op, reference)
            if found is not None and not isinstance(found, type):
                raise InvalidSpec(f"{reference!r} is a {found._wsdlName}, not a {what}")
            matches = {} if found is None else {found: reference}
            if found is None and type is vim.Datastore:  # Its id can be a path on its server.
                matches = await self.with_id(op, type, reference)
            if isinstance(found, vim.dvs.DistributedVirtualPortgroup):
                matches = await self._with_its_path(op, found) or matches
            elif type is vim.Datastore and not matches:  # Its id can be a path too (seen on vcsim).
                matches = await self.with_id(op, type, reference)
        else:
            within = near and await self.datacenter_of(op, near)
            matches = _called(reference, await self._to_look_up(op, type, within, reference))
            limited = type is not vim.Datacenter and (within or self._datacenter)
            if reference and limited and not matches:
                matches = await self.with_id(op, type, reference)
        if not matches and type in _OF_VCENTER:
            await self._wire.require_vcenter(op, f"a {what}")
        if not matches:
            message = f"there is no {what} {reference!r}" if reference else f"there is no {what}"
            if reference and reference.find("/") > 0:
                message += ". If that is a path: a path starts with '/', as in /dc/vm/name"
                raise InvalidSpec(message)
            raise missing(message, name=reference and reference.rstrip("/").rpartition("/")[2])
        if len(matches) > 1:
            candidates = listing(f"{name} ({ref._moId})" for ref, name in matches.items())
            raise InvalidSpec(f"the {what} could be any of {candidates}: give its id or path")
        return next(iter(matches))

    async def vm_folder(self, op: Operation) -> Ref:
        """The datacenter's own."""
        datacenter = await self._find_datacenter(op)
        if datacenter._moId not in self._vm_folders:
            values = await self._reader.values(op, datacenter, "vmFolder")
            self._vm_folders[datacenter._moId] = values["vmFolder"]
        return self._vm_folders[datacenter._moId]

    async def cluster(self, op: Operation, reference: object, near: Near | None = None) -> Ref:
        """On a standalone ESXi, the default is what holds its root pool."""
        if reference is None and await self._wire.is_standalone(op):
            return await self.find(op, vim.ComputeResource, "host", None)
        return await self.find(op, vim.ClusterComputeResource, "cluster", reference, near)

    def host(self, op: Operation, reference: object, near: Near | None = None) -> Awaitable[Ref]:
        return self.find(op, vim.HostSystem, "host", reference, near)

    async def with_id(self, op: Operation, type: Any, id: str) -> dict[Ref, str]:
        """The object and its name, in any datacenter. Empty if there is none."""
        root = (await self._wire.content(op)).rootFolder
        return (await self._to_look_up(op, type, root, id)).by_id.get(id, {})

    async def datacenter_of(self, op: Operation, near: Near) -> Ref | None:
        while near.ref is not None and not isinstance(near.ref, vim.Datacenter):
            near.ref = (await self._reader.values(op, near.ref, "parent")).get("parent")
        return near.ref

    async def lineage(self, op: Operation, ref: Ref) -> list[tuple[Ref, str]]:
        """From the top down to it, without the root folder, which is no part of a path."""
        line: list[tuple[Ref, str]] = []
        while parent := (own := await self._reader.values(op, ref, "name", "parent")).get("parent"):
            line.insert(0, (own.ref, unescape(own["name"])))
            ref = parent
        return line

    async def child(self, op: Operation, parent: Ref, name: str) -> Ref | None:
        """What has this name directly in `parent`."""
        what = f"the names in {parent._wsdlName} {parent._moId}"
        # One list of the parent's children answers for any number of names.
        names = self._rounds.ask(op, what, name, partial(self._among, parent), limit=math.inf)
        matches = (await names).get(name, [])
        if len(matches) > 1:
            raise InvalidSpec(f"it could be any of {listing(m._moId for m in matches)}: give id=")
        return next(iter(matches), None)

    def names(self, op: Operation, type: Any, within: Ref | None = None) -> Awaitable[Names]:
        """Every object of a type, at any depth in `within` or else in the client's datacenter."""
        return self._view(op, "the name", type, within, _names_in_view(type), _by_name)

    def every(self, op: Operation, type: Any, within: Ref | None = None) -> Awaitable[list[Ref]]:
        """As `names`, but in one request however many there are."""
        return self._view(op, "the id", type, within, _MEMBERS, _members)

    def marks(
        self, op: Operation, type: Any, within: Ref, paths: Sequence[str]
    ) -> Awaitable[Found]:
        """These properties of every object of a type. It must be the same ones each time."""
        query = Query({type: paths}, [(vim.view.ContainerView, "view")])
        return self._view(op, "the mark", type, within, query, dict)

    async def matching(
        self, op: Operation, type: Any, filters: NameFilter, within: Ref | None
    ) -> list[Ref]:
        """What a listing is to read. Names are read only if there is a pattern to match."""
        if filters.name is None:
            return await self.every(op, type, within)
        names = await self.names(op, type, within)
        return [ref for name, refs in names.items() if filters.admits(name) for ref in refs]

    async def sifted_vms(
        self, op: Operation, kept: Kept, admits: Callable[[Properties], bool]
    ) -> list[Ref]:
        """Those in all of vCenter that are worth a read. Of a few, that is each one.

        `kept` must be the same each time, and have the name.
        """
        root = (await self._wire.content(op)).rootFolder
        every = partial(self.every, op, vim.VirtualMachine, root)
        if _MARKS not in self._mirrors and len(refs := await every()) <= _MANY:
            return refs
        if (seen := await self._look(op, _MARKS, root, kept)) is None:
            return await every()
        verdicts = await map_gently(admits, vms := list(seen.meant_by(None).values()))
        return [each.ref for each, admitted in zip(vms, verdicts, strict=True) if admitted]

    async def _to_look_up(
        self, op: Operation, type: Any, within: Ref | None, reference: str | None
    ) -> Names:
        """As `names`, though perhaps only those that `reference` may mean.

        vCenter has no search by name that finds templates, and VMs can be many.
        """
        if type is not vim.VirtualMachine:
            return await self.names(op, type, within)
        if within is None and self._datacenter:
            within = await self._find_datacenter(op)
        container = within or (await self._wire.content(op)).rootFolder
        what, kept = f"the VMs' names in {container._moId}", _NAME
        has_few = self._has_few_vms.get(container._moId)
        if (mirror := self._mirrors.get(_MARKS)) and mirror.container == container:
            what, kept, has_few = _MARKS, mirror.kept, False
        elif has_few is None:
            has_few = len(await self.every(op, type, within)) <= _MANY
        seen = None if has_few else await self._look(op, what, container, kept)
        names = _by_name(seen.meant_by(reference)) if seen else await self.names(op, type, within)
        self._has_few_vms[container._moId] = not seen and len(names) <= _MANY
        return names

    async def _look(self, op: Operation, what: str, container: Ref, kept: Kept) -> Mirror | None:
        """A container's mirror, to be read before the next await. `None` calls for a plain read."""

        async def attempt(shared: Operation, _: object) -> Mirror | None:
            login, mirror = await self._wire.login(shared), self._mirrors.get(what)
            if mirror is None or mirror.login is not login:
                mirror = self._mirrors[what] = Mirror(self._wire, login, container, kept)
            is_current = False
            try:
                is_current = await mirror.look(shared)
            finally:
                if not is_current:
                    del self._mirrors[what]
            return mirror if is_current else None

        return await self._rounds.ask(op, what, None, attempt)

    async def _among(self, parent: Ref, op: Operation, wanted: list[str]) -> Names:
        id, in_folder = parent._moId, isinstance(parent, vim.Folder)
        names = Names()
        few = max(_FEW, self._folder_sizes.get(id, 0) // _LISTED_FOR_ONE)
        if isinstance(parent, tuple(_CHILDREN)) and (not in_folder or len(wanted) > few):
            names = await self._children(op, parent)
            self._folder_sizes.pop(id, None)
            if len(names) > _FEW * _LISTED_FOR_ONE:
                self._folder_sizes[id] = len(names)
            # Whether names that differ in case are the same is for the server to say.
            folded = {each.lower() for each in names} if in_folder else ()
            wanted = [each for each in wanted if each not in names and each.lower() in folded]
        for each in wanted:
            index = (await self._wire.login(op)).content.searchIndex
            arguments = {"entity": parent, "name": escape(each)}
            if found := await self._wire.send(op, "FindChild", index, arguments):
                names[each] = [found]
        return names

    async def _children(self, op: Operation, parent: Ref) -> Names:
        hop = next(each for each in _CHILDREN.items() if isinstance(parent, each[0]))
        query = Query({vim.ManagedEntity: ["name"]}, [hop])
        return _by_name(
            await properties.retrieve_existing(self._wire, op, [parent], query, skip=True)
        )

    async def _find_datacenter(self, op: Operation) -> Ref:
        try:
            return await self.find(op, vim.Datacenter, "datacenter", self._datacenter)
        except NotFound as error:  # It must not pass for the absence of what is looked for there.
            raise InvalidSetting(
                error.message, reason=Reason.BAD_SETTING, subject="datacenter"
            ) from None

    async def _at_path(self, op: Operation, path: str) -> Ref | None:
        async def attempt(shared: Operation, _: object) -> Ref | None:
            index = (await self._wire.login(shared)).content.searchIndex
            stored = "/".join(map(escape, filter(None, path.split("/"))))
            return await self._wire.send(
                shared, "FindByInventoryPath", index, {"inventoryPath": stored}
            )

        return await self._rounds.ask(op, f"the object at {path}", None, attempt)

    async def _with_its_path(self, op: Operation, group: Ref) -> dict[Ref, str]:
        """NSX port groups can share a path (govmomi's finder), and vCenter returns any one."""
        own = await self._reader.values(op, group, "name", "parent")
        folder, name = own["parent"], unescape(own["name"])
        what = f"all names in {folder._moId}"
        names = await self._rounds.ask(op, what, None, lambda op, _: self._children(op, folder))
        return dict.fromkeys(names.get(name, ()), name)

    async def _view(
        self,
        op: Operation,
        asked: str,
        type: Any,
        within: Ref | None,
        query: Query,
        build: Callable[[Found], T],
    ) -> T:
        if within is None and self._datacenter and type is not vim.Datacenter:
            within = await self._find_datacenter(op)
        scope = f"every {type._wsdlName}" + (f" in {within._moId}" if within else "")

        async def attempt(shared: Operation, _: object) -> T:
            return build(await self._read_view(shared, scope, type, within, query))

        return await self._rounds.ask(op, f"{asked} of {scope}", None, attempt)

    async def _read_view(
        self, op: Operation, scope: str, type: Any, within: Ref | None, query: Query
    ) -> Found:
        login = await self._wire.login(op)
        self._reading[scope] += 1
        try:
            view = await self._kept_view(op, login, scope, type, within)
            # A lost view must not seem empty.
            spec = query.filter_spec(login.codec, [view], skip=bool(query.follow), must_exist=True)
            try:
                found = await properties.retrieve(self._wire, op, spec)
            except Failure as failure:
                if failure.verdict is not Verdict.ABSENT:
                    raise
                if failure.blocker == view._moId and login.views.get(scope) is view:
                    del login.views[scope]
                raise properties.vanished(failure) from None
        finally:
            self._reading[scope] -= 1
            if not self._reading[scope]:
                del self._reading[scope]
        # vCenter keeps a view up to date until it is destroyed, so the least used one goes.
        idle = (each for each in login.views if each not in self._reading)
        if len(login.views) > _KEPT_VIEWS and (oldest := next(idle, None)):
            await self._destroy(op, login, login.views.pop(oldest))
        return found

    async def _kept_view(
        self, op: Operation, login: Login, scope: str, type: Any, within: Ref | None
    ) -> Ref:
        if (view := login.views.pop(scope, None)) is None:
            container = within or login.content.rootFolder
            arguments = {"container": container, "type": [type], "recursive": True}
            view = await self._wire.send(
                op, "CreateContainerView", login.content.viewManager, arguments, login=login
            )
        # Two questions about one scope can each have made a view.
        if (kept := login.views.setdefault(scope, view)) is not view:
            await self._destroy(op, login, view)
        return kept

    async def _destroy(self, op: Operation, login: Login, view: Ref) -> None:
        with suppress(Failure):  # It dies with the session in any case.
            await self._wire.send(op, "DestroyView", view, {}, login=login)


@cache
def _names_in_view(type: Any) -> Query:
    return Query({type: ["name"]}, [(vim.view.ContainerView, "view")])


def _called(reference: str | None, names: Names) -> dict[Ref, str]:
    wanted = names if reference is None else [reference]
    named = {ref: name for name in wanted for ref in names.get(name, ())}
    return named | names.by_id.get(reference or "", {})


def _members(found: Found) -> list[Ref]:
    return [ref for view in found.values() for ref in view.checked().get("view") or ()]


def _by_name(found: Found) -> Names:
    names = defaultdict(list)
    for each in found.values():
        if "name" in each:
            names[unescape(each["name"])].append(each.ref)
    return Names(names)
