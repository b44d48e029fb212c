"""Inventory folders."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options, Step, StepAside, write_path
from cloudsync.adapter.errors import OperationFailed, Reason, not_empty
from cloudsync.adapter.specs import Change, NameFilter, reference
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.base import VSphereResult, resolve, spec_class_of
from cloudsync.vsphere.kinds.entity import Entity
from cloudsync.vsphere.kinds.inventory.container import Container, ContainerSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref


class FolderResult(VSphereResult):
    """A folder. Its `id` is the managed object's, such as `group-v7`."""

    parent: str | None
    """The id of its folder or datacenter."""
    contents: tuple[str, ...]
    """The ids of what lies directly in it."""

    if TYPE_CHECKING:

        def to_spec(self) -> "Folder": ...


class Folder(ContainerSpec):
    """A folder, of the same type as its parent.

    Deleting it with `cascade=True` deletes its VMs and folders one by one, as `delete` does. A
    template in it also needs `adopt=True`. What is moved out meanwhile stays. If any of its
    contents is protected, none is deleted.
    """

    _noun = "folder"
    _result = FolderResult
    _filters = NameFilter
    _type = vim.Folder
    _paths = ("childEntity", "customValue")
    _root = "vm"
    _contents = ("childEntity",)
    _cascades_to = vim.Folder, vim.VirtualMachine
    _renaming = "Rename_Task", "newName"
    _scope = ("parent",)

    parent: Annotated["Folder | FolderResult | str", reference(str)] | None = None
    """With `name`, its identity. The datacenter's VM folder by default."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Folder":
        return _Folder(self, session, op, options)

    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref:
        return await find_folder(session, op, self.parent)

    @classmethod
    def _describe(cls, own: Mapping[str, Any]) -> dict[str, Any]:
        return {"contents": tuple(child._moId for child in own.get("childEntity") or ())}


FolderReference = Annotated[Folder | FolderResult | str, reference(str)]


async def find_folder(session: VSphereSession, op: Operation, folder: object) -> Ref:
    if folder is None:
        return await session.inventory.vm_folder(op)
    return await resolve(session, op, vim.Folder, "folder", folder)


class _Folder(Container[FolderResult]):
    def create(self, stored_name: str, changes: Sequence[Change]) -> Step:
        return self.step("create", "CreateFolder", self.parent, changes, name=stored_name)

    async def next_removal(self, state: Entity) -> Step:
        if not isinstance(state.parent, vim.Folder):
            raise OperationFailed("it is one of vCenter's own folders, which cannot be deleted")
        if isinstance(state.ref, vim.StoragePod):  # To vCenter, a kind of folder.
            raise OperationFailed("it is a datastore cluster, not a folder")
        if not (contents := self.contents(state)):
            return await self.remove_twin() or self.step("destroy", "Destroy_Task", state.ref)
        if not self.options.cascade:
            raise not_empty(await self.labels_of(contents))
        if others := [c for c in contents if type(c) not in Folder._cascades_to]:
            raise OperationFailed(
                f"it holds {listing(await self.labels_of(others))}, and a cascade deletes only "
                "VMs and folders"
            )
        raise StepAside(partial(self._delete_each, state.ref, contents))

    async def _delete_each(self, folder: Ref, contents: Sequence[Ref]) -> None:
        """vCenter's own cascade would fail on a running VM, and destroy borrowed disks."""

        async def is_still_inside(child: Any) -> bool:
            """The earlier ones took time, in which it may have been moved out."""
            return bool(child.parent == folder)

        delete, refusals = partial(write_path.delete, self.session, self.op), []
        for ref in contents:
            kind = spec_class_of(ref) or Folder
            child = kind(id=ref._moId)._bind(self.session, self.op, self.options)
            try:
                await delete(child, is_still_inside)
            except OperationFailed as error:
                if error.reason not in (Reason.IN_USE, Reason.NOT_EMPTY):
                    raise
                refusals.append(error)
        # Otherwise the next round tries those again, whose linked clones may have gone by now.
        if len(refusals) == len(contents):
            raise refusals[0]
