"""VPN connections, from a gateway to a site or to another gateway."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, model_validator

from cloudsync.adapter.engine import LATE_LANDING, Lock, Operation, Options, Step
from cloudsync.adapter.specs import AnyCase, Change, Flag, Secret
from cloudsync.adapter.wire import MASK
from cloudsync.azure.documents import Body, dig
from cloudsync.azure.kinds.draft import Draft, folded
from cloudsync.azure.kinds.gateway import GatewayReference
from cloudsync.azure.kinds.group import GroupedSpec, LocatedResult
from cloudsync.azure.kinds.local_gateway import LocalGatewayReference
from cloudsync.azure.kinds.locking import lock_on
from cloudsync.azure.kinds.resource import ArmResource
from cloudsync.azure.kinds.results import basics
from cloudsync.azure.session import AzureSession

_ENDS = {
    "gateway": "properties.virtualNetworkGateway1",
    "local_gateway": "properties.localNetworkGateway2",
    "remote_gateway": "properties.virtualNetworkGateway2",
}
_PROTOCOL = "properties.connectionProtocol"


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
    status: str | None
    """Such as `"connected"`, which is up to the other end. A list does not show it."""


class VirtualNetworkGatewayConnection(GroupedSpec):
    """A VPN tunnel. It needs `gateway`, `shared_key`, and `local_gateway` or `remote_gateway`."""

    _noun = "gateway connection"
    _type = "Microsoft.Network/connections"
    _result = VirtualNetworkGatewayConnectionResult

    gateway: GatewayReference | None = None
    """Immutable. The gateway at this end."""
    local_gateway: LocalGatewayReference | None = None
    """Immutable. The far end, if that is a site."""
    remote_gateway: GatewayReference | None = None
    """Immutable. Another vnet's gateway, which needs a connection back with the same key."""
    shared_key: Annotated[Secret, AfterValidator(_shared_key)] | None = None
    """The secret that both ends hold: up to 128 printable ASCII characters."""
    protocol: AnyCase[Literal["ikev1", "ikev2"]] | None = None
    """Immutable. Azure chooses by default."""
    bgp: Flag | None = None
    """Whether the ends exchange routes by BGP, which both must have on. Off by default."""

    @model_validator(mode="after")
    def _check_far_end(self) -> Self:
        if self.local_gateway and self.remote_gateway:
            raise ValueError("give either local_gateway= or remote_gateway=, not both")
        return self

    def _bind(self, session: AzureSession, op: Operation, options: Options) -> "_Connection":
        return _Connection(self, session, op, options)


class _Connection(
    ArmResource[VirtualNetworkGatewayConnection, VirtualNetworkGatewayConnectionResult]
):
    model = "VirtualNetworkGatewayConnection"
    listed_in_full = False

    def references(self) -> Iterable[Any]:
        return self.spec.local_gateway, self.spec.remote_gateway

    async def locks(self, *, deleting: bool) -> list[Lock]:
        # A gateway takes one change of its connections at a time.
        locks = await super().locks(deleting=deleting)
        gateway = self.spec.gateway or dig(await self.read(), f"{_ENDS['gateway']}.id")
        return [*locks, lock_on(self.id_of(gateway), exclusive=True)] if gateway else locks

    def edit(self, draft: Draft) -> None:
        spec = self.spec
        far_end = spec.local_gateway or spec.remote_gateway
        draft.require(gateway=spec.gateway, local_gateway=far_end, shared_key=spec.shared_key)
        for field, path in _ENDS.items():
            draft.link(field, path, getattr(spec, field), fixed=True)
        protocol = spec.protocol and spec.protocol.replace("ike", "IKE")
        draft.set("protocol", _PROTOCOL, protocol, folded, fixed=True)
        draft.set("bgp", "properties.enableBgp", spec.bgp)
        draft.default("properties.connectionType", "IPsec" if spec.local_gateway else "Vnet2Vnet")
        draft.default("properties.sharedKey", spec.shared_key)

    async def next_write(self, state: Body | None) -> Step | None:
        return await super().next_write(state) or await self._change_key()

    async def differences(self, state: Body | None) -> Sequence[Change]:
        steps = await super().next_write(state), state and await self._change_key()
        return [change for step in steps if step for change in step.changes]

    def describe(self, body: Body) -> VirtualNetworkGatewayConnectionResult:
        protocol, status = dig(body, _PROTOCOL), dig(body, "properties.connectionStatus")
        return VirtualNetworkGatewayConnectionResult(
            **basics(body),
            **{field: dig(body, f"{path}.id") for field, path in _ENDS.items()},
            protocol=protocol and folded(protocol),
            bgp=bool(dig(body, "properties.enableBgp")),
            status=status and folded(status),
        )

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
