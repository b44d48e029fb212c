"""What a stack needs to know of vSphere."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from cloudsync.adapter.engine import Address, Key, Operation, StackSupport, Unique, all_of
from cloudsync.adapter.specs import Spec, kind_of, kinds_under, references_in
from cloudsync.vsphere.kinds import guests
from cloudsync.vsphere.kinds.base import VSphereSpec
from cloudsync.vsphere.kinds.cluster.groups import HostGroup, VmGroup, group_name
from cloudsync.vsphere.kinds.cluster.item import ItemSpec
from cloudsync.vsphere.kinds.cluster.module import ClusterModule
from cloudsync.vsphere.kinds.cluster.rules import VmHostRule
from cloudsync.vsphere.kinds.content.file import DatastoreFile
from cloudsync.vsphere.kinds.content.item import LibraryItem
from cloudsync.vsphere.kinds.content.library import (
    ContentLibrary,
    ContentLibraryResult,
    library_spec,
)
from cloudsync.vsphere.kinds.inventory.container import ContainerSpec
from cloudsync.vsphere.kinds.inventory.folder import Folder
from cloudsync.vsphere.kinds.inventory.port_group import DistributedPortGroup
from cloudsync.vsphere.kinds.inventory.resource_pool import ResourcePool
from cloudsync.vsphere.kinds.tagging.category import TagCategory, TagCategoryResult, category_spec
from cloudsync.vsphere.kinds.tagging.label import LabelSpec
from cloudsync.vsphere.kinds.tagging.tag import Tag
from cloudsync.vsphere.kinds.vm.placement import FailureDomain
from cloudsync.vsphere.kinds.vm.result import VirtualMachineResult
from cloudsync.vsphere.kinds.vm.snapshot import Snapshot, SnapshotResult, spelling_of, vm_spelt
from cloudsync.vsphere.kinds.vm.spec import LAYERS_PER_LINK, VirtualMachine
from cloudsync.vsphere.session import Settings, VSphereSession


class _Place(NamedTuple):
    """Where something is, as far as its spec says."""

    start: Hashable
    """`"/"` if `names` is a whole path, and otherwise what they start from."""
    names: tuple[str, ...] = ()

    def child(self, name: str) -> "_Place":
        return _Place(self.start, (*self.names, name))


def _is_vague(place: _Place) -> bool:
    start = place.start
    return start == "the only datacenter" or (type(start) is tuple and start[0] == "in")


class VSphereStacks(StackSupport[VSphereSession]):
    creates_show_late = True

    def __init__(self, url: str, settings: Settings) -> None:
        super().__init__(("vsphere", url))
        self._datacenter = settings.datacenter
        self._default_domain = settings.failure_domain
        self._vms: dict[Key, set[Key]] = defaultdict(set)
        """The stack's VMs by all that they can be called, once `check` has seen them."""

    def key(self, spec: VSphereSpec) -> Key:
        return self.account, spec._noun, self._place(spec)

    def canonical(self, spec: Any, field: str, value: Any) -> Any:
        if field in ("cluster", *kind_of(spec).scope) and not isinstance(value, tuple):
            return self._place(value)
        return super().canonical(spec, field, value)

    def aliases(self, spec: VSphereSpec) -> Iterable[Key]:
        if isinstance(spec, ItemSpec):
            yield self._alias(type(spec), "name", spec._item_name())
        elif names := self._place(spec).names:
            yield self._alias(type(spec), "name", names[-1])
            yield self._alias(type(spec), "end of path", names)
        if isinstance(spec, DatastoreFile):  # As a VM's CD-ROM names it.
            yield self._alias(DatastoreFile, "name", "[{}] {}".format(*spec._place()))
        if isinstance(spec, VmHostRule | HostGroup):
            # Which VMs a host group concerns, or a rule that names no group, we cannot tell.
            yield self._alias(VmGroup, "bound", group_name(getattr(spec, "vm_group", None)))
        if isinstance(spec, Snapshot) and spec.vm:
            yield from (("snapshots", name) for name in self._all_names(spec.vm))

    def called(self, spec: VSphereSpec, name: str) -> Iterable[Key]:
        names = (self._alias(type(spec), "name", each) for each in (name, spec.id))
        return *names, self._alias(type(spec), "end of path", (name,))

    def spelt_twice(self, specs: Sequence[VSphereSpec]) -> Iterable[Spec]:
        places = [(spec, self._place(spec)) for spec in specs if not spec.id]
        # A bare name or a default stands for every place whose path ends in it.
        vague = {(spec._noun, p.names): p for spec, p in places if _is_vague(p)}
        for spec, place in places:
            endings = (place.names[start:] for start in range(len(place.names)))
            if any(vague.get((spec._noun, names), place) != place for names in endings):
                yield spec

    def mentions(self, spec: VSphereSpec) -> Iterable[Key]:
        for each in references_in(spec):
            yield from self._naming(each.to, each.value)
        if isinstance(spec, VirtualMachine):
            yield from self._needed_by(spec)

    def check(self, specs: Mapping[Key, Any]) -> None:
        for key, spec in specs.items():
            for name in self._all_names(spec) if isinstance(spec, VirtualMachine) else ():
                self._vms[name].add(key)

    def leaves_remains(self, spec: Any) -> bool:
        return isinstance(spec, DatastoreFile)

    def parent(self, spec: VSphereSpec) -> Key | None:
        if not isinstance(spec, Snapshot):
            return None
        vm = spec.vm or VirtualMachine(id=str(spec.id).partition("/")[0])
        keys = {key for name in self._naming(VirtualMachine, vm) for key in self._vms[name]}
        if not keys and spec.id:  # Its VM may have been dropped with it.
            return self.key(VirtualMachine(id=spec.id.partition("/")[0]))
        return keys.pop() if len(keys) == 1 else None

    def parent_spec(self, spec: VSphereSpec) -> Spec | None:
        vm = spec.vm if isinstance(spec, Snapshot) else None
        return vm._alone() if isinstance(vm, VirtualMachine) else None

    def address(self, spec: Any, result: Any, keeper: VSphereSpec) -> Address:
        """By the spec alone where it can, so that it stays the same once the resource is there."""
        if isinstance(spec, DatastoreFile):
            return spec._address()
        home, _, own = str(spec.id).partition("/") if spec.id else ("", "", "")
        if isinstance(spec, ItemSpec):
            return Address(
                guests.place_for(spec, home or str(spec.cluster or "")), spec._item_name()
            )
        if isinstance(spec, Snapshot):
            is_at_home = self.parent(spec) == self.key(keeper)
            place = guests.place_for(spec, "" if is_at_home else home or spelling_of(spec.vm))
            return Address(place, spec.name or (result.name if result else own))
        return Address(guests.place_for(spec, ""), spec.id)

    async def found_at(
        self, session: VSphereSession, op: Operation, place: str, keeper: Any
    ) -> Mapping[str, Spec]:
        kind, within = guests.parse_place(place)
        if kind is None:  # A later release wrote it.
            return {}
        if kind is DatastoreFile:
            return await DatastoreFile._found_in(session, op, within)
        filters: Any
        if kind is Snapshot:
            filters = kind._filters(vm=vm_spelt(within) if within else VirtualMachine(id=keeper.id))
        elif kind is ClusterModule:
            filters = kind._filters()
        else:
            cluster = within or (await session.inventory.cluster(op, None))._moId
            filters = kind._filters(cluster=cluster)
        found = (await kind._page(session, op, filters, None)).members
        # Of two that share a name, nothing says which is the stack's.
        counts = Counter(each.name for each in found)
        return {each.name: kind(id=each.id) for each in found if counts[each.name] == 1}

    def depends_on(self, spec: VSphereSpec, result: Any) -> Iterable[Key]:
        if isinstance(spec, Snapshot):
            return [(VirtualMachineResult, result.vm)]
        if isinstance(spec, Tag):
            return [(TagCategoryResult, result.category)]
        if isinstance(spec, LibraryItem):
            return [(ContentLibraryResult, result.library)]
        if isinstance(spec, VirtualMachine) and result.linked_to:
            return [(SnapshotResult, result.linked_to)]
        return ()

    def unique_values(self, spec: VSphereSpec, result: Any) -> tuple[list[Unique], list[Unique]]:
        """A static address, which two VMs that run must not share."""
        if not isinstance(spec, VirtualMachine):
            return [], []
        has = result.addresses if result else ()
        wants = spec.customization._static_addresses() if spec.customization else has
        return [Unique("address", each) for each in has], [
            Unique("address", each) for each in wants
        ]

    def has_unseen_users(self, spec: Any) -> bool:
        """A VM's result may lack the tags, groups and networks that its spec does not name."""
        is_media = isinstance(spec, LibraryItem | DatastoreFile)
        return is_media or isinstance(spec, Tag | VmGroup | ClusterModule | DistributedPortGroup)

    def can_move(self, former: Any, spec: Any) -> bool:
        """A tag stays in its category, and a port group on its switch, however those are spelt."""
        if isinstance(spec, Tag | DistributedPortGroup | LibraryItem):
            return bool(former.name != spec.name)
        return kind_of(spec).marked

    def layer(self, spec: VSphereSpec) -> int:
        if isinstance(spec, ContainerSpec):  # How deep it lies.
            names = self._place(spec).names
            return len(names) - names.index(spec._root) - 1 if spec._root in names else len(names)
        linked = isinstance(spec, VirtualMachine) and spec.linked_clone
        return super().layer(spec) + (LAYERS_PER_LINK if linked else 0)

    async def wait_for_late_creates(self, session: VSphereSession, op: Operation) -> None:
        await session.clones.wait_for_unexplained(op, (await session.wire.content(op)).taskManager)

    async def members(
        self, session: VSphereSession, op: Operation, stack: str
    ) -> Sequence[tuple[Spec, int]]:
        marked: list[Any] = [kind.spec for kind in kinds_under(VSphereSpec) if kind.marked]
        found = await all_of(partial(spec._marked_by, session, op, stack) for spec in marked)
        return [
            (spec(id=id), spec._layer + height)
            for spec, heights in zip(marked, found, strict=True)
            for id, height in heights.items()
        ]

    def _needed_by(self, vm: VirtualMachine) -> Iterator[Key]:
        """Besides what its spec refers to."""
        inherits = vm._origin and vm.failure_domain is None and vm.vm_group is None
        domain = (self._default_domain if inherits else vm.failure_domain) or FailureDomain()
        yield from self._naming(ResourcePool, vm.pool or domain.pool)
        if group := group_name(vm.vm_group or domain.vm_group):
            yield self._alias(VmGroup, "name", group)
            # If it were powered on before its group's rules exist, it could start in any zone.
            yield self._alias(VmGroup, "bound", group)
            yield self._alias(VmGroup, "bound", None)
        if vm.linked_clone or vm.template_snapshot:
            template = vm.template
            by_spec = isinstance(template, VirtualMachine)
            names = self._all_names(template) if by_spec else self._naming(VirtualMachine, template)
            yield from (("snapshots", name) for name in names)

    def _naming(self, kind: type[Spec], reference: object) -> list[Key]:
        """The keys and aliases of what a reference may mean."""
        if isinstance(reference, VSphereSpec):
            return [self.key(reference)]
        if not isinstance(reference, str):
            return []
        if not reference.startswith("/") or issubclass(kind, ItemSpec | LabelSpec):
            return [self._alias(kind, "name", reference)]
        names = self._place(reference).names
        return [self._alias(kind, "end of path", names[start:]) for start in range(len(names))]

    def _all_names(self, vm: object) -> list[Key]:
        aliases = self.aliases(vm) if isinstance(vm, VirtualMachine) else ()
        return [*self._naming(VirtualMachine, vm), *aliases]

    def _alias(self, kind: type[Spec], how: str, what: Hashable) -> Key:
        return self.account, kind._noun, how, what

    def _place(self, it: Any) -> _Place:
        """Of a spec, a path or a name. `None` is the only cluster or switch."""
        if isinstance(it, VSphereSpec):
            name = getattr(it, "name", "")
            if it._read_only and not it.id:
                return self._place(name)
            return _Place(("id", it.id)) if it.id else self._home(it).child(name)
        if it and it.startswith("/"):
            return _Place("/", tuple(filter(None, it.split("/"))))
        return _Place(("in", self._datacenter), (it,) if it else ())

    def _home(self, spec: Any) -> _Place:
        match spec:
            case TagCategory():
                return _Place("tags")
            case ContentLibrary():
                return _Place("libraries")
            case LibraryItem(library=library):
                return self._place(library_spec(library))
            case DatastoreFile(datastore=datastore):
                return _Place(self._place(datastore))
            case Tag(category=str(category)):
                return self._place(category_spec(category))
            case Tag(category=parent) | Snapshot(vm=parent) | ItemSpec(cluster=parent):
                return self._place(parent)
            case DistributedPortGroup(switch=switch):  # Its path does not pass through its switch.
                return _Place(self._place(switch))
            case ResourcePool(parent=None, cluster=cluster):
                return self._place(cluster).child(ResourcePool._root)
        if parent := getattr(spec, spec._scope[0]):
            return self._place(parent)
        if self._datacenter is None:
            return _Place("the only datacenter", (Folder._root,))
        return self._place(f"/{self._datacenter}/{Folder._root}")
