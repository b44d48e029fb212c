"""Finding objects by inventory path or unique name."""

import re
from typing import Any

from pyVmomi import vim

from cloudsync.core.errors import InvalidSetting, InvalidSpec, NotFound
from cloudsync.core.failures import Failure, Verdict
from cloudsync.core.operation import Operation
from cloudsync.core.retry import retrying
from cloudsync.core.session import Session
from cloudsync.core.text import listing
from cloudsync.vsphere import properties
from cloudsync.vsphere.codec import Ref
from cloudsync.vsphere.wire import Wire


def escape(name: str) -> str:
    """A name as vCenter stores it."""
    return name.replace("%", "%25").replace("/", "%2f").replace("\\", "%5c")


def unescape(stored: str) -> str:
    return re.sub(r"%(2f|5c|25)", lambda m: chr(int(m[1], 16)), stored, flags=re.IGNORECASE)


class Inventory:
    def __init__(self, session: Session, wire: Wire, datacenter: str | None) -> None:
        self._session = session
        self._wire = wire
        self._datacenter = datacenter

    async def find(self, op: Operation, type: Any, what: str, reference: str | None) -> Ref:
        """The object at a path or with a name; with `None`, the only one of its type."""
        if reference is not None and reference.startswith("/"):
            found = await self._at_path(op, reference)
            if found is not None and not isinstance(found, type):
                raise InvalidSpec(f"{reference!r} is a {found._wsdlName}, not a {what}")
            matches = {} if found is None else {found: reference}
        else:
            names = await self._names(op, type)
            matches = {ref: name for ref, name in names.items() if reference in (None, name)}
        if not matches:
            missing = f"there is no {what} {reference!r}" if reference else f"there is no {what}"
            if reference and reference.find("/") > 0:
                raise InvalidSpec(f"{missing}, and a path starts with '/', as in /dc/vm/name")
            raise NotFound(missing)
        if len(matches) > 1:
            candidates = listing(f"{name} ({ref._moId})" for ref, name in matches.items())
            raise InvalidSpec(f"the {what} could be any of {candidates}: give its inventory path")
        return next(iter(matches))

    async def vm_folder(self, op: Operation, reference: str | None) -> Ref:
        if reference is not None:
            return await self.find(op, vim.Folder, "folder", reference)
        datacenter = await self._find_datacenter(op)
        found = await self.read_shared(op, datacenter, {vim.Datacenter: ["vmFolder"]})
        return found[datacenter].checked()["vmFolder"]

    async def cluster(self, op: Operation, reference: str | None) -> Ref:
        return await self.find(op, vim.ClusterComputeResource, "cluster", reference)

    async def child(self, op: Operation, parent: Ref, name: str) -> Ref | None:
        index = (await self._wire.content(op)).searchIndex
        return await self._wire.read(op, "FindChild", index, entity=parent, name=escape(name))

    async def read_shared(
        self, op: Operation, ref: Ref, paths: properties.Paths, *follow: tuple[Any, str]
    ) -> dict[Ref, properties.Properties]:
        """A fresh read of something that many calls ask for at once, such as their cluster."""

        async def attempt(shared: Operation) -> dict[Ref, properties.Properties]:
            return await properties.retrieve_existing(self._wire, shared, [ref], paths, follow)

        what = f"{', '.join(p for each in paths.values() for p in each)} of {ref._moId}"
        found = await retrying(op, lambda: self._session.shared.join(op, what, attempt, fresh=True))
        if ref not in found:
            raise NotFound(f"{ref._wsdlName} {ref._moId} has been deleted")
        return found

    async def _find_datacenter(self, op: Operation) -> Ref:
        try:
            return await self.find(op, vim.Datacenter, "datacenter", self._datacenter)
        except NotFound as error:  # It must not pass for the absence of what is looked for there.
            raise InvalidSetting(error.message) from None

    async def _at_path(self, op: Operation, path: str) -> Ref | None:
        async def attempt(shared: Operation) -> Ref | None:
            index = (await self._wire.login(shared)).content.searchIndex
            stored = "/".join(map(escape, filter(None, path.split("/"))))
            return await self._wire.send(
                shared, "FindByInventoryPath", index, {"inventoryPath": stored}
            )

        return await retrying(op, lambda: self._session.shared.join(op, path, attempt, fresh=True))

    async def _names(self, op: Operation, type: Any) -> dict[Ref, str]:
        scope = None
        if self._datacenter and type is not vim.Datacenter:
            scope = await self._find_datacenter(op)
        what = f"the name of every {type._wsdlName}"

        async def attempt(shared: Operation) -> dict[Ref, str]:
            login = await self._wire.login(shared)
            if what not in login.views:
                container = scope or login.content.rootFolder
                arguments = {"container": container, "type": [type], "recursive": True}
                login.views[what] = await self._wire.send(
                    shared, "CreateContainerView", login.content.viewManager, arguments, login=login
                )
            follow = [(vim.view.ContainerView, "view")]
            spec = properties.filter_spec([login.views[what]], {type: ["name"]}, follow, skip=True)
            try:
                found = await properties.retrieve(self._wire, shared, spec)
            except Failure as failure:
                if failure.verdict is not Verdict.ABSENT:
                    raise
                if failure.blocker == login.views[what]._moId:
                    del login.views[what]
                raise properties.vanished(failure) from None
            return {ref: unescape(each["name"]) for ref, each in found.items() if "name" in each}

        return await retrying(op, lambda: self._session.shared.join(op, what, attempt, fresh=True))
