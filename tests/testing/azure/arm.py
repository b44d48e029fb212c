"""A bare HTTP client for the simulator, which never retries, and request bodies for it."""

import asyncio
import json
import ssl
from collections.abc import Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from cloudsync.testing.azure import AzureSimulator


@dataclass
class Answer:
    status: int
    headers: Mapping[str, str]
    body: dict | None

    @property
    def code(self):
        return self.body["error"]["code"]

    @property
    def message(self):
        return self.body["error"]["message"]

    @property
    def detail(self):
        return self.body["error"]["details"][0]

    @property
    def properties(self):
        return self.body["properties"]


class Arm:
    def __init__(self, sim, session):
        self.sim = sim
        self.session = session
        self.group = f"/subscriptions/{sim.subscription_id}/resourceGroups/rg"

    def id(self, path):
        provider = "Compute" if path.startswith(("disks", "virtualMachines")) else "Network"
        return f"{self.group}/providers/Microsoft.{provider}/{path}"

    def ref(self, path):
        return {"id": self.id(path)}

    async def pages(self, target):
        pages = [(await self.get(target)).body]
        while "nextLink" in pages[-1]:
            pages.append((await self.get(pages[-1]["nextLink"])).body)
        return [page["value"] for page in pages]

    async def add_machine(self, name="vm", zones=None, **storage):
        nic = f"networkInterfaces/{name}"
        await self.create(nic, interface(self.ref(SUBNET)))
        body = machine(self.ref(nic), **storage) | {"zones": zones}
        return await self.create(f"virtualMachines/{name}", body)

    async def send(self, method, target, body=None, headers=None):
        """`target` is a URL, an id, or a path under the provider in the group `rg`."""
        url = target
        if not target.startswith("https://"):
            url = self.sim.url + (target if target.startswith("/") else self.id(target))
            version = "2025-01-02" if "/disks" in url else "2025-05-01"
            url += f"{'&' if '?' in url else '?'}api-version={version}"
        assert url.startswith(f"{self.sim.url}/")
        token = await self.sim.credential.get_token()
        headers = {"Authorization": f"Bearer {token.token}", **(headers or {})}
        async with self.session.request(method, url, json=body, headers=headers) as response:
            content = await response.read()
        return Answer(response.status, response.headers, json.loads(content) if content else None)

    async def get(self, target):
        return await self.send("GET", target)

    async def put(self, target, body, headers=None):
        return await self.send("PUT", target, body, headers)

    async def delete(self, target):
        return await self.send("DELETE", target)

    async def outcome(self, answer):
        """Poll an accepted write to its end, and return the last status."""
        assert answer.status < 300, answer.body
        if "Azure-AsyncOperation" not in answer.headers:
            return {"status": "Succeeded"}
        while True:
            poll = await self.get(answer.headers["Azure-AsyncOperation"])
            if poll.body["status"] != "InProgress":
                return poll.body
            await asyncio.sleep(int(poll.headers.get("Retry-After", 5)))

    async def create(self, target, body):
        assert (await self.outcome(await self.put(target, body)))["status"] == "Succeeded"
        return await self.get(target)


@asynccontextmanager
async def bare_client(sim):
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=sim.ca_file))
    async with aiohttp.ClientSession(connector=connector) as session:
        yield Arm(sim, session)


@asynccontextmanager
async def simulated(**options):
    async with AzureSimulator(**options) as sim, bare_client(sim) as arm:
        yield arm


@asynccontextmanager
async def with_network(**options):
    """A simulator with the group `rg`, and in it `net` with the subnet `a` (10.0.0.0/24)."""
    async with simulated(**options) as arm:
        await arm.put(arm.group, {"location": "West US"})
        await arm.create(NET, network(a="10.0.0.0/24"))
        yield arm


NET = "virtualNetworks/net"
SUBNET = f"{NET}/subnets/a"
PASSWORD = "hunter2-Hunter2"
UBUNTU = {
    "publisher": "Canonical",
    "offer": "UbuntuServer",
    "sku": "18.04-LTS",
    "version": "latest",
}


def resource(**properties):
    return {"location": "West US", "properties": properties}


def child(name=None, **properties):
    return {"name": name, "properties": properties}


def network(space="10.0.0.0/16", **subnets):
    return resource(
        addressSpace={"addressPrefixes": [space]},
        subnets=[child(name, addressPrefix=prefix) for name, prefix in subnets.items()],
    )


def public_ip():
    return resource(publicIPAllocationMethod="Static") | {"sku": {"name": "Standard"}}


def interface(subnet, **configuration):
    return resource(ipConfigurations=[child("main", subnet=subnet, **configuration)])


def gateway(subnet, address, sku="Basic"):
    configuration = child("config1", subnet=subnet, publicIPAddress=address)
    return resource(sku={"name": sku}, ipConfigurations=[configuration])


def rule(name=None, priority=100, **changes):
    anything = ("sourcePortRange", "destinationPortRange")
    anything += ("sourceAddressPrefix", "destinationAddressPrefix")
    fixed = {"protocol": "Tcp", "access": "Allow", "direction": "Inbound"}
    return child(name, priority=priority, **fixed | dict.fromkeys(anything, "*") | changes)


def route(name=None, prefix="10.9.0.0/16"):
    return child(name, addressPrefix=prefix, nextHopType="None")


def disk(size=4, **envelope):
    return resource(creationData={"createOption": "Empty"}, diskSizeGB=size) | envelope


def machine(nic, **storage):
    return resource(
        hardwareProfile={"vmSize": "Standard_D2s_v3"},
        networkProfile={"networkInterfaces": [nic]},
        osProfile={"computerName": "vm", "adminUsername": "ops", "adminPassword": PASSWORD},
        storageProfile={"imageReference": UBUNTU, **storage},
    )


def machine_on(os_disk, nic):
    body = machine(nic)
    del body["properties"]["osProfile"]
    attached = {"createOption": "Attach", "osType": "Linux", "managedDisk": os_disk}
    body["properties"]["storageProfile"] = {"osDisk": attached}
    return body
