"""The variables that say where a client connects. Those of its login are in `credentials.py`."""

from typing import Any

from cloudsync.adapter.wire import required_setting, setting
from cloudsync.azure.credentials import endpoint_from_env


def options_from_env(options: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments: these `options`, completed from the environment."""
    if "subscription_id" not in options:
        options["subscription_id"] = required_setting("AZURE_SUBSCRIPTION_ID")
    if options.get("verify_tls", True):
        options.setdefault("ca_file", setting("AZURE_CA_FILE"))
    options.setdefault("endpoint", endpoint_from_env())
    return options
