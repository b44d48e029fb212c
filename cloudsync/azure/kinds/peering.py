"""Peerings of virtual networks."""

from cloudsync.adapter.engine import Lock, Operation, Options
from cloudsync.adapter.specs import Flag
from cloudsync.azure.documents import Body, dig
from cloudsync.azure.kinds.draft import Draft, folded
from cloudsync.azure.kinds.locking import lock_on
from cloudsync.azure.kinds.network import NetworkFilters, NetworkReference
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import named
from cloudsync.azure.kinds.spec import AzureResult, AzureSpec
from cloudsync.azure.session import AzureSession

_REMOTE = "properties.remoteVirtualNetwork"
_FLAGS = {
    "allow_access": "properties.allowVirtualNetworkAccess",
    "allow_forwarded_traffic": "properties.allowForwardedTraffic",
    "allow_gateway_transit": "properties.allowGatewayTransit",
    "use_remote_gateways": "properties.useRemoteGateways",
}


class VirtualNetworkPeeringResult(AzureResult):
    """One direction of a peering."""

    remote_network: str | None
    """The other vnet's ARM id."""
    state: str
    """`"initiated"` until the other direction exists, `"connected"`, or `"disconnected"`."""
    allow_access: bool
    """Whether this vnet's machines can reach the other's."""
    allow_forwarded_traffic: bool
    """Whether it takes traffic that the other vnet only passes on."""
    allow_gateway_transit: bool
    """Whether the other vnet may use this one's gateway."""
    use_remote_gateways: bool
    """Whether this vnet uses the other's gateway."""


class VirtualNetworkPeering(AzureSpec):
    """One direction of a peering. Traffic flows once both exist. It needs `remote_network`."""

    _noun = "peering"
    _type = "Microsoft.Network/virtualNetworks/virtualNetworkPeerings"
    _result = VirtualNetworkPeeringResult
    _identity = ("network", "name")
    _filters = NetworkFilters

    network: NetworkReference | None = None
    """The vnet at this end: its ARM id, spec or result."""
    remote_network: NetworkReference | None = None
    """Immutable. The other vnet, which may be in another region or subscription."""
    allow_access: Flag | None = None
    """Whether this vnet's machines can reach the other's. On by default."""
    allow_forwarded_traffic: Flag | None = None
    """Whether it takes traffic that the other vnet only passes on. Off by default."""
    allow_gateway_transit: Flag | None = None
    """Whether the other vnet may use this one's gateway. Off by default."""
    use_remote_gateways: Flag | None = None
    """Use the other vnet's gateway, which must exist and allow transit first. Off by default."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Peering":
        return _Peering(self, session, op, options)


class _Peering(ArmResource[VirtualNetworkPeering, VirtualNetworkPeeringResult]):
    model = "VirtualNetworkPeering"

    async def locks(self, *, deleting: bool) -> list[Lock]:
        # Its write changes the state of the opposite peering too.
        locks = await super().locks(deleting=deleting)
        remote = self.spec.remote_network or dig(await self.read(), f"{_REMOTE}.id")
        return [*locks, lock_on(self.id_of(remote), exclusive=True)] if remote else locks

    def edit(self, draft: Draft) -> None:
        draft.require(remote_network=self.spec.remote_network)
        draft.link("remote_network", _REMOTE, self.spec.remote_network, fixed=True)
        for field, path in _FLAGS.items():
            draft.set(field, path, getattr(self.spec, field))
        draft.default(_FLAGS["allow_access"], True)

    def describe(self, body: Body) -> VirtualNetworkPeeringResult:
        return VirtualNetworkPeeringResult.model_validate(
            named(body)
            | {field: bool(dig(body, path)) for field, path in _FLAGS.items()}
            | {
                "remote_network": dig(body, f"{_REMOTE}.id"),
                "state": folded(dig(body, "properties.peeringState")),
            }
        )
