import asyncio
import io
import re
import threading

import pytest

from cloudsync import InvalidSetting, NotFound, Stack
from cloudsync.azure import PublicIP, ResourceGroup, VirtualNetwork
from cloudsync.integrations.progress import show_progress
from cloudsync.testing import Fault
from cloudsync.vsphere import VirtualMachine
from tests.azure.support import subnets
from tests.integrations.support import behind_a_gateway, gateway_specs, screen, stack_with_a_failure
from tests.support import after, apart


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def a_capable_terminal(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")


async def test_off_a_terminal_it_is_plain_lines_with_reasons(azure, network):
    calls = await behind_a_gateway(azure, network)
    async with show_progress(file=(file := io.StringIO())):
        await calls()
    lines = file.getvalue().splitlines()
    assert lines[:4] == [
        "[        0 s] ensure gateway rg/vpn: create (subnet, public_ip, sku)",
        "[      1 min] 2 calls in 1 min: 1 working, 1 lock wait",
        "[      1 min]   ensure gateway rg/vpn: working, 1 min: "
        "for Azure to write gateway rg/vpn (InProgress)",
        "[      1 min]   ensure NIC rg/nic: lock wait, 50 s: "
        "for the lock on vnet rg/net, behind ensure gateway rg/vpn (InProgress)",
    ]
    assert lines[-1].endswith(": 2 done")


async def test_on_a_terminal_the_table_stays_with_errors_whole(azure, vsphere, group):
    long = "-".join(["missing"] * 9)
    with pytest.raises(NotFound):  # noqa: PT012
        async with show_progress(file=(file := Terminal())):
            await azure.ensure(PublicIP(group=group, name="ip"))
            await vsphere.ensure(VirtualMachine(name="[red]:fire:\u202e", template=long))
    output = file.getvalue()
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", output)
    assert re.search(r"done +ensure public IP rg/ip +3 s +create", text)
    assert r"ensure VM [red]:fire:\u202e" in text
    assert long in "".join(text.split())
    assert text.rstrip().endswith("2 calls in 3 s: 1 failed, 1 done")
    assert output.rindex("\x1b[?25h") > output.rindex("\x1b[?25l"), "the cursor is shown again"


async def test_a_fleet_is_summed_up_and_hides_no_failure_or_cause(azure, network):
    calls = await behind_a_gateway(azure, network, nics=40)
    lost = VirtualNetwork(group="nowhere", name="n", address_space=["10.0.0.0/8"])
    lines = await screen(
        300, calls(), after(20, azure.ensure(lost)), after(30, azure.get(network)), rows=6
    )
    assert [line.split("  ")[0] for line in lines] == [
        *("working", "lock wait", "lock wait", "lock wait", "lock wait", "failed"),
        *("and 37 more", "43 calls in 5 min: 1 failed, 1 working, 40 lock wait, 1 done"),
    ]


async def test_a_call_whose_caller_left_shows_while_the_cloud_works(azure, network):
    calls = await behind_a_gateway(azure, network, nics=0)
    row, _ = await screen(300, asyncio.wait_for(calls(), 100))
    assert re.match(r"abandoned +ensure gateway rg/vpn +5 min +for Azure to write", row)


async def test_a_stack_shows_what_each_resource_comes_after(azure):
    group = ResourceGroup(name="rg", location="Central US")
    network = VirtualNetwork(group=group, name="net", address_space=["10.0.0.0/16"])
    stack = Stack("site")
    stack.add(azure, group, network, *gateway_specs(network))
    lines = await screen(5, stack.apply(), rows=30)
    assert any(re.match(r"blocked +ensure gateway rg/vpn .* for .* rg/", line) for line in lines)


async def test_a_large_stack_shows_few_of_its_blocked_and_names_their_cause_once(azure, group):
    network = VirtualNetwork(group="rg", name="net", address_space=["10.0.0.0/16"])
    stack = Stack("site")
    stack.add(azure, *subnets(network, 40))
    _, *blocked, more, _ = await screen(1, stack.apply(), rows=30)
    assert [row.endswith("  for vnet rg/net") for row in blocked] == [True] * 5
    assert more == "and 35 more"


async def test_what_a_stack_skips_is_not_shown_as_failed(azure):
    row, summary = (await screen(60, stack_with_a_failure(azure).apply()))[-2:]
    assert re.match(r"skipped +ensure subnet nowhere/net/s .* comes after vnet nowhere/net", row)
    assert summary.endswith(": 1 failed, 1 skipped")


async def test_a_stacks_reads_leave_no_lines(azure, group):
    stack = Stack("site")
    stack.add(azure, PublicIP(group=group, name="ip"))
    async with show_progress(file=(file := io.StringIO())):
        await stack.plan()
        await stack.plan_destroy()
    assert file.getvalue() == ""
    async with show_progress(file=file):
        await stack.apply(plan=await stack.plan())
    *lines, summary = (line.partition("] ")[2] for line in file.getvalue().splitlines())
    assert ({line.split()[0] for line in lines}, summary[:8]) == ({"ensure"}, "2 calls ")


async def test_a_stacks_read_is_counted_and_shows_once_it_is_slow(arm, azure, group):
    stack = Stack("site")
    stack.add(azure, PublicIP(group="rg", name="ip"))
    arm.inject(Fault.hang(), when=lambda request: "publicIP" in request.target, times=None)
    assert await screen(2, stack.apply()) == ["reading for 2 s: 1 to go"]
    row, _ = await screen(10, stack.apply())
    assert re.match(r"working +get public IP rg/ip +10 s +for ", row)


async def test_only_the_blocks_own_calls_show_on_whatever_runtime(arm, azure, group):
    outside = asyncio.create_task(after(1, azure.ensure(PublicIP(group=group, name="outside"))))
    async with arm.client(runtime=apart()) as other, show_progress(file=(file := io.StringIO())):
        await other.ensure(PublicIP(group=group, name="inside"))
        straggler = asyncio.create_task(after(1, azure.ensure(PublicIP(group=group, name="late"))))
    await asyncio.gather(outside, straggler)
    assert set(re.findall(r"rg/(\w+)", file.getvalue())) == {"inside"}
    assert azure.runtime._followers == other.runtime._followers == {}


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
async def test_output_that_is_stuck_holds_up_no_call(azure, group, kind):
    call_ended, gave_up = threading.Event(), []

    class Stuck(kind):
        def write(self, text):
            gave_up.append(not call_ended.wait(1 if any(gave_up) else 60))
            return super().write(text)

    async with show_progress(file=(file := Stuck())):
        await azure.ensure(PublicIP(group=group, name="ip"))
        call_ended.set()
    assert not any(gave_up)
    assert "1 done" in file.getvalue()


@pytest.mark.parametrize("kind", [io.StringIO, Terminal])
async def test_a_reader_that_has_left_fails_no_call(azure, group, kind):
    class Broken(kind):
        def write(self, text):
            raise OSError("Input/output error")

    async with show_progress(file=Broken()):
        assert (await azure.ensure(PublicIP(group=group, name="ip"))).created


async def test_names_survive_a_file_that_is_not_unicode(vsphere, tmp_path):
    with (tmp_path / "log").open("w", encoding="ascii") as file:
        async with show_progress(file=file):
            await vsphere.get(VirtualMachine(name="é"))
    assert r"get VM \xe9: succeeded" in (tmp_path / "log").read_text()


async def test_what_cannot_take_text_is_refused():
    (closed := io.StringIO()).close()
    for_reading = io.TextIOWrapper(io.BufferedReader(io.BytesIO()))
    for file in ("progress.log", io.BytesIO(), closed, for_reading):
        with pytest.raises(InvalidSetting, match="open text file"):
            await show_progress(file=file).__aenter__()
