"""List views and container views, which belong to the session that made them."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from pyVmomi import vim

from cloudsync.testing.vsphere.inventory import Entity
from cloudsync.testing.vsphere.objects import Managed, soap

if TYPE_CHECKING:
    from cloudsync.testing.vsphere.sessions import Session


class ViewManager(Managed):
    def __init__(self, session: "Session") -> None:
        super().__init__(
            session.world,
            vim.view.ViewManager("ViewManager"),
            session.objects,
            viewList=lambda: [v.ref for v in session.objects.values() if isinstance(v, View)],
        )
        self._session = session

    @soap("CreateListView")
    def create_list_view(self, members: list[Any]) -> Any:
        view = ListView(self._session)
        view.modify(members, [])
        return view.ref

    @soap("CreateContainerView")
    def create_container_view(self, container: Any, kinds: list[Any], recursive: bool) -> Any:
        return ContainerView(self._session, self.world.get(container, Entity), kinds, recursive).ref


class View(Managed):
    @soap("DestroyView")
    def destroy_view(self) -> None:
        self.remove()


class ListView(View):
    def __init__(self, session: "Session") -> None:
        super().__init__(
            session.world,
            vim.view.ListView(session.new_id()),
            session.objects,
            view=lambda: [member.ref for member in self._members.values()],
        )
        self._find = session.find
        self._members: dict[str, Managed] = {}
        self.world.listeners[self] = self._notice

    @soap("ModifyListView")
    def modify(self, add: list[Any], remove: list[Any]) -> list[Any]:
        """Returns the references that could not be added."""
        unresolved = []
        for ref in add:
            if found := self._find(ref):
                self._members[found.id] = found
            else:
                unresolved.append(ref)
        for ref in remove:
            self._members.pop(ref._moId, None)
        self.announce("view")
        return unresolved

    @soap("ResetListView")
    def reset(self, members: list[Any]) -> list[Any]:
        self._members.clear()
        return self.modify(members, [])

    def _notice(self, source: Managed, changed: Collection[str]) -> None:
        if source.gone and self._members.get(source.id) is source:
            self.modify([], [source.ref])


class ContainerView(View):
    def __init__(
        self, session: "Session", container: Entity, kinds: list[Any], recursive: bool
    ) -> None:
        def view() -> list[Any]:
            found = container.descendants() if recursive else container.contents()
            return [each.ref for each in found if not kinds or isinstance(each.ref, tuple(kinds))]

        super().__init__(
            session.world,
            vim.view.ContainerView(session.new_id()),
            session.objects,
            view=view,
            container=container.ref,
            type=kinds,
            recursive=recursive,
        )
        self.world.listeners[self] = self._notice

    def _notice(self, source: Managed, changed: Collection[str]) -> None:
        if "childEntity" in changed or "vm" in changed:
            self.announce("view")
