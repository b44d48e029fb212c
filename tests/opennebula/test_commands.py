"""What only a simulated guest can show of commands and saved disks."""

import asyncio
import base64
import subprocess

import pytest

from cloudsync import CommandFailed, DeadlineExceeded, InvalidSpec, OperationFailed, Runtime
from cloudsync.testing import OpenNebulaSimulator
from tests.opennebula.support import WEB
from tests.support import no_writes


def shell(name, line, stdin):
    done = subprocess.run(line.split(), input=stdin, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.fixture
async def zone():
    events = []
    async with (
        OpenNebulaSimulator() as oned,
        oned.client(runtime=Runtime(on_event=events.append)) as nebula,
    ):
        yield oned, nebula, await nebula.ensure(WEB), events


async def test_a_script_cannot_read_itself_and_its_failure_shows_no_secret(zone):
    oned, nebula, vm, events = zone
    oned.answer_commands(shell)
    script = "cat\necho out-horse; echo err-horse >&2\nexit 3"
    with pytest.raises(CommandFailed) as caught:
        await nebula.run_command(vm, script)
    result = caught.value.result
    assert (result.exit_code, result.stdout, result.stderr) == (3, "out-horse\n", "err-horse\n")
    assert await nebula.run_command(vm, script, check=False) == result
    stored = oned.vms()[0]["TEMPLATE"]["QEMU_GA_EXEC"]
    shown = repr([caught.value, result, events]) + (await nebula.get(vm)).model_dump_json()
    assert [x for x in ("horse", stored["STDIN"], stored["STDOUT"]) if x in shown] == []
    with no_writes(oned), pytest.raises(InvalidSpec, match="too long"):
        await nebula.run_command(vm, "#" * 100_000)


async def test_powershell_gets_it_encoded(zone):
    oned, nebula, vm, _ = zone
    oned.answer_commands(
        lambda name, line, stdin: (0, base64.b64decode(line.split()[-1]).decode("utf-16-le"), "")
    )
    result = await nebula.run_command(vm, ["echo", "it's"], powershell=True)
    assert result.stdout == "& 'echo' 'it''s'"


async def test_one_that_hangs_holds_up_the_next_but_not_a_stop(zone):
    oned, nebula, vm, _ = zone
    oned.answer_commands(lambda *_: None)
    with pytest.raises(DeadlineExceeded, match="the command in VM 0 to end"):
        await nebula.run_command(vm, "sleep infinity", timeout=60)
    with no_writes(oned), pytest.raises(DeadlineExceeded, match="an earlier command"):
        await nebula.run_command(vm, "true", timeout=60)
    await nebula.stop(vm)
    await nebula.start(vm)
    hanging = asyncio.create_task(nebula.run_command(vm, "sleep infinity"))
    await asyncio.sleep(30)
    await nebula.stop(vm, timeout=60)
    with pytest.raises(OperationFailed, match="cancelled or killed"):
        await hanging


async def test_a_copy_that_fails_leaves_no_image(zone):
    oned, nebula, vm, _ = zone
    oned.fail_next_action("image", message="no space left")
    with pytest.raises(OperationFailed, match=r"could not be saved: .*no space left"):
        await nebula.save_disk(vm, name="golden")
    assert [each["NAME"] for each in oned.images()] == ["ubuntu"]
    assert (await nebula.save_disk(vm, name="golden")).state == "READY"


async def test_its_vm_stays_locked_until_a_follower_shows_that_it_has_begun(zone):
    oned, nebula, vm, _ = zone
    oned.lag_reads(3, every_read=True)
    running = asyncio.create_task(nebula.run_command(vm, "true"))
    await asyncio.sleep(0.25)
    running.cancel()
    await asyncio.wait([running])
    assert oned.writes[-1].operation == "one.vm.exec"
    assert [each.abandoned for each in nebula.runtime.explain().activities] == [True]
