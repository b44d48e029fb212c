"""Building a result's common fields, and its `raw`, from ARM's JSON."""

import importlib
from typing import Any

from cloudsync.azure.documents import Body
from cloudsync.azure.kinds.tags import users_tags


def basics(body: Body) -> dict[str, Any]:
    """The fields of every top-level resource's result."""
    return {**named(body), "location": body["location"], "tags": users_tags(body)}


def named(body: Body) -> dict[str, Any]:
    return {"id": body["id"], "name": body["name"]}


def vendor_model(provider: str, name: str | None, body: Body) -> Any:
    if name is None:
        return body
    # Half a second, so only for those who ask.
    package = f"azure.mgmt.{provider.lower().removeprefix('microsoft.')}.models"
    return getattr(importlib.import_module(package), name)(dict(body))
