"""What has a name inside a parent in vCenter's inventory: VMs, folders, pools and port groups."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Generic, TypeVar

from pyVmomi import vim

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Bound,
    Lock,
    Operation,
    Options,
    R_co,
    Resource,
    Step,
    Target,
)
from cloudsync.adapter.errors import AlreadyExists, InvalidSpec, NotFound
from cloudsync.adapter.specs import Change
from cloudsync.vsphere.kinds.base import EntityName, VSphereSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.decoding import reference
from cloudsync.vsphere.wire.inventory import unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query, as_object_content
from cloudsync.vsphere.wire.reading import Shape


@dataclass(frozen=True)
class Entity:
    """One read of an entity."""

    ref: Ref
    own: Mapping[str, Any]
    parent: Ref | None
    busy_with: Sequence[Properties]

    @property
    def name(self) -> str:
        return unescape(self.own["name"])

    def as_vendor_object(self) -> Any:
        return as_object_content(self.ref, self.own)


E = TypeVar("E", bound=Entity)

_HOLDERS = {vim.Folder: vim.Datacenter, vim.ResourcePool: vim.ComputeResource}
"""What vCenter's own folders and root pools lie in, and so what their results give as `parent`."""


def entity_shape(type: Any, *paths: str, parent: str = "parent") -> Shape[Entity]:
    def build(own: Properties, found: Found) -> Entity:
        return Entity(own.ref, own, own.get(parent), tasks.unfinished(own, found))

    wanted = {type: ("name", parent, "recentTask", *paths), vim.Task: tasks.SUMMARY}
    return Shape(f"the state of a {type._wsdlName}", Query(wanted, [tasks.RECENT]), build)


class EntitySpec(VSphereSpec):
    _type: ClassVar[Any]
    _shape: ClassVar[Shape[Any]]

    name: EntityName | None = None
    """As the vSphere client shows it, in at most 80 characters. A `/` is part of the name."""

    def model_post_init(self, context: Any) -> None:
        given = [field for field in self._scope if getattr(self, field) is not None]
        if self.id is not None and given:
            raise ValueError(f"give either id= or {given[0]}= and name=, not both")

    @abstractmethod
    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref: ...

    async def _locate(self, session: VSphereSession, op: Operation) -> Ref | None:
        handle = Handle[Entity](self, session, op, Options())
        if (ref := await handle.find()) is None or self.id is None:
            return ref
        try:
            return (await session.reader.values(op, ref, "name")).ref
        except NotFound:
            return None


class Handle(Bound[EntitySpec, VSphereSession], Target[E]):
    """Finds, locks and reads the entity that a spec identifies. By itself it writes nothing."""

    def __init__(
        self, spec: EntitySpec, session: VSphereSession, op: Operation, options: Options
    ) -> None:
        super().__init__(spec, session, op, options)
        self.parent: Ref | None = None
        self.ref: Ref | None = reference(spec._type, spec.id) if spec.id else None
        self.shape = spec._shape

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        if (name := self.spec.name) is not None:
            parent = await self._find_parent(required=not deleting)
        else:
            found = await self.read()
            parent, name = (found.parent or found.ref, found.name) if found else (None, "")
        if parent is None:
            return []
        label = f"{self.spec._noun} {name}"
        own = await self.session.lock_on(self.op, f"{parent._moId}/{name.lower()}", label)
        return [own] if deleting else [own, await self.contents_lock(parent, exclusive=False)]

    async def contents_lock(self, of: Ref, *, exclusive: bool) -> Lock:
        """Keeps a parent from being deleted while a child, as yet unseen, is being made in it."""
        path, label = f"{of._moId}#contents", f"the contents of {of._moId}"
        return await self.session.lock_on(self.op, path, label, exclusive=exclusive)

    async def find(self) -> Ref | None:
        spec = self.spec
        if self.ref is None and spec.name and (parent := await self._find_parent(required=False)):
            try:
                found = await self.session.inventory.child(self.op, parent, spec.name)
            except NotFound:  # The parent has gone since we found it.
                return None
            if found is not None and not isinstance(found, spec._type):
                raise AlreadyExists(f"{found._wsdlName} {found._moId} has this name")
            if found is None and isinstance(parent, (vim.Datacenter, vim.ComputeResource)):
                raise InvalidSpec(f"{parent._wsdlName} {parent._moId} holds only vCenter's own")
            self.ref = found
        return self.ref

    async def read(self) -> E | None:
        if (ref := await self.find()) is None:
            return None
        self.op.concerns(ref._moId)
        state: E | None = await self.session.reader.get(self.op, self.shape, ref)
        if state is None and self.spec.name:
            self.ref = None
        return state

    async def settled(self, state: E) -> E | None:
        found: E | None = state
        while found and found.busy_with:
            for task in found.busy_with:
                about = task.get("info.descriptionId")
                await tasks.wait_out(self.session.watcher, self.op, task.ref, about)
            found = await self.read()
        return found

    async def next_write(self, state: E | None) -> Step | None:
        return None

    def step(
        self, what: str, method: str, this: Ref, changes: Sequence[Change] = (), /, **arguments: Any
    ) -> Step:
        send = partial(self.session.invoke, self.op, what, method, this, arguments)
        # A task's end can be seen a moment before its effect on the entity's properties.
        return Step(
            what, send, changes, creates=what == "create", shows_within=10, look_for=LATE_LANDING
        )

    def name_to_create(self) -> str:
        if self.spec.name is None:
            raise NotFound(f"there is no {self.spec._label()}")
        return self.spec.name

    async def _find_parent(self, *, required: bool) -> Ref | None:
        try:
            if self.parent is None:
                self.parent = await self.spec._find_parent(self.session, self.op)
        except NotFound:
            holder, id = _HOLDERS.get(self.spec._type), getattr(self.spec, "parent", None)
            if holder and isinstance(id, str):
                found = await self.session.inventory.with_id(self.op, holder, id)
                self.parent = next(iter(found), None)
            if required and self.parent is None:
                raise
        return self.parent


class EntityResource(Handle[E], Resource[E, R_co], Generic[E, R_co]):
    async def labels_of(self, refs: Sequence[Ref]) -> list[str]:
        """For a message about what it holds."""
        return [
            f"{each.ref._wsdlName} {unescape(each.get('name', each.ref._moId))}"
            for each in await self.session.reader.each(self.op, _NAME, refs)
        ]


_NAME = Shape("names", Query({vim.ManagedEntity: ["name"]}), lambda own, found: own)
