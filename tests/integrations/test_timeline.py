import asyncio
from collections import Counter
from xml.etree import ElementTree

import pytest

from cloudsync import CloudsyncError, InvalidSetting, NotFound
from cloudsync.azure import PublicIP, Subnet
from cloudsync.integrations.timeline import Timeline
from cloudsync.testing import Fault
from cloudsync.vsphere import VirtualMachine
from tests.integrations.support import behind_a_gateway
from tests.support import after, apart, of


@pytest.fixture
def read(tmp_path):
    """Each bar's texts, and its width in each colour, named as the picture's legend names it."""

    def bars(timeline):
        timeline.save(tmp_path / "run.svg")
        svg = ElementTree.parse(tmp_path / "run.svg").getroot()
        swatches, labels = svg.findall("{*}rect")[1:], svg.findall("{*}text")[1:]
        legend = {s.get("fill"): label.text for s, label in zip(swatches, labels, strict=False)}
        found = {}
        for bar in svg.findall("{*}g"):
            name, note = (text.text for text in bar.findall("{*}text"))
            widths = Counter()
            for stretch in bar.findall("{*}rect"):
                widths[legend[stretch.get("fill")]] += float(stretch.get("width"))
            found[name] = note, widths
        return found

    return bars


@pytest.mark.parametrize("state", ["lock wait", "blocked"])
async def test_a_bar_is_coloured_by_what_it_waited_for(arm, azure, network, read, state):
    async with arm.client(runtime=apart()) as stranger:
        by = stranger if state == "blocked" else azure
        calls = await behind_a_gateway(azure, network, nics=0)
        spec = Subnet(network=network, name="late", prefix="10.0.9.0/24")
        async with Timeline() as timeline:
            await asyncio.gather(calls(), after(10, by.ensure(spec)))
    (_, gateway), (_, subnet) = read(timeline).values()
    assert gateway.keys() == {"working"}
    assert subnet.keys() == {state, "working"}
    assert subnet[state] == pytest.approx(gateway["working"], rel=0.02)


async def test_a_backoff_is_as_wide_as_it_was_long(arm, azure, group, read):
    arm.inject(Fault.reply(429, headers={"Retry-After": "6"}), when=of("PUT"))
    async with Timeline() as timeline:
        await azure.ensure(PublicIP(group=group, name="ip"))
    note, widths = read(timeline)["ensure public IP rg/ip"]
    assert note == "9 s"
    assert widths["backoff"] == pytest.approx(2 * widths["working"], rel=0.02)


async def test_a_run_that_failed_is_saved_and_names_stay_text(vsphere, read, tmp_path):
    name = '<script>"&\u202e'
    with pytest.raises(NotFound):  # noqa: PT012
        async with Timeline() as timeline:
            running = asyncio.create_task(
                vsphere.ensure(VirtualMachine(name="a", template="ubuntu"))
            )
            await asyncio.sleep(20)
            await vsphere.ensure(VirtualMachine(name=name, template=name))
    await running
    assert {name: note for name, (note, _) in read(timeline).items()} == {
        "ensure VM a": "20 s, unfinished",
        r'ensure VM <script>"&\u202e': "0 s, failed",
    }
    timeline.save(tmp_path / "run.html")
    page = (tmp_path / "run.html").read_text()
    assert (tmp_path / "run.svg").read_text() in page
    assert "<script" not in page


async def test_misuse_is_named(read, tmp_path):
    async with Timeline() as timeline:
        with pytest.raises(CloudsyncError, match="after its `async with` block"):
            timeline.save(tmp_path / "run.svg")
    assert read(timeline) == {}
    with pytest.raises(InvalidSetting, match=".svg or .html, got 'run.png'"):
        timeline.save(tmp_path / "run.png")
    with pytest.raises(InvalidSetting, match="No such file or directory"):
        timeline.save(tmp_path / "nowhere/run.svg")
    with pytest.raises(CloudsyncError, match="records one block"):
        await timeline.__aenter__()
