"""`diff` says what `ensure` then does, and a result says what a spec asked for."""

import asyncio
import json
from dataclasses import asdict

import pytest
from pydantic import TypeAdapter

from cloudsync import Diff, OperationFailed, Stack
from cloudsync.opennebula import (
    AddressRange,
    Disk,
    Image,
    Nic,
    Role,
    SecurityGroup,
    Template,
    VirtualMachine,
    VirtualNetwork,
    VmGroup,
)
from tests.opennebula.support import WEB, call, change, web
from tests.support import no_writes

DATA = Image(name="data", datastore="default", size_mb=64)
PERSISTENT = Image(name="data", persistent=True)
TIERS = VmGroup(name="tiers", roles=[Role(name="web"), Role(name="db")], affined=[["web", "db"]])
MACHINE = {
    "cpu": 0.5,
    "vcpu": 2,
    "memory_mb": 64,
    "max_vcpu": 4,
    "max_memory_mb": 128,
    "os": {"ARCH": "x86_64", "UUID": "00000000-0000-4000-8000-000000000007"},
    "requirements": 'NAME="host1"',
    "vm_group": 0,
    "role": "web",
}


async def test_a_change_waits_for_a_user_that_is_being_terminated(oned, nebula):
    await nebula.ensure(DATA)
    vm = await nebula.ensure(web(disks=["data"]))
    await call(oned, "one.vm.action", "terminate", vm.id)
    await nebula.wait(vm, lambda seen: seen.state == "SHUTDOWN")
    with no_writes(oned):
        diff = await nebula.diff(PERSISTENT)
    assert ([each.field for each in diff.changes], diff.refusal) == (["persistent"], None)
    assert (await nebula.ensure(PERSISTENT)).changes == diff.changes


async def test_a_change_is_refused_if_one_of_its_users_stays(oned, nebula):
    await nebula.ensure(DATA)
    leaving, _ = [await nebula.ensure(web(name=name, disks=["data"])) for name in "ab"]
    await call(oned, "one.vm.action", "terminate", leaving.id)
    await nebula.wait(leaving, lambda seen: seen.state == "SHUTDOWN")
    with no_writes(oned):
        diff = await nebula.diff(PERSISTENT)
        with pytest.raises(OperationFailed, match="still used by") as caught:
            await nebula.ensure(PERSISTENT)
    assert caught.value.message == diff.refusal.message


async def test_a_plan_does_not_count_on_its_own_vm_to_let_go(nebula):
    (stack := Stack("s")).add(nebula, DATA, web(disks=[DATA]))
    await stack.apply()
    persistent = DATA.model_copy(update={"persistent": True})
    (edited := Stack("s")).add(nebula, persistent, web(disks=[persistent]))
    item = (await edited.plan())[persistent]
    assert item.action == "fail"
    assert "still used by VM" in item.error.message


async def test_a_diff_names_the_state_that_rules_a_change_out(oned, nebula):
    await call(oned, "one.vm.action", "suspend", (await nebula.ensure(WEB)).id)
    await nebula.wait(WEB, lambda vm: vm.state == "SUSPENDED")
    spec = change(labels=["a"], disks=[Disk(target="vdb", size_mb=8)])
    with no_writes(oned):
        diff = await nebula.diff(spec)
        with pytest.raises(OperationFailed, match="cannot change in state SUSPENDED") as caught:
            await nebula.ensure(spec)
    assert [each.field for each in diff.changes] == ["labels", "disks.vdb"]
    assert caught.value.message == diff.refusal.message


@pytest.mark.parametrize(
    ("spec", "later"),
    [
        (Image(name="a", clone_from="ubuntu", persistent=True, labels=["b"]), {"persistent"}),
        (VirtualNetwork(name="a", reserve_from="public", size=2, labels=["b"]), {"labels"}),
        (SecurityGroup(name="a", owner="alice", permissions="640"), {"owner", "permissions"}),
        (web(nics=[Nic(network="public", security_groups=["closed"])]), {"state"}),
    ],
)
async def test_a_create_names_what_its_later_writes_set(nebula, spec, later):
    await nebula.ensure(SecurityGroup(name="closed"))
    diff = await nebula.diff(spec)
    assert later <= {each.field for each in diff.changes}
    assert (await nebula.ensure(spec)).changes == diff.changes


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (Template, MACHINE | {"graphics": {"TYPE": "vnc"}}),
        (VirtualMachine, MACHINE | {"power": "off"}),
        (VirtualNetwork, {"driver": "bridge", "ranges": (AddressRange(first="10.9.0.1", size=2),)}),
        (VirtualNetwork, {"reserve_from": 3, "size": 2}),
    ],
)
async def test_a_result_gives_back_what_the_spec_said(nebula, kind, fields):
    assert (await nebula.ensure(TIERS)).affined == (("db", "web"),)
    made = await nebula.ensure(kind(name="a", **fields))
    assert {name: getattr(made, name) for name in fields} == fields


async def test_a_result_leaves_out_the_console_s_password(nebula):
    vm = await nebula.ensure(web(graphics={"type": "vnc", "passwd": "hunter22"}))
    assert "hunter22" not in vm.model_dump_json()
    assert not await nebula.diff(change(graphics=vm.graphics, os=vm.os, power=vm.power))


async def test_a_state_that_will_pass_is_no_reason_to_foresee_a_failure(nebula):
    creating = asyncio.create_task(nebula.ensure(web()))
    await nebula.wait(WEB, lambda seen: seen.state in ("PROLOG", "BOOT"))
    diff = await nebula.diff(off := web(power="off"))
    assert (bool(diff), diff.refusal) == (True, None)
    await creating
    assert (await nebula.ensure(off)).power == "off"


async def test_a_result_leaves_out_the_kernels_arguments(nebula):
    made = await nebula.ensure(web(os={"kernel_cmd": "ro password=hunter2"}))
    assert "hunter2" not in made.model_dump_json()


async def test_a_diff_with_a_refusal_is_still_plain_data(nebula):
    await nebula.ensure(DATA)
    diff = await nebula.diff(DATA.model_copy(update={"size_mb": 128}))
    assert diff.refusal.change.field == "size_mb"
    assert TypeAdapter(Diff).validate_json(json.dumps(asdict(diff))) == diff
