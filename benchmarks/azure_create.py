"""The client's CPU to create a public IP: cloudsync beside the async Azure SDK's create and poll.

    python -m benchmarks.azure_create [--runs 7]

Both use one simulator, in another process, and take turns after a round that warms them up. The
clocks of the client and the simulator run ten times as fast as the real one.
"""

import argparse
import asyncio
import gc
import itertools
import ssl
import statistics
import time

import aiohttp
from azure.core.pipeline.transport import AioHttpTransport
from azure.mgmt.network.aio import NetworkManagementClient

from benchmarks import clock, clouds
from benchmarks.server import simulator

SPEED = 10
AT_ONCE, IN_TURN = 50, 5
SECONDS_PER_WRITE = 0.3  # What Microsoft.Network allows. The SDK would not keep to it by itself.
NAMES = (f"ip-{number}" for number in itertools.count())


async def at_once(create):
    return await asyncio.gather(*(create(next(NAMES)) for _ in range(AT_ONCE)))


async def in_turn(create):
    return [await create(next(NAMES)) for _ in range(IN_TURN)]


async def measure(server, manner, create):
    before = server.report()["resources"]
    gc.collect()
    started = time.process_time()
    addresses = await manner(create)
    cpu, count = time.process_time() - started, len(addresses)
    report = server.report()
    if not all(addresses) or report["resources"] - before != count or report["throttled"]:
        raise SystemExit(f"not every address was made, or not without throttling: {report}")
    await asyncio.sleep(count * SECONDS_PER_WRITE)
    return cpu / count, report["requests"] / count


async def compare(server, runs):
    login = server.login
    # Given `connection_verify=`, the SDK makes a TLS context and a connection for each request,
    # which it would not do on Azure.
    trust = ssl.create_default_context(cafile=login["ca_file"])
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trust),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )
    sdk = NetworkManagementClient(
        clouds.Token(login["token"]),
        login["subscription_id"],
        base_url=login["endpoint"],
        transport=AioHttpTransport(session=session),
        use_env_settings=False,
        polling_interval=5,  # One poll is enough, and the connection is still open for it.
    )
    async with sdk, clouds.azure(login) as (client, spec):

        async def ours(name):
            return (await client.ensure(spec(name))).address

        async def theirs(name):
            body = {
                "location": clouds.LOCATION,
                "sku": {"name": "Standard"},
                "properties": {"publicIPAllocationMethod": "Static"},
            }
            poller = await sdk.public_ip_addresses.begin_create_or_update(clouds.GROUP, name, body)
            return (await poller.result()).ip_address

        for title, manner in (f"{AT_ONCE} at once", at_once), (f"{IN_TURN} in turn", in_turn):
            rounds = [
                [await measure(server, manner, create) for create in (ours, theirs)]
                for _ in range(1 + runs)
            ][1:]
            for who, own in zip(("cloudsync", "SDK"), zip(*rounds, strict=True), strict=True):
                cpu, requests = map(statistics.median, zip(*own, strict=True))
                print(f"{title}, {who:9} {cpu * 1e3:.2f} ms of CPU, {requests:.1f} requests each")
            ratios = sorted(our[0] / their[0] for our, their in rounds)
            print(
                f"{title}, cloudsync takes {statistics.median(ratios):.2f} x the SDK's CPU "
                f"({ratios[0]:.2f} to {ratios[-1]:.2f})"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--runs", type=int, default=7)
    runs = parser.parse_args().runs
    with simulator("azure", speed=SPEED, time_scale=1) as server:
        clock.run(compare(server, runs), SPEED)


if __name__ == "__main__":
    main()
