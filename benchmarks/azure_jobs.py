"""How long whole jobs take on Azure, in simulated time: cloudsync beside the async Azure SDK.

    python -m benchmarks.azure_jobs [NAME ...]

Each way of doing a job has a fresh simulator with the same seed, in the same event loop. So times
and counts of requests do not depend on the machine, and CPU is not measured.
"""

import argparse
import asyncio
from contextlib import suppress

from azure.core.exceptions import HttpResponseError

from benchmarks import azure_sdk as bodies
from benchmarks.azure_sdk import child, put, resource
from benchmarks.clouds import GROUP, LOCATION
from cloudsync import Stack
from cloudsync.azure import (
    NetworkInterface,
    NetworkSecurityGroup,
    PublicIP,
    ResourceGroup,
    Route,
    RouteTable,
    SecurityRule,
    Subnet,
    VirtualNetwork,
    VirtualNetworkGateway,
)
from cloudsync.testing import AzureSimulator, run_in_virtual_time

NETWORK = VirtualNetwork(group=GROUP, name="net", address_space=["10.0.0.0/16"])
NSG, TABLE = NetworkSecurityGroup(group=GROUP, name="nsg"), RouteTable(group=GROUP, name="table")
SUBNET = Subnet(network=NETWORK, name="front", prefix="10.0.4.0/22")
GATEWAY_SUBNET = Subnet(network=NETWORK, name="GatewaySubnet", prefix="10.0.1.0/24")
GATEWAY_IP = PublicIP(group=GROUP, name="vpn-ip")
GATEWAY = VirtualNetworkGateway(
    group=GROUP, name="vpn", subnet=GATEWAY_SUBNET, public_ip=GATEWAY_IP, sku="Basic"
)
GATEWAY_SECONDS = 35 * 60 + 30
LIMITS_REFILL = 301
SDK_AT_ONCE = 50


def now():
    return asyncio.get_running_loop().time()


class Job:
    """Each method in `ways` does it, and may return a later time from which to count."""

    ways = ("cloudsync", "sdk")
    foundations = ()

    def __init__(self, azure, sdk):
        self.azure, self.network = azure, sdk
        self.made, self.note = {}, ""


class Children(Job):
    ways = ("cloudsync", "sdk_one_by_one", "sdk_rewriting_the_parent")

    async def cloudsync(self):
        await asyncio.gather(*(self.azure.ensure(self.spec(n)) for n in range(self.creates)))

    async def sdk_one_by_one(self):
        for body in map(self.body, range(self.creates)):
            operations = getattr(self.network, self.operations)
            await put(operations, self.foundations[0].name, body["name"], body)

    async def sdk_rewriting_the_parent(self):
        """Open only to code that has all the children in one place."""
        parents, name = getattr(self.network, self.parents), self.foundations[0].name
        parent = (await parents.get(GROUP, name)).as_dict()
        parent["properties"][self.key] += map(self.body, range(self.creates))
        await put(parents, name, parent, headers={"If-Match": parent["etag"]})


class Subnets(Children):
    """50 subnets on one vnet"""

    foundations, creates = (NETWORK,), 50
    parents, operations, key = "virtual_networks", "subnets", "subnets"

    def spec(self, n):
        return Subnet(network=NETWORK, name=f"s{n}", prefix=f"10.0.{n}.0/24")

    def body(self, n):
        return child(f"s{n}", addressPrefix=f"10.0.{n}.0/24")


class Rules(Children):
    """100 rules in one NSG"""

    foundations, creates = (NSG,), 100
    parents, operations, key = "network_security_groups", "security_rules", "securityRules"

    def spec(self, n):
        return SecurityRule(security_group=NSG, name=f"r{n}", **self.verdict(n))

    def body(self, n):
        ends = ("sourceAddressPrefix", "destinationAddressPrefix")
        ports = ("sourcePortRange", "destinationPortRange")
        return child(f"r{n}", **self.verdict(n), **dict.fromkeys(ends + ports, "*"))

    def verdict(self, n):
        return {"priority": 100 + n, "direction": "Inbound", "access": "Allow", "protocol": "Tcp"}


class Routes(Children):
    """100 routes in one table"""

    foundations, creates = (TABLE,), 100
    parents, operations, key = "route_tables", "routes", "routes"

    def spec(self, n):
        return Route(route_table=TABLE, name=f"r{n}", prefix=f"10.{n}.0.0/16", next_hop="none")

    def body(self, n):
        return child(f"r{n}", addressPrefix=f"10.{n}.0.0/16", nextHopType="None")


class Blocked(Job):
    """50 NICs with NSGs, whose subnet waits behind a gateway; timed from the gateway's end"""

    groups = tuple(NetworkSecurityGroup(group=GROUP, name=f"n{n}") for n in range(50))
    foundations, creates = (NETWORK, GATEWAY_SUBNET, GATEWAY_IP, *groups), 52

    async def cloudsync(self):
        async def nic(nsg):
            await self.azure.ensure(SUBNET)
            spec = NetworkInterface(group=GROUP, name=nsg.name, subnet=SUBNET, security_group=nsg)
            await self.azure.ensure(spec)

        ends = await self.start_strangers_gateway()
        await asyncio.gather(*map(nic, self.groups))
        return ends

    async def sdk(self):
        ends, subnet = await self.start_strangers_gateway(), None
        while not subnet:
            with suppress(HttpResponseError):
                body = child("front", addressPrefix=SUBNET.prefix)
                subnet = await put(self.network.subnets, "net", "front", body, retry_total=0)
            await asyncio.sleep(0 if subnet else 30)
        nics = {
            nsg.name: bodies.interface(subnet, security_group=self.made[nsg.name])
            for nsg in self.groups
        }
        await asyncio.gather(*(put(self.network.network_interfaces, *nic) for nic in nics.items()))
        return ends

    async def start_strangers_gateway(self):
        body = bodies.gateway(self.made["GatewaySubnet"], self.made["vpn-ip"])
        gateways = self.network.virtual_network_gateways
        await gateways.begin_create_or_update(GROUP, "vpn", body, polling=False)
        return now() + GATEWAY_SECONDS


class Nics(Job):
    """500 NICs with public IPs, where the limits allow 80 s"""

    foundations, creates = (NETWORK, SUBNET), 1000

    async def cloudsync(self):
        async def nic(name):
            address = await self.azure.ensure(PublicIP(group=GROUP, name=name))
            spec = NetworkInterface(group=GROUP, name=name, subnet=SUBNET, public_ip=address)
            await self.azure.ensure(spec)

        await asyncio.gather(*(nic(f"n{n}") for n in range(500)))

    async def sdk(self):
        at_once = asyncio.Semaphore(SDK_AT_ONCE)

        async def nic(name):
            async with at_once:
                address = await put(self.network.public_ip_addresses, name, bodies.public_ip())
                body = bodies.interface(self.made["front"], address=address)
                await put(self.network.network_interfaces, name, body)

        await asyncio.gather(*(nic(f"n{n}") for n in range(500)))


class Landing(Job):
    """A stack: a vnet, two subnets, an NSG, a route table, a NIC, and a gateway of 35 min 30 s"""

    ways, creates = ("cloudsync", "sdk_ordered_by_hand"), 8

    async def cloudsync(self):
        subnet = SUBNET.model_copy(update={"security_group": NSG, "route_table": TABLE})
        nic = NetworkInterface(group=GROUP, name="nic", subnet=subnet)
        stack = Stack("landing")
        stack.add(self.azure, GATEWAY, nic)
        self.note = f"; the NIC after {(await stack.apply()).outcome(nic).seconds:.0f} s"

    async def sdk_ordered_by_hand(self):
        began, sdk = now(), self.network
        address, nsg, table = await asyncio.gather(
            put(sdk.public_ip_addresses, "vpn-ip", bodies.public_ip()),
            put(sdk.network_security_groups, "nsg", resource()),
            put(sdk.route_tables, "table", resource()),
        )
        links = {"networkSecurityGroup": {"id": nsg.id}, "routeTable": {"id": table.id}}
        subnets = [
            child("front", addressPrefix=SUBNET.prefix, **links),
            child("GatewaySubnet", addressPrefix=GATEWAY_SUBNET.prefix),
        ]
        body = resource(addressSpace={"addressPrefixes": ["10.0.0.0/16"]}, subnets=subnets)
        made = {each.name: each for each in (await put(sdk.virtual_networks, "net", body)).subnets}
        await put(sdk.network_interfaces, "nic", bodies.interface(made["front"]))
        self.note = f"; the NIC after {now() - began:.0f} s"
        body = bodies.gateway(made["GatewaySubnet"], address)
        await put(sdk.virtual_network_gateways, "vpn", body)


JOBS = {job.__name__.lower(): job for job in (Subnets, Rules, Routes, Blocked, Nics, Landing)}


async def measure(kind, way):
    async with AzureSimulator() as arm, arm.client() as azure:
        login = {"subscription_id": arm.subscription_id, "endpoint": arm.url}
        async with bodies.network_client(arm.credential, **login, ca_file=arm.ca_file) as sdk:
            job = kind(azure, sdk)
            await azure.ensure(ResourceGroup(name=GROUP, location=LOCATION))
            job.made = {spec.name: await azure.ensure(spec) for spec in job.foundations}
            await asyncio.sleep(LIMITS_REFILL)
            arm.requests.clear()
            before, began = len(arm.resources()), now()
            began = await getattr(job, way)() or began
            seconds = now() - began
        if (created := len(arm.resources()) - before) != job.creates:
            raise SystemExit(f"{way} created {created} resources, not {job.creates}")
        refused = sum(bool(each.error) for each in arm.requests if each.status != 404)
        print(
            f"  {way.replace('_', ' '):26}{seconds:6.0f} s; {len(arm.requests):,} requests, "
            f"{len(arm.writes):,} writes, {refused:,} refused{job.note}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"only these: {', '.join(JOBS)}")
    names = parser.parse_args().names
    if unknown := [name for name in names if name not in JOBS]:
        parser.error(f"no job is called {unknown[0]}; there are {', '.join(JOBS)}")
    for name in names or JOBS:
        print(JOBS[name].__doc__)
        for way in JOBS[name].ways:
            run_in_virtual_time(measure(JOBS[name], way))


if __name__ == "__main__":
    main()
