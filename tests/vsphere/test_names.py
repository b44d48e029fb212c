"""Any name survives the trip to vCenter and back, and is found by name and by path."""

import asyncio
import random
from urllib.parse import unquote

from hypothesis import given
from hypothesis import strategies as st

from cloudsync.vsphere import DistributedPortGroup, Folder, ResourcePool, Snapshot, VirtualMachine
from cloudsync.vsphere.wire.names import escape, unescape
from tests.support import no_writes

PIECES = [*"%/\\<&>'\"+*[]. aZ2éß中😀", "%2f", "%2F", "%5c", "%25", "%20", "e\u0301", "]]>"]
names = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=12).map("".join)


def awkward_names(seed, count):
    choose = random.Random(seed).choices
    return [f"{number}{''.join(choose(PIECES, k=6))}." for number in range(count)]


@given(names)
def test_an_escaped_name_is_one_segment_that_any_url_decoder_restores(name):
    stored = escape(name)
    assert unescape(stored) == unquote(stored) == name
    assert set(stored).isdisjoint("/\\")


@given(names)
def test_an_escape_is_read_in_either_case(name):
    assert unescape(escape(name).replace("%2f", "%2F").replace("%5c", "%5C")) == name


async def test_every_kind_keeps_its_name(vcenter, vsphere):
    vcenter.add_vm("web")
    wanted = awkward_names(seed=1, count=6)
    kinds = {
        Folder: {},
        ResourcePool: {},
        DistributedPortGroup: {},
        Snapshot: {"vm": "web"},
        VirtualMachine: {"template": "ubuntu", "power": "off"},
    }
    for kind, fields in kinds.items():
        specs = [kind(name=f"{kind.__name__}{name}", **fields) for name in wanted]
        made = await asyncio.gather(*map(vsphere.ensure, specs))
        assert [each.name for each in made] == [spec.name for spec in specs]
        with no_writes(vcenter):  # A few names are looked up one by one, and many in a list.
            assert (await vsphere.ensure(specs[0])).id == made[0].id
            again = await asyncio.gather(*map(vsphere.ensure, specs))
        assert [each.id for each in again] == [each.id for each in made]
    assert {vm.name for vm in vcenter.vms()[1:]} == {f"VirtualMachine{name}" for name in wanted}


async def test_a_path_is_written_as_the_names_are_shown(vcenter, vsphere):
    parent, path = None, "/dc/vm"
    for name in awkward_names(seed=2, count=10):
        name = name.replace("/", "%2f")  # Three characters of a name, and no separator.
        parent = await vsphere.ensure(Folder(parent=parent, name=name))
        path += f"/{name}"
        for reference in (path, f"/{path}/", name):
            child = await vsphere.ensure(Folder(parent=reference, name="a/b"))
            assert (child.parent, child.name) == (parent.id, "a/b")
