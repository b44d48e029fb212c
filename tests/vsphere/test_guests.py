"""Customisation, cloud-init, and which address a caller gets."""

import asyncio
import base64
import json
import logging

import pytest
from pyVmomi import vim

from cloudsync import DeadlineExceeded, InvalidSpec, OperationFailed
from cloudsync.testing import VSphereSimulator
from cloudsync.vsphere import (
    AddressFilter,
    CloudInit,
    IpSettings,
    LinuxCustomization,
    Nic,
    VirtualMachine,
    WindowsCustomization,
)
from tests.support import no_writes, now, sent
from tests.vsphere.support import WEB, named, web

STATIC = IpSettings(addresses=["10.0.4.31/24", "2001:db8::31/64"], gateways=["10.0.4.1", "fe80::1"])
LINUX = LinuxCustomization(interfaces=[STATIC], dns_servers=["10.0.0.2"], domain="example.com")
TWO_NICS = [Nic(slot=1, network="VM Network")]

old_and_new = pytest.mark.parametrize("api", ["8.0.3.0", "6.7"])


@old_and_new
async def test_the_static_address_is_returned_and_not_the_first_boots_lease(api):
    async with VSphereSimulator(api_version=api) as vcenter, vcenter.client() as vsphere:
        spec = web(name="web.example.com", customization=LINUX, nics=TWO_NICS)
        vm = await vsphere.ensure(spec)
        assert (vm.addresses, vcenter.vms()[0].host_name) == (("10.0.4.31", "2001:db8::31"), "web")
        assert bool(sent(vcenter, "QueryEvents")) == (api == "6.7")
        first, second = sent(vcenter, "CustomizeVM_Task")[0].arguments["spec"].nicSettingMap
        assert (first.adapter.subnetMask, first.adapter.gateway) == ("255.255.255.0", ["10.0.4.1"])
        assert isinstance(second.adapter.ip, vim.vm.customization.DhcpIpGenerator)
        vcenter.requests.clear()
        await vsphere.ensure(spec)
        assert (vcenter.writes, sent(vcenter, "QueryEvents")) == ([], [])


@old_and_new
async def test_an_address_does_not_end_the_wait_for_a_customization(api):
    async with VSphereSimulator(api_version=api) as vcenter, vcenter.client() as vsphere:
        vcenter.script_guest(customization_after=600)
        spec = web(customization=LinuxCustomization())
        with pytest.raises(DeadlineExceeded, match="the end of its customization"):
            await vsphere.ensure(spec, timeout=300)
        assert (await vsphere.get(spec)).address
        await vsphere.ensure(spec)
        assert 650 < now() < 670
        assert len(sent(vcenter, "CustomizeVM_Task")) == 1


@old_and_new
async def test_a_failed_customization_is_an_error_on_every_run(api):
    async with VSphereSimulator(api_version=api) as vcenter, vcenter.client() as vsphere:
        vcenter.script_guest(customization_error="Perl is missing.")
        for _ in range(2):
            with pytest.raises(OperationFailed, match="customization failed: Perl is missing"):
                await vsphere.ensure(web(customization=LINUX))
        assert (await vsphere.ensure(web(customization=LINUX, wait_for="power"))).power == "on"


async def test_a_vm_that_was_created_off_is_customized_when_it_first_runs(vcenter, vsphere):
    vm = await vsphere.ensure(web(customization=LinuxCustomization(hostname="db"), power="off"))
    with no_writes(vcenter), pytest.raises(InvalidSpec, match="has not run yet"):
        await vsphere.ensure(web(name="copy", template=vm, customization=LINUX))
    began = now()
    await vsphere.start(vm, wait_for="address")
    assert now() - began > 60
    assert "cloudsync.customizing" not in vcenter.vms()[0].extra_config


async def test_windows_is_awaited_past_its_self_assigned_address_and_keeps_its_secrets(
    vcenter, vsphere, events, caplog
):
    caplog.set_level(logging.DEBUG, "cloudsync")
    vcenter.script_guest(link_local_first=True, address_after=90)
    windows = WindowsCustomization(
        admin_password="Adm1n<&>pass",
        domain="corp",
        domain_user="joiner",
        domain_password="J0in-pass",
        run_once=["net user x S3cret-cmd"],
        interfaces=[IpSettings(addresses=["10.0.4.31/24"], gateways=["10.0.4.1"])],
    )
    spec = web(customization=windows)
    vcenter.fail_next_task("CustomizeVM_Task", vim.fault.CustomizationFault(msg="Bad J0in-pass"))
    with pytest.raises(OperationFailed, match=r"Bad \*\*\*") as caught:
        await vsphere.ensure(spec)
    vm = await vsphere.ensure(spec)
    assert vm.addresses == ("10.0.4.31",)
    given = sent(vcenter, "CustomizeVM_Task")[1].arguments["spec"]
    assert (given.identity.guiUnattended.password.value, given.options.changeSID) == (
        "Adm1n<&>pass",
        True,
    )
    assert given.identity.identification.joinDomain == "corp"
    shown = repr([spec, vm, caught.value, events, caplog.text])
    assert not any(secret in shown for secret in ("Adm1n", "J0in", "S3cret"))
    assert VirtualMachine.model_validate_json(spec.model_dump_json()) == spec


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": "my vm", "customization": LinuxCustomization()}, "not a host name"),
        (
            {"name": "a" * 16, "customization": WindowsCustomization(admin_password="x")},
            "15 characters",
        ),
        ({"customization": LinuxCustomization(interfaces=[IpSettings(slot=1)])}, "slot 1"),
    ],
)
async def test_a_customization_that_cannot_work_makes_no_vm(vcenter, vsphere, fields, message):
    with no_writes(vcenter), pytest.raises(InvalidSpec, match=message):
        await vsphere.ensure(web(**fields))


async def test_cloud_init_data_replaces_the_templates(vcenter, vsphere):
    vcenter.add_vm("used", template=True, extra_config={"guestinfo.vendordata": "old"})
    user_data = "#cloud-config\npassword: pässwörd\n"
    specs = [
        web(name=name, template="used", power="off", cloud_init=CloudInit(user_data=user_data))
        for name in ("a", "b")
    ]
    await asyncio.gather(*map(vsphere.ensure, specs))
    a, b = (vm.extra_config for vm in vcenter.vms())
    assert base64.b64decode(a["guestinfo.userdata"]).decode() == user_data
    assert (a["guestinfo.userdata.encoding"], "guestinfo.vendordata" in a) == ("base64", False)
    first, second = (json.loads(base64.b64decode(each["guestinfo.metadata"])) for each in (a, b))
    assert (first["local-hostname"], first["instance-id"] != second["instance-id"]) == ("a", True)
    assert "pässwörd" not in repr(specs)


@pytest.mark.parametrize(
    ("only", "addresses"),
    [
        (None, ("10.164.93.152", "2001:db8:a4::100")),
        (AddressFilter(family="ipv6"), ("2001:db8:a4::100",)),
        (AddressFilter(ignore=["10.164.0.0/16"]), ("2001:db8:a4::100",)),
        (AddressFilter(family="ipv4", nics=[0]), ("10.164.93.152",)),
    ],
)
async def test_a_filter_on_the_client_or_the_spec_chooses_addresses(
    vcenter, vsphere, only, addresses
):
    vcenter.script_guest(family="both")
    assert (await vsphere.ensure(web(address_filter=only))).addresses == addresses
    async with vcenter.client(address_filter=only) as choosy:
        assert (await choosy.get(WEB)).addresses == addresses
        assert [vm.addresses async for vm in choosy.list(VirtualMachine)] == [addresses]


async def test_every_named_nic_must_have_an_address(vsphere):
    both = AddressFilter(nics=[0, 1])
    with pytest.raises(DeadlineExceeded, match="last seen: no address on NIC 1"):
        await vsphere.ensure(web(nics=TWO_NICS, address_filter=both), timeout=600)
    assert (await vsphere.ensure(named(wait_for="routable"))).address
    second = LinuxCustomization(interfaces=[IpSettings(slot=1, addresses=["192.168.0.9/24"])])
    vm = await vsphere.ensure(
        web(name="db", nics=TWO_NICS, address_filter=both, customization=second)
    )
    assert vm.addresses == ("10.164.93.153", "192.168.0.9")


async def test_a_customization_that_ended_too_long_ago_to_tell_is_not_awaited(vcenter, vsphere):
    await vsphere.ensure(web(customization=LINUX, wait_for="power"))
    await asyncio.sleep(31 * 24 * 3600)
    assert (await vsphere.restart(WEB, wait_for="routable", timeout=600)).address == "10.0.4.31"
    assert "cloudsync.customizing" not in vcenter.vms()[0].extra_config
