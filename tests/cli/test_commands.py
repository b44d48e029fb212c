"""The commands, run as a user runs them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from cloudsync import cli

CLOUDSYNC = sys.executable, "-m", "cloudsync"


@pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")
def test_the_printed_environment_points_a_shell_at_the_simulators(tmp_path, main, capsys):
    (odd := tmp_path / "it's a $folder").mkdir()
    env = os.environ | {"HOME": str(tmp_path), "TMPDIR": str(odd), "VSPHERE_THUMBPRINT": "0" * 64}
    del env["CLOUDSYNC_LOCKS"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "env": env}
    with subprocess.Popen([*CLOUDSYNC, "simulate"], **pipes) as server:
        try:
            script = ""
            while (line := server.stdout.readline()).startswith(("export ", "unset ")):
                script += line
            assert "simulated on 127.0.0.1" in line
            # `check` runs here, where the vendors' SDKs are loaded already.
            dump = sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"
            shell = subprocess.run(["sh", "-c", f'{script}"$@"', "sh", *dump], check=True, **pipes)
            variables = json.loads(shell.stdout)
            assert "AZURE_CLIENT_SECRET" in variables, "or a default credential would be sought"
            with patch.dict(os.environ, variables, clear=True):
                status = main("check", "--timeout", "2m")
        finally:
            server.send_signal(signal.SIGTERM)
    findings = capsys.readouterr().out
    assert (status, findings.count(" ok ")) == (0, 4), findings
    assert "in the file store" in findings
    assert (server.returncode, list(Path(odd).iterdir())) == (0, [])


@pytest.fixture
def main(monkeypatch):
    def status(*arguments):
        monkeypatch.setattr(sys, "argv", ["cloudsync", *arguments])
        with pytest.raises(SystemExit) as caught:
            cli.main()
        return caught.value.code

    return status


@pytest.mark.filterwarnings("ignore:Cyclopts application invoked without tokens")
class TestArguments:
    def test_a_command_runs_in_that_environment_and_sets_the_status(self, main, monkeypatch, capfd):
        monkeypatch.setenv("GOVC_URL", "the real one")
        monkeypatch.setenv("HTTPS_PROXY", "never used")
        monkeypatch.setenv("NO_PROXY", "example")
        script = 'echo "$ONE_XMLRPC ${GOVC_URL-unset} $no_proxy"; exit 3'
        assert main("simulate", "--", "sh", "-c", script) == 3
        url, *rest = capfd.readouterr().out.split()
        assert url.startswith("http://127.0.0.1:")
        assert rest == ["unset", "example,127.0.0.1"]

    def test_a_command_that_is_missing_is_one_line(self, main, capsys):
        assert main("simulate", "--", "/no/such/program") == 127
        assert capsys.readouterr().err == "cannot run /no/such/program: No such file or directory\n"

    @pytest.mark.parametrize(
        "line",
        ["check --timeout=soon", "check --timeout=0", "simulate --time-scale=-1"],
    )
    def test_a_bad_option_is_named(self, main, line):
        assert main(*line.split()).startswith(line.split()[1].partition("=")[0] + " must be")
