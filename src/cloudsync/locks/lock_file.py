"""This process's byte-range locks on one file.

POSIX record locks suit us better than `flock` on a file per key: any number of keys need one
descriptor, nothing piles up on disk, and a forked child does not keep a dead parent's locks.
Their price is that they belong to the whole process, and that closing *any* descriptor of the
file drops them all. So each file is opened once, and holders within the process are counted here.
"""

import errno
import os
import struct
import sys
import threading
from pathlib import Path
from typing import Self

_EXCLUSIVE = -1

_guard = threading.Lock()  # Registries on several threads' event loops can share a file.
_open_files: dict[tuple[int, int, int], "LockFile"] = {}


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    # With the process id, a forked child never mistakes its parent's counts for its own.
    return os.getpid(), status.st_dev, status.st_ino


class LockFile:
    """Get one from `open`, and `close` it once for each time that you did."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self._identity = _identity(os.fstat(self._descriptor))
        self._users = 0
        self._holders: dict[int, int] = {}

    @classmethod
    def open(cls, path: Path) -> "LockFile":
        with _guard:
            path.parent.mkdir(parents=True, exist_ok=True)
            known = _open_files.get(_identity(path.stat())) if path.exists() else None
            file = known or cls(path)
            _open_files[file._identity] = file
            file._users += 1
            return file

    def reopen(self) -> Self:
        with _guard:
            self._users += 1
            return self

    def close(self) -> None:
        with _guard:
            self._users -= 1
            if not self._users:
                del _open_files[self._identity]
                os.close(self._descriptor)

    @property
    def current(self) -> bool:
        """False once the file was deleted or replaced: newcomers then lock another one."""
        try:
            return _identity(self._path.stat()) == self._identity
        except OSError:
            return False

    def try_lock(self, byte: int, *, exclusive: bool) -> bool:
        import fcntl

        with _guard:
            if holders := self._holders.get(byte, 0):
                if exclusive or holders == _EXCLUSIVE:
                    return False
            else:
                mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
                try:
                    fcntl.lockf(self._descriptor, mode | fcntl.LOCK_NB, 1, byte)
                except OSError as error:
                    if error.errno in (errno.EACCES, errno.EAGAIN):
                        return False
                    raise
            self._holders[byte] = _EXCLUSIVE if exclusive else holders + 1
            return True

    def unlock(self, byte: int) -> None:
        import fcntl

        with _guard:
            if (holders := self._holders.pop(byte)) > 1:
                self._holders[byte] = holders - 1
            else:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, byte)

    def holder(self, byte: int) -> int | None:
        """The id of a process that has this byte locked, where the system tells."""
        import fcntl

        if byte in self._holders:
            return os.getpid()
        if sys.platform != "linux":  # The layout of `struct flock` differs between systems.
            return None
        layout = struct.Struct("hhqqi4x")
        query = layout.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
        kind, *_, pid = layout.unpack(fcntl.fcntl(self._descriptor, fcntl.F_GETLK, query))
        return int(pid) if kind != fcntl.F_UNLCK and pid > 0 else None
