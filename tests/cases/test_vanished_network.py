"""Case 3: many writers of one vnet, whose PUT replaces everything."""

import asyncio
import os
import sys
from pathlib import Path

import pytest

from cloudsync.azure import ResourceGroup, Subnet, VirtualNetwork
from cloudsync.testing import AzureSimulator, Fault
from tests.support import apart, no_writes
from tests.testing.azure.arm import bare_client

NETWORK = "virtualNetworks/net"


async def add_subnet_carefully(stranger, name, prefix, pause):
    """Another tool: it knows nothing of our locks, writes the whole vnet, and sends `If-Match`."""
    while True:
        body = (await stranger.get(NETWORK)).body
        if body.get("properties", {}).get("provisioningState") == "Succeeded":
            if name in (subnet["name"] for subnet in body["properties"]["subnets"]):
                return
            body["properties"]["subnets"].append(
                {"name": name, "properties": {"addressPrefix": prefix}}
            )
            await stranger.put(NETWORK, body, {"If-Match": body["etag"]})
        await asyncio.sleep(pause)


async def strangers_subnets(arm, count, pause):
    async with bare_client(arm) as stranger:
        for n in range(count):
            await add_subnet_carefully(stranger, f"theirs-{n}", f"10.0.{200 + n}.0/24", pause)
            await asyncio.sleep(5 * pause)
    return {f"theirs-{n}" for n in range(count)}


async def build_network(azure):
    await azure.ensure(ResourceGroup(name="rg", location="centralus"))
    return await azure.ensure(VirtualNetwork(group="rg", name="net", address_space=["10.0.0.0/16"]))


def subnets_of(body):
    return {subnet["name"] for subnet in body["properties"]["subnets"]}


async def run_processes(arm, locks, alongside):
    script, pipe = Path(__file__).with_name("subnet_writer.py"), asyncio.subprocess.PIPE
    env = os.environ | arm.env() | {"CLOUDSYNC_LOCKS": locks.as_uri()}
    processes = [
        await asyncio.create_subprocess_exec(
            sys.executable, script, str(n), env=env, stdin=pipe, stdout=pipe
        )
        for n in range(3)
    ]
    try:
        for process in processes:
            assert await process.stdout.readline() == b"ready\n"
        *_, result = await asyncio.gather(*(p.communicate(b"go\n") for p in processes), alongside)
        assert [process.returncode for process in processes] == [0, 0, 0]
        return result
    finally:
        for process in processes:
            if process.returncode is None:
                process.kill()
                await process.communicate()


@pytest.mark.real_time
@pytest.mark.parametrize("strangers", [10, 0])
async def test_three_processes_and_a_stranger_lose_nothing(tmp_path, strangers):
    async with AzureSimulator(time_scale=0.003) as arm, arm.client() as azure:
        network = await build_network(azure)
        theirs = await run_processes(arm, tmp_path, strangers_subnets(arm, strangers, pause=0.02))

        body = arm.resource(network.id)
        assert subnets_of(body) == theirs | {f"p{p}-t{t}" for p in range(3) for t in range(20)}
        assert body["tags"].keys() == {f"p{p}-t{t}" for p in range(3) for t in range(10)}
        if not strangers:  # Then the lock files alone keep the writers apart.
            assert [request.error for request in arm.writes if request.error] == []
        else:
            with no_writes(arm):
                await run_processes(arm, tmp_path, asyncio.sleep(0))


@pytest.mark.parametrize("overlap", ["409", "429", "accept", "supersede"])
async def test_clients_that_share_no_locks_lose_nothing_whatever_azure_does_with_overlaps(overlap):
    async with (
        AzureSimulator(overlap=overlap) as arm,
        arm.client(runtime=apart()) as one,
        arm.client(runtime=apart()) as two,
    ):
        network = await build_network(one)
        writes = []
        for n in range(8):
            azure = (one, two)[n % 2]
            writes.append(
                azure.ensure(Subnet(network=network, name=f"s{n}", prefix=f"10.0.{n}.0/24"))
            )
            writes.append(azure.ensure(VirtualNetwork(id=network.id, tags={f"t{n}": "yes"})))
        dns = two.ensure(VirtualNetwork(id=network.id, dns_servers=["10.0.0.4"]))
        theirs, *_ = await asyncio.gather(strangers_subnets(arm, 4, pause=1), dns, *writes)

        body = arm.resource(network.id)
        assert subnets_of(body) == theirs | {f"s{n}" for n in range(8)}
        assert body["tags"].keys() == {f"t{n}" for n in range(8)}
        assert body["properties"]["dhcpOptions"]["dnsServers"] == ["10.0.0.4"]


async def test_a_strangers_write_between_our_read_and_our_write_survives(arm, azure, network):
    # Our PUT spends a minute in the network, and lands after the stranger has come and gone.
    arm.inject(Fault.land_late(60), when=lambda request: request.writes)
    arm.inject(Fault.hang(), when=lambda request: bool(arm.writes[2:]) and not request.writes)
    ours = asyncio.create_task(
        azure.ensure(VirtualNetwork(group="rg", name="net", tags={"a": "b"}))
    )
    await asyncio.sleep(5)
    theirs = await strangers_subnets(arm, 1, pause=1)

    body = arm.resource((await ours).id)
    assert (subnets_of(body), body["tags"]) == (theirs, {"a": "b"})
    assert arm.writes[2].error == "PreconditionFailed"
