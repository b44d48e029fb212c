"""VPN gateways."""

import base64
import binascii
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from cloudsync.adapter.engine import Unique
from cloudsync.adapter.errors import InvalidSpec, OperationFailed
from cloudsync.adapter.specs import (
    AnyCase,
    Cidr,
    Entries,
    Flag,
    FrozenMapping,
    Name,
    Text,
    Values,
    declared_keys,
    folded,
    merge_entries,
    unordered,
)
from cloudsync.azure.ids import ArmId, id_of
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.network.public_ip import PublicIPReference
from cloudsync.azure.kinds.network.subnet import SubnetReference
from cloudsync.azure.kinds.properties import Link, Property, Word
from cloudsync.azure.kinds.resource import binding
from cloudsync.azure.kinds.spec import BY_ID, ById, sole_uses
from cloudsync.azure.kinds.vpn.connected import Connected
from cloudsync.azure.wire.documents import PRIMARY, Body, dig, has_failed

_PRIMARY = f"properties.ipConfigurations.{PRIMARY}"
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


def _is_basic(*skus: Any) -> bool:
    return "basic" in unordered(skus)


class _Sku(Property):
    def write(self, draft: Draft, value: str) -> None:
        draft.put("properties.sku", {"name": value, "tier": value})


@dataclass(frozen=True, kw_only=True)
class _Certificates(Property):
    """A list of named members, each with its value at `key`. Azure ignores the case of names."""

    key: str

    def read(self, body: Body) -> dict[str, str]:
        members = dig(body, self.path) or ()
        return {each["name"]: dig(each, f"properties.{self.key}") or "" for each in members}

    def entries(self, draft: Draft, value: Any) -> tuple[list[str], list[str]]:
        return list(map(folded, declared_keys(value))), list(map(folded, self.read(draft.body)))

    def edit(self, draft: Draft, name: str, value: Any) -> None:
        current, form = self.read(draft.body), self.compare
        merged, changes = merge_entries(
            name,
            current,
            value,
            dropped=draft.dropped(name),
            fold=str.lower,
            same=lambda _, a, b: form(a) == form(b),
        )
        if changes:
            draft.changes += changes
            kept = {(m["name"], current[m["name"]]): m for m in draft.get(self.path) or ()}
            members = (
                kept.get((n, v)) or {"name": n, "properties": {self.key: v}}
                for n, v in merged.items()
            )
            self.write(draft, list(members))


_ROOTS = _Certificates(f"{_CLIENTS}.vpnClientRootCertificates", key="publicCertData", compare=_bare)
_REVOKED = _Certificates(
    f"{_CLIENTS}.vpnClientRevokedCertificates", key="thumbprint", compare=lambda v: _bare(v).upper()
)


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
    vpn_type: str | None = None
    """`"route-based"` or `"policy-based"`."""
    bgp: bool = False
    """Whether it speaks BGP."""
    active_active: bool = False
    """Whether both of its instances carry traffic."""
    root_certificates: dict[str, str] = Field(default_factory=dict)
    """The authorities of clients' certificates, by name, each as a base64 body."""
    revoked_certificates: dict[str, str] = Field(default_factory=dict)
    """The thumbprints of clients' certificates that it refuses, by name."""

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualNetworkGateway": ...


class VirtualNetworkGateway(GroupedSpec):
    """A VPN gateway. Creating one needs `subnet`, `public_ip` and `sku`, and 35 to 40 minutes.

    For that long Azure refuses other writes in its vnet, and cloudsync holds them back.

    If a gateway uses RADIUS, only its tags can be changed, because Azure does not return the
    secrets that any other write would have to send back.
    """

    _noun = "virtual network gateway"
    _type = "Microsoft.Network/virtualNetworkGateways"
    _result = VirtualNetworkGatewayResult
    _short_name = "gateway"
    _model = "VirtualNetworkGateway"
    _layer = 5
    _created_with = FrozenMapping(
        {
            "properties.gatewayType": "Vpn",
            f"{_PRIMARY}.name": "default",
            f"{_PRIMARY}.properties.privateIPAllocationMethod": "Dynamic",
        }
    )
    _listed_in_full = False
    _listed_only_by_group = True
    _made_in_seconds = False
    _slow_to_put = True
    _bind = binding(VirtualNetworkGatewayResult, Connected)

    subnet: Annotated[
        SubnetReference | None,
        Link(f"{_PRIMARY}.properties.subnet", immutable=True, required=True, occupies=True),
    ] = None
    """Azure requires the name `GatewaySubnet`."""
    public_ip: Annotated[
        PublicIPReference | None,
        Link(f"{_PRIMARY}.properties.publicIPAddress", immutable=True, required=True),
    ] = None
    """For an `AZ` SKU in a region with zones, it needs `zones`."""
    sku: Annotated[
        Name | None, _Sku("properties.sku.name", immutable=_is_basic, required=True, compare=folded)
    ] = None
    """A new gateway is `"Basic"`, or one of `"VpnGw1AZ"` to `"VpnGw5AZ"`. It cannot change to or
    from `"Basic"`. Azure refuses any change to a gateway with an older `VpnGw` SKU, except the
    upgrade of that SKU.
    """
    vpn_type: Annotated[
        AnyCase[Literal["route-based", "policy-based"]] | None,
        Word("properties.vpnType", immutable=True, default="route-based", spelt=_VPN_TYPES),
    ] = None
    """Route-based by default. Only `"Basic"` can be policy-based."""
    bgp: Annotated[Flag | None, Property("properties.enableBgp")] = None
    """Whether it speaks BGP, which `"Basic"` cannot. Off by default."""
    active_active: Annotated[Flag | None, Property("properties.activeActive", immutable=True)] = (
        None
    )
    """An active-active gateway needs two public IPs, so cloudsync cannot create one. An existing
    one can be read and changed.
    """
    client_address_pool: Annotated[Values[Cidr] | None, Property(_POOL, compare=unordered)] = None
    """The CIDR ranges for point-to-site clients. Certificates need it."""
    root_certificates: Annotated[
        Entries[Annotated[Text, AfterValidator(_certificate)]] | None, _ROOTS
    ] = None
    """The authorities of clients' certificates, by name, each as PEM text or its base64 body."""
    revoked_certificates: Annotated[
        Entries[Annotated[Text, AfterValidator(_thumbprint)]] | None, _REVOKED
    ] = None
    """Clients' certificates to refuse, by name, each as a SHA-1 thumbprint."""

    @field_validator("subnet")
    @classmethod
    def _check_subnet(cls, subnet: Any) -> Any:
        if subnet and (name := id_of(subnet).name).lower() != "gatewaysubnet":
            raise ValueError(f"a gateway's subnet must be named 'GatewaySubnet', not {name!r}")
        return subnet

    def _unique_values(self, id: ArmId, result: Any) -> tuple[list[Unique], list[Unique]]:
        has = [result.public_ip] if result and result.public_ip else []
        return sole_uses(id, has), sole_uses(id, [self.public_ip] if self.public_ip else has)

    def _edit(self, draft: Draft) -> None:
        super()._edit(draft)
        if draft.creating and self.active_active:
            draft.refusal = InvalidSpec("cloudsync cannot create an active-active gateway")
        if folded(self.sku).startswith(_SECOND_GENERATION_ONLY):  # Azure would assume the first.
            draft.default("properties.vpnGatewayGeneration", "Generation2")
        draft.merge(self._extra, "extra")  # It may have the RADIUS secrets.
        only_tags = all(change.field.startswith("tags.") for change in draft.changes)
        if not only_tags or (draft.changes and has_failed(draft.body)):  # Which takes a PUT.
            _spare_radius_secrets(draft)
        # Azure refuses client settings that have no pool. Those that hold nothing go with it.
        if self.client_address_pool == () and not any(
            draft.get(f"{_CLIENTS}.{key}") for key in _OF_CLIENTS
        ):
            draft.put(_CLIENTS, None)

    @classmethod
    def _guard(cls, before: Body, draft: Draft) -> None:
        super()._guard(before, draft)
        _spare_radius_secrets(draft)


GatewayReference = Annotated[VirtualNetworkGateway | VirtualNetworkGatewayResult | ById, BY_ID]


def _spare_radius_secrets(draft: Draft) -> None:
    """Refuse to write a gateway that names a RADIUS server without its secret."""
    clients = draft.get(_CLIENTS) or {}
    servers = [clients, *(clients.get("radiusServers") or ())]
    if any(dig(s, "radiusServerAddress") and not dig(s, "radiusServerSecret") for s in servers):
        draft.refusal = OperationFailed(
            "it uses RADIUS, whose secrets Azure does not return, so a write could erase them"
        )
