"""Listings of VMs."""

from cloudsync.testing.opennebula.errors import Code, Refusal
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.shared import pool_xml, select
from cloudsync.testing.opennebula.template import id_list
from cloudsync.testing.opennebula.vm import State, Vm

_ANY, _NOT_DONE, _LAST_STATE = -2, -1, 11


def info(
    extended: bool, session: Session, whose: int, start: int, end: int, state: int, search: str = ""
) -> str:
    if not _ANY <= state <= _LAST_STATE:
        raise Refusal(f"Incorrect state filter {state}", Code.RPC_API)
    if search:
        raise Refusal("JSON query search is not supported by the SQL backend")
    vms = session.db.since(Vm, start if end >= -1 else 0)  # Or else `start` is an offset.
    if state == _NOT_DONE:
        vms = [vm for vm in vms if vm.state is not State.DONE]
    elif state != _ANY:
        vms = [vm for vm in vms if vm.state.value[0] == state]
    return _listing(select(session, vms, whose, start, end), extended)


def infoset(session: Session, numbers: str, extended: bool) -> str:
    table = session.db.table(Vm)
    vms = [table[id] for id in sorted(id_list(numbers)) if id in table]
    return _listing(select(session, vms, whose=-2, start=-1, end=-1), extended)


def _listing(vms: list[Vm], extended: bool) -> str:
    return pool_xml("VM", map(Vm.pool_entry if extended else Vm.short_pool_entry, vms))
