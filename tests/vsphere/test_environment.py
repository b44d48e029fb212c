import pytest

from cloudsync import ConnectionFailed, InvalidSetting
from cloudsync.vsphere import VmGroup, VSphere
from tests.support import use_env


async def connects(monkeypatch, variables):
    use_env(monkeypatch, variables)
    async with VSphere.from_env() as vsphere:
        return await vsphere.get(VmGroup(name="zone-a")) is not None


async def test_govcs_variables(vcenter, monkeypatch):
    login = {"GOVC_USERNAME": vcenter.username, "GOVC_PASSWORD": vcenter.password + "\r"}
    place = {"GOVC_URL": vcenter.url, "GOVC_INSECURE": "1", "GOVC_DATACENTER": "dc"}
    assert await connects(monkeypatch, login | place)


async def test_a_login_inside_govcs_url_and_a_known_hosts_file(vcenter, monkeypatch, tmp_path):
    host = vcenter.env()["VSPHERE_SERVER"]
    (tmp_path / "known").write_text(f"other AA:BB\n{host} {vcenter.thumbprint}\n")
    url = f"{vcenter.username}:{vcenter.password}@{host}"
    variables = {"GOVC_URL": url, "GOVC_TLS_KNOWN_HOSTS": "~/known", "HOME": tmp_path}
    assert await connects(monkeypatch, variables)
    assert vcenter.password not in repr(VSphere.from_env())


async def test_govcs_insecure_flag_does_not_reach_another_server(vcenter, monkeypatch):
    variables = vcenter.env() | {"GOVC_TLS_CA_CERTS": "", "GOVC_INSECURE": "true"}
    with pytest.raises(ConnectionFailed, match="not trusted"):
        await connects(monkeypatch, variables)
    assert await connects(monkeypatch, {"VSPHERE_ALLOW_UNVERIFIED_SSL": "True"})


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"VSPHERE_SERVER": ""}, "set VSPHERE_SERVER or GOVC_URL"),
        ({"VSPHERE_PASSWORD": "", "GOVC_PASSWORD": "the lab's"}, "set VSPHERE_PASSWORD in"),
        ({"VSPHERE_ALLOW_UNVERIFIED_SSL": "maybe"}, "must be true or false"),
        ({"VSPHERE_THUMBPRINT": "AB:" * 19 + "AB"}, "length of SHA-1"),
    ],
)
async def test_a_bad_environment(vcenter, monkeypatch, variables, message):
    use_env(monkeypatch, vcenter.env() | variables)
    with pytest.raises(InvalidSetting, match=message):
        VSphere.from_env()
