"""A private property collector on the server, with one filter over one list view."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pyVmomi import vim, vmodl

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import Failure, Verdict
from cloudsync.vsphere.wire import obstacles
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.properties import Query
from cloudsync.vsphere.wire.rounds import OBJECTS_AT_ONCE
from cloudsync.vsphere.wire.soap import Login, Wire

GUEST = (
    *("runtime.powerState", *obstacles.PATHS),
    *("guest.net", "guest.ipStack", "guest.customizationInfo"),
)
SIGNS_OF_CHANGE = ("name", "runtime.host", "config.changeVersion")
"""When one of these changes, a VM's other properties are worth reading again."""
# Narrow paths, because the whole `info` of some tasks does not decode.
WATCHED = {
    vim.Task: ("info.state", "info.progress", "info.error", "info.result"),
    vim.VirtualMachine: GUEST + SIGNS_OF_CHANGE,
}
_POLL_SECONDS = 30  # Under the idle limit of common proxies and load balancers.
_OPTIONS = vmodl.query.PropertyCollector.WaitOptions(
    maxWaitSeconds=_POLL_SECONDS, maxObjectUpdates=OBJECTS_AT_ONCE
)


class Collector:
    """It belongs to one login, and each of its methods is one attempt."""

    def __init__(self, wire: Wire, op: Operation, login: Login) -> None:
        self._wire = wire
        self._op = op
        self._login = login
        self._ref: Ref = None
        self._version = ""
        self.view: Ref = None
        self.answered = False
        """Whether a poll has ever worked."""

    async def create(self) -> None:
        content = self._login.content
        self._ref = await self._call("CreatePropertyCollector", content.propertyCollector)
        self.view = await self._call("CreateListView", content.viewManager)
        query = Query(WATCHED, [(vim.view.ListView, "view")])
        spec = query.filter_spec(self._login.codec, [self.view], skip=True)
        await self._call("CreateFilter", self._ref, spec=spec, partialUpdates=False)

    async def destroy(self) -> None:
        with suppress(Failure):  # They die with the session in any case.
            if self._ref:
                await self._call("DestroyPropertyCollector", self._ref)
            if self.view:
                await self._call("DestroyView", self.view)

    async def modify_view(self, new: Mapping[str, Ref], old: Mapping[str, Ref]) -> list[str]:
        """Returns the ids of those that could not be added."""
        add, remove = dict(new), dict(old)
        while add or remove:
            try:
                changes = {"add": list(add.values()), "remove": list(remove.values())}
                for left_out in await self._call("ModifyListView", self.view, **changes):
                    add.pop(left_out._moId, None)
                break
            except Failure as failure:
                gone = failure.blocker if failure.verdict is Verdict.ABSENT else None
                if not (gone and (add.pop(gone, None) or remove.pop(gone, None))):
                    raise
        return [id for id in new if id not in add]

    async def poll(self) -> Any:
        """The next `UpdateSet`, or `None` if nothing has changed for a while."""
        update = await self._wire.send(
            self._op,
            "WaitForUpdatesEx",
            self._ref,
            {"version": self._version, "options": _OPTIONS},
            long_poll=_POLL_SECONDS,
            login=self._login,
        )
        self.answered = True
        if update is not None:
            self._version = update.version
        return update

    async def _call(self, method: str, this: Ref, **arguments: Any) -> Any:
        return await self._wire.send(self._op, method, this, arguments, login=self._login)
