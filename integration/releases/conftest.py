import subprocess
import sys
from pathlib import Path

import pytest

from integration.conftest import missing
from integration.postgresql.conftest import no_other_database, postgres

__all__ = ["no_other_database", "postgres"]

FIRST_RELEASE = "c048da4"


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The settings with which a Python process runs the first release in place of this one."""
    folder = tmp_path_factory.mktemp("first-release")
    archive = folder / "src.tar"
    try:
        command = ["git", "archive", f"--output={archive}", FIRST_RELEASE, "src"]
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        missing(f"this is no git clone with the commit {FIRST_RELEASE}")
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    settings = {"PYTHONPATH": str(folder / "src")}
    where = [sys.executable, "-P", "-c", "import cloudsync; print(cloudsync.__file__)"]
    assert subprocess.check_output(where, env=settings, text=True).startswith(str(folder))
    return settings
