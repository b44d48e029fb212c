"""Watching resources and operations, with one poll for all who wait on the same one."""

from yarl import URL

from cloudsync.azure.documents import Body, is_busy, is_running, provisioning_state
from cloudsync.azure.ids import ArmId
from cloudsync.azure.wire import Wire
from cloudsync.core.explanation import WaitKind
from cloudsync.core.operation import Operation
from cloudsync.core.session import Session
from cloudsync.core.watching import Poller


class Watcher:
    def __init__(self, session: Session, wire: Wire) -> None:
        self._wire = wire
        self._poller = Poller(session, self._fetch, lane=lambda url: url.path.lower())

    async def until_idle(
        self, op: Operation, id: ArmId, *, seen: Body | None = None, kind: WaitKind = "blocked"
    ) -> Body | None:
        """Return the resource once nothing is in progress on it, or `None` once it is gone."""
        return await self._poller.until(
            op,
            self._wire.url_of(id),
            lambda body: provisioning_state(body) if body and is_busy(body) else None,
            what=id.label,
            kind=kind,
            last_seen=provisioning_state(seen) if seen else None,
        )

    async def until_ended(self, op: Operation, link: str) -> None:
        """Wait for somebody else's operation, however it ends."""

        def judge(body: Body | None) -> str | None:
            status = str(body.get("status", "Succeeded")) if body else "Succeeded"
            return status if is_running(status) else None

        url = self._wire.follow(link)
        await self._poller.until(op, url, judge, what=f"operation {url.name}", kind="blocked")

    async def _fetch(self, op: Operation, urls: list[URL]) -> dict[URL, Body | None]:
        """The URLs of one lane are spellings of one resource."""
        return dict.fromkeys(urls, await self._wire.read(op, urls[0]))
