"""One environment's whole life: on the simulator, and on a real subscription if you opt in.

    CLOUDSYNC_TEST_AZURE_LOCATION=westus2 pytest integration/azure/test_lifecycle.py

That logs in as `Azure.from_env()` does, and costs money. Everything goes in a new resource group,
which is deleted at the end. `CLOUDSYNC_TEST_AZURE_GATEWAY=1` adds a VPN gateway, and an hour.
"""

import asyncio
import os
import secrets
from contextlib import AsyncExitStack

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from cloudsync import REMOVE, NeedsRestart, OperationFailed
from cloudsync import azure as az
from cloudsync.testing import AzureSimulator
from tests.azure.models import faults_in
from tests.azure.support import UBUNTU, rule, subnets, together
from tests.support import use_env

# Read now, because tests run without the environment's cloud settings.
SETTINGS = {
    name: v for name, v in os.environ.items() if "AZURE_" in name or "PROXY" in name.upper()
}
LOCATION = SETTINGS.get("CLOUDSYNC_TEST_AZURE_LOCATION")
SIZES = SETTINGS.get("CLOUDSYNC_TEST_AZURE_SIZES", "Standard_D2s_v5,Standard_D2ds_v5").split(",")
REAL = pytest.param("real", marks=[pytest.mark.real_time, pytest.mark.timeout(4 * 3600)])


def a_new_public_key():
    key = ed25519.Ed25519PrivateKey.generate().public_key()
    return key.public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    ).decode()


@pytest.mark.parametrize("cloud", ["simulated", *([REAL] if LOCATION else [])])
async def test_a_life(cloud, monkeypatch):
    async with AsyncExitStack() as stack:
        arm = await stack.enter_async_context(AzureSimulator()) if cloud == "simulated" else None
        use_env(monkeypatch, arm.env() if arm else SETTINGS)
        azure = await stack.enter_async_context(az.Azure.from_env(default_tags={"by": "cloudsync"}))
        name = f"cloudsync-test-{secrets.token_hex(4)}"
        group = az.ResourceGroup(name=name, location="westus2" if arm else LOCATION)
        assert await azure.get(group) is None
        stack.push_async_callback(azure.delete, group, cascade=True)

        await live(azure, group, with_gateway=arm or "CLOUDSYNC_TEST_AZURE_GATEWAY" in SETTINGS)
        assert await azure.get(group) is None
        if arm:
            assert [fault for request in arm.writes for fault in faults_in(request)] == []


async def live(azure, group, with_gateway):
    def named(kind, name, **fields):
        return kind(group=group, name=name, **fields)

    hub = named(az.VirtualNetwork, "hub", address_space=["10.0.0.0/16"], dns_servers=["10.0.0.4"])
    spoke = named(az.VirtualNetwork, "spoke", address_space=["10.1.0.0/16"])
    nsg, table = named(az.NetworkSecurityGroup, "nsg"), named(az.RouteTable, "table")
    ips = [named(az.PublicIP, name, zones=[1, 2, 3]) for name in ("vm", "nat", "vpn")]
    site = named(
        az.LocalNetworkGateway, "site", address="203.0.113.7", address_space=["10.9.0.0/16"]
    )
    disk = named(az.ManagedDisk, "kept", size_gb=4)
    nat = named(az.NatGateway, "nat", public_ips=[ips[1]])
    rules = [rule(f"r{n}", 100 + n, security_group=nsg, access="deny") for n in range(5)]
    route = az.Route(route_table=table, name="out", prefix="10.8.0.0/16", next_hop="none")
    peerings = [
        az.VirtualNetworkPeering(network=near, name="peer", remote_network=far)
        for near, far in [(hub, spoke), (spoke, hub)]
    ]
    parts = subnets(hub, 5, security_group=nsg, route_table=table, nat_gateway=nat)
    special = az.Subnet(
        network=spoke,
        name="apps",
        prefixes=["10.1.0.0/24"],
        service_endpoints=["Microsoft.Storage"],
        delegations=["Microsoft.Web/serverFarms"],
    )
    nic = named(az.NetworkInterface, "nic", subnet=parts[1], address="10.0.1.9", public_ip=ips[0])
    vm = named(
        az.VirtualMachine,
        "vm",
        image=UBUNTU,
        size=SIZES[0],
        nics=[nic],
        ssh_keys=[a_new_public_key()],
        cloud_init="#cloud-config\n",
        data_disks=[az.DataDisk(lun=0, size_gb=4), az.DataDisk(lun=1, disk=disk)],
    )
    generic = az.GenericResource(
        id=f"/subscriptions/{azure.subscription_id}/resourceGroups/{group.name}"
        "/providers/Microsoft.ManagedIdentity/userAssignedIdentities/identity",
        api_version="2023-01-31",
        body={"location": group.location, "tags": {"a": "b"}},
    )
    stages = [
        [group],
        [hub, spoke, nsg, table, *ips, site, disk, generic],
        [nat, *rules, route, *peerings],
        [*parts, special],
        [nic],
        [vm],
    ]
    if with_gateway:
        door = az.Subnet(network=hub, name="GatewaySubnet", prefix="10.0.200.0/27")
        vpn = named(az.VirtualNetworkGateway, "vpn", subnet=door, public_ip=ips[2], sku="VpnGw1AZ")
        ends = {"gateway": vpn, "local_gateway": site, "shared_key": secrets.token_hex(16)}
        tunnel = named(az.VirtualNetworkGatewayConnection, "tunnel", **ends)
        stages += [[door], [vpn], [tunnel]]
    for stage in stages:
        assert all(each.created for each in await together(azure, stage))
    everything = [spec for stage in stages for spec in stage]
    assert [each.changes for each in await together(azure, everything)] == [()] * len(everything)

    await azure.wait(peerings[0], lambda peering: peering.state == "connected", timeout="5m")
    (listed,) = [each async for each in azure.list(az.VirtualMachine, group=group)]
    assert (listed.power, listed.address, listed.tags) == ("on", "10.0.1.9", {"by": "cloudsync"})
    assert (await azure.call("GET", generic.id, api_version="2023-01-31"))["tags"]["a"] == "b"

    detached = await azure.ensure(parts[0].model_copy(update={"route_table": REMOVE}))
    assert (detached.route_table, bool(detached.security_group)) == (None, True)
    assert len((await azure.ensure(hub.model_copy(update={"tags": {"a": "b"}}))).subnets) >= 5
    if with_gateway:
        rekeyed = tunnel.model_copy(update={"shared_key": secrets.token_hex(16)})
        assert [each.field for each in (await azure.ensure(rekeyed)).changes] == ["shared_key"]
    bigger = vm.model_copy(update={"size": SIZES[1], "data_disks": [az.DataDisk(lun=0, size_gb=8)]})
    with pytest.raises(NeedsRestart):
        await azure.ensure(bigger)
    assert (await azure.ensure(bigger, allow_restart=True)).size == SIZES[1]
    verbs = azure.restart, azure.stop, azure.deallocate, azure.start
    assert [(await verb(vm)).power for verb in verbs] == ["on", "off", "deallocated", "on"]

    with pytest.raises(OperationFailed, match="still holds"):
        await azure.delete(group)
    assert await azure.delete(vm)
    assert [each.name async for each in azure.list(az.ManagedDisk, group=group)] == ["kept"]
    await asyncio.gather(*map(azure.delete, everything[1:]))
    # Azure's list of a group's contents lags, so it may still show what has just gone.
    assert await azure.delete(group, cascade=True)
