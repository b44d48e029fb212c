"""OpenNebula's own Python client, unchanged, against the simulator."""

import asyncio
import time

import pyone
import pytest
import requests

from cloudsync.testing import Fault
from cloudsync.testing.opennebula import OpenNebulaSimulator

pytestmark = pytest.mark.real_time

EXAMPLE_COM = """
    NAME="example.com" CPU=2 VCPU=2 MEMORY=4096
    GRAPHICS=[TYPE="VNC", LISTEN="0.0.0.0"]
    OS=[ARCH="x86_64", BOOT="disk0"]
    DISK=[IMAGE_ID={image}, TARGET="sda"]
    NIC=[NETWORK_ID=3, MODEL="virtio"]
    CONTEXT=[NETWORK="YES", SET_HOSTNAME="$NAME", SSH_PUBLIC_KEY="ssh-ed25519 AAAA me@example"]
"""


@pytest.fixture
async def simulator():
    async with OpenNebulaSimulator(time_scale=0.002) as simulator:
        yield simulator


@pytest.fixture
def one(simulator):
    return pyone.OneServer(simulator.url, session=f"{simulator.username}:{simulator.password}")


def until(read, **wanted):
    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        found = read()
        if all(getattr(found, key) == value for key, value in wanted.items()):
            return found
    raise TimeoutError(f"never saw {wanted}")


def section(name, values):
    pairs = ",".join(f'{key}="{value or ""}"' for key, value in values.items())
    return f"{name}=[{pairs}]\n"


def example_com(one):
    image = one.image.clone(300, "example.com", 100)
    until(lambda: one.image.info(image), STATE=pyone.IMAGE_STATES.READY)
    one.image.persistent(image, True)
    vm_id = one.vm.allocate(EXAMPLE_COM.format(image=image), False)
    one.vm.chown(vm_id, -1, next(g.ID for g in one.grouppool.info().GROUP if g.NAME == "FOOBA"))
    return until(lambda: one.vm.info(vm_id), LCM_STATE=pyone.LCM_STATE.RUNNING)


async def test_context_keys_are_removed_although_a_poll_is_dropped(simulator, one):
    vm = await asyncio.to_thread(example_com, one)
    assert (vm.GNAME, vm.TEMPLATE["CONTEXT"]["SET_HOSTNAME"]) == ("FOOBA", "example.com")
    assert (vm.TEMPLATE["DISK"]["DATASTORE_ID"], vm.TEMPLATE["DISK"]["CLONE"]) == ("100", "NO")
    del vm.TEMPLATE["CONTEXT"]["SET_HOSTNAME"], vm.TEMPLATE["CONTEXT"]["SSH_PUBLIC_KEY"]
    text = "".join(section(name, vm.TEMPLATE[name]) for name in ("OS", "GRAPHICS", "CONTEXT"))
    simulator.inject(Fault.drop_before(), when=lambda request: request.operation == "one.vm.info")

    def change():
        one.vm.updateconf(vm.ID, text, 0)
        with pytest.raises(requests.ConnectionError):
            one.vm.info(vm.ID)
        return until(lambda: one.vm.info(vm.ID), LCM_STATE=pyone.LCM_STATE.RUNNING)

    assert (await asyncio.to_thread(change)).TEMPLATE == vm.TEMPLATE


async def test_the_bindings_read_every_kind_of_document(one):
    def check():
        vm = example_com(one)
        one.template.allocate("NAME=small CPU=1 MEMORY=64")
        one.vmgroup.allocate("NAME=spread ROLE=[NAME=web]")
        host = one.host.info(vm.HISTORY_RECORDS.HISTORY[0].HID)
        assert (host.VMS.ID, host.HOST_SHARE.CPU_USAGE) == ([vm.ID], 200)
        assert vm.TEMPLATE["NIC"]["IP"] == one.vn.info(3).AR_POOL.AR[0].LEASES.LEASE[0].IP
        assert one.image.info(301).STATE == pyone.IMAGE_STATES.USED_PERS
        assert one.datastore.info(100).IMAGES.ID == [301]
        assert one.user.info(-1).NAME == "oneadmin"
        everything = (-2, -1, -1)
        listings = {
            "example.com": one.vmpool.info(*everything, -1).VM,
            "ubuntu": one.imagepool.info(*everything).IMAGE[1:],
            "public": one.vnpool.info(*everything).VNET,
            "small": one.templatepool.info(*everything).VMTEMPLATE,
            "default": one.secgrouppool.info(*everything).SECURITY_GROUP,
            "spread": one.vmgrouppool.info(*everything).VM_GROUP,
            "host1": one.hostpool.info().HOST,
            "images": one.datastorepool.info().DATASTORE,
            "bob": one.userpool.info().USER,
        }
        assert [entries[0].NAME for entries in listings.values()] == list(listings)
        assert one.vmpool.infoset(str(vm.ID), True).VM[0].TEMPLATE == vm.TEMPLATE

    await asyncio.to_thread(check)


async def test_refusals_become_pyones_exceptions(simulator, one):
    with pytest.raises(pyone.OneNoExistsException):
        await asyncio.to_thread(one.vm.info, 7)
    stranger = pyone.OneServer(simulator.url, session="oneadmin:wrong")
    with pytest.raises(pyone.OneAuthenticationException):
        await asyncio.to_thread(stranger.system.version)


async def test_pyones_dict_falls_into_the_updateconf_trap_as_on_oned(simulator, one):
    vm = await asyncio.to_thread(example_com, one)
    await asyncio.to_thread(one.vm.updateconf, vm.ID, {"CONTEXT": {"ROLE": "db"}}, 0)
    template = simulator.vms()[0]["TEMPLATE"]
    assert "ROLE" not in template["CONTEXT"]
    assert not {"OS", "GRAPHICS"} & template.keys()
