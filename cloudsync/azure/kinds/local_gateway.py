"""Local network gateways: what Azure knows of the VPN device at your own site."""

import ipaddress
import re
from typing import Annotated

from pydantic import AfterValidator, Field, Strict

from cloudsync.adapter.engine import Operation, Options
from cloudsync.adapter.specs import Cidr, IpAddress, Name, Values
from cloudsync.azure.documents import Body, dig
from cloudsync.azure.kinds.draft import Draft, folded, unordered
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.spec import BY_ID
from cloudsync.azure.session import AzureSession

_IP, _FQDN = "properties.gatewayIpAddress", "properties.fqdn"
_ADDRESS_SPACE = "properties.localNetworkAddressSpace.addressPrefixes"
_ASN, _BGP_ADDRESS = "properties.bgpSettings.asn", "properties.bgpSettings.bgpPeeringAddress"


def _is_host_name(text: str) -> bool:
    return re.fullmatch(r"([a-z0-9][a-z0-9-]*\.)+[a-z][a-z0-9-]*", text, re.IGNORECASE) is not None


def _address(text: str) -> str:
    try:
        return text if _is_host_name(text) else str(ipaddress.ip_address(text))
    except ValueError:
        raise ValueError(f"{text!r} is neither an IP address nor a full host name") from None


class LocalNetworkGatewayResult(LocatedResult):
    """A site's end of a VPN connection."""

    address: str | None
    """The device's public address or host name."""
    address_space: tuple[str, ...]
    """The CIDR ranges behind the device."""
    asn: int | None
    """The site's autonomous system number, if it speaks BGP."""
    bgp_address: str | None
    """The address of the site's BGP speaker, if any."""


class LocalNetworkGateway(GroupedSpec):
    """Your site's end of a VPN connection. Creating one needs `address`."""

    _noun = "local network gateway"
    _type = "Microsoft.Network/localNetworkGateways"
    _result = LocalNetworkGatewayResult

    address: Annotated[Name, AfterValidator(_address)] | None = None
    """The device's public address or host name. It cannot change from one to the other."""
    address_space: Values[Cidr] | None = None
    """The CIDR ranges behind the device."""
    asn: Annotated[int, Strict(), Field(gt=0, lt=2**32)] | None = None
    """The site's autonomous system number, for BGP with `bgp_address`."""
    bgp_address: IpAddress | None = None
    """The address of the site's BGP speaker, as reached through the tunnel."""

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_LocalGateway":
        return _LocalGateway(self, session, op, options)


LocalGatewayReference = Annotated[LocalNetworkGateway | LocalNetworkGatewayResult | str, BY_ID]


class _LocalGateway(ArmResource[LocalNetworkGateway, LocalNetworkGatewayResult]):
    model = "LocalNetworkGateway"

    def edit(self, draft: Draft) -> None:
        spec = self.spec
        draft.require(address=spec.address)
        path, other = (_FQDN, _IP) if _is_host_name(spec.address or "") else (_IP, _FQDN)
        current = draft.get(path) or draft.get(other)
        if draft.differs("address", current, spec.address, folded, fixed=bool(draft.get(other))):
            draft.put(path, spec.address)
        draft.set("address_space", _ADDRESS_SPACE, spec.address_space, unordered)
        draft.default(_ADDRESS_SPACE, [])
        draft.set("asn", _ASN, spec.asn)
        draft.set("bgp_address", _BGP_ADDRESS, spec.bgp_address)

    def describe(self, body: Body) -> LocalNetworkGatewayResult:
        return LocalNetworkGatewayResult(
            **basics(body),
            address=dig(body, _IP) or dig(body, _FQDN),
            address_space=dig(body, _ADDRESS_SPACE) or (),
            asn=dig(body, _ASN) or None,
            bgp_address=dig(body, _BGP_ADDRESS) or None,
        )
