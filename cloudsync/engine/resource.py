"""What a kind of resource tells the write path. The path does everything else."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, Generic, TypeVar

from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Options, ResourcePlan, Step
from cloudsync.foundation.errors import OperationFailed
from cloudsync.locks.keys import Lock
from cloudsync.specs.masking import to_mask
from cloudsync.specs.results import Result

State = TypeVar("State")
SpecT = TypeVar("SpecT")
SessionT = TypeVar("SessionT")
R_co = TypeVar("R_co", bound=Result, covariant=True)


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

    @abstractmethod
    async def next_removal(self, state: State) -> Step | None: ...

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

    def incarnation(self, state: State) -> object:
        """What tells it from a later resource of the same name, which a delete must spare."""
        return self.result(state).id

    def bears_our_mark(self, state: State) -> bool:
        """Whether it bears the very mark that this call's create would leave."""
        return False

    async def wait_for_late_create(self) -> bool:
        """Before a delete calls it absent: wait for a create that cannot be seen yet, if any."""
        return False

    async def ready(self, state: State) -> State:
        """Wait, with no lock held, for what follows from the writes: a boot, an address."""
        return state

    @abstractmethod
    def result(self, state: State) -> R_co: ...


async def plan_for(target: Target[State], state: State | None, options: Options) -> ResourcePlan:
    plan = ResourcePlan(await target.plan(state), options)
    if isinstance(plan.refusal, OperationFailed) and state is not None and target.is_busy(state):
        plan.refusal = None  # Only a diff plans from such a state: an `ensure` waits for its end.
    return plan


def bind(spec: Any, session: Any, op: Operation, options: Options) -> Resource[Any, Result]:
    """A spec's resource for one call, whose messages are from now on free of the spec's secrets."""
    op.hide(to_mask(spec))
    resource: Resource[Any, Result] = spec._bind(session, op, options)
    return resource


def bears_mark_of(spec: Any, session: Any, op: Operation, options: Options, state: Any) -> bool:
    """Whether a state that was read for one stack bears the mark of the one in `options`."""
    return bool(spec._bind(session, op, options).bears_our_mark(state))
