import inspect

import pytest

from cloudsync import InvalidSetting
from cloudsync.opennebula import Image, OpenNebula
from cloudsync.opennebula.client import _Options
from tests.support import use_env


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / ".one").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


async def connects():
    async with OpenNebula.from_env() as nebula:
        return await nebula.get(Image(name="ubuntu")) is not None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
async def test_the_files_at_home_as_people_save_them(oned, home, encoding):
    oned.password = "pä:ss <&> #1"
    (home / ".one/one_auth").write_bytes(
        f"\r\n# mine\r\noneadmin:{oned.password}\r\n".encode(encoding)
    )
    (home / ".one/one_endpoint").write_bytes(f"{oned.url}\r\n".encode(encoding))
    assert await connects()


async def test_one_auth_may_start_at_home_and_the_url_may_be_bare(oned, home, monkeypatch):
    (home / "auth").write_text(f"alice:{oned.password}")
    use_env(monkeypatch, {"ONE_AUTH": "~/auth", "ONE_XMLRPC": oned.url.split("/")[2]})
    async with OpenNebula.from_env() as nebula:
        assert (await nebula.ensure(Image(name="mine", clone_from=300))).raw.UNAME == "alice"


def test_a_bare_host_gets_oneds_port():
    assert "'http://front:2633/RPC2'" in repr(OpenNebula(url="front", username="u", password="p"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the credentials file .*one_auth: No such file"),
        (b"", "one line: user:password"),
        (b"hunter2", "one line: user:password"),
        (b"a:hunter2\nb:hunter2", "one line: user:password"),
        (b"a:hunter2\xe9", "not UTF-8"),
        ("a:hunter2".encode("utf-16"), "not UTF-8 text: save it as UTF-8"),
    ],
)
def test_a_bad_credentials_file_is_named_and_not_quoted(home, content, message):
    if content is not None:
        (home / ".one/one_auth").write_bytes(content)
    with pytest.raises(InvalidSetting, match=message) as caught:
        OpenNebula.from_env()
    assert "hunter2" not in str(caught.value)


def test_a_login_in_place_of_a_path_is_not_quoted(monkeypatch):
    monkeypatch.setenv("ONE_AUTH", "oneadmin:hun/ter2")
    with pytest.raises(InvalidSetting, match="must name a file") as caught:
        OpenNebula.from_env()
    assert "ter2" not in str(caught.value)


def test_from_env_declares_the_constructors_options():
    assert list(_Options.__annotations__) == list(inspect.signature(OpenNebula).parameters)


def test_a_url_that_is_not_text():
    with pytest.raises(InvalidSetting, match="url"):
        OpenNebula.from_env(url=123, username="user", password="password")
