"""VPN connections, from a gateway to a site or to another gateway."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from cloudsync.adapter.engine import LATE_LANDING, Operation, Options, Step
from cloudsync.adapter.specs import AnyCase, At, Change, Flag, FrozenMapping, Secret
from cloudsync.adapter.wire import MASK
from cloudsync.azure.kinds.draft import Draft
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.properties import Link, Property, Word
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.vpn.gateway import GatewayReference
from cloudsync.azure.kinds.vpn.local_gateway import LocalGatewayReference
from cloudsync.azure.session import AzureSession
from cloudsync.azure.wire.documents import Body, dig

_PROTOCOLS = {"ikev1": "IKEv1", "ikev2": "IKEv2"}


def _shared_key(key: str) -> str:
    if not (len(key) <= 128 and key.isascii() and key.isprintable()):
        raise ValueError("Azure takes up to 128 printable ASCII characters")
    return key


class VirtualNetworkGatewayConnectionResult(LocatedResult):
    """A VPN connection. Its shared key is never part of it."""

    gateway: str | None
    """The ARM id of the gateway at this end."""
    local_gateway: str | None
    """The ARM id of the far end, if that is a site."""
    remote_gateway: str | None
    """The ARM id of the far end, if that is another vnet's gateway."""
    protocol: str | None
    """`"ikev1"` or `"ikev2"`."""
    bgp: bool
    """Whether the ends exchange routes by BGP."""
    status: Annotated[str | None, Word("properties.connectionStatus")]
    """Such as `"connected"`, which is up to the other end. A list does not show it."""

    def _for_spec(self, values: dict[str, Any]) -> dict[str, Any]:
        return super()._for_spec(values) | {"shared_key": MASK}

    if TYPE_CHECKING:

        def to_spec(self) -> "VirtualNetworkGatewayConnection": ...


class VirtualNetworkGatewayConnection(GroupedSpec):
    """A VPN tunnel. It needs `gateway`, `shared_key`, and `local_gateway` or `remote_gateway`.

    Its `status` is never drift, because that depends on the far end.
    """

    _noun = "gateway connection"
    _type = "Microsoft.Network/connections"
    _result = VirtualNetworkGatewayConnectionResult
    _short_name = "connection"
    _also_at = FrozenMapping(shared_key=("properties.sharedKey",))
    _model = "VirtualNetworkGatewayConnection"
    _layer = 6
    _listed_in_full = False
    _listed_only_by_group = True

    # A gateway takes one change of its connections at a time.
    gateway: Annotated[
        GatewayReference | None,
        Link("properties.virtualNetworkGateway1", immutable=True, required=True, occupies=True),
    ] = None
    """The gateway at this end."""
    local_gateway: Annotated[
        LocalGatewayReference | None, Link("properties.localNetworkGateway2", immutable=True)
    ] = None
    """The far end, if that is a site."""
    remote_gateway: Annotated[
        GatewayReference | None, Link("properties.virtualNetworkGateway2", immutable=True)
    ] = None
    """Another vnet's gateway, which needs a connection back with the same key."""
    shared_key: Annotated[
        Annotated[Secret, AfterValidator(_shared_key)] | None, At(required=True)
    ] = None
    """The secret that both ends hold: up to 128 printable ASCII characters."""
    protocol: Annotated[
        AnyCase[Literal["ikev1", "ikev2"]] | None,
        Word("properties.connectionProtocol", immutable=True, spelt=_PROTOCOLS),
    ] = None
    """Azure chooses by default."""
    bgp: Annotated[Flag | None, Property("properties.enableBgp")] = None
    """Whether the ends exchange routes by BGP, which both must have on. Off by default."""

    @model_validator(mode="after")
    def _check_far_end(self) -> Self:
        if self.local_gateway and self.remote_gateway:
            raise ValueError("give either local_gateway= or remote_gateway=, not both")
        return self

    def _edit(self, draft: Draft) -> None:
        draft.require(self, local_gateway=self.local_gateway or self.remote_gateway)
        super()._edit(draft)
        draft.default("properties.connectionType", "IPsec" if self.local_gateway else "Vnet2Vnet")
        draft.default("properties.sharedKey", self.shared_key)

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Connection":
        return _Connection(self, session, op, options)


class _Connection(
    ArmResource[VirtualNetworkGatewayConnection, VirtualNetworkGatewayConnectionResult]
):
    async def plan(self, state: Body | None) -> list[Step | None]:
        return [*await super().plan(state), await self._change_key() if state else None]

    async def _change_key(self) -> Step | None:
        """After the create, the key can be read and written only at a URL of its own."""
        if (key := self.spec.shared_key) is None:
            return None
        wire = self.session.wire
        if dig(await wire.read(self.op, wire.url_of(self.id, "sharedkey")), "value") == key:
            return None
        send = partial(self.writer.send, "PUT", {"value": key}, below="sharedkey")
        changes = [Change("shared_key", MASK, MASK)]
        return Step("change the shared key", send, changes, look_for=LATE_LANDING)
