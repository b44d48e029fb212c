"""The simulator against every recorded scenario; `replay.py` lists what is not compared.

The recordings share one database and leave out some set-up, which is redone here. New objects
get their recorded ids, so that documents and messages can be compared as they are.
"""

import asyncio
from functools import partial

import aiohttp
import pytest

from cloudsync.testing.opennebula import OpenNebulaSimulator
from cloudsync.testing.opennebula.images import Image
from cloudsync.testing.opennebula.networks import Network
from integration.opennebula.replay import LONG_ENOUGH, Replay
from tests.testing.opennebula.rpc import Caller

TINY = "CPU=0.1 MEMORY=64 "


class Stage(Replay):
    """Brings the simulator to where the real server was when a scenario began."""

    def __init__(self, one, recording):
        super().__init__(one)
        self.load = lambda name: recording(f"opennebula/{name}")
        self.db.table(Image).clear()
        self.db.table(Network).clear()

    async def shared_objects(self, next_address=0):
        await self.run(self.load("secgroup")[:4])
        await self.make(0, "vn.allocate", *self.load("vnet")[0]["params"])
        await self.make(0, "image.allocate", *self.load("image")[0]["params"])
        await self.make(2, "image.allocate", 'NAME="data" TYPE="DATABLOCK" SIZE=128', 1)
        await asyncio.sleep(LONG_ENOUGH)
        await self.one("vn.chmod", 0, 1, 1, 0, 1, 0, 0, 1, 0, 0)
        self.db.get(Network, 0).ranges[0].next_index = next_address

    def web_server(self, name):
        return self.load("vm_lifecycle")[0]["params"][0].replace("web-1", name)

    async def running(self, number, template):
        await self.make(number, "vm.allocate", template, True)
        await self.one("vm.deploy", number, 0)
        await asyncio.sleep(LONG_ENOUGH)

    async def alices_vm(self):
        await self.make(17, "vm.allocate", f"NAME=lock-1 {TINY}", True, user="alice")
        await self.share_alices_vm(1)

    async def share_alices_vm(self, bit):
        await self.one("vm.chmod", 17, 1, 1, 0, bit, bit, 0, 0, 0, 0)


async def as_found(stage):
    """The scenario makes all that it needs."""


async def errors(stage):
    await stage.shared_objects()
    await stage.alices_vm()
    await stage.one("vm.update", 17, "M=1", 1)
    return {5: partial(stage.share_alices_vm, 0)}


async def system_multicall(stage):
    await stage.alices_vm()


async def template_instantiate(stage):
    await stage.shared_objects(next_address=1)


async def template_quoting(stage):
    return {
        52: partial(stage.one, "template.delete", 26),
        65: partial(stage.make, 25, "vm.allocate", "CPU=1 MEMORY=64", True),
    }


async def vm_disks(stage):
    await stage.shared_objects()
    await stage.running(6, f"NAME=disk-1 {TINY} DISK=[IMAGE_ID=0]")


async def vm_lifecycle(stage):
    await stage.shared_objects()


async def vm_lock(stage):
    return {1: partial(stage.share_alices_vm, 1)}


async def vm_nics(stage):
    await stage.shared_objects(next_address=4)
    await stage.running(7, f"NAME=nic-1 {TINY}")


async def vm_pools(stage):
    await stage.shared_objects(next_address=7)
    await stage.running(12, stage.web_server("pool-0"))
    for n in range(1, 5):
        template = f"NAME=pool-{n} {TINY} LABELS=l REQUEST_TAG=t"
        await stage.make(12 + n, "vm.allocate", template, True)
    await stage.one("vm.action", "terminate", 16)


async def vm_snapshots(stage):
    await stage.shared_objects()
    await stage.running(8, f"NAME=snap-1 {TINY} DISK=[IMAGE_ID=0]")


async def vm_update_resize(stage):
    await stage.running(5, f"NAME=size-1 {TINY} VCPU=1 A=1 B=2")


async def vm_updateconf(stage):
    await stage.shared_objects(next_address=3)
    await stage.running(4, stage.web_server("conf-1"))


SCENARIOS = {
    **dict.fromkeys(
        ("image", "secgroup", "system_version", "vmgroup_anti_affinity", "vnet"), as_found
    ),
    **{
        set_up.__name__: set_up
        for set_up in (
            errors, system_multicall, template_instantiate, template_quoting, vm_disks,
            vm_lifecycle, vm_lock, vm_nics, vm_pools, vm_snapshots, vm_update_resize, vm_updateconf,
        )
    },
}  # fmt: skip


@pytest.fixture
async def stage(recording):
    async with OpenNebulaSimulator() as simulator, aiohttp.ClientSession() as http:
        yield Stage(Caller(simulator, http), recording)


@pytest.mark.parametrize("name", SCENARIOS)
async def test_the_simulator_answers_as_oned_did(stage, name):
    await stage.run(stage.load(name), before=await SCENARIOS[name](stage))


async def test_the_simulator_fails_a_boot_as_oned_did(stage, recording):
    await stage.shared_objects(next_address=8)
    fail = partial(failing, stage)
    before = {2: partial(fail, "boot", "host1:fail-1:dummy"), 24: partial(fail, "shutdown")}
    await stage.run(recording("opennebula-failures/boot_failure_recover"), before, (3, 15, 21))


async def test_the_simulator_fails_an_image_and_a_lease_as_oned_did(stage, recording):
    await failing(stage, "image", "simulated storage failure")
    await stage.run(recording("opennebula-failures/image_failure_and_exhausted_network"))


async def failing(stage, action, message=None):
    stage.one.simulator.fail_next_action(action, message=message)


def test_no_recording_is_left_out(recorded_names):
    assert set(recorded_names("opennebula")) == set(SCENARIOS)
    failures = ["boot_failure_recover", "image_failure_and_exhausted_network"]
    assert recorded_names("opennebula-failures") == failures


@pytest.mark.parametrize(
    ("seq", "real", "forged"),
    [
        (1, "192.0.2.10", "192.0.2.11"),
        (1, "tag-web-1", "tag-web-2"),
        (11, "2048", "8192"),
        (11, "not available", "unavailable"),
    ],
)
async def test_a_different_answer_is_noticed(stage, seq, real, forged):
    await stage.shared_objects()
    exchanges = stage.load("vm_lifecycle")
    exchanges[seq]["reply"] = exchanges[seq]["reply"].replace(real, forged)
    with pytest.raises(AssertionError, match=f"^{seq}: "):
        await stage.run(exchanges)


async def test_an_extra_state_is_noticed(stage):
    await stage.shared_objects()
    without_prolog = [exchange for exchange in stage.load("vm_lifecycle") if exchange["seq"] != 3]
    with pytest.raises(AssertionError, match=r"^4: "):
        await stage.run(without_prolog)
