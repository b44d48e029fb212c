"""Turning the results of a part of a cloud into specs that refer to each other and plan clean."""

import graphlib
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Generic, TypeVar

from cloudsync.engine.client import Client, call_on
from cloudsync.engine.operation import Operation
from cloudsync.engine.session import Session
from cloudsync.foundation.errors import AlreadyExists, InvalidSpec, NotFound, OperationFailed
from cloudsync.foundation.tasks import all_of
from cloudsync.specs.base import Spec, kind_of, label_of, spec_of
from cloudsync.specs.describing import describe
from cloudsync.specs.exports import Export, ExportItem, relinked
from cloudsync.specs.references import references_in
from cloudsync.specs.results import Result

S = TypeVar("S", bound=Session)
T = TypeVar("T")


class Exporter(Generic[S]):
    """A cloud's subclass reads results, `add`s them, and says what their references mean."""

    def __init__(self, client: Client[S], timeout: float) -> None:
        self.client = client
        self.timeout = timeout
        self.items: dict[Hashable, ExportItem] = {}
        self.left_out: list[str] = []

    def key(self, kind: type[Spec], reference: Any) -> Hashable:
        """The same for a result's id and for all the references that mean it."""
        return kind, reference

    def spelling(self, kind: type[Spec], reference: Any) -> Any:
        """How a person would refer to a resource that is not exported."""
        return reference

    def mentions(self, spec: Any) -> Iterable[Hashable]:
        """The keys of what a stack would make first, although no reference names it."""
        return ()

    def unlinked(self, item: ExportItem, key: Hashable) -> ExportItem:
        """Without what would make a stack wait for `key`, apart from references by id."""
        return item

    def add(self, result: Result, **instead: Any) -> bool:
        """`False` if no spec of its kind can say it."""
        kind = kind_of(spec_of(result))
        try:
            found = describe(result)
        except InvalidSpec as error:
            self.left_out.append(f"{kind.noun} {result.name}: {error.message}")
            return False
        self.items[self.key(kind.spec, result.id)] = ExportItem(
            name=result.name,
            spec=found.spec.model_copy(update=instead),
            secrets=found.secrets,
            notes=found.left_out,
        )
        return True

    async def listed(self, kind: Any, **filters: Any) -> list[Any]:
        return [each async for each in self.client.list(kind, timeout=self.timeout, **filters)]

    def read(self, what: str, work: Callable[[S, Operation], Awaitable[T]]) -> Awaitable[T]:
        return call_on(self.client, f"read {what}", work, self.timeout)

    async def leave_out_snapshots(self, kind: type[Spec], vms: Iterable[Result]) -> None:
        async def notes(vm: Result) -> list[str]:
            why = "a stack would take it again after it has been deleted"
            return [
                f"snapshot {x.name} of {vm.name}: {why}" for x in await self.listed(kind, vm=vm)
            ]

        for each in await all_of(partial(notes, vm) for vm in vms):
            self.left_out += each

    async def finish(self) -> Export:
        needs = self._without_cycles({key: self._needs(key) for key in self.items})
        sorter = graphlib.TopologicalSorter(needs)
        sorter.prepare()
        while ready := sorter.get_ready():
            await all_of(partial(self._complete, key, needs[key]) for key in ready)
            sorter.done(*ready)
        ordered: dict[Hashable, ExportItem] = {}

        def place(keys: Iterable[Hashable]) -> None:
            for key in sorted(keys, key=self._rank):
                if key not in ordered:
                    place(needs[key])
                    ordered[key] = self.items[key]

        place(self.items)
        return Export(items=tuple(ordered.values()), left_out=tuple(sorted(self.left_out)))

    def _rank(self, key: Hashable) -> tuple[int, str, str, str]:
        kind = kind_of(self.items[key].spec)
        return kind.layer, kind.noun, self.items[key].name, str(key)

    def _needs(self, own: Hashable) -> list[Hashable]:
        spec = self.items[own].spec
        keys = [*(self.key(x.to, x.value) for x in references_in(spec)), *self.mentions(spec)]
        return [key for key in dict.fromkeys(keys) if key in self.items and key != own]

    def _without_cycles(
        self, needs: dict[Hashable, list[Hashable]]
    ) -> dict[Hashable, list[Hashable]]:
        """Of a cycle, the link goes that leads furthest up, or else from a parent to its child."""

        def rise(link: tuple[Hashable, Hashable]) -> tuple[int, int]:
            needed, user = link
            return self._rank(needed)[0] - self._rank(user)[0], len(str(needed)) - len(str(user))

        while True:
            try:
                graphlib.TopologicalSorter(needs).prepare()
                return needs
            except graphlib.CycleError as cycle:
                needed, user = max(pairwise(cycle.args[1]), key=rise)
                needs[user].remove(needed)
                self.items[user] = self.unlinked(self.items[user], needed)

    async def _complete(self, own: Hashable, needs: list[Hashable]) -> None:
        def link(kind: type[Spec], reference: Any) -> Any:
            if (key := self.key(kind, reference)) in needs:
                return self.items[key].spec
            return reference if key in self.items else self.spelling(kind, reference)

        item = replace(self.items[own], spec=relinked(self.items[own].spec, link))
        try:
            problem = await self._problem(item.spec, adopt=False)
        except AlreadyExists:
            item, problem = replace(item, adopt=True), await self._problem(item.spec)
        self.items[own] = await self._mended(item, problem) if problem else item

    async def _problem(self, spec: Any, *, adopt: bool = True) -> str | None:
        """Why it would not plan clean."""
        try:
            diff = await self.client.diff(spec, adopt=adopt, timeout=self.timeout)
        except (InvalidSpec, NotFound, OperationFailed) as error:
            return error.message
        if diff.refusal:
            return diff.refusal.message
        return "; ".join(map(str, diff.changes)) or (f"{label_of(spec)} is gone" if diff else None)

    async def _mended(self, item: ExportItem, problem: str) -> ExportItem:
        """Without the fields that are to blame, such as one that names what has been deleted."""
        given = [name for name in kind_of(item.spec).fields if getattr(item.spec, name) is not None]
        bare = item.spec.model_copy(update=dict.fromkeys(given))
        if await self._problem(bare):
            return replace(item, notes=(*item.notes, f"a plan will show this: {problem}"))
        spec, notes = item.spec, list(item.notes)
        for fields in _separable(item.spec, bare, given):
            alone = bare.model_copy(update={name: getattr(item.spec, name) for name in fields})
            if cause := await self._problem(alone):
                spec = spec.model_copy(update=dict.fromkeys(fields))
                notes.append(f"{' and '.join(fields)}: {cause}")
        if rest := await self._problem(spec):
            notes.append(f"a plan will show this: {rest}")
        return replace(item, spec=spec, notes=tuple(notes))


def _separable(spec: Spec, bare: Spec, given: list[str]) -> Iterator[list[str]]:
    """Each field that a spec takes alone, and then the others together."""
    others = []
    for name in given:
        try:
            bare.model_copy(update={name: getattr(spec, name)})
        except InvalidSpec:
            others.append(name)
        else:
            yield [name]
    try:
        bare.model_copy(update={name: getattr(spec, name) for name in others})
    except InvalidSpec:
        return
    yield from filter(None, [others])
