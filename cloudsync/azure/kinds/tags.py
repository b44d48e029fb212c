"""Tags: the spec's, the client's defaults, and the one that holds our mark."""

from typing import Annotated, Any

from pydantic import AfterValidator

from cloudsync.adapter.specs import Entries, Part, Text, mark_for, merge_entries, unwrap
from cloudsync.azure.ids import ArmId
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.properties import Property
from cloudsync.azure.wire.documents import Body

MARK = "cloudsync-mark"
"""The tag's name and the value that `mark_of` gives it are a stored format."""


def _spare_the_mark(tags: Any) -> Any:
    if any(key.lower() == MARK for key in unwrap(tags)[0]):
        raise ValueError(f"the tag {MARK!r} is cloudsync's own")
    return tags


Tags = Annotated[Entries[Text], AfterValidator(_spare_the_mark)]


class TagsOnly(Part):
    """Checks tags that are given anywhere but in a spec's own field."""

    tags: Tags | None = None
    default_tags: Tags | None = None


class TagsProperty(Property):
    def decode(self, body: Body) -> dict[str, str]:
        tags = self.read(body) or {}
        return {key: value or "" for key, value in tags.items() if key.lower() != MARK}

    def edit(self, draft: Draft, name: str, value: Any) -> None:
        """The defaults and the mark are written with a create, and `Exactly` then spares them."""
        current, defaults = self.read(draft.body) or {}, draft.settings.default_tags
        spared = {MARK, *map(str.lower, defaults)}
        if draft.creating:
            given = {key: each for key, each in unwrap(value or {})[0].items() if each is not None}
            named = set(map(str.lower, given))
            value = {
                key: each for key, each in defaults.items() if key.lower() not in named
            } | given
        merged, changes = merge_entries(
            name, current, value, fold=str.lower, generated=lambda key: key.lower() in spared
        )
        draft.changes += changes
        if draft.creating and draft.mark:
            merged[MARK] = draft.mark
        if merged != current:
            self.write(draft, merged)


TAGS = TagsProperty("tags")


def mark_of(id: ArmId, stack: str | None) -> str:
    """A stack's mark on a generic resource ends in the API version by which to delete it."""
    return mark_for("azure", id.key, stack=stack) + (f":{id.version}" if id.version else "")


def mark_on(body: Body) -> object:
    return next((v for key, v in (body.get("tags") or {}).items() if key.lower() == MARK), None)
