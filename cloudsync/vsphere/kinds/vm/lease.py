"""One import's lease: uploading under it, keeping it alive, and leaving nothing if that fails."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pyVmomi import vim
from yarl import URL

from cloudsync.adapter.engine import Operation, poll, retrying
from cloudsync.adapter.errors import (
    CloudsyncError,
    ConnectionFailed,
    Failure,
    OperationFailed,
    Verdict,
)
from cloudsync.adapter.wire import Content, Garbled, Reply, Request
from cloudsync.vsphere.kinds.content.uploading import or_undo
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.classifier import classify
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.ovf import Package
from cloudsync.vsphere.wire.properties import Properties, Query, retrieve_existing
from cloudsync.vsphere.wire.transfers import is_from_a_proxy

_STATE = Query({vim.HttpNfcLease: ("state", "info", "error")})
_WORK = Query({vim.VirtualMachine: ("name", "recentTask"), vim.Task: tasks.SUMMARY}, [tasks.RECENT])
_HEARTBEAT = 20
_ABORT_SECONDS = 15  # The clean-up would not outlast one request that hangs.
# As govmomi sends them, which follows ovftool.
_FOR_A_DISK = "POST", {"Content-Type": "application/x-vnd.vmware-streamVmdk"}
_FOR_A_FILE = "PUT", {"Overwrite": "t"}


class Lease:
    """It belongs to one login, and is no use after that has ended."""

    _ref: Ref | None = None
    _vm: Ref | None = None
    _percent = 0
    _aborts = 0

    def __init__(self, session: VSphereSession, op: Operation) -> None:
        self._session, self._op, self._wire = session, op, session.wire

    @property
    def was_granted(self) -> bool:
        return self._ref is not None

    @property
    def failed_alone(self) -> bool:
        """Whether the requests before and after its upload went through."""
        return self.was_granted and self._aborts <= 1

    async def run(
        self, pool: Ref, arguments: dict[str, Any], package: Package, items: Sequence[Any]
    ) -> Ref:
        """Returns the VM, which then has all its files."""
        self._ref = await self._wire.send(self._op, "ImportVApp", pool, arguments, writes=True)
        try:
            async with or_undo(self._session, self._op, self._give_up):
                info = await self._ready()
                self._vm = info.entity
                await self._fill(info, package, items)
                if ended := await retrying(self._op, self._complete):
                    raise ended
        except Failure as failure:
            failure.over = True
            if failure.verdict is Verdict.ABSENT:  # The lease is, and not what we want to make.
                failure.verdict = Verdict.RETRY
            raise
        return self._vm

    async def _ready(self) -> Any:
        def judge(lease: Properties | None) -> str | None:
            return "initializing" if lease and lease.get("state") == "initializing" else None

        if judge(lease := await self._read()):
            lease = await poll(self._op, self._read, judge, what="vSphere to prepare the import")
        if lease is None or lease.get("state") != "ready":
            raise _ended(lease)
        return lease["info"]

    async def _fill(self, info: Any, package: Package, items: Sequence[Any]) -> None:
        targets = {each.importKey: each for each in info.deviceUrl}
        # In the archive's order, since a server without ranges can only be read forwards.
        files = sorted(((package.files[i.path], i) for i in items), key=lambda each: each[0].start)
        total, done = sum(content.size for content, _ in files), 0
        pause = min(_HEARTBEAT, max(1, info.leaseTimeout / 4))
        heartbeat = self._session.tasks.start(self._keep_alive(pause), name="cloudsync: lease")
        try:
            for content, item in files:
                if item.deviceId not in targets:
                    raise OperationFailed(f"vSphere gives no place to upload {content.name} to")

                def note(sent: int, before: int = done) -> None:
                    self._percent = min(99, 100 * (before + sent) // max(1, total))

                await self._upload(content, targets[item.deviceId], item.create, note)
                done += content.size
        finally:
            heartbeat.cancel()

    async def _upload(
        self, content: Content, target: Any, is_file: bool, note: Callable[[int], None]
    ) -> None:
        own = self._session.url
        url = URL(target.url.replace("://*/", f"://{own.raw_authority}/", 1), encoded=True)
        url = url.with_host(str(own.host)) if url.host == "*" else url
        if url.scheme not in ("https", own.scheme):
            raise OperationFailed(f"vSphere asks for {content.name} to be sent without TLS")
        method, headers = _FOR_A_FILE if is_file else _FOR_A_DISK
        if is_own := url.origin() == own.origin():  # No host gets vCenter's cookie.
            headers = headers | {"Cookie": (await self._wire.login(self._op)).cookie}
        request = Request(
            what=f"the upload of {content.name}",
            method=method,
            url=url,
            headers=headers,
            writes=True,
            thumbprint=None if is_own else target.sslThumbprint,
        )
        decode = partial(_check_upload, content.name)
        await self._session.transport.upload(self._op, request, content, decode, note)

    async def _keep_alive(self, pause: float) -> None:
        op = self._session.new_operation("keep an import's lease")
        while True:
            await asyncio.sleep(pause)
            with suppress(Failure, CloudsyncError):  # If the lease has ended, the upload fails.
                arguments = {"percent": self._percent}
                await self._wire.send(op, "HttpNfcLeaseProgress", self._ref, arguments)

    async def _complete(self) -> Failure | None:
        """It returns what has ended the lease, for which trying this again is no cure."""
        try:
            await self._wire.send(self._op, "HttpNfcLeaseComplete", self._ref, {}, writes=True)
        except Failure:
            lease = await self._read()
            if lease and lease.get("state") == "ready":
                raise
            if lease and lease.get("state") == "error":
                return _ended(lease)
        return None

    async def _give_up(self, op: Operation) -> None:
        """Only by requests of its own, since the client's shared work may be ending too.

        vCenter removes the VM with the lease (the API reference). If it stays, we do.
        """
        await retrying(op, partial(self._abort, op))
        while self._vm and await retrying(op, partial(self._remove, op, self._vm)):  # noqa: ASYNC110
            await asyncio.sleep(op.policy.min_poll_interval)

    async def _abort(self, op: Operation) -> None:
        self._aborts += 1
        try:
            async with asyncio.timeout(_ABORT_SECONDS):
                await self._wire.send(op, "HttpNfcLeaseAbort", self._ref, {})
        except TimeoutError:
            raise Failure(Verdict.UNKNOWN, ConnectionFailed("no reply to its abort")) from None
        except Failure as failure:
            if failure.error.code is None:  # A fault says that it has ended already.
                raise

    async def _remove(self, op: Operation, ref: Ref) -> bool:
        """Whether it is still there."""
        found = await retrieve_existing(self._wire, op, [ref], _WORK)
        if (vm := found.get(ref._moId)) and not tasks.unfinished(vm, found):
            await self._wire.send(op, "Destroy_Task", ref, {})
        return bool(vm)

    async def _read(self) -> Properties | None:
        read = partial(retrieve_existing, self._wire, self._op, [self._ref], _STATE)
        return next(iter((await retrying(self._op, read)).values()), None)


def _ended(lease: Properties | None) -> Failure:
    # It times out in an outage, through which nobody could renew it.
    if lease and (fault := lease.get("error")) and not isinstance(fault, vim.fault.Timedout):
        return classify(fault)
    return Failure(Verdict.RETRY, OperationFailed("the import's lease has ended"))


def _check_upload(name: str, reply: Reply) -> None:
    if is_from_a_proxy(reply):
        raise Garbled
    if reply.status // 100 != 2:
        why = " ".join(reply.body[:300].decode(errors="replace").split())
        error = OperationFailed(f"the host refused {name}: {why}".rstrip(": "), status=reply.status)
        # A lease that has ended, as with its login, takes its URLs along.
        may_pass = reply.status in (401, 403, 404, 500)
        raise Failure(Verdict.RETRY if may_pass else Verdict.FATAL, error)
