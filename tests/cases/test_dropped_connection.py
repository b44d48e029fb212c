"""Case 4: a dropped connection in the middle of a change that works."""

import asyncio

import pytest

from cloudsync import REMOVE, Exactly, RetryPolicy, Runtime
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


# Fewer polls that all say the same. They still see PENDING, PROLOG, BOOT and HOTPLUG.
PACE = RetryPolicy(min_poll_interval=2.5)


async def run_case(oned, removal, fault=None, position=None):
    """Strikes the request at `position` in each of the three calls. Returns each one's requests."""
    calls = []

    async def ensure(spec):
        first, call = len(oned.requests), len(calls)
        if fault:
            oned.inject(fault, when=lambda x: (len(calls), x.number) == (call, first + position))
        result = await nebula.ensure(spec)
        calls.append(oned.requests[first:])
        return result

    async with oned.client(runtime=Runtime(retry=PACE)) as nebula:
        assert (await ensure(image)).created
        assert (await ensure(vm)).created
        (before,) = oned.vms()
        result = await ensure(removal)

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
    return calls


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("fault", ["drop_before", "drop_after", "cut_off"])
async def test_it_survives_a_fault_at_each_request_in_turn(fault, removal):
    """A run strikes each of the three calls once, so the longest call sets the number of runs."""
    async with OpenNebulaSimulator() as oned:
        clean = await run_case(oned, REMOVALS[removal])
        writes = [write.operation for write in oned.writes]
    # The two removals follow the same two calls, which one of them is enough to sweep.
    swept, struck = clean if removal == "REMOVE" else [[], [], clean[2]], set()

    async def strike(position):
        async with OpenNebulaSimulator() as oned:
            calls = await run_case(oned, REMOVALS[removal], getattr(Fault, fault)(), position)
            landed = [each for each in oned.writes if not (each.faulted and fault == "drop_before")]
            assert [write.operation for write in landed] == writes
            struck.update(each for each, request in places(calls).items() if request.faulted)

    # Side by side, so that they share the steps of the virtual clock.
    await asyncio.gather(*map(strike, range(max(map(len, swept)))))
    assert len(places(clean)) > 30
    assert struck >= places(swept).keys()


def places(calls):
    return {
        (call, position, request.operation): request
        for call, requests in enumerate(calls)
        for position, request in enumerate(requests)
    }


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
