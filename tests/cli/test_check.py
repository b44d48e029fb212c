import socket

import pytest

from cloudsync.cli import check
from cloudsync.testing import Fault
from tests.support import use_env


@pytest.fixture(autouse=True)
def no_login_at_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("FORCE_COLOR", raising=False)


@pytest.fixture
def clouds(arm, vcenter, oned, monkeypatch):
    use_env(monkeypatch, arm.env() | vcenter.env() | oned.env())
    return arm, vcenter, oned


@pytest.fixture
def run(capsys):
    async def outcome(*only):
        return await check.run(only, 30), capsys.readouterr().out.splitlines()

    return outcome


def verdicts(lines):
    return [line[12:20].strip() for line in lines]


async def test_all_is_well_and_nothing_was_written(clouds, run, monkeypatch, tmp_path):
    monkeypatch.setenv("CLOUDSYNC_LOCKS", tmp_path.as_uri())
    well, lines = await run()
    assert (well, verdicts(lines)) == (True, ["ok"] * 4)
    assert [(bool(cloud.requests), cloud.writes) for cloud in clouds] == [(True, [])] * 3
    assert clouds[1].open_sessions == 0


async def test_with_nothing_set_up_it_fails_and_says_where_to_start(run):
    well, lines = await run()
    assert (well, verdicts(lines[:4])) == (False, ["not set"] * 3 + ["ok"])
    assert "cloudsync simulate" in lines[4]


async def test_a_cloud_that_is_not_used_is_no_failure_unless_it_is_named(oned, run, monkeypatch):
    use_env(monkeypatch, oned.env())
    assert (await run())[0]
    assert await run("vsphere") == (
        False,
        ["vSphere     FAILED  set VSPHERE_SERVER or GOVC_URL in the environment"],
    )


@pytest.mark.parametrize(
    ("name", "value", "broken", "fix"),
    [
        ("AZURE_CLIENT_SECRET", "hunter2-hunter2", 0, "check AZURE_TENANT_ID, AZURE_CLIENT_ID and"),
        (
            "AZURE_SUBSCRIPTION_ID",
            "0" * 8 + "-0000" * 4 + "0" * 8,
            0,
            "check AZURE_SUBSCRIPTION_ID",
        ),
        ("AZURE_CA_FILE", "", 0, "set AZURE_CA_FILE"),
        ("VSPHERE_PASSWORD", "hunter2-hunter2", 1, "check VSPHERE_USER and VSPHERE_PASSWORD"),
        ("GOVC_TLS_CA_CERTS", "", 1, "set VSPHERE_CA_FILE"),
        ("VSPHERE_DATACENTER", "nowhere", 1, "check VSPHERE_DATACENTER"),
        ("ONE_XMLRPC", "http://{closed}/RPC2", 2, "check ONE_XMLRPC"),
        ("ONE_AUTH", "{wrong}", 2, "check user:password in the file that ONE_AUTH names"),
        ("CLOUDSYNC_LOCKS", "redis://me:hunter2-hunter2@{closed}", 3, "correct CLOUDSYNC_LOCKS"),
    ],
)
async def test_one_mistake_gets_its_fix_and_hides_nothing_else(
    clouds, run, monkeypatch, tmp_path, name, value, broken, fix
):
    (wrong := tmp_path / "auth").write_text("oneadmin:hunter2-hunter2\n")
    monkeypatch.setenv("CLOUDSYNC_LOCKS", tmp_path.as_uri())
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            name, value.format(wrong=wrong, closed=f"127.0.0.1:{ours.getsockname()[1]}")
        )
        well, lines = await run()
    assert not well
    assert verdicts(lines) == ["ok"] * broken + ["FAILED", "to fix"] + ["ok"] * (3 - broken)
    assert lines[broken + 1][20:].startswith(fix)
    assert "hunter2" not in "".join(lines)


async def test_a_server_that_hangs_does_not_hang_the_check(clouds, run):
    clouds[2].inject(Fault.hang(), times=None)
    well, lines = await run("opennebula")
    assert (well, verdicts(lines)) == (False, ["FAILED", "to fix"])
