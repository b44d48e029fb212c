"""The jobs of a destroy. Each checks the mark under the resource's lock, just before it deletes."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from cloudsync.engine import write_path
from cloudsync.engine.client import WRITE_TIMEOUT
from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options
from cloudsync.engine.resource import Resource, bind
from cloudsync.engine.stacking import Key
from cloudsync.foundation.errors import CloudsyncError, NotFound, OperationFailed, Reason
from cloudsync.specs.base import label_of
from cloudsync.specs.record import parse_record
from cloudsync.specs.refusals import not_empty
from cloudsync.specs.results import Result
from cloudsync.stack.graph import Graph, Node, in_order
from cloudsync.stack.scheduling import Done, Job
from cloudsync.stack.sightings import Absence, Seen, Sighting, sight
from cloudsync.stack.survey import Survey

_FOUND, _EXISTING = "the stack did not create it", "it is marked as existing"
_UNMARKED = "no mark or record says that the stack created it. Name it in remove="
_DROPPED = "it was dropped from the code. Pass prune=True"
_STEP = 1 / 64
_NEEDED = "something that is marked as existing needs it"

Deleter = Callable[..., Awaitable[Done]]
"""`delete_own`, or what stands in for it in a plan."""


class Teardown:
    def __init__(
        self, survey: Survey, *, cascade: bool = False, deleter: Deleter | None = None
    ) -> None:
        self._deleter = deleter or delete_own
        self._survey = survey
        self._cascade = cascade
        self._first: dict[Node, dict[Node, None]] = {}
        """For each node, what must be dealt with before it."""
        self._then: dict[Node, set[Node]] = defaultdict(set)
        self._acts: dict[Node, Any] = {}
        self._jobs: dict[Node, Job] = {}
        self._spared: set[Node] = set()
        self._sent_with: dict[Node, Node] = {}
        self._loose: dict[Node, float] = {}
        """The layers of those to be deleted that are not in the code."""
        self.deleting: dict[Node, None] = {}
        self._deleting_keys: dict[Key, Node] = {}

    def add_declared(self, named: Collection[Node]) -> None:
        survey, graph, seen = self._survey, self._survey.graph, self._survey.seen
        self._spared = _used_by(graph, [n for n in graph.nodes if n.existing and seen[n]])
        taken_along: dict[Node, Node] = {}
        for node in graph.nodes:
            self._first[node], own = {}, seen[node]
            for need in node.needs:
                self._order(node, need)
            parent = graph.at(node.support.parent(node.spec))
            home = survey.sighting(parent) if parent and parent not in self._spared else None
            # What its parent's record has no word of may still show, late, under that parent.
            is_ours = survey.owns(node) or (home and home.ours and not isinstance(own, Sighting))
            if node.existing or node in self._spared:
                self._acts[node] = partial(
                    _leave, own, _EXISTING if node.existing else _NEEDED, foreign=node.existing
                )
            elif node.support.can_be_marked(node.spec) or (isinstance(own, Sighting) and own.ours):
                self._delete(node, marked=True)
                if home and home.ours and parent in self.deleting and _is_a_part(node):
                    taken_along[node] = parent
            elif node in named or (is_ours and parent not in self._spared):
                self._delete(node, marked=False)
                if home and home.ours and parent and node not in named and _cascades(parent):
                    taken_along[node] = parent
            elif isinstance(own, Absence) and node.support.leaves_remains(node.spec):
                self._delete(node, marked=True)  # So one that has come since is spared.
            else:
                unread = seen[parent] if parent else None
                why = unread if isinstance(unread, CloudsyncError) else own
                self._acts[node] = partial(_leave, why, _UNMARKED)
        self._order_by_use()
        for child, parent in taken_along.items():
            self._send_along(child, parent)
        for part, whole in survey.dropped.parts.items():
            if whole not in self._spared:
                self._first[part] = {}
                self._delete(part, marked=True)
                self._loose[part] = part.support.layer(part.spec)

    def add_dropped(
        self, *, prune: bool, allow_data_loss: bool, staying: Iterable[Node] = ()
    ) -> None:
        """What the specs that are `staying` still refer to is not dropped at all."""
        survey, dropped = self._survey, self._survey.dropped
        needed, guests = dropped.named_by(self._spared), survey.ledger.guests
        layers = dropped.unused_by(staying).items()
        for node, layer in sorted(layers, key=lambda n: n[0] in guests or _is_a_part(n[0])):
            self._first[node] = {}
            parent = self._deleted_parent(node)
            home = survey.sighting(parent) if parent else None
            if node in needed or not (prune or (home and home.ours)):
                reason = _NEEDED if node in needed else _DROPPED
                self._acts[node] = partial(say, Done("kept", reason=reason))
                continue
            self._delete(node, marked=node not in guests)
            if error := survey.refusal_to_prune(node, allow_data_loss=allow_data_loss):
                self._acts[node] = partial(_leave, error, "")
            elif parent and home and home.ours and (_cascades(parent) or _is_a_part(node)):
                self._send_along(node, parent)
                continue
            self._loose[node] = layer
        self._order_by_use()

    def _deleted_parent(self, child: Node) -> Node | None:
        """A dropped child knows its parent by id, and the code may know that by name."""
        support, lodging = child.support, self._survey.ledger.recorded.get(child)
        if (key := support.parent(child.spec)) in self._deleting_keys or not lodging:
            return self._deleting_keys.get(key)
        keeper, parent = lodging.keeper, support.parent_spec(child.spec)
        if not (parent and keeper in self.deleting and (seen := self._survey.sighting(keeper))):
            return None
        its_id = support.id_key(parent, getattr(parent, "id", None))
        return keeper if its_id == support.id_key(keeper.spec, seen.result.id) else None

    def add_named(self, nodes: Iterable[Node]) -> None:
        """Children that are not in the code. Each goes just before its parent's layer."""
        for node in nodes:
            if node.support.key(node.spec) not in self._deleting_keys:
                self._first[node] = {}
                self._delete(node, marked=False)
                self._loose[node] = node.support.layer(node.spec) + 0.5

    def jobs(self) -> dict[Node, Job]:
        self._order_by_layer()
        self._put_locks_first()
        self._keep_records_longest()
        for node in in_order(self._first):
            needs = [self._jobs[each] for each in self._first[node]]
            act = self._acts.get(node)
            self._jobs[node] = Job(node, "delete", act, time_to_delete(node), needs)
        return self._jobs

    def _order_by_use(self) -> None:
        """One may use another by a link that somebody else made, or that has left the code."""
        placed = (node for node in self.deleting if node not in self._loose)
        present = {n: s.result for n in placed if (s := self._survey.sighting(n))}
        by_id = {(n.support.account, n.support.id_key(n.spec, r.id)): n for n, r in present.items()}
        unseen = [node for node in present if node.support.has_unseen_users(node.spec)]
        for user, result in present.items():
            support, layer = user.support, user.support.layer(user.spec)
            seen = (by_id.get((support.account, k)) for k in support.depends_on(user.spec, result))
            maybe = (n for n in unseen if n.support is support and support.layer(n.spec) < layer)
            later = _reach(self._then, [user])
            for used in filter(None, (*seen, *maybe)):
                # The direct link first: all of a parent's children may come after it.
                is_ordered = used in later or user in self._then[used]
                if not is_ordered and user not in _reach(self._then, [used]):
                    self._order(user, used)

    def _delete(self, node: Node, *, marked: bool) -> None:
        self.deleting[node] = None
        self._deleting_keys[node.support.key(node.spec)] = node
        self._acts[node] = partial(
            self._deleter,
            self._survey,
            node,
            marked=marked,
            cascade=self._cascade,
            going=self._deleting_keys,
        )

    def _put_locks_first(self) -> None:
        """Whatever else would order them, since nothing that they cover can go before."""
        for lock in (node for node in self.deleting if node.support.is_lock(node.spec)):
            for earlier in self._first[lock]:
                self._then[earlier].discard(lock)
            self._first[lock] = {}
            for node in self.deleting:
                same = node.support.account == lock.support.account
                if same and lock.support.blocks(lock.spec, None, node.spec, deleting=True):
                    self._order(lock, node)

    def _keep_records_longest(self) -> None:
        """After a crash, nothing else would say that a guest is the stack's."""
        for node, lodging in self._survey.ledger.recorded.items():
            keeper = lodging.keeper
            is_ordered = keeper in self._first.get(node, ()) or node in self._first.get(keeper, ())
            both_go = node in self.deleting and keeper in self.deleting
            if both_go and not is_ordered and keeper not in _reach(self._first, [node]):
                self._order(node, keeper)

    def _order_by_layer(self) -> None:
        """No spec says what the loose ones use, so they take their place by their kind's layer."""
        self._lift_users()
        layers = {
            node: self._loose.get(node, node.support.layer(node.spec))
            for node in self._first
            if self._sent_with.get(node) not in self._loose  # That one's place is its own too.
        }
        levels: dict[tuple[type, float], list[Node]] = defaultdict(list)
        for node, layer in self._loose.items():
            levels[type(node.support), layer].append(node)
        for (cloud, layer), level in levels.items():
            start, members = self._milestone(level[0]), set(level)
            for other, its in layers.items():
                goes_with_one = self._sent_with.get(other) in members
                if its > layer and type(other.support) is cloud and not goes_with_one:
                    self._order(other, start)
            for node in level:
                self._order(start, node)
        for (cloud, layer), level in levels.items():
            end, earlier = self._milestone(level[0]), _reach(self._first, level)
            for node in level:
                self._order(node, end)
            for other, its in layers.items():
                if its < layer and type(other.support) is cloud and other not in earlier:
                    self._order(end, other)

    def _lift_users(self) -> None:
        """A layer is only a guess. What a dropped resource is seen to use goes after it."""
        sightings = {n: s for n in self.deleting if (s := self._survey.sighting(n))}
        by_id = {
            (n.support.account, n.support.id_key(n.spec, s.result.id)): n
            for n, s in sightings.items()
        }
        pending = {node: None for node in self._loose if node in sightings}

        def layer_of(node: Node) -> float:
            if node in pending:
                del pending[node]
                keys = node.support.depends_on(node.spec, sightings[node].result)
                used = {by_id.get((node.support.account, key)) for key in keys} - {node}
                above = (layer_of(each) + _STEP for each in used if each)
                self._loose[node] = max([self._loose[node], *above])
            return self._loose.get(node, node.support.layer(node.spec))

        for node in list(pending):
            layer_of(node)

    def _milestone(self, beside: Node) -> Node:
        """A node with nothing to do, so that many wait for many without an edge for each pair."""
        node = replace(beside)
        node.label = "the deletes that come before it"
        self._first[node] = {}
        return node

    def _order(self, earlier: Node, later: Node) -> None:
        self._first[later][earlier] = None
        self._then[earlier].add(later)

    def _send_along(self, child: Node, parent: Node) -> None:
        """Let the parent's delete take the child, and so put the child after it.

        That is one write, and if a stranger's use of the parent stops it, a rule or a route is
        spared too, unless it has left the code. A subnet or a peering is no part of what the
        stranger uses, and goes alone.
        """
        if child.support.is_lock(child.spec):
            return
        if child.ordered_after:
            return  # It may name what is about to go, as a rule names a VM's address.
        users = [each for each in self._first[child] if each is not parent]
        if parent in _reach(self._then, self._then[child] - {parent}):
            return  # As with two vnets that are peered both ways.
        self._first[parent].pop(child, None)
        self._then[child].discard(parent)
        for user in users:
            self._order(user, parent)
        self._order(parent, child)
        is_spared = child.support.is_a_setting(child.spec) and child in self._survey.seen
        alone = None if is_spared else self._acts[child]
        self._sent_with[child] = parent
        self._acts[child] = partial(self._follow, parent, alone)

    async def _follow(
        self, parent: Node, alone: Deleter | None, session: Any, op: Operation
    ) -> Done:
        outcome = self._jobs[parent].outcome
        assert outcome
        if outcome.status == "kept":
            stays = Done("kept", reason=f"{parent.label} stays")
            return await alone(session, op) if alone else stays
        return Done(outcome.status)


async def delete_own(
    survey: Survey,
    node: Node,
    session: Any,
    op: Operation,
    *,
    marked: bool,
    cascade: bool = False,
    going: Collection[Key] = (),
) -> Done:
    """Unless it lacks the stack's mark, or holds what is neither the stack's nor `going` anyway."""
    resource = bind_to_delete(survey, node, session, op, cascade=cascade)
    spared = []

    async def is_ours(state: Any) -> bool:
        if marked and not resource.bears_our_mark(state):
            spared.append(resource.result(state))
        elif not cascade and (others := await held_for_others(node, resource, state, going)):
            raise not_empty(others)
        return not spared

    try:
        deleted = await write_path.delete(session, op, resource, is_ours)
    except NotFound:  # What it lived in has gone.
        return Done("absent")
    except OperationFailed as error:
        if error.reason is Reason.NOT_EMPTY:
            return Done("kept", reason=op.redact(f"it still holds {error.subject}"))
        if error.reason is Reason.IN_USE:
            return Done("kept", reason=op.redact(error.message))
        if error.reason is Reason.PART_OF_PARENT:
            why = "the cloud deletes it only with its parent, so its settings stay as they are"
            return Done("kept", reason=why, foreign=True)
        raise
    if spared:
        return not_the_stacks(spared[0])
    return Done("deleted" if deleted else "absent")


def bind_to_delete(
    survey: Survey, node: Node, session: Any, op: Operation, *, cascade: bool
) -> Resource[Any, Result]:
    options = Options(stack=survey.stack, cascade=cascade or _cascades(node))
    return bind(survey.moving.get(node, node.spec), session, op, _moving(node, options))


def not_the_stacks(found: Result) -> Done:
    return Done("kept", found, _FOUND, foreign=True)


def time_to_delete(node: Node) -> float:
    return WRITE_TIMEOUT if node.delete_timeout is None else node.delete_timeout


def _moving(node: Node, options: Options) -> Options:
    """A destroy also finds what was never moved."""
    can_move = node.was and node.support.can_move(node.was, node.spec)
    return replace(options, was=node.was) if can_move else options


async def held_for_others(
    node: Node, resource: Resource[Any, Result], state: Any, going: Collection[Key]
) -> list[str]:
    support, record = node.support, parse_record(resource.record_on(state))
    seen = await sight(resource, state)
    declared = {each.token for each in seen.holdings.declared} | (
        (record and record.entries) or set()
    )
    notable = seen.holdings.notable.items() if seen.holdings.are_contents else ()
    held = [name for entry, name in notable if entry.token not in declared]
    for child in support.children(node.spec, resource.result(state)) if _cascades(node) else ():
        entry = support.as_entry(child)
        if not (support.key(child) in going or (entry and entry.token in declared)):
            held.append(label_of(child))
    return held


def _cascades(node: Node) -> bool:
    return node.support.cascades(node.spec)


def _is_a_part(node: Node) -> bool:
    return node.support.is_a_part(node.spec)


def _used_by(graph: Graph, users: Iterable[Node]) -> set[Node]:
    """They themselves, and all that they refer to, directly or not."""
    uses = {node: set(node.uses) for node in graph.nodes}
    return _reach(uses, users)


def _reach(edges: Mapping[Node, Iterable[Node]], starts: Iterable[Node]) -> set[Node]:
    pending = list(found := set(starts))
    while pending:
        new = set(edges.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


async def say(done: Done, session: Any, op: Operation) -> Done:
    return done


async def _leave(
    seen: Seen, reason: str, session: Any, op: Operation, foreign: bool = False
) -> Done:
    if isinstance(seen, CloudsyncError):
        raise seen
    return (
        Done("kept", seen.result, reason, foreign) if isinstance(seen, Sighting) else Done("absent")
    )
