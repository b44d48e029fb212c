"""This release and the first one, side by side on one lock store."""

import pytest

from cloudsync.opennebula import SecurityGroup
from cloudsync.testing import OpenNebulaSimulator
from tests.locks.support import environment, slow_next_write, write_together

pytestmark = pytest.mark.real_time


@pytest.mark.parametrize("store", ["files", "PostgreSQL"])
async def test_neither_loses_the_others_rules(first_release, store, request, tmp_path):
    url = tmp_path.as_uri() if store == "files" else request.getfixturevalue("postgres").url()
    async with OpenNebulaSimulator() as oned, oned.client() as nebula:
        await nebula.ensure(group := SecurityGroup(name="shared"))
        jobs = [
            (environment(oned.env(), release, {"CLOUDSYNC_LOCKS": url}), map(str, ports))
            for release, ports in [(first_release, range(100, 130)), ({}, range(130, 160))]
        ]
        slow_next_write(oned)
        await write_together("opennebula", "shared", jobs)
        ports = {int(rule["RANGE"]) for rule in (await nebula.get(group)).rules}
    assert ports == set(range(100, 160))
