"""Recording where each call's time went."""

import asyncio
import os
from pathlib import Path
from typing import Self

from cloudsync.engine.following import Block, Call, under_their_leaders
from cloudsync.foundation.errors import CloudsyncError, InvalidSetting
from cloudsync.foundation.events import Event, Finished, Retrying, Started, Writing
from cloudsync.foundation.publishing import publish
from cloudsync.integrations.timeline_picture import Bar, Stretch, as_html, as_svg

__all__ = ["Timeline"]


class Timeline:
    """Records the calls that begin inside its `async with` block, to be saved as a picture."""

    def __init__(self) -> None:
        self._block: Block | None = None
        self._bars: dict[int, Bar] = {}
        self._last_refusal: dict[int, str] = {}
        self._open = False

    async def __aenter__(self) -> Self:
        if self._block:
            raise CloudsyncError("a Timeline records one block: make a new one")
        self._block, self._open = Block(self._see).__enter__(), True
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        assert self._block
        self._block.__exit__()
        self._open = False
        for id, call in self._block.calls.items():
            if call.in_progress:
                self._bars[id].stretches[-1].end = asyncio.get_running_loop().time()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a bar for each call, as `.svg` or as one `.html` file. Call it after the block.

        That works after the block has raised too. The file has no script. Point at a stretch for
        its reason, and at a name for its error.
        """
        if not self._block or self._open:
            raise CloudsyncError("a Timeline is saved after its `async with` block has ended")
        file = Path(path).expanduser()
        draw = {".svg": as_svg, ".html": as_html}.get(file.suffix.lower())
        if draw is None:
            raise InvalidSetting(f"a timeline's file must end in .svg or .html, got {file.name!r}")
        calls = under_their_leaders(self._block.calls.values())
        # A rollout reads each member several times, which would bury its work.
        shown = (call for call in calls if not (call.leader and call.only_looks))
        picture = draw([self._bars[call.id] for call in shown])
        try:
            file.write_text(picture, encoding="utf-8")
        except OSError as error:
            raise InvalidSetting(f"cannot write the timeline {file}: {error.strerror}") from None

    def _see(self, call: Call, event: Event) -> None:
        if isinstance(event, Started):
            first = Stretch("working", "", event.at, event.at)
            self._bars[call.id] = Bar(call.name, [first], is_part=call.leader is not None)
        bar = self._bars[call.id]
        last = bar.stretches[-1]
        last.end = event.at
        reason = f"waiting for {call.waits[-1].what}" if call.waits else ""
        match event:
            case Finished():
                bar.outcome, bar.error = event.outcome, event.error
            case Retrying():
                self._last_refusal[call.id] = event.reason
            case Writing():
                self._last_refusal.pop(call.id, None)
        if call.state in ("backoff", "blocked") and call.id in self._last_refusal:
            reason += f", after: {self._last_refusal[call.id]}"
        if (call.state, reason) != (last.state, last.reason):
            bar.stretches.append(Stretch(call.state, reason, event.at, event.at))


publish(__name__, map(globals().get, __all__))
