"""Virtual networks, with their subnets and peerings."""

from itertools import pairwise, product

from cloudsync.testing.azure.cloud import Cloud, Record
from cloudsync.testing.azure.kinds.common import (
    Range,
    ranges,
    refuse_while_used,
    subnet_ranges,
)
from cloudsync.testing.azure.model import Kind, Link, Resource, Timing, root_key
from cloudsync.testing.azure.wire import Json, invalid

_TYPE = "Microsoft.Network/virtualNetworks"


def _prepare_subnet(subnet: Resource, old: Resource | None, cloud: Cloud) -> None:
    blocks = subnet_ranges(subnet)
    if not blocks:
        message = f"Address prefix string for resource {subnet.id} cannot be null or empty."
        raise invalid("AddressPrefixStringCannotBeNullOrEmpty", message)
    shrinks = old and not all(_covered(block, blocks) for block in subnet_ranges(old))
    if shrinks and cloud.users_of(subnet.id):
        message = f"Subnet {subnet.name} is in use and cannot be updated."
        raise invalid("InUseSubnetCannotBeUpdated", message)


def _decorate_subnet(body: Json, record: Record, cloud: Cloud) -> None:
    if users := cloud.users_of(body["id"]):
        body["properties"]["ipConfigurations"] = [{"id": _as_listed(user)} for user in users]


def _as_listed(configuration: Resource) -> str:
    """A subnet lists a NIC's configuration with every name in upper case."""
    parts = configuration.id.split("/")
    if parts[7] == "networkInterfaces":
        for name in (4, 8, 10):
            parts[name] = parts[name].upper()
    return "/".join(parts)


SUBNET = Kind(
    type=f"{_TYPE}/subnets",
    noun="Subnet",
    guid=None,
    defaults={
        "delegations": [],
        "privateEndpointNetworkPolicies": "Disabled",
        "privateLinkServiceNetworkPolicies": "Enabled",
    },
    read_only=("ipConfigurations",),
    links=(
        Link("networkSecurityGroup", "Microsoft.Network/networkSecurityGroups"),
        Link("routeTable", "Microsoft.Network/routeTables"),
    ),
    prepare=_prepare_subnet,
    decorate=_decorate_subnet,
    check_removal=refuse_while_used(
        "InUseSubnetCannotBeDeleted",
        "Subnet {name} is in use by {user} and cannot be deleted. In order to delete the subnet, "
        "delete all the resources within the subnet. See aka.ms/deletesubnet.",
    ),
)


def _remote_key(peering: Resource) -> str:
    return str(peering.properties["remoteVirtualNetwork"]["id"]).lower()


def _decorate_peering(body: Json, record: Record, cloud: Cloud) -> None:
    properties = body["properties"]
    remote = cloud.find(properties["remoteVirtualNetwork"]["id"])
    if remote is None:
        properties["peeringState"] = "Disconnected"
        return
    mutual = root_key(body["id"]) in map(_remote_key, remote.children_of(PEERING))
    properties["peeringState"] = "Connected" if mutual else "Initiated"
    properties["remoteAddressSpace"] = {"addressPrefixes": list(map(str, _address_space(remote)))}


PEERING = Kind(
    type=f"{_TYPE}/virtualNetworkPeerings",
    noun="VirtualNetworkPeering",
    create=Timing(8, retry_after=10),
    update=Timing(8, retry_after=10),
    # Subnets do not survive it. Newer API versions are said to keep them, but not reliably.
    survives_omission=True,
    defaults={
        "allowVirtualNetworkAccess": True,
        "allowForwardedTraffic": False,
        "allowGatewayTransit": False,
        "useRemoteGateways": False,
        "doNotVerifyRemoteGateways": False,
        "routeServiceVips": {},
    },
    read_only=("peeringState", "remoteAddressSpace"),
    links=(Link("remoteVirtualNetwork", _TYPE, binding=False),),
    decorate=_decorate_peering,
)


def _prepare_network(network: Resource, old: Resource | None, cloud: Cloud) -> None:
    space = _address_space(network)
    if not space:
        message = f"Virtual network {network.id} must have at least one address prefix."
        raise invalid("InvalidAddressSpace", message)  # The code is a guess.
    if "dhcpOptions" in network.properties:
        network.properties["dhcpOptions"].setdefault("dnsServers", [])
    _check_subnets(network, space)
    for peering in network.children_of(PEERING):
        remote = cloud.find(_remote_key(peering))
        if remote and any(a.overlaps(b) for a, b in product(space, _address_space(remote))):
            raise invalid(
                "VnetAddressSpacesOverlap",
                f"Cannot create or update peering {peering.id}. Virtual networks {network.id} and "
                f"{remote.id} cannot be peered because their address spaces overlap.",
            )


def _check_subnets(network: Resource, space: list[Range]) -> None:
    blocks = [
        (b, subnet.name) for subnet in network.children_of(SUBNET) for b in subnet_ranges(subnet)
    ]
    for block, name in blocks:
        if not _covered(block, space):
            raise invalid(
                "NetcfgSubnetRangeOutsideVnet",
                f"Subnet '{name}' is not valid because its IP address range is outside the IP "
                f"address range of virtual network '{network.name}'.",
            )
    blocks.sort(key=lambda entry: (entry[0].version, int(entry[0].network_address)))
    for (previous, _), (block, name) in pairwise(blocks):
        if previous.overlaps(block):
            raise invalid(
                "NetcfgSubnetRangesOverlap",
                f"Subnet '{name}' is not valid because its IP address range overlaps with that of "
                f"an existing subnet in virtual network '{network.name}'.",
            )


def _address_space(network: Resource) -> list[Range]:
    return ranges(network, "addressSpace.addressPrefixes")


def _covered(block: Range, space: list[Range]) -> bool:
    return any(block.network_address in r and block.broadcast_address in r for r in space)


VIRTUAL_NETWORK = Kind(
    type=_TYPE,
    noun="VirtualNetwork",
    defaults={"enableDdosProtection": False, "privateEndpointVNetPolicies": "Disabled"},
    children=(SUBNET, PEERING),
    prepare=_prepare_network,
)
