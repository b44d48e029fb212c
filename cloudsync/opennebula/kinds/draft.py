"""An object's template as a spec wants it, and how that differs from what is stored."""

from collections.abc import Callable, Sequence
from typing import Any

from cloudsync.adapter.errors import InvalidSpec
from cloudsync.adapter.specs import REMOVE, Change, Remove, merge_entries
from cloudsync.opennebula.documents import names_in
from cloudsync.opennebula.kinds.spec import OwnedSpec
from cloudsync.opennebula.literals import Wanted, as_sent
from cloudsync.opennebula.templates import (
    INTERNAL,
    Template,
    Vector,
    first_vector,
    text_of,
    vectors,
)

_FROM_ONED = ("ERROR", "SCHED_MESSAGE")


class Draft:
    def __init__(self, before: Template) -> None:
        self.before = before
        self.after = dict(before)
        self.changes: list[Change] = []

    def put(self, key: str, values: Sequence[str | Vector], *changes: Change) -> None:
        self.after[key] = list(values)
        self.changes += changes

    def set_text(self, field: str, key: str, wanted: str | Remove | None) -> None:
        text = "" if wanted is REMOVE else wanted
        if text is not None and text != (have := text_of(self.before, key)):
            self.put(key, [text], Change(field, have or None, text or None))

    def merge_attributes(self, spec: OwnedSpec) -> None:
        # `Exactly` is about what `attributes` alone can say: not sections, nor other fields' keys.
        sections = [key for key in self.after if vectors(self.after, key)]
        spared = {*spec._structured, *spec._filled_in, *spec._shorthands.values()}
        spared |= {*sections, *_FROM_ONED}
        merged, changes = merge_entries(
            "attributes",
            {key: values[0] if len(values) == 1 else values for key, values in self.after.items()},
            spec.attributes,
            generated=lambda key: key in spared or key.startswith(INTERNAL),
        )
        for key in spec._in_results:
            if any(change.field == f"attributes.{key}" for change in changes):
                raise InvalidSpec(f"attributes: {key} cannot be set here")
        self.after = {key: v if isinstance(v, list) else [v] for key, v in merged.items()}
        self.changes += changes
        have = names_in(text_of(self.before, "LABELS"))
        if spec.labels is not None and set(spec.labels) != set(have):
            labels = tuple(dict.fromkeys(spec.labels))
            self.put("LABELS", [",".join(labels)], Change("labels", have, labels))

    def merge_section(
        self,
        name: str,
        wanted: Wanted,
        *,
        same: Callable[[str, Any, Any], bool],
        generated: Callable[[str], object] = lambda key: False,
    ) -> None:
        """A section is a vector that a spec's mapping stands for, such as `CONTEXT`."""
        merged, changes = merge_entries(
            name.lower(), first_vector(self.before, name), wanted, same=same, generated=generated
        )
        if changes:
            shown = (
                each for each in changes if not each.field.partition(".")[2].startswith(INTERNAL)
            )
            self.put(name, [{key: as_sent(key, value) for key, value in merged.items()}], *shown)
