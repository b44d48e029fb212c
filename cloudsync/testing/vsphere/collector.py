"""The PropertyCollector: paged reads, and long polls for changes. All from the reference."""

import asyncio
from typing import TYPE_CHECKING, Any

from pyVmomi import vmodl

from cloudsync.testing.vsphere.filters import Filter
from cloudsync.testing.vsphere.objects import Managed, invalid_argument, not_found, soap
from cloudsync.testing.vsphere.pages import Content, Page
from cloudsync.testing.vsphere.selection import Selection, read

if TYPE_CHECKING:
    from cloudsync.testing.vsphere.sessions import Session

_Query = vmodl.query.PropertyCollector
_SHARED_ID = "propertyCollector"


class Collector(Managed):
    def __init__(self, session: "Session", id: str = _SHARED_ID) -> None:
        super().__init__(
            session.world,
            _Query(id),
            session.objects,
            filter=lambda: [each.ref for each in self._filters if not each.gone],
        )
        self._session = session
        self._filters: list[Filter] = []
        self._pages: dict[str, tuple[list[Content], int]] = {}
        self._latest: Any = _Query.UpdateSet(version="")
        self._replayable: str | None = None
        """The version that `_latest` answered, if it may be sent again."""
        self._turn = asyncio.Lock()
        self._woken = asyncio.Event()
        self._cancellations = 0

    @soap("CreatePropertyCollector")
    def create_collector(self) -> Any:
        return Collector(self._session, self._session.new_id()).ref

    @soap("DestroyPropertyCollector")
    def destroy_collector(self) -> None:
        if self.id == _SHARED_ID:
            raise vmodl.fault.NotSupported(msg="The default collector cannot be destroyed")
        self.remove()

    def remove(self) -> None:
        self.cancel_wait()
        for each in self._filters:
            each.remove()
        super().remove()

    @soap("RetrieveProperties")
    def retrieve_all(self, specs: list[Any]) -> list[Any]:
        return [each.as_vendor_object() for each in self._retrieve(specs)]

    def _retrieve(self, specs: list[Any]) -> list[Content]:
        contents = []
        for spec in specs:
            selection = Selection(spec, self._session.find)
            for ref in selection.missing:
                self._session.require_login(ref)
                if not spec.reportMissingObjectsInResults:
                    raise not_found(ref)
            contents += [self._content(*selected) for selected in selection.objects.items()]
        return contents

    def _content(self, source: Managed, paths: list[str]) -> Content:
        content = Content(source.ref, [], [])
        for path in paths:
            if fault := self._session.refusal_to_read(source, path):
                content.missing.append(_Query.MissingProperty(path=path, fault=fault))
            elif (value := read(source, path)) is not None:
                content.values.append((path, value))
        return content

    @soap("RetrievePropertiesEx")
    def retrieve_first_page(self, specs: list[Any], options: Any) -> Any:
        contents = self._retrieve(specs)
        return self._page(contents, self._limit(options.maxObjects)) if contents else None

    @soap("ContinueRetrievePropertiesEx")
    def retrieve_next_page(self, token: str) -> Any:
        if token not in self._pages:
            raise invalid_argument("token")
        return self._page(*self._pages.pop(token))

    @soap("CancelRetrievePropertiesEx")
    def discard_pages(self, token: str) -> None:
        if self._pages.pop(token, None) is None:
            raise invalid_argument("token")

    def _page(self, contents: list[Content], size: int) -> Page:
        if len(contents) <= size:
            return Page(contents, None)
        token = self.world.new_id("")
        self._pages[token] = contents[size:], size
        return Page(contents[:size], token)

    def _limit(self, asked: int | None) -> int:
        if asked is not None and asked <= 0:
            raise invalid_argument("options")
        return min(asked or self._session.page_size, self._session.page_size)

    @soap("CreateFilter")
    def create_filter(self, spec: Any, partial_updates: bool) -> Any:
        # Whole properties are a valid answer to `partial_updates` too.
        self._filters.append(Filter(self._session, spec, self._woken.set))
        self._woken.set()
        return self._filters[-1].ref

    @soap("CancelWaitForUpdates")
    def cancel_wait(self) -> None:
        self._cancellations += 1
        self._woken.set()

    @soap("WaitForUpdates")
    async def wait_without_options(self, version: str | None) -> Any:
        return await self.wait(version, None)

    @soap("WaitForUpdatesEx")
    async def wait(self, version: str | None, options: Any) -> Any:
        options = options or _Query.WaitOptions()
        limit = self._limit(options.maxObjectUpdates)
        cancellations = self._cancellations
        try:
            async with asyncio.timeout(options.maxWaitSeconds), self._turn:
                if version and version == self._replayable:
                    return self._latest
                self._resume_from(version)
                while cancellations == self._cancellations:
                    self._woken.clear()
                    if self._advance(limit):
                        return self._latest
                    await self._woken.wait()
        except TimeoutError:
            return None
        raise vmodl.fault.RequestCanceled(msg="The task was canceled by a user.")

    def _resume_from(self, version: str | None) -> None:
        if not version:
            self._latest, self._replayable = _Query.UpdateSet(version=""), None
            for each in self._filters:
                each.start_over()
        elif version != self._latest.version:
            raise vmodl.query.InvalidCollectorVersion(msg=f"Version {version} is not current")

    def _advance(self, limit: int) -> bool:
        """Make the next `UpdateSet` the latest, if there is one."""
        self._filters = [each for each in self._filters if not each.gone]
        updates = []
        for each in self._filters:
            if update := each.take(limit):
                updates.append(update)
                limit -= len(update.objectSet)
        # A truncated series always gets its end, even an empty one.
        if not updates and not self._latest.truncated:
            return False
        self._replayable = None if self._latest.truncated else self._latest.version
        self._latest = _Query.UpdateSet(
            version=self.world.new_id(""),
            filterSet=updates,
            truncated=any(each.has_more for each in self._filters) or None,
        )
        return True
