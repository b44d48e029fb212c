"""Giving a security group's rules to its VMs, one at a time (LifeCycleActions.cc)."""

from cloudsync.testing.opennebula import devices, shared
from cloudsync.testing.opennebula.database import Right
from cloudsync.testing.opennebula.drivers import Job
from cloudsync.testing.opennebula.errors import Code, Refusal
from cloudsync.testing.opennebula.security_groups import SecurityGroup
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.template import Vector, comma_separated, id_list
from cloudsync.testing.opennebula.vm import State, Vm

# oned saves the group after taking a VM off one list, and again after putting it on the next.
_UNLISTED_SECONDS = 0.1


def update(session: Session, group_id: int, text: str, mode: int = 0) -> int:
    return commit(session, shared.update(SecurityGroup, session, group_id, text, mode))


def commit(session: Session, group_id: int, recover: bool = False) -> int:
    group = session.get(SecurityGroup, group_id)
    for vm_id, state in group.vms.items():
        if not (recover and state == "UPDATED"):
            group.vms[vm_id] = "OUTDATED"
    session.drivers.start(group, _roll_out(session, group))
    return group_id


def attachsg(session: Session, vm_id: int, nic_id: int, group_id: int) -> int:
    """A running VM is UPDATING in the group until its host answers (DispatchManagerActions.cc)."""
    vm, group = session.get(Vm, vm_id), session.get(SecurityGroup, group_id, Right.USE)
    nic = _nic_to_regroup(vm, nic_id)
    if group_id in (groups := id_list(nic["SECURITY_GROUPS"])):
        raise Refusal(f"VM {vm_id} SG {group_id} already in NIC {nic_id}", Code.ACTION)
    nic["SECURITY_GROUPS"] = comma_separated(groups | {group_id})
    devices.copy_security_rules(session.db, vm)
    if vm.state is State.RUNNING:
        group.vms[vm_id] = "UPDATING"
        session.drivers.start(object(), _apply(session, group, vm))
    return vm_id


def detachsg(session: Session, vm_id: int, nic_id: int, group_id: int) -> int:
    vm = session.get(Vm, vm_id)
    nic = _nic_to_regroup(vm, nic_id)
    if group_id not in (groups := id_list(nic["SECURITY_GROUPS"])):
        raise Refusal(f"VM {vm_id} NIC {nic_id} doesn't contain SG {group_id}", Code.ACTION)
    nic["SECURITY_GROUPS"] = comma_separated(groups - {group_id})
    devices.copy_security_rules(session.db, vm)
    return vm_id


def _nic_to_regroup(vm: Vm, nic_id: int) -> Vector:
    if vm.state.name.startswith(("BOOT", "HOTPLUG_NIC")):
        raise Refusal(f"VM {vm.id} is in wrong state {vm.state.name}", Code.ACTION)
    if (nic := vm.template.find("NIC", nic_id)) is None:
        raise Refusal(f"VM {vm.id} doesn't have NIC id {nic_id}", Code.ACTION)
    return nic


def _apply(session: Session, group: SecurityGroup, vm: Vm) -> Job:
    worked = True
    if vm.state is State.RUNNING:
        worked = yield from session.drivers.attempt("firewall", vm)
    if vm.id in group.vms:
        group.vms[vm.id] = "UPDATED" if worked else "ERROR"


def _roll_out(session: Session, group: SecurityGroup) -> Job:
    for vm_id in [vm_id for vm_id, state in group.vms.items() if state == "OUTDATED"]:
        vm = session.db.get(Vm, vm_id)
        if vm_id in group.vms:
            group.vms[vm_id] = "UNLISTED"
            yield _UNLISTED_SECONDS
        if vm_id in group.vms:
            devices.copy_security_rules(session.db, vm)
            group.vms[vm_id] = "UPDATING"
        yield from _apply(session, group, vm)
