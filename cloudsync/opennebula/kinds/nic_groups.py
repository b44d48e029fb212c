"""The security groups of a VM's NICs.

oned gives a NIC its network's groups beside its own, and gives every new network the built-in
group, which admits everything. Groups only add to each other, so that one has to be taken off.
"""

import logging
from dataclasses import replace
from functools import partial

from cloudsync.adapter.errors import OperationFailed
from cloudsync.adapter.specs import Change
from cloudsync.opennebula.documents import Document, id_list, ids_in
from cloudsync.opennebula.kinds.draft import Draft
from cloudsync.opennebula.kinds.pairing import groups_on
from cloudsync.opennebula.kinds.vm_base import VmBase
from cloudsync.opennebula.kinds.writes import Write
from cloudsync.opennebula.object_types import NETWORK, OPEN_GROUP, SECURITY_GROUP, VISIBLE
from cloudsync.opennebula.states import status
from cloudsync.opennebula.templates import INTERNAL, Vector, vectors

_log = logging.getLogger("cloudsync")

_TO_CLOSE = f"{INTERNAL}CLOSE_NICS"
"""On a new VM, the ids of the NICs that may still have the built-in group against their spec."""
_REGROUPABLE = (
    *("RUNNING", "POWEROFF", "HOLD", "PENDING", "UNDEPLOYED", "STOPPED", "SUSPENDED"),
    *("CLONING_FAILURE", "PROLOG_FAILURE"),
)
# Their scripts in vnm_mad/remotes never call the firewall.
_DRIVERS_WITHOUT_FIREWALL = ("bridge", "ovswitch", "ovswitch_vxlan")


def note_those_to_close(draft: Draft) -> None:
    """In the create itself, so that whichever call first starts the VM knows of them."""
    own = enumerate(map(groups_on, vectors(draft.after, "NIC")))
    if ids := [id for id, groups in own if groups and OPEN_GROUP not in groups]:
        draft.put(_TO_CLOSE, [id_list(ids)])


def close_new(resource: VmBase, vm: Document) -> list[Write]:
    if not (ids := ids_in(vm.text(f"USER_TEMPLATE/{_TO_CLOSE}"))):
        return []
    writes = [
        _step(resource, vm, nic, OPEN_GROUP, wanted=False)
        for nic in vm.vectors("TEMPLATE/NIC")
        if int(nic["NIC_ID"]) in ids and groups_on(nic) > {OPEN_GROUP}
    ]
    return [*writes, resource.note(vm, "note that its NICs are closed", _TO_CLOSE, "")]


async def regroup(resource: VmBase, vm: Document, nic: Vector, wanted: set[int]) -> list[Write]:
    """Additions go first, because a NIC with no group at all admits everything."""
    have = groups_on(nic)
    surplus = have - wanted
    if surplus - {OPEN_GROUP} and nic.get("NETWORK_ID"):
        id = int(nic["NETWORK_ID"])
        pool = await resource.session.wire.pool(resource.op, *NETWORK.listing(VISIBLE, id, id))
        for (network,) in pool.values():
            surplus -= given_by(network, nic.get("AR_ID")) - {OPEN_GROUP}
    return [
        *(_step(resource, vm, nic, id, wanted=True) for id in sorted(wanted - have)),
        *(_step(resource, vm, nic, id, wanted=False) for id in sorted(surplus)),
    ]


def given_by(network: Document, range_id: str | None = None) -> set[int]:
    """What a NIC gets from the network, and from this range of it or else any."""
    ranges = [x for x in network.vectors("AR_POOL/AR") if range_id in (None, x.get("AR_ID"))]
    return {id for each in (network.vector("TEMPLATE"), *ranges) for id in groups_on(each)}


def warn_if_unenforced(vm: Document) -> None:
    for nic in vm.vectors("TEMPLATE/NIC"):
        if nic.get("VN_MAD") in _DRIVERS_WITHOUT_FIREWALL and groups_on(nic) - {OPEN_GROUP}:
            message = "VM %s: the driver %r of network %r does not enforce security groups"
            _log.warning(message, vm.id, nic["VN_MAD"], nic.get("NETWORK"))


def _step(resource: VmBase, vm: Document, nic: Vector, group: int, *, wanted: bool) -> Write:
    field = f"nics.{nic.get('IP') or nic.get('MAC') or nic['NIC_ID']}.security_groups.{group}"
    write = resource.step(
        f"{'add a group to' if wanted else 'take a group off'} NIC {nic['NIC_ID']}",
        "attachsg" if wanted else "detachsg",
        *(vm.id, int(nic["NIC_ID"]), group),
        changes=[Change(field, not wanted, wanted)],
        states=_REGROUPABLE,
    )
    if not (wanted and status(vm).name == "RUNNING"):
        return write

    async def send() -> None:
        await write.send()
        session, judge = resource.session, partial(_unless_applied, vm.id)
        found = await session.read(resource.op, SECURITY_GROUP, group)
        if found and judge(found):
            what = f"VM {vm.id} to get security group {group}"
            await session.watcher.until(resource.op, SECURITY_GROUP, found, judge, what=what)

    return replace(write, send=send)


def _unless_applied(vm: int, group: Document | None) -> str | None:
    if group and vm in group.numbers("ERROR_VMS/ID"):
        raise OperationFailed(f"the host of VM {vm} did not apply security group {group.id}")
    return "updating" if group and vm in group.numbers("UPDATING_VMS/ID") else None
