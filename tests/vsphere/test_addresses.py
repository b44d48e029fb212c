import pytest
from pyVmomi import vim

from cloudsync.vsphere.kinds.vm.addresses import usable_addresses

CARDS = [
    vim.vm.device.VirtualVmxnet3(key=4000 + n, macAddress=f"00:50:56:aa:00:0{n}") for n in (0, 1)
]


def nic(*addresses, device=4000, mac=None, connected=True, state="preferred"):
    entries = [
        vim.net.IpConfigInfo.IpAddress(ipAddress=ip, prefixLength=int(prefix), state=state)
        for ip, prefix in (address.split("/") for address in addresses)
    ]
    config = vim.net.IpConfigInfo(ipAddress=entries)
    return vim.vm.GuestInfo.NicInfo(
        deviceConfigId=device, macAddress=mac, connected=connected, ipConfig=config
    )


def route(gateway, *, network="0.0.0.0", prefix=0, device="0"):
    via = vim.net.IpRouteConfigInfo.Gateway(ipAddress=gateway, device=device)
    return vim.net.IpRouteConfigInfo.IpRoute(network=network, prefixLength=prefix, gateway=via)


V4, V6 = nic("10.0.0.5/24"), nic("fe80::5/64", "2001:db8::5/64")


@pytest.mark.parametrize(
    ("nics", "routes", "expected"),
    [
        ([V4], [], {"10.0.0.5": False}),
        ([V4], [route("10.0.0.1")], {"10.0.0.5": True}),
        ([V4], [route("10.9.9.1")], {"10.0.0.5": False}),
        ([V4], [route("10.9.9.1"), route("10.0.0.1")], {"10.0.0.5": True}),
        ([V4], [route("10.0.0.1", prefix=1)], {"10.0.0.5": False}),
        ([V4], [route(None)], {"10.0.0.5": True}),
        ([V4], [route("fe80::1", network="::")], {"10.0.0.5": False}),
        ([V6], [route("fe80::1", network="::")], {"2001:db8::5": True}),
        ([V6], [route("fe80::1", network="::", device="1")], {"2001:db8::5": False}),
        (
            [V4, nic("10.1.0.5/24", device=4001)],
            [route("10.1.0.1")],
            {"10.1.0.5": True, "10.0.0.5": False},
        ),
        ([nic("2001:db8::5/64", "10.0.0.5/24")], [], {"10.0.0.5": False, "2001:db8::5": False}),
        ([nic("172.17.0.1/16", device=-1, mac="02:42:00:00:00:01")], [route(None)], {}),
        ([nic("10.0.0.5/24", device=-1, mac="00:50:56:AA:00:01")], [], {"10.0.0.5": False}),
        ([nic("10.0.0.5/24", connected=False)], [], {}),
        ([nic("10.0.0.5/24", state="tentative"), nic("10.0.0.6/24", state="duplicate")], [], {}),
        ([nic("127.0.0.1/8", "0.0.0.0/0", "169.254.1.1/16", "224.0.0.1/4", "junk/8")], [], {}),
    ],
)
def test_usable_and_routable(nics, routes, expected):
    stack = vim.vm.GuestInfo.StackInfo(ipRouteConfig=vim.net.IpRouteConfigInfo(ipRoute=routes))
    found = usable_addresses(nics, [stack], CARDS)
    assert [(address.text, address.routable) for address in found] == list(expected.items())


def test_an_address_that_is_reported_twice_is_listed_once_in_a_stable_order():
    twice = ["10.20.64.10/24", "10.20.64.2/24", "10.20.64.2/24"]
    nics = [nic("10.20.64.2/24", device=4001), nic(*twice), nic("10.20.64.7/24")]
    found = [address.text for address in usable_addresses(nics, [], CARDS)]
    assert found == ["10.20.64.10", "10.20.64.2", "10.20.64.7"]
