"""What a user gets from a wheel, an sdist and a git URL, outside the checkout and with no extras.

Each is installed on another Python and with other versions of the dependencies, as a cheap sample
of what `scripts/matrix` covers. Run these with `scripts/check installs`.
"""

import configparser
import email
import os
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from functools import cache
from pathlib import Path

import pytest

pytestmark = [pytest.mark.installs, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
STEM = f"cloudsync_sdk-{PROJECT['version']}"
UV = Path(sys.executable).with_name("uv")

INSTALLS = {
    "wheel": ("3.13", ["--resolution=highest"]),
    "sdist": ("3.11", ["--resolution=lowest-direct"]),
    "git": ("3.12", [f"--constraint={(ROOT / 'requirements.lock').as_uri()}"]),
}
USES_OF_EXTRAS = {
    "otel": "import cloudsync.integrations.otel",
    "postgresql": "import cloudsync; cloudsync.LockRegistry('postgresql://127.0.0.1/locks')",
    "temporal": "import cloudsync.integrations.temporal",
}


def run(*command, cwd, status=0):
    # A git hook's variables would point git at the real repository.
    env = {k: v for k, v in os.environ.items() if not k.startswith(("PYTHONPATH", "GIT_"))}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix() for path in paths if path.suffix != ".pyc"}


def python(version):
    """Where that version is missing, this one stands in, except in CI."""
    found = subprocess.run([ROOT / "scripts/find-python", version], capture_output=True, text=True)
    assert found.returncode == 0 or not os.environ.get("CI"), found.stderr
    return found.stdout.strip() or sys.executable


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("installs")


@pytest.fixture(scope="module")
def sources(folder):
    """The wheel is built from the sdist. The repository has the checkout's present files."""
    run(UV, "build", "--out-dir", folder, ROOT, cwd=folder)
    repository = folder / "repository"
    run("git", "init", repository, cwd=folder)
    git = ["git", f"--git-dir={repository / '.git'}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all", cwd=ROOT)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    run(*git, *author, "commit", "--no-verify", "--no-gpg-sign", "-m", "Everything", cwd=ROOT)
    return {
        "wheel": folder / f"{STEM}-py3-none-any.whl",
        "sdist": folder / f"{STEM}.tar.gz",
        "git": f"git+{repository.as_uri()}",
    }


@pytest.fixture(scope="module")
def installed(folder, sources):
    @cache
    def install(source):
        (version, options), venv = INSTALLS[source], folder / source
        run(UV, "venv", "--python", python(version), venv, cwd=folder)
        # To uv, only what is named here is direct, and so subject to `lowest-direct`.
        direct = PROJECT["dependencies"] if "--resolution=lowest-direct" in options else []
        run(UV, "pip", "install", "--python", venv, *options, sources[source], *direct, cwd=folder)
        return venv / "bin"

    yield install
    for source in INSTALLS:
        shutil.rmtree(folder / source, ignore_errors=True)


def test_the_wheel_holds_the_package_and_nothing_else(sources):
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        names = {name for name in wheel.namelist() if not name.startswith(f"{STEM}.dist-info/")}
    assert names == {f"cloudsync/{name}" for name in files_in(ROOT / "cloudsync")}
    assert {name for name in names if not name.endswith(".py")} == {"cloudsync/py.typed"}


def test_the_wheels_metadata(sources):
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        metadata = email.message_from_string(wheel.read(f"{STEM}.dist-info/METADATA").decode())
        entry_points = configparser.ConfigParser()
        entry_points.read_string(wheel.read(f"{STEM}.dist-info/entry_points.txt").decode())
    assert (metadata["Name"], metadata["Requires-Python"]) == ("cloudsync-sdk", ">=3.11")
    assert metadata["Description-Content-Type"] == "text/markdown"
    assert metadata.get_payload().startswith("# cloudsync\n")
    assert set(metadata.get_all("Provides-Extra")) == {*USES_OF_EXTRAS, "dev"}
    # A reference to ourselves would send an installer to the index for a name that is not ours.
    assert [each for each in metadata.get_all("Requires-Dist") if "cloudsync" in each] == []
    assert dict(entry_points["console_scripts"]) == {"cloudsync": "cloudsync.cli:main"}
    assert dict(entry_points["pytest11"]) == {"cloudsync": "cloudsync.testing.pytest_plugin"}


def test_the_sdist_can_be_tested_and_holds_nothing_built(sources):
    with tarfile.open(sources["sdist"]) as sdist:
        modes = {member.name.removeprefix(f"{STEM}/"): member.mode for member in sdist}
    for part in ("cloudsync", "tests", "docs", "examples", "scripts"):
        assert {f"{part}/{name}" for name in files_in(ROOT / part)} <= modes.keys()
    assert {"PKG-INFO", "README.md", "conftest.py", "requirements.lock"} <= modes.keys()
    assert modes["scripts/test"] & 0o100
    assert [name for name in modes if name.startswith(".") or "__pycache__" in name] == [
        ".gitignore"
    ]


@pytest.mark.parametrize("source", INSTALLS)
def test_the_demo_runs(source, installed, tmp_path):
    programs = installed(source)
    where = run(programs / "python", "-c", "import cloudsync; print(cloudsync)", cwd=tmp_path)
    assert str(programs.parent) in where.stdout
    version = run(programs / "cloudsync", "--version", cwd=tmp_path)
    assert version.stdout.strip() == PROJECT["version"]
    demo = run(programs / "cloudsync", "demo", cwd=tmp_path)
    assert all(cloud in demo.stdout for cloud in ("Azure", "vSphere", "OpenNebula"))
    assert demo.stderr == ""
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("extra", USES_OF_EXTRAS)
def test_a_missing_extra_names_its_install_command(extra, installed, tmp_path):
    done = run(installed("wheel") / "python", "-c", USES_OF_EXTRAS[extra], cwd=tmp_path, status=1)
    assert done.stderr.rstrip().endswith(f"checkout, run: pip install '.[{extra}]'")
