import pytest

from cloudsync.testing import OpenNebulaSimulator
from tests.opennebula.support import live
from tests.support import no_writes
from tests.test_examples import EXAMPLES, python


@pytest.mark.real_time
async def test_a_fleet_is_made_changed_and_deleted(tmp_path):
    async def run(key, *more):
        (tmp_path / "key.pub").write_text(f"ssh-ed25519 {key}\n")
        arguments = "ubuntu", "3", "--count", "2", "--ssh-key", tmp_path / "key.pub", *more
        script = EXAMPLES / "opennebula_fleet.py"
        status, output, errors = await python(script, *arguments, env=oned.env())
        assert status == 0, errors
        return output

    async with OpenNebulaSimulator(time_scale=0.001) as oned:
        assert (await run("old")).count("created") == 2
        with no_writes(oned):
            assert (await run("new", "--plan")).count("'ssh-ed25519 old' -> 'ssh-ed25519 new'") == 2
        changed = await run("new", "--memory-mb", "2048")
        assert changed.count("context.SSH_PUBLIC_KEY, memory_mb") == 2
        await run("new", "--delete")
        assert live(oned) == []
