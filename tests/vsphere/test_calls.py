"""`call` and `read`: the rest of the API."""

import asyncio

import pytest
from pyVmomi import vim

from cloudsync import (
    CloudsyncError,
    DeadlineExceeded,
    InvalidSpec,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.testing import Fault
from cloudsync.vsphere import Folder, ResourcePool, Snapshot, VmGroup
from tests.support import no_writes, now, of, sent
from tests.vsphere.support import answer, named


async def test_a_call_waits_for_its_task_and_returns_its_result(vcenter, vsphere):
    folder = await vsphere.ensure(Folder(name="f"))
    pool = (await vsphere.read("/dc/host/cluster", "resourcePool"))["resourcePool"]
    spec = vim.vm.CloneSpec(location=vim.vm.RelocateSpec(pool=pool))
    clone = await vsphere.call("/dc/vm/ubuntu", "CloneVM_Task", folder=folder, name="c", spec=spec)
    assert (clone._moId, now()) == (vcenter.vms()[0].id, pytest.approx(45.1))
    assert await vsphere.read(clone, "name", "guest.ipAddress") == {
        "name": "c",
        "guest.ipAddress": None,
    }
    assert await vsphere.call("searchIndex", "FindChild", entity=folder, name="c") == clone
    with pytest.raises(CloudsyncError, match="only a reference"):
        clone.name  # noqa: B018


@pytest.mark.parametrize("kind", ["VM", "snapshot", "cluster", "pool"])
async def test_a_call_takes_the_lock_that_ensure_takes(vcenter, vsphere, kind):
    vcenter.add_vm("web")
    snapshot = await vsphere.ensure(Snapshot(vm="web", name="s"))
    pool = await vsphere.ensure(ResourcePool(name="p"))
    edit = {"spec": vim.cluster.ConfigSpecEx(), "modify": True}
    target, method, arguments, other = {
        "VM": (named(), "Rename_Task", {"newName": "web"}, named(cpus=4)),
        "snapshot": (snapshot, "RevertToSnapshot_Task", {}, named(cpus=4)),
        "cluster": ("/dc/host/cluster", "ReconfigureComputeResource_Task", edit, VmGroup(name="g")),
        "pool": (pool, "Rename_Task", {"newName": "p"}, ResourcePool(name="p", cpu_shares="low")),
    }[kind]
    call = asyncio.create_task(vsphere.call(target, method, **arguments))
    await asyncio.sleep(0.2)
    ensure = asyncio.create_task(vsphere.ensure(other))
    await asyncio.sleep(0.2)
    assert "for the lock on" in str(vsphere.runtime.explain())
    await asyncio.gather(call, ensure)


async def test_a_call_is_retried_when_refused_but_not_when_its_reply_is_lost(vcenter, vsphere):
    vcenter.add_vm("web")
    vcenter.fail_next_task("Rename_Task", vim.fault.InvalidState())
    await vsphere.call(named(), "Rename_Task", newName="a")
    vcenter.inject(Fault.drop_before(), when=of("Rename_Task"), times=2)
    with pytest.raises(OutcomeUnknown):
        await vsphere.call(named("a"), "Rename_Task", newName="b")
    await vsphere.call(named("a"), "Rename_Task", newName="c", idempotent=True)
    assert [request.arguments["newName"] for request in vcenter.writes] == list("aabcc")


async def test_a_stale_spec_is_not_sent_again_and_its_secrets_are_not_shown(vcenter, vsphere):
    vcenter.add_vm("web")
    with pytest.raises(OperationFailed, match="ConcurrentAccess"):
        await vsphere.call(named(), "ReconfigVM_Task", spec=vim.vm.ConfigSpec(changeVersion="old"))
    assert len(vcenter.writes) == 1
    vcenter.fail_next_task("ReconfigVM_Task", vim.fault.VmConfigFault(msg="Bad value hunter22."))
    secret = vim.option.OptionValue(key="guestinfo.password", value="hunter22")
    with pytest.raises(OperationFailed, match=r"Bad value \*\*\*"):
        await vsphere.call(named(), "ReconfigVM_Task", spec=vim.vm.ConfigSpec(extraConfig=[secret]))


async def test_a_bad_call_is_named_and_never_sent(vcenter, vsphere):
    vcenter.add_vm("web")
    web, rename = named(), "Rename_Task"
    for target, method, arguments, error, message in [
        (web, "Rename", {}, InvalidSpec, "no method 'Rename'"),
        (web, "CreateFolder", {"name": "x"}, InvalidSpec, "VirtualMachine has no method"),
        (web, rename, {"name": "x"}, InvalidSpec, "it takes newName"),
        (web, rename, {}, InvalidSpec, "needs newName="),
        (web, rename, {"newName": 1}, InvalidSpec, "expected type str"),
        (web, rename, {"newName": "a\x01"}, InvalidSpec, "control characters"),
        (
            web,
            "CloneVM_Task",
            {"folder": vim.Folder("f"), "name": "x", "spec": vim.vm.CloneSpec()},
            InvalidSpec,
            "required field 'location'",
        ),
        ("web", rename, {"newName": "x"}, InvalidSpec, "neither a path"),
        (7, rename, {"newName": "x"}, InvalidSpec, "does not identify"),
        (VmGroup(name="zone-a"), rename, {"newName": "x"}, InvalidSpec, "not a managed object"),
        (named("db"), rename, {"newName": "x"}, NotFound, "VM db does not exist"),
        (vim.VirtualMachine("vm-0"), rename, {"newName": "x"}, NotFound, "no VirtualMachine vm-0"),
    ]:
        with no_writes(vcenter), pytest.raises(error, match=message):
            await vsphere.call(target, method, **arguments)
    with pytest.raises(OperationFailed, match="InvalidProperty"):
        await vsphere.read(web, "no.such.path")


HOST = "/dc/host/cluster/esx-a1"


@pytest.mark.parametrize("seconds", [600, 0])
async def test_a_method_that_needs_a_timeout_gets_it(vcenter, vsphere, seconds):
    enter = "EnterMaintenanceMode_Task"
    vcenter.inject(answer(enter, None), when=of(enter), times=2)
    await vsphere.call(HOST, enter, timeout=seconds, evacuatePoweredOffVms=True)
    await vsphere.call(HOST, enter, {"timeout": seconds}, timeout="1h", evacuatePoweredOffVms=True)
    assert [
        (each.arguments["timeout"], each.arguments["evacuatePoweredOffVms"])
        for each in sent(vcenter, enter)
    ] == [(seconds, True)] * 2


async def test_a_timeout_that_the_method_can_do_without_is_the_calls_own(vcenter, vsphere):
    lease, probe = vim.HttpNfcLease("lease-1"), "HttpNfcLeaseProbeUrls"
    vcenter.inject(Fault.hang(), when=of(probe), times=2)
    for given in ([], [{"timeout": 600}]):
        with pytest.raises(DeadlineExceeded):
            await vsphere.call(lease, probe, *given, timeout=5)
    assert [each.arguments["timeout"] for each in sent(vcenter, probe)] == [None, 600]
    assert now() == pytest.approx(10)


async def test_arguments_in_a_mapping_are_checked_like_the_others(vcenter, vsphere):
    for given, keywords, message in [
        ({"newName": "a"}, {"newName": "b"}, "newName is given twice"),
        ({"timeout": 5}, {}, "no argument 'timeout'"),
        ("a", {}, "as keywords or in a mapping"),
    ]:
        with pytest.raises(InvalidSpec, match=message):
            await vsphere.call(HOST, "Rename_Task", given, **keywords)
    assert vcenter.requests == []
