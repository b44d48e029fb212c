import pytest

from tests.locks.conformance import AcrossProcesses, EveryStore

pytestmark = pytest.mark.real_time


class TestMemory(EveryStore):
    @pytest.fixture
    def url(self):
        return None


class TestFiles(EveryStore, AcrossProcesses):
    @pytest.fixture
    def url(self, tmp_path):
        return tmp_path.as_uri()
