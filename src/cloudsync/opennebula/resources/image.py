"""Images."""

from dataclasses import replace
from typing import Annotated, Any

from cloudsync.core.errors import OperationFailed
from cloudsync.core.fields import Flag
from cloudsync.core.operation import Operation
from cloudsync.core.resource import LookAgain, Options, Step, needs_replacement
from cloudsync.core.results import Change
from cloudsync.core.text import listing
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds import DATASTORE, IMAGE
from cloudsync.opennebula.resources.resource import OpenNebulaResource
from cloudsync.opennebula.resources.spec import (
    BY_ID_OR_NAME,
    IdOrName,
    OpenNebulaResult,
    OpenNebulaSpec,
    refers_to,
)
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.states import Phase, status

_SOURCE_S_DATASTORE = -1


class ImageResult(OpenNebulaResult):
    datastore: int
    persistent: bool
    size_mb: int


class Image(OpenNebulaSpec):
    """A disk image. Creating one needs `clone_from`."""

    _kind = "image"
    _result = ImageResult

    clone_from: Annotated["Image | ImageResult | int | str", BY_ID_OR_NAME] | None = None
    """Create-only."""
    datastore: IdOrName | None = None
    """Immutable. The source's by default."""
    persistent: Flag | None = None
    """As the source by default. It cannot change while a VM uses the image."""

    def _bind(self, session: OpenNebulaSession, op: Operation, options: Options) -> "_Image":
        return _Image(self, session, op, options)


ImageReference = Annotated[Image | ImageResult | int | str, BY_ID_OR_NAME]


class _Image(OpenNebulaResource[Image, ImageResult]):
    kind = IMAGE

    async def create(self) -> Step:
        self.spec._require("clone_from")
        source, datastore = await self.resolve(IMAGE, self.spec.clone_from), _SOURCE_S_DATASTORE
        if self.spec.datastore is not None:
            datastore = (await self.resolve(DATASTORE, self.spec.datastore)).id
        changes = [Change("clone_from", None, source.id)]
        params = source.id, self.spec.name, datastore
        step = self.step("clone", "clone", *params, changes=changes, creates=True)

        async def wait_for_source() -> None:
            await self.session.watcher.until_idle(self.op, IMAGE, source, wait="blocked")
            raise LookAgain

        return replace(step, send=wait_for_source) if status(source).phase is Phase.BUSY else step

    async def update(self, state: Document) -> Step | None:
        if status(state).phase is Phase.FAILED:
            # No write mends it: enabling it would only hide that its data is missing.
            raise self.failed(state)
        wanted, have = self.spec.datastore, state.text("DATASTORE_ID")
        if wanted is not None and not refers_to(wanted, have, state.text("DATASTORE")):
            raise needs_replacement(Change("datastore", int(have), wanted))
        persistent = state.number("PERSISTENT") == 1
        if self.spec.persistent in (None, persistent):
            return None
        self._check_unused(state, "change whether it is persistent")
        changes = [Change("persistent", persistent, not persistent)]
        return self.step("set persistent", "persistent", state.id, not persistent, changes=changes)

    async def next_removal(self, state: Document) -> Step:
        self._check_unused(state, "delete it")
        return self.step("delete", "delete", state.id)

    def describe(self, state: Document, /, **basics: Any) -> ImageResult:
        return ImageResult(
            **basics,
            datastore=state.number("DATASTORE_ID"),
            persistent=state.number("PERSISTENT") == 1,
            size_mb=state.number("SIZE"),
        )

    def _check_unused(self, state: Document, action: str) -> None:
        users = [f"VM {each.text('.')}" for each in state.all("VMS/ID")]
        users += [f"the clone {each.text('.')}" for each in state.all("CLONES/ID")]
        if users:
            raise OperationFailed(f"cannot {action} while it is used by {listing(users)}")
