"""What the kinds that are only read have in common."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, ClassVar, Generic

from cloudsync.adapter.engine import Bound, Lock, Operation, R_co, Resource, Step
from cloudsync.adapter.errors import NotFound
from cloudsync.adapter.specs import Name, Page, with_raw
from cloudsync.vsphere.kinds.base import VSphereSpec
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.names import unescape
from cloudsync.vsphere.wire.properties import Found, Properties, Query, Shape, as_object_content

MB = 2**20


class InfrastructureSpec(VSphereSpec):
    _read_only = True
    _query: ClassVar[Query]
    _listed_as: ClassVar[str]
    """The property of a cluster or a host that lists those of this kind."""

    id: Name | None = None
    """vCenter's id for it, in place of its name. ESXi's own can hold spaces and slashes."""
    name: Name | None = None
    """Its name, or if several share that, its inventory path."""

    @classmethod
    @abstractmethod
    def _describe(cls, own: Properties, found: Found) -> dict[str, Any]:
        """The result's own fields."""

    @classmethod
    @cache
    def _shape(cls) -> Shape[Any]:
        def build(own: Properties, found: Found) -> Any:
            fields = cls._describe(own, found)
            result = cls._result(id=own.ref._moId, name=unescape(own["name"]), **fields)
            return with_raw(result, partial(as_object_content, own.ref, own))

        return Shape(f"the state and use of a {cls._noun}", cls._query, build)

    @classmethod
    async def _page(
        cls, session: VSphereSession, op: Operation, filters: Any, cursor: Sequence[Ref] | None
    ) -> Page[Any]:
        refs = cursor or await cls._candidates(session, op, filters)
        return await session.reader.page(op, cls._shape(), refs)

    @classmethod
    async def _candidates(cls, session: VSphereSession, op: Operation, filters: Any) -> list[Ref]:
        inventory, users = session.inventory, []
        if cluster := getattr(filters, "cluster", None):
            users.append(await inventory.cluster(op, cluster))
        if host := getattr(filters, "host", None):
            users.append(await inventory.host(op, host))
        root = (await session.wire.content(op)).rootFolder if users else None
        refs = await inventory.matching(op, cls._type, filters, root)
        for user in users:
            own = await session.reader.values(op, user, cls._listed_as)
            listed = set(ids_in(own, cls._listed_as))
            refs = [ref for ref in refs if ref._moId in listed]
        return refs

    async def _locate(self, session: VSphereSession, op: Operation) -> Ref | None:
        with suppress(NotFound):
            return await session.inventory.find(op, self._type, self._noun, self.id or self.name)
        return None


def ids_in(own: Properties, path: str) -> tuple[str, ...]:
    return tuple(ref._moId for ref in own.get(path) or ())


class Seen(Bound[InfrastructureSpec, VSphereSession], Resource[Any, R_co], Generic[R_co]):
    """Its state is its result."""

    _ref: Ref | None = None

    async def read(self) -> R_co | None:
        if (ref := self._ref or await self.spec._locate(self.session, self.op)) is None:
            return None
        self.op.concerns(ref._moId)
        found: R_co | None = await self.session.reader.get(self.op, self.spec._shape(), ref)
        self._ref = ref if found else None
        return found

    def result(self, state: Any) -> R_co:
        result: R_co = state
        return result

    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        return []

    async def plan(self, state: object) -> list[Step]:
        return []

    async def next_removal(self, state: object) -> None:
        return None
