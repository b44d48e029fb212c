"""The files of one datastore: by SOAP, and their contents by HTTP under `/folder`."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, retrying
from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.wire import Content
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import unescape

if TYPE_CHECKING:
    from cloudsync.vsphere.session import VSphereSession

_Browser = vim.host.DatastoreBrowser
_DELETE = "DeleteDatastoreFile_Task"
_NOTICE_SECONDS = 2
_FREE_ROOT = "capability.topLevelDirectoryCreateSupported"


class File(NamedTuple):
    name: str
    """Its whole path on the datastore."""
    size: int
    modified_at: datetime | None
    is_directory: bool


@dataclass(frozen=True)
class Store:
    session: "VSphereSession"
    ref: Ref
    name: str
    browser: Ref
    datacenter: Ref
    datacenter_path: str
    has_free_root: bool
    """On vSAN and vVols, the root holds only directories, which are objects of their own."""

    @classmethod
    async def of(cls, session: "VSphereSession", op: Operation, ref: Ref) -> Self:
        own = await session.reader.values(op, ref, "name", "browser", _FREE_ROOT)
        line = await session.inventory.lineage(op, ref)
        depth = next(n for n, (each, _) in enumerate(line) if isinstance(each, vim.Datacenter))
        path = "/".join(name for _, name in line[: depth + 1])
        has_free_root = own.get(_FREE_ROOT) is not False
        name, datacenter = unescape(own["name"]), line[depth][0]
        return cls(session, ref, name, own["browser"], datacenter, path, has_free_root)

    def path(self, name: str) -> str:
        return f"[{self.name}] {name}".rstrip()

    async def search(
        self, op: Operation, directory: str, pattern: str = "*", *, deep: bool = False
    ) -> list[File] | None:
        """`None` if there is no such directory."""
        details = _Browser.FileInfo.Details(
            fileType=True, fileSize=True, modification=True, fileOwner=False
        )
        query = [_Browser.FolderQuery(), _Browser.Query()]
        spec = _Browser.SearchSpec(query=query, details=details, matchPattern=[pattern])
        method = "SearchDatastoreSubFolders_Task" if deep else "SearchDatastore_Task"
        arguments = {"datastorePath": self.path(directory), "searchSpec": spec}
        with _unless("FileNotFound"):
            found = await self.session.query(op, "look for files", method, self.browser, arguments)
            return [file for each in (found or () if deep else [found]) for file in _files(each)]
        return None

    async def find(self, op: Operation, name: str) -> File | None:
        directory, _, base = name.rpartition("/")
        found = await self.search(op, directory, "*" if set(base) & set("[]\\") else base)
        return next((each for each in found or () if each.name == name), None)

    async def beginning(self, op: Operation, name: str, length: int) -> bytes:
        headers = {"Range": f"bytes=0-{length - 1}"}
        read = partial(self.session.wire.transfer, op, *self._place(name), headers=headers)
        return (await retrying(op, read))[:length]

    async def upload(self, op: Operation, name: str, content: Content) -> None:
        await self.session.wire.transfer(op, *self._place(name), content=content)

    async def make_directory(self, op: Operation, name: str) -> None:
        """Unless it is there. Each try looks first, so an outage is sat out on reads."""
        with _unless("FileAlreadyExists"):
            await retrying(op, partial(self._try_directory, op, name))

    async def _try_directory(self, op: Operation, name: str) -> None:
        if not name or await self.search(op, name, ".") is not None:
            return
        content = await self.session.wire.content(op)
        if self.has_free_root or "/" in name:
            if not self.has_free_root:
                await self.make_directory(op, name.partition("/")[0])
            method, manager = "MakeDirectory", content.fileManager
            arguments = self._arguments(name) | {"createParentDirectories": True}
        else:
            method, manager = "CreateDirectory", content.datastoreNamespaceManager
            arguments = {"datastore": self.ref, "displayName": name}
        await self.session.invoke(op, "", method, manager, arguments)

    async def move(self, op: Operation, old: str, new: str) -> None:
        """It never overwrites."""
        arguments = {
            "sourceName": self.path(old),
            "sourceDatacenter": self.datacenter,
            "destinationName": self.path(new),
            "destinationDatacenter": self.datacenter,
            "force": False,
        }
        manager = (await self.session.wire.content(op)).fileManager
        await self.session.invoke(op, "name the file", "MoveDatastoreFile_Task", manager, arguments)

    async def delete(self, op: Operation, name: str) -> None:
        manager, method = (await self.session.wire.content(op)).fileManager, _DELETE
        await self.session.invoke(op, "delete the file", method, manager, self._arguments(name))

    async def discard(self, op: Operation, name: str) -> None:
        """For a failed upload, outside any step.

        A server that has yet to notice the end of the upload may have no file, or a locked one.
        """
        manager = (await self.session.wire.content(op)).fileManager

        async def is_discarded() -> bool:
            if found := await self.find(op, name):
                await self.session.query(op, "discard it", _DELETE, manager, self._arguments(name))
            return found is not None

        with suppress(OperationFailed):
            if await is_discarded():
                return
        await asyncio.sleep(_NOTICE_SECONDS)
        with _unless("FileNotFound"):
            await is_discarded()

    def _arguments(self, name: str) -> dict[str, Any]:
        return {"name": self.path(name), "datacenter": self.datacenter}

    def _place(self, name: str) -> tuple[str, Any]:
        query = {"dcPath": self.datacenter_path, "dsName": self.name}
        return self.path(name), self.session.url.with_path("/folder").joinpath(name).with_query(
            query
        )


def _files(result: Any) -> Iterator[File]:
    directory = result.folderPath.partition("]")[2].strip(" /")
    for file in result.file:
        name = "/".join(filter(None, [directory, file.path]))
        is_directory = isinstance(file, _Browser.FolderInfo)
        yield File(name, file.fileSize or 0, file.modification, is_directory)


@contextmanager
def _unless(fault: str) -> Iterator[None]:
    try:
        yield
    except OperationFailed as error:
        if error.code != fault:
            raise
