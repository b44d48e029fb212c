"""Listing any kind of object."""

from collections.abc import AsyncIterator
from functools import partial
from typing import TYPE_CHECKING

from cloudsync.adapter.engine import Operation, retrying
from cloudsync.opennebula.documents import Document
from cloudsync.opennebula.kinds.describing import labels_of
from cloudsync.opennebula.object_types import GROUP, VISIBLE, VM, Kind
from cloudsync.opennebula.reading import PAGE
from cloudsync.opennebula.session import OpenNebulaSession
from cloudsync.opennebula.states import Phase, is_in_state, status

if TYPE_CHECKING:
    from cloudsync.opennebula.kinds.spec import Filters


async def page(
    session: OpenNebulaSession, op: Operation, kind: Kind, filters: "Filters", ids: list[int] | None
) -> tuple[list[Document], list[int] | None]:
    """Some members, oldest first, and the ids of the rest.

    oned's own pages shift as objects come and go. So VMs are chosen from one short listing, and
    then read by id.
    """
    if ids is None:
        chosen = await _choose(session, op, kind, filters)
        if kind is not VM or not chosen:
            return chosen, None
        ids = [vm.id for vm in chosen]
    found = await session.vms.some(op, ids[:PAGE], whole=True)
    present = [found[id] for id in sorted(found) if _matches(kind, found[id], filters)]
    return present, ids[PAGE:] or None


async def each(
    session: OpenNebulaSession, op: Operation, kind: Kind, filters: "Filters"
) -> AsyncIterator[Document]:
    rest: list[int] | None = None
    while True:
        members, rest = await page(session, op, kind, filters, rest)
        for member in members:
            yield member
        if rest is None:
            return


async def _choose(
    session: OpenNebulaSession, op: Operation, kind: Kind, filters: "Filters"
) -> list[Document]:
    whose = VISIBLE if filters.owner is None else await session.user_id(op, filters.owner)
    group = filters.group
    if isinstance(group, str):
        group = (await session.find(op, GROUP, group)).id
    chosen: dict[int, Document] = {}

    def consider(member: Document) -> None:
        if group in (None, member.number("GID")) and _matches(kind, member, filters):
            chosen[member.id] = member
            member.pack()

    if kind is VM:
        await retrying(op, partial(session.wire.each_vm, op, consider, *kind.listing(whose)))
    elif pool := await session.wire.read(op, *kind.listing(whose)):
        for member in pool.members().values():
            consider(member)
    return [chosen[id] for id in sorted(chosen)]


def _matches(kind: Kind, member: Document, filters: "Filters") -> bool:
    return (
        status(member).phase is not Phase.GONE
        and filters.admits(member.name)
        and (filters.state is None or is_in_state(member, filters.state.upper()))
        and (filters.label is None or filters.label in labels_of(kind, member))
    )
