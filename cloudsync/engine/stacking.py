"""What a cloud tells a stack about its specs. Only the async methods make requests."""

import math
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from cloudsync.engine.operation import Operation
from cloudsync.engine.plan import Stock
from cloudsync.engine.session import Session
from cloudsync.foundation.changes import Change
from cloudsync.specs.base import Spec, kind_of
from cloudsync.specs.record import Entry

S = TypeVar("S", bound=Session)

Key = Hashable
"""Equal for all spellings of one resource, as far as that can be told without asking."""


class Address(NamedTuple):
    """How a record names a resource that can carry no mark. A stored format."""

    place: str
    """The collection that it is in, as a short text for `found_at`. It is never empty."""
    name: str
    """One text for all spellings of it within that."""


class Unique(NamedTuple):
    """A value that only one resource can have at a time."""

    scope: Hashable
    """Among which, such as the inbound rules of one security group."""
    value: Hashable
    """Two `ipaddress` networks clash if they overlap, and other values if they are equal."""


class StackSupport(Generic[S]):
    """It goes by what the kinds declare. A cloud adds what depends on a spec's values."""

    keys_are_ids: ClassVar[bool] = False
    """Whether `key` is exact, so that no read is needed to tell which resource a spec means."""
    creates_show_late: ClassVar[bool] = False
    """Whether a prune needs `wait_for_late_creates`."""
    denies_new_for: ClassVar[float] = 0
    """For how many seconds a read of a new resource can say that there is none."""
    worth_a_stock: ClassVar[float] = math.inf
    """From how many specs on a survey reads from a `stock`."""

    def __init__(self, account: Hashable) -> None:
        self.account = account

    def stock(self, session: S, specs: Sequence[Any]) -> Stock | None:
        """For `Options.stock`, in one run that is about to read all of these."""
        return None

    def key(self, spec: Any) -> Key | None:
        """`None` for a spec that is only a part of another, such as a rule in a list."""
        names = ("id",) if getattr(spec, "id", None) is not None else kind_of(spec).identity
        identity = (self.canonical(spec, name, getattr(spec, name)) for name in names)
        return self.account, kind_of(spec).noun, names, tuple(identity)

    def id_key(self, spec: Any, id: object) -> Key:
        """Equal for one resource through any client, and perhaps for others in other accounts."""
        return kind_of(spec).result, id

    def canonical(self, spec: Any, field: str, value: Any) -> Any:
        """One form for values that the cloud takes as equal."""
        if isinstance(value, tuple):
            return tuple(self.canonical(spec, field, each) for each in value)
        return (self.key(value) or value) if isinstance(value, Spec) else value

    def aliases(self, spec: Any) -> Iterable[Key]:
        """What else `mentions` may call it, such as a bare name. Several specs can share one."""
        return ()

    def called(self, spec: Any, name: str) -> Iterable[Key]:
        """The `aliases` of a spec that has only an id, given its name."""
        return ()

    def spelt_twice(self, specs: Sequence[Any]) -> Iterable[Spec]:
        """Those that may be the same resource as another, although their keys differ."""
        return ()

    def mentions(self, spec: Any) -> Iterable[Key]:
        """What it needs and names by a plain value, such as `group="demo"`."""
        return ()

    def check(self, specs: Mapping[Key, Any]) -> None:
        """Raise `InvalidSpec` if specs for different resources would undo each other."""

    def unsettled_by(self, spec: Any, need: Any, changes: Sequence[Change]) -> Iterable[str]:
        """Its fields that may need a write once the spec `need`, which it needs, has changed so."""
        return ()

    def can_be_marked(self, spec: Any) -> bool:
        return kind_of(spec).marked

    def leaves_remains(self, spec: Any) -> bool:
        """For what cannot be marked: whether `Resource.next_leftover` may find something."""
        return False

    def parent(self, spec: Any) -> Key | None:
        """For what cannot be marked: the resource whose delete would take it along."""
        return None

    def parent_spec(self, spec: Any) -> Spec | None:
        """A spec that identifies that resource, if it can carry a record."""
        return None

    def children(self, spec: Any, result: Any) -> Iterable[Spec]:
        """Those whose `parent` it is, apart from any that its own spec lists."""
        return ()

    def as_entry(self, child: Any) -> Entry | None:
        """What it would be called if its parent's spec listed it."""
        return None

    def is_a_setting(self, child: Any) -> bool:
        """Whether those who use its parent rely on it too, as on a rule or a route."""
        return self.as_entry(child) is not None

    def is_a_part(self, child: Any) -> bool:
        """Whether it has a mark, and yet goes with its `parent` as a matter of course."""
        return False

    def marks_in_text(self, spec: Any) -> bool:
        """Whether a child has free text with room for a mark, for when its parent is another's."""
        return False

    def address(self, spec: Any, result: Any, keeper: Any) -> Address | None:
        """For what cannot be marked, in the record of the resource whose spec is `keeper`.

        `result` is `None` if it is yet to be created. If `keeper` is its parent, the place may
        leave that out.
        """
        return None

    async def found_at(
        self, session: S, op: Operation, place: str, keeper: Any
    ) -> Mapping[str, Spec]:
        """By its name, a spec by id for all in a place. `keeper` is that resource's result."""
        return {}

    def depends_on(self, spec: Any, result: Any) -> Iterable[Key]:
        """The `id_key` of all that cannot be deleted while it is there, or would take it along."""
        return ()

    def has_unseen_users(self, spec: Any) -> bool:
        """Whether any in a higher `layer` may use it, although `depends_on` cannot tell."""
        return False

    def let_go(self, result: Any, used: Any) -> Spec | None:
        """A spec that harmlessly detaches it from `used`, a result, until that is replaced."""
        return None

    def unique_values(self, spec: Any, result: Any) -> tuple[Iterable[Unique], Iterable[Unique]]:
        """Those that it has now, and those that it will have once `spec` is applied."""
        return (), ()

    def needs_freed(self, spec: Any, result: Any, leaving: Collection[Entry]) -> Iterable[Unique]:
        """What others must give up before it can change, given the entries that left its code."""
        return ()

    def parked(self, result: Any, value: Unique, taken: Collection[Unique]) -> Spec | None:
        """A spec that harmlessly gives it a spare value in place of this one, for a moment."""
        return None

    def parks_when_dropped(self, value: Unique, *, users_stay: bool) -> bool:
        """If not, a dropped holder is deleted early, and takes along what uses it."""
        return True

    def can_evict(self, taker: Any, holder: Any) -> bool:
        """Whether its resource goes by `Options.evicting`, for a dropped holder of this kind."""
        return False

    def pairing(self, spec: Any, result: Any) -> Hashable | None:
        """Equal for resources of which none can be made anew while another is still there.

        `result` is `None` for one that is yet to be created.
        """
        return None

    def looks_after(self, spec: Any, member: Any) -> bool:
        """Whether one of `members`, whose `parent` this is, is a part of it and so not dropped."""
        return False

    def can_move(self, former: Any, spec: Any) -> bool:
        """Whether its resource goes by `Options.was`, and renames or moves it in place."""
        return False

    def inline_child(self, spec: Any, found: Any, change: Change) -> Spec | None:
        """If this change to a `found` resource adds a child, a spec that deletes just that."""
        return None

    def is_lock(self, spec: Any) -> bool:
        """Whether it is a management lock, for which the cloud refuses with `Reason.LOCKED`."""
        return False

    def blocks(self, lock: Any, result: Any, other: Any, *, deleting: bool) -> bool:
        """Whether a lock, as its spec or its `result` has it, forbids a write to `other`."""
        return False

    def can_restore(self, lock: Any) -> bool:
        """Whether its spec is enough to create it again."""
        return False

    def cascades(self, spec: Any) -> bool:
        """Whether its delete, with `cascade=True`, takes its unmarked children and nothing else."""
        return kind_of(spec).cascades

    def occupies(self, spec: Any) -> Iterable[Key]:
        """What its write keeps busy for a long time."""
        return ()

    def touches(self, spec: Any) -> Iterable[Key]:
        """What its write cannot go ahead without, while another occupies it."""
        return ()

    def layer(self, spec: Any) -> int:
        """Orders deletes where there is no spec to follow: higher layers use lower ones."""
        return kind_of(spec).layer

    async def wait_for_late_creates(self, session: S, op: Operation) -> None:
        """Before a prune: for those that a crashed run may have left, and `members` cannot see."""

    async def members(self, session: S, op: Operation, stack: str) -> Sequence[tuple[Spec, int]]:
        """A spec by id, and its `layer`, for all in the account that bears the stack's mark."""
        return ()
