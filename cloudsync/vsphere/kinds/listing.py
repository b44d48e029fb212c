"""Listing entities, a page at a time."""

from collections.abc import Sequence
from typing import Any

from cloudsync.adapter.engine import Operation
from cloudsync.adapter.specs import NameFilter, Page
from cloudsync.vsphere.kinds.entity import E
from cloudsync.vsphere.session import VSphereSession
from cloudsync.vsphere.wire.codec import Ref
from cloudsync.vsphere.wire.reading import Shape

_PAGE = 300


async def matching(
    session: VSphereSession,
    op: Operation,
    type: Any,
    filters: NameFilter,
    within: Ref | None = None,
) -> list[Ref]:
    """What a listing is to read. Names are read only if there is a pattern to match them to."""
    if filters.name is None:
        return await session.inventory.every(op, type, within)
    names = await session.inventory.names(op, type, within)
    return [ref for name, refs in names.items() if filters.admits(name) for ref in refs]


async def page_of(
    session: VSphereSession, op: Operation, shape: Shape[E], refs: Sequence[Ref]
) -> Page[Any]:
    """The first of `refs` as they are now, and the rest as the cursor.

    The server's own tokens would not do: they work once, and die with the session.
    """
    return Page(await session.reader.each(op, shape, refs[:_PAGE]), refs[_PAGE:] or None)
