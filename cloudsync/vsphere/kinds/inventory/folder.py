"""Inventory folders."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from pyVmomi import vim

from cloudsync.adapter.engine import Operation, Options, Step, StepAside, write_path
from cloudsync.adapter.errors import OperationFailed, Reason, not_empty
from cloudsync.adapter.specs import Change, NameFilter, Page, reference, with_raw
from cloudsync.adapter.wire import listing
from cloudsync.vsphere.kinds.base import VSphereResult, resolve
from cloudsync.vsphere.kinds.entity import Entity, EntitySpec, entity_shape
from cloudsync.vsphere.kinds.inventory.container import Container
from cloudsync.vsphere.kinds.listing import matching, page_of
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref


class FolderResult(VSphereResult):
    """A folder. Its `id` is the managed object's, such as `group-v7`."""

    parent: str | None
    """The id of its folder or datacenter."""
    contents: tuple[str, ...]
    """The ids of what lies directly in it."""


class Folder(EntitySpec):
    """A folder, of the same type as its parent."""

    _noun = "folder"
    _result = FolderResult
    _filters = NameFilter
    _type = vim.Folder
    _shape = entity_shape(vim.Folder, "childEntity", "customValue")
    _scope = ("parent",)

    parent: Annotated["Folder | FolderResult | str", reference(str)] | None = None
    """With `name`, its identity. The datacenter's VM folder by default."""

    def _bind(self, session: VSphereSession, op: Operation, options: Options) -> "_Folder":
        return _Folder(self, session, op, options)

    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref:
        return await find_folder(session, op, self.parent)

    @classmethod
    async def _page(
        cls,
        session: VSphereSession,
        op: Operation,
        filters: NameFilter,
        cursor: Sequence[Ref] | None,
    ) -> Page[FolderResult]:
        refs = cursor or await matching(session, op, cls._type, filters)
        page = await page_of(session, op, cls._shape, refs)
        return Page([_result(each) for each in page.members], page.cursor)


FolderReference = Annotated[Folder | FolderResult | str, reference(str)]


async def find_folder(session: VSphereSession, op: Operation, folder: object) -> Ref:
    if folder is None:
        return await session.inventory.vm_folder(op)
    return await resolve(session, op, vim.Folder, "folder", folder)


class _Folder(Container[FolderResult]):
    def contents(self, state: Entity) -> Sequence[Ref]:
        return state.own.get("childEntity") or ()

    def create(self, stored_name: str) -> Step:
        changes = [Change("name", None, self.name_to_create())]
        return self.step("create", "CreateFolder", self.parent, changes, name=stored_name)

    def rename(self, ref: Ref, stored_name: str) -> Step:
        return self.step("name it", "Rename_Task", ref, newName=stored_name)

    async def next_removal(self, state: Entity) -> Step:
        if not isinstance(state.parent, vim.Folder):
            raise OperationFailed("it is one of vCenter's own folders, which cannot be deleted")
        if isinstance(state.ref, vim.StoragePod):  # To vCenter, a kind of folder.
            raise OperationFailed("it is a datastore cluster, not a folder")
        if not (contents := self.contents(state)):
            return await self.remove_twin() or self.step("destroy", "Destroy_Task", state.ref)
        if not self.options.cascade:
            raise not_empty(await self.labels_of(contents))
        if others := [c for c in contents if type(c) not in (vim.Folder, vim.VirtualMachine)]:
            raise OperationFailed(
                f"it holds {listing(await self.labels_of(others))}, and a cascade deletes only "
                "VMs and folders"
            )
        raise StepAside(partial(self._delete_each, state.ref, contents))

    def result(self, state: Entity) -> FolderResult:
        return _result(state)

    async def _delete_each(self, folder: Ref, contents: Sequence[Ref]) -> None:
        """vCenter's own cascade would fail on a running VM, and destroy borrowed disks."""
        from cloudsync.vsphere.kinds.vm.spec import VirtualMachine

        refusals = []
        for ref in contents:
            kind = Folder if isinstance(ref, vim.Folder) else VirtualMachine
            child = kind(id=ref._moId)._bind(self.session, self.op, self.options)
            # The earlier ones took time, in which it may have been moved out.
            try:
                await write_path.delete(
                    self.session, self.op, child, lambda it: it.parent == folder
                )
            except OperationFailed as error:
                if error.reason not in (Reason.IN_USE, Reason.NOT_EMPTY):
                    raise
                refusals.append(error)
        # Otherwise the next round tries those again, whose linked clones may have gone by now.
        if len(refusals) == len(contents):
            raise refusals[0]


def _result(state: Entity) -> FolderResult:
    return with_raw(
        FolderResult(
            id=state.ref._moId,
            name=state.name,
            parent=state.parent and state.parent._moId,
            contents=tuple(child._moId for child in state.own.get("childEntity") or ()),
        ),
        state.as_vendor_object,
    )
