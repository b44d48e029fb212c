import asyncio

import pytest

from tests.testing.opennebula.rpc import SMALL, Refused


async def test_a_range_can_grow_but_not_move_or_lose_leases(simulator, one):
    await one("vn.hold", 3, "LEASES=[IP=10.0.0.20]")
    await one("vn.update_ar", 3, "AR=[AR_ID=0, IP=10.9.9.9, SIZE=11]")
    (changed,) = simulator.networks()[0]["AR_POOL"]["AR"]
    assert (changed["IP"], changed["IP_END"]) == ("10.0.0.10", "10.0.0.20")
    with pytest.raises(Refused, match="would fall outside"):
        await one("vn.update_ar", 3, "AR=[AR_ID=0, SIZE=10]")
    with pytest.raises(Refused, match="has leases in use"):
        await one("vn.rm_ar", 3, 0)


async def test_leases_run_out(simulator, one):
    await one("vn.rm_ar", 3, 0)
    await one("vn.add_ar", 3, "AR=[TYPE=IP6_STATIC, IP6=2001:db8::1, PREFIX_LENGTH=64, SIZE=1]")
    await one("vm.allocate", SMALL + "NIC=[NETWORK_ID=3]", True)
    assert simulator.vms()[0]["TEMPLATE"]["NIC"][0]["IP6"] == "2001:db8::1"
    with pytest.raises(Refused, match=r"^8192 .*Cannot get IP/MAC lease"):
        await one("vm.allocate", SMALL + "NIC=[NETWORK_ID=3]", True)


async def test_an_update_needs_the_driver_and_keeps_the_bridge(simulator, one):
    with pytest.raises(Refused, match=r"^8192 .*No VN_MAD"):
        await one("vn.update", 3, "DNS=10.0.0.2", 0)
    await one("vn.update", 3, "VN_MAD=bridge DNS=10.0.0.2", 0)
    template = simulator.networks()[0]["TEMPLATE"]
    assert (template["BRIDGE"], template["DNS"], "GATEWAY" in template) == (
        "br0",
        "10.0.0.2",
        False,
    )


async def test_a_new_network_cannot_be_changed_until_it_is_ready(simulator, one):
    network = await one("vn.allocate", "NAME=new VN_MAD=bridge", -1)
    with pytest.raises(Refused, match=r"^2048 .*LOCK_CREATE"):
        await one("vn.add_ar", network, "AR=[TYPE=ETHER, SIZE=1]")
    await asyncio.sleep(3)
    await one("vn.add_ar", network, "AR=[TYPE=ETHER, SIZE=1]")
    assert len(simulator.networks()[-1]["AR_POOL"]["AR"]) == 1
