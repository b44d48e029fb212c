"""Images."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, model_validator

from cloudsync.adapter.engine import LookAgain, Operation, Options, Step, refused
from cloudsync.adapter.errors import InvalidSpec, NotFound, OperationFailed
from cloudsync.adapter.specs import AnyCase, At, Change, Count, Flag, Hidden, Unsayable, require
from cloudsync.adapter.wire import MASK
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.fields import BY_ID_OR_NAME, Key, Word
from cloudsync.opennebula.kinds.finding import Finder
from cloudsync.opennebula.kinds.infrastructure.datastore import DatastoreReference
from cloudsync.opennebula.kinds.resource import OwnedResource, cannot_change
from cloudsync.opennebula.kinds.spec import LockableSpec, OwnedResult, refers_to
from cloudsync.opennebula.kinds.usage import User
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.wire.documents import Document
from cloudsync.opennebula.wire.objects import DATASTORE, IMAGE, MINE, TEMPLATE, VM
from cloudsync.opennebula.wire.states import Phase, status, summary

_SOURCE_S_DATASTORE = -1
_FOR_RUNNING_VMS = "1"
_OUTSIDE_DATASTORES = re.compile(r"\w+://|/(?!.*datastores/+[0-9]+/)")
_NEVER_PERSISTENT = ("cdrom", "kernel", "ramdisk", "context")

ImageType = Literal[
    "os", "cdrom", "datablock", "kernel", "ramdisk", "context", "backup", "filesystem"
]
"""In the order of oned's numbers."""
_TYPES: dict[str, str] = {str(number): name for number, name in enumerate(get_args(ImageType))}
_TYPE = Key("./TYPE", immutable=True, read=lambda text: _TYPES.get(text, text), write=str.upper)
_PERSISTENT = Key(
    "./PERSISTENT", read=lambda text: text == "1", write=lambda on: "YES" if on else ""
)


def _hidden_if_signed(path: str) -> str:
    """A URL can carry a login, or a token in its query."""
    return Hidden(path) if re.match(r"\w+://([^/]*@|.*\?)", path) else path


_Source = Annotated[Word, AfterValidator(_hidden_if_signed)]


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
    datastore_name: str | None = None
    """Its datastore's name."""
    path: str | None = None
    """The file or URL that it was made from, masked if it is signed. `None` if it began empty."""
    format: str | None = None
    """Such as `"qcow2"`."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        values = super()._for_spec(values) | {"datastore": self.datastore_name or self.datastore}
        if not self.path:
            return values
        # As a size alone, it would be made again with nothing on it.
        values |= {"size_mb": None, "format": None}
        is_a_copy = self.path != MASK and not _OUTSIDE_DATASTORES.match(self.path)
        unknown = Unsayable("it is a copy, and OpenNebula does not say of which image")
        return values | ({"path": None, "clone_from": unknown} if is_a_copy else {})

    if TYPE_CHECKING:

        def to_spec(self) -> "Image": ...


class Image(LockableSpec):
    """A disk image. Creating one needs `clone_from`, or `datastore` with `path` or `size_mb`.

    Its `path`, `format` and `clone_from` are compared with the record. A clone that was made
    outside a stack has no record, so its source is compared only while that still exists. oned
    drops an image's `lock` whenever its state changes, as when its first VM takes it.
    """

    _noun = "image"
    _api = IMAGE
    _result = ImageResult
    _structured = ("PATH", "SOURCE")
    _filled_in = ("DEV_PREFIX",)

    clone_from: Annotated[
        Annotated["Image | ImageResult | int | str", BY_ID_OR_NAME] | None, At(create_only=True)
    ] = None
    """The image to copy."""
    path: Annotated[_Source | None, At(create_only=True)] = None
    """A file or URL that the front end can read. A URL with a login or a query is kept secret."""
    size_mb: Annotated[Count | None, Key("./SIZE", read=int, immutable=True)] = None
    """The size of an empty image."""
    format: Annotated[Word | None, Key("./FORMAT", create_only=True)] = None
    """An empty image's, such as `"qcow2"`."""
    type: Annotated[AnyCase[ImageType] | None, _TYPE] = None
    """By default `"datablock"` if it is empty, and as the source if it is a clone."""
    datastore: Annotated[DatastoreReference | None, At(immutable=True)] = None
    """A clone's is by default its source's."""
    persistent: Annotated[Flag | None, _PERSISTENT] = None
    """A clone's is by default as its source's. It cannot change while a VM uses the image. If all
    its users are being terminated, the change waits for them, and `diff` shows no refusal.
    """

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
    def _details(cls, state: Document) -> dict[str, Any]:
        path = _hidden_if_signed(state.text("PATH"))
        return {
            "datastore": state.number("DATASTORE_ID"),
            "datastore_name": state.text("DATASTORE") or None,
            "path": MASK if isinstance(path, Hidden) else path or None,
        }


ImageReference = Annotated[Image | ImageResult | int | str, BY_ID_OR_NAME]


class _Image(OwnedResource[Image, ImageResult]):
    referrers = (TEMPLATE,)
    referred_to_as = "IMAGE"
    _listed: Sequence[Document] = ()

    def holds_data(self, state: Document) -> bool:
        return state.text("PERSISTENT") == "1"

    async def was_created_with(self, field: str, state: Document) -> bool | None:
        path = state.text("PATH")
        if field == "format":  # A datastore's driver can choose another.
            return True if state.text("FORMAT") == self.spec.format else None
        if field == "path":
            # A URL that was signed anew may be the same file, or may not.
            same_but_signed = _unsigned(path) == _unsigned(str(self.spec.path))
            return True if path == self.spec.path else None if same_but_signed else False
        if not path or _OUTSIDE_DATASTORES.match(path):
            return False
        return await self._is_clone_of_source(state)

    async def _is_clone_of_source(self, state: Document) -> bool | None:
        """A clone's path is its source's file, for as long as that is the only one of that name."""
        every, reference = self._listed or await self.visible(IMAGE), self.spec.clone_from
        origins = [each for each in every if each.text("SOURCE") == state.text("PATH")]
        if len(origins) != 1:
            return None
        named = [each for each in every if refers_to(reference, str(each.id), each.name)]
        try:
            source = named[0] if named == origins else await self.resolve(IMAGE, reference)
        except NotFound:
            return None
        # One that is younger than the clone may be its source, built anew.
        return True if source.id == origins[0].id else False if source.id < state.id else None

    async def owned_by(self, whose: int) -> dict[str, list[Document]]:
        """The listing that finds a clone is made to show its source too."""
        if self.spec.clone_from is None:
            return await super().owned_by(whose)
        self._listed, pool = await self.visible(IMAGE), dict[str, list[Document]]()
        owner = await self.session.user_id(self.op, None if whose == MINE else whose)
        for each in (each for each in self._listed if each.number("UID") == owner):
            pool.setdefault(each.name, []).append(each)
        return pool

    async def check_replacement(self, state: Document) -> Iterable[Step | None]:
        source = self.spec.clone_from
        if source is not None and (await self.resolve(IMAGE, source)).id == state.id:
            raise InvalidSpec("clone_from: it names the very image that would be deleted")
        if self.spec.datastore is not None:
            datastore = await self.resolve(DATASTORE, self.spec.datastore)
            freed = state.number("SIZE") * (state.number("DATASTORE_ID") == datastore.id)
            if datastore.text("TYPE") == _FOR_RUNNING_VMS:
                raise InvalidSpec(f"datastore: {datastore.name} is a system one, and has no images")
            if (self.spec.size_mb or 0) > datastore.number("FREE_MB") + freed:
                raise OperationFailed(f"datastore {datastore.name} has too little room")
        return await super().check_replacement(state)

    async def create(self, name: str) -> Step:
        spec = self.spec
        if spec.clone_from is not None:
            return await self._clone(name)
        if spec.path is None and spec.size_mb is None:
            raise InvalidSpec(
                "it does not exist, and creating it needs clone_from=, path= or size_mb="
            )
        require(spec, "datastore")
        datastore, draft = await self.resolve(DATASTORE, spec.datastore), await self.draft(None)
        if spec.path:
            draft.put("PATH", [spec.path])  # Not among the changes: a URL can hold a login.
        elif spec.type is None:
            draft.put("TYPE", ["DATABLOCK"])
        return await self.allocate(name, draft, datastore.id)

    async def _clone(self, name: str) -> Step:
        source, datastore = await self.resolve(IMAGE, self.spec.clone_from), _SOURCE_S_DATASTORE
        if source.id not in self.options.leaving and (refusal := refusal_of(source)):
            raise refusal
        if self.spec.type not in (None, type_of(source)):
            raise InvalidSpec(f"type: a clone has its source's, which is {type_of(source)!r}")
        if self.spec.datastore is not None:
            datastore = (await self.resolve(DATASTORE, self.spec.datastore)).id
        changes = [Change("clone_from", None, source.id), *(await self.draft(None)).changes]
        params = source.id, name, datastore
        step = self.step("clone", "clone", *params, changes=changes, creates=True)

        async def wait_for_source() -> None:
            await self.session.watcher.until_idle(self.op, IMAGE, source, wait="blocked")
            raise LookAgain

        return replace(step, send=wait_for_source) if status(source).phase is Phase.BUSY else step

    async def steps_for(self, state: Document, draft: Draft) -> list[Step | None]:
        spec, have = self.spec, self.result(state)
        steps: list[Step | None] = []
        if status(state).phase is Phase.FAILED:
            # No write mends it: enabling it would only hide that its data is missing.
            steps.append(refused(self._dead_end(state), Change("state", have.state, "READY")))
        datastore = str(have.datastore), state.text("DATASTORE")
        if spec.datastore is not None and not refers_to(spec.datastore, *datastore):
            steps.append(cannot_change("datastore", have.datastore, spec.datastore))
        if change := self.change("persistent", have.persistent):
            step = self.step(
                "set persistent", "persistent", state.id, change.after, changes=[change]
            )
            steps.append(step.unless_used(self.users(state), "persistent cannot change: it"))
        return [*steps, self.update(state, draft)]

    def _dead_end(self, state: Document) -> OperationFailed:
        """The state does not say whether it ever had data, so deleting it is left to the caller."""
        error, first = self.failed(state), "save any data on it, " * self.holds_data(state)
        error.message = (
            f"{error.message.rstrip('.')}. No ensure or apply mends that: {first}delete the image, "
            f"with delete() or `oneimage delete {state.id}`, and run this again to create it anew"
        )
        return error

    def is_created_bare(self) -> bool:
        return self.spec.clone_from is not None

    def users(self, state: Document) -> list[User]:
        vms = [User(VM, id) for id in state.numbers("VMS/ID")]
        return vms + [User(IMAGE, id, "the clone") for id in state.numbers("CLONES/ID")]


def _unsigned(url: str) -> str:
    return re.sub(r"^(\w+://)(?:[^/]*@)?([^?]*).*", r"\1\2", url)


def type_of(image: Document) -> str:
    return _TYPES.get(image.text("TYPE"), image.text("TYPE"))


def refusal_of(image: Document | None) -> OperationFailed | None:
    if image is None or status(image).name not in ("ERROR", "DISABLED"):
        return None
    message = f"image {image.id} ({image.name}) is in state {summary(image)}"
    return OperationFailed(message, code=status(image).name)


async def why_unusable(resource: Finder[Any, Any], ids: Collection[int]) -> str:
    """The end of a message, on those of these images that cannot be used. oned does not say."""
    images = await resource.session.wire.members(resource.op, IMAGE, ids) if ids else {}
    refusals = (refusal_of(images.get(id)) for id in sorted(set(ids)))
    return "".join(f"; {refusal.message}" for refusal in refusals if refusal)
