"""Private endpoints."""

from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

from cloudsync.adapter.specs import At, Children, Flag, Name, Text, folded
from cloudsync.azure.ids import id_of
from cloudsync.azure.kinds.dns.zone import ZoneReference
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.network.application_group import ApplicationGroups
from cloudsync.azure.kinds.network.endpoint_writing import (
    AUTOMATIC,
    MANUAL,
    Endpoint,
    connection_in,
    status_of,
)
from cloudsync.azure.kinds.network.parts import Memberships
from cloudsync.azure.kinds.network.subnet import SubnetReference
from cloudsync.azure.kinds.properties import Derived, Link, Property
from cloudsync.azure.kinds.resource import binding
from cloudsync.azure.kinds.spec import AnyResource, distinct_ids
from cloudsync.azure.wire.documents import PRIMARY, Body, dig

_CONNECTION = f"{AUTOMATIC}.{PRIMARY}.properties"
_SERVICE = f"{_CONNECTION}.privateLinkServiceId"


class _Manual(Property):
    """Azure says it by which of two lists has the connection."""

    def read(self, body: Body) -> bool:
        return bool(dig(body, self.path))

    def edit(self, draft: Draft, name: str, value: Any) -> None:
        draft.differs(name, None if draft.creating else self.read(draft.body), value, self)
        draft.default(self.path if value else AUTOMATIC, [{"name": draft.id.name}])


class _OfConnection(Property):
    def read(self, body: Body) -> Any:
        return dig(body, self.path.replace(_CONNECTION, connection_in(body)))

    def write(self, draft: Draft, value: Any) -> None:
        draft.put(self.path.replace(_CONNECTION, connection_in(draft.body)), value)


class _Target(_OfConnection):
    def encode(self, draft: Draft, value: Any) -> str:
        return draft.id_of(value)

    def decode(self, body: Body) -> str | None:
        return target if str(target := self.read(body)).startswith("/") else None


class _Alias(_OfConnection):
    def decode(self, body: Body) -> str | None:
        return None if str(target := self.read(body)).startswith("/") else target


class _Subresource(_OfConnection):
    def read(self, body: Body) -> str | None:
        return next(iter(super().read(body) or ()), None)

    def write(self, draft: Draft, value: str) -> None:
        super().write(draft, [value])


class PrivateEndpointResult(LocatedResult):
    """A private endpoint."""

    subnet: str | None
    """The subnet's ARM id."""
    target: str | None
    """The ARM id of what it leads to, unless it was given an alias."""
    target_alias: str | None
    """The alias of the private link service that it leads to, if it was given one."""
    subresource: str | None
    """Which of its target's services it leads to."""
    manual: bool
    """Whether its target's owner had to approve it."""
    request_message: str | None
    """What that owner was told."""
    dns_zones: tuple[str, ...]
    """The ARM ids of the private DNS zones in which Azure keeps its records."""
    application_security_groups: tuple[str, ...]
    """The ARM ids of those that it is in."""
    status: Annotated[str, Derived(status_of)]
    """`"approved"`, `"pending"`, `"rejected"`, or `"disconnected"` once its target has gone."""
    address: str | None
    """The first of its `addresses`."""
    addresses: tuple[str, ...]
    """Its private addresses. Some targets, such as a container registry, take several."""

    if TYPE_CHECKING:

        def to_spec(self) -> "PrivateEndpoint": ...


class PrivateEndpoint(GroupedSpec):
    """A private address for a service, such as a database. It needs `subnet` and `target`.

    It does not close the target's public address.

    Azure makes its NIC and its DNS records, and an import leaves both out. An endpoint that was
    rejected, or whose target was deleted, is drift and needs a replacement. One that is `"pending"`
    is not drift.
    """

    _noun = "private endpoint"
    _type = "Microsoft.Network/privateEndpoints"
    _result = PrivateEndpointResult
    _model = "PrivateEndpoint"
    _layer = 5
    _listed_in_full = False
    _bind = binding(PrivateEndpointResult, Endpoint)

    subnet: Annotated[
        SubnetReference | None, Link("properties.subnet", immutable=True, required=True)
    ] = None
    """Where it gets its address."""
    # It comes before the connection's other fields, since it decides where a create puts them.
    manual: Annotated[Flag | None, _Manual(MANUAL, immutable=True)] = None
    """Ask the target's owner for approval, if your role cannot give it. Off by default."""
    target: Annotated[AnyResource | None, _Target(_SERVICE, immutable=True, compare=folded)] = None
    """What it leads to: the ARM id, spec or result of a resource of any type."""
    target_alias: Annotated[Name | None, _Alias(_SERVICE, immutable=True, compare=folded)] = None
    """In place of `target`, the alias of someone's private link service."""
    subresource: Annotated[
        Name | None, _Subresource(f"{_CONNECTION}.groupIds", immutable=True, compare=folded)
    ] = None
    """Such as `"blob"`, `"sqlServer"` or `"vault"`. A private link service has none."""
    request_message: Annotated[
        Annotated[Text, Field(min_length=1, max_length=140)] | None,
        _OfConnection(f"{_CONNECTION}.requestMessage"),
    ] = None
    """For the target's owner, with `manual=True`."""
    dns_zones: Annotated[Annotated[Children[ZoneReference], distinct_ids] | None, At()] = None
    """Private DNS zones for Azure to keep its records in. `Exactly` takes it out of others.

    Each service has its zone's name, such as `privatelink.blob.core.windows.net`.
    """
    application_security_groups: Annotated[
        ApplicationGroups | None, Memberships("properties.applicationSecurityGroups")
    ] = None
    """Those to be in. They count only with its subnet's `private_endpoint_policies`."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        if self.target and self.target_alias:
            raise ValueError("give either target= or target_alias=, not both")
        return self

    def _edit(self, draft: Draft) -> None:
        draft.require(self, target=self.target or self.target_alias)
        if self.target and not id_of(self.target).is_a("Microsoft.Network/privateLinkServices"):
            draft.require(self, subresource=self.subresource)
        super()._edit(draft)
