"""A file on a datastore, such as an ISO.

It is uploaded under an interim name and then moved into place, so nobody sees half of it.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, unquote

from pydantic import AfterValidator, Field
from pyVmomi import vim

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Address,
    Bound,
    Lock,
    Operation,
    Options,
    Step,
    retrying,
)
from cloudsync.adapter.errors import (
    AlreadyExists,
    ConnectionFailed,
    Failure,
    InvalidSpec,
    NotFound,
    OperationFailed,
    Verdict,
)
from cloudsync.adapter.specs import Change, Name, NameFilter, Page, reference, with_raw
from cloudsync.adapter.wire import Content
from cloudsync.vsphere.kinds import guests
from cloudsync.vsphere.kinds.base import VSphereResource, VSphereResult, VSphereSpec
from cloudsync.vsphere.kinds.content.uploading import Uploaded, or_undo
from cloudsync.vsphere.kinds.infrastructure.datastore import DatastoreName
from cloudsync.vsphere.kinds.marks import INTERIM, interim_name_for
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.datastores import File, Store

_COMPARED = 2**20
"""An ISO's first megabyte has its volume's name and the time when it was made."""


def _check_path(path: str) -> str:
    if path.startswith("["):
        raise ValueError("give the datastore as datastore=, and here only the path on it")
    if any(part in ("", ".", "..") or part != part.strip() for part in path.split("/")):
        raise ValueError("give a path from the datastore's top, such as 'isos/ubuntu.iso'")
    if re.search(r"[\\*?]", path):
        raise ValueError("a path has / between its parts, and no \\, * or ?")
    return path


class DatastoreFileResult(VSphereResult):
    """A file. Its `id` is the datastore's and its name, as in `datastore-15/isos/ubuntu.iso`."""

    datastore: str
    """The datastore's name."""
    path: str
    """As vSphere writes it, such as `[datastore] isos/ubuntu.iso`."""
    size_bytes: int
    """Its size."""
    modified_at: datetime | None
    """By the datastore's clock."""

    if TYPE_CHECKING:

        def to_spec(self) -> "DatastoreFile": ...


class _Filters(NameFilter):
    datastore: DatastoreName


class DatastoreFile(VSphereSpec, Uploaded):
    """A file on a datastore. It matches its `source` if their sizes and first megabytes do.

    An unfinished upload is named and removed as a `LibraryItem`'s is. The directories that were
    made for a file stay.
    """

    _noun = "datastore file"
    _result = DatastoreFileResult
    _filters = _Filters
    _identity = ("datastore", "name")

    id: Annotated[Name, Field(pattern=r"^[^\[].*/.")] | None = None
    """The datastore's id and the name, as in `datastore-15/isos/ubuntu.iso`."""
    datastore: DatastoreName | None = None
    """With `name`, its identity."""
    name: Annotated[Name, AfterValidator(_check_path)] | None = None
    """Its path on the datastore, such as `isos/ubuntu.iso`. Directories are made as needed."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_File":
        return _File(self, session, op, options)

    def _place(self) -> tuple[str, str]:
        """Its datastore as the spec spells it, and its name."""
        if self.id is None:
            return str(self.datastore), str(self.name)
        datastore, _, name = self.id.partition("/")
        return unquote(datastore), name

    def model_post_init(self, context: Any) -> None:
        if self.id:
            _check_path(self._place()[1])

    def _address(self) -> Address:
        datastore, name = self._place()
        directory, _, base = name.rpartition("/")
        within = f"{quote(datastore, safe='')}/{quote(directory, safe='')}"
        return Address(guests.place_for(self, within), base)

    @classmethod
    async def _found_in(
        cls, session: VSphereSession, op: Operation, within: str
    ) -> Mapping[str, "DatastoreFile"]:
        datastore, directory = map(unquote, within.split("/"))
        store = await _store(session, op, datastore)
        results = _results(store, await store.search(op, directory))
        return {each.name.rpartition("/")[2]: cls(id=each.id) for each in results}

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: _Filters, cursor: None
    ) -> Page[DatastoreFileResult]:
        store = await _store(session, op, filters.datastore)
        ending = re.split(r"[][*?/\\]", filters.name or "")[-1]
        results = _results(store, await store.search(op, "", f"*{ending}", deep=True))
        return Page([each for each in results if filters.admits(each.name)])


DatastoreFileReference = Annotated[DatastoreFile | DatastoreFileResult, reference()]


async def _store(session: VSphereSession, op: Operation, datastore: object) -> Store:
    ref = await session.inventory.find(op, vim.Datastore, "datastore", datastore)
    return await Store.of(session, op, ref)


def _results(store: Store, files: Sequence[File] | None) -> list[DatastoreFileResult]:
    return [
        with_raw(
            DatastoreFileResult(
                # On a standalone ESXi, an NFS datastore's id has slashes.
                id=f"{quote(store.ref._moId, safe='')}/{file.name}",
                name=file.name,
                datastore=store.name,
                path=store.path(file.name),
                size_bytes=file.size,
                modified_at=file.modified_at,
            ),
            file._asdict,
        )
        for file in files or ()
        if not (file.is_directory or file.name.rpartition("/")[2].startswith(INTERIM))
    ]


class _File(Bound[DatastoreFile, VSphereSession], VSphereResource[File, DatastoreFileResult]):
    spec: DatastoreFile
    _found: Store | None = None
    _content: Content | None = None
    _is_ours = False
    """Whether this call has sent the file to its place."""

    @property
    def _name(self) -> str:
        return self.spec._place()[1]

    async def store(self) -> Store:
        self._found = self._found or await _store(self.session, self.op, self.spec._place()[0])
        return self._found

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        try:
            path = f"{(await self.store()).ref._moId}/{self._name.lower()}"
        except NotFound:
            if deleting:
                return []
            raise
        return [await self.session.lock_on(self.op, path, f"file {self._name}")]

    async def read(self) -> File | None:
        try:
            file = await (await self.store()).find(self.op, self._name)
        except NotFound:
            return None
        if file and file.is_directory:  # To delete it would take along all that it holds.
            raise AlreadyExists("a directory has this name")
        return file

    async def was_created_with(self, field: str, state: File) -> bool | None:
        try:
            content = await self._checked_source()
            if content.size != state.size or not state.size:
                return content.size == state.size
            if self._is_ours:
                return True
            async with content.source as source:
                ours = await retrying(self.op, partial(source.read, 0, _COMPARED))
        except (InvalidSpec, ConnectionFailed):  # The source need not outlive the upload.
            return None
        return ours == await (await self.store()).beginning(self.op, self._name, len(ours))

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        send = partial(self._upload, await self.store(), await self._checked_source())
        return [Step("upload", send, changes, creates=True, shows_within=10, look_for=LATE_LANDING)]

    def holds_data(self, state: File) -> bool:
        return state.name.lower().endswith(".vmdk")

    async def is_protected(self, state: File) -> bool:
        """A stack has read its records by now."""
        if self.options.stack:
            return False
        directory, _, base = state.name.rpartition("/")
        for within in await guests.protecting(self.session, self.op, self.spec, base):
            datastore, recorded = map(unquote, within.split("/"))
            with suppress(NotFound):
                if recorded == directory:
                    other = await _store(self.session, self.op, datastore)
                    if other.ref == (await self.store()).ref:
                        return True
        return False

    async def next_removal(self, state: File) -> Step:
        send = partial((await self.store()).delete, self.op, state.name)
        return Step("delete", send, shows_within=10, look_for=LATE_LANDING)

    async def next_leftover(self) -> Step | None:
        if (store := self._found) and await store.find(self.op, name := self._interim(store)):
            send = partial(store.delete, self.op, name)
            return Step("discard an unfinished upload", send, look_for=LATE_LANDING)
        return None

    def incarnation(self, state: File) -> object:
        return state

    def result(self, state: File) -> DatastoreFileResult:
        assert self._found
        return _results(self._found, [state])[0]

    async def _checked_source(self) -> Content:
        if self._content is None:
            async with self.spec._source() as source:
                with self.op.waiting("working", f"the size of {source.label}"):
                    self._content = await retrying(self.op, source.whole)
        return self._content

    def _interim(self, store: Store) -> str:
        """As high up as can be, so that a failed upload need have made no directory."""
        name = interim_name_for(self.spec._noun, store.ref._moId, self._name)
        top, is_nested, _ = self._name.partition("/")
        return f"{top}/{name}" if is_nested and not store.has_free_root else name

    async def _upload(self, store: Store, content: Content) -> None:
        interim = self._interim(store)
        await store.make_directory(self.op, interim.rpartition("/")[0])
        async with or_undo(self.session, self.op, partial(store.discard, name=interim)):
            async with content.source:
                await store.upload(self.op, interim, content)
            # This read also renews a login that has gone idle during a long upload.
            if getattr(await store.find(self.op, interim), "size", None) != content.size:
                error = OperationFailed("the datastore does not have all that was uploaded")
                raise Failure(Verdict.CONFLICT, error, patience=60)
            await store.make_directory(self.op, self._name.rpartition("/")[0])
            self._is_ours = True
            await store.move(self.op, interim, self._name)
