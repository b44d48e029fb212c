"""What every client does about trust, proxies, wrong addresses and wrong passwords."""

import asyncio
import base64
import logging
import socket
import traceback
from contextlib import asynccontextmanager
from dataclasses import dataclass
from urllib.parse import urlsplit

import pytest
import trustme
from yarl import URL

from cloudsync import AuthenticationFailed, ConnectionFailed, InvalidSetting
from cloudsync.azure import Azure, ResourceGroup
from cloudsync.http.endpoint import proxy_for
from cloudsync.opennebula import Image, OpenNebula
from cloudsync.testing import AzureSimulator, Fault, OpenNebulaSimulator, VSphereSimulator
from cloudsync.vsphere import VmGroup, VSphere
from tests.support import now, use_env


@dataclass
class Cloud:
    server: object
    kind: type
    spec: object
    url_option: str

    async def ensure(self, client):
        async with client:
            return await client.ensure(self.spec)

    def at(self, url, **options):
        return self.server.client(**{self.url_option: url}, **options)


@pytest.fixture(params=["azure", "vsphere", "opennebula"])
async def cloud(request):
    cloud = {
        "azure": lambda: Cloud(
            AzureSimulator(), Azure, ResourceGroup(name="g", location="westus"), "endpoint"
        ),
        "vsphere": lambda: Cloud(VSphereSimulator(), VSphere, VmGroup(name="g"), "url"),
        "opennebula": lambda: Cloud(
            OpenNebulaSimulator(tls=True), OpenNebula, Image(name="g", clone_from=300), "url"
        ),
    }[request.param]()
    async with cloud.server:
        yield cloud


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:  # Bound but not listening, so nobody else can have it.
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@asynccontextmanager
async def proxy(refusal=None, *, unless=None):
    """An HTTP proxy that tunnels to loopback. Gives its URL and the requests that it saw."""
    seen, handlers = [], set()

    async def pump(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        except ConnectionError:
            pass
        finally:
            writer.close()

    async def handle(reader, writer):
        handlers.add(asyncio.current_task())
        seen.append((await reader.readuntil(b"\r\n\r\n")).decode())
        method, target = seen[-1].split()[:2]
        far = URL(f"//{target}" if method == "CONNECT" else target)
        if refusal and not (unless and unless in seen[-1]):
            writer.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % refusal)
            writer.close()
            return
        assert far.host == "127.0.0.1"
        head = seen[-1].encode()
        far_reader, far_writer = await asyncio.open_connection(far.host, far.port)
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", seen
        await asyncio.gather(*handlers)


def everything_shown(error, caplog):
    chain, shown = [error], [caplog.text, *traceback.format_exception(error)]
    for each in chain:
        shown += [repr(each), repr(vars(each))]
        chain += filter(None, {each.__cause__, each.__context__})
    return "\n".join(shown)


async def test_from_env(cloud, monkeypatch):
    use_env(monkeypatch, cloud.server.env())
    assert (await cloud.ensure(cloud.kind.from_env())).created


async def test_every_variable_may_come_from_a_file_that_windows_saved(cloud, monkeypatch):
    use_env(monkeypatch, {name: f"\ufeff{value}\r\n" for name, value in cloud.server.env().items()})
    assert (await cloud.ensure(cloud.kind.from_env())).created


async def test_a_bundle_of_ca_files_that_windows_saved(cloud, monkeypatch, tmp_path):
    pems = trustme.CA().cert_pem.bytes().decode(), cloud.server.ca_file.read_text()
    text = "".join(f"\ufeff{pem}" for pem in pems) + "\n\n"
    (path := tmp_path / "bundle.crt").write_text(text, "utf-8", newline="\r\n")
    use_env(monkeypatch, cloud.server.env())
    assert (await cloud.ensure(cloud.kind.from_env(ca_file=path))).created


async def test_an_untrusted_certificate_fails_at_once(cloud):
    with pytest.raises(ConnectionFailed, match=r"certificate .* is not trusted.*ca_file="):
        await cloud.ensure(cloud.server.client(ca_file=None))
    assert (now(), cloud.server.requests) == (0, [])


async def test_verification_can_be_turned_off_by_name(cloud):
    assert (await cloud.ensure(cloud.server.client(verify_tls=False))).created


async def test_the_ca_file_may_start_at_home(cloud, monkeypatch):
    monkeypatch.setenv("HOME", str(cloud.server.ca_file.parent))
    assert (await cloud.ensure(cloud.server.client(ca_file="~/ca.pem"))).created


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ca_file": "/no/such.pem"}, "CA file /no/such.pem: No such file"),
        ({"ca_file": __file__}, "holds no PEM certificate"),
        ({"verify_tls": "false"}, "True or False"),
        ({"verify_tls": False, "ca_file": __file__}, "only one of"),
        ({"proxy": "socks5://127.0.0.1:1"}, r"proxy is not a host name or an http\(s\) URL"),
        *(
            ({"proxy": f"me:{each}@127.0.0.1:1"}, "Percent-encode")
            for each in ("a@b/c", "1#a", "1?a")
        ),
    ],
)
async def test_bad_options_fail_before_the_client_opens(cloud, options, message):
    with pytest.raises(InvalidSetting, match=message):
        cloud.server.client(**options)


@pytest.mark.parametrize("url", ["", "https://", "a b", "https://h:99999", "https://me:hunter2@h"])
async def test_a_bad_address_is_refused_without_being_quoted(cloud, url):
    with pytest.raises(InvalidSetting) as caught:
        cloud.at(url)
    assert "hunter2" not in str(caught.value)


async def test_an_unreachable_endpoint_fails_every_queued_call_within_seconds(cloud, closed_port):
    async with cloud.at(f"https://127.0.0.1:{closed_port}") as client:
        errors = await asyncio.gather(
            *(client.ensure(cloud.spec) for _ in range(20)), return_exceptions=True
        )
    assert {type(error) for error in errors} == {ConnectionFailed}
    assert f"127.0.0.1:{closed_port}: could not connect" in str(errors[-1])
    assert now() <= 15


@pytest.mark.parametrize(
    "fault",
    [Fault.hang(), Fault.drop_before(), Fault.reply(200, "<html>Hello</html>"), Fault.reply(404)],
    ids=["hangs", "drops", "a web page", "404"],
)
async def test_a_server_that_never_answers_properly_fails_within_seconds(cloud, fault):
    cloud.server.inject(fault, times=None)
    with pytest.raises(ConnectionFailed):
        await cloud.ensure(cloud.server.client())
    assert now() <= 15


async def test_a_server_that_has_answered_may_be_away_for_long(cloud):
    async with cloud.server.client() as client:
        await client.get(cloud.spec)
        cloud.server.inject(Fault.drop_before(), when=lambda request: request.at < 900, times=None)
        assert (await client.ensure(cloud.spec)).created


async def test_a_wrong_password_is_tried_once_and_never_shown(cloud, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    secret = "-".join(["wrong", "horse", "battery"])
    use_env(monkeypatch, cloud.server.env() | {"AZURE_CLIENT_SECRET": secret})
    login = {} if cloud.kind is Azure else {"password": secret}
    async with cloud.kind.from_env(**login) as client:
        errors = await asyncio.gather(
            *(client.ensure(cloud.spec) for _ in range(20)), return_exceptions=True
        )
    assert {type(error) for error in errors} == {AuthenticationFailed}
    assert now() <= 15
    assert sum(request.error is not None for request in cloud.server.requests) == 1
    assert cloud.server.writes == []
    assert secret not in everything_shown(errors[0], caplog) + repr(client)


async def test_all_traffic_goes_through_the_proxy(cloud, monkeypatch):
    use_env(monkeypatch, cloud.server.env() | {"NO_PROXY": "*"})
    async with proxy() as (url, seen):
        client = cloud.kind.from_env(proxy=url.replace("//", "//me:p%40ss@"))
        assert (await cloud.ensure(client)).created
    assert len(seen) >= (2 if cloud.kind is Azure else 1)  # Azure's token has its own connection.
    for head in seen:
        assert head.startswith(f"CONNECT {urlsplit(cloud.server.url).netloc} ")
        assert "Proxy-Authorization: Basic bWU6cEBzcw==" in head


@pytest.mark.parametrize("by", ["HTTPS_PROXY", "https_proxy"])
def test_the_environment_names_the_proxy_for_other_machines(monkeypatch, by):
    use_env(monkeypatch, {by: "me:p%40ss@proxy:3128"})
    assert proxy_for(URL("https://vcenter"), None) == URL("http://me:p%40ss@proxy:3128/")
    assert proxy_for(URL("http://oned"), None) is None


def test_a_proxys_login_that_is_not_utf_8_is_refused(monkeypatch):
    use_env(monkeypatch, {"HTTPS_PROXY": "me:caf\udce9@proxy:3128"})
    with pytest.raises(InvalidSetting, match="HTTPS_PROXY is not UTF-8 text"):
        proxy_for(URL("https://vcenter"), None)


@pytest.mark.parametrize("tls", [True, False])
@pytest.mark.parametrize("password", ["é", "€"])
async def test_a_proxys_password_can_have_an_accent(tls, password):
    login = base64.b64encode(f"me:{password}".encode()).decode()
    async with (
        OpenNebulaSimulator(tls=tls) as oned,
        proxy(407, unless=f"Proxy-Authorization: Basic {login}\r\n") as (url, _),
    ):
        async with oned.client(proxy=url.replace("//", f"//me:{password}@")) as nebula:
            assert await nebula.get(Image(name="ubuntu"))
        async with oned.client(proxy=url.replace("//", f"//me:{password}x@")) as nebula:
            with pytest.raises(AuthenticationFailed, match="the proxy refused"):
                await nebula.get(Image(name="ubuntu"))


async def test_loopback_goes_around_the_environments_proxy(cloud, monkeypatch):
    async with proxy() as (url, seen):
        use_env(monkeypatch, cloud.server.env() | {"HTTPS_PROXY": url})
        assert (await cloud.ensure(cloud.kind.from_env())).created
    assert seen == []


async def test_the_password_for_a_local_oned_never_reaches_the_environments_proxy(monkeypatch):
    async with OpenNebulaSimulator() as oned, proxy() as (url, seen):
        use_env(monkeypatch, oned.env() | {"http_proxy": url})
        async with OpenNebula.from_env() as nebula:
            assert await nebula.get(Image(name="ubuntu"))
    assert (oned.url[:5], seen) == ("http:", [])


@pytest.mark.parametrize(
    ("status", "error"), [(407, AuthenticationFailed), (502, ConnectionFailed)]
)
async def test_a_proxys_refusal_is_named_and_its_password_is_not(
    cloud, status, error, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    use_env(monkeypatch, cloud.server.env())
    secret = "hunter" + "2"
    async with proxy(status) as (url, _):
        with pytest.raises(error, match="proxy") as caught:
            await cloud.ensure(cloud.kind.from_env(proxy=url.replace("//", f"//me:{secret}@")))
    assert now() <= 15
    assert secret not in everything_shown(caught.value, caplog)


@pytest.mark.parametrize("through_a_proxy", [False, True])
async def test_a_thumbprint_is_checked_on_every_connection(vcenter, through_a_proxy):
    async with proxy() as (url, _):
        via = url if through_a_proxy else ""
        async with vcenter.client(thumbprint=vcenter.thumbprint.lower(), proxy=via) as vsphere:
            assert await vsphere.get(VmGroup(name="zone-a"))
        vcenter.requests.clear()
        async with vcenter.client(thumbprint="00" * 32, proxy=via) as vsphere:
            for _ in range(2):
                with pytest.raises(ConnectionFailed, match=f"thumbprint is {vcenter.thumbprint}"):
                    await vsphere.get(VmGroup(name="zone-a"))
    assert vcenter.requests == []


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("example.com", "vc.example.com", True),
        (".Example.com", "vc.example.com", True),
        ("*.example.com", "vc.example.com", True),
        ("example.com", "badexample.com", False),
        ("vc:443", "vc", True),
        ("vc:8443", "vc", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("10.0.0.0/8", "11.1.2.3", False),
        ("[::1]", "[::1]", True),
        ("a.com b.com", "b.com", True),
        ("*", "anything", True),
        (",", "anything", False),
        *(("", host, True) for host in ("localhost", "LocalHost.", "one.localhost", "127.0.1.1")),
        *(("", host, True) for host in ("[::1]", "[::ffff:127.0.0.1]", "0.0.0.0")),
        *(("", host, False) for host in ("localhost.example.com", "notlocalhost", "128.0.0.1")),
    ],
)
def test_no_proxy_patterns(monkeypatch, no_proxy, host, direct):
    use_env(monkeypatch, {"HTTPS_PROXY": "proxy:3128", "NO_PROXY": no_proxy})
    assert proxy_for(URL(f"https://{host}"), None) == (
        None if direct else URL("http://proxy:3128/")
    )
