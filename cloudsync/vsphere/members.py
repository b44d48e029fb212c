"""Searching a whole vCenter for what bears a stack's mark."""

from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, retrying
from cloudsync.adapter.errors import NotFound, OperationFailed
from cloudsync.adapter.specs import bears_exactly
from cloudsync.vsphere.kinds.base import VSphereSpec
from cloudsync.vsphere.kinds.inventory import container, port_group
from cloudsync.vsphere.kinds.inventory.folder import Folder
from cloudsync.vsphere.kinds.inventory.port_group import DistributedPortGroup
from cloudsync.vsphere.kinds.inventory.resource_pool import ResourcePool
from cloudsync.vsphere.kinds.tagging import label
from cloudsync.vsphere.kinds.tagging.category import TagCategory
from cloudsync.vsphere.kinds.tagging.tag import Tag
from cloudsync.vsphere.kinds.vm import state as vm_state
from cloudsync.vsphere.kinds.vm.files import LAYOUT, clone_depth
from cloudsync.vsphere.kinds.vm.spec import VirtualMachine
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.inventory import unescape
from cloudsync.vsphere.wire.properties import Properties, Query, retrieve_existing

_PAGE = 300


class Search:
    def __init__(self, session: VSphereSession, op: Operation, stack: str) -> None:
        self._session = session
        self._op = op
        self._stack = stack

    async def containers(self) -> list[tuple[VSphereSpec, int]]:
        """Folders and pools, each with how many of its kind it lies in."""
        found: list[tuple[VSphereSpec, int]] = []
        for kind in (Folder, ResourcePool):
            every = [own async for own in self._every(kind._type, "parent", "customValue")]
            parents = {own.ref._moId: getattr(own.get("parent"), "_moId", "") for own in every}
            for own in every:
                if container.is_marked(kind._noun, own, self._stack):
                    found.append((kind(id=own.ref._moId), _depth(own.ref._moId, parents)))
        return found

    async def vms(self) -> list[tuple[VSphereSpec, int]]:
        """Each with how many VMs it is a linked clone of, directly or not."""
        found: list[tuple[VSphereSpec, int]] = []
        async for own in self._every(vim.VirtualMachine, "parent", "config.extraConfig", LAYOUT):
            folder = (own.get("parent") or own.ref)._moId
            ours = vm_state.mark(folder, unescape(own["name"]), self._stack)
            if bears_exactly(vm_state.extra_config(own).get(vm_state.CREATED), ours):
                found.append((VirtualMachine(id=own.ref._moId), clone_depth(own)))
        return found

    async def others(self) -> list[VSphereSpec]:
        found: list[VSphereSpec] = []
        paths = port_group.SWITCH, port_group.DESCRIPTION
        async for own in self._every(DistributedPortGroup._type, *paths):
            if port_group.is_marked(own, self._stack):
                found.append(DistributedPortGroup(id=own.ref._moId))
        for kind in (TagCategory, Tag):
            with suppress(OperationFailed, NotFound):  # A role need not allow tagging at all.
                for record in await self._session.tagging.every(self._op, kind._path):
                    if label.is_marked(record, self._stack):
                        found.append(kind(id=record["id"]))
        return found

    async def _every(self, type: Any, *paths: str) -> AsyncIterator[Properties]:
        """What may not be read shows no mark, and must not fail the search."""
        session, op, query = self._session, self._op, Query({type: ("name", *paths)})
        refs = await session.inventory.every(op, type, (await session.wire.content(op)).rootFolder)
        for start in range(0, len(refs), _PAGE):
            page = refs[start : start + _PAGE]
            found = await retrying(op, partial(retrieve_existing, session.wire, op, page, query))
            for own in found.values():
                if "name" in own:
                    yield own


def _depth(id: str, parents: dict[str, str]) -> int:
    above = set()
    while (id := parents[id]) in parents and id not in above:
        above.add(id)
    return len(above)
