"""This process's byte-range locks on one file.

They suit us better than `flock` on a file per key: any number of keys need one descriptor, and
nothing piles up on disk. A process opens each file once, and its holders are counted here.
"""

import errno
import os
import stat
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from cloudsync.locks.byte_locks import ByteLocks, DescriptorLocks, ProcessLocks, SignedLocks

_EXCLUSIVE = -1

# Registries on several threads' event loops can share a file. It is reentrant, because the garbage
# collector can end an abandoned hold at any moment.
_guard = threading.RLock()
_open_files: dict[tuple[int, int, int], "LockFile"] = {}


class LockFile:
    """Get one from `open`, and `close` it once for each time that you did.

    It stays open beyond that for as long as a byte is locked.
    """

    def __init__(self, path: Path, mode: int, spaced: bool) -> None:
        self.path = path
        self._name = str(path)
        # systemd's cleaner of temporary files spares those with the sticky bit.
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, mode | stat.S_ISVTX)
        try:
            self._locks: ByteLocks = byte_locks(self._descriptor, spaced=spaced)
            self._identity = _identity(os.fstat(self._descriptor))
        except BaseException:
            os.close(self._descriptor)
            raise
        self._moved = False
        self._users = 0
        self._holders: dict[int, int] = {}

    @classmethod
    def open(cls, path: Path, mode: int, *, spaced: bool = False) -> "LockFile":
        with _guard:
            known = _open_files.get(_identity(path.stat())) if path.exists() else None
            file = known or cls(path, mode, spaced)
            _open_files[file._identity] = file
            file._users += 1
            return file

    def close(self) -> None:
        with _guard:
            self._users -= 1
            self._close_if_idle()

    @property
    def current(self) -> bool:
        """False once the file was deleted, replaced or moved: newcomers then lock another one."""
        return self.all_current((self,))

    def try_lock(self, byte: int, *, exclusive: bool) -> bool:
        return self.lock_all((self,), byte, exclusive)

    def unlock(self, byte: int) -> None:
        self.unlock_all((self,), byte)

    # Every write comes through the next four, where a call for each file would cost too much.

    @staticmethod
    def all_current(files: Sequence["LockFile"]) -> bool:
        for file in files:
            _, device, inode = file._identity
            try:
                status = os.stat(file._name)
                file._moved = status.st_ino != inode or status.st_dev != device
            except OSError:
                file._moved = True
            if file._moved:
                return False
        return True

    @staticmethod
    def lock_all(files: Sequence["LockFile"], byte: int, exclusive: bool) -> bool:
        """In every file or in none. An `OSError` has the `filename` of the one that failed."""
        locked = 0
        with _guard:
            try:
                for file in files:
                    if holders := file._holders.get(byte, 0):
                        if exclusive or holders == _EXCLUSIVE:
                            return False
                    elif not file._locks.try_lock(byte, exclusive):
                        return False
                    file._holders[byte] = _EXCLUSIVE if exclusive else holders + 1
                    locked += 1
            except OSError as error:
                raise OSError(error.errno, str(error), files[locked].path) from error
            finally:
                if locked < len(files):
                    LockFile.unlock_all(files[:locked], byte)
        return True

    @staticmethod
    def unlock_all(files: Sequence["LockFile"], byte: int) -> None:
        with _guard:
            for file in files:
                if (holders := file._holders.pop(byte)) > 1:
                    file._holders[byte] = holders - 1
                else:
                    file._locks.unlock(byte)
                    if not file._users:
                        file._close_if_idle()

    @staticmethod
    def first_deleted(files: Sequence["LockFile"]) -> "LockFile | None":
        """Cheaper than `current`, but it knows of a move only once that has seen it."""
        for file in files:
            if file._moved or not os.fstat(file._descriptor).st_nlink:
                return file
        return None

    def is_free(self, byte: int) -> bool:
        """Whether nobody has it exclusively."""
        with _guard:
            if byte in self._holders:
                return self._holders[byte] != _EXCLUSIVE
            return self._locks.is_free(byte, exclusive=False)

    def is_unused(self, byte: int) -> bool:
        """Whether nobody has it, not even shared."""
        with _guard:
            return byte not in self._holders and self._locks.is_free(byte, exclusive=True)

    def holder(self, byte: int) -> int | None:
        """The id of a process that has this byte locked, where the system tells."""
        return os.getpid() if byte in self._holders else self._locks.holder(byte)

    def holders(self) -> list[tuple[int, int]]:
        """The locked bytes, each with the id of a process that has it, where the system tells."""
        with _guard:
            return [*self._locks.holders(), *((byte, os.getpid()) for byte in self._holders)]

    def _close_if_idle(self) -> None:
        if not (self._users or self._holders):
            del _open_files[self._identity]
            os.close(self._descriptor)


def byte_locks(descriptor: int, *, spaced: bool) -> ByteLocks:
    """`spaced` promises that only multiples of `SPACING` will be locked."""
    if os.name == "nt":
        from cloudsync.locks.windows import WindowsLocks

        return WindowsLocks(descriptor)
    try:
        if sys.platform == "linux":
            try:
                return DescriptorLocks(descriptor) if spaced else SignedLocks(descriptor)
            except OSError as error:
                if error.errno != errno.EINVAL:  # As from WSL 1, and from some sandboxes.
                    raise
        return ProcessLocks(descriptor)
    except ImportError:
        raise OSError(errno.ENOSYS, "this Python has no file locks") from None


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    # With the process id, a child that C code forked never takes its parent's files for its own.
    return os.getpid(), status.st_dev, status.st_ino


class _ParentsLocks(ByteLocks):
    def try_lock(self, byte: int, exclusive: bool) -> bool:
        raise OSError("it was opened before this process was forked")

    def unlock(self, byte: int) -> None:
        pass


def _leave_to_the_parent() -> None:
    """A child's copy of a descriptor would keep the parent's locks beyond the parent's death."""
    for file in _open_files.values():
        os.close(file._descriptor)
        # What is left of the parent's tasks may still unlock and close it, to no effect.
        file._locks, file._users = _ParentsLocks(), file._users + 1
    _open_files.clear()
    _guard.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_leave_to_the_parent
    )
