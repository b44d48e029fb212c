"""The reference's account of a spec, made from the declarations that plans are made from."""

import re
from collections.abc import Callable

from cloudsync.specs.base import Part, Spec
from cloudsync.specs.kinds import Kind, declared_fields, needed_fields

# No declaration says that a change needs a restart, because that depends on the resource's state.
# So a field whose docstring speaks of a cost is never summed up as a plain change in place.
_SPEAKS_OF_A_COST = re.compile(
    r"restart|deallocated|replacement|immutable|cannot change|allow_data_loss|next boot", re.I
)


def table(part: type[Part], type_of: Callable[[str], str], meanings: dict[str, str]) -> str:
    """Markdown, with a row for each field in `meanings`."""
    rows = [["Field", "Type", "Meaning", "Default", "A change"], ["---"] * 5]
    for name in sorted(meanings, key=lambda name: _rank(part, name)):
        meaning = " ".join(meanings[name].split())
        cells = type_of(name), meaning, _default(part, name), _cost(part, name, meaning)
        rows.append([f"`{name}`", *cells])
    if not (_kind(part) or declared_fields(part)):
        # A part such as `CloudInit` costs what the field that holds it costs.
        rows = [row[:-1] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def listing(part: type[Part]) -> str:
    """A sentence on the keywords that `list` takes, if this is a kind that can be listed."""
    kind = _kind(part)
    if not kind or not kind.filters:
        return ""
    names = (
        f"`{name}`{' (required)' if field.is_required() else ''}"
        for name, field in kind.filters.model_fields.items()
    )
    return f"`list({part.__name__}, ...)` filters by {', '.join(names)}."


def _rank(part: type[Part], name: str) -> tuple[bool, ...]:
    """What names the resource comes first, then what a create needs, and `extra` last."""
    needed = _default(part, name) in ("Required", "Needed to create")
    return _cost(part, name, "") != "Identity", not needed, name == "extra"


def _default(part: type[Part], name: str) -> str:
    at, field = declared_fields(part).get(name), part.model_fields[name]
    if name in needed_fields(part):
        return "Required"
    if at and at.required:
        return "Needed to create"
    if at and at.default is not None:
        return f"`{at.default!r}` if new"
    default = field.get_default(call_default_factory=True)
    return "" if default is None else f"`{default!r}`"


def _cost(part: type[Part], name: str, meaning: str) -> str:
    at, kind = declared_fields(part).get(name), _kind(part)
    if name in (("id", *kind.identity, *kind.scope) if kind else (part._known_by,)):
        return "Identity"
    if not at:
        return ""
    if at.per_call or at.for_reads:
        return "Steers the call"
    if at.create_only:
        return "Replacement (create-only)"
    if at.immutable:
        return "Replacement (immutable)" if at.immutable is True else "Replacement for some values"
    return "See its meaning" if _SPEAKS_OF_A_COST.search(meaning) else "In place"


def _kind(part: type[Part]) -> Kind | None:
    return getattr(part, "_declared", None) if issubclass(part, Spec) else None
