import asyncio

import aiohttp
import pytest
from pyVmomi import vim, vmodl


async def test_a_second_login_on_a_live_session_is_refused(client, simulator):
    with pytest.raises(vim.fault.InvalidLogin):
        await client.log_in()
    logged = simulator.requests[-1]
    assert (logged.operation, logged.target) == ("Login", "SessionManager")
    assert (logged.status, logged.error, logged.writes) == (500, "InvalidLogin", False)
    assert logged.arguments == {"userName": simulator.username, "locale": None}


async def test_only_an_idle_session_expires(client, simulator):
    for _ in range(2):
        await asyncio.sleep(1799)
        assert await client.find("/dc")
    await asyncio.sleep(1801)
    assert simulator.open_sessions == 0
    with pytest.raises(vim.fault.NotAuthenticated):
        await client.find("/dc")


async def test_a_read_without_a_session_succeeds_with_everything_missing(client, simulator):
    simulator.expire_sessions()
    (content,) = await client.collector.RetrieveContents([client.spec(client.template, "name")])
    assert not content.propSet
    assert [(m.path, type(m.fault)) for m in content.missingSet] == [
        ("name", vim.fault.NotAuthenticated)
    ]


async def test_a_collector_dies_with_its_session(client, simulator):
    collector = await client.collector.CreatePropertyCollector()
    asyncio.get_running_loop().call_later(5, simulator.expire_sessions)
    with pytest.raises(vmodl.fault.RequestCanceled):
        await collector.WaitForUpdatesEx("")
    await client.log_in()
    with pytest.raises(vmodl.fault.ManagedObjectNotFound):
        await collector.WaitForUpdatesEx("")


async def test_a_view_is_private_to_its_session(client, connect):
    view = await client.content.viewManager.CreateListView()
    async with connect() as stranger:
        with pytest.raises(vmodl.fault.ManagedObjectNotFound):
            await vim.view.ListView(view._moId, stranger).Destroy()


async def test_a_restart_loses_tasks_but_not_their_work(client, simulator):
    task = await client.clone("web")
    simulator.restart(downtime=60)
    with pytest.raises(aiohttp.ClientResponseError, match="503"):
        await client.log_in()
    await asyncio.sleep(60)
    await client.log_in()
    with pytest.raises(vmodl.fault.ManagedObjectNotFound):
        await task.info
    assert [vm.name for vm in simulator.vms()] == ["web"]


@pytest.mark.parametrize(
    "body",
    [
        "",
        "<html/>",
        "<Envelope><Body><NoSuchMethod/></Body></Envelope>",
        "<Envelope><Body><Login><_this type='SessionManager'>x</_this></Login></Body></Envelope>",
    ],
)
async def test_a_malformed_request_is_a_fault(client, simulator, body):
    async with client.http.post(simulator.url, data=body) as response:
        assert (response.status, simulator.requests[-1].error) == (500, "InvalidRequest")


async def test_a_method_that_is_not_modelled_says_so(client):
    with pytest.raises(vmodl.fault.MethodNotFound, match="does not model MountToolsInstaller"):
        await client.vm("web").MountToolsInstaller()


async def test_the_thumbprint_is_the_certificates(simulator):
    pin = aiohttp.Fingerprint(bytes.fromhex(simulator.thumbprint.replace(":", "")))
    url = f"{simulator.url}/vimServiceVersions.xml"
    async with aiohttp.ClientSession() as http, http.get(url, ssl=pin) as response:
        assert "urn:vim25" in await response.text()
