import pytest

from tests.locks.conformance import AcrossProcesses, EveryStore

pytestmark = pytest.mark.real_time


class TestPostgres(EveryStore, AcrossProcesses):
    pass
