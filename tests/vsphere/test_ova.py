"""VMs from an OVA or OVF: whole, once, and with nothing left behind by a failure."""

import asyncio
import hashlib
import itertools
import os
import ssl
from contextlib import suppress

import pytest
from pydantic import SecretStr
from pyVmomi import vim

from cloudsync import (
    AlreadyExists,
    ConnectionFailed,
    DeadlineExceeded,
    InvalidSpec,
    NeedsReplacement,
    NotFound,
    OperationFailed,
    Runtime,
)
from cloudsync.events import Uploading
from cloudsync.testing import Fault, VSphereSimulator
from cloudsync.testing.vsphere.creating import Lease
from cloudsync.testing.vsphere.objects import replace
from cloudsync.vsphere import CloudInit, Disk, Nic, OvfOptions, VirtualMachine
from tests.stack.support import stack_of
from tests.support import no_writes, now, of, sent
from tests.vsphere import packages
from tests.vsphere.packages import DISK, archive, contents, web_server
from tests.vsphere.support import killed_at_write, machine, page

STRIDE = 1 if os.environ.get("CLOUDSYNC_EXHAUSTIVE") else 7
DISKS = {"a.vmdk": DISK, "b.vmdk": DISK[::-1]}
BIG = {"a.vmdk": DISK * 1400}


def app(source, **fields):
    return VirtualMachine(**{"name": "app", "ovf": source, "wait_for": "power", **fields})


@pytest.fixture
def ova(tmp_path):
    return packages.ova(tmp_path, DISKS, properties=["hostname", "password"], options=["s", "l"])


def assert_one_whole_vm(vcenter, disks=DISKS):
    (vm,) = vcenter.vms()
    digests = [hashlib.sha256(data).hexdigest() for data in disks.values()]
    assert list(machine(vcenter, vm).uploads.values()) == digests
    assert len(vcenter.disk_files()) == 1 + len(vm.disks)  # And the template's.
    assert (vm.power, len(vm.power_ons)) == ("on", 1)
    assert not {"cloudsync.importing", "cloudsync.unfinished"} & vm.extra_config.keys()
    return vm


def assert_nothing_left(vcenter):
    assert (vcenter.vms(), len(vcenter.disk_files())) == ([], 1)


@pytest.fixture
def junk_stays(monkeypatch):
    """As on vcsim, and perhaps on a vCenter that restarts: a failed import's VM is not removed."""
    monkeypatch.setattr(Lease, "_fail", lambda lease, fault: None)


async def test_it_is_configured_and_placed_before_its_first_boot(vcenter, vsphere, events, ova):
    vcenter.add_network("front")
    spec = app(
        ova,
        ovf_options=OvfOptions(deployment_option="l", thin=False, ip_allocation="fixed"),
        cpus=4,
        vm_group="zone-b",
        nics=[Nic(network="front")],
        disks=[Disk(target="scsi0:0", size_gb=30), Disk(target="scsi0:2", size_gb=5)],
        vapp_properties={"hostname": "app", "password": SecretStr("hunter2")},
        wait_for=None,
    )
    made = await vsphere.ensure(spec)
    vm = assert_one_whole_vm(vcenter)
    assert (vm.cpus, vm.networks, vm.power_ons[0].groups) == (4, ("front",), {"zone-b"})
    assert [(disk.size_gb, disk.thin) for disk in made.disks] == [
        (30, False),
        (10, False),
        (5, True),
    ]
    assert made.address
    assert (made.ovf, made.vapp_properties) == (str(ova), {"hostname": "app", "password": "***"})
    assert [each.value for each in machine(vcenter, vm)["config"].vAppConfig.property] == [
        "app",
        "hunter2",
    ]
    assert [(e.name, e.sent) for e in events if isinstance(e, Uploading)] == [
        (name, size) for name in DISKS for size in (0, len(DISK))
    ]
    assert "hunter2" not in repr([events, made, made.changes, vm.extra_config])
    ova.unlink()  # Only a create needs it.
    with no_writes(vcenter):
        assert not await vsphere.diff(spec)
        assert not await vsphere.diff(made.to_spec())
    await vsphere.delete(spec)
    assert_nothing_left(vcenter)


async def test_only_another_package_replaces_it_and_its_data_disk_stays(vcenter, vsphere, tmp_path):
    data = [Disk(target="scsi0:1", size_gb=5)]
    old = await vsphere.ensure(app(packages.ova(tmp_path), disks=data))
    assert not await vsphere.diff(app(packages.ova(tmp_path, name="copy.ova"), disks=data))
    disks = {"disk1.vmdk": DISK[::-1]}
    newer = app(packages.ova(tmp_path, disks, name="new.ova"), disks=data)
    with no_writes(vcenter), pytest.raises(NeedsReplacement, match="ovf"):
        await vsphere.ensure(newer)
    with no_writes(vcenter), pytest.raises(InvalidSpec, match="No such file"):
        await vsphere.ensure(app(tmp_path / "typo.ova", disks=data), replace=True)
    new = await vsphere.ensure(newer, replace=True)
    assert (new.id != old.id, new.disks[1].file) == (True, old.disks[1].file)
    assert_one_whole_vm(vcenter, disks)


async def test_what_cannot_work_is_refused_before_anything_is_sent(vcenter, vsphere, ova, tmp_path):
    elsewhere = packages.ova(tmp_path, name="b.ova", networks=["Management"])
    vcenter.add_vm("theirs")
    for spec, error, cause in [
        (app(ova, vapp_properties={"host": "a"}), InvalidSpec, "no vApp property 'host'.*hostname"),
        (app(ova, ovf_options={"deployment_option": "xl"}), InvalidSpec, "'xl', only s, l"),
        (app(ova, ovf_options={"networks": {"a": "b"}}), InvalidSpec, "no network 'a', only VM"),
        (app(ova, disks=[Disk(target="scsi0:1", size_gb=2)]), InvalidSpec, "OVF's .* is 10"),
        (app(ova, firmware="efi", tpm=True), InvalidSpec, "tpm needs hardware_version=14"),
        (app(elsewhere), NotFound, "'Management', which its OVF names"),
        (app(ova, name="theirs"), AlreadyExists, "adopt"),
    ]:
        with no_writes(vcenter), pytest.raises(error, match=cause):
            await vsphere.ensure(spec)


async def test_a_package_brings_no_mark_and_cloud_init_wins_over_its_vapp(
    vcenter, vsphere, tmp_path
):
    forged = '<vmw:ExtraConfig vmw:key="cloudsync.added_disks" vmw:value="scsi0:5"/><System>'
    text = packages.descriptor(properties=["hostname"]).replace("<System>", forged)
    (tmp_path / "app.ovf").write_text(text)
    (tmp_path / "disk1.vmdk").write_bytes(DISK)
    made = await vsphere.ensure(app(tmp_path / "app.ovf", cloud_init=CloudInit(user_data="#")))
    keys = vcenter.vms()[0].extra_config
    assert ("guestinfo.userdata" in keys, "cloudsync.added_disks" in keys) == (True, False)
    assert machine(vcenter, made)["config"].vAppConfig is None


async def test_a_slow_download_keeps_its_lease_and_one_that_drops_starts_again(vcenter, vsphere):
    async with web_server({"a.ova": archive(contents(BIG))}, seconds_per_mb=55) as site:
        spec = app(site.url.replace("//", "//me:hunter2@") + "/a.ova")
        vcenter.inject(Fault.hang(), when=lambda r: r.operation == "ImportVApp" and drop(site))
        made = await vsphere.ensure(spec)
    vm = assert_one_whole_vm(vcenter, BIG)
    assert len(sent(vcenter, "ImportVApp")) == 2
    assert len({each.arguments["percent"] for each in sent(vcenter, "HttpNfcLeaseProgress")}) > 3
    assert "hunter2" not in repr([made.model_dump(), vm.extra_config])


def drop(site):
    """Once."""
    if not hasattr(site, "dropped"):
        site.dropped = site.drop_at = 2**20


@pytest.mark.parametrize("how", ["cancel", "timeout", "close"])
async def test_an_upload_that_is_given_up_leaves_nothing(vcenter, junk_stays, how):
    halfway = asyncio.Event()
    runtime = Runtime(on_event=lambda e: isinstance(e, Uploading) and e.sent and halfway.set())
    async with web_server({"a.ova": archive(contents(BIG))}, seconds_per_mb=30) as site:
        async with vcenter.client(runtime=runtime) as vsphere:
            limit = 100 if how == "timeout" else None
            run = asyncio.create_task(vsphere.ensure(app(f"{site.url}/a.ova"), timeout=limit))
            await halfway.wait()
            assert "% of 4 MB" in str(runtime.explain())
            if how != "timeout":
                run.cancel()
            with suppress(asyncio.CancelledError, DeadlineExceeded):
                await run
            left_at = now()
            if how != "close":
                await vsphere.wait(app(None), "gone")
        assert now() - left_at < 15
    assert (sent(vcenter, "upload"), len(sent(vcenter, "HttpNfcLeaseAbort"))) == ([], 1)
    assert_nothing_left(vcenter)


async def test_a_failed_upload_leaves_nothing_and_is_not_tried_for_ever(vcenter, vsphere, tmp_path):
    (damaged := tmp_path / "bad.ova").write_bytes(archive(contents() | {"disk1.vmdk": DISK[::-1]}))
    with pytest.raises(InvalidSpec, match="does not match its checksum"):
        await vsphere.ensure(app(damaged))
    assert_nothing_left(vcenter)
    vcenter.inject(Fault.reply(500, "Cannot POST: not a VMDK"), when=of("upload"), times=4)
    with pytest.raises(OperationFailed, match=r"refused disk1\.vmdk: Cannot POST"):
        await vsphere.ensure(app(packages.ova(tmp_path)))
    assert_nothing_left(vcenter)
    vcenter.inject(Fault.drop_before(), when=of("upload"), times=None)
    with pytest.raises(ConnectionFailed, match=r"the upload of disk1\.vmdk"):
        await vsphere.ensure(app(packages.ova(tmp_path)))
    assert len(sent(vcenter, "ImportVApp")) == 1 + 4 + 4
    assert_nothing_left(vcenter)


async def test_a_host_is_trusted_by_vcenters_word_and_gets_no_cookie(vcenter, vsphere, ova):
    factory = vcenter._vcenter.factory
    factory.host, factory.thumbprint = f"localhost:{vcenter.url.split(':')[2][:-4]}", "00" * 20
    with pytest.raises(ConnectionFailed, match=r"https://localhost.* is not trusted"):
        await vsphere.ensure(app(ova))
    assert_nothing_left(vcenter)
    der = ssl.PEM_cert_to_DER_cert(vcenter._certificate.cert_chain_pems[0].bytes().decode())
    factory.thumbprint = hashlib.sha1(der).digest().hex(":")
    await vsphere.ensure(app(ova))
    assert [each.arguments["has_cookie"] for each in sent(vcenter, "upload")] == [False, False]


async def test_a_login_that_ends_during_the_import_costs_one_more_try(vcenter, vsphere, ova):
    once = iter([vcenter.expire_sessions])
    vcenter.inject(Fault.hang(), when=lambda r: r.operation == "upload" and next(once, list)())
    await vsphere.ensure(app(ova))
    assert_one_whole_vm(vcenter)


async def deployed_despite(fault, picks, spec):
    """Whether the fault struck."""
    async with VSphereSimulator() as vcenter, vcenter.client() as vsphere:
        vcenter.inject(fault, when=picks)
        assert (await vsphere.ensure(spec)).created
        assert assert_one_whole_vm(vcenter).power_ons[0].groups == {"zone-a"}
        return any(request.faulted for request in vcenter.requests)


async def test_a_disk_that_only_a_proxy_took_is_sent_again(vcenter, vsphere, ova):
    vcenter.inject(page("Please wait"), when=of("upload"))
    await vsphere.ensure(app(ova))
    assert_one_whole_vm(vcenter)
    assert len(sent(vcenter, "HttpNfcLeaseComplete")) == 1


async def test_a_reply_lost_at_any_request_leaves_one_whole_vm(ova):
    for number in itertools.count(0, STRIDE):
        picks = lambda request: request.number == number  # noqa: B023, E731
        if not await deployed_despite(Fault.drop_after(), picks, app(ova, vm_group="zone-a")):
            break
    assert number > 30


FAULTS = {"lost": Fault.drop_after(), "never": Fault.drop_before(), "late": Fault.land_late(9)}


@pytest.mark.parametrize("method", ["ImportVApp", "upload", "HttpNfcLeaseComplete"])
@pytest.mark.parametrize("fault", list(FAULTS)[:: 1 if STRIDE == 1 else 3])
async def test_so_does_any_mishap_to_the_import_itself(ova, junk_stays, method, fault):
    assert await deployed_despite(FAULTS[fault], of(method), app(ova, vm_group="zone-a"))


@pytest.mark.parametrize("number", range(7) if STRIDE == 1 else [1, 3])
async def test_a_stack_that_is_killed_is_finished_by_the_next_run(vcenter, vsphere, ova, number):
    spec = app(ova, cpus=3)
    await killed_at_write(vcenter, number, True, lambda doomed: stack_of(doomed, spec).apply())
    await stack_of(vsphere, spec).apply()
    assert assert_one_whole_vm(vcenter).cpus == 3
    assert not await stack_of(vsphere, spec).plan()
    await stack_of(vsphere, spec).destroy(prune=True)
    assert_nothing_left(vcenter)


async def test_a_vm_that_has_run_is_never_taken_for_an_unfinished_import(vcenter, vsphere, ova):
    spec = app(ova, power="off")
    vcenter.fail_next_task("ReconfigVM_Task", vim.fault.InvalidVmConfig(msg="no"))
    with pytest.raises(OperationFailed):
        await vsphere.ensure(spec)
    (vm,) = vcenter.vms()
    await asyncio.sleep(3600)  # vCenter forgets that the import succeeded.
    inside, swap = machine(vcenter, vm), vim.option.OptionValue(key="sched.swap.derivedName")
    inside.patch("config", extraConfig=[*inside["config"].extraConfig, replace(swap, value="x")])
    assert (await vsphere.ensure(spec)).id == vm.id


@pytest.mark.parametrize("at", ["ImportVApp", "HttpNfcLeaseComplete"])
async def test_a_lease_that_times_out_in_an_outage_is_taken_again(vcenter, vsphere, tmp_path, at):
    def is_down(request):
        first = next(iter(sent(vcenter, at)), None)
        grants_the_lease = request is first and at == "ImportVApp"
        return first and now() - first.at < 400 and not grants_the_lease

    vcenter.inject(Fault.drop_before(), when=is_down, times=None)
    await vsphere.ensure(app(packages.ova(tmp_path)))
    assert (len(sent(vcenter, "ImportVApp")), len(vcenter.vms())) == (2, 1)


async def test_uploads_that_fail_among_other_requests_are_tried_on(vcenter, vsphere, tmp_path):
    def is_third(request):
        return request.operation == "ImportVApp" and len(sent(vcenter, "ImportVApp")) == 3

    vcenter.inject(Fault.drop_before(), when=of("upload"), times=5)
    vcenter.inject(Fault.reply(429), when=is_third)
    await vsphere.ensure(app(packages.ova(tmp_path)))
    assert len(vcenter.vms()) == 1


async def test_so_are_those_whose_aborts_fail_too(vcenter, vsphere, ova):
    def is_a_first_abort(request):
        is_after_an_upload = vcenter.requests[request.number - 1].operation == "upload"
        return request.operation == "HttpNfcLeaseAbort" and is_after_an_upload

    vcenter.inject(Fault.reply(502), when=of("upload"), times=5)
    vcenter.inject(Fault.reply(502), when=is_a_first_abort, times=None)
    await vsphere.ensure(app(ova))
    assert_one_whole_vm(vcenter)
