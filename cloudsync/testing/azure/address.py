"""What a path under a resource provider names, and what is said when it is not there."""

import re
from dataclasses import dataclass
from typing import Self

from cloudsync.testing.azure.kinds import KINDS
from cloudsync.testing.azure.model import Kind
from cloudsync.testing.azure.wire import ArmError, resource_not_found

_PATH = re.compile(
    r"(?P<scope>/subscriptions/[^/]+(?:/resourceGroups/[^/]+)?)/providers/(?P<type>[^/]+/[^/]+)"
    r"(?:/(?P<name>[^/]+)(?:/(?P<member>[^/]+)(?:/(?P<child>[^/]+))?)?)?",
    re.IGNORECASE,
)
_VIEWS = ("instanceview", "sharedkey")


@dataclass(frozen=True)
class Address:
    scope: str
    """A group or, for a list, the subscription."""
    root_kind: Kind
    root_name: str | None
    child_kind: Kind | None
    child_name: str | None
    action: str | None

    @classmethod
    def parse(cls, path: str) -> Self | None:
        """`None` for what is not modelled."""
        match = _PATH.fullmatch(path)
        kind = KINDS.get(match["type"].lower()) if match else None
        if match and kind and (match["scope"].count("/") > 2 or not match["name"]):
            member = (match["member"] or "").lower()
            child_kind = next((k for k in kind.children if k.collection.lower() == member), None)
            if child_kind or (member in ("", *kind.actions, *_VIEWS) and not match["child"]):
                action = None if child_kind else member or None
                return cls(match["scope"], kind, match["name"], child_kind, match["child"], action)
        return None

    @property
    def kind(self) -> Kind:
        return self.child_kind or self.root_kind

    @property
    def is_collection(self) -> bool:
        return (self.child_name if self.child_kind else self.root_name) is None

    @property
    def root_id(self) -> str:
        return f"{self.scope}/providers/{self.root_kind.type}/{self.root_name}"

    @property
    def id(self) -> str:
        if self.child_kind:
            return f"{self.root_id}/{self.child_kind.collection}/{self.child_name}"
        return self.root_id

    def check_api_version(self, version: str) -> None:
        served = self.kind.api_versions
        if served and version not in served:
            raise ArmError(
                400,
                "NoRegisteredProviderFound",
                f"No registered resource provider found for API version '{version}' for type "
                f"'{self.kind.collection}'. The supported api-versions are '{', '.join(served)}'.",
            )

    def root_not_found(self) -> ArmError:
        return resource_not_found(self.root_id)

    def not_found(self) -> ArmError:
        if self.child_kind:
            return ArmError(404, "NotFound", f"Resource {self.id} not found.", [])
        return self.root_not_found()
