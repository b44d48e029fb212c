"""Reading VMs by id and by name, at a cost that a whole fleet shares.

Even one VM is read as a set. From 7.2 a follower passes that to the leader, unless it has itself
been the leader since it started. So it is fresher than `one.vm.info`, but can still be stale.
"""

from collections.abc import Iterable
from functools import partial

from cloudsync.adapter.engine import Operation, retrying
from cloudsync.opennebula.documents import Document, id_list
from cloudsync.opennebula.states import signs
from cloudsync.opennebula.vm_names import VmNames
from cloudsync.opennebula.wire import Wire

PAGE, SHORT_PAGE = 200, 2000
"""How many VMs to ask for at once, whole or in short form. Either is a reply of a few MB."""
_SET = "one.vmpool.infoset"


class VmReads:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._names: dict[int, VmNames] = {}

    async def by_id(self, op: Operation, id: int) -> Document | None:
        vm = (await self._wire.rounds.ask(op, "a read of VMs", id, self._read, limit=PAGE)).get(id)
        # A set leaves out what is forbidden as if it did not exist. Asking for it tells which.
        return vm or await self._wire.read(op, "one.vm.info", id)

    async def ids_named(self, op: Operation, name: str, whose: int, *, insist: bool) -> list[int]:
        """Some may be gone or renamed by now. To `insist` is to look again, harder."""
        names = self._names.get(whose)
        if not (insist and names and names.has_just_insisted):
            what, rounds = f"the VMs' names (filter {whose})", self._wire.rounds
            names = await rounds.ask(op, what, insist, partial(self._list, whose), limit=PAGE)
        assert names
        return names.ids(name)

    def forget_names(self) -> None:
        self._names.clear()

    async def some(self, op: Operation, ids: Iterable[int], *, whole: bool) -> dict[int, Document]:
        """Any number of them, packed, with their signs at hand."""
        found: dict[int, Document] = {}

        def keep(vm: Document) -> None:
            found[vm.id] = vm
            signs(vm)
            vm.pack()

        ordered, size = sorted(ids), PAGE if whole else SHORT_PAGE
        for start in range(0, len(ordered), size):
            page = id_list(ordered[start : start + size])
            await retrying(op, partial(self._wire.each_vm, op, keep, _SET, page, whole))
        return found

    async def _read(self, op: Operation, ids: list[int]) -> dict[int, Document]:
        found: list[Document] = []
        await self._wire.each_vm(op, found.append, _SET, id_list(ids), True)
        return {vm.id: vm for vm in found}

    async def _list(self, whose: int, op: Operation, insisted: list[bool]) -> VmNames:
        names = self._names.setdefault(whose, VmNames(self._wire, whose))
        await names.refresh(op, insist=True in insisted)
        return names
