"""Tags: the spec's, the client's defaults, and the one that holds our mark."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator

from cloudsync.adapter.specs import Entries, Part, Text, merge_entries, unwrap
from cloudsync.azure.documents import Body
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.marks import MARK


def _spare_the_mark(tags: Any) -> Any:
    if any(key.lower() == MARK for key in unwrap(tags)[0]):
        raise ValueError(f"the tag {MARK!r} is cloudsync's own")
    return tags


Tags = Annotated[Entries[Text], AfterValidator(_spare_the_mark)]


class TagsOnly(Part):
    """Checks tags that are given anywhere but in a spec's own field."""

    tags: Tags | None


def edit_tags(draft: Draft, wanted: Any, defaults: Mapping[str, str], mark: str | None) -> None:
    """The defaults and the mark are written with a create, and `Exactly` then spares them."""
    current, spared = draft.get("tags") or {}, {MARK, *map(str.lower, defaults)}
    if draft.creating:
        given = {key: value for key, value in unwrap(wanted or {})[0].items() if value is not None}
        named = set(map(str.lower, given))
        wanted = {key: value for key, value in defaults.items() if key.lower() not in named} | given
    merged, changes = merge_entries(
        "tags", current, wanted, fold=str.lower, generated=lambda key: key.lower() in spared
    )
    draft.changes += changes
    if draft.creating and mark:
        merged[MARK] = mark
    if merged != current:
        draft.put("tags", merged)


def users_tags(body: Body) -> dict[str, str]:
    tags = body.get("tags") or {}
    return {key: value or "" for key, value in tags.items() if key.lower() != MARK}
