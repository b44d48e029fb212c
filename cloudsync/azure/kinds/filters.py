"""The keywords that `list` takes. Azure's own filters differ by kind, so we apply these."""

from collections.abc import Mapping

from cloudsync.adapter.specs import Name, NameFilter, Text
from cloudsync.azure.documents import Body, place


class Filters(NameFilter):
    def _admits_body(self, body: Body) -> bool:
        return self.admits(body["name"], any_case=True)


class LocatedFilters(Filters):
    location: Name | None = None
    tags: Mapping[Name, Text | None] | None = None
    """`None` matches any value."""

    def _admits_body(self, body: Body) -> bool:
        tags = {key.lower(): value for key, value in (body.get("tags") or {}).items()}
        return (
            super()._admits_body(body)
            and (self.location is None or place(self.location) == place(body.get("location", "")))
            and all(
                key.lower() in tags and value in (None, tags[key.lower()])
                for key, value in (self.tags or {}).items()
            )
        )
