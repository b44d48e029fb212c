"""CI's share of the fault campaign. docs/verification.md has the whole."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cloudsync.specs.base import Spec
from tests.campaign.guards import GUARDS, SOURCE
from tests.campaign.run import CLOUDS, faults_of

SEEDS = 252


def campaign(*arguments):
    """In a process of its own, because a seed decides everything only if hashes are not random."""
    command = [sys.executable, "-m", "tests.campaign", *arguments]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("cloud", CLOUDS)
def test_no_promise_is_broken_and_a_seed_replays_exactly(cloud):
    survey = campaign(f"--cloud={cloud}", f"--seeds={SEEDS}", "--digests")
    digests = dict(re.findall(r"seed (\d+): digest (\w+)", survey))
    assert len(set(digests.values())) == SEEDS / len(CLOUDS)
    module = importlib.import_module(f"cloudsync.{cloud}")
    exported = [getattr(module, name) for name in module.__all__]
    kinds = [each for each in exported if isinstance(each, type) and issubclass(each, Spec)]
    assert f" {len(kinds)} kinds," in survey, "a kind of resource is in no scene"
    assert "fleets rolled, scaled and destroyed: 8" in survey
    struck = dict(re.findall(r"^\| ([^|]+) \| ([\d,]+) \|$", survey, re.MULTILINE))
    assert {fault for fault, count in struck.items() if count != "0"} == set(faults_of(cloud))
    seed, digest = digests.popitem()
    assert campaign(f"--replay={seed}").endswith(f"digest {digest}\n")


@pytest.mark.parametrize("name", GUARDS)
def test_each_guard_is_where_the_campaign_would_take_it_from(name):
    assert (SOURCE / GUARDS[name].file).read_text().count(GUARDS[name].code) == 1
