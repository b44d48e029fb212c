"""Refusals that a real three-server zone gave as its leader was killed."""

import pytest

from cloudsync.http.failures import Verdict
from cloudsync.opennebula.wire.classifier import classify

CURL = "libcurl failed to execute the HTTP POST transaction, explaining:  "


@pytest.mark.parametrize(
    ("message", "verdict"),
    [
        (f"{CURL}Empty reply from server", Verdict.UNKNOWN),
        (f"{CURL}Failed to connect to 127.0.0.1 port 2633 after 0 ms", Verdict.RETRY),
        ("Cannot process request, oned cluster in election mode", Verdict.RETRY),
        ("Cannot process request, oned cluster is replicating log", Verdict.RETRY),
    ],
)
def test_only_what_was_not_run_may_simply_be_resent(message, verdict):
    assert classify(8192, f"[one.vm.allocate] {message}").verdict is verdict
