import os

import asyncpg
import pytest

from integration.conftest import missing
from integration.postgresql.launcher import Postgres, program


@pytest.fixture(autouse=True)
def no_other_database(monkeypatch):
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def a_stall_is_no_refusal(monkeypatch):
    """So that `timeout=0` means "if it is free", however long the server takes to say."""
    monkeypatch.setattr("cloudsync.locks.caller_hold._ANSWER_WITHIN", 120)


@pytest.fixture(scope="session")
def postgres():
    if not (program("initdb") and program("postgres")):
        missing("PostgreSQL is not installed: apt-get install postgresql")
    with Postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.url()


@pytest.fixture
async def database(url):
    """A connection from which to watch, as an operator would."""
    connection = await asyncpg.connect(url)
    yield connection
    connection.terminate()
