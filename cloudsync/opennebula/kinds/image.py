"""Images."""

import re
from dataclasses import replace
from typing import Annotated, Literal, Self, get_args

from pydantic import AfterValidator, model_validator

from cloudsync.adapter.engine import LookAgain, Operation, Options, Step
from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import AnyCase, Change, Count, Flag, Hidden, require
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.describing import described
from cloudsync.opennebula.kinds.resource import OwnedResource
from cloudsync.opennebula.kinds.spec import (
    BY_ID_OR_NAME,
    IdOrName,
    OwnedResult,
    OwnedSpec,
    Word,
    refers_to,
)
from cloudsync.opennebula.kinds.unusable_images import refusal_of
from cloudsync.opennebula.kinds.usage import User, still_used
from cloudsync.opennebula.kinds.writes import Write, immutable, refused
from cloudsync.opennebula.object_types import DATASTORE, IMAGE, VM
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.states import Phase, status

_SOURCE_S_DATASTORE = -1
_NEVER_PERSISTENT = ("cdrom", "kernel", "ramdisk", "context")

ImageType = Literal[
    "os", "cdrom", "datablock", "kernel", "ramdisk", "context", "backup", "filesystem"
]
"""In the order of oned's numbers."""


def _hidden_if_signed(path: str) -> str:
    """A URL can carry a login, or a token in its query."""
    return Hidden(path) if re.match(r"\w+://([^/]*@|.*\?)", path) else path


class ImageResult(OwnedResult):
    """An image as it was last seen."""

    datastore: int
    """Its datastore's id."""
    type: str
    """In lower case, such as `"os"` or `"datablock"`."""
    persistent: bool
    """Whether a VM uses the image itself, and so keeps what it writes there."""
    size_mb: int
    """Its size in MiB."""


class Image(OwnedSpec):
    """A disk image. Creating one needs `clone_from`, or `datastore` with `path` or `size_mb`."""

    _noun = "image"
    _api = IMAGE
    _result = ImageResult
    _structured = ("TYPE", "PATH", "SOURCE", "SIZE", "FORMAT", "PERSISTENT")
    _filled_in = ("DEV_PREFIX",)

    clone_from: Annotated["Image | ImageResult | int | str", BY_ID_OR_NAME] | None = None
    """Create-only."""
    path: Annotated[Word, AfterValidator(_hidden_if_signed)] | None = None
    """Create-only. A file or URL that the front end can read."""
    size_mb: Count | None = None
    """Immutable. The size of an empty image."""
    format: Word | None = None
    """Create-only. An empty image's, such as `"qcow2"`."""
    type: AnyCase[ImageType] | None = None
    """Immutable. By default `"datablock"` if it is empty, and as the source if it is a clone."""
    datastore: IdOrName | None = None
    """Immutable. A clone's is by default its source's."""
    persistent: Flag | None = None
    """A clone's is by default as its source's. It cannot change while a VM uses the image."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if sum(each is not None for each in (self.clone_from, self.path, self.size_mb)) > 1:
            raise ValueError("give only one of clone_from=, path= and size_mb=")
        if self.format is not None and self.size_mb is None:
            raise ValueError("format= goes with size_mb=: other images keep their source's")
        if self.persistent and self.type in _NEVER_PERSISTENT:
            raise ValueError(f"an image of type {self.type!r} cannot be persistent")
        return self

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Image":
        return _Image(self, session, op, options)

    @classmethod
    def _describe(cls, state: Document) -> ImageResult:
        return described(
            ImageResult,
            IMAGE,
            state,
            datastore=state.number("DATASTORE_ID"),
            type=type_of(state),
            persistent=state.number("PERSISTENT") == 1,
            size_mb=state.number("SIZE"),
        )


ImageReference = Annotated[Image | ImageResult | int | str, BY_ID_OR_NAME]


class _Image(OwnedResource[Image, ImageResult]):
    async def create(self, name: str) -> Step:
        spec = self.spec
        if spec.clone_from is not None:
            return await self._clone(name)
        if spec.path is None and spec.size_mb is None:
            raise InvalidSpec(
                "it does not exist, and creating it needs clone_from=, path= or size_mb="
            )
        require(spec, "datastore")
        datastore, draft = await self.resolve(DATASTORE, spec.datastore), self.draft(None)
        if spec.size_mb:
            draft.put("SIZE", [str(spec.size_mb)], Change("size_mb", None, spec.size_mb))
            draft.put("TYPE", ["DATABLOCK"])
        if spec.type:
            draft.put("TYPE", [spec.type.upper()], Change("type", None, spec.type))
        if spec.persistent:
            draft.put("PERSISTENT", ["YES"], Change("persistent", None, True))
        if spec.path:
            draft.put("PATH", [spec.path])  # Not among the changes: a URL can hold a login.
        draft.set_text("format", "FORMAT", spec.format)
        return await self.allocate(name, draft, datastore.id)

    async def _clone(self, name: str) -> Step:
        source, datastore = await self.resolve(IMAGE, self.spec.clone_from), _SOURCE_S_DATASTORE
        if refusal := refusal_of(source):
            raise refusal
        if self.spec.type not in (None, type_of(source)):
            raise InvalidSpec(f"type: a clone has its source's, which is {type_of(source)!r}")
        if self.spec.datastore is not None:
            datastore = (await self.resolve(DATASTORE, self.spec.datastore)).id
        changes = [Change("clone_from", None, source.id)]
        params = source.id, name, datastore
        step = self.step("clone", "clone", *params, changes=changes, creates=True)

        async def wait_for_source() -> None:
            await self.session.watcher.until_idle(self.op, IMAGE, source, wait="blocked")
            raise LookAgain

        return replace(step, send=wait_for_source) if status(source).phase is Phase.BUSY else step

    async def writes_for(self, state: Document) -> list[Write | None]:
        spec, have = self.spec, self.result(state)
        writes: list[Write | None] = []
        if status(state).phase is Phase.FAILED:
            # No write mends it: enabling it would only hide that its data is missing.
            writes.append(refused(self.failed(state), Change("state", have.state, "READY")))
        datastore = str(have.datastore), state.text("DATASTORE")
        if spec.datastore is not None and not refers_to(spec.datastore, *datastore):
            writes.append(immutable("datastore", have.datastore, spec.datastore))
        for field in ("type", "size_mb"):
            if getattr(spec, field) not in (None, getattr(have, field)):
                writes.append(immutable(field, getattr(have, field), getattr(spec, field)))
        if spec.persistent not in (None, have.persistent):
            changes = [Change("persistent", have.persistent, spec.persistent)]
            users = self.users(state)
            refusal = still_used(users, "persistent cannot change: it") if users else None
            params = state.id, spec.persistent
            writes.append(
                self.step("set persistent", "persistent", *params, changes=changes, refusal=refusal)
            )
        return [*writes, self.update(state, self.draft(state))]

    def is_created_bare(self) -> bool:
        return self.spec.clone_from is not None

    def users(self, state: Document) -> list[User]:
        vms = [User(VM, id) for id in state.numbers("VMS/ID")]
        return vms + [User(IMAGE, id, "the clone") for id in state.numbers("CLONES/ID")]


def type_of(image: Document) -> str:
    names: dict[int, str] = dict(enumerate(get_args(ImageType)))
    return names.get(image.number("TYPE"), image.text("TYPE"))
