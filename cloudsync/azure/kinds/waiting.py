"""Waiting for somebody else's write, under the name of what really holds it up."""

from contextlib import suppress
from functools import partial

from cloudsync.adapter.engine import Operation, StepAside
from cloudsync.adapter.errors import OperationFailed
from cloudsync.azure.documents import Body, dig, is_busy
from cloudsync.azure.ids import NETWORK_TYPE, ArmId
from cloudsync.azure.session import AzureSession


async def wait_out(session: AzureSession, op: Operation, id: ArmId, seen: Body) -> Body | None:
    """Return a busy resource once it is idle, or `None` once it is gone."""
    if id.top.is_a(NETWORK_TYPE) and (found := await _busy_gateway(session, op, id.top)):
        raise StepAside(
            partial(session.watcher.until_idle, op, ArmId.parse(found["id"]), seen=found)
        )
    return await session.watcher.until_idle(op, id, seen=seen)


async def _busy_gateway(session: AzureSession, op: Operation, network: ArmId) -> Body | None:
    """A gateway keeps its vnet `Updating` for half an hour, and the vnet does not say why.

    A refused write would name it. But if the cause is another tool's write of the vnet, ours
    might be accepted and cancel it. Looking is safe, and a gateway shares its vnet's group.
    """
    url = session.wire.url_of(
        network.resource_group,
        "providers/Microsoft.Network/virtualNetworkGateways",
        api_version=network.api_version,
    )
    gateways: list[Body] = []
    with suppress(OperationFailed):
        gateways = [gateway async for gateway in session.wire.pages(op, url) if is_busy(gateway)]
    for gateway in gateways:
        for configuration in dig(gateway, "properties.ipConfigurations") or ():
            subnet = dig(configuration, "properties.subnet.id") or ""
            if subnet.lower().startswith(f"{network.key}/"):
                return gateway
    return None
