import pytest

from cloudsync import ConnectionFailed, Reason
from cloudsync.vsphere import VmGroup
from tests.test_connecting import proxy


async def test_an_untrusted_certificate_behind_a_proxy_is_no_outage(vcenter):
    async with proxy() as (url, _), vcenter.client(ca_file=None, proxy=url) as client:
        with pytest.raises(ConnectionFailed, match="through the proxy") as caught:
            await client.get(VmGroup(name="g"))
    assert (caught.value.reason, caught.value.retryable) == (Reason.UNTRUSTED, False)
