"""Libraries, their items and datastore files: uploads that fail, and the second day."""

import asyncio
import hashlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
from pyVmomi import vim

from cloudsync import AlreadyExists, InvalidSpec, NeedsReplacement, OperationFailed, Stack
from cloudsync.cli.importing.source import source_of
from cloudsync.events import Uploading
from cloudsync.testing import Fault
from cloudsync.vsphere import ContentLibrary, DatastoreFile, Folder, LibraryItem
from tests.stack.support import stack_of
from tests.support import no_writes, now, of, sent
from tests.vsphere import packages
from tests.vsphere.content import ISO, OTHER_ISO
from tests.vsphere.support import page

LIBRARY = ContentLibrary(name="images", datastore="datastore")
BIG = bytes(range(256)) * 3 * 2**12


def sha(data):
    return hashlib.sha256(data).hexdigest()


def item(source, name="app", **fields):
    return LibraryItem(library=LIBRARY, name=name, source=source, **fields)


def file(source, name="isos/new one#1.iso"):
    return DatastoreFile(datastore="datastore", name=name, source=source)


def uploads(vcenter):
    directories = vcenter._vcenter._folders["datastore"].children["datastore"].directories
    updates = [u for u in vcenter._rest.libraries.updates.values() if u.state == "ACTIVE"]
    return [*vcenter.library_items(), *vcenter.datastore_files(), *directories - {""}, *updates]


pytestmark = pytest.mark.usefixtures("library")
both = pytest.mark.parametrize("kind", [item, file])


@pytest.fixture
async def library(vsphere):
    await vsphere.ensure(LIBRARY)


async def test_a_package_arrives_whole_from_a_file_or_a_url(vcenter, vsphere, events, tmp_path):
    files = packages.contents({"disk 1.vmdk": BIG})
    iso = bytes(32769) + b"CD001"
    async with packages.web_server({**files, "download": iso}) as site:
        made = await vsphere.ensure(item(packages.ova(tmp_path, {"disk 1.vmdk": BIG}), "ova"))
        await vsphere.ensure(item(f"{site.url}/app.ovf", "ovf"))
        sniffed = await vsphere.ensure(item(f"{site.url}/download", "iso"))
    whole = {name: sha(files[name]) for name in ("app.ovf", "disk 1.vmdk")}
    wanted = {"images/ova": whole, "images/ovf": whole, "images/iso": {"download.iso": sha(iso)}}
    assert vcenter.library_items() == wanted
    assert (made.type, sniffed.type, sniffed.size_bytes) == ("ovf", "iso", len(iso))
    steps = [e.sent >> 20 for e in events if isinstance(e, Uploading) and e.total == len(BIG)]
    assert steps == [0, 1, 2, 3] * 2
    assert [each.name async for each in vsphere.list(LibraryItem, name="ov?")] == ["ova", "ovf"]


@both
async def test_a_source_that_is_not_there_is_refused_before_any_write(vcenter, vsphere, kind):
    with no_writes(vcenter), pytest.raises(InvalidSpec, match=r"cannot read .*nope\.iso"):
        await vsphere.ensure(kind(ISO.with_name("nope.iso")))


@both
async def test_a_cancelled_upload_leaves_nothing_even_if_the_client_closes(vcenter, kind):
    slow = packages.web_server({"a.iso": BIG}, seconds_per_mb=10)
    async with slow as site, vcenter.client() as client:
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.ensure(kind(f"{site.url}/a.iso")), 15)
        assert (kind is item) == bool(uploads(vcenter))
    assert uploads(vcenter) == []


async def test_a_damaged_disk_leaves_no_item(vcenter, vsphere, tmp_path):
    files = packages.contents() | {"disk1.vmdk": packages.DISK[::-1]}
    (path := tmp_path / "app.ova").write_bytes(packages.archive(files))
    with pytest.raises(InvalidSpec, match="checksum"):
        await vsphere.ensure(item(path))
    assert uploads(vcenter) == []


async def test_a_file_that_cannot_be_put_in_place_is_removed(vcenter, vsphere):
    vcenter.fail_next_task("MoveDatastoreFile_Task", vim.fault.FileLocked(file="x", msg="Locked."))
    with pytest.raises(OperationFailed, match="Locked"):
        await vsphere.ensure(file(ISO, "a.iso"))
    assert uploads(vcenter) == []


@both
async def test_an_upload_outlasts_a_restart_of_vcenter(vcenter, vsphere, kind):
    asyncio.get_running_loop().call_later(15, vcenter.restart)
    async with packages.web_server({"a.iso": BIG}, seconds_per_mb=10) as site:
        made = await vsphere.ensure(kind(f"{site.url}/a.iso", "a.iso"))
    assert (made.size_bytes, len(uploads(vcenter))) == (len(BIG), 1)


@pytest.mark.parametrize(("kind", "write"), [(file, "MakeDirectory"), (item, "PATCH")])
async def test_an_outage_after_an_upload_is_sat_out_on_reads(vcenter, vsphere, kind, write):
    def tries():
        return [each for each in vcenter.requests if each.operation.startswith(write)]

    vcenter.inject(Fault.reply(503), when=lambda _: tries() and now() < 100, times=None)
    await vsphere.ensure(kind(ISO))
    assert (len(tries()) <= 2, now() > 100) == (True, True)


@pytest.mark.parametrize("refusals", [3, 4])
async def test_slow_reads_between_do_not_use_up_an_uploads_tries(vcenter, vsphere, refusals):
    def refuses(request):
        if request.operation == "PUT":
            vcenter.inject(Fault.hang(), when=lambda later: not later.writes, times=2)
        return request.operation == "PUT"

    vcenter.inject(Fault.reply(500), when=refuses, times=refusals)
    (outcome,) = await asyncio.gather(vsphere.ensure(file(ISO)), return_exceptions=True)
    assert (isinstance(outcome, OperationFailed), len(sent(vcenter, "PUT"))) == (refusals == 4, 4)


async def test_a_directory_that_has_come_since_the_look_will_do(vcenter, vsphere):
    directories = vcenter._vcenter._folders["datastore"].children["datastore"].directories
    vcenter.inject(
        Fault.hang(), when=lambda r: r.operation == "MakeDirectory" and directories.add("isos")
    )
    assert (await vsphere.ensure(file(ISO))).created
    assert [each.error for each in sent(vcenter, "MakeDirectory")] == ["FileAlreadyExists"]


@both
async def test_a_throttled_upload_waits_out_its_hint_only_once(vcenter, vsphere, kind):
    vcenter.inject(Fault.reply(429, headers={"Retry-After": "45"}), when=of("PUT"))
    await vsphere.ensure(kind(ISO))
    first, second = sent(vcenter, "PUT")
    assert 45 <= second.at - first.at < 80


async def test_a_login_that_ends_costs_no_second_upload(vcenter, vsphere):
    vcenter.inject(Fault.hang(), when=lambda r: r.operation == "PUT" and vcenter.expire_sessions())
    assert (await vsphere.ensure(item(ISO))).size_bytes == ISO.stat().st_size
    assert len(sent(vcenter, "PUT")) == 1


@both
async def test_an_upload_that_only_a_proxy_took_is_sent_again(vcenter, vsphere, kind):
    vcenter.inject(page("Please wait"), when=of("PUT"))
    assert (await vsphere.ensure(kind(ISO))).size_bytes == ISO.stat().st_size


@both
async def test_a_page_that_restates_its_status_is_believed(vcenter, vsphere, kind):
    vcenter.inject(page("200 OK", acts=True), when=of("PUT"))
    await vsphere.ensure(kind(ISO))
    assert len(sent(vcenter, "PUT")) == 1


async def test_a_proxys_page_is_not_compared_with_a_files_source(vcenter, vsphere, tmp_path):
    await vsphere.ensure(file(ISO))
    (moved := tmp_path / "moved.iso").write_bytes(ISO.read_bytes())
    vcenter.inject(page("Please wait"), when=of("GET"))
    assert not await vsphere.diff(file(moved))
    assert any(each.faulted for each in vcenter.requests)


@both
@pytest.mark.parametrize("then", ["rerun", "destroy"])
async def test_what_a_killed_upload_left_is_found(vcenter, vsphere, kind, then):
    specs = Folder(name="keeper"), kind(ISO, "a.iso")
    await stack_of(vsphere, specs[0]).apply()

    def strikes(request):
        if request.operation == "PUT":
            vcenter.inject(Fault.hang(), when=lambda _: not run.done(), times=None)
            asyncio.get_running_loop().call_later(1, apply.cancel)
        return request.operation == "PUT"

    async def doomed():
        nonlocal apply
        async with vcenter.client() as client:
            await (apply := asyncio.create_task(stack_of(client, *specs).apply()))

    apply = None
    vcenter.inject(Fault.hang(acts=True), when=strikes)
    await asyncio.wait([run := asyncio.create_task(doomed())])
    vcenter._injections.clear()
    assert "cloudsync-upload-" in uploads(vcenter)[0]
    assert await vsphere.get(specs[1]) is None
    if then == "rerun":
        await stack_of(vsphere, *specs).apply()
        assert len(uploads(vcenter)) == 1
    await stack_of(vsphere, *specs).destroy(prune=True)
    assert uploads(vcenter) == []


@both
async def test_another_source_needs_a_replacement(vcenter, vsphere, kind):
    await vsphere.ensure(kind(ISO))
    with no_writes(vcenter), pytest.raises(NeedsReplacement):
        await vsphere.ensure(kind(OTHER_ISO))
    await vsphere.ensure(kind(OTHER_ISO), replace=True)
    stored = repr([vcenter.library_items(), vcenter.datastore_files()])
    assert (sha(OTHER_ISO.read_bytes()) in stored, sha(ISO.read_bytes()) in stored) == (True, False)


async def test_a_file_whose_source_has_gone_is_named_as_not_compared(vsphere):
    await vsphere.ensure(file(ISO))
    diff = await vsphere.diff(file(ISO.with_name("gone.iso")))
    assert (bool(diff), diff.uncompared) == (False, ("source",))


async def test_a_stack_prunes_its_own_and_spares_a_strangers(vcenter, vsphere):
    keeper = Folder(name="keeper")
    await vsphere.ensure(item(ISO, "theirs"))
    await vsphere.ensure(file(ISO, "isos/theirs.iso"))
    await stack_of(vsphere, keeper, item(ISO), file(ISO)).apply()
    plan = await stack_of(vsphere, keeper).plan()
    assert [each.action for each in plan.items].count("dropped") == 2
    await stack_of(vsphere, keeper).apply(prune=True)
    assert uploads(vcenter) == ["images/theirs", "[datastore] isos/theirs.iso", "isos"]
    listed = vsphere.list(DatastoreFile, datastore="datastore", name="*.iso")
    assert [each.path async for each in listed] == ["[datastore] isos/theirs.iso"]


async def test_what_holds_others_or_is_protected_is_not_deleted(vcenter, vsphere):
    (stack := Stack("s")).add(vsphere, Folder(name="keeper"))
    stack.add(vsphere, item(ISO), file(ISO), protect=True)
    await stack.apply()
    with no_writes(vcenter):
        for spec, options, error, cause in (
            (LIBRARY, {}, OperationFailed, "still holds item app"),
            (LIBRARY, {"cascade": True}, OperationFailed, "protected"),
            (file(ISO), {}, OperationFailed, "protected"),
            (file(ISO, "isos"), {}, AlreadyExists, "a directory"),
        ):
            with pytest.raises(error, match=cause):
                await vsphere.delete(spec, **options)


async def test_a_create_that_lands_late_makes_no_second_library(vcenter, vsphere):
    vcenter.inject(Fault.land_late(60), when=of("POST /rest/com/vmware/content/local-library"))
    await vsphere.ensure(LIBRARY.model_copy(update={"name": "late"}))
    await asyncio.sleep(60)
    assert [each.name async for each in vsphere.list(ContentLibrary)] == ["images", "late"]


@pytest.mark.parametrize(
    "name", ["../a.iso", "/a.iso", "a//b", "[ds] a.iso", "isos/*", "a\\b", "a/"]
)
async def test_a_path_stays_on_its_datastore(name):
    for fields in ({"datastore": "ds", "name": name}, {"id": f"datastore-1/{name}"}):
        with pytest.raises(InvalidSpec):
            DatastoreFile(**fields)


async def test_an_imported_library_plans_clean_and_can_be_claimed(vcenter, vsphere):
    await vsphere.ensure(item(ISO, description="Installer"))
    source = source_of(await vsphere.export(LIBRARY), cloud="vsphere", name="s", claim=True)
    assert 'datastore="datastore"' in source
    exec(source, names := {})
    stack = names["stack"](SimpleNamespace(vsphere=vsphere))
    assert {change.field for each in (await stack.plan()).items for change in each.changes} == {
        "owner"
    }
    await stack.apply()
    assert not await stack.plan()
    await stack.destroy()
    assert (uploads(vcenter), vcenter._rest.libraries.libraries) == ([], {})


async def test_a_library_and_its_item_are_renamed_in_place(vcenter, vsphere):
    old = item(ISO).model_copy(update={"library": LIBRARY.model_copy(update={"name": "old"})})
    made = (await stack_of(vsphere, old, name="s").apply())[old]
    new = old.model_copy(
        update={"name": "b", "library": LIBRARY.model_copy(update={"name": "new"})}
    )
    (stack := Stack("s")).add(vsphere, new.library, was=old.library)
    stack.add(vsphere, new, was=old)
    assert (await stack.apply())[new].id == made.id
    assert (list(vcenter.library_items()), bool(await stack.plan())) == (["new/b"], False)


async def test_a_file_that_arrives_cut_short_is_never_put_in_place(vcenter, vsphere):
    store = vcenter._vcenter._folders["datastore"].children["datastore"]

    def cut_short(request):
        if len(sent(vcenter, "PUT")) == 1:
            store.files = {name: replace(each, size=1) for name, each in store.files.items()}

    vcenter.inject(Fault.hang(), when=cut_short)
    assert (await vsphere.ensure(file(ISO))).size_bytes == ISO.stat().st_size
    assert len(sent(vcenter, "MoveDatastoreFile_Task")) == 1
