"""The store that needs no setting: lock files in each of `own_folders`.

A stored format: a key is locked in `keys.<digest % 16>.lock`, at byte `digest >> 20 << 23`, and
its turnstile is 2**22 further on. The system searches all of a file's locks for each new one, so
with one file a fleet would spend its time there.

Describing every holder costs more than locking, so here notes are written only while someone
asks. That is done by sharing byte 0 of `notes.lock`, and with it byte 1 to hear of all holders,
or byte 2 + n to hear of those in `keys.<n>.lock` whom someone waits for.
Whoever begins to ask rings the `bells`. Holders poll only from then on, or if they can hear none.
"""

import asyncio
import contextvars
import errno
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from socket import gethostname

from cloudsync.foundation.errors import InvalidSetting
from cloudsync.foundation.explanation import Activity
from cloudsync.foundation.progress import now
from cloudsync.locks import own_folders
from cloudsync.locks.bells import Bells, ring
from cloudsync.locks.byte_locks import SPACING
from cloudsync.locks.file_lease import LockFiles, Spot
from cloudsync.locks.file_notes import FileNotes
from cloudsync.locks.folder_stamps import FolderStamps
from cloudsync.locks.lock_file import LockFile
from cloudsync.locks.notes import Note

_SHARDS = 16
_ASKING, _ABOUT_ALL, _ABOUT_SHARD = range(3)
_LOOK_EVERY = 3.0  # Waking an idle loop costs as much as a key does.
_LOOK_UNRUNG_EVERY = 60.0  # A bell may have been deleted.
_CHECK_EVERY = 3.0
_ANSWER_WITHIN = 5.0
_READ_EVERY = 0.1
# These say that a place is not for this process. After any other, such as too many open files,
# to go on without the place would part us from those who use it.
_UNUSABLE = errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.EROFS
_FULL = errno.ENOSPC, errno.EDQUOT


class DefaultStore(LockFiles):
    """It opens files when a key is first wanted, so that reads need none."""

    opens_itself = True
    keeps_former_keys = False  # The first release never comes here.

    def __init__(self) -> None:
        super().__init__("the default store")
        self._in_use = False
        self._folders: dict[Path, tuple[LockFile, FileNotes]] = {}
        self._shards: dict[int, tuple[LockFile, ...]] = {}
        self._checked_until: dict[int, float] = {}
        self._last_spots: dict[int, Spot] = {}
        self._stamps = FolderStamps()
        self._bells = Bells(self._poll)
        self._asked = False
        self._questions: set[tuple[LockFile, int]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._listing = False

    async def open(self) -> None:
        self._in_use = True

    async def close(self) -> None:
        self._in_use = False
        if not self.leases:
            self.rest()

    def folders(self) -> list[Path]:
        if not self._folders:
            try:
                self._find_folders()
            except OSError as error:
                self._let_go()
                raise _cannot_lock(str(error)) from error
        return list(self._folders)

    def spot_for(self, digest: int) -> Spot:
        files, byte = self._files_of(shard := digest % _SHARDS), digest >> 20 << 23
        # Most calls share a key, such as their group's, and one object will do for all of them.
        spot = self._last_spots.get(shard)
        if not (spot and spot.byte == byte and spot.files is files):
            spot = self._last_spots[shard] = Spot(files, byte, byte + SPACING)
        return spot

    def may_pass(self, spot: Spot) -> bool:
        # Most who wait have our first folder too. The others show at our next look, by asking.
        return super().may_pass(spot) if self._asked else spot.files[0].is_free(spot.turnstile)

    def has_all_its_files(self) -> bool:
        if self._stamps.are_unchanged():
            return True
        self._stamps.take(self._folders, self._are_all_current)
        return False

    def _are_all_current(self) -> bool:
        in_use = {file for files in self._shards.values() for file in files}
        # A lease can have keys in a folder that we have since let go of.
        return LockFile.all_current(tuple(in_use)) and all(
            in_use.issuperset(lease.files()) for lease in self.leases
        )

    def first_gone(self, files: Sequence[LockFile]) -> LockFile | None:
        if gone := LockFile.first_deleted(files):
            self._checked_until.clear()
        return gone

    def _files_of(self, shard: int) -> tuple[LockFile, ...]:
        if files := self._shards.get(shard):
            # A busy store checks only now and then. Each write checks for itself in any case.
            if (moment := now()) < self._checked_until.get(shard, moment):
                return files
            if LockFile.all_current(files):
                self._checked_until[shard] = moment + _CHECK_EVERY
                return files
        if files or not all(file.current for file, _ in self._folders.values()):
            self._let_go()  # A cleaner has been here, and a stranger may have come since.
        opened: list[LockFile] = []
        try:
            for folder in self.folders():
                opened.append(_open(folder / f"keys.{shard}.lock", spaced=True))
        except OSError as error:
            for file in opened:
                file.close()
            self._let_go()
            raise _cannot_lock(str(error)) from error
        return self._shards.setdefault(shard, tuple(opened))

    def announce(self) -> None:
        if not self._timer:
            delay = _LOOK_UNRUNG_EVERY if self._bells.listening else _LOOK_EVERY
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(delay, self._look, context=contextvars.Context())

    def waits(self, digest: int) -> None:
        self._ask(_ABOUT_SHARD + digest % _SHARDS)

    def rest(self) -> None:
        self._checked_until.clear()
        if self._asked:
            for _, notes in self._folders.values():
                notes.withdraw()
        if not (self._in_use or self._lines):
            self._let_go()

    def holders_of(self, digest: int) -> list[Note]:
        return _once([x for _, notes in self._folders.values() for x in notes.holders_of(digest)])

    async def holders(self) -> list[Note]:
        """Ask, and wait for the answers. Whoever gives none is listed by its process id."""
        self.folders()
        self._listing, give_up_at = True, now() + _ANSWER_WITHIN
        try:
            while True:
                self._ask(_ABOUT_ALL)
                found = _once([x for _, notes in self._folders.values() for x in notes.read()])
                silent = self._processes() - {note.activity.pid for note in found}
                # Only Linux tells who has yet to answer.
                if now() >= give_up_at or (sys.platform == "linux" and not silent):
                    return found + [_unanswered(pid) for pid in sorted(silent)]
                await asyncio.sleep(_READ_EVERY)
        finally:
            self._listing = False

    def _processes(self) -> set[int]:
        files = [file for shard in range(_SHARDS) for file in self._files_of(shard)]
        return {pid for file in files for byte, pid in file.holders() if not byte & SPACING}

    def _ask(self, about: int) -> None:
        for folder, (file, _) in self._folders.items():
            for byte in (about, _ASKING):
                with suppress(OSError):
                    if (file, byte) not in self._questions and file.try_lock(byte, exclusive=False):
                        self._questions.add((file, byte))
                        if byte == _ASKING:
                            ring(folder)
        self._poll()

    def _poll(self) -> None:
        """Go by the clock until a look finds that nobody asks."""
        if self._bells.listening:
            self._bells.stop()
            self._cancel_look()
        if self.leases or self._lines or self._questions:
            self.announce()

    def _look(self) -> None:
        """Stop asking if nobody here waits, and answer those who ask."""
        self._timer = None
        if not (self._lines or self._listing):
            self._stop_asking()
        try:
            with suppress(InvalidSetting, OSError):
                if self.leases:
                    self.folders()
                if not (self._asked or self._bells.in_place):
                    self._bells.listen(self._folders)  # First, or a question could slip between.
                self._answer()
        finally:
            if self._asked or self._questions:
                self._bells.stop()
            if self.leases or self._questions:
                self.announce()

    def _answer(self) -> None:
        asked = [file for file, _ in self._folders.values() if not file.is_unused(_ASKING)]
        if asked or self._asked:
            self._asked, answer = bool(asked), self._notes_wanted_in(asked)
            for file, notes in self._folders.values():
                if answer and file in asked:
                    notes.write(answer)
                else:
                    notes.withdraw()

    def _notes_wanted_in(self, asked: list[LockFile]) -> list[Note]:
        def wanted(byte: int) -> bool:
            return not all(file.is_unused(byte) for file in asked)

        if wanted(_ABOUT_ALL):
            return [lease.note() for lease in self.leases]
        shards = {files for shard, files in self._shards.items() if wanted(_ABOUT_SHARD + shard)}
        return [lease.note() for lease in self.leases if shards and lease.keeps_waiting(shards)]

    def _find_folders(self) -> None:
        refusals = []
        for candidate in own_folders.candidates():
            try:
                for folder in own_folders.own_folders(candidate):
                    opener = partial(_open, folder / "notes.lock")
                    self._folders[folder] = opener(), FileNotes(folder, opener)
                    self.traces.open(folder / "writes", 0o600, opener)
            except OSError as error:
                if error.errno not in _UNUSABLE + _FULL:
                    raise
                refusals.append(f"{candidate}: {error.strerror}")
        if not self._folders:
            raise _cannot_lock("; ".join(refusals) or "no folder is private to this user")

    def _stop_asking(self) -> None:
        while self._questions:
            file, byte = self._questions.pop()
            file.unlock(byte)

    def _let_go(self) -> None:
        """Close every file, except that those in which keys are held stay open until then."""
        self._stop_asking()
        self._poll()
        self._stamps.drop()
        self.traces.close()
        for file, notes in self._folders.values():
            notes.close()
            file.close()
        for files in self._shards.values():
            for file in files:
                file.close()
        self._folders, self._shards, self._checked_until = {}, {}, {}
        if not self.leases:
            self._cancel_look()

    def _cancel_look(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


def _open(path: Path, *, spaced: bool = False) -> LockFile:
    if not own_folders.is_own(path.parent):
        raise PermissionError(errno.EACCES, "the folder is no longer this user's", str(path))
    return LockFile.open(path, 0o600, spaced=spaced)


def _cannot_lock(reason: str) -> InvalidSetting:
    return InvalidSetting(
        f"cannot keep locks in the default folders ({reason}). Set CLOUDSYNC_LOCKS to "
        "file:///dir or a PostgreSQL URL, or to memory: if no other process or thread writes"
    )


def _once(notes: list[Note]) -> list[Note]:
    """A holder answers in each folder."""
    return list({(x.activity.pid, x.activity.name, x.keys): x for x in notes}.values())


def _unanswered(pid: int) -> Note:
    name = "a holder that does not answer"
    return Note(Activity(name=name, seconds=0, waits=(), host=gethostname(), pid=pid), (), now())
