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
    vms = [
        vm
        for vm in session.db.all(Vm)
        if state in (_ANY, vm.state.value[0]) or (state == _NOT_DONE and vm.state is not State.DONE)
    ]
    return _listing(select(session, vms, whose, start, end), extended)


def infoset(session: Session, numbers: str, extended: bool) -> str:
    wanted = id_list(numbers)
    vms = [vm for vm in session.db.all(Vm) if vm.id in wanted]
    return _listing(select(session, vms, whose=-2, start=-1, end=-1), extended)


def _listing(vms: list[Vm], extended: bool) -> str:
    return pool_xml("VM", map(Vm.pool_entry if extended else Vm.short_pool_entry, vms))
