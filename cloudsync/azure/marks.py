"""Where the mark goes: in a tag. A stored format."""

from cloudsync.adapter.specs import mark_for
from cloudsync.azure.documents import Body
from cloudsync.azure.ids import ArmId

MARK = "cloudsync-mark"


def mark_of(id: ArmId, stack: str | None) -> str:
    """A stack's mark on a generic resource ends in the API version by which to delete it."""
    return mark_for("azure", id.key, stack=stack) + (f":{id.version}" if id.version else "")


def mark_on(body: Body) -> object:
    return next((v for key, v in (body.get("tags") or {}).items() if key.lower() == MARK), None)
