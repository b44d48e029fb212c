"""A live display of the calls in a block. Only threads write it, so it cannot block the loop."""

import asyncio
import io
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TextIO

from rich.console import Console
from rich.live import Live

from cloudsync.engine.following import Block, Call
from cloudsync.foundation.errors import InvalidSetting
from cloudsync.foundation.events import Event, Finished, FinishedLate, Retrying, WaitBegan, Writing
from cloudsync.foundation.explanation import format_seconds
from cloudsync.foundation.publishing import publish
from cloudsync.foundation.tasks import uninterrupted
from cloudsync.foundation.text import printable
from cloudsync.integrations.backlog import Backlog
from cloudsync.integrations.progress_frame import Frame, frame_of

__all__ = ["show_progress"]

_MOST_ROWS = 30
_FRAMES_A_SECOND = 5
_STATUS_EVERY = 60
_STATUS_ROWS = 5


@asynccontextmanager
async def show_progress(
    *, file: TextIO | None = None, transient: bool = False
) -> AsyncIterator[None]:
    """Show the state, time and reason of every call that begins inside the block.

    On a terminal it is a table that is redrawn. Anywhere else it is plain lines.

    It covers any client, and tasks started in the block. A call's state is one of these:

    - `working`: it waits for a reply, or for the cloud to do its work.
    - `lock wait`: the reason names the call at the end of the chain.
    - `blocked`: it waits for other work in the cloud, or for what it comes after in a stack.
    - `backoff`: it pauses after a failed request, or for a throttle.
    - `abandoned`: it was cancelled, but the cloud still works on its write.
    - `skipped`: what it comes after in a stack did not succeed.
    - `done`, `failed` or `cancelled`: the reason is what it wrote, or its error.

    The table has up to 30 rows, with the oldest calls of each state in turn, and a last line that
    counts them all. A fleet's row says how far its run is, above its members' calls. A stack's
    reads get a row only after five seconds. The plain lines tell of each write, retry, outcome and
    step of a rollout, and once a minute give the counts and five reasons.

    While the table is shown, `sys.stdout` and `sys.stderr` are replaced if they are terminals, so
    that prints appear above it. A logging handler that was made earlier writes through it. A stuck
    terminal or a closed pipe holds up no call.

    Args:
        file: where to show it. Standard error by default.
        transient: erase the table at the end, for a program that prints its own summary.
    """
    file = sys.stderr if file is None else file
    _check(file)
    console = Console(file=file, highlight=False, markup=False, emoji=False)
    is_live = file.isatty() and console.is_interactive
    display = _Table(console, transient) if is_live else _Lines(file)
    try:
        with display.block:
            yield
    finally:
        display.finish()
        await uninterrupted(asyncio.to_thread(display.output.wait))


def _check(file: object) -> None:
    binary = isinstance(file, io.RawIOBase | io.BufferedIOBase)
    if binary or not (hasattr(file, "write") and hasattr(file, "isatty")):
        raise InvalidSetting(f"file must be an open text file, got {type(file).__name__}")
    if isinstance(file, io.TextIOWrapper | io.StringIO) and (file.closed or not file.writable()):
        raise InvalidSetting("file must be an open text file, but it is closed or only for reading")


class _Table:
    def __init__(self, console: Console, transient: bool) -> None:
        self.block = Block()
        self.output = Backlog("the progress display")
        self._loop = asyncio.get_running_loop()
        self._console = console
        self._transient = transient
        self._frame = Frame((), {}, 0)
        self._live = Live(
            console=console,
            transient=transient,
            get_renderable=self._latest,
            refresh_per_second=_FRAMES_A_SECOND,
            # Prints then appear above the table. Output that goes elsewhere must still go there.
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),
            redirect_stderr=sys.stderr is not None and sys.stderr.isatty(),
        )
        self.output.add(self._start)

    def finish(self) -> None:
        self._take_frame(final=True)
        self.output.add(self._stop)

    def _start(self) -> None:
        with suppress(OSError, ValueError):
            self._live.start()

    def _stop(self) -> None:
        with suppress(OSError, ValueError):
            self._live.stop()

    def _latest(self) -> Frame:
        """The drawing thread sets the pace, so a loop in virtual time makes no more frames."""
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._take_frame)
        return self._frame

    def _take_frame(self, *, final: bool = False) -> None:
        if not self._frame.final:
            rows = _MOST_ROWS if final else max(1, min(self._console.height - 4, _MOST_ROWS))
            # Lines that have scrolled off the screen cannot be erased.
            calls = () if final and self._transient else self.block.calls.values()
            moment = self._loop.time()
            self._frame = frame_of(calls, self.block.started, moment, rows=rows, final=final)


class _Lines:
    def __init__(self, file: TextIO) -> None:
        self.block = Block(self._see)
        self.output = Backlog("the progress display")
        self._loop = asyncio.get_running_loop()
        self._file = file
        self._timer = self._loop.call_later(_STATUS_EVERY, self._status)

    def finish(self) -> None:
        self._timer.cancel()
        if (frame := self._frame()).counts:
            self._say(frame.summary.plain)

    def _see(self, call: Call, event: Event) -> None:
        is_news = isinstance(event, Writing | Finished | FinishedLate) and not call.only_looks
        is_progress = isinstance(event, WaitBegan) and call.leads
        if is_news or is_progress or isinstance(event, Retrying):
            self._say(str(event))

    def _status(self) -> None:
        self._timer = self._loop.call_later(_STATUS_EVERY, self._status)
        if waiting := [call for call in self.block.calls.values() if call.finished is None]:
            self._say(self._frame().summary.plain)
            frame = frame_of(waiting, 0, self._loop.time(), rows=_STATUS_ROWS)
            for row in (*frame.rows, *frame.slow_reads):
                self._say(f"  {row}")

    def _frame(self) -> Frame:
        return frame_of(self.block.calls.values(), self.block.started, self._loop.time(), rows=0)

    def _say(self, text: str) -> None:
        elapsed = format_seconds(round(self._loop.time() - self.block.started, 1))
        self.output.add(partial(self._write, f"[{elapsed:>11}] {printable(text)}\n"))

    def _write(self, line: str) -> None:
        encoding = getattr(self._file, "encoding", None) or "utf-8"
        with suppress(OSError, ValueError):  # A reader that has left is no reason to fail a run.
            self._file.write(line.encode(encoding, "backslashreplace").decode(encoding))
            self._file.flush()


publish(__name__, map(globals().get, __all__))
