"""`cloudsync check`: trying each configured cloud and the lock store, without changing them."""

import asyncio
import importlib
import os
from collections.abc import Collection
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from cloudsync.cli.targets import TARGETS, Target, fix_for
from cloudsync.foundation.errors import CloudsyncError
from cloudsync.foundation.text import printable, redact

_COLOURS = {"ok": "green", "FAILED": "bold red", "not set": "dim"}


@dataclass(frozen=True)
class _Finding:
    title: str
    verdict: str
    text: str
    fix: str | None = None


async def run(named: Collection[str], timeout: float) -> bool:
    """Print a finding for each, and say whether all that were tried work."""
    targets = [target for name, target in TARGETS.items() if name in named or not named]
    for name, target in TARGETS.items():
        if name != "locks" and target in targets and (named or target.configured):
            # Now, because a vendor's SDK takes seconds to load, which would count as a timeout.
            importlib.import_module(f"cloudsync.{name}")
    findings = await asyncio.gather(*(_try(each, timeout, asked=bool(named)) for each in targets))
    console = Console(highlight=False, soft_wrap=True)
    for each in findings:
        verdict = f"{each.verdict:<8}", _COLOURS[each.verdict]
        console.print(Text.assemble(f"{each.title:<12}", verdict, printable(each.text)))
        if each.fix:
            console.print(Text.assemble(" " * 12, ("to fix  ", "bold"), each.fix))
    clouds = [each for each in findings if each.title != TARGETS["locks"].title]
    if not named and all(each.verdict == "not set" for each in clouds):
        console.print(Text("No cloud is set up. To try without one: cloudsync simulate"))
        return False
    return all(each.verdict != "FAILED" for each in findings)


async def _try(target: Target, timeout: float, *, asked: bool) -> _Finding:
    if not (asked or target.configured or target is TARGETS["locks"]):
        return _Finding(target.title, "not set", f"no {target.variables[0]}")
    try:
        return _Finding(target.title, "ok", await target.probe(timeout))
    except CloudsyncError as error:
        error.operation = None  # The probe's name would only puzzle.
        return _Finding(target.title, "FAILED", str(error), fix_for(target, error))
    except (ImportError, OSError) as error:
        secrets = [os.environ.get("CLOUDSYNC_LOCKS", "")]
        return _Finding(target.title, "FAILED", redact(str(error), secrets))
