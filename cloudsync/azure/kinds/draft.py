"""Editing a resource's JSON towards a spec. A PUT replaces everything, so all else is kept."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import REMOVE, Change, Exactly, Needs, merge_entries, unwrap
from cloudsync.azure.documents import Body, copied, dig, linked, one_or_many, primary, zone_of
from cloudsync.azure.kinds.spec import id_of


class Named(Protocol):
    @property
    def name(self) -> str | None: ...


Child = TypeVar("Child", bound=Named)
Form = Callable[[Any], Any]
"""Maps values that Azure takes as equal to one form."""


def folded(value: Any) -> str:
    return str(value).lower()


def unordered(values: Sequence[Any]) -> frozenset[str]:
    return frozenset(map(folded, values))


class Draft:
    def __init__(self, current: Body | None, subscription: str) -> None:
        self.creating = current is None
        self.body: Body = copied(current or {})
        self.changes: list[Change] = []
        self._subscription = subscription
        self._prefix = ""

    def get(self, path: str) -> Any:
        return dig(self.body, path)

    def put(self, path: str, value: Any) -> None:
        """Write without comparing. `None` takes the key out."""
        *parents, last = path.split(".")
        node = self.body
        for key in parents:
            node[key] = node.get(key) or {}
            node = node[key]
        if value is None:
            node.pop(last, None)
        else:
            node[last] = list(value) if isinstance(value, tuple) else value

    def default(self, path: str, value: Any) -> None:
        if self.creating and self.get(path) is None:
            self.put(path, value)

    def require(self, **fields: Any) -> None:
        missing = [f"{name}=" for name, value in fields.items() if value is None]
        if self.creating and missing:
            what = self._prefix.rstrip(".") or "it"
            raise InvalidSpec(f"{what} does not exist, and creating it needs {', '.join(missing)}")

    def differs(
        self, field: str, before: Any, after: Any, form: Form = lambda v: v, *, fixed: bool = False
    ) -> bool:
        """Compare, and note the change. `fixed` fields cannot change once the resource exists."""
        if isinstance(after, tuple):
            before, after = list(before or ()), list(after)
        if after is None or (before is not None and form(before) == form(after)):
            return False
        if after is REMOVE and before is None:
            return False
        needs: Needs | None = "replacement" if fixed and not self.creating else None
        self.note(field, before, None if after is REMOVE else after, needs)
        return True

    def note(self, field: str, before: Any, after: Any, needs: Needs | None = None) -> None:
        self.changes.append(Change(self._prefix + field, before, after, needs=needs))

    def set(
        self, field: str, path: str, value: Any, form: Form = lambda v: v, *, fixed: bool = False
    ) -> None:
        if value is not None and self.differs(field, self.get(path), value, form, fixed=fixed):
            self.put(path, None if value is REMOVE else value)

    def link(self, field: str, path: str, reference: Any, *, fixed: bool = False) -> None:
        id = reference
        if reference is not None and reference is not REMOVE:
            id = self.id_of(reference)
        if self.differs(field, self.get(f"{path}.id"), id, folded, fixed=fixed):
            self.put(path, None if id is REMOVE else {"id": id})

    def links(self, field: str, path: str, references: Sequence[Any] | None) -> None:
        ids = None if references is None else tuple(map(self.id_of, references))
        if self.differs(field, linked(self.body, path), ids, unordered):
            self.put(path, [{"id": id} for id in ids or ()])

    def zone(self, zone: str | int | None) -> None:
        if self.differs("zone", zone_of(self.body), zone, fixed=True):
            self.put("zones", [zone])

    def id_of(self, reference: Any) -> str:
        return str(id_of(reference).within(self._subscription))

    def one_or_many(self, field: str, one: str, many: str, values: Sequence[str] | None) -> None:
        """For the pairs of properties of which Azure wants just one, such as a port or ports."""
        if values and self.differs(field, one_or_many(self.body, one, many), values, unordered):
            self.put_one_or_many(one, many, values)

    def put_one_or_many(self, one: str, many: str, values: Sequence[str]) -> None:
        self.put(one, values[0] if len(values) == 1 else None)
        self.put(many, values if len(values) > 1 else None)

    def entries(
        self,
        field: str,
        current: Mapping[str, Any],
        wanted: Mapping[str, Any] | Exactly[Mapping[str, Any]] | None,
        form: Form = lambda v: v,
    ) -> dict[str, Any] | None:
        """The merged mapping, if it differs. Azure ignores the case of keys."""
        merged, changes = merge_entries(
            field, current, wanted, fold=str.lower, same=lambda _, a, b: form(a) == form(b)
        )
        self.changes += changes
        return merged if changes else None

    def children(
        self,
        field: str,
        path: str,
        wanted: Sequence[Child] | Exactly[Sequence[Child]] | None,
        edit: Callable[["Draft", Child], None],
    ) -> None:
        specs, exactly = unwrap(wanted or ())
        children = {child["name"].lower(): child for child in self.get(path) or ()}
        changes_before = len(self.changes)
        if exactly:
            for name in sorted(children.keys() - {folded(spec.name) for spec in specs}):
                self.differs(
                    f"{field}.{children[name]['name']}", children.pop(name)["name"], REMOVE
                )
        for spec in specs:
            child = self.nested(children.get(folded(spec.name)), f"{field}.{spec.name}.")
            child.default("name", spec.name)
            edit(child, spec)
            children[folded(spec.name)] = child.body
        if len(self.changes) > changes_before:
            self.put(path, list(children.values()))

    def primary(self, path: str, name: str) -> "Draft":
        """A draft of the list's primary member, edited in place, and made if there is none."""
        members = self.get(path) or []
        found = primary(members)
        member = self.nested(found, "")
        member.default("name", name)
        self.put(path, [member.body if each is found else each for each in members or [found]])
        return member

    def nested(self, current: Body | None, prefix: str) -> "Draft":
        draft = Draft(current, self._subscription)
        draft.changes, draft._prefix = self.changes, self._prefix + prefix
        return draft
