from tests.support import assert_exports


def test_exports():
    assert_exports(
        "cloudsync.opennebula",
        """
        OpenNebula Expand VirtualMachine+ Disk Nic AttachedDisk AttachedNic Snapshot+ Template+
        Image+ VirtualNetwork+ AddressRange SecurityGroup+ SecurityRule VmGroup+ Role
        """,
    )
