"""The items of a content library: OVF templates and ISOs.

An item is uploaded under an interim name, and gets its own only once vCenter has accepted all of
it. So nobody deploys half an item, and whatever has such a name can be discarded.
"""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cloudsync.adapter.engine import LATE_LANDING, Lock, Operation, Options, Step, poll, retrying
from cloudsync.adapter.errors import (
    Failure,
    InvalidSpec,
    NotFound,
    OperationFailed,
    Verdict,
    missing,
)
from cloudsync.adapter.specs import Change, NameFilter, Page, reference
from cloudsync.adapter.wire import Content, Source
from cloudsync.vsphere.kinds.base import EntityName, VSphereResult
from cloudsync.vsphere.kinds.content.library import (
    ContentLibrary,
    LibraryReference,
    find_library,
    is_id,
    library_spec,
    only,
)
from cloudsync.vsphere.kinds.content.uploading import Uploaded, or_undo
from cloudsync.vsphere.kinds.marks import INTERIM, interim_name_for
from cloudsync.vsphere.kinds.tagging.label import Label, LabelSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.libraries import ITEM, UPDATE_FILE, UPDATE_SESSION
from cloudsync.vsphere.wire.ovf import read_package
from cloudsync.vsphere.wire.tagging import Record

_ISO_MAGIC = 32769, b"CD001"
_KEEP_ALIVE_SECONDS = 60
_PATIENCE = 15 * 60


class LibraryItemResult(VSphereResult):
    """An item of a content library. Its `id` is a UUID."""

    library: str
    """The library's id."""
    description: str
    """Without cloudsync's mark."""
    type: str | None
    """Such as `ovf` or `iso`."""
    size_bytes: int
    """Of all its files."""

    if TYPE_CHECKING:

        def to_spec(self) -> "LibraryItem": ...


class _Filters(NameFilter):
    library: LibraryReference | None = None


class LibraryItem(LabelSpec, Uploaded):
    """An item of a content library, from an OVA, an OVF with the files beside it, or an ISO.

    Its `source` is compared as it is written, so a new build needs a new name or path. Until it is
    whole, the item is called `cloudsync-upload-<digest>`. If the upload fails or is cancelled, it
    is removed. After a kill, the next `ensure`, `delete` or destroy removes it.
    """

    _noun = "library item"
    _result = LibraryItemResult
    _filters = _Filters
    _identity = ("library", "name")
    _layer = 1
    _path = ITEM

    library: LibraryReference | None = None
    """With `name`, its identity."""
    name: EntityName | None = None
    """At most 80 characters."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Item":
        return _Item(self, session, op, options)

    async def _find(self, session: VSphereSession, op: Operation) -> Record | None:
        if self.id:
            return await session.libraries.get(op, ITEM, self.id)
        with suppress(NotFound):
            library = await find_library(session, op, self.library)
            return only(await session.libraries.named(op, ITEM, str(self.name), library["id"]))
        return None

    @classmethod
    async def _every(cls, session: VSphereSession, op: Operation) -> list[Record]:
        return await session.libraries.items(op)

    @classmethod
    def _describe(cls, record: Record) -> dict[str, Any]:
        size = record.get("size") or 0
        return {"library": record["library_id"], "type": record.get("type"), "size_bytes": size}

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: _Filters, cursor: None
    ) -> Page[LibraryItemResult]:
        library = await find_library(session, op, filters.library) if filters.library else {}
        items = await session.libraries.items(op, library.get("id"))
        return cls._page_of([x for x in items if not x["name"].startswith(INTERIM)], filters)


LibraryItemReference = Annotated[LibraryItem | LibraryItemResult | str, reference(str)]


async def find_item(session: VSphereSession, op: Operation, item: object) -> Record:
    """From a spec, an id, or a name that only one library has."""
    spec = LibraryItem(id=item) if isinstance(item, str) and is_id(item) else item
    if isinstance(spec, LibraryItem):
        found, label, name = await spec._find(session, op), spec._label(), spec.name
    else:
        name, label = str(item), f"library item {item!r}"
        if (named := await session.libraries.named(op, ITEM, name))[1:]:
            cure = "give LibraryItem(library=, name=)"
            raise InvalidSpec(f"{len(named)} libraries have a {label}: {cure}")
        found = only(named)
    if found is None:
        raise missing(f"there is no {label}", name=name)
    return found


class _Item(Label[LibraryItemResult]):
    _files: tuple[str, Sequence[Content]] | None = None
    """Its type and what to upload, once the source has been checked."""
    _update: str | None = None
    """The id of the update session that is open."""

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        """Also its library's, whose delete would take along an upload."""
        own = await super().locks(deleting=deleting)
        if deleting or self.spec.library is None:
            return own
        library = library_spec(self.spec.library)
        name = library.name or (await library._find(self.session, self.op) or {}).get("name")
        return (
            [*own, await self._lock(ContentLibrary._noun, name, exclusive=False)] if name else own
        )

    async def complete(self, request: Record, state: Record | None) -> None:
        if state is None:
            library = await find_library(self.session, self.op, self.spec.library)
            if library["type"] != "LOCAL":
                raise InvalidSpec(f"library {library['name']} is subscribed, so it takes no upload")
            request["library_id"] = library["id"]

    async def contents(self, state: Record) -> dict[str, str]:
        return {}

    async def plan_create(self, changes: Sequence[Change]) -> list[Step]:
        self._files = self._files or await _files_in(self.op, self.spec._source())
        await self.complete(new := {"type": self._files[0]}, None)
        library = new["library_id"]
        new |= {"name": self._interim(library), "description": self.first_description(library)}
        send = partial(self._upload, new, self._files[1])
        return [Step("upload", send, changes, creates=True, shows_within=10, look_for=LATE_LANDING)]

    async def next_leftover(self) -> Step | None:
        with suppress(NotFound):
            library = self.spec.name and await find_library(
                self.session, self.op, self.spec.library
            )
            for item in await self._unfinished(self.op, library["id"]) if library else ():
                return self._step("discard an unfinished upload", "DELETE", item, None, ())
        return None

    def _interim(self, library: str) -> str:
        return interim_name_for(self.spec._noun, library, self.spec.name)

    async def _unfinished(self, op: Operation, library: str) -> list[Record]:
        return await self.session.libraries.named(op, ITEM, self._interim(library), library)

    async def _upload(self, new: Record, files: Sequence[Content]) -> None:
        send, library = partial(self.session.rest.send, self.op), new["library_id"]
        async with or_undo(self.session, self.op, partial(self._discard, library)):
            try:
                for item in await self._unfinished(self.op, library):
                    await send("DELETE", f"{ITEM}/id:{item['id']}")
                id = await send("POST", ITEM, {"create_spec": new})
                spec = {"create_spec": {"library_item_id": id}}
                self._update = await send("POST", UPDATE_SESSION, spec)
                work = self._push(files), self._keep_alive()
                await self.session.tasks.race(*work, name=f"cloudsync: {self.op.name}")
                await send("POST", f"{UPDATE_SESSION}/id:{self._update}?~action=complete")
                await self._until_accepted()
            except Failure as failure:
                if failure.verdict is not Verdict.ABSENT:
                    raise
                error = OperationFailed("vCenter keeps losing the upload, as it does in a restart")
                raise Failure(Verdict.CONFLICT, error, patience=_PATIENCE) from None
            await retrying(self.op, partial(self._give_it_its_name, f"{ITEM}/id:{id}"))

    async def _give_it_its_name(self, path: str) -> None:
        rest, name = self.session.rest, self.spec.name
        if (await rest.read(self.op, path))["name"] != name:
            await rest.send(self.op, "PATCH", path, {"update_spec": {"name": name}})

    async def _push(self, files: Sequence[Content]) -> None:
        rest, path = self.session.rest, f"{UPDATE_FILE}/id:{self._update}?~action=add"
        async with AsyncExitStack() as sources:
            for content in files:
                await sources.enter_async_context(content.source)
                spec = {"name": content.name, "source_type": "PUSH", "size": content.size}
                added = await rest.send(self.op, "POST", path, {"file_spec": spec})
                await rest.upload(self.op, added["upload_endpoint"]["uri"], content)

    async def _keep_alive(self) -> None:
        """Both the update session and the login end if they seem idle."""
        path = f"{UPDATE_SESSION}/id:{self._update}?~action=keep-alive"
        while True:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            with suppress(Failure):
                await self.session.rest.send(self.op, "POST", path, {}, writes=False)

    async def _until_accepted(self) -> None:
        """vCenter checks the files, and moves them to the datastore, after the last has come."""

        def judge(update: Record) -> str | None:
            return "at work" if update["state"] == "ACTIVE" else None

        read = partial(self.session.rest.read, self.op, f"{UPDATE_SESSION}/id:{self._update}")
        try:
            if judge(update := await read()):
                update = await poll(self.op, read, judge, what="vCenter to accept the upload")
        except NotFound as error:
            raise Failure(Verdict.ABSENT, error) from None
        self._update = None
        if update["state"] != "DONE":
            cause = (update.get("error_message") or {}).get("default_message", update["state"])
            raise OperationFailed(f"vCenter did not accept the upload: {cause}")

    async def _discard(self, library: str, op: Operation) -> None:
        update, self._update = self._update, None
        send = partial(self.session.rest.send, op, writes=False)
        if update:
            with suppress(Failure):  # It ends with its item in any case.
                await send("POST", f"{UPDATE_SESSION}/id:{update}?~action=cancel")
        for item in await self._unfinished(op, library):
            with suppress(NotFound):
                await retrying(op, partial(send, "DELETE", f"{ITEM}/id:{item['id']}"))


async def _files_in(op: Operation, source: Source) -> tuple[str, Sequence[Content]]:
    async def as_iso() -> Content | None:
        async with source:
            if source.name.lower().endswith(".iso"):
                return await source.whole()
            at, magic = _ISO_MAGIC
            is_package = source.name.lower().endswith((".ova", ".ovf"))
            if not is_package and await source.read(at, len(magic)) == magic:
                return replace(await source.whole(), name=f"{source.name or 'image'}.iso")
        return None

    with op.waiting("working", f"the contents of {source.label}"):
        if iso := await retrying(op, as_iso):
            return "iso", [iso]
    package = await read_package(op, source)
    return "ovf", [package.descriptor, *package.files.values()]
