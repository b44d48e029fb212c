"""Commands in a guest, and waiting for what a guest reports."""

import asyncio
import hashlib
import json
import ssl
import subprocess
import sys

import pytest
from pydantic import SecretStr
from pyVmomi import vim

from cloudsync import (
    AuthenticationFailed,
    CommandFailed,
    ConnectionFailed,
    DeadlineExceeded,
    OperationFailed,
    OutcomeUnknown,
)
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.vsphere.kinds.operations.commands import _Launch
from tests.support import now, of
from tests.vsphere.support import at, machine, named, page, refusal

LOGIN = {"username": "root", "password": SecretStr("guests-own-s3cret")}
WEB = named()


@pytest.fixture
async def vm(vcenter):
    return vcenter.add_vm("web", power="on")


@pytest.fixture
def ran(vcenter, vm):
    scripts = []

    def guest(name, script):
        scripts.append(script)
        return (3 if "fail" in script else 0), "out é\n", "err"

    vcenter.answer_commands(guest, seconds=40, login=("root", "guests-own-s3cret"))
    return scripts


def left_in_guests(vcenter):
    boots = vcenter._vcenter.guest_operations.boots.values()
    return [path for boot in boots for path in (*boot.directories, *boot.files)]


async def test_a_command_waits_for_tools_gives_its_output_and_leaves_nothing(vcenter, vsphere, ran):
    result = await vsphere.run_command(WEB, ["echo", "token=abc; id"], **LOGIN)
    assert (result.exit_code, result.stdout, result.stderr) == (0, "out é\n", "err")
    assert ran == ["'echo' 'token=abc; id'\n"]
    assert "token=abc" not in repr([each.arguments for each in vcenter.requests])
    with pytest.raises(CommandFailed) as caught:
        await vsphere.run_command(WEB, "fail", **LOGIN)
    assert caught.value.result == await vsphere.run_command(WEB, "fail", check=False, **LOGIN)
    assert left_in_guests(vcenter) == []


AWKWARD = ["$(id)", "a b", "", "'; exit 7 #", "\r\n", "*", "é\\"]
ECHO = [sys.executable, "-S", "-c", "import json, sys; print(json.dumps(sys.argv[1:]))"]


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ([*ECHO, *AWKWARD], (0, json.dumps(AWKWARD) + "\n", "")),
        ("\ufeffcat\r\necho no >&2\r\nexit 4\r\n", (4, "", "no\n")),
        ("#!/bin/bash -e\necho ${BASH_VERSION:+bash}\nfalse\necho on", (1, "bash\n", "")),
    ],
)
def test_a_real_shell_does_with_the_line_what_is_meant(tmp_path, command, wanted):
    """open-vm-tools runs `bash -c '"<program>" <arguments>'`."""
    (directory := tmp_path / "it's here").mkdir()
    launch = _Launch.on_posix(command, str(directory))
    (directory / "script").write_bytes(launch.script)
    line = f'"{launch.program}" {launch.arguments}'
    code = subprocess.run(["bash", "-c", line], check=False).returncode
    assert (code, *((directory / name).read_text() for name in ("out", "err"))) == wanted


async def test_windows_gets_powershell(vcenter, vsphere, vm, ran):
    machine(vcenter, vm).patch("config", guestId="windows2019srv_64Guest")
    assert (await vsphere.run_command(WEB, ["echo", "it's"], **LOGIN)).stdout == "out é\n"
    assert ran[0].startswith("& 'echo' 'it''s'\n")
    assert "powershell.exe" in vcenter.writes[0].arguments["spec"].arguments


async def test_a_lost_reply_to_any_request_runs_it_once(vcenter, vsphere, ran):
    await vsphere.run_command(WEB, "true", **LOGIN)
    operations = {each.operation for each in vcenter.requests if "Guest" in each.operation}
    for operation in (*operations, "PUT", "GET"):
        vcenter.inject(Fault.drop_after(), when=of(operation))
    assert (await vsphere.run_command(WEB, "again", **LOGIN)).stdout == "out é\n"
    assert (len(operations), ran) == (6, ["true\n", "again\n"])


@pytest.mark.parametrize("transfer", ["PUT", "GET"])
async def test_a_proxys_page_is_neither_the_script_nor_its_output(vcenter, vsphere, ran, transfer):
    await vsphere.run_command(WEB, "true", **LOGIN)
    vcenter.inject(page("Please wait"), when=of(transfer))
    assert (await vsphere.run_command(WEB, "again", **LOGIN)).stdout == "out é\n"
    assert ran == ["true\n", "again\n"]


async def test_a_start_that_cannot_be_found_is_never_sent_again(vcenter, vsphere, ran):
    vcenter.inject(Fault.drop_before(), when=of("StartProgramInGuest"))
    with pytest.raises(OutcomeUnknown):
        await vsphere.run_command(WEB, "true", **LOGIN)
    assert (ran, left_in_guests(vcenter)) == ([], [])


async def test_a_restart_under_a_command_leaves_its_outcome_unknown(vsphere, ran):
    running = asyncio.create_task(vsphere.run_command(WEB, "true", **LOGIN))
    await asyncio.sleep(30)
    await vsphere.restart(WEB, grace=0)
    with pytest.raises(OutcomeUnknown):
        await running
    assert len(ran) == 1


async def test_a_timeout_takes_the_script_out_of_the_guest(vcenter, vm):
    vcenter.answer_commands(lambda name, script: None)
    async with vcenter.client() as client:
        with pytest.raises(DeadlineExceeded, match="the command to end"):
            await client.run_command(WEB, "sleep inf", timeout=60, **LOGIN)
    assert left_in_guests(vcenter) == []


async def test_refusals_name_their_cause_and_never_the_password(vcenter, vsphere, ran, events):
    with pytest.raises(AuthenticationFailed, match="guest operating system"):
        await vsphere.run_command(WEB, "true", username="root", password="wrong")
    quoting = vim.fault.GuestPermissionDenied(msg="Not with guests-own-s3cret.")
    vcenter.inject(refusal(quoting), when=of("StartProgramInGuest"))
    with pytest.raises(OperationFailed, match=r"Not with \*\*\*") as caught:
        await vsphere.run_command(WEB, "true", **LOGIN)
    assert "s3cret" not in repr([caught.value, events])
    await vsphere.stop(WEB, grace=0)
    with pytest.raises(OperationFailed, match="not running"):
        await vsphere.run_command(WEB, "true", **LOGIN)
    assert ran == []


async def test_a_host_is_trusted_by_the_thumbprint_that_vcenter_gives(vcenter, vsphere, vm, ran):
    inside = machine(vcenter, vm).host
    async with VSphereSimulator() as esxi:
        esxi._vcenter.guest_operations = guests = vcenter._vcenter.guest_operations
        guests.origin = esxi.url.removesuffix("/sdk")
        pem = esxi._certificate.cert_chain_pems[0].bytes().decode()
        inside.thumbprint = "AB" * 20
        with pytest.raises(ConnectionFailed, match="not trusted"):
            await vsphere.run_command(WEB, "true", **LOGIN)
        inside.thumbprint = hashlib.sha1(ssl.PEM_cert_to_DER_cert(pem)).digest().hex(":")
        await vsphere.run_command(WEB, "true", **LOGIN)
        assert [each.operation for each in esxi.requests] == ["PUT", "GET", "GET"]


async def test_cloud_init_is_awaited_through_a_user_that_it_makes_and_a_reboot(
    vcenter, vsphere, vm
):
    answers = iter([None, (2, "status: done", ""), (1, "status: error", "")])
    vcenter.answer_commands(lambda *_: next(answers), login=("nobody", "yet"))
    at(100, vcenter.answer_commands, lambda *_: next(answers))
    waiting = asyncio.create_task(vsphere.wait_for_cloud_init(WEB, **LOGIN))
    await asyncio.sleep(200)
    inside = machine(vcenter, vm)
    inside.restore(inside["config"], on=True)
    assert (await waiting).stdout == "status: done"
    with pytest.raises(CommandFailed):
        await vsphere.wait_for_cloud_init(WEB, **LOGIN)


async def test_a_wrong_login_for_cloud_init_fails_once_the_boot_is_long_past(vsphere, ran):
    with pytest.raises(AuthenticationFailed):
        await vsphere.wait_for_cloud_init(WEB, username="root", password="wrong")
    assert 600 <= now() < 700


async def test_a_guestinfo_value_is_awaited(vcenter, vsphere, vm):
    at(100, vcenter.set_guestinfo, vm.id, "guestinfo.stage", "installing")
    at(200, vcenter.set_guestinfo, vm.id, "guestinfo.stage", "done")
    assert await vsphere.wait_for_guestinfo(WEB, "guestinfo.stage") == "installing"
    assert await vsphere.wait_for_guestinfo(WEB, "guestinfo.Stage", "done") == "done"
    assert 200 <= now() < 220
    await vsphere.stop(WEB, grace=0)
    with pytest.raises(OperationFailed, match="not running"):
        await vsphere.wait_for_guestinfo(WEB, "guestinfo.other")
