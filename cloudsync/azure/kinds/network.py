"""Virtual networks."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Cidr, IpAddress, Values
from cloudsync.azure.documents import Body, dig, linked, names
from cloudsync.azure.ids import NETWORK_TYPE, ArmId
from cloudsync.azure.kinds.draft import Draft, unordered
from cloudsync.azure.kinds.filters import Filters
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.spec import BY_ID
from cloudsync.azure.session import AzureSession

_ADDRESS_SPACE = "properties.addressSpace.addressPrefixes"
_DNS_SERVERS = "properties.dhcpOptions.dnsServers"


class VirtualNetworkResult(LocatedResult):
    """A virtual network."""

    address_space: tuple[str, ...]
    """Its CIDR ranges."""
    dns_servers: tuple[str, ...]
    """In order of preference. Empty if it uses Azure's own."""
    subnets: tuple[str, ...]
    """The names of its subnets."""


class VirtualNetwork(GroupedSpec):
    """A virtual network. Creating one needs `address_space`."""

    _noun = "virtual network"
    _type = NETWORK_TYPE
    _result = VirtualNetworkResult

    address_space: Annotated[Values[Cidr], Field(min_length=1)] | None = None
    """CIDR ranges. The list replaces the one that it has, and must cover every subnet."""
    dns_servers: Values[IpAddress] | None = None
    """In order of preference. An empty list goes back to Azure's own."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Network":
        return _Network(self, session, op, options)


NetworkReference = Annotated[VirtualNetwork | VirtualNetworkResult | str, BY_ID]


class NetworkFilters(Filters):
    network: NetworkReference


class _Network(ArmResource[VirtualNetwork, VirtualNetworkResult]):
    model = "VirtualNetwork"

    def edit(self, draft: Draft) -> None:
        draft.require(address_space=self.spec.address_space)
        draft.set("address_space", _ADDRESS_SPACE, self.spec.address_space, unordered)
        draft.set("dns_servers", _DNS_SERVERS, self.spec.dns_servers)

    async def contents(self, body: Body) -> Sequence[ArmId]:
        return network_contents(body)

    def describe(self, body: Body) -> VirtualNetworkResult:
        return VirtualNetworkResult(
            **basics(body),
            address_space=dig(body, _ADDRESS_SPACE) or (),
            dns_servers=dig(body, _DNS_SERVERS) or (),
            subnets=names(body, "properties.subnets"),
        )


def network_contents(body: Body) -> list[ArmId]:
    lists = ("properties.subnets", "properties.virtualNetworkPeerings")
    return [ArmId.parse(id) for path in lists for id in linked(body, path)]
