import json
import os
from pathlib import Path

import pytest


def missing(what):
    """Skip a test whose counterpart is not on this machine; in CI that is a failure."""
    if os.environ.get("CI"):
        pytest.fail(what, pytrace=False)
    pytest.skip(what)


@pytest.fixture(scope="session")
def recordings():
    folder = os.environ.get("CLOUDSYNC_RECORDINGS")
    if not folder or not Path(folder).expanduser().is_dir():
        missing("CLOUDSYNC_RECORDINGS does not name a folder of recorded traffic")
    return Path(folder).expanduser()


@pytest.fixture(scope="session")
def recorded_names(recordings):
    return lambda cloud: sorted(path.stem for path in (recordings / cloud).glob("*.jsonl"))


@pytest.fixture(scope="session")
def recording(recordings):
    """Load a file of real traffic, such as `recording("azure/subnet")`, as a list of exchanges."""

    def load(name):
        text = (recordings / f"{name}.jsonl").read_text(encoding="utf-8")
        return [json.loads(line) for line in text.split("\n") if line]

    return load
