"""Naming the image that keeps a VM or a clone from being made. oned's own words leave out why."""

import re
from collections.abc import Collection

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.errors import OperationFailed
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.object_types import IMAGE, VISIBLE
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.states import status, summary


def refusal_of(image: Document | None) -> OperationFailed | None:
    if image is None or status(image).name not in ("ERROR", "DISABLED"):
        return None
    message = f"image {image.id} ({image.name}) is in state {summary(image)}"
    return OperationFailed(message, code=status(image).name)


def blamed_in(refusal: str) -> list[int]:
    return [int(id) for id in re.findall(r"Cannot acquire image ([0-9]{1,9}),", refusal)]


async def account(session: OpenNebulaSession, op: Operation, ids: Collection[int]) -> str:
    """The end of a message, on those of these images that cannot be used."""
    if not ids:
        return ""
    pool = await session.wire.read(op, *IMAGE.listing(VISIBLE, min(ids), max(ids)))
    images = pool.members() if pool else {}
    refusals = (refusal_of(images.get(id)) for id in sorted(set(ids)))
    return "".join(f"; {refusal.message}" for refusal in refusals if refusal)
