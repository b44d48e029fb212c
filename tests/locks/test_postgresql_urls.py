"""What is refused before any server is asked."""

import subprocess
import sys
import traceback

import pytest

from cloudsync import InvalidSetting, LockRegistry


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        *((f"me:hunter{c}2@127.0.0.1/db", "Percent-encode") for c in "@/?#["),
        ("me:1?hunter=2@127.0.0.1", "Percent-encode"),
        ("me@127.0.0.1/db&password=hunter2", "is not postgresql://"),
        ("me@127.0.0.1/db?connect_timeout=5;password=hunter2", "is not postgresql://"),
        ("me:hunter2", "is not postgresql://"),
        ("me:hunter2@127.0.0.1/db?lease=soon", "lease must be seconds"),
        ("me:hunter2@127.0.0.1/db?lease=0", "between 1 s and 24 h"),
        ("me:hunter2@127.0.0.1/db?pooler=transaction", "only in session mode"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(rest, message):
    with pytest.raises(InvalidSetting, match=message) as caught:
        LockRegistry(f"postgresql://{rest}")
    assert "hunter" not in "".join(traceback.format_exception(caught.value))


def test_without_the_extra_its_install_command_is_named_and_nothing_needs_unix():
    script = """
import sys
sys.modules.update(dict.fromkeys(["asyncpg", "fcntl", "pwd", "resource"]))
import cloudsync, cloudsync.cli.locks
cloudsync.LockRegistry("postgres://127.0.0.1/db")
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stderr.endswith("In cloudsync's checkout, run: pip install '.[postgresql]'\n")
