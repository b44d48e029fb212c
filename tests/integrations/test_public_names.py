import importlib
import sys

import pytest

from tests.support import assert_exports

PUBLIC = {
    "otel": "OpenTelemetry",
    "progress": "show_progress",
    "temporal": "activities delete ensure secret",
    "timeline": "Timeline",
}


@pytest.mark.parametrize("module", PUBLIC)
def test_exports(module):
    assert_exports(f"cloudsync.integrations.{module}", PUBLIC[module])


@pytest.mark.parametrize(
    ("extra", "package"), [("otel", "opentelemetry"), ("temporal", "temporalio")]
)
def test_a_missing_extra_names_its_install_command(extra, package, monkeypatch):
    for name in list(sys.modules):
        if name.startswith((package, f"cloudsync.integrations.{extra}")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=rf"pip install 'cloudsync-sdk\[{extra}\]'"):
        importlib.import_module(f"cloudsync.integrations.{extra}")
