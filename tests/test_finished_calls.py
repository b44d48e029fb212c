"""A finished call's memory is freed at once. A full garbage collection can be minutes away."""

import asyncio
import gc

import pytest

from cloudsync.azure import PublicIP
from cloudsync.engine.resource import Bound
from cloudsync.testing import Fault
from tests.opennebula import support as opennebula_support
from tests.vsphere import support as vsphere_support


def bound_resources():
    return [each for each in gc.get_objects() if Bound in type(each).__mro__]


@pytest.fixture
def left_behind():
    gc.collect()
    gc.disable()
    earlier = bound_resources()

    async def types():
        await asyncio.sleep(60)  # The last poll ends.
        return [type(each) for each in bound_resources() if each not in earlier]

    yield types
    gc.enable()


async def test_on_azure(azure, group, left_behind):
    spec = PublicIP(group=group, name="ip")
    await azure.ensure(spec)
    await azure.delete(spec)
    assert await left_behind() == []


async def test_on_vsphere(vsphere, left_behind):
    spec = vsphere_support.web(power="on")
    await vsphere.ensure(spec)
    await vsphere.ensure(vsphere_support.web(power="off"))
    await vsphere.start(spec)
    await vsphere.restart(spec)
    await vsphere.stop(spec)
    await vsphere.delete(spec)
    assert await left_behind() == []


async def test_on_opennebula(nebula, left_behind):
    spec = opennebula_support.web()
    await nebula.ensure(spec)
    await nebula.restart(spec)
    await nebula.stop(spec)
    await nebula.delete(spec)
    assert await left_behind() == []


@pytest.mark.parametrize("fault", [Fault.drop_before, Fault.drop_after], ids=["before", "after"])
@pytest.mark.parametrize("writes", [False, True], ids=["read", "write"])
async def test_after_a_failed_request(arm, azure, group, left_behind, fault, writes):
    arm.inject(fault(), when=lambda request: request.writes == writes)
    await azure.ensure(PublicIP(group=group, name="ip"))
    assert await left_behind() == []
