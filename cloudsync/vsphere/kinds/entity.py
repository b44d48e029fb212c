"""What has a name inside a parent in vCenter's inventory: VMs, folders, pools and port groups."""

from abc import abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, Generic, TypeVar

from pyVmomi import vim

from cloudsync.adapter.engine import (
    LATE_LANDING,
    Bound,
    Lock,
    Operation,
    Options,
    R_co,
    Step,
    Target,
    refused,
    retrying,
)
from cloudsync.adapter.errors import AlreadyExists, InvalidSpec, NotFound
from cloudsync.adapter.specs import Change, Page, masked, with_raw
from cloudsync.vsphere.kinds.base import EntityName, VSphereResource, VSphereSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire import tasks
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.decoding import reference
from cloudsync.vsphere.wire.names import escape, unescape
from cloudsync.vsphere.wire.properties import (
    PAGE,
    Found,
    Properties,
    Query,
    Shape,
    as_object_content,
    plain_shape,
    retrieve_existing,
)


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


E = TypeVar("E", bound=Entity)

_HOLDERS = {vim.Folder: vim.Datacenter, vim.ResourcePool: vim.ComputeResource}
"""What vCenter's own folders and root pools lie in, and so what their results give as `parent`."""
_NAME = plain_shape(vim.ManagedEntity, ("name",))


class EntitySpec(VSphereSpec):
    _paths: ClassVar[tuple[str, ...]] = ()
    """The properties to read."""
    _parent_path: ClassVar[str] = "parent"
    _mark_paths: ClassVar[tuple[str, ...]] = ()
    """What `_is_marked` needs besides the name and the parent."""

    name: EntityName | None = None
    """As the vSphere client shows it, in at most 80 characters. A `/` is part of the name."""

    def model_post_init(self, context: Any) -> None:
        given = [field for field in self._scope if getattr(self, field) is not None]
        if self.id is not None and given:
            raise ValueError(f"give either id= or {given[0]}= and name=, not both")

    @abstractmethod
    async def _find_parent(self, session: VSphereSession, op: Operation) -> Ref: ...

    @classmethod
    @cache
    def _shape(cls) -> Shape[Any]:
        def build(own: Properties, found: Found) -> Entity:
            return Entity(own.ref, own, own.get(cls._parent_path), tasks.unfinished(own, found))

        paths = "name", cls._parent_path, "recentTask", *cls._paths
        query = Query({cls._type: paths, vim.Task: tasks.SUMMARY}, [tasks.RECENT])
        return Shape(f"the state of a {cls._type._wsdlName}", query, build)

    @classmethod
    def _describe(cls, own: Mapping[str, Any]) -> dict[str, Any]:
        """The result's own fields."""
        return cls._read_settings(own)

    @classmethod
    def _result_of(cls, state: Any) -> Any:
        fields = {cls._scope[0]: state.parent and state.parent._moId, **cls._describe(state.own)}
        result = cls._result(id=state.ref._moId, name=state.name, **fields)
        return with_raw(result, partial(as_object_content, state.ref, state.own))

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: Any, cursor: Sequence[Ref] | None
    ) -> Page[Any]:
        if cursor is None:
            cluster = getattr(filters, "cluster", None)
            within = cluster and await session.inventory.cluster(op, cluster)
            cursor = await session.inventory.matching(op, cls._type, filters, within)
        page = await session.reader.page(op, cls._shape(), cursor)
        return Page([cls._result_of(each) for each in page.members], page.cursor)

    @classmethod
    def _is_marked(cls, own: Properties, stack: str) -> bool:
        return False

    @classmethod
    def _record_in(cls, own: Properties) -> str | None:
        return None

    @classmethod
    async def _records(cls, session: VSphereSession, op: Operation) -> list[str]:
        return [text async for own in cls._every(session, op) if (text := cls._record_in(own))]

    @classmethod
    async def _marked_by(cls, session: VSphereSession, op: Operation, stack: str) -> dict[str, int]:
        every = cls._every(session, op)
        return {own.ref._moId: 0 async for own in every if cls._is_marked(own, stack)}

    @classmethod
    async def _every(
        cls, session: VSphereSession, op: Operation, within: Ref | None = None
    ) -> AsyncIterator[Properties]:
        """By default in all of vCenter. What may not be read shows no mark, and fails no search."""
        root = within or (await session.wire.content(op)).rootFolder
        if cls._type is vim.VirtualMachine:  # Too many, with too much each, to hold all at once.
            refs = await session.inventory.every(op, cls._type, root)
            async for own in cls._each(session, op, refs):
                yield own
        else:
            paths = "name", cls._parent_path, *cls._mark_paths
            for own in (await session.inventory.marks(op, cls._type, root, paths)).values():
                if "name" in own:
                    yield own

    @classmethod
    async def _each(
        cls, session: VSphereSession, op: Operation, refs: Sequence[Ref]
    ) -> AsyncIterator[Properties]:
        query = Query({cls._type: ("name", cls._parent_path, *cls._mark_paths)})
        for start in range(0, len(refs), PAGE):
            read = partial(retrieve_existing, session.wire, op, refs[start : start + PAGE], query)
            for own in (await retrying(op, read)).values():
                if "name" in own:
                    yield own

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
        self.shape = spec._shape()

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

    async def plan(self, state: E | None) -> list[Step]:
        return []

    def step(
        self, what: str, method: str, this: Ref, changes: Sequence[Change] = (), /, **arguments: Any
    ) -> Step:
        send = partial(self.session.invoke, self.op, what, method, this, arguments)
        # A task's end can be seen a moment before its effect on the entity's properties.
        return Step(
            what, send, changes, creates=what == "create", shows_within=10, look_for=LATE_LANDING
        )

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


class EntityResource(VSphereResource[E, R_co], Handle[E], Generic[E, R_co]):
    """With `was=`, it is also looked for in its former place, and brought from there."""

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        locks = await super().locks(deleting=deleting)
        former = self._former()
        return [*locks, *await former.locks(deleting=True)] if former else locks

    async def find(self) -> Ref | None:
        if (found := await super().find()) or not (former := self._former()):
            return found
        self.ref = await former.find() or await self._find_halfway(former)
        return self.ref

    def rename(self, state: E, changes: Sequence[Change]) -> Step:
        name = escape(self.spec.name)
        return self.step("rename", "Rename_Task", state.ref, changes, newName=name)

    def move(self, state: E, changes: Sequence[Change]) -> Step:
        return self.step("move", "MoveIntoFolder_Task", self.parent, changes, list=[state.ref])

    async def moving_steps(self, state: E) -> list[Step]:
        if not (former := self._former()):
            return []
        name, field = str(self.spec.name), self.spec._scope[0]
        renamed = [Change("name", state.name, name)] if state.name != name else []
        here = getattr(state.parent, "_moId", None)
        try:
            parent: Any = await self._find_parent(required=True)
        except NotFound as error:  # In a stack, it may be yet to come.
            wanted = masked(field, getattr(self.spec, field))
            return [refused(error, Change(field, here, wanted), *renamed)]
        moved = [Change(field, here, parent._moId)] if state.parent != parent else []
        if not (renamed or moved):
            is_taken = not self.bears_our_mark(state) and await former.find() not in (
                None,
                state.ref,
            )
            return [self.refusal_of_taken_place()] if is_taken else []
        steps = [self.rename(state, renamed)] if renamed else []
        if moved:
            # It must not meet a namesake on its way.
            blocked = renamed and await self.session.inventory.child(self.op, parent, state.name)
            steps.insert(len(steps) if blocked else 0, self.move(state, moved))
        return list(filter(None, [self.refusal_to_move(state), *steps]))

    def _former(self) -> Handle[E] | None:
        was = self.options.was
        return was and Handle(was, self.session, self.op, Options())

    async def _find_halfway(self, former: Handle[E]) -> Ref | None:
        """It may have been only moved, or only renamed. Or its parent was renamed."""
        for parent, name in ((self.parent, former.spec.name), (former.parent, self.spec.name)):
            ref = parent and name and await self.session.inventory.child(self.op, parent, name)
            if isinstance(ref, self.spec._type):
                state = await self.session.reader.get(self.op, self.shape, ref)
                if state and self.bears_our_mark(state):
                    return ref
        return None

    async def labels_of(self, refs: Sequence[Ref]) -> list[str]:
        """For a message about what it holds."""
        named = await self.session.reader.each(self.op, _NAME, refs)
        return [f"{it.ref._wsdlName} {unescape(it.get('name', it.ref._moId))}" for it in named]
