"""Subnets."""

from collections.abc import Iterable
from typing import Annotated, Any

from cloudsync.azure.documents import Body, dig
from cloudsync.azure.resources.draft import Draft
from cloudsync.azure.resources.network import NetworkReference
from cloudsync.azure.resources.resource import ArmResource
from cloudsync.azure.resources.route_table import RouteTableReference
from cloudsync.azure.resources.security_group import SecurityGroupReference
from cloudsync.azure.resources.spec import BY_ID, AzureResult, AzureSpec
from cloudsync.azure.session import AzureSession
from cloudsync.core.fields import Cidr, Removable
from cloudsync.core.operation import Operation
from cloudsync.core.resource import Options

_PREFIX, _PREFIXES = "properties.addressPrefix", "properties.addressPrefixes"
_SECURITY_GROUP = "properties.networkSecurityGroup"
_ROUTE_TABLE = "properties.routeTable"


class SubnetResult(AzureResult):
    prefix: str | None
    security_group: str | None
    """Its ARM id."""
    route_table: str | None
    """Its ARM id."""


class Subnet(AzureSpec):
    """A subnet. Creating one needs `prefix`."""

    _kind = "subnet"
    _type = "Microsoft.Network/virtualNetworks/subnets"
    _result = SubnetResult
    _identity = ("network", "name")

    network: NetworkReference | None = None
    prefix: Cidr | None = None
    security_group: Removable[SecurityGroupReference] | None = None
    route_table: Removable[RouteTableReference] | None = None

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Subnet":
        return _Subnet(self, session, op, options)


SubnetReference = Annotated[Subnet | SubnetResult | str, BY_ID]


class _Subnet(ArmResource[Subnet, SubnetResult]):
    model = "Subnet"

    def references(self) -> Iterable[Any]:
        return self.spec.security_group, self.spec.route_table

    def edit(self, draft: Draft) -> None:
        prefix, prefixes = self.spec.prefix, draft.get(_PREFIXES) or []
        draft.require(prefix=prefix)
        if not prefixes:
            draft.set("prefix", _PREFIX, prefix)
        elif prefix and prefix not in prefixes:
            # One prefix in place of several would drop ranges that the spec never mentioned.
            draft.set("prefix", _PREFIXES, (prefix,), fixed=len(prefixes) > 1)
        draft.link("security_group", _SECURITY_GROUP, self.spec.security_group)
        draft.link("route_table", _ROUTE_TABLE, self.spec.route_table)

    def describe(self, body: Body) -> SubnetResult:
        return SubnetResult(
            id=body["id"],
            name=body["name"],
            prefix=dig(body, _PREFIX) or next(iter(dig(body, _PREFIXES) or ()), None),
            security_group=dig(body, f"{_SECURITY_GROUP}.id"),
            route_table=dig(body, f"{_ROUTE_TABLE}.id"),
        )
