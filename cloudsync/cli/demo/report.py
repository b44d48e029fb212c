"""What one case saw, and how it is shown."""

import asyncio
from collections.abc import Iterable
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from cloudsync import Runtime
from cloudsync.engine.client import Client
from cloudsync.events import Event, WaitEnded
from cloudsync.foundation.explanation import format_seconds
from cloudsync.testing.server import Simulator

_SHOWN = 2


def clock() -> float:
    return asyncio.get_running_loop().time()


class Report:
    def __init__(self, title: str, elsewhere: str) -> None:
        self.runtime = Runtime(locks="memory:", on_event=self._note)
        self.checks: list[tuple[bool, str]] = []
        self._title = title
        self._elsewhere = elsewhere
        self._waits: list[WaitEnded] = []
        self._explained: tuple[str, list[str]] = "", []

    def check(self, passed: bool, result: str) -> None:
        self.checks.append((passed, result))

    async def explain_after(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        lines = str(self.runtime.explain()).splitlines()
        rest = [f"... and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
        self._explained = format_seconds(seconds), lines[:_SHOWN] + rest

    async def check_rerun(
        self, cloud: Simulator, client: Client[Any], specs: Iterable[Any]
    ) -> None:
        before = len(cloud.writes)
        await asyncio.gather(*map(client.ensure, specs))
        writes = len(cloud.writes) - before
        self.check(writes == 0, f"Running it again: {writes} writes")

    def render(self, number: int) -> RenderableType:
        rows = Table.grid(padding=(0, 2))
        rows.add_column(style="dim", width=13, justify="right")
        rows.add_column(overflow="fold")
        rows.add_row("elsewhere", Text(self._elsewhere))
        moment, lines = self._explained
        for position, line in enumerate(lines):
            rows.add_row("" if position else f"at {moment}", Text(line, "cyan"))
        for position, wait in enumerate(self._longest_waits()):
            rows.add_row("" if position else "longest waits", Text(str(wait)))
        for passed, result in self.checks:
            rows.add_row(
                Text("ok", "green") if passed else Text("FAILED", "bold red"), Text(result)
            )
        return Group(Text(f"{number}. {self._title}", "bold"), rows)

    def _note(self, event: Event) -> None:
        if isinstance(event, WaitEnded):
            self._waits.append(event)

    def _longest_waits(self) -> list[WaitEnded]:
        """The longest of each kind, so that twenty alike do not crowd out the rest."""
        by_kind = {wait.kind: wait for wait in sorted(self._waits, key=lambda wait: wait.seconds)}
        return sorted(by_kind.values(), key=lambda wait: -wait.seconds)[:_SHOWN]
