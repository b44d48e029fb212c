"""The keywords that `list` takes. Azure's own filters differ by kind, so we apply these."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from cloudsync.azure.documents import Body, place
from cloudsync.core.fields import Name, Text
from cloudsync.core.specs import Part


class Filters(Part):
    name: Name | None = None

    def _admit(self, body: Body) -> bool:
        return self.name is None or fnmatchcase(body["name"].lower(), self.name.lower())


class LocatedFilters(Filters):
    location: Name | None = None
    tags: Mapping[Name, Text | None] | None = None
    """`None` matches any value."""

    def _admit(self, body: Body) -> bool:
        tags = {key.lower(): value for key, value in (body.get("tags") or {}).items()}
        return (
            super()._admit(body)
            and (self.location is None or place(self.location) == place(body.get("location", "")))
            and all(
                key.lower() in tags and value in (None, tags[key.lower()])
                for key, value in (self.tags or {}).items()
            )
        )
