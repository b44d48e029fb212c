import pytest

from cloudsync.azure import NetworkInterface, Subnet, VirtualMachine
from tests.azure.support import KEY, UBUNTU


@pytest.fixture
async def subnet(azure, network):
    spec = Subnet(network=network, name="s", prefix="10.0.0.0/24")
    await azure.ensure(spec)
    return spec


@pytest.fixture
async def nic(azure, subnet):
    spec = NetworkInterface(group="rg", name="nic", subnet=subnet)
    await azure.ensure(spec)
    return spec


@pytest.fixture
def vm(nic):
    """Not yet created."""
    return VirtualMachine(
        group="rg", name="vm", image=UBUNTU, size="Standard_D2s_v5", nics=[nic], ssh_keys=[KEY]
    )
