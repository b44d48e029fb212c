"""Case 1: the guest's default route is reported apart from its address."""

import asyncio

import pytest

from cloudsync import DeadlineExceeded
from cloudsync.vsphere import VirtualMachine
from tests.support import no_writes, now


@pytest.mark.parametrize(("address_after", "route_after"), [(20, 50), (50, 20)])
@pytest.mark.parametrize(
    ("family", "address"), [("ipv4", "10.164.93.152/20"), ("ipv6", "2001:db8:a4::98/64")]
)
async def test_the_address_comes_as_soon_as_both_facts_are_known(
    vcenter, vsphere, family, address, address_after, route_after
):
    vcenter.script_guest(
        family=family, address=address, address_after=address_after, route_after=route_after
    )
    spec = VirtualMachine(name="web", template="ubuntu")
    vm = await vsphere.ensure(spec, timeout="5m")

    assert vm.address == address.partition("/")[0]
    (power_on,) = vcenter.vms()[0].power_ons
    assert now() - power_on.at == pytest.approx(3 + 50, abs=0.01)  # The power-on task takes 3 s.
    with no_writes(vcenter):
        again = await vsphere.ensure(spec)
    assert (again.address, again.created, again.changes) == (vm.address, False, ())


async def test_vms_that_boot_at_once_each_get_their_own_address(vcenter, vsphere):
    names = [f"web-{n}" for n in range(6)]
    for n, name in enumerate(names):
        vcenter.script_guest(name, address_after=10 * n + 5, route_after=60 - 10 * n)
    specs = [VirtualMachine(name=name, template="ubuntu") for name in names]
    vms = await asyncio.gather(*map(vsphere.ensure, specs))
    assert {vm.name: vm.addresses for vm in vms} == {vm.name: vm.addresses for vm in vcenter.vms()}
    assert len({vm.address for vm in vms}) == 6


async def test_a_route_that_never_comes_is_named_in_the_timeout(vcenter, vsphere):
    vcenter.script_guest(route_after=None)
    with pytest.raises(
        DeadlineExceeded, match=r"last seen: 10\.164\.93\.152 with no default route"
    ):
        await vsphere.ensure(VirtualMachine(name="web", template="ubuntu"), timeout="5m")
    assert now() == 300
    vm = await vsphere.ensure(VirtualMachine(name="web", wait_for="address"))
    assert vm.address == "10.164.93.152"
