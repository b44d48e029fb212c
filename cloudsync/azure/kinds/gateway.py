"""VPN gateways."""

import base64
import binascii
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, field_validator

from cloudsync.adapter.engine import Lock, Operation, Options
from cloudsync.adapter.errors import InvalidSpec, OperationFailed
from cloudsync.adapter.specs import AnyCase, Cidr, Entries, Exactly, Flag, Name, Text, Values
from cloudsync.azure.documents import Body, dig, primary
from cloudsync.azure.kinds.draft import Draft, folded, unordered
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.locking import lock_on
from cloudsync.azure.kinds.public_ip import PublicIPReference
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.kinds.spec import BY_ID, id_of
from cloudsync.azure.kinds.subnet import SubnetReference
from cloudsync.azure.session import AzureSession

_CONFIGURATIONS = "properties.ipConfigurations"
_CLIENTS = "properties.vpnClientConfiguration"
_POOL = f"{_CLIENTS}.vpnClientAddressPool.addressPrefixes"
_OF_CLIENTS = (
    "vpnClientRootCertificates",
    "vpnClientRevokedCertificates",
    "vngClientConnectionConfigurations",
    "aadTenant",
    "radiusServerAddress",
    "radiusServers",
)
_SECOND_GENERATION_ONLY = ("vpngw4", "vpngw5")
_VPN_TYPES = {"route-based": "RouteBased", "policy-based": "PolicyBased"}


def _bare(text: str) -> str:
    return re.sub(r"-----(BEGIN|END) CERTIFICATE-----|[\s:\ufeff]", "", text or "")


def _certificate(pem: str) -> str:
    if "PRIVATE KEY" in pem:
        raise ValueError("this holds a private key: give only the certificate")
    if pem.count("BEGIN CERTIFICATE") > 1:
        raise ValueError("this holds several certificates: give each under its own name")
    try:
        base64.b64decode(_bare(pem) or "?", validate=True)
    except (binascii.Error, ValueError):
        raise ValueError("expected a certificate as PEM text, or as its base64 body") from None
    return _bare(pem)


def _thumbprint(text: str) -> str:
    if not re.fullmatch(r"[0-9A-Fa-f]{40}", _bare(text)):
        raise ValueError("expected a SHA-1 thumbprint of 40 hex digits")
    return _bare(text).upper()


class VirtualNetworkGatewayResult(LocatedResult):
    """A VPN gateway."""

    sku: str | None
    """Such as `"VpnGw1AZ"`."""
    subnet: str | None
    """The ARM id of its `GatewaySubnet`."""
    public_ip: str | None
    """The ARM id of its first public IP."""
    client_address_pool: tuple[str, ...]
    """The CIDR ranges for point-to-site clients."""


class VirtualNetworkGateway(GroupedSpec):
    """A VPN gateway. Creating one needs `subnet`, `public_ip` and `sku`, and 35 to 40 minutes.

    For that long Azure refuses other writes in its vnet, and cloudsync holds them back.
    """

    _noun = "virtual network gateway"
    _type = "Microsoft.Network/virtualNetworkGateways"
    _result = VirtualNetworkGatewayResult

    subnet: SubnetReference | None = None
    """Immutable. Azure requires the name `GatewaySubnet`."""
    public_ip: PublicIPReference | None = None
    """Immutable. For an `AZ` SKU in a region with zones, it needs `zones`."""
    sku: Name | None = None
    """Such as `"Basic"` or `"VpnGw1AZ"`. It cannot change to or from `"Basic"`."""
    vpn_type: AnyCase[Literal["route-based", "policy-based"]] | None = None
    """Immutable. Route-based by default. Only `"Basic"` can be policy-based."""
    bgp: Flag | None = None
    """Whether it speaks BGP, which `"Basic"` cannot. Off by default."""
    active_active: Flag | None = None
    """Immutable. An active-active gateway needs two public IPs, so cloudsync cannot create one."""
    client_address_pool: Values[Cidr] | None = None
    """The CIDR ranges for point-to-site clients. Certificates need it."""
    root_certificates: Entries[Annotated[Text, AfterValidator(_certificate)]] | None = None
    """The authorities of clients' certificates, by name, each as PEM text or its base64 body."""
    revoked_certificates: Entries[Annotated[Text, AfterValidator(_thumbprint)]] | None = None
    """Clients' certificates to refuse, by name, each as a SHA-1 thumbprint."""

    @field_validator("subnet")
    @classmethod
    def _check_subnet(cls, subnet: Any) -> Any:
        if subnet and (name := id_of(subnet).name).lower() != "gatewaysubnet":
            raise ValueError(f"a gateway's subnet must be named 'GatewaySubnet', not {name!r}")
        return subnet

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Gateway":
        return _Gateway(self, session, op, options)


GatewayReference = Annotated[VirtualNetworkGateway | VirtualNetworkGatewayResult | str, BY_ID]


class _Gateway(ArmResource[VirtualNetworkGateway, VirtualNetworkGatewayResult]):
    model = "VirtualNetworkGateway"
    listed_in_full = False
    made_in_seconds = False

    def references(self) -> Iterable[Any]:
        return [self.spec.public_ip]

    async def locks(self, *, deleting: bool) -> list[Lock]:
        locks = await super().locks(deleting=deleting)
        subnet = self.spec.subnet
        if subnet is None and (body := await self.read()):
            subnet = self.describe(body).subnet
        return [*locks, lock_on(self.id_of(subnet), exclusive=True)] if subnet else locks

    def edit(self, draft: Draft) -> None:
        spec = self.spec
        draft.require(subnet=spec.subnet, public_ip=spec.public_ip, sku=spec.sku)
        if draft.creating and spec.active_active:
            raise InvalidSpec("cloudsync cannot create an active-active gateway")
        address = draft.primary(_CONFIGURATIONS, "default")
        address.link("subnet", "properties.subnet", spec.subnet, fixed=True)
        address.link("public_ip", "properties.publicIPAddress", spec.public_ip, fixed=True)
        address.default("properties.privateIPAllocationMethod", "Dynamic")

        sku = draft.get("properties.sku.name")
        if draft.differs("sku", sku, spec.sku, folded, fixed="basic" in unordered([sku, spec.sku])):
            draft.put("properties.sku", {"name": spec.sku, "tier": spec.sku})
        vpn_type = _VPN_TYPES.get(spec.vpn_type or "")
        draft.set("vpn_type", "properties.vpnType", vpn_type, folded, fixed=True)
        draft.set("bgp", "properties.enableBgp", spec.bgp)
        draft.set("active_active", "properties.activeActive", spec.active_active, fixed=True)
        draft.default("properties.gatewayType", "Vpn")
        draft.default("properties.vpnType", "RouteBased")
        if folded(spec.sku).startswith(_SECOND_GENERATION_ONLY):  # Azure would assume the first.
            draft.default("properties.vpnGatewayGeneration", "Generation2")

        draft.set("client_address_pool", _POOL, spec.client_address_pool, unordered)
        _edit_certificates(draft, "root", "publicCertData", spec.root_certificates)
        _edit_certificates(draft, "revoked", "thumbprint", spec.revoked_certificates)
        if draft.changes:
            spare_radius_secrets(draft.body)
        # Azure refuses client settings that have no pool. Those that hold nothing go with it.
        if spec.client_address_pool == () and not any(
            draft.get(f"{_CLIENTS}.{key}") for key in _OF_CLIENTS
        ):
            draft.put(_CLIENTS, None)

    def describe(self, body: Body) -> VirtualNetworkGatewayResult:
        address = primary(dig(body, _CONFIGURATIONS))
        return VirtualNetworkGatewayResult(
            **basics(body),
            sku=dig(body, "properties.sku.name"),
            subnet=dig(address, "properties.subnet.id"),
            public_ip=dig(address, "properties.publicIPAddress.id"),
            client_address_pool=dig(body, _POOL) or (),
        )


def spare_radius_secrets(gateway: Body) -> None:
    """Refuse to write a gateway that names a RADIUS server without its secret."""
    clients = dig(gateway, _CLIENTS) or {}
    servers = [clients, *(clients.get("radiusServers") or ())]
    if any(dig(s, "radiusServerAddress") and not dig(s, "radiusServerSecret") for s in servers):
        raise OperationFailed(
            "it uses RADIUS, whose secrets Azure does not return, so a write could erase them"
        )


def _edit_certificates(
    draft: Draft, sort: str, key: str, wanted: Mapping[str, Any] | Exactly[Mapping[str, Any]] | None
) -> None:
    path = f"{_CLIENTS}.vpnClient{sort.capitalize()}Certificates"
    members = {member["name"]: member for member in draft.get(path) or ()}
    current = {name: dig(member, f"properties.{key}") for name, member in members.items()}
    form = _bare if sort == "root" else lambda text: _bare(text).upper()
    if (merged := draft.entries(f"{sort}_certificates", current, wanted, form)) is not None:
        draft.put(
            path,
            [
                members[name]
                if name in members and current[name] == value
                else {"name": name, "properties": {key: value}}
                for name, value in merged.items()
            ],
        )
