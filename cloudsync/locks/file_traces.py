"""Traces in a file that each process maps into its memory, so that a write pays no system call.

A stored format. A registry that writes takes one of 256 *seats*, by locking byte `3 * 2**60 + seat`
of the lock file beside it. Ids are taken modulo 8,192, so a crash can hold up an unrelated key.
Times are the wall clock's seconds, as little-endian doubles.

| At | |
|---|---|
| 0 | A byte for each seat, 1 while it has a trace |
| 256 | When each seat last added one, to within 10 s |
| 2,304 | The latest of the times that follow |
| 4,096 | For each id, when a dead holder's trace was found |
| 69,632 | For each seat, a byte for each id, 1 for a trace |
"""

import logging
import mmap
import os
import stat
import struct
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from cloudsync.foundation.pacing import LATE_LANDING
from cloudsync.foundation.progress import now
from cloudsync.locks.keys import Lock
from cloudsync.locks.lock_file import LockFile
from cloudsync.locks.traces import STALE_AFTER, Traces, rivals_of, trace_ids

_log = logging.getLogger("cloudsync")

_SEATS, _IDS = 256, 8192
_TIME = struct.Struct("<d")
_ADDED, _LATEST, _FOUND, _TRACES = 256, 2304, 4096, 69_632
_SIZE = _TRACES + _SEATS * _IDS
_FIRST_BYTE = 3 * 2**60  # Beyond the keys and the notes' writers.
# A dying process's files are closed one by one, so its keys can be free before its seat is.
_DYING = 0.02
_RENEW_EVERY = 10  # Nothing beside `STALE_AFTER`.


class FileTraces(Traces):
    """In each of the store's folders."""

    def __init__(self) -> None:
        super().__init__()
        self._files: list[_TraceFile] = []
        self._seats: list[tuple[mmap.mmap, int, int]] = []
        """For each file: its memory, our seat, and where that seat's traces start."""
        self._renewed = 0.0
        self._counts: dict[int, int] = {}
        self._finds: dict[int, float] = {}
        """When the traces were found that are already in `_landing_until`."""

    def open(self, path: Path, mode: int, open_lock_file: Callable[[], LockFile]) -> None:
        try:
            self._files.append(_TraceFile(path, mode, open_lock_file))
            self._renewed = 0.0
        except OSError as error:
            _log.warning("cannot use %s, so a crash will look like a release: %s", path, error)

    def close(self) -> None:
        self._seats.clear()
        while self._files:
            self._files.pop().close()

    # Every write comes through the next three, where a call for each file would cost too much.

    def add(self, ids: Collection[int]) -> None:
        counts = self._counts
        if not (counts and abs(time.time() - self._renewed) < _RENEW_EVERY):
            self._renew()
        for id in ids:
            count = counts.get(id := id % _IDS, 0)
            counts[id] = count + 1
            if not count:
                for memory, _, start in self._seats:
                    memory[start + id] = 1

    def remove(self, ids: Collection[int]) -> None:
        counts = self._counts
        for id in ids:
            if (count := counts.pop(id := id % _IDS)) > 1:
                counts[id] = count - 1
            else:
                for memory, _, start in self._seats:
                    memory[start + id] = 0
        if not counts:
            for memory, seat, _ in self._seats:
                memory[seat] = 0

    def may_obstruct(self) -> bool:
        moment = time.time()
        for file in self._files:
            memory = file.memory
            busy = memory.find(b"\1", 0, _SEATS)
            if busy == file.seat:
                busy = memory.find(b"\1", busy + 1, _SEATS)
            if busy >= 0 or abs(moment - _TIME.unpack_from(memory, _LATEST)[0]) < LATE_LANDING:
                return True
        return bool(self._finds or self._landing_until)

    def abandon(self, ids: Collection[int]) -> None:
        super().abandon(ids)
        for file in self._files:
            file.mark_found(id % _IDS for id in ids)
        self._finds |= dict.fromkeys(ids, time.time())

    def obstacles(self, locks: Iterable[Lock]) -> Iterator[tuple[float, Lock]]:
        for file in self._files:
            busy = file.busy_seats()
            if not (busy or file.has_recent_finds()):
                continue
            for lock in locks:
                for rival in (each for id in trace_ids([lock]) for each in rivals_of(id)):
                    self._take_in(rival, file.found_at(rival % _IDS))
                    if any(file.has(seat, rival % _IDS) for seat in busy):
                        yield now() + _DYING, lock
        if self._finds and not any(file.has_recent_finds() for file in self._files):
            self._finds.clear()
        yield from super().obstacles(locks)

    def _renew(self) -> None:
        """Have a seat in each file, and say there that it has traces as of now."""
        self._renewed = time.time()
        for file in self._files:
            if file.seat is None and (seat := file.take_seat()) is not None:
                self._seats.append((file.memory, seat, start := _TRACES + _IDS * seat))
                for id in self._counts:
                    file.memory[start + id] = 1
        for memory, seat, _ in self._seats:
            memory[_ADDED + 8 * seat : _ADDED + 8 * seat + 8] = _TIME.pack(self._renewed)
            memory[seat] = 1

    def _take_in(self, id: int, found_at: float) -> None:
        """Once for each find, since the loop's clock need not keep pace with the wall's."""
        age = time.time() - found_at
        if abs(age) < LATE_LANDING and found_at > self._finds.get(id, 0):
            self._finds[id] = found_at
            self._expect_landing([id], LATE_LANDING - max(0, age))


class _TraceFile:
    def __init__(self, path: Path, mode: int, open_lock_file: Callable[[], LockFile]) -> None:
        self._path = path
        self.seat: int | None = None
        self._warned = False
        with ExitStack() as undo:
            self._locks = open_lock_file()
            undo.callback(self._locks.close)
            self.memory = _mapped(path, mode)
            undo.pop_all()

    def close(self) -> None:
        """Any traces that it still has stay, as after a crash."""
        if self.seat is not None:
            self._locks.unlock(_FIRST_BYTE + self.seat)
        self._locks.close()
        self.memory.close()

    def has(self, seat: int, id: int) -> bool:
        return bool(self.memory[_TRACES + _IDS * seat + id])

    def busy_seats(self) -> list[int]:
        """Those of others that have traces, once the dead ones' have been marked as found."""
        busy, seat = [], -1
        while (seat := self.memory.find(b"\1", seat + 1, _SEATS)) >= 0:
            if seat == self.seat:
                continue
            with suppress(OSError):
                if not self._locks.is_free(_FIRST_BYTE + seat):
                    busy.append(seat)
                    continue
                # Also before locking it, which makes it look alive to others.
                self._mark_all_found(seat)
                if self._clear(seat):
                    self._locks.unlock(_FIRST_BYTE + seat)
        return busy

    def has_recent_finds(self) -> bool:
        return abs(time.time() - self._time_at(_LATEST)) < LATE_LANDING

    def found_at(self, id: int) -> float:
        return self._time_at(_FOUND + 8 * id)

    def mark_found(self, ids: Iterable[int]) -> None:
        moment = _TIME.pack(time.time())
        for offset in (*(_FOUND + 8 * id for id in ids), _LATEST):
            self.memory[offset : offset + 8] = moment

    def _mark_all_found(self, seat: int) -> None:
        if self.memory[seat] and time.time() - self._time_at(_ADDED + 8 * seat) < STALE_AFTER:
            start = _TRACES + _IDS * seat
            self.mark_found(id for id, has in enumerate(self.memory[start : start + _IDS]) if has)

    def _clear(self, seat: int) -> bool:
        """Lock a seat and empty it. False if it is someone's."""
        if not self._locks.try_lock(_FIRST_BYTE + seat, exclusive=True):
            return False
        self._mark_all_found(seat)
        start = _TRACES + _IDS * seat
        self.memory[start : start + _IDS] = bytes(_IDS)
        self.memory[seat] = 0
        return True

    def take_seat(self) -> int | None:
        with suppress(OSError):
            free = (seat for seat in range(_SEATS) if not self.memory[seat] and self._clear(seat))
            self.seat = next(free, None)
        if self.seat is None and not self._warned:
            self._warned = True
            _log.warning("%s has no room, so a crash will look like a release", self._path)
        return self.seat

    def _time_at(self, offset: int) -> float:
        seconds: float = _TIME.unpack_from(self.memory, offset)[0]
        return seconds


def _mapped(path: Path, mode: int) -> mmap.mmap:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, mode | stat.S_ISVTX)
    try:
        if os.fstat(descriptor).st_size < _SIZE:
            if hasattr(os, "posix_fallocate"):  # On a full disk, a write to a hole is fatal.
                os.posix_fallocate(descriptor, 0, _SIZE)
            else:
                os.ftruncate(descriptor, _SIZE)
        return mmap.mmap(descriptor, _SIZE)
    finally:
        os.close(descriptor)
