"""What the kinds that we know guard against, for when one is written as a generic resource.

A VM has more to it: see `generic_vm.py`.
"""

from dataclasses import replace

from cloudsync.adapter.specs import Needs
from cloudsync.azure.documents import Body, dig
from cloudsync.azure.ids import NETWORK_TYPE, ArmId
from cloudsync.azure.kinds import disk
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.gateway import VirtualNetworkGateway, spare_radius_secrets
from cloudsync.azure.kinds.interface import NetworkInterface, moves_under_its_vm

OCCUPIES = {
    "microsoft.network/virtualnetworkgateways": ("properties.ipConfigurations", NETWORK_TYPE),
    "microsoft.network/virtualnetworks/virtualnetworkpeerings": (
        "properties.remoteVirtualNetwork",
        NETWORK_TYPE,
    ),
    "microsoft.network/connections": (
        "properties.virtualNetworkGateway1",
        VirtualNetworkGateway._type,
    ),
}
"""By type: where it names another resource that its write keeps busy, and that one's type."""

INLINE_CHILDREN = {
    "microsoft.network/networksecuritygroups": "properties.securityRules",
    "microsoft.network/routetables": "properties.routes",
}


def weigh(id: ArmId, before: Body, draft: Draft) -> None:
    """Say what an update's changes need, or refuse it."""
    if id.is_a(NetworkInterface._type) and moves_under_its_vm(before, draft.body):
        demand(draft, "properties.ipConfigurations", "restart")
    elif id.is_a(disk.ManagedDisk._type):
        old, new = dig(before, disk.SIZE), draft.get(disk.SIZE)
        if isinstance(new, int | float) and new < (old or 0):
            demand(draft, disk.SIZE, "replacement")
    elif id.is_a(VirtualNetworkGateway._type):
        spare_radius_secrets(draft.body)


def demand(draft: Draft, path: str, needs: Needs) -> None:
    """Each change at or below `path` needs this."""
    draft.changes[:] = (
        replace(change, needs=needs) if change.field.lower().startswith(path.lower()) else change
        for change in draft.changes
    )
