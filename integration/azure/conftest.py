import pytest

from integration.azure.client_replay import read_of


@pytest.fixture
def stand_in(recording):
    """A real 404 or 403, as the reply to a read of some other id."""
    errors = {
        e["body"].get("error", {}).get("code"): e for e in reversed(recording("azure/errors"))
    }
    return lambda id, code="ResourceNotFound": read_of(id, errors[code])
