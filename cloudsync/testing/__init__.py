"""Simulated clouds, faults and virtual time, for your tests as well as ours."""

import importlib
from typing import TYPE_CHECKING, Any

from cloudsync.foundation.publishing import publish
from cloudsync.testing.faults import Fault

__all__ = [
    "AzureSimulator",
    "Fault",
    "LoggedRequest",
    "OpenNebulaSimulator",
    "VSphereSimulator",
    "run_in_virtual_time",
]

publish(__name__, [Fault])

if TYPE_CHECKING:
    from cloudsync.testing.azure import AzureSimulator
    from cloudsync.testing.opennebula import OpenNebulaSimulator
    from cloudsync.testing.server import LoggedRequest
    from cloudsync.testing.virtual_time import run_in_virtual_time
    from cloudsync.testing.vsphere import VSphereSimulator
else:

    def __getattr__(name: str) -> Any:
        """Each is imported only when it is used: every pytest run loads this package's plugin."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        others = {"LoggedRequest": "server", "run_in_virtual_time": "virtual_time"}
        module = others.get(name, name.removesuffix("Simulator").lower())
        value = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        publish(__name__, [value])
        return value
