"""The client, answered only with replies that a real oned gave.

The recorded client polled with `info`. Ours polls a pool, and reads every VM from one, so it gets
the recorded document inside a pool's element.
"""

import re
import xmlrpc.client
from contextlib import asynccontextmanager

import pytest

from cloudsync import REMOVE, AuthenticationFailed, OperationFailed
from cloudsync.http.failures import Failure, Verdict
from cloudsync.http.transport import Reply as Received
from cloudsync.opennebula import (
    AddressRange,
    Disk,
    Expand,
    Image,
    Nic,
    OpenNebula,
    VirtualMachine,
    VirtualNetwork,
)
from cloudsync.opennebula.wire.protocol import is_read
from cloudsync.opennebula.wire.replies import value_in
from cloudsync.testing.faults import Reply
from cloudsync.testing.opennebula.syntax import parse
from integration.scripted import Scripted

POLLS = {"VM": "one.vmpool.infoset", "IMAGE": "one.imagepool.info", "VNET": "one.vnpool.info"}


class RecordedOned(Scripted):
    _path = "/RPC2"

    def _decode(self, incoming):
        (_, *params), method = xmlrpc.client.loads(incoming.body)
        return self.call(method, method, "", not is_read(method), params)


def value(exchange):
    return xmlrpc.client.loads(exchange["reply"])[0][0][1]


def polled(*exchanges):
    for exchange in exchanges:
        tag = re.match(r"<(\w+)>", value(exchange))[1]
        pool = f"<{tag}_POOL>{value(exchange)}</{tag}_POOL>"
        reply = xmlrpc.client.dumps(([True, pool, 0],), methodresponse=True)
        yield {"method": POLLS[tag], "reply": reply}


def unrecorded(method, document):
    """A read that the recorded client had no need of."""
    reply = xmlrpc.client.dumps(([True, document, 0],), methodresponse=True)
    return {"method": method, "reply": reply}


def empty(method, tag):
    return unrecorded(method, f"<{tag}_POOL/>")


ADMIN = unrecorded("one.user.info", "<USER><ID>0</ID><NAME>oneadmin</NAME></USER>")
NO_VMS = empty("one.vmpool.info", "VM")


@asynccontextmanager
async def replaying(*script):
    async with RecordedOned(tls=False) as oned:
        for exchange in script:
            (each,) = polled(exchange) if exchange["method"] == "one.vm.info" else [exchange]
            oned.add(each["method"], Reply(200, each["reply"].encode()))
        async with OpenNebula(url=oned.url, username="oneadmin", password="pw") as nebula:
            yield oned, nebula


@pytest.fixture
def every_recording(recorded_names):
    folders = ("opennebula", "opennebula-failures")
    return [f"{folder}/{name}" for folder in folders for name in recorded_names(folder)]


async def test_every_recorded_document_of_a_kind_that_we_have(recording, every_recording):
    kinds = {"one.vm.info": VirtualMachine, "one.image.info": Image, "one.vn.info": VirtualNetwork}
    states = set()
    for name in every_recording:
        for each in recording(name):
            if each["method"] not in kinds or "<ID>" not in each["reply"].replace(
                "&lt;", "<"
            ).replace("&gt;", ">"):
                continue
            async with replaying(each) as (_, nebula):
                result = await nebula.get(kinds[each["method"]](id=each["params"][0]))
            if result is None:
                assert "<STATE>6</STATE><LCM_STATE>" in value(each)
                continue
            assert (result.id, result.name) == (result.raw.ID, result.raw.NAME)
            states.add(result.state)
    assert states >= {"HOLD", "PENDING", "RUNNING", "HOTPLUG", "POWEROFF", "LOCKED", "USED_PERS"}
    assert not any(state.startswith(("STATE", "LCM_STATE")) for state in states)


async def test_a_boot_is_followed_to_running_and_the_spec_then_matches(recording):
    r = recording("opennebula/vm_lifecycle")
    spec = VirtualMachine(
        id=1,
        cpu=0.5,
        vcpu=2,
        memory_mb=512,
        context={"NETWORK": "YES", "SET_HOSTNAME": Expand("$NAME"), "ROLE": "web"},
        graphics={"type": "vnc", "listen": "127.0.0.1"},
        os={"arch": "x86_64", "boot": "disk0"},
        disks=[Disk(image=0, target="sda")],
        nics=[Nic(network="net-a")],
    )
    async with replaying(r[1], r[1], *polled(*r[1:6]), r[5]) as (_, nebula):
        vm = await nebula.ensure(spec)
        assert (await nebula.ensure(spec)).changes == ()
    assert (vm.state, vm.address) == ("RUNNING", vm.raw.TEMPLATE["NIC"]["IP"])
    assert vm.host == vm.raw.HISTORY_RECORDS.HISTORY[-1].HOSTNAME


async def test_a_terminate_is_followed_to_done(recording):
    r = recording("opennebula/vm_lifecycle")
    script = r[18], r[18], r[20], *polled(r[18], *r[22:25]), r[24]
    async with replaying(*script) as (oned, nebula):
        assert await nebula.delete(VirtualMachine(id=1))
    assert [write.arguments for write in oned.writes] == [["terminate-hard", 1]]


async def test_removing_context_keys_sends_what_made_the_real_guest_notice(recording):
    r = recording("opennebula/vm_updateconf")
    spec = VirtualMachine(id=4, context={"SET_HOSTNAME": REMOVE, "SSH_PUBLIC_KEY": REMOVE})
    version = recording("opennebula/system_version")[0]
    script = r[2], r[2], version, r[3], r[5], *polled(r[5], r[6]), r[6]
    async with replaying(*script) as (oned, nebula):
        assert (await nebula.ensure(spec)).state == "RUNNING"
    ((id, text, mode),) = (write.arguments for write in oned.writes)
    assert [id, parse(text), mode] == [4, parse(r[3]["params"][1]), 0]


async def test_an_image_is_made_persistent_and_deleted(recording):
    r = recording("opennebula/image")
    its_vm = empty(POLLS["VM"], "VM")
    async with replaying(r[11], r[11], r[13], r[16], its_vm) as (_, nebula):
        image = await nebula.ensure(Image(id=1, datastore="default", persistent=True))
        with pytest.raises(OperationFailed, match="used by VM 0"):
            await nebula.delete(Image(id=1))
    assert (image.persistent, image.datastore, image.size_mb) == (True, 1, 1024)
    emptied = {"method": POLLS["IMAGE"], "reply": r[31]["reply"]}
    async with replaying(r[21], r[21], r[22], r[24], *polled(r[24]), emptied, r[25]) as (_, nebula):
        assert await nebula.delete(Image(id=1))


async def test_a_network_s_ranges_and_users_are_read(recording):
    r = recording("opennebula/vnet")
    ranges = AddressRange(first="192.0.2.10", size=100), AddressRange(first="198.51.100.10", size=4)
    async with replaying(r[16]) as (_, nebula):
        network = await nebula.ensure(VirtualNetwork(id=0, bridge="br0", ranges=ranges))
        with pytest.raises(OperationFailed, match="used by the reservation 1"):
            await nebula.delete(VirtualNetwork(id=0), cascade=True)
    assert (network.ranges, network.changes) == (ranges, ())


async def test_a_failed_boot_is_reported_and_recovered(recording):
    r = recording("opennebula-failures/boot_failure_recover")
    async with replaying(r[3], r[3], *polled(*r[4:7])) as (oned, nebula):
        with pytest.raises(OperationFailed, match=r"BOOT_FAILURE: .*DEPLOY: host1"):
            await nebula.stop(19)
    assert oned.writes == []
    async with replaying(r[6], r[6], r[10], *polled(r[11], r[12]), r[12]) as (oned, nebula):
        assert (await nebula.recover(19)).state == "RUNNING"
    assert [write.arguments for write in oned.writes] == [r[10]["params"]]


async def test_a_guest_that_ignores_a_shutdown_is_cut_off(recording):
    """The recorded VM's disk is made persistent here, which is what has the client ask first."""
    r = recording("opennebula-failures/boot_failure_recover")
    running = r[23] | {"reply": r[23]["reply"].replace("CLONE_TARGET", "PERSISTENT")}
    running["reply"] = running["reply"].replace("[SYSTEM]", "[YES]")
    script = running, running, r[24], r[25], r[26], r[26], r[27], r[28], r[29], r[30], r[30]
    async with replaying(*script) as (oned, nebula):
        assert await nebula.delete(VirtualMachine(id=19))
    assert [write.arguments for write in oned.writes] == [r[24]["params"], r[27]["params"]]


async def test_an_image_that_failed_to_copy_is_named_at_once(recording):
    r = recording("opennebula-failures/image_failure_and_exhausted_network")
    named = r"image 3 \(broken\) is in state ERROR: .*simulated storage failure"
    async with replaying(r[3], r[3], r[4], r[4], *polled(r[5])) as (_, nebula):
        with pytest.raises(OperationFailed, match=f"CLONING_FAILURE; {named}"):
            await nebula.start(20)
    # The image fails between our read of it and the create.
    late = VirtualMachine(name="late", cpu=0.1, memory_mb=64, disks=[3])
    async with replaying(ADMIN, NO_VMS, r[2], r[6], *polled(r[5])) as (oned, nebula):
        with pytest.raises(OperationFailed, match=named):
            await nebula.ensure(late)
    assert len(oned.writes) == 1
    async with replaying(ADMIN, empty("one.imagepool.info", "IMAGE"), r[5]) as (oned, nebula):
        with pytest.raises(OperationFailed, match=named):
            await nebula.ensure(Image(name="broken-copy", clone_from=3))
    assert oned.writes == []


async def test_a_network_with_no_free_address_refuses_once(recording):
    r = recording("opennebula-failures/image_failure_and_exhausted_network")
    async with replaying(ADMIN, NO_VMS, r[15], r[17]) as (oned, nebula):
        with pytest.raises(OperationFailed, match="Cannot get IP/MAC lease from virtual network 3"):
            await nebula.ensure(VirtualMachine(name="tiny-vm", cpu=0.1, memory_mb=64, nics=[3]))
    assert len(oned.writes) == 1


async def test_a_wrong_password(recording):
    refusal = recording("opennebula/errors")[0] | {"method": "one.user.info"}
    async with replaying(refusal) as (_, nebula):
        with pytest.raises(AuthenticationFailed, match="couldn't be authenticated"):
            await nebula.ensure(VirtualMachine(name="web"))


def test_every_recorded_refusal_is_classified(recording, every_recording):
    verdicts = {}
    for name in every_recording:
        for each in recording(name):
            try:
                if each["method"] != "system.multicall":
                    value_in(Received(200, {}, each["reply"].encode()))
            except Failure as failure:
                verdicts[failure.error.message] = failure.verdict, failure.error.code

    def judged(text):
        return {verdict for message, verdict in verdicts.items() if text in message}

    assert {verdict for verdict, _ in judged("Error getting")} == {Verdict.ABSENT}
    assert {verdict for verdict, _ in judged("already taken")} == {Verdict.CONFLICT}
    assert judged("cannot be updated in state HOTPLUG") == {(Verdict.BUSY, "INTERNAL")}
    assert judged("clone image in state: LOCKED") == {(Verdict.BUSY, "ALLOCATE")}
    assert judged("not available for state POWEROFF") == {(Verdict.BUSY, "ACTION")}
    for lasting in ("state: ERROR", "state BOOT_FAILURE", "Cannot get IP/MAC lease"):
        assert {verdict for verdict, _ in judged(lasting)} == {Verdict.FATAL}
    assert judged("quota") | judged("Not authorized") == {(Verdict.FATAL, "AUTHORIZATION")}
    assert {verdict for verdict, _ in judged("Parse error")} == {Verdict.FATAL}
    assert judged("Error parsing the context") == {(Verdict.FATAL, "INTERNAL")}
    assert judged("pa$$word") == set()
    # None of these came from a cluster in trouble, so none may be retried without end.
    assert not {verdict for verdict, _ in verdicts.values()} & {Verdict.RETRY, Verdict.UNKNOWN}
