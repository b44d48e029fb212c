"""What a cloud tells a stack about its specs. Only the async methods make requests."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from cloudsync.engine.operation import Operation
from cloudsync.engine.session import Session
from cloudsync.foundation.changes import Change
from cloudsync.specs.base import Spec, kind_of

S = TypeVar("S", bound=Session)

Key = Hashable
"""Equal for all spellings of one resource, as far as that can be told without asking."""


class StackSupport(Generic[S]):
    """It goes by what the kinds declare. A cloud adds what depends on a spec's values."""

    keys_are_ids: ClassVar[bool] = False
    """Whether `key` is exact, so that no read is needed to tell which resource a spec means."""
    creates_show_late: ClassVar[bool] = False
    """Whether a prune needs `wait_for_late_creates`."""

    def __init__(self, account: Hashable) -> None:
        self.account = account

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

    def can_be_marked(self, spec: Any) -> bool:
        return kind_of(spec).marked

    def parent(self, spec: Any) -> Key | None:
        """For what cannot be marked: the resource whose delete would take it along."""
        return None

    def children(self, spec: Any, result: Any) -> Iterable[Spec]:
        """Those whose `parent` it is, apart from any that its own spec lists."""
        return ()

    def inline_child(self, spec: Any, found: Any, change: Change) -> Spec | None:
        """If this change to a `found` resource adds a child, a spec that deletes just that."""
        return None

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
