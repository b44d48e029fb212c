"""What other releases read, and exclude each other by. None of it may change."""

import asyncio

import pytest

from cloudsync import Runtime, azure, opennebula, vsphere
from cloudsync.locks.table import LockTable
from cloudsync.vsphere import VirtualMachine as VSphereVm


async def test_the_stored_names_of_cloud_locks(arm, vcenter, oned, monkeypatch, tmp_path):
    names, request = set(), LockTable.request

    def record(table, claim, wants):
        request(table, claim, wants)
        names.update(key.stored_name for key, _ in claim.wants)

    monkeypatch.setattr(LockTable, "request", record)
    runtime = Runtime(locks=tmp_path.as_uri())  # A store that the first release can share.
    async with (
        arm.client(runtime=runtime) as one,
        vcenter.client(runtime=runtime) as two,
        oned.client(runtime=runtime) as three,
    ):
        network = azure.VirtualNetwork(group="RG", name="Net")
        await asyncio.gather(
            one.delete(azure.ResourceGroup(name="RG")),
            one.delete(azure.Subnet(network=network, name="s")),
            two.delete(vsphere.VirtualMachine(name="Web")),
            two.delete(vsphere.VmGroup(name="g")),
            two.create_cluster_module(),
            *(
                three.delete(kind(name="Web"))
                for kind in (opennebula.VirtualMachine, opennebula.Image)
            ),
            three.delete(opennebula.VirtualNetwork(name="Web")),
        )
        vcenter_id = two._session.wire._login.content.about.instanceUuid

    group = f"cloud:azure:/subscriptions/{arm.subscription_id}/resourcegroups/rg"
    cluster, zone = f"cloud:vsphere:{vcenter_id}/domain-c9", oned.url.split("/")[2]
    assert names == {
        *(group, f"{group}#settings", f"{group}/providers/microsoft.network/virtualnetworks/net"),
        *(f"cloud:vsphere:{vcenter_id}/group-3/web", f"{cluster}/groups", f"{cluster}/modules"),
        *(f"cloud:opennebula:{zone}/{kind}/0/Web" for kind in ("vm", "image", "vn")),
        *(f"cloud:opennebula:*/{kind}/0/Web" for kind in ("vm", "image", "vn")),
    }


async def test_the_stored_marks_on_vms(vcenter, vsphere, oned, nebula):
    """The digests are from `printf '["vsphere","vm","group-3","web"]' | sha256sum`, and so on."""
    with pytest.raises(TimeoutError):
        await vsphere.ensure(VSphereVm(name="web", template="ubuntu"), timeout=46)
    await nebula.ensure(opennebula.VirtualMachine(name="web", cpu=1, memory_mb=1))
    assert vcenter.vms()[0].extra_config == {
        "cloudsync.instance": vcenter.vms()[0].instance_uuid,
        "cloudsync.record": "v1:9706bba3bf8dee10bd5d8b107bfe846d,r1;sX6wL5;c0uLPE5XDHxupE9eH",
        "cloudsync.source": "v1:9706bba3bf8dee10bd5d8b107bfe846d,vm-20",
        "cloudsync.mark": "v1:9706bba3bf8dee10bd5d8b107bfe846d",
        "cloudsync.unfinished": "v1:9706bba3bf8dee10bd5d8b107bfe846d",
        "cloudsync.template": "v1:9706bba3bf8dee10bd5d8b107bfe846d,ubuntu",
        "cloudsync.disks": "2000",
    }
    assert oned.vms()[0]["USER_TEMPLATE"] == {
        "CLOUDSYNC_MARK": "v1:7f7d9bc9220f5da18ac01e1b55a7001b"
    }
