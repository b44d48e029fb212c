"""What a kind of resource tells the write path. The path does everything else."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options, ResourcePlan, Step
from cloudsync.engine.recall import Recall, Recollection, Unkept
from cloudsync.foundation.changes import Change
from cloudsync.foundation.errors import OperationFailed
from cloudsync.locks.keys import Lock
from cloudsync.specs.masking import to_mask
from cloudsync.specs.record import Holdings, parse_record
from cloudsync.specs.results import Result

State = TypeVar("State")
SpecT = TypeVar("SpecT")
SessionT = TypeVar("SessionT")
R_co = TypeVar("R_co", bound=Result, covariant=True)


class Home(NamedTuple):
    """Where a stack put a resource, or would put it."""

    place: str
    """One text for all spellings of its parent and name, such as its mark."""
    left: Literal["moved", "retired"] | None = None
    """Why it is not there now: someone renamed or moved it, or it keeps disks for its successor."""


class Bound(Generic[SpecT, SessionT]):
    """What `Spec._bind` gives a resource."""

    def __init__(self, spec: SpecT, session: SessionT, op: Operation, options: Options) -> None:
        self.spec = spec
        self.session = session
        self.op = op
        self.options = options


class Target(ABC, Generic[State]):
    """Something in the cloud that the write path can bring to a wanted state."""

    @abstractmethod
    async def locks(self, *, deleting: bool) -> Sequence[Lock]:
        """Every key that its writes need. This may read, to find out what it is."""

    @abstractmethod
    async def read(self) -> State | None: ...

    async def settled(self, state: State) -> State | None:
        """Wait for work in progress on it to end, and return the state after that."""
        return state

    def is_busy(self, state: State) -> bool:
        """Whether `settled` would wait, for a kind that refuses some changes in passing states."""
        return False

    @abstractmethod
    async def plan(self, state: State | None) -> Iterable[Step | None]:
        """Compare, and return every write that is still needed, in order. It writes nothing."""


class Resource(Target[State], Generic[State, R_co]):
    """A spec, bound to one call."""

    recall = Recall()
    """What the record says, as of the state that `plan` is given."""
    creates_by_id = False
    """Whether the caller chooses its id, so that a spec with one can create it."""

    @abstractmethod
    async def next_removal(self, state: State) -> Step | None: ...

    async def wait_for_turn(self) -> None:
        """Before an `ensure` takes its locks, for a kind whose creates the client rations."""

    async def observe(self) -> State | None:
        """The read behind `get` and `wait`, for a kind whose result shows more than writes need."""
        return await self.read()

    def watch(
        self,
        state: State,
        judge: Callable[[State | None], str | None],
        *,
        what: str,
        last_seen: str | None,
    ) -> Awaitable[State | None] | None:
        """A wait on the cloud's shared watcher. With `None`, `read` is polled instead."""
        return None

    def watch_health(
        self, state: State, judge: Callable[[State | None], str | None], *, what: str
    ) -> Awaitable[State | None] | None:
        """A `watch` that may last for months, and need only see power, trouble and deletion."""
        return self.watch(state, judge, what=what, last_seen="present")

    def incarnation(self, state: State) -> object:
        """What tells it from a later resource of the same name, which a delete must spare."""
        return self.result(state).id

    def bears_our_mark(self, state: State) -> bool:
        """Whether it bears the very mark that this call's create would leave."""
        return False

    def mark_on(self, state: State) -> str | None:
        """Its mark, whoever's that is, unless it was copied from another resource."""
        return None

    def home(self, state: State | None) -> Home | None:
        """For a kind whose spec can miss it although it is there. A stack then makes no twin."""
        return None

    def could_create_vm(self) -> bool:
        """Whether its spec is enough for a new VM, and so may only by chance name this one."""
        return False

    def record_on(self, state: State) -> str | None:
        """The text of its record, unless that was copied from another resource."""
        return None

    def room_for_record(self, state: State | None) -> int:
        """In characters, once all that the spec asks for has its place."""
        return 0

    def record_step(self, state: State, text: str, *, claiming: bool) -> Step:
        """Write the record, or remove it if `text` is empty. A claim writes the mark too."""
        raise NotImplementedError

    def create_only_values(self) -> Mapping[str, object]:
        """By path, those that are not a field of their own."""
        return {}

    def write_only_values(self) -> Mapping[str, object]:
        """By path, those that an update can write and no read shows. See `Recall.changed`."""
        return {}

    async def unkept(self, state: State, known: Collection[str]) -> Unkept:
        """For a cloud that may not keep what it accepts. `known` are the record's tokens."""
        return Unkept()

    async def was_created_with(self, field: str, state: State) -> bool | None:
        """Whether the spec's create-only value is its own, where the cloud can tell.

        It is asked only if the record does not say yes, as when a template is spelt another way.
        """
        return None

    async def shown_as_created(self, field: str, state: State) -> object:
        """A create-only value that differs from the spec's, as a plan should show it."""
        return getattr(self.result(state), field, None)

    async def holdings(self, state: State | None) -> Holdings | None:
        """For a stack. `None` if this read does not show them all."""
        return Holdings()

    async def is_protected(self, state: State) -> bool:
        record = parse_record(self.record_on(state))
        return bool(record and record.protects)

    def holds_data(self, state: State) -> bool:
        """Whether it is a disk that outlives VMs, so that to prune or replace it needs consent."""
        return False

    async def occupants(self, state: State, gone: Collection[str]) -> dict[str, str]:
        """What only a cascade would delete with it, once the ids in `gone` have been deleted.

        For a destroy's plan. It maps ids to labels, and all ids are in lower case.
        """
        return {}

    def trouble(self, state: State) -> Change | None:
        """Why it is not in working order, such as a guest with no address. A diff shows that."""
        return None

    async def check_replacement(self, state: State) -> Iterable[Step | None]:
        """Raise, or give a step's refusal, for all that would stop its delete or the create after.

        Of the steps' changes, those that lose data count. None is sent.
        """
        return await self.plan(None)

    async def check_creatable(self) -> None:
        """Before another is deleted to make way: raise for what only the create would find out."""

    async def next_leftover(self) -> Step | None:
        """For a delete, once it is absent: remove what an unfinished replacement kept for it."""
        return None

    async def wait_for_late_create(self) -> bool:
        """Before a delete calls it absent: wait for a create that cannot be seen yet, if any."""
        return False

    async def ready(self, state: State) -> State:
        """Wait, with no lock held, for what follows from the writes: a boot, an address."""
        return state

    @abstractmethod
    def result(self, state: State) -> R_co: ...


async def plan_for(target: Target[State], state: State | None, options: Options) -> ResourcePlan:
    if options.recalls and isinstance(target, Resource):
        plan = ResourcePlan(await target.recall.steps(target, state), options)
    else:
        plan = ResourcePlan(await target.plan(state), options)
    if isinstance(plan.refusal, OperationFailed) and state is not None and target.is_busy(state):
        plan.refusal = None  # Only a diff plans from such a state: an `ensure` waits for its end.
    return plan


def bind(spec: Any, session: Any, op: Operation, options: Options) -> Resource[Any, Result]:
    """A spec's resource for one call, whose messages are from now on free of the spec's secrets."""
    op.hide(to_mask(spec))
    resource: Resource[Any, Result] = spec._bind(session, op, options)
    if options.recalls:
        resource.recall = Recollection(spec, session.digests, options)
    return resource


def bears_mark_of(spec: Any, session: Any, op: Operation, options: Options, state: Any) -> bool:
    """Whether a state that was read for one stack bears the mark of the one in `options`."""
    return bool(spec._bind(session, op, options).bears_our_mark(state))
