import ssl
import xmlrpc.client
from pathlib import Path

import aiohttp
import pytest

from cloudsync.testing.opennebula import OpenNebulaSimulator
from tests.testing.opennebula.rpc import SMALL, Refused


async def test_the_environment_is_enough_to_log_in_over_tls():
    async with OpenNebulaSimulator(tls=True) as simulator, aiohttp.ClientSession() as http:
        env = simulator.env()
        credential = Path(env["ONE_AUTH"]).read_text().strip()  # noqa: ASYNC240
        call = xmlrpc.client.dumps((credential,), "one.system.version")
        trust = ssl.create_default_context(cafile=env["ONE_CA_FILE"])
        async with http.post(env["ONE_XMLRPC"], data=call, ssl=trust) as response:
            assert response.headers["Connection"] == "close"
            assert xmlrpc.client.loads(await response.text())[0] == ([True, "7.4.0", 0],)


async def test_the_log_names_each_call_and_hides_the_credential(simulator, one):
    await one("vm.allocate", SMALL, True)
    await one("vm.action", "release", 0)
    await one("vmpool.info", -2, -1, -1, -1)
    with pytest.raises(Refused):
        await one("vm.info", 7)
    await one.post("system.multicall", [{"methodName": "one.vm.unlock", "params": ["a:b", 0]}])
    assert [
        (r.operation, r.target, r.arguments, r.writes, r.error) for r in simulator.requests
    ] == [
        ("one.vm.allocate", "", [SMALL, True], True, None),
        ("one.vm.action", "0", ["release", 0], True, None),
        ("one.vmpool.info", "", [-2, -1, -1, -1], False, None),
        ("one.vm.info", "7", [7], False, "NO_EXISTS"),
        ("system.multicall", "", [[{"methodName": "one.vm.unlock", "params": [0]}]], True, None),
    ]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -503),
        (b"\xff", -503),
        (b"<methodCall><params><param><value><int>x</int></value></param></params>", -503),
        (xmlrpc.client.dumps((), "one.vm.info"), -501),
        (xmlrpc.client.dumps(("a:b", True), "one.vm.info"), -501),
        (xmlrpc.client.dumps(([1],), "system.multicall"), -501),
    ],
)
async def test_a_malformed_call_is_a_fault(simulator, one, body, code):
    async with one.http.post(simulator.url, data=body) as response:
        with pytest.raises(xmlrpc.client.Fault) as fault:
            xmlrpc.client.loads(await response.text())
    assert (response.status, fault.value.faultCode) == (200, code)


async def test_only_rpc2_is_served(simulator, one):
    async with one.http.post(simulator.url.removesuffix("RPC2")) as response:
        assert response.status == 404


async def test_what_a_test_sees_is_a_copy(simulator, one):
    await one("vm.allocate", SMALL + "DISK=[IMAGE=ubuntu]", True)
    simulator.vms()[0]["TEMPLATE"]["DISK"][0].clear()
    assert simulator.vms()[0]["TEMPLATE"]["DISK"][0]["IMAGE_ID"] == "300"


@pytest.mark.parametrize(
    ("value", "expanded"),
    [
        ("no$ne", "no"),
        ("$NAME-$VMID.$zone", "web-0.eu"),
        ("$NIC[IP]", "10.0.0.10"),
        ('$NIC[IP, NETWORK=\\"public\\"]', "10.0.0.10"),
        ("\\$NAME", "\\$NAME"),
    ],
)
async def test_context_variables(simulator, one, value, expanded):
    template = f'NAME=web ZONE=eu NIC=[NETWORK=public] CONTEXT=[A="{value}"]'
    await one("vm.allocate", SMALL + template, True)
    assert simulator.vms()[0]["TEMPLATE"]["CONTEXT"]["A"] == expanded


@pytest.mark.parametrize("name", ["a:b", "a\tb", "é" * 65])
async def test_a_bad_name_is_refused(one, name):
    with pytest.raises(Refused, match=r"^8192 .*Invalid NAME"):
        await one("vm.allocate", f'{SMALL} NAME="{name}"', True)
