"""All that a run knows before its first write: what is there, whose it is, and what is amiss."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.engine import ensuring
from cloudsync.engine.client import Client, call_on
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options, Stock
from cloudsync.engine.recall import Owner
from cloudsync.engine.resource import Resource, bind, plan_for
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import (
    NEEDS_CONSENT,
    AlreadyExists,
    CloudsyncError,
    InvalidSpec,
    NotFound,
    Reason,
)
from cloudsync.foundation.tasks import all_of
from cloudsync.specs.base import Spec, kind_of, label_of
from cloudsync.specs.refusals import protected, would_lose_data
from cloudsync.specs.results import Result
from cloudsync.stack.dropped import Dropped, find_dropped
from cloudsync.stack.graph import Graph, Node
from cloudsync.stack.ledger import Ledger
from cloudsync.stack.sightings import Absence, Seen, Sighting, look_at, refuse_twins, sight


class Survey:
    """Of some of a stack's clients, so that a cloud that is away need not hold up the others."""

    def __init__(self, graph: Graph, stack: str, clients: Collection[Client[Any]]) -> None:
        self.graph = graph
        self.stack = stack
        self.clients = clients
        self.nodes = [node for node in graph.nodes if node.client in clients]
        self.seen: dict[Node, Seen] = {}
        self.moving: dict[Node, Spec] = {}
        """For what lies in a folder that is yet to be moved, the spec that finds it now."""
        self.dropped = Dropped()
        self.ledger = Ledger(graph, stack, self.seen)
        self.namesakes: dict[Node, CloudsyncError] = {}
        """Why it must not be created without consent to a replacement."""
        self.outdating: list[Node] = []
        """Those of them that the code has put in the place of one that a prune would delete."""
        self.refusals: dict[Node, CloudsyncError] = {}
        self.costs: dict[Node, Sequence[Change]] = {}
        """The changes of each resource that is known to need some consent."""
        self.pruning = True
        """Whether what is dropped may be deleted, as a plan supposes."""
        self._moves = [(node.spec, node.was) for node in self.nodes if node.was]
        self.stocked = {
            client: own
            for client in clients
            if len(own := [node for node in self.nodes if node.client is client])
            >= graph.supports[client].worth_a_stock
        }
        """By client, those that are many enough to be read in bulk."""
        self._stocks: dict[object, Stock | None] = {}

    @property
    def present(self) -> dict[Node, Result]:
        return {node: s.result for node, s in self.seen.items() if isinstance(s, Sighting)}

    def sighting(self, node: Node) -> Sighting | None:
        """Of one in the code or dropped from it."""
        seen = self.dropped.seen.get(node) or self.seen.get(node)
        return seen if isinstance(seen, Sighting) else None

    def owns(self, node: Node) -> bool:
        return node in self.dropped.seen or self.ledger.owns(node)

    def owner(self, node: Node) -> Owner | None:
        if not (seen := self.sighting(node)):
            return None
        return "this stack" if self.owns(node) else seen.owner

    def is_protected(self, node: Node) -> bool:
        """As the cloud has it now."""
        seen, lodging = self.sighting(node), self.ledger.recorded.get(node)
        return bool((seen and seen.protected) or (lodging and lodging.guest.protected))

    @property
    def own_locks(self) -> list[Node]:
        """The management locks that a run may lift: it puts them back, or is to delete them."""
        return [
            node
            for node, guest in self.ledger.locks.items()
            if guest.owned
            if not (guest.protected and self.is_protected(node))
            if (self.pruning if node in self.dropped.seen else node.support.can_restore(node.spec))
        ]

    @property
    def lifted_ids(self) -> frozenset[object]:
        return frozenset(s.result.id for node in self.own_locks if (s := self.sighting(node)))

    def options_for(self, node: Node, options: Options) -> Options:
        if node.existing:
            return Options()
        own = replace(
            options,
            stack=self.stack,
            recalls=True,
            adopt=node.adopt or node.claim,
            claim=node.claim,
            protect=node.protect,
            ignore=node.ignore,
            moves=self._moves,
            was=node.was if node.was and node.support.can_move(node.was, node.spec) else None,
        )
        return self.ledger.options_for(node, own) if node in self.seen else own

    def from_stock(self, node: Node, session: Any, options: Options) -> Options:
        """For a call that only reads, and can do with what the survey saw."""
        if node.client not in self.stocked:
            return options
        if session not in self._stocks:
            specs = [each.spec for each in self.stocked[node.client]]
            self._stocks[session] = node.support.stock(session, specs)
        return replace(options, stock=self._stocks[session])

    async def read(
        self, node: Node, session: Any, op: Operation, *, observe: bool = False
    ) -> tuple[Resource[Any, Result], Any]:
        """It raises `NotFound` if what it lives in is absent."""
        # Only the ledger will tell whether a child has a record of its own.
        unmarked = not node.support.can_be_marked(node.spec)
        options = self.from_stock(node, session, self.options_for(node, Options(unmarked=unmarked)))
        look = partial(ensuring.look, session, op, options=options)
        if self._moves and (former := self.graph.as_before_moves(node)) is not node.spec:
            try:
                resource, state = await look(former, observe=observe)
            except NotFound:
                state = None
            if state is not None:
                self.moving[node], self.seen[node] = former, await sight(resource, state)
                return resource, state
        try:
            resource, state = await look(node.spec, observe=observe)
        except NotFound:
            resource = bind(node.spec, session, op, self.options_for(node, Options()))
            self.seen[node] = await sight(resource, None)
            raise
        self.seen[node] = await sight(resource, state)
        return resource, state

    async def read_all(self, timeout_for: Callable[[Node], float], *, weigh: bool = False) -> None:
        """With `weigh`, it also finds the `costs` of those whose specs need no late value."""

        async def read(node: Node, session: Any, op: Operation) -> None:
            resource, state = await self.read(node, session, op)
            if weigh and not (node.existing or node.values) and await self._costs(resource, state):
                # Work in progress, as of a run that crashed, may yet take the cause away.
                await resource.settled(state)
                self.costs[node] = await self._costs(*await self.read(node, session, op))

        async def look(node: Node) -> None:
            work = partial(read, node)
            try:
                await call_on(node.client, f"get {node.label}", work, timeout_for(node))
            except NotFound:
                self.seen.setdefault(node, Absence())
            except CloudsyncError as error:
                self.seen[node] = error

        await all_of(partial(look, node) for node in self.nodes)

    async def conclude(self, timeout: float, *, search: bool, thorough: bool = False) -> None:
        """Once all are read. Without `search`, it looks for dropped ones only if that matters."""
        present = self.present
        refuse_twins(present)
        if search or any(map(self._needs_search, self.nodes)):
            unread = [node for node, s in self.seen.items() if isinstance(s, CloudsyncError)]
            self.dropped = await find_dropped(
                self.graph, self.clients, self.stack, present, unread, timeout, thorough=thorough
            )
        await self.ledger.read(self.dropped, timeout)
        self._account_for_strays()
        self.ledger.assign()
        await self._find_namesakes(timeout)
        for node in self.nodes:
            if node.protect and node in self.ledger.guests and (why := self._unprotectable(node)):
                self.refusals[node] = InvalidSpec(f"protect= {why}")

    def refusal_to_prune(self, node: Node, *, allow_data_loss: bool) -> CloudsyncError | None:
        seen = self.dropped.seen[node]
        if seen.protected:
            return protected()
        return would_lose_data(data_in(seen)) if seen.holds_data and not allow_data_loss else None

    async def _costs(self, resource: Resource[Any, Result], state: Any) -> Sequence[Change]:
        if state is not None:
            with suppress(*ensuring.REFUSALS):  # Its own turn will tell.
                plan = await plan_for(resource, state, Options(recalls=True))
                return plan.changes if isinstance(plan.refusal, NEEDS_CONSENT) else ()
        return ()

    def _needs_search(self, node: Node) -> bool:
        """A dropped VM may be this one under its old name, and any member may keep its record."""
        seen, parent = self.seen[node], self.graph.at(node.support.parent(node.spec))
        if node.existing or isinstance(seen, CloudsyncError):
            return False
        if node.support.can_be_marked(node.spec):
            is_found = isinstance(seen, Sighting) and not seen.ours
            return (
                seen.is_vm if isinstance(seen, Absence) else is_found and bool(seen.holdings.held)
            )
        own = (self.seen.get(each) for each in (node, parent) if each)
        is_at_home = any(isinstance(each, Sighting) and each.ours for each in own)
        return not (is_at_home or (parent and isinstance(self.seen.get(parent), Absence)))

    def _account_for_strays(self) -> None:
        """What has only left its place has not left the code."""
        homes = {
            (node.support.account, seen.home.place): node
            for node, seen in self.seen.items()
            if isinstance(seen, Sighting | Absence) and seen.home and not node.existing
        }
        for stray, seen in list(self.dropped.seen.items()):
            if not (seen.home and (node := homes.get((stray.support.account, seen.home.place)))):
                continue
            is_late = seen.home.left is None and not self.seen[node]  # It landed after our read.
            if seen.home.left == "retired" or is_late:
                del self.dropped.seen[stray], self.dropped.layers[stray]
                self.ledger.records.pop(stray, None)
            elif seen.home.left == "moved" and not self.seen[node]:
                self.namesakes[node] = _has_a_namesake(
                    f"it has been renamed or moved, and is {stray.label} now. To bring it back, "
                    "give that as was=. For a new one beside it"
                )

    async def _find_namesakes(self, timeout: float) -> None:
        absent = {n: s for n, s in self.seen.items() if isinstance(s, Absence) and not n.existing}
        stuck = {
            Node(node.client, node.support, node.was): node
            for node in absent
            if node.was and not node.support.can_move(node.was, node.spec)
        }
        for former, seen in (await look_at(stuck, self.stack, timeout)).items():
            if isinstance(seen, CloudsyncError):
                self.refusals[stuck[former]] = seen
            elif seen:
                self.outdating.append(stuck[former])
                self.namesakes[stuck[former]] = _has_a_namesake(
                    f"it is {label_of(former.spec)} now, which this cloud cannot rename or move "
                    "there. To create a new one and drop the old"
                )
        by_name = {
            (
                node.client,
                kind_of(node.spec).result,
                self.dropped.seen[node].result.name.lower(),
            ): node
            for node in self.dropped.unused_by(self.graph.nodes)
        }
        for node in (node for node, seen in absent.items() if seen.is_vm and not node.was):
            name = str(getattr(node.spec, "name", "")).lower()
            old = by_name.get((node.client, kind_of(node.spec).result, name))
            if old and node not in self.namesakes:
                self.outdating.append(node)
                self.namesakes[node] = _has_a_namesake(
                    f"the stack has {old.label}, and this would be a blank one beside it. To move "
                    "or rename that, give its old spec as was=. For a new one"
                )

    def _unprotectable(self, node: Node) -> str | None:
        if not self.ledger.guests[node].owned:
            return "is for what the stack owns: add claim=True"
        return None if self.ledger.is_kept(node) else "needs a record, and there is no room for one"


def _has_a_namesake(message: str) -> AlreadyExists:
    """`replace=True` is not enough: unlike a replacement, the new one gets none of the old data."""
    return AlreadyExists(f"{message}, list this spec in replace=", reason=Reason.NAMESAKE)


def data_in(seen: Sighting) -> Change:
    return Change("data", seen.result.name, None, needs="data loss")
