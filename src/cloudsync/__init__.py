"""Provision Azure, vSphere and OpenNebula from asyncio.

The clients and their specs are in `cloudsync.azure`, `cloudsync.vsphere` and
`cloudsync.opennebula`. Each is imported only when you import it.
"""

import importlib
from typing import TYPE_CHECKING

from cloudsync.core.errors import (
    AlreadyExists,
    AuthenticationFailed,
    CloudsyncError,
    ConnectionFailed,
    DeadlineExceeded,
    InvalidSetting,
    InvalidSpec,
    LockLost,
    LockOrderError,
    NeedsReplacement,
    NeedsRestart,
    NotFound,
    OperationFailed,
    OutcomeUnknown,
    WouldLoseData,
)
from cloudsync.core.explanation import Explanation
from cloudsync.core.merging import REMOVE, Exactly
from cloudsync.core.pacing import RetryPolicy
from cloudsync.core.results import Change, Diff, Result
from cloudsync.core.runtime import Runtime
from cloudsync.locks.registry import LockRegistry

if TYPE_CHECKING:
    from cloudsync.stack.declarations import From
    from cloudsync.stack.outcomes import Outcome, StackFailed, StackResult
    from cloudsync.stack.plans import Plan, PlanItem
    from cloudsync.stack.stack import Stack

# These load aiohttp, which a program that only takes locks has no use for.
_IN_STACK = {
    "From": "declarations",
    "Outcome": "outcomes",
    "Plan": "plans",
    "PlanItem": "plans",
    "Stack": "stack",
    "StackFailed": "outcomes",
    "StackResult": "outcomes",
}

__all__ = [
    "REMOVE",
    "AlreadyExists",
    "AuthenticationFailed",
    "Change",
    "CloudsyncError",
    "ConnectionFailed",
    "DeadlineExceeded",
    "Diff",
    "Exactly",
    "Explanation",
    "From",
    "InvalidSetting",
    "InvalidSpec",
    "LockLost",
    "LockOrderError",
    "LockRegistry",
    "NeedsReplacement",
    "NeedsRestart",
    "NotFound",
    "OperationFailed",
    "Outcome",
    "OutcomeUnknown",
    "Plan",
    "PlanItem",
    "Result",
    "RetryPolicy",
    "Runtime",
    "Stack",
    "StackFailed",
    "StackResult",
    "WouldLoseData",
]

if not TYPE_CHECKING:  # Or type checkers would accept any misspelt name.

    def __getattr__(name):
        if name not in _IN_STACK:
            raise AttributeError(f"module 'cloudsync' has no attribute {name!r}")
        return getattr(importlib.import_module(f"cloudsync.stack.{_IN_STACK[name]}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
