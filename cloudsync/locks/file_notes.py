"""Holders' notes beside the lock file: one `cloudsync.<id>.holders` for each registry with keys.

Its writer locks byte `2**61 + id` of the lock file, so a dead writer's notes are known as such.
Times in them are the loop's, whose clock all processes of a machine share.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from cloudsync.foundation.progress import now
from cloudsync.locks.lock_file import LockFile
from cloudsync.locks.notes import Note, by_digest, decode, encode

_FIRST_BYTE = 2**61  # Beyond every key and turnstile.
_NAME = re.compile(r"cloudsync\.([0-9a-f]{15})\.(holders|draft)")
_REREAD = 0.25


class FileNotes:
    def __init__(self, folder: Path, open_file: Callable[[], LockFile]) -> None:
        self._folder = folder
        self._open_file = open_file
        self._id = 0
        self._published_under: LockFile | None = None
        self._index: tuple[float, dict[int, list[Note]]] | None = None
        self._swept = False
        self._written: object = None

    def write(self, notes: list[Note]) -> None:
        if (gist := [note.gist for note in notes]) != self._written:
            with suppress(OSError):  # A full or read-only folder must not fail a hold.
                self._write(notes)
                self._written = gist

    def withdraw(self) -> None:
        if file := self._published_under:
            self._published_under = self._written = None
            with suppress(OSError):
                self._path("holders").unlink()
            file.unlock(_FIRST_BYTE + self._id)

    def close(self) -> None:
        self.withdraw()
        self._index = None

    def holders_of(self, digest: int) -> list[Note]:
        # One explanation can ask for thousands of keys.
        if not self._index or now() - self._index[0] >= _REREAD:
            self._index = now(), by_digest(self.read())
        return self._index[1].get(digest, [])

    def read(self) -> list[Note]:
        notes = []
        for path, alive in self._files():
            if alive and path.suffix == ".holders":
                with suppress(OSError):
                    notes += decode(path.read_bytes())
        return notes

    def _write(self, notes: list[Note]) -> None:
        if not self._swept:
            self._swept = True
            for path, alive in self._files():
                with suppress(OSError):
                    if not alive:
                        path.unlink()
        if self._published_under and not self._published_under.current:
            self.withdraw()
        if not self._published_under:
            self._id = secrets.randbits(60)
            self._published_under = _locked(self._open_file(), _FIRST_BYTE + self._id)
        draft = self._path("draft")
        try:
            with draft.open("xb") as file:
                file.write(encode(notes))
            draft.replace(self._path("holders"))
        except OSError:
            draft.unlink()
            raise

    def _path(self, suffix: str) -> Path:
        return self._folder / f"cloudsync.{self._id:015x}.{suffix}"

    def _files(self) -> list[tuple[Path, bool]]:
        """Each file of notes, and whether its writer lives."""
        found = []
        with suppress(OSError), closing(self._open_file()) as file:
            for path in sorted(self._folder.glob("cloudsync.*.*")):
                if name := _NAME.fullmatch(path.name):
                    found.append((path, not file.is_free(_FIRST_BYTE + int(name[1], 16))))
        return found


def _locked(file: LockFile, byte: int) -> LockFile:
    with closing(file):
        if not file.try_lock(byte, exclusive=True):
            raise FileExistsError
    return file
