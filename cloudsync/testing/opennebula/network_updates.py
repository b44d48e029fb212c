"""Taking a network's new settings to its VMs, one at a time (LifeCycleActions.cc)."""

from cloudsync.testing.opennebula import shared
from cloudsync.testing.opennebula.drivers import Job
from cloudsync.testing.opennebula.networks import Network, NetworkState
from cloudsync.testing.opennebula.session import Session
from cloudsync.testing.opennebula.vm import State, Vm

# oned also does this for bandwidth limits and a few more.
_LIVE = ("PHYDEV", "MTU", "VLAN_ID", "OUTER_VLAN_ID")


def update(session: Session, network_id: int, text: str, mode: int = 0) -> int:
    network = session.get(Network, network_id)
    before = [network.template.text(key) for key in _LIVE]
    shared.update(Network, session, network_id, text, mode)
    if network.vms and before != [network.template.text(key) for key in _LIVE]:
        network.state, network.updates = NetworkState.READY, dict.fromkeys(network.vms, "OUTDATED")
        session.drivers.start(network, _roll_out(session, network))
    return network_id


def _roll_out(session: Session, network: Network) -> Job:
    for vm_id in list(network.updates):
        vm, network.updates[vm_id] = session.db.get(Vm, vm_id), "UPDATING"
        if vm.state is not State.RUNNING or (yield from session.drivers.attempt("network", vm)):
            del network.updates[vm_id]
        else:
            network.state, network.updates[vm_id] = NetworkState.UPDATE_FAILURE, "ERROR"
