"""Processes that add rules to one security group, on the simulator and on a real oned."""

import re
import xmlrpc.client

import aiohttp
import pytest
from lxml import etree

from cloudsync.opennebula import SecurityGroup
from tests.locks.support import environment, slow_next_write, started_in_four_ways, write_together
from tests.support import sent

pytestmark = [pytest.mark.real_time, pytest.mark.timeout(600)]


@pytest.fixture
def lost_ports(zone, nebula, tmp_path):
    """Has each process add 30 ports, and returns those that oned lost, even for a moment."""
    url = zone.server.url

    async def missing(settings, hosts, user=("AUTH", "oneadmin")):
        login, name = ":".join(zone.login(*user)), zone.name("shared")
        (auth := tmp_path / "one_auth").write_text(login)
        async with zone.client(*user) as client:
            group = await client.ensure(SecurityGroup(name=name))
        jobs = [
            (
                environment(each, {"ONE_AUTH": auth, "ONE_XMLRPC": url.replace("127.0.0.1", host)}),
                [str(1000 + 30 * n + port) for port in range(30)],
            )
            for n, (each, host) in enumerate(zip(settings, hosts, strict=True))
        ]
        slow_next_write(zone.server)
        await write_together("opennebula", name, jobs)
        request = xmlrpc.client.dumps((login, int(group.id)), "one.secgroup.info")
        async with aiohttp.ClientSession() as http, http.post(url, data=request) as reply:
            (((_, document, *_),), _) = xmlrpc.client.loads(await reply.read())
        found = etree.fromstring(document).xpath("TEMPLATE/RULE/RANGE/text()")
        # A writer that sees its rule vanish sends it again, which would hide the loss.
        lost, before = {port for _, ports in jobs for port in ports} - set(found), set()
        for update in sent(zone.server, "one.secgroup.update"):
            after = set(re.findall(r"RANGE\W+(\d+)", update.arguments[1]))
            lost, before = lost | (before - after), after
        assert before == set(found)
        return lost

    return missing


async def test_four_processes_with_no_settings_lose_no_rule(lost_ports, tmp_path):
    assert await lost_ports(started_in_four_ways(tmp_path), ["127.0.0.1"] * 4) == set()


async def test_a_tenants_processes_lose_no_rule_whatever_they_call_the_zone(lost_ports, tmp_path):
    store = {"CLOUDSYNC_LOCKS": tmp_path.as_uri()}
    hosts = ["localhost", "127.0.0.1"]
    assert await lost_ports([store] * 2, hosts, ("TENANT_AUTH", "alice")) == set()
