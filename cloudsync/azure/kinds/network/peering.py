"""Peerings of virtual networks."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from cloudsync.adapter.engine import Step, Unique, refused
from cloudsync.adapter.errors import OperationFailed, needs_replacement
from cloudsync.adapter.specs import Change, Flag, folded
from cloudsync.azure.ids import ArmId, id_of
from cloudsync.azure.kinds.generic.body import value_at
from cloudsync.azure.kinds.network.virtual_network import NetworkFilters, NetworkReference
from cloudsync.azure.kinds.properties import Link, Property, Word, properties_of
from cloudsync.azure.kinds.resource import ArmResource, binding
from cloudsync.azure.kinds.spec import BY_TYPE, AzureResult, AzureSpec, uniques
from cloudsync.azure.wire.documents import Body, dig
from cloudsync.azure.wire.writing import if_match

_STATE, _REMOTE = "properties.peeringState", "properties.remoteVirtualNetwork"


class VirtualNetworkPeeringResult(AzureResult):
    """One direction of a peering."""

    remote_network: str | None
    """The other vnet's ARM id."""
    state: Annotated[str, Word(_STATE)]
    """`"initiated"` until the other direction exists, `"connected"`, or `"disconnected"`."""
    allow_access: bool
    """Whether this vnet's machines can reach the other's."""
    allow_forwarded_traffic: bool
    """Whether it takes traffic that the other vnet only passes on."""
    allow_gateway_transit: bool
    """Whether the other vnet may use this one's gateway."""
    use_remote_gateways: bool
    """Whether this vnet uses the other's gateway."""

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualNetworkPeering": ...


class _Peering(ArmResource[Any, VirtualNetworkPeeringResult]):
    async def plan(self, state: Body | None) -> list[Step | None]:
        steps = await super().plan(state)
        if not (state and (trouble := _broken(state))):
            return steps
        if trouble.needs:
            return [refused(needs_replacement(trouble), trouble), *steps]
        url = self.session.wire.url_of(self.id).update_query(syncRemoteAddressSpace="true")
        send = partial(self.writer.send, "PUT", state, url=url, headers=if_match(state))
        return [*steps, Step("sync", send, [trouble])]

    def trouble(self, state: Body) -> Change | None:
        return super().trouble(state) or _broken(state)

    async def check_successor(self, state: Body, referents: Mapping[str, Body]) -> None:
        """Its delete disconnects the way back, and Azure makes none towards such a peering."""
        for network in referents.values():
            for back in dig(network, "properties.virtualNetworkPeerings") or ():
                id, to = ArmId.parse(back["id"]), dig(back, f"{_REMOTE}.id")
                is_linked = folded(dig(back, _STATE)) != "initiated"
                if folded(to) == self.id.top.key and is_linked and not await self.leaves(id):
                    raise OperationFailed(f"{id.label}, the way back, must be deleted first")


def _broken(peering: Body) -> Change | None:
    if folded(dig(peering, _STATE)) == "disconnected":
        return Change("state", "disconnected", "connected", needs="replacement")
    if folded(level := dig(peering, "properties.peeringSyncLevel")).startswith("local"):
        return Change("sync_level", level, "FullyInSync")
    return None


class VirtualNetworkPeering(AzureSpec):
    """One direction of a peering. Traffic flows once both exist. It needs `remote_network`.

    A peering that is `"disconnected"` needs a replacement, and a stack replaces both directions
    together. One that is out of sync with the other vnet's address space is synced.
    """

    _noun = "peering"
    _type = "Microsoft.Network/virtualNetworks/virtualNetworkPeerings"
    _result = VirtualNetworkPeeringResult
    _model = "VirtualNetworkPeering"
    _layer = 3
    _parent = "network"
    _listed_in = "peerings"
    _identity = ("network", "name")
    _filters = NetworkFilters
    _bind = binding(VirtualNetworkPeeringResult, _Peering)

    network: NetworkReference | None = None
    """The vnet at this end: its ARM id, spec or result."""
    # It occupies the other vnet, because its write changes the state of the opposite peering.
    remote_network: Annotated[
        NetworkReference | None,
        Link(_REMOTE, immutable=True, required=True, occupies=True),
    ] = None
    """The other vnet, which may be in another region or subscription."""
    allow_access: Annotated[
        Flag | None, Property("properties.allowVirtualNetworkAccess", default=True)
    ] = None
    """Whether this vnet's machines can reach the other's. On by default."""
    allow_forwarded_traffic: Annotated[
        Flag | None, Property("properties.allowForwardedTraffic")
    ] = None
    """Whether it takes traffic that the other vnet only passes on. Off by default."""
    allow_gateway_transit: Annotated[Flag | None, Property("properties.allowGatewayTransit")] = None
    """Whether the other vnet may use this one's gateway. Off by default."""
    use_remote_gateways: Annotated[Flag | None, Property("properties.useRemoteGateways")] = None
    """Use the other vnet's gateway. A stack makes that first, and the way back. Off by default."""

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        has = folded(result.remote_network) if result else None
        wanted = self.remote_network and id_of(self.remote_network).within(id.subscription).key
        return uniques((id.top.key, "peer"), has), uniques((id.top.key, "peer"), wanted or has)


_Resolve = Callable[[Any], ArmId]


def offered(spec: AzureSpec, resolve: _Resolve) -> list[Hashable]:
    """For a stack: a gateway, and a peering that allows transit, are what `awaited` names."""
    id = resolve(spec)
    if id.is_a("Microsoft.Network/virtualNetworkGateways"):
        subnet = _given(spec, id, "subnet")
        return [("gateway of", resolve(subnet).top.key)] if subnet else []
    remote = _remote_if(spec, "allow_gateway_transit", resolve)
    is_both_ways = _remote_if(spec, "use_remote_gateways", resolve)  # Azure's to refuse.
    return [("transit", id.top.key, remote.key)] if remote and not is_both_ways else []


def awaited(spec: AzureSpec, resolve: _Resolve) -> list[Hashable]:
    """Azure refuses a peering that uses remote gateways before those are there to use."""
    if not (remote := _remote_if(spec, "use_remote_gateways", resolve)):
        return []
    return [("gateway of", remote.key), ("transit", remote.key, resolve(spec).top.key)]


def unsettled_by(
    spec: AzureSpec, changed: ArmId, changes: Sequence[Change], resolve: _Resolve
) -> list[str]:
    """It is out of sync as soon as the other vnet has a new address space."""
    remote = _remote_if(spec, "remote_network", resolve)
    fields = (change.field.lower().replace("_", "") for change in changes)
    is_resized = remote and remote.key == changed.key and any("addressspace" in f for f in fields)
    return ["sync_level"] if is_resized else []


def _remote_if(spec: AzureSpec, field: str, resolve: _Resolve) -> ArmId | None:
    id = resolve(spec)
    is_so = id.is_a(VirtualNetworkPeering._type) and _given(spec, id, field)
    return resolve(remote) if is_so and (remote := _given(spec, id, "remote_network")) else None


def _given(spec: AzureSpec, id: ArmId, field: str) -> Any:
    """The same from a typed spec and from a generic one."""
    at = properties_of(BY_TYPE[id.type.lower()])[field]
    if isinstance(at, Link):
        return spec._linked(field, at)
    return getattr(spec, field, None) or value_at(getattr(spec, "body", None), at.path) is True
