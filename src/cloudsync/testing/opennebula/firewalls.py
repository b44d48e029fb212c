"""Giving a security group's rules to its VMs, one at a time (LifeCycleActions.cc)."""

from cloudsync.testing.opennebula import devices, shared
from cloudsync.testing.opennebula.drivers import Job
from cloudsync.testing.opennebula.security_groups import SecurityGroup
from cloudsync.testing.opennebula.session import Session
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


def _roll_out(session: Session, group: SecurityGroup) -> Job:
    for vm_id in [vm_id for vm_id, state in group.vms.items() if state == "OUTDATED"]:
        vm, worked = session.db.get(Vm, vm_id), True
        if vm_id in group.vms:
            group.vms[vm_id] = "UNLISTED"
            yield _UNLISTED_SECONDS
        if vm_id in group.vms:
            devices.copy_security_rules(session.db, vm)
            group.vms[vm_id] = "UPDATING"
        if vm.state is State.RUNNING:
            worked = yield from session.drivers.attempt("firewall", vm)
        if vm_id in group.vms:
            group.vms[vm_id] = "UPDATED" if worked else "ERROR"
