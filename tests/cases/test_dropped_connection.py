"""Case 4: a dropped connection in the middle of a change that works."""

import asyncio

import pytest

from cloudsync import REMOVE, Exactly
from cloudsync.opennebula import Disk, Expand, Image, Nic, VirtualMachine
from cloudsync.testing import Fault, OpenNebulaSimulator
from tests.support import no_writes

image = Image(name="example-disk", clone_from=300, datastore=100, persistent=True)
vm = VirtualMachine(
    name="example.com",
    cpu=2,
    vcpu=2,
    memory_mb=4096,
    group="FOOBA",
    graphics={"type": "VNC", "listen": "0.0.0.0"},
    os={"arch": "x86_64", "boot": "disk0"},
    disks=[Disk(image=image, target="sda")],
    nics=[Nic(network=3, model="virtio")],
    context={
        "NETWORK": "YES",
        "SET_HOSTNAME": Expand("$NAME"),
        "SSH_PUBLIC_KEY": "ssh-ed25519 AAAAC3Nza me@example.com\n",
    },
)
REMOVALS = {
    "REMOVE": VirtualMachine(
        name="example.com", context={"SET_HOSTNAME": REMOVE, "SSH_PUBLIC_KEY": REMOVE}
    ),
    "Exactly": vm.model_copy(update={"context": Exactly({"NETWORK": "YES"})}),
}


async def run_case(oned, removal):
    async with oned.client() as nebula:
        assert (await nebula.ensure(image)).created
        assert (await nebula.ensure(vm)).created
        (before,) = oned.vms()
        result = await nebula.ensure(removal)

    assert {change.field for change in result.changes} == {
        "context.SET_HOSTNAME",
        "context.SSH_PUBLIC_KEY",
    }
    (after,) = oned.vms()
    assert (result.state, after["STATE"], after["LCM_STATE"]) == ("RUNNING", "3", "3")
    assert before["TEMPLATE"]["CONTEXT"].pop("SET_HOSTNAME") == "example.com"
    assert before["TEMPLATE"]["CONTEXT"].pop("SSH_PUBLIC_KEY").endswith("me@example.com")
    assert after["TEMPLATE"] == before["TEMPLATE"]
    assert after["USER_TEMPLATE"] == before["USER_TEMPLATE"]

    template = after["TEMPLATE"]
    assert template["OS"].items() >= {"ARCH": "x86_64", "BOOT": "disk0"}.items()
    assert template["GRAPHICS"].items() >= {"TYPE": "VNC", "LISTEN": "0.0.0.0"}.items()
    assert [template[key] for key in ("CPU", "VCPU", "MEMORY")] == ["2", "2", "4096"]
    ((disk,), (nic,)) = template["DISK"], template["NIC"]
    assert (disk["IMAGE"], disk["TARGET"], disk["DATASTORE_ID"]) == ("example-disk", "sda", "100")
    assert (nic["NETWORK_ID"], nic["MODEL"], after["GNAME"]) == ("3", "virtio", "FOOBA")
    assert [(each["NAME"], each["PERSISTENT"]) for each in oned.images()[1:]] == [
        ("example-disk", "1")
    ]


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("fault", ["drop_before", "drop_after", "cut_off"])
async def test_it_survives_a_fault_at_each_request_in_turn(fault, removal):
    async with OpenNebulaSimulator() as oned:
        await run_case(oned, REMOVALS[removal])
        requests, writes = len(oned.requests), [write.operation for write in oned.writes]
    assert requests > 30

    async def strike(number):
        async with OpenNebulaSimulator() as oned:
            oned.inject(getattr(Fault, fault)(), when=lambda request: request.number == number)
            await run_case(oned, REMOVALS[removal])
            assert oned.requests[number].faulted
            landed = [each for each in oned.writes if not (each.faulted and fault == "drop_before")]
            assert [write.operation for write in landed] == writes

    # Side by side, so that they share the steps of the virtual clock.
    await asyncio.gather(*map(strike, range(requests)))


@pytest.mark.parametrize("removal", REMOVALS)
async def test_the_guest_is_told_and_ensure_waits_for_that(oned, nebula, removal, events):
    await nebula.ensure(image)
    await nebula.ensure(vm)
    change = asyncio.create_task(nebula.ensure(REMOVALS[removal]))
    await asyncio.sleep(0.2)
    assert "last seen: HOTPLUG" in str(nebula.runtime.explain())
    assert (await change).state == "RUNNING"


@pytest.mark.parametrize("removal", REMOVALS)
async def test_running_it_again_writes_nothing(oned, nebula, removal):
    for specs in ([image, vm], [image, REMOVALS[removal]]):
        for spec in specs:
            await nebula.ensure(spec)
        with no_writes(oned):
            assert [(await nebula.ensure(spec)).changes for spec in specs] == [(), ()]
