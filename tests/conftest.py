"""A simulator and an open client for each cloud. All clients of a test share one runtime."""

import pytest

from cloudsync import Runtime
from cloudsync.azure import ResourceGroup, VirtualNetwork
from cloudsync.testing import AzureSimulator, OpenNebulaSimulator, VSphereSimulator
from tests.azure.models import faults_in


@pytest.fixture
def events():
    return []


@pytest.fixture
def runtime(events):
    return Runtime(on_event=events.append)


@pytest.fixture
async def arm():
    async with AzureSimulator() as simulator:
        yield simulator
    assert [fault for request in simulator.writes for fault in faults_in(request)] == []


@pytest.fixture
async def azure(arm, runtime):
    async with arm.client(runtime=runtime) as client:
        yield client


@pytest.fixture
async def group(azure):
    spec = ResourceGroup(name="rg", location="Central US")
    await azure.ensure(spec)
    return spec


@pytest.fixture
async def network(azure, group):
    spec = VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/16"])
    await azure.ensure(spec)
    return spec


@pytest.fixture
async def vcenter():
    async with VSphereSimulator() as simulator:
        yield simulator


@pytest.fixture
async def vsphere(vcenter, runtime):
    async with vcenter.client(runtime=runtime) as client:
        yield client


@pytest.fixture
async def oned():
    async with OpenNebulaSimulator() as simulator:
        yield simulator


@pytest.fixture
async def nebula(oned, runtime):
    async with oned.client(runtime=runtime) as client:
        yield client
