"""A bare async SOAP client, so that these tests can run in virtual time."""

import asyncio
import io
import ssl
from contextlib import asynccontextmanager

import aiohttp
import pytest
from pyVmomi import SoapAdapter, vim, vmodl

from cloudsync.testing.vsphere import VSphereSimulator

Query = vmodl.query.PropertyCollector


class Client(SoapAdapter.SoapStubAdapterBase):
    """Every method call and attribute read of a managed object returns an awaitable."""

    requestContext = None

    def __init__(self, simulator, http):
        super().__init__("vim.version.v8_0_3_0")
        self.simulator = simulator
        self.http = http

    async def InvokeMethod(self, target, info, arguments):
        body = self.SerializeRequest(target, info, arguments)
        headers = {"SOAPAction": self.versionId}
        async with self.http.post(self.simulator.url, data=body, headers=headers) as response:
            if response.status != 500:
                response.raise_for_status()
            xml = io.BytesIO(await response.read())
        result = SoapAdapter.SoapResponseDeserializer(self).Deserialize(xml, info.result)
        if response.status == 500:
            raise result
        return result

    async def log_in(self):
        self.content = await vim.ServiceInstance("ServiceInstance", self).RetrieveContent()
        await self.content.sessionManager.Login(self.simulator.username, self.simulator.password)
        self.collector = self.content.propertyCollector
        self.find = self.content.searchIndex.FindByInventoryPath
        self.folder = await self.find("/dc/vm")
        self.template = await self.find("/dc/vm/ubuntu")
        self.cluster = await self.find("/dc/host/cluster")
        self.pool = await self.cluster.resourcePool

    def vm(self, name, **options):
        return vim.VirtualMachine(self.simulator.add_vm(name, **options).id, self)

    def spec(self, start, *paths, kind=vim.VirtualMachine, **options):
        """Select `start`, or its members if it is a view."""
        members = Query.TraversalSpec(type=vim.view.ManagedObjectView, path="view")
        return Query.FilterSpec(
            objectSet=[Query.ObjectSpec(obj=start, selectSet=[members])],
            propSet=[Query.PropertySpec(type=kind, pathSet=list(paths))],
            **options,
        )

    async def clone(self, name, *, host=None, power_on=False, source=None, **config):
        spec = vim.vm.CloneSpec(
            location=vim.vm.RelocateSpec(pool=self.pool, host=host),
            config=vim.vm.ConfigSpec(**config),
            powerOn=power_on,
        )
        return await (source or self.template).Clone(self.folder, name, spec)

    async def set_group(self, name, *vms, modify=True, operation="edit"):
        group = vim.cluster.VmGroup(name=name, vm=list(vms))
        change = vim.cluster.GroupSpec(operation=operation, info=group)
        spec = vim.cluster.ConfigSpecEx(groupSpec=[change])
        return await self.cluster.ReconfigureEx(spec, modify)

    async def finish(self, task):
        """The result of a task, or of the call that starts one. Raises the task's fault."""
        task = await task if asyncio.iscoroutine(task) else task
        collector = await self.collector.CreatePropertyCollector()
        await collector.CreateFilter(self.spec(task, "info", kind=vim.Task), False)
        version = ""
        while True:
            update = await collector.WaitForUpdatesEx(version)
            version, info = update.version, update.filterSet[0].objectSet[0].changeSet[0].val
            if info.completeTime:
                await collector.Destroy()
                if info.error:
                    raise info.error
                return info.result


@pytest.fixture
async def simulator():
    async with VSphereSimulator() as simulator:
        yield simulator


@pytest.fixture
def connect(simulator):
    @asynccontextmanager
    async def connect():
        context = ssl.create_default_context(cafile=simulator.ca_file)
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=context),
            cookie_jar=aiohttp.CookieJar(unsafe=True),
            timeout=aiohttp.ClientTimeout(total=7200),
        ) as http:
            client = Client(simulator, http)
            await client.log_in()
            yield client

    return connect


@pytest.fixture
async def client(connect):
    async with connect() as client:
        yield client
