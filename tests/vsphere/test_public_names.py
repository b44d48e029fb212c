from tests.support import assert_exports


def test_exports():
    assert_exports(
        "cloudsync.vsphere",
        """
        VSphere VirtualMachine+ Disk+ Nic+ AddressFilter FailureDomain Snapshot+
        CloudInit IpSettings LinuxCustomization WindowsCustomization
        Folder+ ResourcePool+ DistributedPortGroup+ Tag+ TagCategory+
        VmGroup+ HostGroup+ VmHostRule+ AntiAffinityRule+ ClusterModule+
        """,
    )
