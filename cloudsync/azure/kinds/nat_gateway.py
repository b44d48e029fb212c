"""NAT gateways."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field, Strict

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Values
from cloudsync.azure.documents import Body, dig, linked, zone_of
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.public_ip import PublicIPReference
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.spec import BY_ID, Zone, distinct_ids
from cloudsync.azure.session import AzureSession

_ADDRESSES = "properties.publicIpAddresses"
_IDLE_TIMEOUT = "properties.idleTimeoutInMinutes"


class NatGatewayResult(LocatedResult):
    """A NAT gateway."""

    public_ips: tuple[str, ...]
    """The ARM ids of its public IPs."""
    idle_timeout_minutes: int | None
    """How long it keeps an idle TCP connection."""
    zone: str | None
    """The availability zone, if it is in one."""


class NatGateway(GroupedSpec):
    """A Standard NAT gateway. Subnets use it through their own `nat_gateway`."""

    _noun = "NAT gateway"
    _type = "Microsoft.Network/natGateways"
    _result = NatGatewayResult

    public_ips: Annotated[Values[PublicIPReference], distinct_ids] | None = None
    """The addresses that traffic leaves by. The list replaces the one that it has."""
    idle_timeout_minutes: Annotated[int, Strict(), Field(ge=4, le=120)] | None = None
    """How long it keeps an idle TCP connection: 4, the default, to 120."""
    zone: Zone | None = None
    """Immutable. An availability zone, such as `1`."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_NatGateway":
        return _NatGateway(self, session, op, options)


NatGatewayReference = Annotated[NatGateway | NatGatewayResult | str, BY_ID]


class _NatGateway(ArmResource[NatGateway, NatGatewayResult]):
    model = "NatGateway"

    def references(self) -> Iterable[Any]:
        return self.spec.public_ips or ()

    def edit(self, draft: Draft) -> None:
        draft.links("public_ips", _ADDRESSES, self.spec.public_ips)
        draft.set("idle_timeout_minutes", _IDLE_TIMEOUT, self.spec.idle_timeout_minutes)
        draft.zone(self.spec.zone)
        draft.default("sku.name", "Standard")

    def describe(self, body: Body) -> NatGatewayResult:
        return NatGatewayResult(
            **basics(body),
            public_ips=linked(body, _ADDRESSES),
            idle_timeout_minutes=dig(body, _IDLE_TIMEOUT),
            zone=zone_of(body),
        )
