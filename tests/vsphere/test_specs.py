import pytest

from cloudsync import REMOVE, Exactly, InvalidSetting, InvalidSpec
from cloudsync import vsphere as v
from tests.vsphere.support import WEB, named, web

DISK = v.Disk(target="scsi0:1", size_gb=1)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (named, {"memory_mb": 1001}, "multiple of 4"),
        (named, {"cpus": True}, "cpus"),
        (named, {"annotation": "a\x07"}, "control characters"),
        (named, {"disks": [DISK, DISK]}, "'scsi0:1' is given twice"),
        (named, {"nics": [v.Nic(), v.Nic()]}, "0 is given twice"),
        (named, {"extra_config": {"Cloudsync.mark": "x"}}, "cloudsync's own"),
        (named, {"extra_config": {"a": ""}}, "REMOVE"),
        (named, {"is_template": True, "power": "on"}, "a template cannot be on"),
        (named, {"is_template": True, "vm_group": "g"}, "joins no VM group"),
        (
            named,
            {"cloud_init": v.CloudInit(), "extra_config": {"guestinfo.userdata": "x"}},
            "both set guestinfo.userdata",
        ),
        (v.VirtualMachine, {"id": "vm-1", "folder": "f"}, "either id= or folder="),
        (v.Disk, {"target": "scsi0:7"}, "scsi0 has no unit 7"),
        (v.Disk, {"target": "sda"}, "pattern"),
        (v.Nic, {"slot": 10}, "slot"),
        (v.Nic, {"mac": "00-50-56-00-00-01"}, "mac"),
        (v.IpSettings, {"addresses": ["10.0.0.5"]}, "lacks a prefix length"),
        (v.IpSettings, {"addresses": ["10.0.0.5/24", "10.0.1.5/24"]}, "only one IPv4"),
        (v.IpSettings, {"addresses": ["10.0.0.5/24"], "gateways": ["10.0.1.1"]}, "none of the"),
        (v.WindowsCustomization, {"admin_password": "x", "domain": "corp"}, "go together"),
        (v.LinuxCustomization, {"hostname": "a_b"}, "hostname"),
        (v.AddressFilter, {"ignore": ["10.0.0.1"]}, "prefix length"),
        (v.AddressFilter, {"nics": []}, "at least 1"),
        (v.ResourcePool, {"name": "p", "cpu_reservation_mhz": 2, "cpu_limit_mhz": 1}, "above its"),
        (v.ResourcePool, {"name": "p", "parent": "a", "cluster": "b"}, "either parent= or"),
        (v.DistributedPortGroup, {"name": "g", "vlan": 4095}, "vlan"),
        (v.Tag, {"name": "t"}, "category= and name="),
        (v.Tag, {"id": "../session"}, "pattern"),
        (v.Snapshot, {"name": "s"}, "vm= and name="),
    ],
)
def test_a_bad_spec_is_refused_when_it_is_made(kind, fields, message):
    with pytest.raises(InvalidSpec, match=message):
        kind(**fields)


@pytest.mark.parametrize(
    "spec",
    [
        web(
            folder=v.Folder(parent=v.Folder(name="a"), name="b"),
            pool=v.ResourcePool(name="p", cpu_limit_mhz=REMOVE, cpu_shares=5),
            vm_group=REMOVE,
            disks=[DISK],
            nics=Exactly([v.Nic(network=v.DistributedPortGroup(name="g"))]),
            tags=[v.Tag(category=v.TagCategory(name="c"), name="t"), "u"],
            extra_config=Exactly({"a": "b", "c": REMOVE}),
            customization=v.LinuxCustomization(interfaces=[v.IpSettings(slot=1)]),
            cloud_init=v.CloudInit(user_data="x"),
        ),
        v.AntiAffinityRule(name="r", vms=Exactly([WEB, "db"])),
        v.Snapshot(vm=WEB, name="s"),
    ],
    ids=lambda spec: type(spec).__name__,
)
def test_a_spec_is_hashable_and_survives_json(spec):
    assert {type(spec).model_validate_json(spec.model_dump_json())} == {spec}


@pytest.mark.parametrize(
    "option",
    [{"clones_per_host": 0}, {"clones_per_datastore": "2"}, {"address_filter": "ipv4"}],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(InvalidSetting, match=next(iter(option))):
        v.VSphere(url="127.0.0.1", username="u", password="p", **option)
